use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftsman_controller::Controller;
use raftsman_decisions::Refusal;
use raftsman_ids::{NodeId, PartitionId, TopicPartition};
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_peer::operations::RemoteOperation;
use raftsman_security::Authorizer;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::{Response, Status};

use crate::console::Throughput;
use crate::lag::Monitor;
use crate::status::refused;

/// Covers an ordinary start, and is short enough that a client soon tries another node.
const READY_WAIT: Duration = Duration::from_secs(3);

/// What every service is implemented on.
#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) controller: Controller,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) lag: Arc<Monitor>,
    pub(crate) throughput: Arc<Throughput>,
    ready: watch::Receiver<bool>,
}

pub(crate) type Reply<T> = Result<Response<T>, Status>;

impl Admin {
    pub(crate) fn new(controller: Controller, authorizer: Arc<Authorizer>, ready: watch::Receiver<bool>) -> Self {
        Self { controller, authorizer, lag: Arc::default(), throughput: Arc::default(), ready }
    }

    pub(crate) fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    /// The image, once this node is ready. Before that it is whatever the node had when it last stopped.
    pub(crate) async fn image(&self) -> Result<Image, Status> {
        if !matches!(timeout(READY_WAIT, self.ready.clone().wait_for(|ready| *ready)).await, Ok(Ok(_))) {
            return Err(Status::unavailable(format!(
                "node {} is starting or stopping; a node cannot start until a majority of the controllers is up",
                self.controller.node_id()
            )));
        }
        Ok(self.controller.image())
    }

    pub(crate) async fn topic(&self, name: &str) -> Result<Arc<Topic>, Status> {
        topic_named(&self.image().await?, name).cloned()
    }

    pub(crate) async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Status> {
        self.controller.submit(operation).await.map_err(refused)
    }
}

pub(crate) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Status> {
    if name.is_empty() {
        return Err(Status::invalid_argument("the request names no topic"));
    }
    image.topic_named(name).ok_or_else(|| refused(Refusal::unknown_topic(name)))
}

pub(crate) fn partition_of(topic: &Topic, index: i32) -> Result<(PartitionId, &Partition), Status> {
    let (name, last) = (&topic.name, topic.partitions.len() - 1);
    let missing = || Status::not_found(format!("topic {name} has no partition {index}: its last is {last}"));
    Ok((PartitionId { topic: topic.id, index }, topic.partition(index).ok_or_else(missing)?))
}

/// `None` if there is no such partition any more.
pub(crate) fn id_of(image: &Image, name: &TopicPartition) -> Option<PartitionId> {
    let topic = image.topic_named(&name.topic)?;
    topic.partition(name.index).map(|_| PartitionId { topic: topic.id, index: name.index })
}

/// The given partitions of a topic, each once, or all of them if none is given.
pub(crate) fn partitions_of(topic: &Topic, indexes: &[i32]) -> Result<Vec<PartitionId>, Status> {
    if indexes.is_empty() {
        return Ok(topic.partitions().map(|(id, _)| id).collect());
    }
    BTreeSet::from_iter(indexes).into_iter().map(|index| Ok(partition_of(topic, *index)?.0)).collect()
}

/// A request's limit in bytes a second, where 0 means none.
pub(crate) fn throttle(rate: i64) -> Result<Option<u64>, Status> {
    let rate =
        u64::try_from(rate).map_err(|_| Status::invalid_argument(format!("the throttle, {rate}, is negative")))?;
    Ok((rate > 0).then_some(rate))
}

pub(crate) fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

pub(crate) fn node_ids(numbers: &[i32]) -> Vec<NodeId> {
    numbers.iter().copied().map(NodeId).collect()
}
