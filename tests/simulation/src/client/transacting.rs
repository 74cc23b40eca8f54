//! A transactional producer's requests to its coordinator.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, EndTxnRequest, EndTxnResponse};
use raftsman_records::Producer;

use super::{Client, Key, Outcome, check, text, topic_name};

impl Client {
    pub(crate) async fn add_partitions(
        &mut self,
        id: &str,
        producer: Producer,
        topic: &str,
        indexes: Vec<i32>,
    ) -> Outcome<()> {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic_name(topic)).with_partitions(indexes);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(id).into())
            .with_v3_and_below_producer_id(producer.id.0.into())
            .with_v3_and_below_producer_epoch(producer.epoch.0)
            .with_v3_and_below_topics(vec![topic]);
        let response = self.call_coordinator(Key::Transaction(id), 3, &request).await?;
        check(response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
    }

    pub(crate) async fn end_transaction(
        &mut self,
        id: &str,
        version: i16,
        producer: Producer,
        commits: bool,
    ) -> Outcome<EndTxnResponse> {
        let request = EndTxnRequest::default().with_transactional_id(text(id).into()).with_committed(commits);
        let request = request.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch.0);
        let response = self.call_coordinator(Key::Transaction(id), version, &request).await?;
        check(response.error_code).map(|()| response)
    }
}
