//! Reading records.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use raftsman_records::{Batch, Batches};

use super::{Client, Outcome, Partition, check, text, topic_name};
use crate::chance::{percent, pick};
use crate::cluster::rack_of;
use crate::trace::tally;

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) offset: i64,
    pub(crate) key: String,
    pub(crate) value: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Record {
    pub(crate) fn new(offset: i64, key: String, value: Option<String>) -> Self {
        Self { offset, key, value, headers: BTreeMap::new() }
    }
}

/// Reads one partition in order.
pub(crate) struct Consumer {
    pub(crate) client: Client,
    pub(crate) partition: Partition,
    pub(crate) position: i64,
    isolation: Isolation,
    rack: String,
    /// The follower that the leader has named, until the next error (KIP-392).
    pub(crate) preferred: Option<i32>,
    /// Whether the last poll got an `OFFSET_OUT_OF_RANGE` from a follower, which gives no offsets with it.
    pub(crate) is_below_follower: bool,
    /// Where the last batch that it was sent begins.
    pub(crate) last_batch: i64,
}

impl Consumer {
    pub(crate) fn new(client: Client, partition: &Partition, isolation: Isolation) -> Self {
        Self {
            client,
            partition: partition.clone(),
            position: 0,
            isolation,
            rack: String::new(),
            preferred: None,
            is_below_follower: false,
            last_batch: 0,
        }
    }

    /// Puts most consumers in some broker's rack, so that they read from followers.
    pub(crate) fn in_any_rack(mut self) -> Self {
        if percent(70) {
            self.rack = rack_of(pick(&self.client.cluster.brokers()).id);
        }
        self
    }

    /// The next records, if any come within a second.
    pub(crate) async fn poll(&mut self) -> Outcome<Vec<Record>> {
        let wanted = FetchPartition::default()
            .with_partition(self.partition.index)
            .with_fetch_offset(self.position)
            .with_partition_max_bytes(1 << 16);
        let topic = FetchTopic::default().with_topic(topic_name(&self.partition.topic)).with_partitions(vec![wanted]);
        let request = FetchRequest::default().with_max_wait_ms(1000).with_min_bytes(1).with_session_epoch(-1);
        let request = request.with_isolation_level(self.isolation as i8).with_topics(vec![topic]);
        let request = request.with_rack_id(text(&self.rack));
        let preferred = self.preferred.take();
        let node = match preferred {
            Some(follower) => follower,
            None => self.client.leader_of(&self.partition).await?,
        };
        let response = self.client.call(node, 12, &request).await?;
        check(response.error_code)?;
        let data = &response.responses[0].partitions[0];
        self.is_below_follower = data.error_code == ResponseError::OffsetOutOfRange.code() && data.high_watermark < 0;
        check(data.error_code)?;
        let (records, hint) = (self.take(data)?, Some(data.preferred_read_replica.0).filter(|node| *node >= 0));
        if let Some(named) = hint {
            assert_eq!(rack_of(named), self.rack, "{}: node {node} sends a consumer to another rack", self.partition);
        } else if preferred.is_some() && !records.is_empty() {
            tally("fetches served by a preferred replica");
        }
        self.preferred = hint.or(preferred);
        Ok(records)
    }

    /// All that the partition holds up to its end, with the offset that it starts at.
    pub(crate) async fn read_all(&mut self) -> Outcome<(i64, Vec<Record>)> {
        let (start, end) = (self.earliest().await?, self.latest().await?);
        let mut records = Vec::new();
        self.position = start;
        while self.position < end {
            let before = (self.position, self.preferred);
            records.extend(self.poll().await?);
            if (self.position, self.preferred) == before {
                return Err(ResponseError::UnstableOffsetCommit);
            }
        }
        Ok((start, records))
    }

    pub(crate) async fn earliest(&mut self) -> Outcome<i64> {
        self.list_offset(EARLIEST, self.isolation).await
    }

    /// The high watermark.
    pub(crate) async fn latest(&mut self) -> Outcome<i64> {
        self.list_offset(LATEST, Isolation::Uncommitted).await
    }

    pub(crate) async fn list_offset(&mut self, timestamp: i64, isolation: Isolation) -> Outcome<i64> {
        let wanted =
            ListOffsetsPartition::default().with_partition_index(self.partition.index).with_timestamp(timestamp);
        let topic =
            ListOffsetsTopic::default().with_name(topic_name(&self.partition.topic)).with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_isolation_level(isolation as i8);
        let leader = self.client.leader_of(&self.partition).await?;
        let response = self.client.call(leader, 7, &request.with_topics(vec![topic])).await?;
        let found = &response.topics[0].partitions[0];
        check(found.error_code).map(|()| found.offset)
    }

    /// Moves past the response's batches, and returns the records that are neither markers nor aborted.
    fn take(&mut self, data: &PartitionData) -> Outcome<Vec<Record>> {
        let listed =
            data.aborted_transactions.iter().flatten().map(|aborted| (aborted.first_offset, aborted.producer_id.0));
        let (mut listed, mut aborting, mut records) = (BTreeSet::from_iter(listed), BTreeSet::new(), Vec::new());
        let mut position = self.position;
        for batch in Batches::new(data.records.as_deref().unwrap_or_default()) {
            // A broker sends what its disk holds, and a rotten batch is the client's to notice.
            let batch = batch.and_then(Batch::checked).map_err(|_| ResponseError::CorruptMessage)?;
            let (header, end) = (batch.header(), batch.header().end_offset().0);
            assert!(
                end <= data.high_watermark,
                "{}: a consumer is sent offset {}, which is not committed",
                self.partition,
                end - 1
            );
            aborting.extend(listed.extract_if(..(end, i64::MIN), |_| true).map(|(_, producer)| producer));
            let producer = header.producer().map_or(-1, |producer| producer.id.0);
            if header.is_control() {
                aborting.remove(&producer);
            } else if !(header.is_transactional() && aborting.contains(&producer)) {
                records.extend(records_of(&batch).into_iter().filter(|record| record.offset >= position));
            }
            (position, self.last_batch) = (position.max(end), header.base_offset().0);
        }
        self.position = position;
        Ok(records)
    }
}

pub(crate) fn records_of(batch: &Batch<'_>) -> Vec<Record> {
    let (mut records, mut found) = (batch.records(), Vec::new());
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    while let Some(record) = records.next_record().expect("its checksum is right") {
        found.push(Record {
            offset: record.offset.0,
            key: text(record.key.unwrap_or_default()),
            value: record.value.map(text),
            headers: record.headers.map(|(name, value)| (text(name), text(value.unwrap_or_default()))).collect(),
        });
    }
    found
}
