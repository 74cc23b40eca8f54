//! The transaction coordinator: the transactional ids of one `__transaction_state` partition.
//!
//! The shell has one duty beyond those that it has for groups. Once the record behind a [`PreparedTransaction`] is
//! committed, it gets a marker committed in each of that transaction's partitions, and then calls
//! [`Shard::handle_markers_written`]. A newly loaded shard emits its predecessor's prepared transactions again.

mod error;
mod late_ends;
mod records;
mod requests;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::{Timestamp, TopicPartition, TxnResult};

use crate::budget::Charge;
use crate::{Budget, MalformedRecord, Now, ProducerIdAndEpoch, Record, Response};
pub use error::TransactionError;
pub use late_ends::LateEnds;
pub use requests::{AddRequest, EndRequest, InitRequest};
pub use transaction::{State, Transaction};

/// The memory of a transactional id without its name, and of a partition in its transaction.
const ID_BYTES: usize = 320;
const PARTITION_BYTES: usize = 64;

/// The broker's settings for transactions.
#[derive(Clone, Debug)]
pub struct Config {
    /// `transaction.max.timeout.ms`
    pub max_timeout: Duration,
    /// `transaction.abort.timed.out.transaction.cleanup.interval.ms`
    pub timeout_check_interval: Duration,
    /// `transactional.id.expiration.ms`
    pub id_expiry: Duration,
    /// `transaction.remove.expired.transaction.cleanup.interval.ms`
    pub expiry_check_interval: Duration,
    /// The largest record that the log accepts, which bounds the partitions of a transaction.
    pub max_record_bytes: usize,
    /// The part of `transactional.ids.max.bytes` that is for the ids themselves.
    pub ids_budget: Budget,
    /// The part that is for the partitions of open transactions, so that no number of ids stops a transaction.
    pub partitions_budget: Budget,
}

/// The transactional ids of one partition. Its state runs ahead of the high watermark, so every response waits for the
/// commit.
#[derive(Debug)]
pub struct Shard {
    config: Config,
    ids: Ids,
    timeout_check: Instant,
    expiry_check: Instant,
    effects: Effects,
    ids_charge: Charge,
    partitions_charge: Charge,
}

/// Each transactional id's producer and latest transaction.
type Ids = BTreeMap<Arc<str>, Transaction>;

/// The work that a shard leaves to its shell.
#[derive(Debug, Default)]
pub struct Effects {
    /// Records to append, in order.
    pub records: Vec<Record>,
    /// Transactions whose markers the shell must write.
    pub prepared: Vec<PreparedTransaction>,
    /// The ids whose transactions ran out of time, for the shell to log.
    pub timed_out: Vec<Arc<str>>,
}

/// A transaction in PrepareCommit or PrepareAbort: its outcome is decided, and it needs its markers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreparedTransaction {
    pub id: Arc<str>,
    pub producer: ProducerIdAndEpoch,
    pub outcome: TxnResult,
    /// When the outcome was decided. It is later than any earlier decision for this id, whatever the clocks do.
    pub decided: Timestamp,
    pub partitions: BTreeSet<TopicPartition>,
}

impl Shard {
    /// Completes a prepared transaction. Repeated and late calls are harmless.
    pub fn handle_markers_written(&mut self, now: Now, prepared: &PreparedTransaction) {
        let awaited = (State::Prepare(prepared.outcome), prepared.decided);
        if let Some(found) = self.get(&prepared.id).filter(|found| (found.state, found.updated) == awaited) {
            self.write(&prepared.id, Some(found.completed(prepared.outcome, now.wall)));
        }
    }

    /// When [`Self::handle_timeout`] is next due, or `None` while the shard has no ids.
    pub fn next_deadline(&self) -> Option<Instant> {
        (!self.ids.is_empty()).then(|| self.timeout_check.min(self.expiry_check))
    }

