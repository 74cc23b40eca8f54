//! What has been committed, as no node can know it, and the promises that are checked against that.

use std::collections::BTreeMap;
use std::rc::Rc;

use raftsman_ids::{LeaderEpoch, NodeId, Offset};
use raftsman_metadata::Partition;
use raftsman_replication::{LogView, ReplicaSettings};

use crate::log::{Log, Record, Write};

/// How often each thing of note happened.
pub(crate) type Tally = BTreeMap<&'static str, u64>;

/// A record is committed once any leader's high watermark has passed it, since a consumer may then have read it.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) tally: Tally,
    /// The committed records by offset, each with the epoch that first committed it.
    committed: Vec<(Rc<Record>, LeaderEpoch)>,
    offsets: BTreeMap<Write, Offset>,
    leaders: BTreeMap<LeaderEpoch, NodeId>,
    /// The highest high watermark of each epoch.
    shown: BTreeMap<LeaderEpoch, Offset>,
    /// The latest epoch that each node's log has ever reached.
    reached: BTreeMap<NodeId, Option<LeaderEpoch>>,
    /// The highest start that retention has given any log.
    retained_from: Offset,
    /// The latest epoch that began without word from every replica, one of which may still think that it leads.
    unsure_since: Option<LeaderEpoch>,
    /// The faults went beyond the bounds and cost a record. Nothing more is promised of this run's records.
    forfeited: bool,
}

impl Ledger {
    /// The leader's high watermark has moved up to `to`. What lies below `from` has been checked.
    pub(crate) fn commit(
        &mut self,
        log: &Log,
        partition: &Partition,
        settings: ReplicaSettings,
        from: Offset,
        to: Offset,
    ) {
        let epoch = partition.leader_epoch;
        if to > self.end() && Some(epoch) < self.unsure_since {
            self.forfeit();
        }
        self.shown.insert(epoch, to);
        if self.forfeited {
            return;
        }
        let known = to.min(self.end());
        if Some(epoch) < self.unsure_since && self.agreement(log, from.min(known)) < known {
            return self.forfeit();
        }
        self.check_visible(log, from.min(known), known);
        if known < to {
            for record in &log.read(known)[..(to - known) as usize] {
                self.check_copies(record, partition, settings);
                // Producer state does not reach a replica that starts after the original has been deleted.
                let original = self.offsets.insert(record.write, self.end()).filter(|at| *at >= self.retained_from);
                assert_eq!(original, None, "{record:?} is doubled at {}", self.end());
                self.committed.push((record.clone(), epoch));
            }
        }
    }

    /// Rules 1, 8 and 12: how many machines a record must have reached before it is committed.
    fn check_copies(&self, record: &Record, partition: &Partition, settings: ReplicaSettings) {
        let &Partition { ref isr, ref replicas, leader_epoch: epoch, .. } = partition;
        let (minimum_isr, write_caching) =
            (partition.minimum_isr(settings.min_insync_replicas), settings.write_caching);
        let (held_by, synced_by) = (record.held_by.borrow(), record.synced_by.borrow());
        assert!(isr.len() >= minimum_isr, "{record:?} is committed below the minimum: {partition:?}");
        for node in isr {
            assert!(held_by.iter().any(|log| log.0 == *node), "{record:?} is committed without node {node}");
            assert!(self.reached[node] >= Some(epoch), "{record:?} is committed before node {node} reached its epoch");
            if !write_caching || (isr.len() == 1 && replicas.len() > 1) {
                assert!(synced_by.contains(node), "{record:?} is committed before node {node} synced it");
            }
        }
    }

    /// Below a high watermark, every replica shows what was committed and nothing else.
    pub(crate) fn check_visible(&self, log: &Log, from: Offset, high_watermark: Offset) {
        let agreed = self.agreement(log, from);
        assert!(self.forfeited || agreed >= high_watermark, "{log:?} shows a record at {agreed} that is not committed");
    }

