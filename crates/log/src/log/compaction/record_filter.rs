//! Deciding which records and batches compaction keeps.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use raftsman_ids::{Offset, ProducerId, Timestamp};
use raftsman_records::{Batch, BatchBuilder, Malformed};

use super::offset_map::OffsetMap;
use super::transactions::CleanedTxns;
use super::{StepError, walk};
use crate::segment::Segment;

/// Decides what is left of each batch.
pub(super) struct RecordFilter {
    pub(super) offset_map: OffsetMap,
    /// The base offsets of the batches that [`RetainedBatches`] names.
    pub(super) retained: HashSet<Offset>,
    pub(super) txns: CleanedTxns,
    pub(super) now: Timestamp,
    /// The delete horizon for tombstones that this pass is the first to keep.
    pub(super) horizon: Timestamp,
    /// Tombstones and markers from this offset on stay, though their time is up.
    pub(super) removable_end: Offset,
    /// Where the last batch ends that has lost a tombstone or marker, until the pass takes note of it.
    pub(super) removed_end: Cell<Option<Offset>>,
}

/// The batches that stay even with no records, so that a scan or a new follower learns the same state from the log.
/// They are each leader epoch's first, and each producer's last in the pass, since a crash or a truncation may take its
/// later ones.
#[derive(Default)]
pub(super) struct RetainedBatches {
    pub(super) epochs: HashSet<Offset>,
    pub(super) producers: HashMap<ProducerId, Option<Offset>>,
}

/// What becomes of one batch.
pub(super) enum BatchRetention {
    Keep,
    Rewrite(Bytes),
    Drop,
}

impl RecordFilter {
    /// Filters one batch. The one that ends at `group_end` always stays: it carries readers over the gap to the next
    /// segment.
    pub(super) fn check_batch(&self, batch: &Batch<'_>, group_end: Offset) -> Result<BatchRetention, Malformed> {
        let header = batch.header();
        if header.base_offset() >= self.offset_map.end() {
            return Ok(BatchRetention::Keep);
        }
        let (is_aborted, is_discardable) =
            (self.txns.is_aborted(header), self.txns.is_discardable(header.base_offset()));
        // A tombstone may go, or start to wait, only once it has been mapped and has removed its key's older values.
        let is_mapped = header.end_offset() <= self.offset_map.end();
        let is_removable = is_mapped && header.end_offset() <= self.removable_end;
        let is_expired = is_removable && header.delete_horizon().is_some_and(|horizon| horizon <= self.now);
        let (mut kept, mut has_tombstone) = (Vec::new(), false);
        let mut records = batch.records();
        while let Some(record) = records.next_record()? {
            // As in Kafka, a record with no key, from before the topic was compacted, is dropped.
            let is_latest = record.key.is_some_and(|key| self.offset_map.latest(key) <= Some(record.offset));
            // A marker whose transaction has no batch left waits as a tombstone does, for readers who saw those
            // batches.
            let is_tombstone = record.value.is_none() || is_discardable;
            let counts = header.is_control() || (is_latest && !is_aborted);
            let keep = counts && !(is_tombstone && is_expired);
            if counts && !keep {
                self.removed_end.set(Some(header.end_offset()));
            }
            has_tombstone |= keep && is_tombstone;
            kept.push(keep);
        }
        // A reader holds a whole record and the codec's window, so there is only ever one.
        drop(records);

        let is_retained = header.end_offset() == group_end || self.retained.contains(&header.base_offset());
        if !is_retained && !kept.contains(&true) {
            return Ok(BatchRetention::Drop);
        }
        let horizon = header.delete_horizon().or(is_mapped.then_some(self.horizon)).filter(|_| has_tombstone);
        if horizon == header.delete_horizon() && !kept.contains(&false) {
            return Ok(BatchRetention::Keep);
        }
        let (mut builder, mut records) = (BatchBuilder::rewriting(header, horizon), batch.records());
        for keep in kept {
            if let Some(record) = records.next_record()?.filter(|_| keep) {
                builder.keep(&record);
            }
        }
        drop(records);
        Ok(BatchRetention::Rewrite(builder.finish()))
    }

    /// Whether filtering would change the segment. It reads up to the first change, and saves writing a segment again
    /// as it is.
    pub(super) fn would_change(&self, segment: &Segment, stop: &AtomicBool) -> Result<bool, StepError> {
        let unchanged = walk(segment, Offset(0), stop, |scan, _| {
            Ok(matches!(scan.inspect(|batch| self.check_batch(&batch, segment.summary.end))?, BatchRetention::Keep))
        })?;
        Ok(!unchanged)
    }
}

impl RetainedBatches {
    /// Returns the batches' base offsets. It searches the segments for the producers whose last batch in them is not
    /// remembered.
    pub(super) fn resolve(self, segments: &VecDeque<Segment>, stop: &AtomicBool) -> Result<HashSet<Offset>, StepError> {
        let Self { epochs: mut retained, mut producers } = self;
        retained.extend(producers.extract_if(|_, last| last.is_some()).filter_map(|(_, last)| last));
        if !producers.is_empty() {
            for segment in segments {
                walk(segment, Offset(0), stop, |_, batch| {
                    if let Some(last) = batch.producer().and_then(|sent| producers.get_mut(&sent.id))
                        && !batch.is_control()
                    {
                        *last = Some(batch.base_offset());
                    }
                    Ok(true)
                })?;
            }
        }
        retained.extend(producers.into_values().flatten());
        Ok(retained)
    }
}
