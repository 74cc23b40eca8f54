//! What a producer asks of its coordinators: an id, and the steps of a transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    self, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
};
use raftsman_broker::{TxnVerification, VerificationRequest, View};
use raftsman_coordinator::transactions::{AddRequest, EndRequest, InitRequest};
use raftsman_coordinator::{ProducerIdAndEpoch, partition_of};
use raftsman_ids::{ProducerEpoch, ProducerId, TopicPartition, TxnResult};
use raftsman_metadata::{Image, OFFSETS_TOPIC};

use crate::caller::Call;
use crate::translate::{code, existing};

/// From this version of EndTxn and of TxnOffsetCommit, each transaction has an epoch of its own (KIP-890).
const FIRST_RENEWING_VERSION: i16 = 5;
/// The first version of InitProducerId that knows `PRODUCER_FENCED`.
const FIRST_INIT_WITH_FENCED: i16 = 4;
/// The first version of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn that knows `PRODUCER_FENCED`.
const FIRST_STEP_WITH_FENCED: i16 = 2;

fn identity(id: messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// The error code of an outcome. Versions before `first_with_fenced` do not know `PRODUCER_FENCED`.
fn code_for<T>(call: &Call<'_>, first_with_fenced: i16, outcome: &Result<T, ResponseError>) -> i16 {
    match outcome {
        Err(ResponseError::ProducerFenced) if call.version < first_with_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        outcome => code(outcome),
    }
}

fn on_the_wire(outcome: Result<ProducerIdAndEpoch, ResponseError>) -> (messages::ProducerId, i16) {
    outcome.map_or(((-1).into(), -1), |producer| (producer.id.0.into(), producer.epoch.0))
}

pub(super) async fn init_producer_id(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let claimed = identity(request.producer_id, request.producer_epoch);
    let outcome = match request.transactional_id {
        None => {
            let id = call.broker.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress);
            id.map(|id| ProducerIdAndEpoch { id, epoch: ProducerEpoch(0) })
        }
        Some(_) if (claimed.id.0 < 0) != (claimed.epoch.0 < 0) => Err(ResponseError::InvalidRequest),
        Some(id) => {
            let producer = (claimed.id.0 >= 0).then_some(claimed);
            let init = InitRequest { id: &id, timeout_ms: request.transaction_timeout_ms, producer };
            call.broker.transactions.call(&id, |shard, now, spare| shard.handle_init(now, &init, spare)).await
        }
    };
    let (error, (id, epoch)) = (code_for(call, FIRST_INIT_WITH_FENCED, &outcome), on_the_wire(outcome));
    InitProducerIdResponse::default().with_error_code(error).with_producer_id(id).with_producer_epoch(epoch)
}

/// Adds all of the partitions or none.
pub(super) async fn add_partitions(call: &Call<'_>, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let (view, topics) = (call.cluster.view(), &request.v3_and_below_topics);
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
            call.broker
                .transactions
                .add(&AddRequest { id, producer, partitions, verify_only: false }, Some(call.connected))
                .await
        }
        Err(_) => Err(ResponseError::OperationNotAttempted),
    };
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let error = code_for(call, FIRST_STEP_WITH_FENCED, &check(&topic.name, index).and(outcome));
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
    Ok(partition_of(group, topic))
}

pub(super) async fn add_offsets(call: &Call<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let added = async {
        let partitions = &[partition_of_group(&call.cluster.view().image, &request.group_id)?];
        let (id, producer) = (&request.transactional_id, identity(request.producer_id, request.producer_epoch));
        call.broker
            .transactions
            .add(&AddRequest { id, producer, partitions, verify_only: false }, Some(call.connected))
            .await
    };
    AddOffsetsToTxnResponse::default().with_error_code(code_for(call, FIRST_STEP_WITH_FENCED, &added.await))
}

pub(super) async fn end(call: &Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let end = EndRequest {
        id: &request.transactional_id,
        producer: identity(request.producer_id, request.producer_epoch),
        outcome: if request.committed { TxnResult::Commit } else { TxnResult::Abort },
        bumps_epoch: call.version >= FIRST_RENEWING_VERSION,
    };
    let outcome = call.broker.transactions.end(&end, call.connected).await;
    let response = EndTxnResponse::default().with_error_code(code_for(call, FIRST_STEP_WITH_FENCED, &outcome));
    let (id, epoch) = on_the_wire(outcome);
    if end.bumps_epoch { response.with_producer_id(id).with_producer_epoch(epoch) } else { response }
}

/// Whether the offsets may be written as a part of their producer's transaction.
pub(super) async fn verify_offsets(
    call: &Call<'_>,
    view: &View,
    request: &TxnOffsetCommitRequest,
) -> Result<TxnVerification, ResponseError> {
    let asked = VerificationRequest {
        id: &request.transactional_id,
        producer: identity(request.producer_id, request.producer_epoch),
        adds_partitions: call.version >= FIRST_RENEWING_VERSION,
    };
    let name = partition_of_group(&view.image, &request.group_id)?;
    let replica = view.replica_named(&name.topic, name.index).map_err(|_| ResponseError::NotCoordinator)?;
    match replica.verify_from_log(asked.producer).map_err(|_| ResponseError::NotCoordinator)? {
        Some(verification) => Ok(verification),
        None => call.broker.transactions.verify(asked, std::slice::from_ref(replica)).await,
    }
}
