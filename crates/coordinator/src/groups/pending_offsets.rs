//! Offsets that were committed in a transaction that is still open.

use std::collections::BTreeMap;

use raftsman_ids::{ProducerId, TopicPartition, TxnResult};

use crate::groups::CommittedOffset;

/// A group's offsets that wait for their transactions' markers, for each partition in the order of the log.
///
/// Of two commits, the one later in the log wins, whichever takes effect last, since compaction keeps that one. So a
/// commit that takes effect drops the pending ones before it.
#[derive(Debug, Default)]
pub(crate) struct PendingOffsets(BTreeMap<TopicPartition, Vec<(ProducerId, CommittedOffset)>>);

impl PendingOffsets {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.0.keys()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TopicPartition, &CommittedOffset)> {
        self.0.iter().flat_map(|(partition, waiting)| waiting.iter().map(|(_, offset)| (partition.clone(), offset)))
    }

    pub(crate) fn add(&mut self, producer: ProducerId, partition: TopicPartition, committed: CommittedOffset) {
        let waiting = self.0.entry(partition).or_default();
        waiting.retain(|(other, _)| *other != producer);
        waiting.push((producer, committed));
    }

    pub(crate) fn supersede(&mut self, partition: &TopicPartition) {
        self.0.remove(partition);
    }

    /// Ends a producer's transaction, and returns the offsets that take effect.
    pub(crate) fn end(&mut self, producer: ProducerId, outcome: TxnResult) -> Vec<(TopicPartition, CommittedOffset)> {
        let mut effective = Vec::new();
        self.0.retain(|partition, waiting| {
            let Some(place) = waiting.iter().position(|(other, _)| *other == producer) else { return true };
            let (_, committed) = waiting.remove(place);
            if outcome == TxnResult::Commit {
                waiting.drain(..place);
                effective.push((partition.clone(), committed));
            }
            !waiting.is_empty()
        });
        effective
    }
}
