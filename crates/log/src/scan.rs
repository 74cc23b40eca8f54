//! Reading a segment file batch by batch.

use std::ops::Range;
use std::sync::Arc;

use raftsman_host::fs::File;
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
        inspect(self.batch()?).map_err(|malformed| self.damaged(malformed))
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
