//! Asking a coordinator whether a write may begin a transaction in a partition (KIP-890).

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_coordinator::{ProducerIdAndEpoch, coordinator_of};
use raftsman_metadata::{Image, TRANSACTIONS_TOPIC};
use raftsman_peer::broker::VerifyTransaction;

use super::{TransactionCoordinator, error_of};
use crate::replica::{Replica, TxnVerification};

/// A producer that wants to write in a transaction.
#[derive(Clone, Copy)]
pub struct VerificationRequest<'a> {
    pub id: &'a str,
    pub producer: ProducerIdAndEpoch,
    /// A client that takes a new epoch with each transaction leaves it to the leader to add the partition.
    pub adds_partitions: bool,
}

impl TransactionCoordinator {
    /// Asks the id's coordinator, on whichever broker, for one verification for all of `replicas`. When no coordinator
    /// answers, the error is `COORDINATOR_NOT_AVAILABLE`.
    pub async fn verify(
        &self,
        VerificationRequest { id, producer, adds_partitions }: VerificationRequest<'_>,
        replicas: &[Arc<Replica>],
    ) -> Result<TxnVerification, ResponseError> {
        let controller = &self.shards.context.cluster.controller;
        let image = controller.image();
        let find = |image: &Image| image.topic_named(TRANSACTIONS_TOPIC).and_then(|topic| coordinator_of(id, topic));
        let coordinator = find(&image).ok_or(ResponseError::CoordinatorNotAvailable)?;
        let request = VerifyTransaction {
            id: id.to_owned(),
            producer: producer.id,
            epoch: producer.epoch,
            partitions: replicas.iter().map(|replica| replica.name.clone()).collect(),
            verify_only: !adds_partitions,
            image_version: image.version(),
        };
        let answer =
            controller.peers().call_while_leading(coordinator, request, |image| find(image) == Some(coordinator)).await;
        match answer.map_err(|_| ResponseError::CoordinatorNotAvailable)?.map_err(error_of) {
            Ok(as_of) => Ok(TxnVerification { producer, as_of: Some(as_of) }),
            Err(ResponseError::ProducerFenced) => Err(ResponseError::InvalidProducerEpoch),
            Err(
                ResponseError::NotCoordinator
                | ResponseError::CoordinatorLoadInProgress
                | ResponseError::ConcurrentTransactions,
            ) => Err(ResponseError::CoordinatorNotAvailable),
            Err(error) => Err(error),
        }
    }
}
