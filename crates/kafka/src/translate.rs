//! Translating between the protocol's types and the server's.

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{BrokerId, TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_coordinator::groups::{GroupError, GroupRefusal};
use raftsman_decisions::{Cause, Refusal};
use raftsman_ids::{LeaderEpoch, NodeId, TopicId, TopicPartition};
use raftsman_metadata::Image;
use uuid::Uuid;

/// The bits of the operations that apply to each kind of thing. The guard clears those that the caller may not do.
pub(crate) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(crate) const GROUP_OPERATIONS: i32 = 0b1_0100_1000;
pub(crate) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// The longest error message. Old versions give a string's length in 16 bits, and a message may quote what the client
/// sent.
const MAX_MESSAGE_CHARS: usize = 2000;

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// The name of the topic with this id. It is empty if there is none.
pub(crate) fn name_of(image: &Image, id: Uuid) -> TopicName {
    image.topic(TopicId(id)).map(|topic| topic_name(&topic.name)).unwrap_or_default()
}

/// A leader epoch from a request, where -1 stands for none.
pub(crate) fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

/// A duration in milliseconds, or `None` if it is negative.
pub(crate) fn millis(count: impl TryInto<u64>) -> Option<Duration> {
    count.try_into().ok().map(Duration::from_millis)
}

pub(crate) fn existing(image: &Image, topic: &str, index: i32) -> Option<TopicPartition> {
    image.topic_named(topic).filter(|topic| topic.partition(index).is_some()).map(|topic| topic.partition_name(index))
}

pub(crate) fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}

pub(crate) fn broker_ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

pub(crate) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

/// What to say of `authorized_operations`: the least integer means that it was not asked for.
pub(crate) fn operations(asked: bool, allowed: i32) -> i32 {
    if asked { allowed } else { i32::MIN }
}

pub(crate) fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

/// The error code of a request that failed on its way to a group, or in it.
pub(crate) fn flatten<T>(outcome: Result<Result<T, GroupError>, ResponseError>) -> Result<T, i16> {
    outcome.map_err(|error| error.code())?.map_err(GroupError::code)
}

/// As [`flatten`], with the group's message if it gave one.
pub(crate) fn explain<T>(
    outcome: Result<Result<T, GroupRefusal>, ResponseError>,
) -> Result<T, (i16, Option<StrBytes>)> {
    outcome
        .map_err(|error| (error.code(), None))?
        .map_err(|refused| (refused.error.code(), Some(text(&refused.message))))
}

pub(crate) fn group_code(outcome: &Result<(), GroupError>) -> i16 {
    outcome.err().map_or(0, GroupError::code)
}

/// The error code and message of a controller's outcome.
pub(crate) fn status<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    let Err(refusal) = outcome else { return (0, None) };
    (
        error_for(refusal.cause).code(),
        Some(StrBytes::from_string(refusal.message.chars().take(MAX_MESSAGE_CHARS).collect())),
    )
}

pub(crate) fn error_for(cause: Cause) -> ResponseError {
    match cause {
        Cause::InvalidTopic => ResponseError::InvalidTopicException,
        Cause::TopicExists => ResponseError::TopicAlreadyExists,
        Cause::UnknownTopic => ResponseError::UnknownTopicOrPartition,
        Cause::UnknownTopicId => ResponseError::UnknownTopicId,
        Cause::InvalidPartitions => ResponseError::InvalidPartitions,
        Cause::InvalidReplicationFactor => ResponseError::InvalidReplicationFactor,
        Cause::InvalidAssignment => ResponseError::InvalidReplicaAssignment,
        Cause::InvalidConfig => ResponseError::InvalidConfig,
        Cause::InvalidRequest | Cause::Unsafe | Cause::RetiredNode => ResponseError::InvalidRequest,
        Cause::DeletionDisabled => ResponseError::TopicDeletionDisabled,
        Cause::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
        Cause::PreferredLeaderUnavailable => ResponseError::PreferredLeaderNotAvailable,
        Cause::NoEligibleLeader => ResponseError::EligibleLeadersNotAvailable,
        Cause::NoMoveUnderWay => ResponseError::NoReassignmentInProgress,
        Cause::UnknownNode => ResponseError::BrokerIdNotRegistered,
        Cause::DuplicateNode => ResponseError::DuplicateBrokerRegistration,
        Cause::StaleBrokerEpoch => ResponseError::StaleBrokerEpoch,
        Cause::UnknownUser | Cause::UnknownMirror => ResponseError::ResourceNotFound,
        Cause::UserExists | Cause::MirrorExists => ResponseError::DuplicateResource,
        Cause::InvalidCredential => ResponseError::UnacceptableCredential,
        Cause::UnknownMechanism => ResponseError::UnsupportedSaslMechanism,
        Cause::Throttled => ResponseError::ThrottlingQuotaExceeded,
        Cause::Unavailable => ResponseError::RequestTimedOut,
        Cause::UnsupportedLevel => ResponseError::UnsupportedVersion,
    }
}

/// Drops repeated items, so that naming one large thing many times cannot make a huge reply.
pub(crate) fn distinct<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// Refuses every item whose key comes twice, as Kafka does: it is not known which was meant.
pub(crate) fn repeats<T, K: Eq + Hash + Clone>(
    items: &[T],
    key: impl Fn(&T) -> K,
) -> impl Fn(&T) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    let repeated: HashSet<K> = items.iter().map(&key).filter(|key| !seen.insert(key.clone())).collect();
    move |item| match repeated.contains(&key(item)) {
        true => Err(Cause::InvalidRequest.because("it is named more than once in the request")),
        false => Ok(()),
    }
}

/// One entity's result in the response to AlterClientQuotas.
pub(crate) fn quota_result(
    asked: &alter_client_quotas_request::EntryData,
    (error_code, message): (i16, Option<StrBytes>),
) -> EntryData {
    let parts = asked.entity.iter().map(|part| {
        EntityData::default().with_entity_type(part.entity_type.clone()).with_entity_name(part.entity_name.clone())
    });
    EntryData::default().with_entity(parts.collect()).with_error_code(error_code).with_error_message(message)
}

/// The response to WriteTxnMarkers, from each partition's error code in the order of the request.
pub(crate) fn marker_results(
    request: &WriteTxnMarkersRequest,
    mut codes: impl Iterator<Item = i16>,
) -> WriteTxnMarkersResponse {
    let markers = request.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut codes).map(|(index, code)| {
                WritableTxnMarkerPartitionResult::default().with_partition_index(*index).with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
