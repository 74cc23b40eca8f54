//! Transactions in a partition: verifying their writes, appending their markers, and hiding them from consumers.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_coordinator::ProducerIdAndEpoch;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_log::{Appended, Log, ProducerState};
use raftsman_records::Marker;

use super::{FetchEvent, Replica, State, WriteError};

/// A coordinator's word that the partition is in a producer's open transaction (KIP-890).
#[derive(Clone, Copy)]
pub struct TxnVerification {
    pub producer: ProducerIdAndEpoch,
    /// A time at which the transaction was undecided. `None` if the log had it open, so no one was asked.
    pub(crate) as_of: Option<Timestamp>,
}

/// Whether a consumer is given the records of transactions that may yet abort.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Isolation {
    /// From a Kafka request's `isolation_level`.
    pub fn of_level(level: i8) -> Self {
        Self::committed_if(level == 1)
    }

    pub(crate) fn committed_if(reads_committed: bool) -> Self {
        if reads_committed { Self::ReadCommitted } else { Self::ReadUncommitted }
    }

    /// Where such a consumer must stop.
    pub(super) fn end(self, log: &Log, high_watermark: Offset) -> Offset {
        if self == Self::ReadCommitted { log.last_stable_offset(high_watermark) } else { high_watermark }
    }
}

impl Replica {
    /// Verifies a transaction that is already open in the log. `None` if its coordinator must be asked.
    pub fn verify_from_log(
        self: &Arc<Self>,
        producer: ProducerIdAndEpoch,
    ) -> Result<Option<TxnVerification>, ResponseError> {
        let state = &mut *self.state.lock();
        state.machine.leader(None)?;
        // A leader that is cut off cannot reach the coordinator either, and on that error no client looks for another.
        self.check_lease(state, time::now())?;
        Ok(state.has_open(producer).then_some(TxnVerification { producer, as_of: None }))
    }

    pub(crate) fn check_verification(&self, verification: TxnVerification) -> Result<(), WriteError> {
        self.state.lock().check_verification(verification)
    }

    /// Appends a transaction's marker, whatever the room on the disk or the size of the ISR: the transaction is
    /// decided, and readers wait for it.
    pub(crate) fn write_marker(
        self: &Arc<Self>,
        marker: Marker,
        epoch: LeaderEpoch,
        only_if_open_since: Option<Offset>,
    ) -> Result<Appended, ResponseError> {
        let state = &mut *self.state.lock();
        state.machine.leader(Some(epoch))?;
        if state.leads_mirrored() {
            // A marker would take one of the source's offsets, and no transaction of this cluster has written here.
            let start = state.log.start_offset();
            let needless =
                Appended { base_offset: start, end_offset: start, max_timestamp: marker.decided, duplicate: true };
            return if only_if_open_since.is_some() { Err(ResponseError::PolicyViolation) } else { Ok(needless) };
        }
        let open_since = state.log.open_transaction(marker.producer).map(|(first_offset, _)| first_offset);
        if only_if_open_since.is_some() && only_if_open_since != open_since {
            return Err(ResponseError::InvalidTxnState);
        }
        self.append(state, |log, epoch| log.append_marker(marker, epoch, self.services.clock.now()))
            .map_err(|error| error.code)
    }

    /// The producers that this replica knows, whether it leads or follows.
    pub fn producers(&self) -> Result<Vec<ProducerState>, ResponseError> {
        let state = self.state.lock();
        if state.machine.is_offline() { Err(ResponseError::KafkaStorageError) } else { Ok(state.log.producers()) }
    }

    /// Rebuilds the producers and transactions, once damage from `offset` on is repaired. It blocks.
    pub(crate) fn reread_transactions(self: &Arc<Self>, offset: Offset) {
        let state = &mut *self.state.lock();
        if let Err(error) = state.log.reread_transactions(offset, self.services.clock.now()) {
            self.handle_error(state, &error);
        }
        state.subscribers.notify(FetchEvent::Changed);
    }
}

impl State {
    pub(super) fn check_verification(
        &self,
        TxnVerification { producer, as_of }: TxnVerification,
    ) -> Result<(), WriteError> {
        Ok(self.log.check_txn_verification(producer.id, producer.epoch, as_of)?)
    }

    fn has_open(&self, producer: ProducerIdAndEpoch) -> bool {
        self.log.open_transaction(producer.id).is_some_and(|(_, epoch)| epoch == producer.epoch)
    }
}
