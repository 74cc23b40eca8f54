//! The shell around the group coordinator: one shard for each partition of `__consumer_offsets` that this broker
//! leads, for as long as it leads it.

mod hosted;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use kafka_protocol::ResponseError;
use raftsman_coordinator::{Answer, CommitRequest, GroupError, GroupSummary, Now, Reply, Shard, Ticket, partition_for};
use raftsman_metadata::OFFSETS_TOPIC;

use crate::node::Node;
use crate::view::View;
use hosted::Hosted;

#[derive(Default)]
pub(crate) struct Groups(ArcSwap<Shards>);

#[derive(Default)]
struct Shards {
    partition_count: usize,
    hosted: BTreeMap<i32, Arc<Hosted>>,
}

impl Groups {
    /// Loads the shards that this broker has begun to lead, and drops those that it no longer does.
    pub(crate) fn reconcile(&self, node: &Node, view: &View) {
        let Ok(topic) = view.topic_named(OFFSETS_TOPIC) else { return };
        let mut earlier = self.0.load().hosted.clone();
        let mut hosted = BTreeMap::new();
        for replica in topic.replicas.iter().flatten() {
            let (index, Some(epoch)) = (replica.id.index, replica.led_epoch()) else { continue };
            let kept =
                earlier.get(&index).is_some_and(|shard| shard.epoch == epoch).then(|| earlier.remove(&index)).flatten();
            hosted.insert(index, kept.unwrap_or_else(|| Hosted::start(node, replica.clone(), epoch, topic)));
        }
        self.0.store(Arc::new(Shards { partition_count: topic.replicas.len(), hosted }));
        earlier.values().for_each(|shard| shard.retire());
    }

    /// Puts a request to the group's shard, and returns its answer once that is safe to give (rule 10).
    pub(crate) async fn ask<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now) -> Answer<T>,
    ) -> Result<T, ResponseError> {
        self.shard_of(group)?.ask(request).await
    }

    /// For a request whose reply may have to wait for the other members.
    pub(crate) async fn converse(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now, Ticket),
    ) -> Result<Reply, ResponseError> {
        self.shard_of(group)?.converse(request).await
    }

    pub(crate) async fn commit(
        &self,
        request: &CommitRequest<'_>,
    ) -> Result<Vec<Result<(), GroupError>>, ResponseError> {
        self.shard_of(request.caller.group)?.commit(request).await
    }

    pub(crate) async fn list(&self) -> Result<Vec<GroupSummary>, ResponseError> {
        let mut groups = Vec::new();
        for shard in self.0.load_full().hosted.values() {
            match shard.ask(|shard, _| shard.list()).await {
                // It has moved since, and its new coordinator lists it.
                Err(ResponseError::NotCoordinator) => {}
                listed => groups.extend(listed?),
            }
        }
        Ok(groups)
    }

    fn shard_of(&self, group: &str) -> Result<Arc<Hosted>, ResponseError> {
        let shards = self.0.load();
        if shards.partition_count == 0 {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        shards
            .hosted
            .get(&partition_for(group, shards.partition_count as i32))
            .cloned()
            .ok_or(ResponseError::NotCoordinator)
    }
}
