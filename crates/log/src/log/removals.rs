//! Which tombstones and markers are gone from a log, so that no replica misses one (rule 15).
//!
//! A follower whose log ends below one that its leader has removed may hold the value that it deleted, or the
//! transaction that it ended. It may go on copying only if all that it holds was copied after the removal.

use std::sync::Arc;

use raftsman_ids::{Offset, Removals, Timestamp};

use crate::directory::{Directory, REMOVALS};
use crate::error::{LogError, Result};
use crate::format::Format;
use crate::removal_record::RemovalRecord;
use crate::segment::Segment;
use crate::{Log, small_file};

/// What a follower must do before it appends a leader's batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// Nothing: the log has missed no deletion.
    Unbroken,
    /// The log is sound, and must record the leader's new removals.
    NewSource,
    /// The log may have missed a deletion, and must be emptied.
    Broken,
}

/// Scans a log that has no record of its removals for its last gap, below which they must all lie.
pub struct GapScanJob {
    dir: Arc<Directory>,
    generation: u64,
    segments: Vec<Segment>,
}

#[must_use = "give it to Log::finish_gap_scan"]
pub struct GapScanOutcome {
    generation: u64,
    result: Result<RemovalRecord>,
}

impl Log {
    /// The removals to tell a follower whose log ends at `offset`, or `None` if no tombstone or marker is gone from
    /// there on.
    pub fn removals_from(&self, offset: Offset) -> Option<Removals> {
        let RemovalRecord { end, id, compacted_end, .. } = self.removals?;
        Some(Removals { end: end.min(self.end_offset()), id, compacted_end }).filter(|removals| offset < removals.end)
    }

    /// The offset up to which the log is known to be compacted. Unlike a checkpoint outside the log, it never outlives
    /// the records.
    pub fn compacted_end(&self) -> Offset {
        self.removals.unwrap_or_default().compacted_end
    }

    /// Whether this log may go on copying a leader, given the removals that the leader sent for this log's end.
    pub fn continuity(&self, leader: Option<Removals>) -> Continuity {
        match (leader, self.source()) {
            (None, _) if self.has_removals_past_end() => Continuity::NewSource,
            (None, _) => Continuity::Unbroken,
            (Some(leader), Some(source)) if leader.id == source.id => Continuity::Unbroken,
            (Some(leader), Some(source)) if leader.end <= source.compacted_end && !self.transactions.may_be_open() => {
                Continuity::NewSource
            }
            (Some(_), _) => Continuity::Broken,
        }
    }

    /// Makes the [continuity](Self::continuity) with `leader` unbroken, if need be by emptying the log. Blocks on the
    /// disk.
    pub fn follow_removals(&mut self, leader: Option<Removals>, now: Timestamp) -> Result<()> {
        if self.continuity(leader) == Continuity::Broken {
            self.discard_all(now)?;
        }
        let earlier = self.source().map_or(Offset(i64::MAX), |source| source.compacted_end);
        let source = leader.map(|leader| Removals { compacted_end: leader.compacted_end.min(earlier), ..leader });
        let own_end = self.removals.unwrap_or_default().end.min(self.end_offset());
        let record = RemovalRecord {
            compacted_end: self.compacted_end().min(self.end_offset()),
            source,
            ..RemovalRecord::up_to(source.map_or(own_end, |source| source.end))
        };
        self.rewrite(|log| log.store_removals(record))
    }

    /// Whether the log is compacted and has no record of its removals, as when the file is lost or an earlier release
    /// wrote the log.
    pub fn needs_gap_scan(&self) -> bool {
        self.removals.is_none() && self.config.compact
    }

    /// Plans a gap scan, if the log [needs one](Self::needs_gap_scan).
    pub fn plan_gap_scan(&self) -> Option<GapScanJob> {
        self.needs_gap_scan().then(|| GapScanJob {
            dir: self.dir.clone(),
            generation: self.generation,
            segments: self.segments.iter().filter(|segment| !segment.summary.is_dense).cloned().collect(),
        })
    }

    pub fn finish_gap_scan(&mut self, GapScanOutcome { generation, result }: GapScanOutcome) -> Result<()> {
        self.guarded(|log| match result? {
            _ if generation != log.generation => Err(LogError::Overtaken),
            record => Ok(_ = log.removals.get_or_insert(record)),
        })
    }

    /// Whether the record of removals reaches past the log end, as in a log that is still copying or has been
    /// truncated.
    pub(super) fn has_removals_past_end(&self) -> bool {
        self.removals.is_some_and(|record| record.end.max(record.compacted_end) > self.end_offset())
    }

    /// Has compaction begin again at the log end. The journal's batches are as they were first written, so a pass that
    /// took them for compacted would remove a tombstone and keep the value that it deleted.
    pub(super) fn forget_compaction_past_end(&mut self) -> Result<()> {
        let compacted_end = self.end_offset();
        let ahead = self.removals.filter(|record| record.compacted_end > compacted_end);
        ahead.map_or(Ok(()), |record| self.store_removals(RemovalRecord { compacted_end, ..record }))
    }

    pub(super) fn store_removals(&mut self, record: RemovalRecord) -> Result<()> {
        record.store(&self.dir)?;
        self.removals = Some(record);
        Ok(())
    }

    /// Writes a new log's empty record of removals, which spares it a gap scan. The file takes no fsync, since losing
    /// it costs only that.
    pub(super) fn create_removals(&mut self) -> Result<()> {
        let record = self.removals.insert(RemovalRecord::default());
        small_file::overwrite(&self.dir.named(REMOVALS), &Format::REMOVALS.encode(record))
    }

    fn source(&self) -> Option<Removals> {
        self.removals?.source.filter(|source| self.end_offset() < source.end)
    }
}

impl GapScanJob {
    pub fn run(self) -> GapScanOutcome {
        GapScanOutcome { generation: self.generation, result: self.scan() }
    }

    fn scan(&self) -> Result<RemovalRecord> {
        let gaps = self.segments.iter().rev().map(|segment| segment.unless_retired(end_of_last_gap(segment)));
        let end = gaps.filter_map(Result::transpose).next().transpose()?;
        let _gate = self.dir.enter(self.generation)?;
        // Another gap scan may have finished first, and a pass after it.
        let path = self.dir.named(REMOVALS);
        if let Some(stored) = Format::REMOVALS.decode(&path, &small_file::read(&path)?.unwrap_or_default())? {
            return Ok(stored);
        }
        let record = RemovalRecord::up_to(end.unwrap_or_default());
        record.store(&self.dir).map(|()| record)
    }
}

fn end_of_last_gap(segment: &Segment) -> Result<Option<Offset>> {
    let (mut scan, mut next, mut found) = (segment.scan_from(Offset(0))?, segment.summary.base, None);
    while let Some(batch) = scan.next()? {
        if batch.is_sparse() {
            found = Some(batch.end_offset());
        } else if batch.base_offset() > next {
            found = Some(batch.base_offset());
        }
        next = batch.end_offset();
    }
    Ok(found)
}
