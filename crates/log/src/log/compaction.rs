//! Compaction, which keeps only each key's latest record.
//!
//! A pass maps the keys of the dirty records, then rewrites the log from its start, one group of segments a step. So it
//! needs room on disk for one segment, and older values are gone before the tombstones that hide them.
//!
//! A group becomes one file, which is renamed over the group's first. That is the whole commit: the file ends where
//! the group did, so recovery knows the group's other segments by their overlap, and removes them.

mod cleaned_segment;
mod offset_map;
mod record_filter;
mod transactions;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use raftsman_host::fs::File;
use raftsman_ids::{Offset, Timestamp};
use raftsman_records::Header;

use self::cleaned_segment::CleanedSegment;
use self::offset_map::OffsetMap;
use self::record_filter::{BatchRetention, RecordFilter, RetainedBatches};
use self::transactions::AbortedTxns;
use crate::directory::Directory;
use crate::error::{LogError, Result};
use crate::removal_record::RemovalRecord;
use crate::scan::Scan;
use crate::segment::{MAX_SPAN, Segment, SegmentSummary};
use crate::{Log, LogConfig};

/// The next step of a compaction pass. A log runs one pass at a time.
pub struct CompactionJob(Box<Pass>);

#[must_use = "give it to Log::finish_compaction"]
pub struct CompactionOutcome {
    pass: Box<Pass>,
    result: Result<StepEffect, StepError>,
}

/// Whether a pass has another step.
#[must_use]
pub enum Compaction {
    Continue(CompactionJob),
    /// The pass has ended, and `first_dirty` is where the next one begins. It is below the end of the dirty records if
    /// their keys did not all fit in the map, and has not moved if the pass was stopped.
    Done {
        first_dirty: Offset,
    },
}

/// One pass over a log, carried from step to step.
struct Pass {
    dir: Arc<Directory>,
    config: Arc<LogConfig>,
    generation: u64,
    now: Timestamp,
    first_dirty: Offset,
    /// Tombstones and markers may be removed only below this offset.
    removable_end: Offset,
    /// The log's record of removals, as of the last step. If it has none, no tombstone or marker is removed.
    removals: Option<RemovalRecord>,
    map_bytes: usize,
    retained: RetainedBatches,
    aborted_txns: Option<AbortedTxns>,
    /// The segments that have yet to be rewritten.
    segments: VecDeque<Segment>,
    filter: Option<RecordFilter>,
    /// The group of segments that the last step replaced, and that the next one removes.
    replaced: Vec<Segment>,
    /// The group's first file, held open so that the rename does not free its blocks under the log's lock.
    held: Option<Arc<File>>,
}

/// What a step that succeeded leaves for the log to do.
enum StepEffect {
    Swap(Box<CleanedSegment>),
    Done { first_dirty: Offset },
}

/// Why a step ends early.
enum StepError {
    Stopped,
    /// The log's own files could not be synced or removed, which poisons it.
    LogFailed(LogError),
    /// The pass failed in another way, such as a full disk, which leaves the log as it was.
    PassFailed(LogError),
}

