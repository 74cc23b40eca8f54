//! Taking leads from nodes that are alive and cannot serve (rule 17).
//!
//! No node is fenced for being sick. Each partition is judged by itself, and keeps its leader unless another replica
//! holds everything committed and can do better.

use raftsman_ids::NodeId;

use super::{Draft, Operation, Refusal, Transition};
use crate::health::{ClusterHealth, Severity, Sickness};

/// Every leader that cannot serve gives way to a replica that can.
#[derive(Debug)]
pub struct GiveWay {
    reason: String,
}

impl GiveWay {
    pub fn new(health: &ClusterHealth) -> Self {
        let sick = health.sick_nodes().into_iter().map(|(node, sickness)| format!("node {node} {sickness}"));
        let reason = sick.reduce(|first, second| format!("{first}, and {second}"));
        Self { reason: reason.unwrap_or_else(|| "followers cannot reach their leader".to_owned()) }
    }
}

impl Operation for GiveWay {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let health = draft.facts.health;
        draft.edit_where(
            |_, partition| {
                partition.replicas.len() > 1 && partition.leader.is_some_and(|leader| health.has_complaint(leader))
            },
            |partition| _ = partition.give_way(Severity::Grave),
        );
        Ok(())
    }

    fn reason(&self) -> String {
        self.reason.clone()
    }
}

impl Transition<'_> {
    /// Replaces a leader that is sick to this degree, if that helps. Returns whether it did.
    pub(super) fn give_way(&mut self, degree: Severity) -> bool {
        let Some(leader) = self.leader else { return false };
        let Some(sickness) = self.sickness_as_leader(leader, degree) else { return false };
        let relieves = |node: &NodeId| *node != leader && self.can_relieve(*node, sickness);
        let first_of = |among: &[NodeId]| self.replicas.iter().copied().find(|n| among.contains(n) && relieves(n));
        // A replica that lags lacks what the leader took with `acks=1`, so it is better off catching up first, if it can.
        let blocks_followers = sickness.hangs_requests() || sickness == Sickness::Unreachable;
        if let Some(successor) = first_of(&self.isr).filter(|_| blocks_followers || degree == Severity::Grave) {
            let can_follow = !sickness.hangs_requests() && !self.health().is_cut(leader, successor, Severity::Slight);
            self.set_leader(Some(successor));
            self.leave_isr(if can_follow { &[] } else { std::slice::from_ref(&leader) });
        } else if let Some(successor) = first_of(&self.elr).filter(|_| blocks_followers) {
            self.set_isr(vec![successor]);
            self.set_leader(Some(successor));
        }
        self.leader != Some(leader)
    }

    /// What would keep `node` from serving as this partition's leader.
    pub(super) fn sickness_as_leader(&self, node: NodeId, degree: Severity) -> Option<Sickness> {
        let health = self.health();
        // Whether a node can be reached is judged by this partition's own followers.
        let own = health.symptoms_of(node, degree).filter(|sickness| *sickness != Sickness::Unreachable);
        let is_cut_off = self.replicas.iter().any(|follower| health.is_cut(*follower, node, degree))
            && !self.has_enough_followers(node, degree);
        own.chain(is_cut_off.then_some(Sickness::Unreachable)).min()
    }

    fn can_relieve(&self, node: NodeId, sickness: Sickness) -> bool {
        let is_free_of_it = match sickness {
            Sickness::Unreachable => self.has_enough_followers(node, Severity::Slight),
            _ => self.health().is_free_of(node, sickness),
        };
        is_free_of_it && self.can_lead(node) && self.sickness_as_leader(node, Severity::Grave).is_none()
    }

    /// Whether any replica could copy from `leader`, and as many as the minimum ISR needs.
    fn has_enough_followers(&self, leader: NodeId, cut_from: Severity) -> bool {
        let health = self.health();
        let can_copy = |node: &&NodeId| {
            self.can_lead(**node)
                && !health.is_cut(**node, leader, cut_from)
                && !health.symptoms_of(**node, Severity::Grave).any(Sickness::stops_copying)
        };
        let followers = self.replicas.iter().filter(|node| **node != leader).filter(can_copy).count();
        followers > 0 && followers + 1 >= self.minimum_isr()
    }

    pub(super) fn health(&self) -> &ClusterHealth {
        self.draft().facts.health
    }
}
