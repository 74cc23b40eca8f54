//! Batches, and the requests that several tests send. Those that take a topic are about its first partition.

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec, Producer};

use crate::wait::TIMEOUT;

/// Values of `acks`.
pub const ALL: i16 = -1;
pub const LEADER: i16 = 1;
/// What ListOffsets takes in place of a timestamp.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// The last version of Fetch that names topics.
pub const FETCH_BY_NAME: i16 = 12;
/// The same for Produce, and for OffsetCommit and OffsetFetch.
pub const PRODUCE_BY_NAME: i16 = 12;
pub const OFFSETS_BY_NAME: i16 = 9;
/// The last version of JoinGroup that needs no member id first.
pub const JOIN_AT_ONCE: i16 = 3;
/// Types of resource that have configs.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

/// A batch of one record with no key.
pub fn batch(value: impl AsRef<[u8]>) -> Bytes {
    batch_at(Timestamp::now(), value)
}

pub fn batch_at(timestamp: Timestamp, value: impl AsRef<[u8]>) -> Bytes {
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push(timestamp, None, Some(value.as_ref()));
    batch.finish()
}

/// A batch of one record. With no value it is a tombstone.
pub fn keyed(key: &str, value: Option<&str>) -> Bytes {
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push(Timestamp::now(), Some(key.as_bytes()), value.map(str::as_bytes));
    batch.finish()
}

/// A batch of one record from an idempotent producer.
pub fn sequenced(producer: Producer, base_sequence: i32, value: impl AsRef<[u8]>) -> Bytes {
    let mut batch = BatchBuilder::new(Codec::None).producer(Producer { base_sequence, ..producer });
    batch.push(Timestamp::now(), None, Some(value.as_ref()));
    batch.finish()
}

/// A batch of records with one key, whose values are `length` zeros. It compresses as well as anything can.
pub fn zeros(codec: Codec, records: usize, length: usize) -> Bytes {
    let (mut batch, value) = (BatchBuilder::new(codec), vec![0; length]);
    (0..records).for_each(|_| batch.push(Timestamp::now(), Some(b"zeros"), Some(&value)));
    batch.finish()
}

/// Any of the string types in Kafka's messages.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn produce(topic: &str, batch: Bytes, acks: i16) -> ProduceRequest {
    produce_to(topic, 0, batch, acks)
}

pub fn produce_to(topic: &str, partition: i32, batch: Bytes, acks: i16) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(TIMEOUT.as_millis() as i32).with_topic_data(vec![topic])
}

/// A fetch of partitions from offsets, with no wait and no session.
pub fn fetch(topic: &str, positions: &[(i32, i64)]) -> FetchRequest {
    let partition = |&(index, offset)| {
        FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(i32::MAX)
    };
    let topic =
        FetchTopic::default().with_topic(text(topic)).with_partitions(positions.iter().map(partition).collect());
    FetchRequest::default().with_topics(vec![topic])
}

pub fn list_offsets(topic: &str, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

pub fn metadata(topic: &str) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(topic)))]))
}

/// A commit from a client that is no member of the group.
pub fn offset_commit(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

/// A new member's request to join a classic group, with the longest session that a node allows.
pub fn join(group: &str, metadata: &[u8]) -> JoinGroupRequest {
    let protocol =
        JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(Bytes::copy_from_slice(metadata));
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(1_800_000)
        .with_rebalance_timeout_ms(1_800_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}

/// A request for all of a group's offsets, in versions 2 to 7.
pub fn offset_fetch(group: &str) -> OffsetFetchRequest {
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None)
}

/// Sets each `key=value`, and deletes each bare key.
pub fn alter_configs(resource_type: i8, name: &str, changes: &[&str]) -> IncrementalAlterConfigsRequest {
    const DELETE: i8 = 1;
    let change = |change: &&str| match change.split_once('=') {
        Some((key, value)) => AlterableConfig::default().with_name(text(key)).with_value(Some(text(value))),
        None => AlterableConfig::default().with_name(text(change)).with_config_operation(DELETE).with_value(None),
    };
    let resource = AlterConfigsResource::default().with_resource_type(resource_type).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(changes.iter().map(change).collect())])
}
