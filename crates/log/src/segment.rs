//! One segment: a file of batches, its indexes, and when it rolls.

mod seek;

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use raftsman_host::random;
use raftsman_ids::{Offset, Timestamp};
use raftsman_records::{Header, NO_TIMESTAMP};
use serde::{Deserialize, Serialize};

use crate::LogConfig;
use crate::directory::{Directory, LOG, OFFSET_INDEX, TIME_INDEX};
use crate::error::{During, LogError, Result};
use crate::file_cache::CachedFile;
use crate::index::{IndexEntry, OffsetIndex, TimeIndex};
use crate::room::{Claim, Room};
use crate::scan::Scan;

/// A file of batches and its two indexes. A clone is a cheap, fixed view for a job to read.
#[derive(Clone)]
pub(crate) struct Segment {
    pub(crate) summary: SegmentSummary,
    pub(crate) file: Arc<CachedFile>,
    pub(crate) offsets: OffsetIndex,
    pub(crate) times: TimeIndex,
    /// Whether an index is known to be wrong. It is set by a job that finds an index entry wrong, so that the next
    /// start rebuilds the indexes.
    pub(crate) misindexed: Arc<AtomicBool>,
    /// The share of `segment.jitter.ms` that this segment rolls early by.
    jitter: f32,
    preallocated: bool,
}

/// What a scan of a segment would find. The recovery point stores it, so that a start need not scan.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SegmentSummary {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    pub(crate) size: u32,
    /// The first batch's greatest timestamp, or the time of its append if it has none.
    pub(crate) first_timestamp: Timestamp,
    pub(crate) max_timestamp: Timestamp,
    /// The last offset of the first batch with the greatest timestamp.
    max_timestamp_offset: Offset,
    /// The time of the last append, or a later one.
    pub(crate) modified: Timestamp,
    /// The position and checksum of the last batch, by which recovery knows the file again.
    pub(crate) last_batch: (u32, u32),
    /// The earliest time at which compaction may remove a tombstone.
    pub(crate) delete_horizon: Option<Timestamp>,
    /// Whether every offset is known to have its record, so that no reader need look for batches that compaction
    /// emptied.
    /// The field is optional in version 1 of `recovery-point`.
    #[serde(default)]
    pub(crate) is_dense: bool,
}

/// The most bytes, and the most offsets, in a segment. Kafka's indexes hold positions and relative offsets as signed
/// 32-bit numbers.
pub(crate) const MAX_SPAN: i64 = i32::MAX as i64;

impl SegmentSummary {
    fn empty(base: Offset, now: Timestamp) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            first_timestamp: now,
            max_timestamp: NO_TIMESTAMP,
            max_timestamp_offset: base,
            modified: now,
            last_batch: (0, 0),
            delete_horizon: None,
            is_dense: true,
        }
    }
}

impl Segment {
    /// An empty segment. No file is touched.
    pub(crate) fn new(dir: &Directory, base: Offset, now: Timestamp) -> Self {
        Self::with_paths(dir, base, now, |extension| dir.numbered(base, extension))
    }

    pub(crate) fn with_paths(dir: &Directory, base: Offset, now: Timestamp, path: impl Fn(&str) -> PathBuf) -> Self {
        Self {
            summary: SegmentSummary::empty(base, now),
            file: dir.file(path(LOG)),
            offsets: OffsetIndex::new(dir.file(path(OFFSET_INDEX))),
            times: TimeIndex::new(dir.file(path(TIME_INDEX))),
            misindexed: Arc::default(),
            jitter: random::fraction(),
            preallocated: false,
        }
    }

    pub(crate) fn create(dir: &Directory, base: Offset, now: Timestamp) -> Result<Self> {
        let segment = Self::new(dir, base, now);
        segment.file.create()?;
        Ok(segment)
    }

    /// This segment as it is once its files have their proper names.
    pub(crate) fn moved_to(&self, dir: &Directory) -> Self {
        let moved = Self::new(dir, self.summary.base, self.summary.modified);
        let (offsets, times) = (self.offsets.moved_to(moved.offsets.file()), self.times.moved_to(moved.times.file()));
        Self { summary: self.summary, offsets, times, ..moved }
    }

    /// The time of the newest record, or else of the last append.
    pub(crate) fn latest_time(&self) -> Timestamp {
        known_or(self.summary.max_timestamp, self.summary.modified)
    }

    pub(crate) fn has_expired_tombstones(&self, now: Timestamp) -> bool {
        self.summary.delete_horizon.is_some_and(|horizon| horizon <= now)
    }

    pub(crate) fn size(&self) -> u64 {
        self.summary.size.into()
    }

    /// Whether `batch` belongs in a new segment, given `queued` bytes that go into this one before it.
    pub(crate) fn must_roll_for(&self, batch: &Header, queued: usize, config: &LogConfig, now: Timestamp) -> bool {
        let size = self.size() + queued as u64;
        let age = known_or(batch.max_timestamp(), now).since(self.summary.first_timestamp);
        let jitter = || config.segment_jitter.min(config.segment_age).mul_f32(self.jitter);
        let is_old = self.size() > 0 && age.saturating_add(config.segment_jitter) > config.segment_age;
        size > 0
            && (size + batch.size() as u64 > u64::from(config.segment_bytes).min(MAX_SPAN as u64)
                || (is_old && age + jitter() > config.segment_age)
                || batch.last_offset() - self.summary.base > MAX_SPAN
                || self.offsets.is_full(config.segment_index_bytes)
                || self.times.is_full(config.segment_index_bytes))
    }

    /// Writes at the end of the file. The caller then calls [`observe`](Self::observe) for each batch.
    pub(crate) fn write(&mut self, parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.write_indexes_if_due()?;
        self.file.open()?.write_all_vectored_at(parts, self.size()).writing(self.file.path())
    }