    pub fn handle_timeout(&mut self, now: Now) {
        if self.timeout_check <= now.instant {
            self.timeout_check = now.instant + self.config.timeout_check_interval;
            for (id, overdue) in self.select(|transaction| transaction.is_overdue(now.wall)) {
                // No other instance has started, so the producer may ask for a new epoch and carry on.
                self.write(&id, Some(overdue.fenced(Some(overdue.producer), now.wall)));
                self.effects.timed_out.push(id);
            }
        }
        if self.expiry_check <= now.instant {
            self.expiry_check = now.instant + self.config.expiry_check_interval;
            let expiry = self.config.id_expiry;
            for (id, _) in
                self.select(|idle| now.may_expire && !idle.state.is_open() && now.wall.since(idle.updated) >= expiry)
            {
                self.write(&id, None);
            }
        }
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub fn describe(&self, id: &str) -> Response<Option<Transaction>> {
        Response::once_committed(self.get(id).cloned())
    }

    /// Lists transactions in order of id.
    pub fn list(&self, only_open: bool) -> Response<Vec<(Arc<str>, Transaction)>> {
        Response::once_committed(self.select(|transaction| transaction.state.is_open() || !only_open))
    }

    /// Whether the id's transaction is decided and still needs markers. Until it has them, no other can begin.
    pub fn is_prepared(&self, id: &str) -> bool {
        self.get(id).is_some_and(|transaction| matches!(transaction.state, State::Prepare(_)))
    }

    fn get(&self, id: &str) -> Option<&Transaction> {
        self.ids.get(id)
    }

    fn select(&self, wanted: impl Fn(&Transaction) -> bool) -> Vec<(Arc<str>, Transaction)> {
        self.ids.iter().filter(|(_, one)| wanted(one)).map(|(id, one)| (id.clone(), one.clone())).collect()
    }

    fn write(&mut self, id: &str, transaction: Option<Transaction>) {
        self.effects.records.push(records::encode(id, transaction.as_ref()));
        self.effects.prepared.extend(transaction.as_ref().and_then(|transaction| transaction.to_prepared(id)));
        let (before, after) = (self.ids.get(id), transaction.as_ref());
        self.ids_charge.resize(before.map_or(0, |_| id_bytes(id)), after.map_or(0, |_| id_bytes(id)));
        self.partitions_charge.resize(before.map_or(0, partition_bytes), after.map_or(0, partition_bytes));
        apply(&mut self.ids, id, transaction);
    }
}

/// Builds a [`Shard`] from its partition's records.
#[derive(Debug, Default)]
pub struct Loader(Ids);

impl Loader {
    /// Applies one record, or skips it if its type is unknown. A malformed record has no effect, and loading can go on.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), MalformedRecord> {
        records::decode(key, value)?.into_iter().for_each(|(id, transaction)| apply(&mut self.0, id, transaction));
        Ok(())
    }

    pub fn finish(self, config: Config, now: Now) -> Shard {
        let prepared = self.0.iter().filter_map(|(id, transaction)| transaction.to_prepared(id)).collect();
        let (mut ids_charge, mut partitions_charge) =
            (config.ids_budget.open_charge(), config.partitions_budget.open_charge());
        ids_charge.resize(0, self.0.keys().map(|id| id_bytes(id)).sum());
        partitions_charge.resize(0, self.0.values().map(partition_bytes).sum());
        Shard {
            ids_charge,
            partitions_charge,
            timeout_check: now.instant + config.timeout_check_interval,
            expiry_check: now.instant + config.expiry_check_interval,
            effects: Effects { prepared, ..Effects::default() },
            ids: self.0,
            config,
        }
    }
}

/// The memory of a transactional id. A long one counts thrice, since listing it copies it twice.
fn id_bytes(id: &str) -> usize {
    ID_BYTES + if id.len() > ID_BYTES { 3 * id.len() } else { id.len() }
}

fn partition_bytes(transaction: &Transaction) -> usize {
    transaction.partitions.len() * PARTITION_BYTES
}

/// Applies a record to the state, both live and on replay.
fn apply(ids: &mut Ids, id: &str, transaction: Option<Transaction>) {
    match transaction {
        Some(transaction) => ids.insert(id.into(), transaction),
        None => ids.remove(id),
    };
}
