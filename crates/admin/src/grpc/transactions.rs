//! `TransactionService`.

use std::collections::BTreeMap;

use raftsman_ids::{NodeId, Offset, PartitionId, TopicPartition};
use raftsman_metadata::ActionKind;
use raftsman_metadata::TRANSACTIONS_TOPIC;
use raftsman_peer::PeerRequest;
use raftsman_peer::broker::{
    AbortHangingTransaction, AbortTransaction, DescribeProducers, DescribeTransaction, ListTransactions,
    ProducerReport, TransactionReport,
};
use raftsman_rpc::admin::transaction_service_server::TransactionService;
use raftsman_rpc::admin::{
    AbortHangingTransactionRequest, AbortHangingTransactionResponse, AbortTransactionRequest, AbortTransactionResponse,
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionRequest, DescribeTransactionResponse,
    ListTransactionsRequest, ListTransactionsResponse, PartitionProducer, Transaction, TransactionPartition,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, Listing, RetryDeadline};
use crate::grpc::Reply;
use crate::lookup::partition_of;
use crate::status::failed;

#[tonic::async_trait]
impl TransactionService for Admin {
    async fn list_transactions(&self, request: Request<ListTransactionsRequest>) -> Reply<ListTransactionsResponse> {
        let Listing { items, warnings } = self.transactions(request.get_ref().only_open).await?;
        let by_id: BTreeMap<_, _> = items.into_iter().map(|found| (found.0.id.clone(), transaction(found))).collect();
        Ok(Response::new(ListTransactionsResponse { transactions: by_id.into_values().collect(), warnings }))
    }

    async fn describe_transaction(
        &self,
        request: Request<DescribeTransactionRequest>,
    ) -> Reply<DescribeTransactionResponse> {
        let id = request.into_inner().id;
        let found = self.call_transaction_coordinator(&id, || DescribeTransaction(id.clone())).await?;
        Ok(Response::new(DescribeTransactionResponse { transaction: Some(transaction(found)) }))
    }

    async fn abort_transaction(&self, request: Request<AbortTransactionRequest>) -> Reply<AbortTransactionResponse> {
        let id = request.into_inner().id;
        self.call_transaction_coordinator(&id, || AbortTransaction(id.clone())).await?;
        self.audit([ActionKind::AbortTransaction.on(&id)]).await;
        Ok(Response::new(AbortTransactionResponse {}))
    }

    async fn describe_producers(&self, request: Request<DescribeProducersRequest>) -> Reply<DescribeProducersResponse> {
        let topic = self.topic(&request.get_ref().topic).await?;
        let producers = self.producers(partition_of(&topic, request.get_ref().partition)?.0).await?;
        Ok(Response::new(DescribeProducersResponse { producers: producers.iter().map(producer).collect() }))
    }

    async fn abort_hanging_transaction(
        &self,
        request: Request<AbortHangingTransactionRequest>,
    ) -> Reply<AbortHangingTransactionResponse> {
        let AbortHangingTransactionRequest { topic, partition: index, start_offset } = request.into_inner();
        let topic = self.topic(&topic).await?;
        let (partition, name) = (partition_of(&topic, index)?.0, topic.partition_name(index));
        let producer =
            self.producers(partition).await?.into_iter().find(|one| one.open_since == Some(Offset(start_offset)));
        let missing = || Status::not_found(format!("no open transaction begins at offset {start_offset} of {name}"));
        let producer = producer.ok_or_else(missing)?;
        self.check_hanging(&producer, &name).await?;
        self.call_leader(partition, &RetryDeadline::new(), || AbortHangingTransaction { partition, producer })
            .await
            .map_err(failed)?;
        let detail = format!("partition {index}, from offset {start_offset}");
        self.audit([ActionKind::AbortHangingTransaction.on(&topic.name).with_detail(&detail)]).await;
        Ok(Response::new(AbortHangingTransactionResponse {}))
    }
}

impl Admin {
    async fn transactions(&self, only_open: bool) -> Result<Listing<TransactionReport>, Status> {
        self.call_every_coordinator((TRANSACTIONS_TOPIC, "transactions"), |shards| ListTransactions {
            only_open,
            shards,
        })
        .await
    }

    async fn call_transaction_coordinator<T, Q: PeerRequest<Reply = T>>(
        &self,
        id: &str,
        request: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        let topic = self.image().await?.topic_named(TRANSACTIONS_TOPIC).cloned();
        let topic = topic.ok_or_else(|| Status::not_found("no transactional producer has used this cluster"))?;
        self.call_coordinator(&topic, ("transaction", id), request).await
    }

    async fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerReport>, Status> {
        Ok(self.call_leader(partition, &RetryDeadline::new(), || DescribeProducers(partition)).await.map_err(failed)?.0)
    }

    /// Checks that no coordinator knows of the producer's transaction. One that is known may yet commit in its other
    /// partitions.
    async fn check_hanging(&self, producer: &ProducerReport, partition: &TopicPartition) -> Result<(), Status> {
        let Listing { items, warnings } = self.transactions(true).await?;
        if let Some(why) = warnings.first() {
            return Err(Status::unavailable(format!("cannot tell whether the transaction hangs: {why}")));
        }
        let owner = items.iter().find(|(one, _)| one.producer == producer.id && one.partitions.contains(partition));
        owner.map_or(Ok(()), |(TransactionReport { id, state, .. }, _)| {
            Err(Status::failed_precondition(format!(
                "it does not hang: it is {state}, under the transactional id {id:?}"
            )))
        })
    }
}

fn transaction((report, coordinator): (TransactionReport, NodeId)) -> Transaction {
    let partition =
        |name: TopicPartition| TransactionPartition { topic: name.topic.to_string(), partition: name.index };
    Transaction {
        id: report.id,
        state: report.state,
        coordinator: coordinator.0,
        producer_id: report.producer.0,
        producer_epoch: report.epoch.0.into(),
        timeout_ms: report.timeout.as_millis() as i64,
        start_timestamp_ms: report.started.map_or(-1, |started| started.0),
        partitions: report.partitions.into_iter().map(partition).collect(),
    }
}

fn producer(state: &ProducerReport) -> PartitionProducer {
    PartitionProducer {
        producer_id: state.id.0,
        producer_epoch: state.epoch.0.into(),
        last_sequence: state.last_sequence.unwrap_or(-1),
        last_timestamp_ms: state.last_timestamp.0,
        transaction_start_offset: state.open_since.map_or(-1, |offset| offset.0),
    }
}