impl Log {
    /// Plans a pass if one is due. The key map takes 25 bytes for each dirty record, up to `map_bytes`.
    ///
    /// `first_dirty` is what the last pass returned. One that lies outside the log counts as the log start. Tombstones
    /// and markers are removed only from segments that end by `copied_end`, so that no replica misses one (rule 15).
    pub fn plan_compaction(
        &mut self,
        first_dirty: Offset,
        high_watermark: Offset,
        copied_end: Offset,
        map_bytes: usize,
        now: Timestamp,
    ) -> Result<Option<CompactionJob>> {
        self.check_open()?;
        let config = self.config.clone();
        if !config.compact {
            return Ok(None);
        }
        let is_overdue = |segment: &Segment| now.since(segment.summary.first_timestamp) > config.max_compaction_lag;
        if self.active().size() > 0 && is_overdue(self.active()) {
            self.guarded(|log| log.roll(now))?;
        }
        let first_dirty = if first_dirty > self.end_offset() { self.start } else { first_dirty.max(self.start) };
        let is_dirty = |segment: &&Segment| segment.summary.end > first_dirty;
        // A record may displace another only once it is on disk itself.
        let stable = self.last_stable_offset(high_watermark).min(self.durability.segments_end);
        let sealed = &self.segments[..self.segments.len() - 1];
        let cleanable = sealed.iter().take_while(|segment| {
            let is_recent = is_dirty(segment) && now.since(segment.latest_time()) < config.min_compaction_lag;
            segment.summary.end <= stable && !is_recent
        });

        let removable = cleanable.clone().filter(|one| one.summary.end <= copied_end && self.removals.is_some());
        let dirty_bytes: u64 = cleanable.clone().filter(is_dirty).map(Segment::size).sum();
        let dirty_ratio = dirty_bytes as f64 / cleanable.clone().map(Segment::size).sum::<u64>().max(1) as f64;
        let is_due = (dirty_bytes > 0 && dirty_ratio >= config.min_cleanable_dirty_ratio)
            || cleanable.clone().filter(is_dirty).any(is_overdue)
            || removable.clone().any(|segment| segment.has_expired_tombstones(now));
        if !is_due {
            return Ok(None);
        }
        let end = cleanable.clone().last().map_or(self.start, |last| last.summary.end);
        Ok(Some(CompactionJob(Box::new(Pass {
            dir: self.dir.clone(),
            generation: self.generation,
            now,
            first_dirty,
            removable_end: removable.last().map_or(Offset(0), |last| last.summary.end),
            removals: self.removals,
            map_bytes,
            retained: RetainedBatches {
                epochs: self.epochs.starts().collect(),
                producers: self.producers.last_batches_below(end),
            },
            aborted_txns: self.aborted_txns(),
            segments: cleanable.cloned().collect(),
            filter: None,
            replaced: Vec::new(),
            held: None,
            config,
        }))))
    }

    /// Whether a sync would give compaction more segments to work on.
    pub fn compaction_awaits_sync(&self) -> bool {
        self.config.compact && self.durability.segments_end < self.active().summary.base
    }

    /// Whether any tombstone or marker has waited out `delete.retention.ms`.
    pub fn has_expired_tombstones(&self, now: Timestamp) -> bool {
        self.segments.iter().any(|segment| segment.has_expired_tombstones(now))
    }

    /// Swaps in what the step wrote. After an error the log is sound unless it [is poisoned](Self::is_poisoned), and
    /// the first dirty offset has not moved.
    pub fn finish_compaction(&mut self, CompactionOutcome { pass, result }: CompactionOutcome) -> Result<Compaction> {
        let step = match result {
            Ok(step) => step,
            Err(StepError::Stopped) => StepEffect::Done { first_dirty: pass.first_dirty },
            Err(StepError::LogFailed(error)) => return self.guarded(|_| Err(error)),
            Err(StepError::PassFailed(_)) if pass.generation != self.generation => return Err(LogError::Overtaken),
            Err(StepError::PassFailed(error)) => return Err(error),
        };
        self.guarded(|log| match step {
            _ if pass.generation != log.generation => Err(LogError::Overtaken),
            StepEffect::Done { first_dirty } => {
                log.removals = pass.removals.or(log.removals);
                Ok(Compaction::Done { first_dirty })
            }
            StepEffect::Swap(output) => log.swap(&pass, &output).map(|()| Compaction::Continue(CompactionJob(pass))),
        })
    }

    fn swap(&mut self, pass: &Pass, output: &CleanedSegment) -> Result<()> {
        let group = &pass.replaced;
        if group.iter().any(|segment| segment.file.is_retired()) {
            return Err(LogError::Overtaken);
        }
        let first = self.segments.partition_point(|segment| segment.summary.base < group[0].summary.base);
        group.iter().for_each(Segment::retire);
        self.segments.splice(first..first + group.len(), [output.install(&self.dir)?]);
        self.removals = pass.removals.or(self.removals);
        let SegmentSummary { base, end, .. } = self.segments[first].summary;
        pass.filter.iter().for_each(|filter| filter.txns.prune(&mut self.aborted, base..end));
        self.durability.directory.touch();
        self.durability.recovery_point.touch();
        Ok(())
    }
}

impl CompactionJob {
    /// Runs the step. Setting `stop` ends the pass within a batch.
    pub fn run(mut self, stop: &AtomicBool) -> CompactionOutcome {
        let result = self.0.step(stop);
        if !matches!(result, Ok(StepEffect::Swap(_))) {
            // Unmapping a large map is too slow to do under the log's lock.
            self.0.filter = None;
        }
        CompactionOutcome { pass: self.0, result }
    }
}

