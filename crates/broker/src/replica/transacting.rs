//! What a leader asks of a transaction's writes, how it ends one, and what it shows of one.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_coordinator::ProducerIdAndEpoch;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_log::{Appended, Log, ProducerState};
use raftsman_records::Marker;

use super::{News, Replica, State, WriteError};

/// A coordinator's word that the partition is in a producer's open transaction (KIP-890).
#[derive(Clone, Copy)]
pub(crate) struct Clearance {
    pub(crate) producer: ProducerIdAndEpoch,
    /// The transaction was undecided then. `None` if the coordinator was not asked, since the log had it open.
    pub(crate) as_of: Option<Timestamp>,
}

/// Whether a consumer is given the records of transactions that may yet abort.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Isolation {
    pub(crate) fn of_level(level: i8) -> Self {
        if level == 1 { Self::ReadCommitted } else { Self::ReadUncommitted }
    }

    /// Where such a consumer must stop.
    pub(super) fn end(self, log: &Log, high_watermark: Offset) -> Offset {
        if self == Self::ReadCommitted { log.last_stable_offset(high_watermark) } else { high_watermark }
    }
}

impl Replica {
    /// The clearance of a transaction that is open in the log. `None` if the coordinator must give one.
    pub(crate) fn standing_clearance(&self, producer: ProducerIdAndEpoch) -> Result<Option<Clearance>, ResponseError> {
        let state = self.state.lock();
        state.leader(None)?;
        Ok(state.has_open(producer).then_some(Clearance { producer, as_of: None }))
    }

    pub(crate) fn check_clearance(&self, clearance: Clearance) -> Result<(), WriteError> {
        self.state.lock().check_clearance(clearance)
    }

    /// It takes no account of room or of the ISR: the transaction is decided, and readers wait for its marker.
    pub(crate) fn write_marker(
        self: &Arc<Self>,
        marker: Marker,
        epoch: LeaderEpoch,
        only_if_open_since: Option<Offset>,
    ) -> Result<Appended, ResponseError> {
        let state = &mut *self.state.lock();
        state.leader(Some(epoch))?;
        let open_since = state.log.open_transaction(marker.producer).map(|(first_offset, _)| first_offset);
        if only_if_open_since.is_some() && only_if_open_since != open_since {
            return Err(ResponseError::InvalidTxnState);
        }
        self.append(state, |log, epoch| log.append_marker(marker, epoch, self.services.clock.now()))
            .map_err(|error| error.code)
    }

    pub(crate) fn producers(&self) -> Result<Vec<ProducerState>, ResponseError> {
        let state = self.state.lock();
        state.leader(None).map(|_| state.log.producers())
    }

    /// For when damage from `offset` on is mended. It blocks.
    pub(crate) fn reread_transactions(&self, offset: Offset) {
        let state = &mut *self.state.lock();
        if let Err(error) = state.log.reread_transactions(offset, self.services.clock.now()) {
            self.handle_error(state, &error);
        }
        state.subscribers.tell(News::Changed);
    }
}

impl State {
    pub(super) fn check_clearance(&self, Clearance { producer, as_of }: Clearance) -> Result<(), WriteError> {
        Ok(self.log.check_txn_verification(producer.id, producer.epoch, as_of)?)
    }

    fn has_open(&self, producer: ProducerIdAndEpoch) -> bool {
        self.log.open_transaction(producer.id).is_some_and(|(_, epoch)| epoch == producer.epoch)
    }
}
