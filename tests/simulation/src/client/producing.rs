//! Writing records.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp};
use raftsman_records::{BatchBuilder, Codec, Producer};

use super::{Client, Key, Outcome, Partition, check, text, topic_name};
use crate::chance::{percent, pick};

/// A broker gives up on a write before the client does.
const PRODUCE_TIMEOUT_MS: i32 = 8000;
/// Short, so that abandoned transactions are aborted within a run.
const TRANSACTION_TIMEOUT_MS: i32 = 5000;

#[derive(Clone, Copy)]
pub(crate) enum Acks {
    Leader = 1,
    All = -1,
}

/// A batch of keys and values, now and then compressed.
pub(crate) fn batch_of<'a>(records: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> BatchBuilder {
    let codec = if percent(97) { Codec::None } else { pick(&[Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]) };
    let mut batch = BatchBuilder::new(codec);
    records
        .into_iter()
        .for_each(|(key, value)| batch.push(Timestamp::now(), Some(key.as_bytes()), value.map(str::as_bytes)));
    batch
}

pub(crate) fn produce_request<'a>(
    acks: Acks,
    batches: impl IntoIterator<Item = (&'a Partition, Bytes)>,
) -> ProduceRequest {
    let topics = batches.into_iter().map(|(partition, batch)| {
        let data = PartitionProduceData::default().with_index(partition.index).with_records(Some(batch));
        TopicProduceData::default().with_name(topic_name(&partition.topic)).with_partition_data(vec![data])
    });
    ProduceRequest::default()
        .with_acks(acks as i16)
        .with_timeout_ms(PRODUCE_TIMEOUT_MS)
        .with_topic_data(topics.collect())
}

impl Client {
    /// Pipelines batches to a partition's leader, and returns the base offset or the error of each.
    pub(crate) async fn produce_all(&mut self, partition: &Partition, batches: &[Bytes]) -> Vec<Outcome<i64>> {
        let requests =
            Vec::from_iter(batches.iter().map(|batch| produce_request(Acks::All, [(partition, batch.clone())])));
        match self.leader_of(partition).await {
            Ok(leader) => self.pipeline(leader, 11, &requests).await.into_iter().map(base_offset).collect(),
            Err(error) => vec![Err(error); batches.len()],
        }
    }

    /// Sends a request with one batch.
    pub(crate) async fn produce_to(&mut self, node: i32, version: i16, request: &ProduceRequest) -> Outcome<i64> {
        base_offset(self.call(node, version, request).await)
    }

    pub(crate) async fn init_producer(&mut self, transactional_id: Option<&str>) -> Outcome<Producer> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(transactional_id.map(|id| text(id).into()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let response = match transactional_id {
            Some(id) => self.call_coordinator(Key::Transaction(id), 4, &request).await?,
            None => self.call_any(4, &request).await?,
        };
        check(response.error_code)?;
        Ok(Producer {
            id: ProducerId(response.producer_id.0),
            epoch: ProducerEpoch(response.producer_epoch),
            base_sequence: 0,
        })
    }

    pub(crate) async fn new_idempotent_producer(&mut self) -> Producer {
        loop {
            match self.init_producer(None).await {
                Ok(producer) => return producer,
                Err(_) => self.back_off().await,
            }
        }
    }
}

fn base_offset(response: Result<ProduceResponse, ResponseError>) -> Outcome<i64> {
    let response = &response?.responses[0].partition_responses[0];
    check(response.error_code).map(|()| response.base_offset)
}
