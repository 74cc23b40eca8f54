//! Every choice of a partition's leader, ISR and replicas. The rules are those of `docs/replication.md`.

use std::ops::Deref;

use raftsman_ids::{LeaderEpoch, NodeId};
use raftsman_metadata::{Partition, Reassignment, Topic};

use super::Draft;
use crate::health::Severity;

/// A partition on its way from one epoch to the next. It reads as the partition, as changed so far.
pub(super) struct Transition<'a> {
    draft: &'a Draft<'a>,
    topic: &'a Topic,
    before: &'a Partition,
    next: Partition,
    new_leader_epoch: bool,
    new_partition_epoch: bool,
}

impl<'a> Transition<'a> {
    pub(super) fn new(draft: &'a Draft<'a>, topic: &'a Topic, before: &'a Partition) -> Self {
        Self { draft, topic, before, next: before.clone(), new_leader_epoch: false, new_partition_epoch: false }
    }

    /// Completes a move that is ready and fills a vacant lead. `None` if nothing changed.
    pub(super) fn finish(mut self) -> Option<Partition> {
        self.elect_if_vacant();
        self.complete_move();
        if self.minimum_isr() != self.before.minimum_isr(self.topic.min_insync_replicas) {
            self.clear_elr();
        }
        if self.new_leader_epoch {
            self.next.leader_epoch = self.leader_epoch.next();
        }
        // A promoted or restored topic leaves the mirrored epochs, as does one that is adopted from a mirrored log.
        let is_copying = self.draft.image.is_mirrored(&self.topic.name) || self.topic.restoring_from.is_some();
        if self.leader_epoch.is_mirrored() && !is_copying {
            self.next.leader_epoch = self.leader_epoch.next().promoted();
        }
        self.assert_invariants();
        let changed = self.new_partition_epoch || self.next != *self.before;
        changed.then(|| Partition { epoch: self.before.epoch.next(), ..self.next })
    }

    pub(super) fn topic(&self) -> &Topic {
        self.topic
    }

