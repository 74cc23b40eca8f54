//! Offsets that were committed in a transaction that is still open.

use std::collections::BTreeMap;

use raftsman_ids::{ProducerId, TopicPartition, TxnResult};

use crate::groups::CommittedOffset;

/// The memory of a pending offset, with the list that it is in.
const PENDING_BYTES: usize = 450;

/// A group's offsets that wait for their transactions' markers, for each partition in the order of the log.
///
/// Of two commits, the one later in the log wins, whichever takes effect last, since compaction keeps that one. So a
/// commit that takes effect drops the pending ones before it.
#[derive(Debug, Default)]
pub(crate) struct PendingOffsets {
    partitions: BTreeMap<TopicPartition, Vec<(ProducerId, CommittedOffset)>>,
    bytes: usize,
}

impl PendingOffsets {
    pub(crate) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many bytes a producer's commit must find room for, besides those that the offset will take once it counts.
    /// A partition's first pending offset needs none, so that a transaction can go on where a plain commit could.
    pub(crate) fn growth(&self, producer: ProducerId, partition: &TopicPartition, metadata: &str) -> usize {
        let is_shared =
            self.partitions.get(partition).is_some_and(|waiting| waiting.iter().all(|(other, _)| *other != producer));
        if is_shared { PENDING_BYTES + metadata.len() } else { 0 }
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.partitions.keys()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TopicPartition, &CommittedOffset)> {
        self.partitions
            .iter()
            .flat_map(|(partition, waiting)| waiting.iter().map(|(_, offset)| (partition.clone(), offset)))
    }

    pub(crate) fn add(&mut self, producer: ProducerId, partition: TopicPartition, committed: CommittedOffset) {
        let waiting = self.partitions.entry(partition).or_default();
        self.bytes -= bytes_of(waiting);
        waiting.retain(|(other, _)| *other != producer);
        waiting.push((producer, committed));
        self.bytes += bytes_of(waiting);
    }

    pub(crate) fn supersede(&mut self, partition: &TopicPartition) {
        self.bytes -= self.partitions.remove(partition).map_or(0, |waiting| bytes_of(&waiting));
    }

    /// Ends a producer's transaction, and returns the offsets that take effect.
    pub(crate) fn end(&mut self, producer: ProducerId, outcome: TxnResult) -> Vec<(TopicPartition, CommittedOffset)> {
        let mut effective = Vec::new();
        self.partitions.retain(|partition, waiting| {
            let Some(place) = waiting.iter().position(|(other, _)| *other == producer) else { return true };
            self.bytes -= bytes_of(waiting);
            let (_, committed) = waiting.remove(place);
            if outcome == TxnResult::Commit {
                waiting.drain(..place);
                effective.push((partition.clone(), committed));
            }
            self.bytes += bytes_of(waiting);
            !waiting.is_empty()
        });
        effective
    }
}

fn bytes_of(waiting: &[(ProducerId, CommittedOffset)]) -> usize {
    waiting.iter().map(|(_, committed)| PENDING_BYTES + committed.metadata.len()).sum()
}