    /// Takes the disk blocks for a whole segment, if that has not been tried and the disk can spare them. A file system
    /// that cannot do it may still take the writes.
    pub(crate) fn preallocate(&mut self, config: &LogConfig) -> Result<()> {
        if std::mem::replace(&mut self.preallocated, true) {
            return Ok(());
        }
        let (file, bytes) = (self.file.open()?, u64::from(config.segment_bytes));
        let fits = |bytes| Room::claim(self.file.path(), config.reserve_bytes, Claim::Preallocation, bytes).is_ok();
        // Another log may have seen the same room, and an attempt that fails keeps the blocks that it got.
        if fits(bytes.saturating_sub(self.size())) && !(file.preallocate(bytes).is_ok() && fits(0)) {
            self.trim()?;
        }
        Ok(())
    }

    /// Takes note of the next batch in the file.
    pub(crate) fn observe(&mut self, batch: &Header, index_interval: u32, now: Timestamp) {
        let summary = &mut self.summary;
        let position = summary.size;
        if position == 0 {
            summary.first_timestamp = known_or(batch.max_timestamp(), now);
        }
        if batch.max_timestamp() > summary.max_timestamp {
            (summary.max_timestamp, summary.max_timestamp_offset) = (batch.max_timestamp(), batch.last_offset());
        }
        summary.is_dense &= batch.base_offset() <= summary.end && !batch.is_sparse();
        summary.end = batch.end_offset();
        summary.size += batch.size() as u32;
        summary.modified = now;
        summary.last_batch = (position, batch.crc());
        summary.delete_horizon = summary.delete_horizon.into_iter().chain(batch.delete_horizon()).min();

        let relative = batch.last_offset() - summary.base;
        if position - self.offsets.last().map_or(0, |last| last.value) > index_interval && relative <= MAX_SPAN {
            self.offsets.push(IndexEntry { key: relative, value: position });
            if summary.max_timestamp.0 > self.times.last().map_or(NO_TIMESTAMP.0, |last| last.key) {
                let value = (summary.max_timestamp_offset - summary.base) as u32;
                self.times.push(IndexEntry { key: summary.max_timestamp.0, value });
            }
        }
    }

    pub(crate) fn write_indexes_if_due(&mut self) -> Result<()> {
        self.offsets.write_if_due()?;
        self.times.write_if_due()
    }

    pub(crate) fn write_indexes(&mut self) -> Result<()> {
        self.offsets.write()?;
        self.times.write()
    }

    pub(crate) fn index_files(&self) -> impl Iterator<Item = Arc<CachedFile>> + use<> {
        self.offsets.written_file().into_iter().chain(self.times.written_file())
    }

    /// Readies the segment to take no more batches.
    pub(crate) fn seal(&mut self, config: &LogConfig) -> Result<()> {
        self.write_indexes()?;
        if std::mem::take(&mut self.preallocated) || config.preallocate {
            self.trim()?;
        }
        Ok(())
    }

    /// Drops whatever the file has past the last batch, preallocated space included.
    pub(crate) fn trim(&self) -> Result<()> {
        self.file.open()?.set_len(self.size()).writing(self.file.path())
    }

    pub(crate) fn files(&self) -> [&Arc<CachedFile>; 3] {
        [&self.file, self.offsets.file(), self.times.file()]
    }

    pub(crate) fn retire(&self) {
        self.files().iter().for_each(|file| file.retire());
    }

    /// Forgets every batch, so that a scan can find them again.
    pub(crate) fn reset(&mut self) -> Result<()> {
        self.summary = SegmentSummary::empty(self.summary.base, self.summary.modified);
        self.misindexed = Arc::default();
        self.offsets.cut(0)?;
        self.times.cut(0)
    }

    /// Removes the batch that holds `offset`, and all after it.
    pub(crate) fn truncate(&mut self, offset: Offset, index_interval: u32) -> Result<()> {
        let (base, size) = (self.summary.base, self.summary.size);
        self.file.renew();
        // The indexes tell how things stood at each of their entries, so only the stretch after one is scanned.
        let kept = self.offsets.search(|entry| entry.key < offset - base)?;
        let time = self.times.search(|time| kept.is_some_and(|(entry, _)| i64::from(time.value) <= entry.key))?;
        let time_entries = time.map_or(0, |(_, entries)| entries);
        // A wrong entry on either side of the cut would misplace it.
        let mut sound = true;
        for entry in self.times.around(time_entries)? {
            sound &= self.confirms(entry)?;
        }
        match kept {
            Some((entry, entries)) if sound && self.scan_at(entry)?.is_some() => {
                self.offsets.cut(entries)?;
                self.times.cut(time_entries)?;
                self.summary.size = entry.value;
                (self.summary.max_timestamp, self.summary.max_timestamp_offset) =
                    time.map_or((NO_TIMESTAMP, base), |(time, _)| (Timestamp(time.key), base + time.value.into()));
            }
            _ => self.reset()?,
        }
        let mut scan = Scan::new(&self.file, self.summary.size..size)?;
        while let Some(batch) = scan.next()?.filter(|batch| batch.last_offset() < offset) {
            self.observe(&batch, index_interval, self.summary.modified);
        }
        self.write_indexes()?;
        self.trim()
    }

    /// A job's result, unless the segment was cut, replaced or removed while the job read it.
    pub(crate) fn unless_retired<T>(&self, result: Result<T>) -> Result<T> {
        if self.file.is_retired() { Err(LogError::Overtaken) } else { result }
    }
}

fn known_or(timestamp: Timestamp, otherwise: Timestamp) -> Timestamp {
    if timestamp.0 >= 0 { timestamp } else { otherwise }
}
