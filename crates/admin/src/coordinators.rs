//! Asking the coordinators of groups and of transactions, through a failover if need be.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use raftsman_coordinator::partition_for;
use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::Topic;
use raftsman_peer::{Failure, PeerRequest};
use tonic::Status;

use crate::admin::Admin;
use crate::leaders::Patience;
use crate::status::failed;

/// The longest string that Kafka's protocol and its record formats can hold.
const MAX_ID_BYTES: usize = i16::MAX as usize;

/// What the coordinators listed, each item with who listed it.
pub(crate) struct Listing<T> {
    pub(crate) items: Vec<(T, NodeId)>,
    /// Why items may be missing.
    pub(crate) warnings: Vec<String>,
}

impl Admin {
    /// Asks whoever leads the partition of `topic` that holds the `kind` of thing named `id`.
    pub(crate) async fn ask_coordinator_in<T, Q: PeerRequest<Reply = T>>(
        &self,
        topic: &Topic,
        (kind, id): (&str, &str),
        question: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(Status::invalid_argument(format!("a {kind}'s id has 1 to {MAX_ID_BYTES} bytes")));
        }
        let partition = PartitionId { topic: topic.id, index: partition_for(id, topic.partitions.len() as i32) };
        self.ask_leader(partition, &Patience::new(), question).await.map_err(|failure| match failure {
            Failure::Unavailable(why) => {
                Status::unavailable(format!("{kind} {id:?} has no coordinator at hand: {why}"))
            }
            failure => failed(failure),
        })
    }

    /// Asks every leader of `topic` for the `things` in its partitions, until all answer or patience runs out.
    pub(crate) async fn ask_every_coordinator<T, Q: PeerRequest<Reply = Vec<T>>>(
        &self,
        (topic, things): (&str, &str),
        question: impl Fn(Vec<i32>) -> Q,
    ) -> Result<Listing<T>, Status> {
        let patience = Patience::new();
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
            let answers =
                join_all(coordinators.iter().map(|&node| self.ask_broker(node, question(led_by(node))))).await;
            for (node, answer) in coordinators.into_iter().zip(answers) {
                match answer {
                    Ok(listed) => items.extend(listed.into_iter().map(|item| (item, node))),
                    Err(why) => warnings.push(format!("the {things} of node {node} are missing: {why}")),
                }
            }
            if warnings.is_empty() || !patience.allows_retry().await {
                return Ok(Listing { items, warnings });
            }
        }
    }
}
