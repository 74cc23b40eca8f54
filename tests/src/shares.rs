//! A member of a share group, in single requests. librdkafka's share consumer has no safe Rust API.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{share_acknowledge_request as acknowledge, share_fetch_request as fetch, *};
use raftsman_records::Batches;
use uuid::Uuid;

use crate::Client;
use crate::requests::text;

/// Types of acknowledgement.
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;
/// `share.acquire.mode=record_limit`
pub const RECORD_LIMIT: i8 = 1;

/// A member's share session with one broker, for one partition.
pub struct ShareSession {
    pub client: Client,
    pub group: String,
    pub member: String,
    pub topic: Uuid,
    pub partition: i32,
    /// The epoch of the next request.
    pub epoch: i32,
    pub version: i16,
}

/// A record that a member has acquired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub offset: i64,
    pub count: i16,
    pub value: Vec<u8>,
}

impl ShareSession {
    /// A session for a topic's first partition, which the first fetch opens.
    pub fn new(client: Client, group: &str, member: &str, topic: Uuid) -> Self {
        Self { client, group: group.into(), member: member.into(), topic, partition: 0, epoch: 0, version: 2 }
    }

    /// The session's next fetch, which carries an acknowledgement for each of `verdicts`' offsets.
    pub fn fetch_request(&mut self, max_records: i32, verdicts: &[(i64, i8)]) -> ShareFetchRequest {
        let batches = runs(verdicts).map(|(first, last, kind)| {
            let batch = fetch::AcknowledgementBatch::default().with_first_offset(first).with_last_offset(last);
            batch.with_acknowledge_types(vec![kind])
        });
        let partition = fetch::FetchPartition::default().with_partition_index(self.partition);
        let partitions = vec![partition.with_acknowledgement_batches(batches.collect())];
        ShareFetchRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(&self.member)))
            .with_share_session_epoch(self.next_epoch())
            .with_max_records(max_records)
            .with_batch_size(max_records)
            .with_min_bytes(1)
            .with_topics(vec![fetch::FetchTopic::default().with_topic_id(self.topic).with_partitions(partitions)])
    }

    /// The session's next ShareAcknowledge.
    pub fn acknowledge_request(&mut self, verdicts: &[(i64, i8)]) -> ShareAcknowledgeRequest {
        let batches = runs(verdicts).map(|(first, last, kind)| {
            let batch = acknowledge::AcknowledgementBatch::default().with_first_offset(first).with_last_offset(last);
            batch.with_acknowledge_types(vec![kind])
        });
        let partition = acknowledge::AcknowledgePartition::default().with_partition_index(self.partition);
        let topic = acknowledge::AcknowledgeTopic::default().with_topic_id(self.topic);
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(&self.member)))
            .with_share_session_epoch(self.next_epoch())
            .with_is_renew_ack(verdicts.iter().any(|(_, kind)| *kind == RENEW))
            .with_topics(vec![topic.with_partitions(vec![partition.with_acknowledgement_batches(batches.collect())])])
    }

    /// Sends a fetch, and returns what it says of the partition. An error of the whole request is the partition's too.
    pub fn send_fetch(&mut self, request: &ShareFetchRequest) -> io::Result<PartitionData> {
        let response = self.client.try_call_at(self.version, request)?;
        let (code, mut partitions) = (response.error_code, response.responses.into_iter().flat_map(|it| it.partitions));
        Ok(partitions
            .next()
            .unwrap_or_else(|| PartitionData::default().with_error_code(code).with_acknowledge_error_code(code)))
    }

    /// Acquires what there is, with no wait.
    #[track_caller]
    pub fn fetch(&mut self, max_records: i32) -> Result<Vec<Delivery>, ResponseError> {
        let request = self.fetch_request(max_records, &[]);
        let partition = self.send_fetch(&request).unwrap();
        outcome(partition.error_code).map(|()| deliveries(&partition))
    }

    #[track_caller]
    pub fn acknowledge(&mut self, verdicts: &[(i64, i8)]) -> Result<(), ResponseError> {
        self.try_acknowledge(verdicts).unwrap()
    }

    pub fn try_acknowledge(&mut self, verdicts: &[(i64, i8)]) -> io::Result<Result<(), ResponseError>> {
        let request = self.acknowledge_request(verdicts);
        let response = self.client.try_call_at(self.version, &request)?;
        Ok(outcome(response.error_code).and_then(|()| outcome(response.responses[0].partitions[0].error_code)))
    }

    fn next_epoch(&mut self) -> i32 {
        self.epoch += 1;
        self.epoch - 1
    }
}

/// The acquired records of a response.
pub fn deliveries(partition: &PartitionData) -> Vec<Delivery> {
    let mut all = Vec::new();
    for batch in Batches::new(partition.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        let mut records = batch.records();
        while let Some(record) = records.next_record().unwrap().filter(|_| !batch.header().is_control()) {
            let offset = record.offset.0;
            let acquired =
                partition.acquired_records.iter().find(|it| (it.first_offset..=it.last_offset).contains(&offset));
            let value = || record.value.unwrap_or_default().to_vec();
            all.extend(acquired.map(|acquired| Delivery { offset, count: acquired.delivery_count, value: value() }));
        }
    }
    all
}

/// A heartbeat that joins a group. With another epoch it stays, or with -1 leaves.
pub fn heartbeat(group: &str, member: &str, topic: &str) -> ShareGroupHeartbeatRequest {
    let request = ShareGroupHeartbeatRequest::default().with_group_id(text(group)).with_member_id(text(member));
    request.with_subscribed_topic_names(Some(vec![text(topic)]))
}

/// A request for all of a group's start offsets.
pub fn describe_offsets(group: &str) -> DescribeShareGroupOffsetsRequest {
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(group)).with_topics(None);
    DescribeShareGroupOffsetsRequest::default().with_groups(vec![group])
}

/// A request that sets the start offset of a topic's first partition.
pub fn alter_offsets(group: &str, topic: &str, offset: i64) -> AlterShareGroupOffsetsRequest {
    let partitions = vec![AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset)];
    let topic = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(text(topic)).with_partitions(partitions);
    AlterShareGroupOffsetsRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

pub fn outcome(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// Joins verdicts that are alike and consecutive, as clients do, into first offsets, last offsets and types.
fn runs(verdicts: &[(i64, i8)]) -> impl Iterator<Item = (i64, i64, i8)> {
    let runs = verdicts.chunk_by(|one, next| (one.0 + 1, one.1) == *next);
    runs.map(|run| (run[0].0, run[run.len() - 1].0, run[0].1))
}
