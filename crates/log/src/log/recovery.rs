//! Opening a log. The segments are the truth; everything else is checked against them, and rebuilt if need be.

mod segment;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use raftsman_host::fs::{self, TEMPORARY_EXTENSION};
use raftsman_ids::{Offset, Timestamp, TopicId};
use tracing::warn;

use super::LogState;
use crate::aborted::AbortedIndex;
use crate::directory::{
    CLEANED, DELETED, Directory, JournalKey, LOG, ORPHANED, REACHED_EPOCH, RECOVERY_POINT, REMOVALS, SEGMENT_FILES,
    START_OFFSET, TOPIC_ID, read_identity,
};
use crate::durability::Durability;
use crate::epochs::{EpochEntry, LeaderEpochCache};
use crate::error::{During, LogError, Result};
use crate::format::Format;
use crate::producers::Producers;
use crate::recovery_point::RecoveryPoint;
use crate::segment::Segment;
use crate::small_file;
use crate::tail::Tail;
use crate::transactions::Transactions;
use crate::{FileCache, Log, LogConfig};

impl Log {
    /// Opens the log in `path`, or creates it. `clean` says that it was closed when it was last in use.
    ///
    /// Otherwise a sync may have failed, in this process or an earlier one, and left in the page cache what the disk
    /// lacks. So all that no checkpoint vouches for is written again, and counts as unsynced (rule 11).
    ///
    /// Call [`restore_from`](Self::restore_from) next. It blocks, though creating a log takes no fsync.
    pub fn open(
        path: &Path,
        topic_id: TopicId,
        config: Arc<LogConfig>,
        files: &Arc<FileCache>,
        clean: bool,
        now: Timestamp,
    ) -> Result<Self> {
        let is_new = match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            other => other.map(|()| true).writing(path)?,
        };
        let found = if is_new { None } else { read_identity(path)? };
        let mut log = Self {
            dir: Directory::new(path, files),
            topic_id,
            config,
            segments: Vec::with_capacity(1),
            start: Offset(0),
            tail: Tail::at(Offset(0)),
            epochs: LeaderEpochCache::default(),
            reached: Vec::new(),
            producers: Producers::default(),
            transactions: Transactions::default(),
            aborted: AbortedIndex::default(),
            snapshots: Vec::new(),
            removals: None,
            durability: Durability::default(),
            journal_key: found.and_then(|(_, key)| key).unwrap_or_else(JournalKey::random),
            is_in_journal: found.is_some() && !clean,
            generation: 0,
            state: LogState::Open,
        };
        match found {
            Some((found, _)) if found != topic_id => return Err(LogError::OtherTopic { path: path.into(), found }),
            Some((_, Some(_))) => {}
            Some((_, None)) => {
                warn!(log = ?path, "its journal key is damaged, so no record that only the journal has is restored");
                log.dir.replace_identity(topic_id, log.journal_key)?;
            }
            None => log.dir.write_identity(topic_id, log.journal_key)?,
        }
        if found.is_none() || !clean {
            log.durability.identity.touch();
            log.durability.directory.touch();
            log.durability.reached_epoch.touch();
        }
        if is_new {
            log.segments.push(Segment::create(&log.dir, Offset(0), now)?);
            log.create_reached()?;
            if log.config.compact {
                log.create_removals()?;
            }
        } else {
            Recovery { log: &mut log, clean, now, repairs: BTreeSet::new(), unsynced_from: None }.run()?;
        }
        Ok(log)
    }

    /// Whether a marker may still be at `offset`. What cannot be read counts as one, and is left for the scrubber to
    /// find.
    fn may_hold_marker(&self, offset: Offset) -> bool {
        let Some(segment) = self.segments_from(offset).first() else { return false };
        let next = segment.scan_from(offset).and_then(|mut scan| scan.next());
        next.map_or(true, |next| next.is_some_and(|batch| batch.base_offset() == offset && batch.record_count() > 0))
    }
}

/// The recovery of a log whose directory exists.
struct Recovery<'a> {
    log: &'a mut Log,
    clean: bool,
    now: Timestamp,
    /// What has been repaired, to be logged in one warning.
    repairs: BTreeSet<String>,
    /// The first offset that was scanned.
    unsynced_from: Option<Offset>,
}

