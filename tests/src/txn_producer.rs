//! A transactional producer's requests, one at a time.

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use raftsman_ids::{ProducerEpoch, Timestamp};
use raftsman_records::{BatchBuilder, Codec, Producer};

use crate::Cluster;
use crate::requests::{self, ALL, text};

/// A transactional producer. Methods that take a topic are about its first partition.
#[derive(Clone)]
pub struct TxnProducer {
    pub id: String,
    pub producer_id: ProducerId,
    pub epoch: i16,
}

impl TxnProducer {
    /// Initialises a producer whose transactions never time out within a test.
    #[track_caller]
    pub fn start(cluster: &Cluster, id: &str) -> Self {
        Self::with_timeout(cluster, id, 900_000)
    }

    #[track_caller]
    pub fn with_timeout(cluster: &Cluster, id: &str, timeout_ms: i32) -> Self {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(id)));
        let request = request.with_transaction_timeout_ms(timeout_ms);
        crate::until("a producer gets its id", || {
            let reply = cluster.transaction_coordinator(id).client().call(&request);
            anyhow::ensure!(reply.error_code == 0, "the error is {}", reply.error_code);
            Ok(Self { id: id.to_owned(), producer_id: reply.producer_id, epoch: reply.producer_epoch })
        })
    }

    pub fn add(&self, topics: &[&str]) -> AddPartitionsToTxnRequest {
        let topic = |name: &&str| AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(vec![0]);
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.iter().map(topic).collect())
    }

    pub fn produce(&self, topic: &str, sequence: i32, value: &str) -> ProduceRequest {
        requests::produce(topic, self.batch(sequence, value), ALL).with_transactional_id(Some(text(&self.id)))
    }

    fn batch(&self, base_sequence: i32, value: &str) -> Bytes {
        let (id, epoch) = (raftsman_ids::ProducerId(self.producer_id.0), ProducerEpoch(self.epoch));
        let mut batch = BatchBuilder::new(Codec::None).producer(Producer { id, epoch, base_sequence }).transactional();
        batch.push(Timestamp::now(), None, Some(value.as_bytes()));
        batch.finish()
    }

    pub fn add_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        let request =
            AddOffsetsToTxnRequest::default().with_transactional_id(text(&self.id)).with_group_id(text(group));
        request.with_producer_id(self.producer_id).with_producer_epoch(self.epoch)
    }

    pub fn commit_offset(&self, group: &str, topic: &str, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(text(&self.id)).with_group_id(text(group));
        request.with_producer_id(self.producer_id).with_producer_epoch(self.epoch).with_topics(vec![topic])
    }

    /// The request with which an operator's tool ends this producer's transaction in one partition.
    pub fn write_marker(&self, topic: &str, committed: bool) -> WriteTxnMarkersRequest {
        let topic = WritableTxnMarkerTopic::default().with_name(text(topic)).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default().with_producer_id(self.producer_id).with_producer_epoch(self.epoch);
        WriteTxnMarkersRequest::default()
            .with_markers(vec![marker.with_transaction_result(committed).with_topics(vec![topic])])
    }

    pub fn end(&self, committed: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(text(&self.id)).with_committed(committed);
        request.with_producer_id(self.producer_id).with_producer_epoch(self.epoch)
    }
}