    /// Rules 5 to 7: a replica that may be given the lead unasked holds all that is committed.
    pub(crate) fn check_complete(&self, log: &Log) {
        let complete = self.forfeited || self.is_complete(log);
        assert!(complete, "{log:?} is trusted, and lacks some of the {} committed records", self.end());
    }

    /// Rule 7: were a recovery held now, no log that lacks a committed record would beat that of the leader.
    pub(crate) fn check_rank(&self, leader: &Log, high_watermark: Offset, other: &Log) {
        if !self.forfeited && high_watermark == self.end() && !self.is_complete(other) {
            assert!(other.reach() < leader.reach(), "{other:?} lacks a committed record, and outranks {leader:?}");
        }
    }

    pub(crate) fn check_acknowledged(&self, write: Write, offset: Offset) {
        let found = self.committed.get(offset.0 as usize).map(|(record, _)| record.write);
        assert!(self.forfeited || found == Some(write), "{write:?} is acknowledged at {offset}, which holds {found:?}");
    }

    /// Rule 3: no leader gives a lower latest offset than an earlier one has shown.
    pub(crate) fn check_latest_offset(&self, epoch: LeaderEpoch, latest: Offset) {
        let earlier = self.shown.range(..epoch).map(|(_, shown)| *shown).max();
        assert!(self.forfeited || earlier <= Some(latest), "the latest offset went from {earlier:?} back to {latest}");
    }

    /// Rule 4: a log is cut below its high watermark only after a loss that the faults excuse.
    pub(crate) fn check_loss_is_excused(&self, log: &Log, to: Offset) {
        assert!(self.forfeited, "{log:?} is cut to {to}, below its high watermark");
    }

    /// A state machine is made only once for an epoch, so not even the same node may lead it twice.
    pub(crate) fn begin_lead(&mut self, node: NodeId, epoch: LeaderEpoch) {
        assert_eq!(self.leaders.insert(epoch, node), None, "node {node} is the second leader of epoch {epoch}");
        self.count("leaders");
    }

    pub(crate) fn note_reach(&mut self, log: &Log) {
        let reached = self.reached.entry(log.id.0).or_default();
        *reached = log.position().reached_epoch.max(*reached);
    }

    pub(crate) fn note_retention(&mut self, start: Offset) {
        self.retained_from = self.retained_from.max(start);
    }

    pub(crate) fn note_unsure(&mut self, epoch: LeaderEpoch) {
        self.unsure_since = Some(epoch);
    }

    pub(crate) fn forfeit(&mut self) {
        self.forfeited = true;
        self.tally.insert("runs with a loss outside the bounds", 1);
    }

    pub(crate) fn is_forfeited(&self) -> bool {
        self.forfeited
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// The first committed record that `log` lacks: its offset, and the epoch that committed it.
    pub(crate) fn first_missing(&self, log: &Log) -> Option<(Offset, LeaderEpoch)> {
        let offset = self.agreement(log, Offset(0));
        self.committed.get(offset.0 as usize).map(|(_, epoch)| (offset, *epoch))
    }

    /// Whether the log has ever held all that is committed, though it may have lost some since.
    pub(crate) fn was_complete(&self, log: &Log) -> bool {
        log.start() >= self.end()
            || self.committed.last().is_none_or(|(last, _)| last.held_by.borrow().contains(&log.id))
    }

    /// Where `log`, read from `from`, stops being what was committed.
    pub(crate) fn agreement(&self, log: &Log, from: Offset) -> Offset {
        let from = from.max(log.start());
        let committed = self.committed.iter().skip(from.0 as usize);
        let same = log.read(from).iter().zip(committed).take_while(|(held, (record, _))| Rc::ptr_eq(held, record));
        (from + same.count() as i64).min(self.end())
    }

    /// The last record speaks for the rest, which `check_visible` sees once a high watermark passes them.
    fn is_complete(&self, log: &Log) -> bool {
        self.agreement(log, log.end().min(self.end() - 1)) == self.end()
    }

    fn end(&self) -> Offset {
        Offset(self.committed.len() as i64)
    }
}
