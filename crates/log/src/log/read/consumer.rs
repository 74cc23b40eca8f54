//! Reading for a consumer, which leaves out the batches that compaction has emptied.
//!
//! Those stay in the log for followers, and deployed clients fail on them: kafka-go panics on two in a row, and on a
//! reply with nothing else it goes back to offset 1, while kafka-python 2.0.2 raises.

use std::ops::Range;

use raftsman_ids::Offset;
use raftsman_records::{Allowance, Header};

use super::{ReadJob, Slice};
use crate::error::Result;
use crate::scan::Scan;

/// The most ranges in a slice. Each costs a system call on a thread that serves sockets.
const MAX_RANGES: usize = 1024;

pub enum ConsumerRead {
    /// The batches to send, or `None` if the next does not fit.
    Done(Option<Slice>),
    /// No record comes before this offset. Read again from there.
    Skipped(Offset),
}

impl ReadJob {
    /// As [`run`](Self::run), but it takes only batches that have records for the reader.
    ///
    /// If no record follows at all, a reader that `takes_empty` gets the last batch, which moves it to the end.
    pub fn run_for_consumer(&self, takes_empty: bool, allowance: Allowance) -> Result<ConsumerRead> {
        if self.segment.summary.is_dense {
            return self.run().map(ConsumerRead::Done);
        }
        self.segment.unless_retired(self.find_records(takes_empty, allowance))
    }

    fn find_records(&self, takes_empty: bool, allowance: Allowance) -> Result<ConsumerRead> {
        let mut scan = self.segment.scan_from(self.offsets.start)?;
        let (mut ranges, mut len, mut until) = (Vec::<Range<u32>>::new(), 0, self.offsets.start);
        let (mut last_skipped, mut reached) = (None, self.segment.summary.end);
        while let Some(batch) = scan.next()? {
            let bytes = scan.position()..scan.position() + batch.size() as u32;
            if batch.end_offset() > self.offsets.end {
                reached = self.offsets.end;
                break;
            } else if !self.has_records(&mut scan, &batch, allowance)? {
                last_skipped = Some(bytes);
                continue;
            } else if !self.fits(len, &bytes) || ranges.len() == MAX_RANGES {
                return self.slice(ranges, until).map(ConsumerRead::Done);
            }
            (len, until) = (len + bytes.len(), batch.end_offset());
            match ranges.last_mut().filter(|last| last.end == bytes.start) {
                Some(last) => last.end = bytes.end,
                None => ranges.push(bytes),
            }
        }
        if ranges.is_empty() {
            let Some(last) = last_skipped.filter(|_| takes_empty && reached >= self.offsets.end) else {
                return Ok(ConsumerRead::Skipped(reached));
            };
            (ranges, until) = (Vec::from_iter(Some(last).filter(|last| self.fits(0, last))), reached);
        }
        self.slice(ranges, until).map(ConsumerRead::Done)
    }

    /// Whether a batch has records for the reader. The one that holds the fetch offset may have lost all from there on.
    fn has_records(&self, scan: &mut Scan, header: &Header, allowance: Allowance) -> Result<bool> {
        if !header.is_sparse() || header.base_offset() >= self.offsets.start {
            return Ok(header.record_count() != 0);
        }
        scan.inspect(|batch| {
            let mut records = batch.records_within(allowance);
            while let Some(record) = records.next_record()? {
                if record.offset >= self.offsets.start {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    fn fits(&self, taken: usize, batch: &Range<u32>) -> bool {
        taken + batch.len() <= self.max_bytes as usize || (taken == 0 && self.at_least_one_batch)
    }
}
