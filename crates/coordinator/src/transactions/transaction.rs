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
    /// The time of the last change. It never falls, and it rises with each commit or abort.
    pub updated: Timestamp,
    /// The id and epoch before the last bump, kept while the producer may have missed the response and retry.
    pub(super) previous: Option<ProducerIdAndEpoch>,
    /// The producer id that takes over once this transaction is complete, if its markers exhaust the epochs.
    pub(super) next_id: Option<ProducerId>,
}

/// Kafka's `TransactionState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    /// PrepareCommit or PrepareAbort: the outcome is decided, and the markers are still to be written.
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

    /// Prepares the transaction with a bumped epoch, so that its markers make partitions refuse writes still in flight.
    pub(super) fn bumped(&self, outcome: TxnResult, previous: Option<ProducerIdAndEpoch>, now: Timestamp) -> Self {
        Self { producer: self.producer.in_next_epoch(), previous, ..self.prepared(outcome, now) }
    }

    /// Aborts the transaction and fences its producer.
    pub(super) fn fenced(&self, previous: Option<ProducerIdAndEpoch>, now: Timestamp) -> Self {
        self.bumped(TxnResult::Abort, previous, now)
    }

    pub(super) fn completed(&self, outcome: TxnResult, now: Timestamp) -> Self {
        Self {
            producer: self.next_producer(),
            state: State::Complete(outcome),
            partitions: BTreeSet::new(),
            updated: now.max(self.updated),
            next_id: None,
            ..*self
        }
    }

    /// The id and epoch that may begin the next transaction.
    pub(super) fn next_producer(&self) -> ProducerIdAndEpoch {
        self.next_id.map_or(self.producer, ProducerIdAndEpoch::first)
    }

    pub(super) fn is_overdue(&self, now: Timestamp) -> bool {
        self.state == State::Ongoing && now.since(self.started.unwrap_or(self.updated)) > self.timeout
    }

    pub(super) fn to_prepared(&self, id: &str) -> Option<PreparedTransaction> {
        let State::Prepare(outcome) = self.state else { return None };
        let (producer, partitions) = (self.producer, self.partitions.clone());
        Some(PreparedTransaction { id: id.into(), producer, outcome, decided: self.updated, partitions })
    }
}

impl State {
    /// Every state, in the order of their codes in a record.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(TxnResult::Commit),
        Self::Prepare(TxnResult::Abort),
        Self::Complete(TxnResult::Commit),
        Self::Complete(TxnResult::Abort),
    ];

    /// The state's name in the Kafka protocol.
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

    /// Whether the transaction may be holding back the last stable offset.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare(_))
    }

    pub(super) fn outcome(self) -> Option<TxnResult> {
        if let Self::Prepare(outcome) | Self::Complete(outcome) = self { Some(outcome) } else { None }
    }
}
