//! Naming the current leader in a Produce or Fetch response (KIP-951).

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, NodeId, TopicId};
use raftsman_metadata::{Address, Image, Node};
use uuid::Uuid;

use crate::caller::Caller;

/// Tells a client that came to the wrong broker which is the right one, and so saves it a Metadata round trip.
pub(crate) struct LeaderHints<'a> {
    caller: &'a Caller,
    /// The controller's image, which is never behind the replica that refused. It is taken only when a hint is needed.
    image: Option<Image>,
    named: BTreeSet<NodeId>,
}

impl<'a> LeaderHints<'a> {
    pub(crate) fn new(caller: &'a Caller) -> Self {
        Self { caller, image: None, named: BTreeSet::new() }
    }

    /// The leader to name along with `error`, if any. The topic goes by `name`, or by `id` if that is empty.
    pub(crate) fn find(
        &mut self,
        error: ResponseError,
        name: &str,
        id: Uuid,
        index: i32,
    ) -> Option<(NodeId, LeaderEpoch)> {
        if !matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) {
            return None;
        }
        let image = self.image.get_or_insert_with(|| self.caller.cluster.controller.image());
        let topic = if name.is_empty() { image.topic(TopicId(id)) } else { image.topic_named(name) };
        let partition = topic?.partition(index)?;
        let cluster = &self.caller.cluster;
        let leader =
            partition.leader.filter(|leader| *leader != cluster.id || !cluster.lease.is_refusing(time::now()))?;
        self.caller.address_of(image.node(leader)?)?;
        self.named.insert(leader);
        Some((leader, partition.leader_epoch))
    }

    /// The leaders that were named.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (&Node, &Address)> {
        let nodes = self.named.iter().filter_map(|id| self.image.as_ref()?.node(*id));
        nodes.filter_map(|node| Some((node, self.caller.address_of(node)?)))
    }
}
