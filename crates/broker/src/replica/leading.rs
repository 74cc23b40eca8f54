//! Writes, and the ISR that they wait for.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use raftsman_decisions::IsrChange;
use raftsman_ids::{LeaderEpoch, Offset, ProducerId, Timestamp};
use raftsman_log::{AppendError, Appended, Log, SequenceError};
use raftsman_records::{Producer, ValidatedBatch};
use raftsman_replication::IsrProposal;

use super::{Acknowledgement, Clearance, News, Replica, Role, State};

/// Each costs memory on every replica until it expires. Only a client that makes a producer for each record gets here.
const MAX_PRODUCERS: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Acks {
    Leader,
    All,
}

pub(crate) struct Written {
    pub(crate) appended: Appended,
    pub(crate) log_start: Offset,
    /// What the reply must wait for, if anything.
    pub(crate) acknowledgement: Option<Acknowledgement>,
}

#[derive(Clone)]
pub(crate) struct WriteError {
    pub(crate) code: ResponseError,
    pub(crate) message: Option<String>,
}

impl WriteError {
    pub(crate) fn new(code: ResponseError, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }
}

impl Replica {
    /// Appends a producer's batch (rule 2). A transactional one comes with a clearance.
    pub(crate) fn write(
        self: &Arc<Self>,
        batch: &ValidatedBatch,
        clearance: Option<Clearance>,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Written, WriteError> {
        let state = &mut *self.state.lock();
        if !state.leader(None)?.has_minimum_isr() && acks == Acks::All {
            let message = format!(
                "{} has {} in-sync replicas, fewer than min.insync.replicas",
                self.name,
                state.partition.isr.len()
            );
            return Err(WriteError::new(ResponseError::NotEnoughReplicas, message));
        }
        self.check_room(state, batch, now)?;
        clearance.map_or(Ok(()), |clearance| state.check_clearance(clearance))?;
        let appended = self.append_batch(state, batch, now)?;
        let end = appended.end_offset;
        let acknowledgement = match acks {
            Acks::All => (end > state.high_watermark).then(|| state.awaiting_commit.wait_for(end)),
            Acks::Leader if state.settings.syncs_every_write() => {
                (end > state.log.synced_end()).then(|| state.awaiting_sync.wait_for(end))
            }
            Acks::Leader => None,
        };
        Ok(Written { appended, log_start: state.log.start_offset(), acknowledgement })
    }

    fn check_room(&self, state: &State, batch: &ValidatedBatch, now: Timestamp) -> Result<(), WriteError> {
        let refuse = |code, message: String| Err(WriteError::new(code, message));
        if !self.services.space.admits(batch.header().size(), now) {
            let message = format!(
                "the disk of broker {} is nearly full; it takes writes again when there is room",
                self.services.node
            );
            return refuse(ResponseError::KafkaStorageError, message);
        }
        let is_new = |producer: Producer| !state.log.knows_producer(producer.id, now);
        if state.log.producer_count() >= MAX_PRODUCERS && batch.header().producer().is_some_and(is_new) {
            let message =
                format!("{} has {MAX_PRODUCERS} producers; reuse them, or lower producer.id.expiration.ms", self.name);
            return refuse(ResponseError::PolicyViolation, message);
        }
        Ok(())
    }

    /// Appends a coordinator's batch, if the replica still leads the epoch that the coordinator loaded. Returns its end.
    pub(crate) fn write_in_epoch(
        self: &Arc<Self>,
        batch: &ValidatedBatch,
        epoch: LeaderEpoch,
    ) -> Result<Offset, WriteError> {
        let state = &mut *self.state.lock();
        state.leader(Some(epoch))?;
        Ok(self.append_batch(state, batch, self.services.clock.now())?.end_offset)
    }

    /// What to wait for until everything before `end` is committed in `epoch`. `None` if it is already.
    pub(crate) fn commit_of(&self, end: Offset, epoch: LeaderEpoch) -> Result<Option<Acknowledgement>, ResponseError> {
        let mut state = self.state.lock();
        let has_minimum = state.leader(Some(epoch))?.has_minimum_isr();
        match end > state.high_watermark {
            true if !has_minimum => Err(ResponseError::NotEnoughReplicas),
            waits => Ok(waits.then(|| state.awaiting_commit.wait_for(end))),
        }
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
        let Role::Leader(leader) = &mut state.role else { return Err(ResponseError::NotLeaderOrFollower.into()) };
        let appended = match append(&mut state.log, leader.epoch()) {
            Ok(appended) => appended,
            Err(AppendError::Sequence(error)) => return Err(error.into()),
            Err(AppendError::Log(error)) => {
                return Err(WriteError::new(self.handle_error(state, &error), error.to_string()));
            }
        };
        if !appended.duplicate {
            leader.handle_append(Instant::now(), appended.end_offset);
            state.subscribers.tell(News::Appended);
            self.settle(state);
            self.start_ticking(state);
        }
        Ok(appended)
    }

    pub(crate) fn knows_producer(&self, producer: ProducerId, now: Timestamp) -> bool {
        self.state.lock().log.knows_producer(producer, now)
    }

    /// The epoch that this replica leads, if it does.
    pub(crate) fn led_epoch(&self) -> Option<LeaderEpoch> {
        self.state.lock().leader(None).ok().map(|leader| leader.epoch())
    }

    /// Whether a leader has the replicas and the room to commit offsets.
    pub(crate) fn can_commit(&self) -> bool {
        self.state.lock().leader(None).is_ok_and(|leader| leader.has_minimum_isr())
            && self.services.space.admits_offsets(self.services.clock.now())
    }

    /// For when a follower may have become fit to join without fetching, as by being unfenced.
    pub(crate) fn review_isr(self: &Arc<Self>, now: Instant) {
        let state = &mut *self.state.lock();
        self.propose_isr(state, now);
        self.settle(state);
    }

    pub(super) fn propose_isr(self: &Arc<Self>, state: &mut State, now: Instant) {
        let State { role: Role::Leader(leader), partition, follower_starts, log, .. } = state else { return };
        // One that still holds deleted records would bring them back if it were elected.
        let has_deleted =
            |node| follower_starts.iter().any(|&(follower, start)| follower == node && start >= log.start_offset());
        let is_fit = |node| has_deleted(node) && !partition.failed.contains(&node);
        let available = |node| self.services.images.borrow().active_epoch(node).filter(|_| is_fit(node));
        if leader.poll_proposal(now, available).is_some() {
            let _ = self.services.proposing.send(self.clone());
        }
    }

    /// The ISR change that the controller has yet to settle (rule 5).
    pub(crate) fn open_proposal(&self) -> Option<IsrChange> {
        let IsrProposal { leader_epoch, partition_epoch, joining, leaving } =
            self.state.lock().leader(None).ok()?.proposal()?.clone();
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
