//! Calls to the group and transaction coordinators, retried through a failover.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use raftsman_coordinator::partition_for;
use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{OFFSETS_TOPIC, Topic};
use raftsman_peer::{Failure, PeerRequest};
use tonic::Status;

use crate::admin::{Admin, RetryDeadline};
use crate::status::failed;

/// The longest string that Kafka's protocol and its record formats can hold.
const MAX_ID_BYTES: usize = i16::MAX as usize;

/// The items that the coordinators listed, each with its coordinator.
pub(crate) struct Listing<T> {
    pub(crate) items: Vec<(T, NodeId)>,
    /// Why items may be missing.
    pub(crate) warnings: Vec<String>,
}

impl Admin {
    pub(crate) async fn call_group_coordinator<T, Q: PeerRequest<Reply = T>>(
        &self,
        group: &str,
        request: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        let offsets = self.image().await?.topic_named(OFFSETS_TOPIC).cloned();
        let offsets = offsets.ok_or_else(|| Status::unavailable("no broker has started yet to coordinate groups"))?;
        self.call_coordinator(&offsets, ("group", group), request).await
    }

    /// Calls the coordinator of `id`: the leader of its partition of `topic`. `kind` names the id in errors.
    pub(crate) async fn call_coordinator<T, Q: PeerRequest<Reply = T>>(
        &self,
        topic: &Topic,
        (kind, id): (&str, &str),
        request: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(Status::invalid_argument(format!("a {kind}'s id has 1 to {MAX_ID_BYTES} bytes")));
        }
        let partition = PartitionId { topic: topic.id, index: partition_for(id, topic.partitions.len() as i32) };
        self.call_leader(partition, &RetryDeadline::new(), request).await.map_err(|failure| match failure {
            Failure::Unavailable(why) => {
                Status::unavailable(format!("{kind} {id:?} has no coordinator at hand: {why}"))
            }
            failure => failed(failure),
        })
    }

    /// Calls every leader of `topic` with the partitions that it leads, until all answer or the retry deadline passes.
    /// `things` names the items in warnings.
    pub(crate) async fn call_every_coordinator<T, Q: PeerRequest<Reply = Vec<T>>>(
        &self,
        (topic, things): (&str, &str),
        request: impl Fn(Vec<i32>) -> Q,
    ) -> Result<Listing<T>, Status> {
        let retry = RetryDeadline::new();
        loop {
            let image = self.image().await?;
            let partitions = image.topic_named(topic).map_or(&[][..], |topic| &topic.partitions);
            let coordinators: BTreeSet<NodeId> = partitions.iter().filter_map(|partition| partition.leader).collect();
            let (mut items, mut warnings) = (Vec::new(), Vec::new());
            if partitions.iter().any(|partition| partition.leader.is_none()) {
                warnings.push(format!("the {things} in offline partitions of {topic} are missing"));
            }
            let led_by = |node| {
                (0..).zip(partitions).filter(|(_, one)| one.leader == Some(node)).map(|(index, _)| index).collect()
            };
            let replies =
                join_all(coordinators.iter().map(|&node| self.call_broker(node, request(led_by(node))))).await;
            for (node, reply) in coordinators.into_iter().zip(replies) {
                match reply {
                    Ok(listed) => items.extend(listed.into_iter().map(|item| (item, node))),
                    Err(why) => warnings.push(format!("the {things} of node {node} are missing: {why}")),
                }
            }
            if warnings.is_empty() || !retry.pause().await {
                return Ok(Listing { items, warnings });
            }
        }
    }
}
