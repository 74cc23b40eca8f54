//! Reading a segment file batch by batch, and finding where it is sound again after damage.

use std::ops::Range;
use std::sync::Arc;

use raftsman_host::fs::File;
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::{Batch, Header, Malformed};

use crate::error::{During, LogError, Result};
use crate::file_cache::CachedFile;

/// Walks the batches of a segment file by their headers, and reads a whole batch only when asked.
pub(crate) struct Scan {
    handle: Arc<CachedFile>,
    file: Arc<File>,
    /// Where the batch that `next` last gave lies in the file.
    current: Range<u32>,
    end: u32,
    buffer: Vec<u8>,
    buffered: Range<u32>,
    read_ahead: u32,
}

/// The least that is read at a time. It covers the stretch between two index entries at the default interval, which is
/// all that most scans need.
const MIN_READ_AHEAD: u32 = 8 << 10;
const MAX_READ_AHEAD: u32 = 256 << 10;

impl Scan {
    pub(crate) fn new(handle: &Arc<CachedFile>, Range { start, end }: Range<u32>) -> Result<Self> {
        let (handle, file) = (handle.clone(), handle.open()?);
        Ok(Self { handle, file, current: start..start, end, buffer: Vec::new(), buffered: 0..0, read_ahead: 0 })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Header>> {
        let start = self.current.end;
        self.current = start..start;
        if start >= self.end {
            return Ok(None);
        }
        let left = self.end - start;
        let header = Header::parse(self.load(start..start + left.min(Header::SIZE as u32))?);
        let header = header.map_err(|malformed| self.damaged(malformed))?;
        if header.size() > left as usize {
            return Err(self.damaged(Malformed::Torn));
        }
        self.current.end += header.size() as u32;
        Ok(Some(header))
    }

    /// Makes `next` give the current batch again.
    pub(crate) fn step_back(&mut self) {
        self.current.end = self.current.start;
    }

    /// Where the current batch starts, or else where the scan stands.
    pub(crate) fn position(&self) -> u32 {
        self.current.start
    }

    /// The current batch, with its checksum verified.
    pub(crate) fn batch(&mut self) -> Result<Batch<'_>> {
        self.load(self.current.clone())?;
        Batch::parse(self.loaded()).and_then(Batch::checked).map_err(|malformed| self.damaged(malformed))
    }

    /// The bytes of the current batch, once it has been read.
    pub(crate) fn loaded(&self) -> &[u8] {
        &self.buffer[(self.current.start - self.buffered.start) as usize..][..self.current.len()]
    }

    /// Runs `inspect` on the current batch, and reports its error as damage.
    pub(crate) fn inspect<T>(&mut self, inspect: impl FnOnce(Batch<'_>) -> Result<T, Malformed>) -> Result<T> {
        inspect(self.batch()?).map_err(|malformed| match malformed {
            Malformed::OverAllowance => LogError::OverAllowance,
            _ => self.damaged(malformed),
        })
    }

    pub(crate) fn damaged(&self, reason: impl ToString) -> LogError {
        LogError::Damaged { path: self.handle.path().into(), position: self.position(), reason: reason.to_string() }
    }

    fn load(&mut self, wanted: Range<u32>) -> Result<&[u8]> {
        if wanted.start < self.buffered.start || wanted.end > self.buffered.end {
            // Reading ahead pays while the scan uses what it reads, and not while it leaps over large batches.
            let leapt = wanted.start > self.buffered.end.saturating_add(MIN_READ_AHEAD);
            self.read_ahead = if leapt { 0 } else { 2 * self.read_ahead }.clamp(MIN_READ_AHEAD, MAX_READ_AHEAD);
            let end = wanted.start.saturating_add(self.read_ahead).clamp(wanted.end, self.end);
            self.buffered = 0..0;
            self.buffer.resize((end - wanted.start) as usize, 0);
            self.file.read_exact_at(&mut self.buffer, wanted.start.into()).reading(self.handle.path())?;
            self.buffered = wanted.start..end;
        }
        Ok(&self.buffer[(wanted.start - self.buffered.start) as usize..][..wanted.len()])
    }
}

/// Checks a batch's offsets and epoch, which its checksum leaves out, against the batch before it. Offsets may skip,
/// since compaction leaves gaps.
pub(crate) fn check_order(batch: &Header, end: Offset, epoch: Option<LeaderEpoch>) -> Result<(), String> {
    if batch.base_offset() < end || batch.last_offset() < batch.base_offset() {
        return Err(format!(
            "offsets {} to {} cannot follow a log end of {end}",
            batch.base_offset(),
            batch.last_offset()
        ));
    }
    match epoch {
        Some(epoch) if batch.leader_epoch() < epoch => {
            Err(format!("leader epoch {} cannot follow epoch {epoch}", batch.leader_epoch()))
        }
        _ => Ok(()),
    }
}

/// How much is read at a time in the search for the batch that follows damage.
const SEARCH_WINDOW: u32 = 256 << 10;

/// The position and base offset of the first batch among `bytes` that lies within `offsets` and passes its checksum.
pub(crate) fn next_sound_batch(
    handle: &Arc<CachedFile>,
    bytes: Range<u32>,
    offsets: Range<Offset>,
) -> Result<Option<(u32, Offset)>> {
    let file = handle.open()?;
    let mut window = Vec::new();
    for first in bytes.clone().step_by(SEARCH_WINDOW as usize) {
        window.resize((bytes.end - first).min(SEARCH_WINDOW + Header::SIZE as u32 - 1) as usize, 0);
        // What cannot be read is part of the damage.
        if file.read_exact_at(&mut window, first.into()).is_err() {
            continue;
        }
        for (position, candidate) in (first..).zip(window.windows(Header::SIZE)) {
            let Ok(header) = Header::parse(candidate) else { continue };
            if offsets.start < header.base_offset() && header.end_offset() <= offsets.end {
                let mut scan = Scan::new(handle, position..bytes.end)?;
                if scan.next().is_ok() && scan.batch().is_ok() {
                    return Ok(Some((position, header.base_offset())));
                }
            }
        }
    }
    Ok(None)
}