impl Recovery<'_> {
    fn run(mut self) -> Result<()> {
        let dir = self.log.dir.clone();
        // Nothing can replace these three, so they are read before any repair: one from a newer release stops the open.
        let start = self.load(START_OFFSET, |path, bytes| Format::START_OFFSET.decode(path, bytes))?;
        let reached = self.load(REACHED_EPOCH, EpochEntry::decode_all)?;
        self.log.removals = self.load(REMOVALS, |path, bytes| Format::REMOVALS.decode(path, bytes))?;
        self.log.start = start.unwrap_or_default();
        dir.gate().start = self.log.start;
        let point = self.load_recovery_point()?;
        if !self.clean {
            small_file::rewrite(&dir.named(REACHED_EPOCH))?;
            // The first checkpoint syncs the topic id, which from then on is only ever replaced whole.
            if point.segments.is_empty() {
                small_file::rewrite(&dir.named(TOPIC_ID))?;
            }
        }
        let bases = self.sweep()?;
        self.recover_segments(&bases, &point)?;

        let log = &mut *self.log;
        let found_end = log.segments.last().map(|last| last.summary.end);
        let lost = found_end.unwrap_or_default().max(log.start)..point.offset();
        if !lost.is_empty() {
            self.repairs.insert(format!("offsets {} to {} were on disk, and are lost", lost.start, lost.end - 1));
        }
        if found_end < Some(log.start) {
            log.clear(log.start, self.now)?;
            log.durability.directory.touch();
        } else {
            log.start = log.start.max(log.segments[0].summary.base);
            self.recover_state(point)?;
        }

        let end = self.log.end_offset();
        self.log.tail = Tail::at(end);
        self.log.durability.segments_end = self.unsynced_from.map_or(end, |from| from.min(end));
        self.log.reached = reached.unwrap_or_default();
        let reached: Vec<EpochEntry> =
            self.log.reached.iter().copied().take_while(|entry| entry.start <= end).collect();
        if reached != self.log.reached {
            self.log.store_reached(reached)?;
        }
        if !self.repairs.is_empty() {
            let repairs = Vec::from_iter(self.repairs).join("; ");
            warn!(log = ?dir.path(), end_offset = %end, "repaired a log: {repairs}");
        }
        Ok(())
    }

    fn repaired(&mut self, what: impl Into<String>) {
        self.repairs.insert(what.into());
    }

    /// Reads a small file, and removes it if it is garbled.
    fn load<T>(&mut self, name: &str, decode: impl Fn(&Path, &[u8]) -> Result<Option<T>>) -> Result<Option<T>> {
        let path = self.log.dir.named(name);
        let Some(bytes) = small_file::read(&path)? else { return Ok(None) };
        // A new log's record of removals takes no fsync, so a power cut may leave it empty.
        if bytes.is_empty() && name == REMOVALS {
            return Ok(None);
        }
        let value = decode(&path, &bytes)?;
        if value.is_none() {
            self.repaired(format!("{name} was garbled"));
            self.forget(name)?;
        }
        Ok(value)
    }

    /// Reads the recovery point. One that cannot be used counts as empty, so that the whole log is scanned.
    fn load_recovery_point(&mut self) -> Result<RecoveryPoint> {
        match self.load(RECOVERY_POINT, |path, bytes| Format::RECOVERY_POINT.decode(path, bytes)) {
            Err(LogError::NewerFormat { .. }) => {
                self.repaired(format!("{RECOVERY_POINT} was from a newer release"));
                self.forget(RECOVERY_POINT).map(|()| RecoveryPoint::default())
            }
            loaded => loaded.map(Option::unwrap_or_default),
        }
    }

    /// Removes a small file. The removal is durable, since the file could look right again once the log has grown.
    fn forget(&self, name: &str) -> Result<()> {
        small_file::remove(&self.log.dir.named(name))?;
        self.log.dir.sync()
    }

    /// Removes what interrupted work left behind, and returns the segments' base offsets.
    fn sweep(&self) -> Result<Vec<Offset>> {
        let files = self.log.dir.list()?;
        let bases: Vec<_> = files.iter().filter(|(_, extension)| extension == LOG).map(|(base, _)| *base).collect();
        for (base, extension) in &files {
            let is_unwanted = SEGMENT_FILES.contains(&extension.as_str()) && bases.binary_search(base).is_err();
            if is_unwanted || [DELETED, CLEANED, TEMPORARY_EXTENSION].iter().any(|suffix| extension.ends_with(suffix)) {
                small_file::remove(&self.log.dir.numbered(*base, extension))?;
            }
        }
        Ok(bases)
    }

    fn recover_segments(&mut self, bases: &[Offset], point: &RecoveryPoint) -> Result<()> {
        let dir = self.log.dir.clone();
        self.log.durability.checkpoint_end = point.offset();
        // Segments that were deleted before the last checkpoint may not have been renamed yet. They must not come back
        // even if the log start is lost, since the recovery point no longer has their epochs.
        let first = point.segments.first().map(|first| first.summary.base);
        let (deleted, bases) = bases.split_at(first.and_then(|first| bases.binary_search(&first).ok()).unwrap_or(0));
        deleted.iter().try_for_each(|base| dir.remove_segment(*base))?;
        for (index, &base) in bases.iter().enumerate() {
            let end = self.log.segments.last().map_or(base, |last| last.summary.end);
            if base < end {
                // Compaction merged this segment into the one before. The merge must be durable before the segment
                // goes.
                dir.sync()?;
                dir.remove_segment(base)?;
                continue;
            }
            if base <= self.log.start {
                // Whatever came before lies below the log start, and was on its way out.
                self.log.segments.drain(..).try_for_each(|segment| dir.remove_segment(segment.summary.base))?;
            } else if base > end {
                return self.drop_after_hole(&bases[index..], point);
            }
            let segment = self.recover_segment(base, point)?;
            self.log.segments.push(segment);
        }
        Ok(())
    }

    /// Drops the segments after missing offsets, since a log must be a prefix of its leader's. If those offsets were
    /// known to be on disk, the cause is damage and not a torn tail, so the segments are kept for an operator.
    fn drop_after_hole(&mut self, bases: &[Offset], point: &RecoveryPoint) -> Result<()> {
        let (dir, end) = (self.log.dir.clone(), self.log.end_offset());
        let is_damage = end < point.offset() || point.segments.is_empty();
        for &base in bases.iter().rev() {
            if is_damage {
                let path = dir.numbered(base, LOG);
                fs::rename(&path, &path.with_added_extension(ORPHANED)).writing(&path)?;
            }
            dir.remove_segment(base)?;
        }
        let fate = if is_damage { format!("renamed to *.{ORPHANED}") } else { "removed".to_owned() };
        self.repaired(format!("offsets {end} to {} are missing, so the later segments were {fate}", bases[0] - 1));
        dir.sync()
    }

    /// Brings the epochs, producers and transactions from the recovery point to the log end.
    fn recover_state(&mut self, point: RecoveryPoint) -> Result<()> {
        let (end, point_offset) = (self.log.end_offset(), point.offset());
        if end < point_offset {
            self.forget(RECOVERY_POINT)?;
            self.log.durability.recovery_point.touch();
        }
        let log = &mut *self.log;
        (log.epochs, log.snapshots) = (point.epochs, point.snapshots);
        // Compaction may have removed markers from the segments that changed since.
        let (mut aborted, unchanged_end) = (point.aborted, log.durability.checkpoint_end);
        aborted.retain(|marker| marker < unchanged_end || log.may_hold_marker(marker));
        log.aborted = aborted;
        // If retention has passed the recovery point, nothing tells which epochs came between.
        log.epochs.truncate(if point_offset < log.segments[0].summary.base { Offset(0) } else { end });
        if !log.replay(point_offset, self.now)? {
            log.durability.recovery_point.touch();
            self.repaired("a missing or garbled producer snapshot was rebuilt");
        }
        Ok(())
    }
}
