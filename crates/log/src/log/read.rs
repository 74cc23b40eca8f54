//! Finding the bytes that a fetch takes.

mod consumer;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use raftsman_host::fs::File;
use raftsman_ids::Offset;

pub use self::consumer::ConsumerRead;
use crate::Log;
use crate::error::{During, Result};
use crate::segment::Segment;

/// The result of a read: nothing, batches from the tail that can be sent at once, or a job that finds older ones.
pub enum Read {
    Empty,
    Ready(Slice),
    Cold(Box<ReadJob>),
}

/// Whole batches in a segment file, to be sent by `sendfile` or copied.
///
/// No position in a file is ever written twice, so a slice never shows other batches. But a truncation can cut it
/// short, and a reader that meets the end of the file must give up.
#[derive(Clone, Debug)]
pub struct Slice {
    pub file: Arc<File>,
    /// The batches' positions in the file. There are several ranges only where a consumer's read leaves out empty
    /// batches.
    pub ranges: Vec<Range<u32>>,
    /// The length of all the ranges together.
    pub len: usize,
    /// None of the batches reaches this offset. In a slice from the tail or for a follower, the last one ends there.
    pub until: Offset,
}

/// Searches a segment on disk, and brings what it finds into the page cache.
pub struct ReadJob {
    segment: Segment,
    offsets: Range<Offset>,
    max_bytes: u32,
    at_least_one_batch: bool,
}

impl Log {
    /// Reads whole batches of one segment, from the one that holds `from` (or the next) up to `until`.
    ///
    /// The caller checks `from` against the log's range. With `at_least_one_batch`, the first may exceed `max_bytes`.
    pub fn read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one_batch: bool) -> Result<Read> {
        self.check_open()?;
        let offsets = from.max(self.start)..until.min(self.end_offset());
        let max_bytes = u32::try_from(max_bytes).unwrap_or(u32::MAX);
        if offsets.is_empty() || (max_bytes == 0 && !at_least_one_batch) {
            return Ok(Read::Empty);
        }
        if !self.tail.covers(offsets.start) {
            let segment = self.segments_from(offsets.start)[0].clone();
            return Ok(Read::Cold(Box::new(ReadJob { segment, offsets, max_bytes, at_least_one_batch })));
        }
        Ok(match self.tail.locate(offsets, max_bytes, at_least_one_batch) {
            Some((bytes, until)) => Read::Ready(Slice::new(self.active().file.open()?, vec![bytes], until)),
            None => Read::Empty,
        })
    }
}

impl ReadJob {
    /// Finds the batches, or `None` if the read is empty. After [`LogError::Overtaken`](crate::LogError::Overtaken),
    /// read again.
    pub fn run(&self) -> Result<Option<Slice>> {
        self.segment.unless_retired(self.find())
    }

    /// As [`run`](Self::run), but the slice tells where the follower's log will end, even if a gap comes next.
    pub fn run_for_follower(&self) -> Result<Option<Slice>> {
        let Some(slice) = self.run()? else { return Ok(None) };
        let Range { start, end } = slice.ranges[0];
        let last = self.segment.scan_to(self.offsets.end, start..end - 1).and_then(|mut scan| scan.next());
        Ok(self.segment.unless_retired(last)?.map(|last| Slice { until: last.end_offset(), ..slice }))
    }

    fn find(&self) -> Result<Option<Slice>> {
        let mut scan = self.segment.scan_from(self.offsets.start)?;
        let Some(first) = scan.next()? else { return Ok(None) };
        let start = scan.position();
        let max_bytes = self.max_bytes.max(if self.at_least_one_batch { first.size() as u32 } else { 0 });
        let mut rest = self.segment.scan_to(self.offsets.end, start..start.saturating_add(max_bytes))?;
        let end = rest.position();
        if end <= start {
            return Ok(None);
        }
        let until = rest.next()?.map_or(self.segment.summary.end, |next| next.base_offset());
        self.slice(Vec::from_iter(Some(start..end)), until)
    }

    fn slice(&self, ranges: Vec<Range<u32>>, until: Offset) -> Result<Option<Slice>> {
        if ranges.is_empty() {
            return Ok(None);
        }
        let slice = Slice::new(self.segment.file.open()?, ranges, until);
        let warm = |range: &Range<u32>| slice.file.load_into_cache(range.start.into()..range.end.into());
        slice.ranges.iter().try_for_each(warm).reading(self.segment.file.path())?;
        Ok(Some(slice))
    }
}

impl Slice {
    fn new(file: Arc<File>, ranges: Vec<Range<u32>>, until: Offset) -> Self {
        Self { file, len: ranges.iter().map(Range::len).sum(), ranges, until }
    }

    /// Copies the batches onto the end of `output`, which an error leaves as it was.
    pub fn read_into(&self, output: &mut Vec<u8>) -> io::Result<()> {
        let start = output.len();
        let copied = self.ranges.iter().try_for_each(|range| {
            let at = output.len();
            output.resize(at + range.len(), 0);
            self.file.read_exact_at(&mut output[at..], range.start.into())
        });
        copied.inspect_err(|_| output.truncate(start))
    }
}