    pub(super) fn draft(&self) -> &Draft<'_> {
        self.draft
    }

    /// Moves the partition epoch even if nothing else changes, which voids all that was proposed against it.
    pub(super) fn void_proposals(&mut self) {
        self.new_partition_epoch = true;
    }

    /// Sets the ISR, and with it the ELR (rule 6). Whoever leaves an ISR that is then below its minimum holds all that will
    /// be committed until it is restored.
    pub(super) fn set_isr(&mut self, isr: Vec<NodeId>) {
        let old = std::mem::replace(&mut self.next.isr, isr);
        let restored = self.isr.len() >= self.minimum_isr();
        let Partition { isr, elr, last_known_elr, .. } = &mut self.next;
        elr.extend(&old);
        elr.retain(|node| !restored && !isr.contains(node));
        if !isr.is_empty() {
            last_known_elr.clear();
        } else if !old.is_empty() {
            last_known_elr.clone_from(elr);
        }
        if self.leader.is_some_and(|leader| !self.isr.contains(&leader)) {
            self.set_leader(None);
        }
    }

    /// Takes replicas out of the ISR. If no member that would stay is heartbeating, all leave together: were they to go one
    /// by one, the last to be noticed would seem to be the only one that held everything (rule 7).
    pub(super) fn leave_isr(&mut self, gone: &[NodeId]) {
        let staying: Vec<NodeId> = self.isr.iter().copied().filter(|node| !gone.contains(node)).collect();
        if staying.len() < self.isr.len() {
            let anyone_lives = staying.iter().any(|node| self.can_lead(*node));
            self.set_isr(if anyone_lives { staying } else { Vec::new() });
        }
    }

    /// Takes out of the ELR a node that may have lost its unsynced tail (rule 7).
    pub(super) fn distrust(&mut self, node: NodeId) {
        self.next.elr.retain(|member| *member != node);
    }

    /// Forgets all that a node held, since it has another disk or an old copy of its own (rules 7 and 14).
    pub(super) fn revoke_claims(&mut self, node: NodeId) {
        self.distrust(node);
        self.next.last_known_elr.retain(|member| *member != node);
    }

    /// Marks a node's replica as failed, which takes it out of the ISR and the ELR (rule 11).
    pub(super) fn fail(&mut self, node: NodeId) {
        if self.replicas.contains(&node) && !self.failed.contains(&node) {
            self.next.failed.push(node);
            self.leave_isr(&[node]);
            self.distrust(node);
        }
    }

    pub(super) fn readmit(&mut self, node: NodeId) {
        self.next.failed.retain(|failed| *failed != node);
    }

    /// Readmits a failed replica in a new leader epoch, so that the leader forgets what it held before.
    pub(super) fn restore(&mut self, node: NodeId) {
        self.new_leader_epoch |= self.failed.contains(&node);
        self.readmit(node);
    }

    /// Empties the ELR, whose members were complete only while the old minimum held the high watermark still (rule 6).
    pub(super) fn clear_elr(&mut self) {
        self.next.elr.clear();
    }

    pub(super) fn can_lead(&self, node: NodeId) -> bool {
        self.draft.is_live(node) && !self.failed.contains(&node)
    }

    /// Gives the lead to a member of the ISR.
    pub(super) fn set_leader(&mut self, leader: Option<NodeId>) {
        self.new_leader_epoch |= leader != self.leader;
        self.next.leader = leader;
    }

    /// Empties the ISR after `cluster recover`. It may be outdated, so only a comparison of the logs can find a leader.
    pub(super) fn begin_recovery(&mut self) {
        self.set_isr(Vec::new());
        self.clear_elr();
        self.next.recovering = true;
    }

    /// Begins a leader epoch that is later than `used`, which a log or a client may know of though the image does not.
    pub(super) fn begin_epoch_after(&mut self, used: LeaderEpoch) {
        self.next.leader_epoch = self.leader_epoch.max(used);
        self.new_leader_epoch = true;
    }

    /// Gives the lead to a replica from outside the ISR, whose log then defines the partition.
    pub(super) fn start_over_from(&mut self, leader: NodeId) {
        self.set_isr(vec![leader]);
        self.clear_elr();
        self.set_leader(Some(leader));
        self.next.recovering = false;
    }

    /// Gives a vacant lead to the first live replica in the ISR, or else in the ELR (rule 6). A sick one comes
    /// last (rule 17).
    fn elect_if_vacant(&mut self) {
        if self.leader.is_some() {
            return;
        }
        let first_live = |among: &[NodeId]| {
            let live = self.replicas.iter().copied().filter(|node| among.contains(node) && self.can_lead(*node));
            live.min_by_key(|node| self.sickness_as_leader(*node, Severity::Grave).is_some())
        };
        if let Some(leader) = first_live(&self.isr) {
            self.set_leader(Some(leader));
        } else if let Some(leader) = first_live(&self.elr) {
            self.set_isr(vec![leader]);
            self.set_leader(Some(leader));
        }
    }

    /// Starts, replaces or (with the settled replicas as `to`) cancels a move.
    pub(super) fn move_to(&mut self, to: Vec<NodeId>, throttle: Option<u64>) {
        let from = self.settled_replicas().to_vec();
        // What an abandoned move added goes at once, unless it may be needed to keep what is committed.
        let needed =
            |node: &NodeId| [&from, &self.isr, &self.elr, &self.last_known_elr].iter().any(|s| s.contains(node));
        let others = self.replicas.iter().filter(|node| !to.contains(node) && needed(node));
        self.set_replicas(to.iter().chain(others).copied().collect());
        self.next.reassignment = Some(Reassignment { from, to, throttle });
    }

    /// Old replicas leave once the new are in sync, and never so that fewer are in sync than before.
    fn complete_move(&mut self) {
        let Some(Reassignment { from, to, .. }) = self.reassignment.clone() else { return };
        let in_sync =
            |among: &[NodeId]| self.isr.iter().copied().filter(|node| among.contains(node)).collect::<Vec<_>>();
        let isr = in_sync(&to);
        let wanted = in_sync(&from).len().max(self.topic.min_insync_replicas).min(to.len());
        let can_take_over = isr.len() >= wanted && isr.iter().any(|node| self.can_lead(*node));
        if self.adding().all(|node| isr.contains(&node)) && (can_take_over || self.removing().next().is_none()) {
            self.next.reassignment = None;
            self.set_replicas(to);
            self.set_isr(isr);
            self.elect_if_vacant();
        }
    }

    fn set_replicas(&mut self, replicas: Vec<NodeId>) {
        // A dropped replica deletes its log. In a new epoch the leader cannot credit it with that log if it returns.
        self.new_leader_epoch |= self.replicas.iter().any(|node| !replicas.contains(node));
        self.next.failed.retain(|node| replicas.contains(node));
        self.next.replicas = replicas;
    }

    /// Checks the next state of the partition, in test builds only. In a release, a decision that broke one would stop each Raft leader in turn.
    fn assert_invariants(&self) {
        let Partition { leader, replicas, isr, elr, failed, .. } = &self.next;
        debug_assert!(leader.is_none_or(|leader| isr.contains(&leader)), "the leader is not in sync: {:?}", self.next);
        debug_assert!(isr.iter().all(|node| replicas.contains(node)), "the ISR has a stranger: {:?}", self.next);
        debug_assert!(!elr.iter().any(|node| isr.contains(node)), "the ISR and the ELR overlap: {:?}", self.next);
        debug_assert!(
            !isr.iter().chain(elr).any(|node| failed.contains(node)),
            "a failed replica counts: {:?}",
            self.next
        );
    }

    pub(super) fn minimum_isr(&self) -> usize {
        self.next.minimum_isr(self.topic.min_insync_replicas)
    }
}

impl Deref for Transition<'_> {
    type Target = Partition;

    fn deref(&self) -> &Partition {
        &self.next
    }
}
