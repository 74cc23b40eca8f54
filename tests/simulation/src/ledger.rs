//! What clients have been told is committed in one partition, and when the rules let any of it go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;

use crate::client::{Partition, Record};
use crate::cluster::Cluster;
use crate::plan::{Purpose, SHORT_RETENTION};
use crate::replicas::{Holding, holding};
use crate::trace::tally;

/// How far a clock that counts as right may be ahead.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

pub(crate) struct Ledger {
    pub(crate) partition: Partition,
    pub(crate) purpose: Purpose,
    cluster: Arc<Cluster>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    committed: BTreeMap<i64, Record>,
    /// The first record of the batch that was last acknowledged.
    last_acknowledged: Option<Record>,
    /// When each value was made, which is its timestamp.
    made_at: BTreeMap<String, Duration>,
    /// The highest offset before which a deletion was asked for, and the highest for which one was confirmed.
    deletion_asked: i64,
    deletion_confirmed: i64,
}

impl Ledger {
    pub(crate) fn new(cluster: &Arc<Cluster>, partition: Partition, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { partition, purpose, cluster: cluster.clone(), state: Mutex::default() })
    }

    /// A value that sorts after all earlier ones.
    pub(crate) fn next_value(&self) -> String {
        let made_at = &mut self.state.lock().made_at;
        let value = format!("{:06}", made_at.len());
        made_at.insert(value.clone(), elapsed());
        value
    }

    /// Whether the rules allow this partition to have lost committed records by now. With `write.caching`, a record is
    /// in two memories or on one disk (rule 8).
    pub(crate) fn may_have_lost(&self) -> bool {
        match self.purpose {
            Purpose::Unclean => true,
            Purpose::Cached => self.cluster.nodes_that_lost_caches() >= self.cluster.plan.replicas.min(2),
            _ => false,
        }
    }

    /// Notes a record that was acknowledged or read. An offset never stands for another record later.
    pub(crate) fn note_committed(&self, record: Record) {
        if let Some(earlier) = self.state.lock().committed.insert(record.offset, record.clone()) {
            assert!(
                earlier == record || self.may_have_lost(),
                "{}: {earlier:?} was committed, and now {record:?} is",
                self.partition
            );
        }
    }

    /// Looks at the disks as a batch is acknowledged (rules 1, 8 and 12). `harmed` have been replaced or damaged since
    /// it was first sent.
    pub(crate) fn check_copies(&self, first: &Record, harmed: usize) {
        if self.check_safe(first, harmed, "acknowledged") {
            self.state.lock().last_acknowledged = Some(first.clone());
            tally("acknowledgements checked against the disks");
        }
    }

    /// Looks at the disks as a consumer gets a batch that no one has yet been told is committed (rule 3).
    pub(crate) fn check_shown(&self, first: &Record) {
        let harmed = self.cluster.nodes_ever().iter().filter(|node| node.state.lock().disk_changes > 0).count();
        if self.last_committed() < Some(first.offset) && self.check_safe(first, harmed, "shown") {
            tally("reads checked against the disks");
        }
    }

    /// Checks that a batch has the copies of a committed one. Returns false if the topic promises none.
    fn check_safe(&self, first: &Record, harmed: usize, event: &str) -> bool {
        if !matches!(self.purpose, Purpose::Durable | Purpose::Cached) {
            return false;
        }
        let holdings =
            Vec::from_iter(self.cluster.nodes_ever().iter().map(|node| holding(node, &self.partition, first)));
        let copies = |least: Holding| harmed + holdings.iter().filter(|holding| **holding >= least).count();
        let (cached, durable, plan) = (copies(Holding::Cached), copies(Holding::Durable), &self.cluster.plan);
        let is_safe = match self.purpose {
            Purpose::Durable => durable >= plan.sure_copies(),
            _ => self.cluster.nodes_that_lost_caches() > 0 || durable >= 1 || cached >= plan.replicas.min(2),
        };
        assert!(is_safe, "{}: {first:?} is {event} with {cached} copies, {durable} of them synced", self.partition);
        true
    }

    pub(crate) fn last_acknowledged(&self) -> Option<Record> {
        self.state.lock().last_acknowledged.clone()
    }

    pub(crate) fn last_committed(&self) -> Option<i64> {
        self.state.lock().committed.last_key_value().map(|(offset, _)| *offset)
    }

    pub(crate) fn note_deletion(&self, before: i64, is_confirmed: bool) {
        let mut state = self.state.lock();
        state.deletion_asked = state.deletion_asked.max(before);
        state.deletion_confirmed = state.deletion_confirmed.max(if is_confirmed { before } else { 0 });
    }

    /// Checks that nothing before `start` had to be kept (rule 16).
    pub(crate) fn check_start(&self, start: i64) {
        let state = self.state.lock();
        for record in state.committed.range(state.deletion_asked.min(start)..start).map(|(_, record)| record) {
            let made_at = record.value.as_ref().and_then(|value| state.made_at.get(value));
            let has_expired = self.purpose == Purpose::Expiring
                && made_at.is_none_or(|at| *at + SHORT_RETENTION <= elapsed() + CLOCK_TOLERANCE);
            assert!(has_expired, "{}: the log starts at {start}, so {record:?} was deleted too soon", self.partition);
        }
    }

    /// Checks the whole log: nothing is lost, written twice or out of order (rule 9).
    pub(crate) fn check_log(&self, start: i64, log: &[Record]) {
        let partition = &self.partition;
        self.check_start(start);
        let offsets = log.iter().map(|record| record.offset);
        assert!(offsets.eq(start..start + log.len() as i64), "{partition}: the log has a gap");
        if self.may_have_lost() {
            return tally("partitions that the rules allowed to lose records");
        }
        let state = self.state.lock();
        assert!(start >= state.deletion_confirmed, "{partition}: deleted records are back from offset {start}");
        for (offset, record) in state.committed.range(start..) {
            let found = log.get((offset - start) as usize);
            assert!(found == Some(record), "{partition}: {record:?} was committed, and the log has {found:?}");
        }
        let values = Vec::from_iter(
            log.iter().filter_map(|record| record.value.as_ref().filter(|value| state.made_at.contains_key(*value))),
        );
        assert!(
            BTreeSet::from_iter(&values).len() == values.len(),
            "{partition}: a retry was written twice: {values:?}"
        );
        assert!(values.is_sorted(), "{partition}: a producer's records are out of order: {values:?}");
    }
}
