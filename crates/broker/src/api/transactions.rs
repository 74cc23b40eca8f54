//! What a producer asks of its coordinators: an id, and the steps of a transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    self, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};
use raftsman_coordinator::transactions::{AddRequest, EndRequest, Identity, InitRequest};
use raftsman_coordinator::{Caller, CommitRequest, PartitionCommit, home_of};
use raftsman_ids::{Offset, Outcome, ProducerEpoch, ProducerId, TopicPartition};
use raftsman_metadata::{Image, OFFSETS_TOPIC};

use super::Call;
use super::group_offsets::{codes, existing};
use super::translate::{code, known_epoch};
use crate::transactions::{Applicant, seek_clearance};

/// From this version of EndTxn and of TxnOffsetCommit, each transaction has an epoch of its own (KIP-890).
const FIRST_RENEWING_VERSION: i16 = 5;

fn identity(id: messages::ProducerId, epoch: i16) -> Identity {
    Identity { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// Versions before `first_with_fenced` know only the older error.
fn code_for<T>(call: &Call<'_>, first_with_fenced: i16, outcome: &Result<T, ResponseError>) -> i16 {
    match outcome {
        Err(ResponseError::ProducerFenced) if call.version < first_with_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        outcome => code(outcome),
    }
}

fn on_the_wire(outcome: Result<Identity, ResponseError>) -> (messages::ProducerId, i16) {
    outcome.map_or(((-1).into(), -1), |producer| (producer.id.0.into(), producer.epoch.0))
}

pub(super) async fn init_producer_id(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let claimed = identity(request.producer_id, request.producer_epoch);
    let outcome = match request.transactional_id {
        None => {
            let id = call.node.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress);
            id.map(|id| Identity { id, epoch: ProducerEpoch(0) })
        }
        Some(_) if (claimed.id.0 < 0) != (claimed.epoch.0 < 0) => Err(ResponseError::InvalidRequest),
        Some(id) => {
            let producer = (claimed.id.0 >= 0).then_some(claimed);
            let init = InitRequest { id: &id, timeout_ms: request.transaction_timeout_ms, producer };
            call.node.transactions.ask(&id, |shard, now, spare| shard.handle_init(now, &init, spare)).await
        }
    };
    let (error, (id, epoch)) = (code_for(call, 4, &outcome), on_the_wire(outcome));
    InitProducerIdResponse::default().with_error_code(error).with_producer_id(id).with_producer_epoch(epoch)
}

/// It adds all of them or none.
pub(super) async fn add_partitions(call: &Call<'_>, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let (view, topics) = (call.node.view(), &request.v3_and_below_topics);
    let check = |topic: &str, index| match view.image.topic_named(topic) {
        Some(topic) if topic.is_internal() => Err(ResponseError::TopicAuthorizationFailed),
        _ => existing(&view.image, topic, index).ok_or(ResponseError::UnknownTopicOrPartition),
    };
    let checked: Result<Vec<_>, _> =
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| check(&topic.name, *index))).collect();
    let outcome = match &checked {
        Ok(partitions) => {
            let producer = identity(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
            let id = &request.v3_and_below_transactional_id;
            call.node.transactions.add(&AddRequest { id, producer, partitions, verify_only: false }).await
        }
        Err(_) => Err(ResponseError::OperationNotAttempted),
    };
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let error = code_for(call, 2, &check(&topic.name, index).and(outcome));
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(error)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

fn partition_of_group(image: &Image, group: &str) -> Result<TopicPartition, ResponseError> {
    let topic = image.topic_named(OFFSETS_TOPIC).ok_or(ResponseError::CoordinatorNotAvailable)?;
    Ok(home_of(group, topic))
}

pub(super) async fn add_offsets(call: &Call<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let added = async {
        let partitions = &[partition_of_group(&call.node.view().image, &request.group_id)?];
        let (id, producer) = (&request.transactional_id, identity(request.producer_id, request.producer_epoch));
        call.node.transactions.add(&AddRequest { id, producer, partitions, verify_only: false }).await
    };
    AddOffsetsToTxnResponse::default().with_error_code(code_for(call, 2, &added.await))
}

pub(super) async fn end(call: &Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let end = EndRequest {
        id: &request.transactional_id,
        producer: identity(request.producer_id, request.producer_epoch),
        outcome: if request.committed { Outcome::Commit } else { Outcome::Abort },
        renews_epoch: call.version >= FIRST_RENEWING_VERSION,
    };
    let outcome = call.node.transactions.end(&end).await;
    let response = EndTxnResponse::default().with_error_code(code_for(call, 2, &outcome));
    let (id, epoch) = on_the_wire(outcome);
    if end.renews_epoch { response.with_producer_id(id).with_producer_epoch(epoch) } else { response }
}

pub(super) async fn commit_offsets(call: &Call<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let view = call.node.view();
    let caller = Caller {
        group: &request.group_id,
        generation: request.generation_id,
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
    };
    let mut commit = CommitRequest { caller, retention: None, partitions: Vec::new() };
    for topic in &request.topics {
        commit.partitions.extend(topic.partitions.iter().filter_map(|given| {
            Some(PartitionCommit {
                partition: existing(&view.image, &topic.name, given.partition_index)?,
                offset: Offset(given.committed_offset),
                leader_epoch: known_epoch(given.committed_leader_epoch),
                metadata: given.committed_metadata.as_deref().unwrap_or_default(),
            })
        }));
    }
    let applicant = Applicant {
        id: &request.transactional_id,
        producer: identity(request.producer_id, request.producer_epoch),
        adds_partitions: call.version >= FIRST_RENEWING_VERSION,
    };
    let committed = async {
        let name = partition_of_group(&view.image, caller.group)?;
        let replica = view.replica_named(&name.topic, name.index).map_err(|_| ResponseError::NotCoordinator)?;
        let clearance =
            match replica.standing_clearance(applicant.producer).map_err(|_| ResponseError::NotCoordinator)? {
                Some(standing) => standing,
                None => seek_clearance(&call.node, applicant, std::slice::from_ref(replica)).await?,
            };
        call.node.groups.commit(&commit, Some(clearance)).await
    };
    let mut next_code = codes(committed.await.map_err(|error| match error {
        ResponseError::TransactionAbortable if call.version < 4 => ResponseError::InvalidTxnState.code(),
        error => error.code(),
    }));
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            let code = next_code(existing(&view.image, &topic.name, given.partition_index).is_some());
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(given.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
