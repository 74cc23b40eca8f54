//! Judges the nodes by what their heartbeats report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftsman_ids::{IncarnationId, NodeId};
use raftsman_metadata::{Image, Node};

use super::{ClusterHealth, Condition, DiskRoom, HealthTimeouts, Severity, Sickness, StallTimer};

/// A node stays sick for this long after its last grave symptom, so that one at the limit is not given work back.
const RECOVERY_TIME: Duration = Duration::from_secs(3);
/// A disk is full for this long before that is grave. The followers copy meanwhile what the leader took with `acks=1`.
const FULL_DISK_TIMEOUT: Duration = Duration::from_secs(1);
/// The most syncs that a node makes to store one Raft entry, with room to spare. A slow disk is allowed that many.
const SYNCS_FOR_AN_ENTRY: u32 = 8;

/// One voter's memory of the nodes' conditions. Its times are those of [`Liveness`](crate::liveness::Liveness), which
/// leave out any that the voter stood still.
pub struct HealthTracker {
    timeouts: HealthTimeouts,
    records: BTreeMap<IncarnationId, Record>,
}

#[derive(Default)]
struct Record {
    condition: Condition,
    /// Since when the node's heartbeats have arrived without a break.
    heard_since: Duration,
    logging: StallTimer,
    applying: StallTimer,
    full: StallTimer,
    slow_disk: StallTimer,
    grave_until: BTreeMap<Sickness, Duration>,
}

impl HealthTracker {
    pub fn new(timeouts: HealthTimeouts) -> Self {
        Self { timeouts, records: BTreeMap::new() }
    }

    pub fn handle_heartbeat(&mut self, now: Duration, process: IncarnationId, condition: Condition) {
        let record = self.records.entry(process).or_insert_with(|| Record { heard_since: now, ..Record::default() });
        record.condition = condition;
    }

    /// Judges every active node that sends heartbeats. The others are dead or stopping, which is not this module's affair.
    pub fn review(&mut self, now: Duration, image: &Image, heartbeating: &BTreeSet<IncarnationId>) -> ClusterHealth {
        self.records.retain(|process, _| heartbeating.contains(process));
        let is_judged = |node: &&Node| node.is_active() && self.records.contains_key(&node.incarnation);
        let nodes: Vec<&Node> = image.nodes().filter(is_judged).collect();
        let mut health = ClusterHealth { cuts: self.cuts(now, &nodes), ..ClusterHealth::default() };
        for node in &nodes {
            let unreachable = (Sickness::Unreachable, isolation(&health, node, &nodes));
            let record = self.records.get_mut(&node.incarnation).expect("only nodes with a record are judged");
            for (sickness, severity) in record.symptoms(now, image.version(), self.timeouts).chain([unreachable]) {
                let severity = record.prolong(now, sickness, severity);
                health.symptoms.extend(severity.map(|severity| ((node.id, sickness), severity)));
            }
        }
        health
    }

    fn cuts(&self, now: Duration, nodes: &[&Node]) -> BTreeMap<(NodeId, NodeId), Severity> {
        let mut cuts = BTreeMap::new();
        for caller in nodes {
            let record = &self.records[&caller.incarnation];
            for (callee, silence) in &record.condition.unanswered {
                let Some(callee) = nodes.iter().find(|node| node.id == *callee) else { continue };
                // Calls that failed while either node was down say nothing of the link.
                let both_up = now.saturating_sub(record.heard_since.max(self.records[&callee.incarnation].heard_since));
                let severity = Severity::of(both_up.min(*silence), self.timeouts.link);
                cuts.extend(severity.map(|severity| ((caller.id, callee.id), severity)));
            }
        }
        cuts
    }
}

/// How badly a broker is cut off from all the other brokers.
fn isolation(health: &ClusterHealth, node: &Node, nodes: &[&Node]) -> Option<Severity> {
    let others = nodes.iter().filter(|other| node.roles.broker && other.roles.broker && other.id != node.id);
    // `None` is the least.
    others.map(|other| health.cuts.get(&(other.id, node.id)).copied()).min()?
}

impl Record {
    fn symptoms(
        &mut self,
        now: Duration,
        latest_version: u64,
        timeouts: HealthTimeouts,
    ) -> impl Iterator<Item = (Sickness, Option<Severity>)> + use<> {
        let Condition { logged_version, applied_version, disk_wait, disk_room, .. } = self.condition;
        let unlogged = self.logging.observe(now, logged_version, logged_version < latest_version);
        let unapplied = self.applying.observe(now, applied_version, applied_version < latest_version);
        let to_log = timeouts.disk.saturating_add(disk_wait.saturating_mul(SYNCS_FOR_AN_ENTRY));
        let behind = Severity::of(unlogged, to_log).max(Severity::of(unapplied, timeouts.apply));
        let full = match self.full.observe(now, 0, disk_room == DiskRoom::Full) >= FULL_DISK_TIMEOUT {
            true => Some(Severity::Grave),
            false => (disk_room != DiskRoom::Ample).then_some(Severity::Slight),
        };
        let [(_, disk), stalled] = self.condition.delays(timeouts);
        // A disk that stays just short of the limit would otherwise hold up every commit for good.
        let is_lasting = self.slow_disk.observe(now, 0, disk.is_some()) >= 2 * timeouts.disk;
        let disk = disk.max(is_lasting.then_some(Severity::Grave));
        [(Sickness::DiskHung, disk), stalled, (Sickness::Behind, behind), (Sickness::DiskFull, full)].into_iter()
    }

    /// Keeps a symptom grave for [`RECOVERY_TIME`] after it last was.
    fn prolong(&mut self, now: Duration, sickness: Sickness, severity: Option<Severity>) -> Option<Severity> {
        if severity == Some(Severity::Grave) {
            self.grave_until.insert(sickness, now + RECOVERY_TIME);
        }
        severity.max(self.grave_until.get(&sickness).filter(|until| now < **until).map(|_| Severity::Grave))
    }
}
