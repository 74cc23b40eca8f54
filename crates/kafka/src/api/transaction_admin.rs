//! Looking at transactions, as their coordinators and their partitions know them, and aborting one that hangs.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState as Described};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest, DescribeTransactionsResponse,
    ListTransactionsRequest, ListTransactionsResponse, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use raftsman_coordinator::transactions::{State, Transaction};
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_peer::Pattern;
use tokio::task::yield_now;

use crate::caller::Call;
use crate::translate::{code, distinct, marker_results, millis, text, topic_name};

/// The states that Kafka knows besides ours. No id is ever stored in them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];
/// The most memory for the pattern of a ListTransactions, which also bounds what each byte of an id costs to match.
const MAX_PATTERN_BYTES: usize = 64 << 10;
/// From this transaction version, a marker has a later epoch than the transaction that it ends (KIP-1228).
const FIRST_BUMPING_TRANSACTION_VERSION: i8 = 2;

pub(super) async fn list(call: &Call<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|pattern| Pattern::within(pattern, MAX_PATTERN_BYTES)).transpose() else {
        return ListTransactionsResponse::default().with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let (listed, now) = (call.broker.transactions.list().await, call.cluster.controller.clock().now());
    let states: HashSet<&str> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let min_age = millis(request.duration_filter);
    let is_wanted = |one: &Transaction| {
        (states.is_empty() || states.contains(one.state.name()))
            && (producers.is_empty() || producers.contains(&one.producer.id.0))
            && min_age.is_none_or(|min| now.since(one.started.unwrap_or_default()) > min)
    };
    let mut found = Vec::new();
    for (id, one) in listed.iter().flatten() {
        if !is_wanted(one) {
            continue;
        }
        if let Some(pattern) = &pattern {
            // A costly pattern over many ids must not keep other connections waiting.
            yield_now().await;
            if !pattern.matches(id) {
                continue;
            }
        }
        found.push(
            Listed::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(one.producer.id.0.into())
                .with_transaction_state(text(one.state.name())),
        );
    }
    let is_known = |name: &str| State::ALL.map(State::name).contains(&name) || PASSING_STATES.contains(&name);
    ListTransactionsResponse::default()
        .with_error_code(code(&listed))
        .with_unknown_state_filters(request.state_filters.iter().filter(|name| !is_known(name)).cloned().collect())
        .with_transaction_states(found)
}

pub(super) async fn describe(call: &Call<'_>, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    for id in distinct(request.transactional_ids, Clone::clone) {
        let found = call.broker.transactions.describe(&id).await;
        let error = code(&found);
        response
            .transaction_states
            .push(found.map(described).unwrap_or_default().with_error_code(error).with_transactional_id(id));
    }
    response
}

fn described(transaction: Transaction) -> Described {
    let partitions = Vec::from_iter(transaction.partitions);
    let topics = partitions.chunk_by(|first, second| first.topic == second.topic).map(|topic| {
        let indexes = topic.iter().map(|partition| partition.index).collect();
        TopicData::default().with_topic(topic_name(&topic[0].topic)).with_partitions(indexes)
    });
    Described::default()
        .with_transaction_state(text(transaction.state.name()))
        .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(transaction.started.map_or(-1, |started| started.0))
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(topics.collect())
}

pub(super) async fn describe_producers(
    call: &Call<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let view = call.cluster.view();
    let topics = distinct(request.topics, |topic| topic.name.clone()).into_iter().map(|topic| {
        let partitions = distinct(topic.partition_indexes, |index| *index).into_iter().map(|index| {
            let found = view.replica_named(&topic.name, index).and_then(|replica| replica.producers());
            let producers = found.iter().flatten().map(|producer| {
                ProducerState::default()
                    .with_producer_id(producer.id.0.into())
                    .with_producer_epoch(producer.epoch.0.into())
                    .with_last_sequence(producer.last_sequence.unwrap_or(-1))
                    .with_last_timestamp(producer.last_timestamp.0)
                    .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
                    .with_current_txn_start_offset(producer.open_since.map_or(-1, |offset| offset.0))
            });
            let answer = PartitionResponse::default().with_partition_index(index).with_error_code(code(&found));
            answer.with_active_producers(producers.collect())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

/// Serves `kafka-transactions abort` (KIP-664). Coordinators send their own markers over the peer listener.
pub(super) async fn write_markers(call: &Call<'_>, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut codes = Vec::new();
    for marker in &request.markers {
        for topic in &marker.topics {
            for index in &topic.partition_indexes {
                codes.push(code(&abort(call, marker, &topic.name, *index).await));
            }
        }
    }
    marker_results(&request, codes.into_iter())
}

async fn abort(call: &Call<'_>, marker: &WritableTxnMarker, topic: &str, index: i32) -> Result<(), ResponseError> {
    if marker.transaction_result {
        return Err(ResponseError::InvalidRequest);
    }
    let replica = call.cluster.view().replica_named(topic, index)?.clone();
    replica.led_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
    let (id, epoch) = (ProducerId(marker.producer_id.0), ProducerEpoch(marker.producer_epoch));
    let must_bump = marker.transaction_version >= FIRST_BUMPING_TRANSACTION_VERSION && epoch.0 < i16::MAX;
    match replica.producers()?.into_iter().find(|producer| producer.id == id) {
        Some(producer) if producer.epoch > epoch => Err(ResponseError::InvalidProducerEpoch),
        Some(producer) => match producer.open_since {
            Some(_) if producer.epoch == epoch && must_bump => Err(ResponseError::InvalidProducerEpoch),
            Some(start) => call.broker.abort_hanging(replica.id, id, epoch, start).await,
            None => Ok(()),
        },
        None => Ok(()),
    }
}
