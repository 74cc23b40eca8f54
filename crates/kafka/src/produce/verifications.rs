//! Verifying a Produce request's transactional batches with their coordinator, before any is appended (KIP-890).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use raftsman_broker::{Replica, TxnVerification, VerificationRequest, WriteError};
use raftsman_coordinator::ProducerIdAndEpoch;
use raftsman_ids::PartitionId;
use raftsman_records::Header;
use raftsman_wire::{DecodeError, Request};

use super::topic_key::TopicKey;
use crate::caller::Caller;
use crate::guard;

const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_THAT_ADDS: i16 = 12;

/// What each partition's transactional batch may do. A request with no transactional id has none.
#[derive(Default)]
pub(crate) struct TxnVerifications(Option<HashMap<PartitionId, Result<TxnVerification, WriteError>>>);

impl TxnVerifications {
    /// Whether the request has a transactional id. It looks only at that field, which is the first.
    pub(crate) fn are_needed(request: &Request) -> bool {
        let null: &[u8] = if request.version >= FIRST_FLEXIBLE_VERSION { &[0] } else { &[0xff, 0xff] };
        !request.body.starts_with(null)
    }

    /// Verifies each transactional batch. It waits for the coordinator only when a batch is its transaction's first in
    /// a partition.
    pub(crate) async fn obtain(caller: &Caller, request: &Request) -> Result<Self, DecodeError> {
        let ProduceRequest { transactional_id, topic_data, .. } = request.decode()?;
        let (view, mut found, mut asked) = (caller.cluster.view(), HashMap::new(), None);
        let Some(id) = transactional_id.filter(|id| guard::may_transact(caller, &view, id)) else {
            return Ok(Self::default());
        };
        let mut unknown = BTreeMap::<PartitionId, Arc<Replica>>::new();
        for (topic, data) in
            topic_data.iter().flat_map(|topic| topic.partition_data.iter().map(move |data| (topic, data)))
        {
            let header = data.records.as_ref().and_then(|bytes| Header::parse(bytes).ok());
            let Some(sent) = header.filter(Header::is_transactional).and_then(|header| header.producer()) else {
                continue;
            };
            let key = TopicKey::new(request.version, &topic.name, topic.topic_id);
            let target = key.to_write(caller, &view).ok().filter(|topic| !topic.topic.is_internal());
            let Some(replica) = target.and_then(|topic| topic.replica(data.index).ok()) else { continue };
            // A request has one producer. A batch of any other fails the check at its append.
            let producer = *asked.get_or_insert(ProducerIdAndEpoch { id: sent.id, epoch: sent.epoch });
            match replica.verify_from_log(producer).transpose() {
                Some(known) => drop(found.insert(replica.id, known.map_err(WriteError::from))),
                None => drop(unknown.insert(replica.id, replica.clone())),
            }
        }
        if let Some(producer) = asked.filter(|_| !unknown.is_empty()) {
            let asked =
                VerificationRequest { id: &id, producer, adds_partitions: request.version >= FIRST_VERSION_THAT_ADDS };
            let (transactions, replicas) = (&caller.broker.transactions, Vec::from_iter(unknown.into_values()));
            let together = transactions.verify(asked, &replicas).await;
            // The coordinator gives one answer for all, and only a partition that was not added is to be refused.
            let is_mixed = replicas.len() > 1 && matches!(together, Err(ResponseError::TransactionAbortable));
            for replica in replicas {
                let outcome =
                    if is_mixed { transactions.verify(asked, std::slice::from_ref(&replica)).await } else { together };
                found.insert(replica.id, outcome.map_err(|error| refusal(error, request.version)));
            }
        }
        Ok(Self(Some(found)))
    }

    /// The verification of a batch, or `None` for one that is not transactional.
    pub(super) fn of(&self, replica: &Replica, batch: &Header) -> Result<Option<TxnVerification>, WriteError> {
        let Some(sent) = batch.producer().filter(|_| batch.is_transactional()) else { return Ok(None) };
        let all = self.0.as_ref().ok_or_else(|| {
            let message = "a transactional batch needs a transactional id, and the right to Write to it";
            WriteError::new(ResponseError::TransactionalIdAuthorizationFailed, message)
        })?;
        // The replica came to this broker while the coordinator was asked.
        let verification = all.get(&replica.id).ok_or(ResponseError::NotLeaderOrFollower)?.clone()?;
        match verification.producer == (ProducerIdAndEpoch { id: sent.id, epoch: sent.epoch }) {
            true => Ok(Some(verification)),
            false => Err(WriteError::new(
                ResponseError::InvalidRecord,
                "a request's transactional batches must share a producer",
            )),
        }
    }
}

fn refusal(error: ResponseError, version: i16) -> WriteError {
    let (code, message) = match error {
        // As in Kafka: every client tries again after this, and none looks for another leader.
        ResponseError::CoordinatorNotAvailable => {
            (ResponseError::NotEnoughReplicas, "the transaction's coordinator cannot be asked about the partition yet")
        }
        ResponseError::TransactionAbortable => {
            let code = if version >= FIRST_VERSION_WITH_ABORTABLE { error } else { ResponseError::InvalidTxnState };
            (code, "the partition was not added to an open transaction")
        }
        _ => (error, "the transaction's coordinator refuses the write"),
    };
    WriteError::new(code, message)
}
