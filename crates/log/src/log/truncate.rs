//! Truncating a log, and emptying it. Both are durable on return, and a crash within either leaves a prefix of the log.

use raftsman_host::fs;
use raftsman_ids::{Offset, Timestamp};

use super::LogState;
use crate::directory::{LOG, ORPHANED, PRODUCERS, RECOVERY_POINT, SEGMENT_FILES};
use crate::epochs::LeaderEpochCache;
use crate::error::{During, Result};
use crate::producers::Producers;
use crate::removal_record::RemovalRecord;
use crate::room::Claim;
use crate::segment::Segment;
use crate::tail::Tail;
use crate::{Log, SyncKind, small_file};

impl Log {
    /// Removes the batch that holds `offset` and all after it, so the log may end below `offset`. An offset below the
    /// log start restarts the log there. Blocks on the disk.
    pub fn truncate(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        if offset >= self.end_offset() {
            return self.check_open();
        }
        self.rewrite(|log| {
            log.leave_journal()?;
            // A job may have stored a later start than the log has heard of.
            log.start = log.start.max(log.dir.gate().start);
            if offset < log.start { log.clear(offset.max(Offset(0)), now) } else { log.cut(offset, now) }
        })
    }

    /// Copies the segments that hold `offset` and all after it to `.orphaned` files, ahead of a truncation that may
    /// take acknowledged records. Blocks on the disk.
    pub fn keep_copy_from(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        self.guarded(|log| {
            let segments = log.segments_from(offset).iter().filter(|one| one.summary.end > one.summary.base);
            let copy_of = |one: &Segment| log.dir.numbered(one.summary.base, &format!("{now}.{LOG}.{ORPHANED}"));
            log.claim(Claim::Internal, segments.clone().map(Segment::size).sum())?;
            let copied = segments.clone().try_for_each(|segment| {
                let copy = copy_of(segment);
                log.claim(Claim::Internal, segment.size())?;
                fs::copy(segment.file.path(), &copy).writing(&copy)?;
                small_file::sync_path(&copy)
            });
            // The next attempt makes copies of its own.
            let remove_copies = |_: &_| segments.for_each(|segment| _ = fs::remove_if_present(&copy_of(segment)));
            copied.and_then(|()| log.dir.sync()).inspect_err(remove_copies)
        })
    }

    /// Removes everything, and begins again at `offset`. Blocks on the disk.
    pub fn restart_at(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        assert!(offset >= Offset(0), "a log cannot start at {offset}");
        self.rewrite(|log| log.leave_journal().and_then(|()| log.clear(offset, now)))
    }

    /// Removes everything though it may be committed, and with it the claim to have reached any epoch. Blocks on the
    /// disk.
    pub fn discard_all(&mut self, now: Timestamp) -> Result<()> {
        self.rewrite(|log| {
            log.leave_journal()?;
            log.store_reached(Vec::new())?;
            log.clear(log.start, now)
        })
    }

    /// Voids the log's jobs, applies `change`, and checkpoints. Any failure part way leaves memory and disk at odds, so
    /// it poisons the log.
    pub(super) fn rewrite(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.check_open()?;
        self.void_jobs();
        let result = change(self).and_then(|()| {
            let end = self.end_offset();
            self.tail = Tail::at(end);
            self.durability.segments_end = self.durability.segments_end.min(end);
            self.durability.directory.touch();
            self.durability.recovery_point.touch();
            self.sync_now(SyncKind::Checkpoint)
        });
        result.inspect_err(|_| self.state = LogState::Poisoned)
    }

    /// Truncates to `offset`, which lies within the log.
    fn cut(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        let kept = self.segments.len() - self.segments_from(offset).len() + 1;
        self.segments.drain(kept..).for_each(|segment| segment.retire());
        let (base, index_interval) = (self.active().summary.base, self.config.index_interval_bytes);
        self.remove_segments_from(base + 1)?;
        self.active_mut().truncate(offset, index_interval)?;
        self.active().file.sync()?;
        self.durability.checkpoint_end = self.durability.checkpoint_end.min(base);

        // A slice in flight may still name the positions that were cut, so appends go to another file.
        let end = self.end_offset();
        if end == base {
            self.active().retire();
            self.dir.remove_segment(base)?;
            *self.active_mut() = Segment::create(&self.dir, base, now)?;
        } else {
            self.roll(now)?;
        }
        if end < self.start {
            self.dir.store_start(&mut self.dir.gate(), end)?;
            self.start = end;
        }
        self.lower_reached(end)?;
        self.epochs.truncate(end);
        self.epochs.advance(self.start);
        self.drop_snapshots(|snapshot| snapshot > end)?;
        if self.producers.any_wrote_past(end) || self.transactions.any_wrote_past(end) {
            self.replay(end, now)?;
        }
        Ok(())
    }

    /// Removes every segment, and begins an empty log at `offset`.
    pub(super) fn clear(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        self.segments.iter().for_each(Segment::retire);
        self.dir.gate().void_deletions();
        small_file::remove(&self.dir.named(RECOVERY_POINT))?;
        self.remove_segments_from(Offset(0))?;
        self.drop_snapshots(|_| true)?;
        self.dir.store_start(&mut self.dir.gate(), offset)?;
        self.segments = vec![Segment::create(&self.dir, offset, now)?];
        self.lower_reached(offset)?;
        if self.removals.is_some_and(|record| record != RemovalRecord::default()) {
            self.store_removals(RemovalRecord::default())?;
        }
        (self.start, self.epochs, self.producers) = (offset, LeaderEpochCache::default(), Producers::default());
        (self.transactions, self.aborted) = Default::default();
        (self.durability.segments_end, self.durability.checkpoint_end) = (offset, offset);
        Ok(())
    }

    /// Removes the segments from `first` on. It goes by the directory, which may still hold segments that compaction
    /// has replaced.
    fn remove_segments_from(&self, first: Offset) -> Result<()> {
        for (base, extension) in self.dir.list()?.iter().rev() {
            if *base >= first && SEGMENT_FILES.contains(&extension.as_str()) {
                small_file::remove(&self.dir.numbered(*base, extension))?;
            }
        }
        self.dir.sync()
    }

    /// Removes the snapshots at the offsets that are `unwanted`, and any that an overtaken job left.
    pub(super) fn drop_snapshots(&mut self, unwanted: impl Fn(Offset) -> bool) -> Result<()> {
        self.snapshots.retain(|snapshot| !unwanted(snapshot.offset));
        for (offset, extension) in self.dir.list()? {
            if extension == PRODUCERS && self.snapshots.binary_search_by_key(&offset, |kept| kept.offset).is_err() {
                small_file::remove(&self.dir.numbered(offset, PRODUCERS))?;
            }
        }
        Ok(())
    }
}
