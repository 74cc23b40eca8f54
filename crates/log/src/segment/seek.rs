//! Finding a place in a segment by its indexes. They are hints, so each entry is checked against its batch.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use raftsman_ids::{Offset, Timestamp};

use super::{Segment, SegmentSummary};
use crate::error::{LogError, Result};
use crate::index::IndexEntry;
use crate::scan::{Scan, next_sound_batch};

impl Segment {
    /// A scan whose next batch is the one that holds `offset`, or else the first after it. Damage that ends before
    /// `offset` is passed over.
    pub(crate) fn scan_from(&self, offset: Offset) -> Result<Scan> {
        let SegmentSummary { base, end, size, .. } = self.summary;
        let mut start = 0;
        loop {
            let outcome = self.scan_to(offset, start..u32::MAX);
            let Err(LogError::Damaged { position, .. }) = outcome else { return outcome };
            match next_sound_batch(&self.file, position + 1..size, base..end)? {
                Some((position, resumes)) if resumes <= offset => start = position,
                _ => return outcome,
            }
        }
    }

    /// A scan whose next batch is the first that reaches `offset` or ends past `bytes`, which must begin at a batch.
    pub(crate) fn scan_to(&self, offset: Offset, bytes: Range<u32>) -> Result<Scan> {
        let entry = self.offsets.search(|entry| entry.key <= offset - self.summary.base && entry.value <= bytes.end)?;
        let entry = entry.map(|(entry, _)| entry).filter(|entry| entry.value >= bytes.start);
        let indexed = entry.map(|entry| self.scan_at(entry)).transpose()?.flatten();
        let mut scan = indexed.map_or_else(|| Scan::new(&self.file, bytes.start..self.summary.size), Ok)?;
        while let Some(batch) = scan.next()? {
            if batch.last_offset() >= offset || scan.position() + batch.size() as u32 > bytes.end {
                scan.step_back();
                break;
            }
        }
        Ok(scan)
    }

    /// The last time index entry that is `before` the target. No record up to its offset is later than its timestamp.
    pub(crate) fn time_floor(&self, before: impl Fn(Timestamp, Offset) -> bool) -> Result<Option<(Timestamp, Offset)>> {
        let decode = |entry: IndexEntry| (Timestamp(entry.key), self.summary.base + entry.value.into());
        let found = self.times.search(|entry| before(decode(entry).0, decode(entry).1))?;
        match found {
            Some((entry, _)) if self.confirms(entry)? => Ok(Some(decode(entry))),
            _ => Ok(None),
        }
    }

    /// A scan from an entry of the offset index, unless the entry is wrong.
    pub(super) fn scan_at(&self, entry: IndexEntry) -> Result<Option<Scan>> {
        let mut scan = Scan::new(&self.file, entry.value..self.summary.size)?;
        let right = match scan.next() {
            Err(LogError::Damaged { .. }) => false,
            batch => batch?.is_some_and(|batch| batch.last_offset() - self.summary.base == entry.key),
        };
        scan.step_back();
        Ok(self.note_entry(right).then_some(scan))
    }

    /// Whether an entry of the time index is right.
    pub(super) fn confirms(&self, entry: IndexEntry) -> Result<bool> {
        let offset = self.summary.base + entry.value.into();
        let batch = match self.scan_from(offset).and_then(|mut scan| scan.next()) {
            // The entry may name a deleted batch, which the caller has no need to read.
            Err(LogError::Damaged { .. }) => return Ok(false),
            batch => batch?,
        };
        Ok(self.note_entry(
            batch.is_some_and(|batch| (batch.last_offset(), batch.max_timestamp().0) == (offset, entry.key)),
        ))
    }

    /// Passes on whether an index entry was right. If it was not, marks the indexes to be rebuilt.
    fn note_entry(&self, right: bool) -> bool {
        if !right && !self.file.is_retired() && !self.misindexed.swap(true, Relaxed) {
            tracing::warn!(segment = ?self.file.path(), "an index entry is wrong; the next start rebuilds the index");
        }
        right
    }
}
