//! Offsets that are committed in a transaction, and so count only once its marker is in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftsman_ids::{ProducerId, TopicPartition, TxnResult};

use super::{ItemResults, Shard};
use crate::groups::CommitRequest;
use crate::{Now, ProducerIdAndEpoch, Response};

/// The groups in which each producer's open transaction has offsets.
pub(super) type GroupsByProducer = BTreeMap<ProducerId, BTreeSet<Arc<str>>>;

impl Shard {
    /// Handles TxnOffsetCommit. The shell has verified that this partition is in the producer's open transaction.
    pub fn handle_transactional_commit(
        &mut self,
        now: Now,
        producer: ProducerIdAndEpoch,
        request: &CommitRequest,
    ) -> Response<ItemResults> {
        let id = request.requester.group;
        let value = self.with_group(now, id, |group, ctx| group.commit(ctx, request, Some(producer.id)));
        let is_written = value.iter().any(Result::is_ok);
        if is_written {
            self.effects.transactional.insert(self.effects.batches.len() - 1, producer);
            self.groups_by_producer.entry(producer.id).or_default().insert(id.into());
        }
        Response { value, wait_for_commit: is_written }
    }

    /// Applies a transaction marker that the shell has just appended.
    pub fn handle_marker(&mut self, now: Now, producer: ProducerId, outcome: TxnResult) {
        for id in self.groups_by_producer.remove(&producer).unwrap_or_default() {
            self.with_group(now, &id, |group, _| group.apply_marker(producer, outcome));
        }
    }

    /// The partitions whose offsets an open transaction may yet change.
    pub fn pending(&self, group: &str) -> impl Iterator<Item = &TopicPartition> {
        self.groups.get(group).into_iter().flat_map(|group| group.pending.partitions())
    }
}
