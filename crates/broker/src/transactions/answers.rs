//! This broker's answers about transactions, as a coordinator and as a leader.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::ProducerIdAndEpoch;
use raftsman_coordinator::transactions::{AddRequest, Transaction};
use raftsman_ids::{Timestamp, TxnResult};
use raftsman_records::Marker;
use tracing::warn;

use super::markers;
use super::questions::{
    AbortHanging, AbortTransaction, DescribeProducers, DescribeTransaction, ListTransactions, ProducerState,
    TransactionReport, Verify, WriteMarkers,
};
use crate::answers::on;
use crate::node::Node;
use crate::questions::Failure;

pub(crate) fn register(node: &Arc<Node>) {
    on(node, verify);
    on(node, write_markers);
    on(node, list);
    on(node, describe);
    on(node, abort);
    on(node, describe_producers);
    on(node, abort_hanging);
}

async fn verify(node: Arc<Node>, question: Verify) -> Result<Timestamp, i16> {
    let Verify { id, producer: (producer, epoch), partitions, verify_only, image_version } = question;
    node.view_since(image_version).await;
    let request = AddRequest {
        id: &id,
        producer: ProducerIdAndEpoch { id: producer, epoch },
        partitions: &partitions,
        verify_only,
    };
    node.transactions.add(&request, None).await.map_err(|error| error.code())
}

async fn write_markers(node: Arc<Node>, WriteMarkers { marker, shard, partitions }: WriteMarkers) -> Vec<bool> {
    // A log that has forgotten the producer could not tell a deposed coordinator's marker from the next one.
    if node.controller.image().partition(shard).is_some_and(|led| led.leader_epoch.0 > marker.coordinator_epoch) {
        return vec![false; partitions.len()];
    }
    let writes = partitions.into_iter().map(|partition| markers::write(&node, partition, marker, None));
    join_all(writes).await.iter().map(Result::is_ok).collect()
}

async fn list(node: Arc<Node>, question: ListTransactions) -> Result<Vec<TransactionReport>, Failure> {
    let mut reports = Vec::new();
    for index in question.shards {
        let listed =
            node.transactions.0.shard_at(index)?.ask(|machine, _| machine.shard.list(question.only_open)).await?;
        reports.extend(listed.into_iter().map(|(id, transaction)| report(&id, transaction)));
    }
    Ok(reports)
}

async fn describe(node: Arc<Node>, DescribeTransaction(id): DescribeTransaction) -> Result<TransactionReport, Failure> {
    Ok(report(&id, node.transactions.describe(&id).await.map_err(|error| failure(&id, error))?))
}

async fn abort(node: Arc<Node>, AbortTransaction(id): AbortTransaction) -> Result<(), Failure> {
    let aborted = node.transactions.ask(&id, |shard, now, _| shard.handle_abort(now, &id)).await;
    aborted.map_err(|error| failure(&id, error))?;
    warn!("the transaction of {id:?} is aborted, because an operator asked");
    node.transactions.settle(&id).await;
    Ok(())
}

async fn describe_producers(node: Arc<Node>, question: DescribeProducers) -> Result<Vec<ProducerState>, Failure> {
    Ok(node.view().replica(question.0)?.producers()?)
}

async fn abort_hanging(node: Arc<Node>, AbortHanging { partition, producer }: AbortHanging) -> Result<(), Failure> {
    let ProducerState { id, epoch, open_since, .. } = producer;
    let (name, decided) = (node.view().replica(partition)?.name.clone(), node.services.clock.now());
    let ended = || Failure::InUse(format!("the transaction of producer {id} in {name} has ended"));
    let marker =
        Marker { producer: id, epoch, outcome: TxnResult::Abort, coordinator_epoch: Marker::BY_OPERATOR, decided };
    match markers::write(&node, partition, marker, Some(open_since.ok_or_else(ended)?)).await {
        Err(ResponseError::InvalidTxnState) => return Err(ended()),
        outcome => outcome?,
    }
    warn!("{name}: the hanging transaction of producer {id} is aborted, because an operator asked");
    Ok(())
}

fn report(
    id: &str,
    Transaction { producer, timeout, state, partitions, started, .. }: Transaction,
) -> TransactionReport {
    TransactionReport {
        id: id.to_owned(),
        state: state.name().to_owned(),
        producer: producer.id,
        epoch: producer.epoch,
        timeout,
        started: started.filter(|_| state.is_open()),
        partitions: partitions.into_iter().collect(),
    }
}

fn failure(id: &str, error: ResponseError) -> Failure {
    match error {
        ResponseError::TransactionalIdNotFound => Failure::NotFound(format!("transactional id {id:?} does not exist")),
        ResponseError::InvalidTxnState => {
            Failure::InUse(format!("{id:?} has no transaction to abort: none has begun, or the last is committed"))
        }
        error => error.into(),
    }
}
