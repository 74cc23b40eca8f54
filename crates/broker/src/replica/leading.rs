//! A leader's appends, and the ISR that they wait for.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use raftsman_decisions::IsrChange;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, Offset, ProducerId, Timestamp};
use raftsman_log::{AppendError, Appended, Log, SequenceError};
use raftsman_records::{Producer, ValidatedBatch};
use raftsman_replication::{Acks, IsrProposal};

use super::{Acknowledgement, LogFacts, Replica, State, TxnVerification};

/// The most producers that a partition remembers, since each costs memory on every replica until it expires. Only a
/// client that makes a producer for each record gets here.
const MAX_PRODUCERS: usize = 500_000;

/// A batch that is in the log.
pub struct Written {
    pub appended: Appended,
    pub log_start: Offset,
    /// What the reply must wait for, if anything.
    pub acknowledgement: Option<Acknowledgement>,
}

/// Why a batch was not appended, as its producer is told.
#[derive(Clone)]
pub struct WriteError {
    pub code: ResponseError,
    pub message: Option<String>,
}

impl WriteError {
    pub fn new(code: ResponseError, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }
}

impl Replica {
    /// Appends a producer's batch (rule 2). A transactional one comes with a verification.
    pub fn write(
        self: &Arc<Self>,
        batch: &ValidatedBatch,
        verification: Option<TxnVerification>,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Written, WriteError> {
        let state = &mut *self.state.lock();
        if state.is_restoring {
            let message = format!("topic {} is still being restored", self.name.topic);
            return Err(WriteError::new(ResponseError::NotLeaderOrFollower, message));
        }
        if state.leads_mirrored() {
            let topic = &self.name.topic;
            let message = format!("topic {topic} is mirrored, and takes writes after `raftsman mirror promote`");
            return Err(WriteError::new(ResponseError::PolicyViolation, message));
        }
        self.check_writable(state, acks, batch.header().size(), now)?;
        self.check_producer_count(state, batch, now)?;
        verification.map_or(Ok(()), |verification| state.check_verification(verification))?;
        let appended = self.append_batch(state, batch, now)?;
        let wait = state.machine.wait_for_write(&LogFacts(&state.log), appended.end_offset, acks);
        let acknowledgement = wait.map(|wait| state.wait_for(wait));
        Ok(Written { appended, log_start: state.log_start(), acknowledgement })
    }

    /// Fails if this replica leads, and another may have replaced it unbeknown to this broker (rule 18).
    #[inline]
    pub(super) fn check_lease(self: &Arc<Self>, state: &mut State, now: Instant) -> Result<(), ResponseError> {
        let lease = &self.services.lease;
        if lease.needs_fetches(now)
            && state.machine.handle_lost_contact(now, lease.duration, self.services.latest(self.id).as_deref())
        {
            lease.note_refusal(now);
            self.run_effects(state, now);
            return Err(ResponseError::NotLeaderOrFollower);
        }
        Ok(())
    }

    /// Fails, and rejects the writes that wait, if this replica leads and its lease has run out (rule 18).
    pub fn enforce_lease(self: &Arc<Self>) -> Result<(), ResponseError> {
        let now = time::now();
        if self.services.lease.needs_fetches(now) { self.check_lease(&mut self.state.lock(), now) } else { Ok(()) }
    }

    /// Checks that this replica leads, and has the followers and the disk to take `bytes` more.
    #[inline]
    pub(super) fn check_writable(
        self: &Arc<Self>,
        state: &mut State,
        acks: Acks,
        bytes: usize,
        now: Timestamp,
    ) -> Result<(), WriteError> {
        let node = self.services.node;
        self.check_lease(state, time::now()).map_err(|code| {
            let cause = "hears from neither the Raft leader nor its followers, and may have been replaced";
            WriteError::new(code, format!("broker {node} {cause}"))
        })?;
        state.machine.check_write(acks).map_err(|code| match code {
            ResponseError::NotEnoughReplicas => {
                let (name, in_sync) = (&self.name, state.machine.partition().isr.len());
                WriteError::new(code, format!("{name} has {in_sync} in-sync replicas, fewer than min.insync.replicas"))
            }
            code => code.into(),
        })?;
        if !self.services.space.admits(bytes, now) {
            let message = format!("the disk of broker {node} is nearly full; it takes writes again when there is room");
            return Err(WriteError::new(ResponseError::KafkaStorageError, message));
        }
        Ok(())
    }

    fn check_producer_count(&self, state: &State, batch: &ValidatedBatch, now: Timestamp) -> Result<(), WriteError> {
        let is_new = |producer: Producer| !state.log.knows_producer(producer.id, now);
        if state.log.producer_count() >= MAX_PRODUCERS && batch.header().producer().is_some_and(is_new) {
            let message =
                format!("{} has {MAX_PRODUCERS} producers; reuse them, or lower producer.id.expiration.ms", self.name);
            return Err(WriteError::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }

    /// Appends a coordinator's batch, if the replica still leads the epoch that the coordinator loaded. Returns its
    /// end.
    pub(crate) fn write_in_epoch(
        self: &Arc<Self>,
        batch: &ValidatedBatch,
        epoch: LeaderEpoch,
    ) -> Result<Offset, WriteError> {
        let state = &mut *self.state.lock();
        state.machine.leader(Some(epoch))?;
        Ok(self.append_batch(state, batch, self.services.clock.now())?.end_offset)
    }

    /// What to wait for until everything before `end` is committed in `epoch`. `None` if it is already.
    pub(crate) fn wait_for_commit(
        self: &Arc<Self>,
        end: Offset,
        epoch: LeaderEpoch,
    ) -> Result<Option<Acknowledgement>, ResponseError> {
        let state = &mut *self.state.lock();
        let Some(wait) = state.machine.wait_for_commit(end, epoch)? else { return Ok(None) };
        self.check_lease(state, time::now())?;
        Ok(Some(state.wait_for(wait)))
    }

    fn append_batch(
        self: &Arc<Self>,
        state: &mut State,
        batch: &ValidatedBatch,
        now: Timestamp,
    ) -> Result<Appended, WriteError> {
        let appended = self.append(state, |log, epoch| log.append(batch, epoch, now))?;
        if !appended.duplicate {
            self.meter.appended(batch.header());
        }
        Ok(appended)
    }

    pub(super) fn append(
        self: &Arc<Self>,
        state: &mut State,
        append: impl FnOnce(&mut Log, LeaderEpoch) -> Result<Appended, AppendError>,
    ) -> Result<Appended, WriteError> {
        let appended = match append(&mut state.log, state.machine.leader(None)?.epoch()) {
            Ok(appended) => appended,
            Err(AppendError::Sequence(error)) => return Err(error.into()),
            Err(AppendError::Log(error)) => {
                return Err(WriteError::new(self.handle_error(state, &error), error.to_string()));
            }
        };
        if !appended.duplicate {
            let now = time::now();
            state.machine.handle_append(now, appended.end_offset);
            self.run_effects(state, now);
        }
        Ok(appended)
    }

    pub fn knows_producer(&self, producer: ProducerId, now: Timestamp) -> bool {
        self.state.lock().log.knows_producer(producer, now)
    }

    /// The epoch that this replica leads, if it does.
    pub fn led_epoch(&self) -> Option<LeaderEpoch> {
        self.state.lock().machine.leader(None).ok().map(|leader| leader.epoch())
    }

    /// Whether a leader has the replicas and the room to commit offsets.
    pub(crate) fn can_commit(&self) -> bool {
        self.state.lock().machine.leader(None).is_ok_and(|leader| leader.has_minimum_isr())
            && self.services.space.admits_offsets(self.services.clock.now())
    }

    /// Proposes any ISR change that is due, for when a follower may have become fit or unfit without fetching.
    pub(crate) fn review_isr(self: &Arc<Self>, now: Instant) {
        let state = &mut *self.state.lock();
        state.machine.set_sick_followers(&self.services.sick_followers.borrow());
        state.machine.review_isr(now, &LogFacts(&state.log), self.services.active_epoch());
        self.run_effects(state, now);
    }

    /// The ISR change that the controller has yet to settle (rule 5).
    pub(crate) fn open_proposal(&self) -> Option<IsrChange> {
        let IsrProposal { leader_epoch, partition_epoch, joining, leaving } =
            self.state.lock().machine.leader(None).ok()?.proposal()?.clone();
        Some(IsrChange { partition: self.id, leader_epoch, partition_epoch, joining, leaving })
    }
}

impl From<ResponseError> for WriteError {
    fn from(code: ResponseError) -> Self {
        Self { code, message: None }
    }
}

impl From<SequenceError> for WriteError {
    fn from(error: SequenceError) -> Self {
        let code = match error {
            SequenceError::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
            SequenceError::OldEpoch { .. } => ResponseError::InvalidProducerEpoch,
            SequenceError::OutsideTransaction(_) | SequenceError::NotVerified(_) => ResponseError::InvalidTxnState,
        };
        Self { code, message: Some(error.to_string()) }
    }
}