impl Pass {
    fn step(&mut self, stop: &AtomicBool) -> Result<StepEffect, StepError> {
        self.settle().map_err(StepError::LogFailed)?;
        let filter = match &mut self.filter {
            Some(filter) => filter,
            empty => {
                let txns = self.aborted_txns.take().map(|aborted_txns| aborted_txns.resolve(&self.segments, stop));
                let txns = txns.transpose()?.unwrap_or_default();
                let dirty = self.segments.iter().filter(|segment| segment.summary.end > self.first_dirty);
                let offset_map = OffsetMap::build(dirty, self.first_dirty, &txns, self.map_bytes, stop)?;
                let retained = std::mem::take(&mut self.retained).resolve(&self.segments, stop)?;
                let horizon = self.now + self.config.delete_retention;
                let (now, removable_end, removed_end) = (self.now, self.removable_end, Cell::default());
                empty.insert(RecordFilter { offset_map, retained, txns, now, horizon, removable_end, removed_end })
            }
        };
        self.segments.retain(|segment| segment.summary.base < filter.offset_map.end());
        while let Some(group) = take_group(&mut self.segments, &self.config) {
            let end = group.last().expect("a group has a segment").summary.end;
            if let [only] = &group[..]
                && !filter.would_change(only, stop)?
            {
                continue;
            }
            let mut output = CleanedSegment::create(&self.dir, &group, &self.config)?;
            for segment in &group {
                walk(segment, Offset(0), stop, |scan, _| {
                    match scan.inspect(|batch| filter.check_batch(&batch, end))? {
                        BatchRetention::Keep => output.push(scan.loaded())?,
                        BatchRetention::Rewrite(batch) => output.push(&batch)?,
                        BatchRetention::Drop => {}
                    }
                    Ok(true)
                })?;
            }
            output.seal()?;
            if let Some((removals, removed_end)) = self.removals.as_mut().zip(filter.removed_end.take()) {
                // The record of removals is stored first: after a crash it may name a removal too many, but never one
                // too few.
                *removals = removals.extended(removed_end);
                let _gate = self.dir.enter(self.generation)?;
                removals.store(&self.dir)?;
            }
            self.held = Some(group[0].file.open()?);
            self.replaced = group;
            return Ok(StepEffect::Swap(output));
        }
        let first_dirty = filter.offset_map.end();
        if let Some(removals) = self.removals.and_then(|removals| removals.compacted_to(first_dirty)) {
            let _gate = self.dir.enter(self.generation)?;
            self.removals.insert(removals).store(&self.dir)?;
        }
        Ok(StepEffect::Done { first_dirty })
    }

    /// Makes the last swap durable, and removes what it replaced.
    fn settle(&mut self) -> Result<()> {
        self.held = None;
        let _gate = self.dir.enter(self.generation)?;
        self.dir.sync()?;
        self.replaced.drain(..).skip(1).try_for_each(|segment| self.dir.remove_segment(segment.summary.base))
    }
}

/// Takes the next segments that fit in one, at the sizes that they have before this pass.
fn take_group(segments: &mut VecDeque<Segment>, config: &LogConfig) -> Option<Vec<Segment>> {
    let base = segments.front()?.summary.base;
    let (mut size, mut index_size) = (0, 0);
    let fitting = segments.iter().take_while(|segment| {
        size += segment.size();
        index_size += segment.offsets.size().max(segment.times.size());
        size <= u64::from(config.segment_bytes).min(MAX_SPAN as u64)
            && index_size <= config.segment_index_bytes.into()
            && segment.summary.end - base <= MAX_SPAN
    });
    let count = fitting.count().max(1);
    Some(segments.drain(..count).collect())
}

/// Visits a segment's batches from `from` for as long as `visit` returns true. Returns whether it did to the end.
fn walk(
    segment: &Segment,
    from: Offset,
    stop: &AtomicBool,
    mut visit: impl FnMut(&mut Scan, &Header) -> Result<bool>,
) -> Result<bool, StepError> {
    let mut walk = || {
        let mut scan = segment.scan_from(from)?;
        while let Some(header) = scan.next()? {
            if stop.load(Relaxed) || !visit(&mut scan, &header)? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let whole = segment.unless_retired(walk())?;
    if stop.load(Relaxed) { Err(StepError::Stopped) } else { Ok(whole) }
}

impl From<LogError> for StepError {
    fn from(error: LogError) -> Self {
        Self::PassFailed(error)
    }
}
