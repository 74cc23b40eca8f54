//! What the clients have been told, and when. A backup must hold all that was promised before it was asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use raftsman_host::simulated::elapsed;

use crate::client::{Partition, Record};

#[derive(Default)]
pub(super) struct Promises {
    /// The acknowledged records outside transactions, by their offsets.
    pub(super) records: BTreeMap<Partition, BTreeMap<i64, (Record, Duration)>>,
    /// The offsets before which deletions were asked for.
    pub(super) deletions: Vec<(Partition, i64, Duration)>,
    /// The transactional id of each transaction, whatever became of it.
    pub(super) owners: BTreeMap<usize, &'static str>,
    /// The transactions whose commits were confirmed.
    pub(super) transactions: BTreeMap<usize, Duration>,
    pub(super) bookmarks: Vec<Bookmark>,
}

/// The one commit of a group.
#[derive(Clone)]
pub(super) struct Bookmark {
    pub(super) group: String,
    pub(super) partition: Partition,
    pub(super) offset: i64,
    pub(super) confirmed_at: Option<Duration>,
}

impl Promises {
    pub(super) fn note_record(&mut self, partition: &Partition, record: Record) {
        self.records.entry(partition.clone()).or_default().entry(record.offset).or_insert((record, elapsed()));
    }

    pub(super) fn note_deletion(&mut self, partition: &Partition, before: i64) {
        self.deletions.push((partition.clone(), before, elapsed()));
    }

    pub(super) fn note_transaction(&mut self, number: usize) {
        self.transactions.insert(number, elapsed());
    }
}
