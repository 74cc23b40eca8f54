//! What is stored for a transactional id, with one function for each transition.

use std::collections::BTreeSet;
use std::time::Duration;

use raftsman_ids::{ProducerId, Timestamp, TopicPartition, TxnResult};

use super::PreparedTransaction;
use crate::ProducerIdAndEpoch;

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: ProducerIdAndEpoch,
    pub timeout: Duration,
    pub state: State,
    pub partitions: BTreeSet<TopicPartition>,
    pub started: Option<Timestamp>,
    /// It never falls, and it rises with each decision.
    pub updated: Timestamp,
    /// Who the producer was before its epoch last rose, if it may not have heard and no other has taken over.
    pub(super) previous: Option<ProducerIdAndEpoch>,
    /// The producer's id once this transaction is complete, if its markers take the last epoch.
    pub(super) next_id: Option<ProducerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    /// Decided, with markers to write.
    Prepare(TxnResult),
    Complete(TxnResult),
}

impl Transaction {
    pub(super) fn empty(
        producer: ProducerIdAndEpoch,
        previous: Option<ProducerIdAndEpoch>,
        timeout: Duration,
        now: Timestamp,
    ) -> Self {
        let (state, partitions) = (State::Empty, BTreeSet::new());
        Self { producer, timeout, state, partitions, started: None, updated: now, previous, next_id: None }
    }

    pub(super) fn extended(&self, partitions: &[TopicPartition], now: Timestamp) -> Self {
        Self {
            state: State::Ongoing,
            partitions: self.partitions.iter().chain(partitions).cloned().collect(),
            started: self.started.filter(|_| self.state == State::Ongoing).or(Some(now)),
            updated: now.max(self.updated),
            previous: None,
            ..*self
        }
    }

    pub(super) fn prepared(&self, outcome: TxnResult, now: Timestamp) -> Self {
        let updated = now.max(self.updated + Duration::from_millis(1));
        Self { state: State::Prepare(outcome), updated, ..self.clone() }
    }

    /// Ends it with markers of the next epoch, so that partitions refuse whatever is still on its way.
    pub(super) fn renewed(&self, outcome: TxnResult, previous: Option<ProducerIdAndEpoch>, now: Timestamp) -> Self {
        Self { producer: self.producer.in_next_epoch(), previous, ..self.prepared(outcome, now) }
    }

    /// Aborts it over its producer's head.
    pub(super) fn fenced(&self, previous: Option<ProducerIdAndEpoch>, now: Timestamp) -> Self {
        self.renewed(TxnResult::Abort, previous, now)
    }

    pub(super) fn completed(&self, outcome: TxnResult, now: Timestamp) -> Self {
        Self {
            producer: self.holder(),
            state: State::Complete(outcome),
            partitions: BTreeSet::new(),
            updated: now.max(self.updated),
            next_id: None,
            ..*self
        }
    }

    /// Who may begin the next transaction.
    pub(super) fn holder(&self) -> ProducerIdAndEpoch {
        self.next_id.map_or(self.producer, ProducerIdAndEpoch::first)
    }

    pub(super) fn is_overdue(&self, now: Timestamp) -> bool {
        self.state == State::Ongoing && now.since(self.started.unwrap_or(self.updated)) > self.timeout
    }

    pub(super) fn ending(&self, id: &str) -> Option<PreparedTransaction> {
        let State::Prepare(outcome) = self.state else { return None };
        let (producer, partitions) = (self.producer, self.partitions.clone());
        Some(PreparedTransaction { id: id.into(), producer, outcome, decided: self.updated, partitions })
    }
}

impl State {
    /// In the order of their codes in a record.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(TxnResult::Commit),
        Self::Prepare(TxnResult::Abort),
        Self::Complete(TxnResult::Commit),
        Self::Complete(TxnResult::Abort),
    ];

    /// As the Kafka protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare(TxnResult::Commit) => "PrepareCommit",
            Self::Prepare(TxnResult::Abort) => "PrepareAbort",
            Self::Complete(TxnResult::Commit) => "CompleteCommit",
            Self::Complete(TxnResult::Abort) => "CompleteAbort",
        }
    }

    /// Whether it may be holding readers back.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare(_))
    }

    pub(super) fn outcome(self) -> Option<TxnResult> {
        if let Self::Prepare(outcome) | Self::Complete(outcome) = self { Some(outcome) } else { None }
    }
}
