//! Finds the topics and partitions that a request names, with an error that says what is missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftsman_decisions::Refusal;
use raftsman_ids::{PartitionId, TopicPartition};
use raftsman_metadata::{Image, Partition, Topic};
use tonic::Status;

use crate::status::refused;

pub(crate) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Status> {
    if name.is_empty() {
        return Err(Status::invalid_argument("the request names no topic"));
    }
    image.topic_named(name).ok_or_else(|| refused(Refusal::unknown_topic(name)))
}

/// Checks that a topic is the one that the caller has looked at, and not a later one of that name.
pub(crate) fn check_same_topic(topic: &Topic, id: &str) -> Result<(), Status> {
    if topic.id.to_string() == id {
        return Ok(());
    }
    let (name, now) = (&topic.name, topic.id);
    Err(Status::failed_precondition(format!("topic {name} has the id {now}, so it has been created again meanwhile")))
}

pub(crate) fn partition_of(topic: &Topic, index: i32) -> Result<(PartitionId, &Partition), Status> {
    let (name, last) = (&topic.name, topic.partitions.len() - 1);
    let missing = || Status::not_found(format!("topic {name} has no partition {index}: its last is {last}"));
    Ok((PartitionId { topic: topic.id, index }, topic.partition(index).ok_or_else(missing)?))
}

/// The id of a partition, or `None` if it no longer exists.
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
