//! Producer ids and transactions.

use std::mem::take;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use raftsman_metadata::acl::AclOperation::{Describe, IdempotentWrite, Read, Write};
use raftsman_metadata::acl::ResourceType;
use raftsman_security::Resource::{Cluster, Group, Topic, TransactionalId};

use super::{GROUP_DENIED, Gate, Guarded, Screening, TOPIC_DENIED, TRANSACTION_DENIED, adding, amended, unamended};

impl Guarded for InitProducerIdRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<InitProducerIdResponse> {
        let refusal = |code| InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1);
        match &self.transactional_id {
            Some(id) => gate.require(Write, TransactionalId(id), refusal),
            None if gate.access.allows_some(Write, ResourceType::Topic) => unamended(),
            None => gate.require(IdempotentWrite, Cluster, refusal),
        }
    }
}

/// One topic that is denied stops them all.
impl Guarded for AddPartitionsToTxnRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AddPartitionsToTxnResponse> {
        let is_id_denied = gate.denies(Write, TransactionalId(&self.v3_and_below_transactional_id));
        let topics = &self.v3_and_below_topics;
        if !is_id_denied && !topics.iter().any(|topic| gate.denies(Write, Topic(&topic.name))) {
            return unamended();
        }
        let results = topics.iter().map(|topic| {
            let error = match gate.access.allows(Write, Topic(&topic.name)) {
                _ if is_id_denied => TRANSACTION_DENIED,
                true => ResponseError::OperationNotAttempted,
                false => TOPIC_DENIED,
            };
            let refusal = AddPartitionsToTxnPartitionResult::default().with_partition_error_code(error.code());
            let partitions = topic.partitions.iter().map(|index| refusal.clone().with_partition_index(*index));
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        Err(AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect()))
    }
}

impl Guarded for AddOffsetsToTxnRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AddOffsetsToTxnResponse> {
        let refusal = |code| AddOffsetsToTxnResponse::default().with_error_code(code);
        gate.require(Write, TransactionalId(&self.transactional_id), refusal)
            .and_then(|_| gate.require(Read, Group(&self.group_id), refusal))
    }
}

impl Guarded for TxnOffsetCommitRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<TxnOffsetCommitResponse> {
        let refuse = |topics: Vec<TxnOffsetCommitRequestTopic>, error: ResponseError| {
            topics.into_iter().map(move |topic| {
                let refusal = TxnOffsetCommitResponsePartition::default().with_error_code(error.code());
                let partitions =
                    topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
                TxnOffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
            })
        };
        let error = if gate.denies(Write, TransactionalId(&self.transactional_id)) {
            TRANSACTION_DENIED
        } else if gate.denies(Read, Group(&self.group_id)) {
            GROUP_DENIED
        } else {
            let denied = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.name));
            return adding(|response| &mut response.topics, refuse(denied, TOPIC_DENIED));
        };
        Err(TxnOffsetCommitResponse::default().with_topics(refuse(take(&mut self.topics), error).collect()))
    }
}

impl Guarded for EndTxnRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<EndTxnResponse> {
        gate.require(Write, TransactionalId(&self.transactional_id), |code| {
            EndTxnResponse::default().with_error_code(code)
        })
    }
}

impl Guarded for ListTransactionsRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<ListTransactionsResponse> {
        amended(|response: &mut ListTransactionsResponse, gate| {
            response.transaction_states.retain(|one| gate.shows(TransactionalId(&one.transactional_id)));
        })
    }
}

impl Guarded for DescribeTransactionsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeTransactionsResponse> {
        let denied = gate.withhold(&mut self.transactional_ids, Describe, |id| TransactionalId(id));
        amended(|response: &mut DescribeTransactionsResponse, gate| {
            let described = &mut response.transaction_states;
            described.iter_mut().for_each(|one| one.topics.retain(|topic| gate.shows(Topic(&topic.topic))));
            let refusal = TransactionState::default().with_error_code(TRANSACTION_DENIED.code());
            described.extend(denied.into_iter().map(|id| refusal.clone().with_transactional_id(id)));
        })
    }
}

impl Guarded for DescribeProducersRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeProducersResponse> {
        let refusals = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.name)).into_iter().map(|topic| {
            let refusal = PartitionResponse::default().with_error_code(TOPIC_DENIED.code());
            let partitions = topic.partition_indexes.iter().map(|index| refusal.clone().with_partition_index(*index));
            TopicResponse::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        adding(|response| &mut response.topics, refusals)
    }
}
