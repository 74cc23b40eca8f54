//! Calls about transactions, to this broker as their coordinator or as a partition's leader.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::ProducerIdAndEpoch;
use raftsman_coordinator::transactions::{AddRequest, Transaction};
use raftsman_ids::{Offset, PartitionId, ProducerEpoch, ProducerId};
use raftsman_ids::{Timestamp, TxnResult};
use raftsman_log::ProducerState;
use raftsman_peer::broker::{
    AbortHangingTransaction, AbortTransaction, DescribeProducers, DescribeTransaction, ListTransactions,
    ProducerReport, TransactionReport, VerifyTransaction, WriteTxnMarkers,
};
use raftsman_peer::{Failure, Handler};
use raftsman_records::Marker;
use tracing::warn;

use super::unavailable;
use crate::broker::Broker;
use crate::transactions::markers;

impl Handler<VerifyTransaction> for Broker {
    async fn handle(self: Arc<Self>, request: VerifyTransaction) -> Result<Result<Timestamp, i16>, Failure> {
        let VerifyTransaction { id, producer, epoch, partitions, verify_only, image_version } = request;
        self.cluster.view_since(image_version).await;
        let request = AddRequest {
            id: &id,
            producer: ProducerIdAndEpoch { id: producer, epoch },
            partitions: &partitions,
            verify_only,
        };
        Ok(self.transactions.add(&request, None).await.map_err(|error| error.code()))
    }
}

impl Handler<WriteTxnMarkers> for Broker {
    async fn handle(self: Arc<Self>, request: WriteTxnMarkers) -> Result<Vec<bool>, Failure> {
        let WriteTxnMarkers { producer, epoch, result, decided, shard, coordinator_epoch, partitions } = request;
        let marker = Marker { producer, epoch, outcome: result, coordinator_epoch, decided };
        // A log that has forgotten the producer could not tell a deposed coordinator's marker from the next one.
        if self
            .cluster
            .controller
            .image()
            .partition(shard)
            .is_some_and(|led| led.leader_epoch.0 > marker.coordinator_epoch)
        {
            return Ok(vec![false; partitions.len()]);
        }
        let writes = partitions
            .into_iter()
            .map(|partition| markers::write(&self.cluster, &self.groups, partition, marker, None));
        Ok(join_all(writes).await.iter().map(Result::is_ok).collect())
    }
}

impl Handler<ListTransactions> for Broker {
    async fn handle(self: Arc<Self>, request: ListTransactions) -> Result<Vec<TransactionReport>, Failure> {
        let mut reports = Vec::new();
        for index in request.shards {
            let listed = self.transactions.list_shard(index, request.only_open).await.map_err(unavailable)?;
            reports.extend(listed.into_iter().map(|(id, transaction)| report(&id, transaction)));
        }
        Ok(reports)
    }
}

impl Handler<DescribeTransaction> for Broker {
    async fn handle(
        self: Arc<Self>,
        DescribeTransaction(id): DescribeTransaction,
    ) -> Result<TransactionReport, Failure> {
        Ok(report(&id, self.transactions.describe(&id).await.map_err(|error| failure(&id, error))?))
    }
}

impl Handler<AbortTransaction> for Broker {
    async fn handle(self: Arc<Self>, AbortTransaction(id): AbortTransaction) -> Result<(), Failure> {
        let aborted = self.transactions.call(&id, |shard, now, _| shard.handle_abort(now, &id)).await;
        aborted.map_err(|error| failure(&id, error))?;
        warn!("the transaction of {id:?} is aborted, because an operator asked");
        self.transactions.settle(&id).await;
        Ok(())
    }
}

impl Handler<DescribeProducers> for Broker {
    async fn handle(self: Arc<Self>, request: DescribeProducers) -> Result<Vec<ProducerReport>, Failure> {
        let producers = self.cluster.view().replica(request.0).and_then(|replica| replica.producers());
        Ok(producers.map_err(unavailable)?.into_iter().map(producer_report).collect())
    }
}

impl Handler<AbortHangingTransaction> for Broker {
    async fn handle(
        self: Arc<Self>,
        AbortHangingTransaction { partition, producer }: AbortHangingTransaction,
    ) -> Result<(), Failure> {
        let ProducerReport { id, epoch, open_since, .. } = producer;
        let name = self.cluster.view().replica(partition).map_err(unavailable)?.name.clone();
        let ended = || Failure::InUse(format!("the transaction of producer {id} in {name} has ended"));
        match self.abort_hanging(partition, id, epoch, open_since.ok_or_else(ended)?).await {
            Err(ResponseError::InvalidTxnState) => Err(ended()),
            outcome => outcome.map_err(unavailable),
        }
    }
}

impl Broker {
    /// Aborts a producer's transaction in one partition, if it is still the one that began at `open_since`.
    pub async fn abort_hanging(
        &self,
        partition: PartitionId,
        producer: ProducerId,
        epoch: ProducerEpoch,
        open_since: Offset,
    ) -> Result<(), ResponseError> {
        let (name, decided) = (self.cluster.view().replica(partition)?.name.clone(), self.services.clock.now());
        let marker =
            Marker { producer, epoch, outcome: TxnResult::Abort, coordinator_epoch: Marker::BY_OPERATOR, decided };
        markers::write(&self.cluster, &self.groups, partition, marker, Some(open_since)).await?;
        warn!("{name}: the hanging transaction of producer {producer} is aborted, because an operator asked");
        Ok(())
    }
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

fn producer_report(state: ProducerState) -> ProducerReport {
    let ProducerState { id, epoch, last_sequence, last_timestamp, last_decided, coordinator_epoch, open_since } = state;
    ProducerReport { id, epoch, last_sequence, last_timestamp, last_decided, coordinator_epoch, open_since }
}

fn failure(id: &str, error: ResponseError) -> Failure {
    match error {
        ResponseError::TransactionalIdNotFound => Failure::NotFound(format!("transactional id {id:?} does not exist")),
        ResponseError::InvalidTxnState => {
            Failure::InUse(format!("{id:?} has no transaction to abort: none has begun, or the last is committed"))
        }
        error => unavailable(error),
    }
}
