//! The machine as a follower: what it fetches, and what it makes of what the leader sends.

use raftsman_ids::{LeaderEpoch, NodeId, Offset};

use super::{ReplicaMachine, Role};
use crate::divergence::DivergingEpoch;
use crate::follower::Truncation;
use crate::log_view::{EpochStart, LogPosition, LogView};

/// What a follower's fetch says about one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub leader_epoch: LeaderEpoch,
    pub position: LogPosition,
    /// How much of the log is on disk, along with the start of the leader's epoch.
    pub synced_end: Option<Offset>,
    pub log_start: Offset,
}

impl<W> ReplicaMachine<W> {
    /// The leader that this replica follows, if it follows one.
    pub fn followed_leader(&self) -> Option<NodeId> {
        if let Role::Follower(follower) = &self.role { Some(follower.leader()) } else { None }
    }

    /// What to ask the leader for next. `None` unless this replica follows.
    pub fn fetch_position(&self, log: &impl LogView) -> Option<FetchPosition> {
        let Role::Follower(follower) = &self.role else { return None };
        let (position, log_start) = (log.position(), log.start());
        Some(FetchPosition { leader_epoch: follower.epoch(), position, synced_end: follower.synced_end(), log_start })
    }

    /// Whether the controller counts this replica in the ISR.
    pub fn is_in_sync(&self) -> bool {
        self.partition.isr.contains(&self.config.node)
    }

    /// The bytes a second at which this follower may fetch, if that is limited.
    pub fn fetch_throttle(&self) -> Option<u64> {
        self.throttle_of(self.config.node, self.settings.follower_throttle)
    }

    /// Whether what was sent for a fetch from `asked` still applies. The role or the log may have changed meanwhile.
    pub fn is_at(&self, log: &impl LogView, asked: FetchPosition) -> bool {
        self.fetch_position(log)
            .is_some_and(|at| (at.leader_epoch, at.position) == (asked.leader_epoch, asked.position))
    }

    /// The leader has accepted the fetch position, and the shell is about to append the records that it sent.
    pub fn handle_call_for_syncs(&mut self, leader_awaits_syncs: bool) {
        self.leader_awaits_syncs = leader_awaits_syncs;
        self.start_ticking();
    }

    /// The records of a piece are in the log. Returns the start of the leader's epoch, if they reached it.
    #[must_use = "the log must record the start of the epoch"]
    pub fn handle_copied(
        &mut self,
        log: &impl LogView,
        leader_high_watermark: Offset,
        epoch_start: Option<Offset>,
    ) -> Option<EpochStart> {
        let Role::Follower(follower) = &mut self.role else { return None };
        let reached = follower.handle_copied(log, leader_high_watermark, epoch_start);
        self.settle();
        reached
    }

    /// Where a follower must move its log start to, if anywhere, now that the leader's is `leader_start` (rule 16).
    pub fn log_start_to_take(&self, log: &impl LogView, leader_start: Offset) -> Option<Offset> {
        Some(leader_start.min(self.high_watermark)).filter(|start| *start > log.start())
    }

    /// The leader has answered a fetch from `asked` with a diverging epoch (rule 4). Returns `None` if that no longer
    /// applies.
    #[must_use = "the log must be truncated, and `handle_truncated` called"]
    pub fn handle_divergence(
        &mut self,
        log: &impl LogView,
        asked: FetchPosition,
        diverging: DivergingEpoch,
    ) -> Option<Truncation> {
        let (true, Role::Follower(follower)) = (self.is_at(log, asked), &mut self.role) else { return None };
        Some(follower.handle_divergence(log, diverging))
    }

    /// Whether the log must be emptied and begin again at `leader_start`, after a fetch from `asked` was out of range.
    pub fn must_restart_at(&self, log: &impl LogView, asked: FetchPosition, leader_start: Offset) -> bool {
        self.is_at(log, asked) && leader_start > asked.position.end
    }

    /// The follower's log has been truncated or emptied.
    pub fn handle_truncated(&mut self, log: &impl LogView) {
        if let Role::Follower(follower) = &mut self.role {
            follower.handle_truncated(log);
            self.settle();
        }
    }

    /// The follower may have missed a deletion (rule 15). Returns whether it may empty its log now. It may not while
    /// the controller could elect it, and [`Self::take_withdrawal`] then says so.
    pub fn handle_missed_deletion(&mut self) -> bool {
        self.must_withdraw |= self.is_electable();
        !self.is_electable()
    }

    /// Whether the controller must take the replica out of the ISR and the ELR, so that it can start over. Asking
    /// clears the request.
    pub fn take_withdrawal(&mut self) -> bool {
        std::mem::take(&mut self.must_withdraw) && self.is_electable()
    }

    /// Whether this is a follower that the controller counts on for nothing, so that its log may be emptied.
    pub fn is_withdrawn(&self) -> bool {
        matches!(self.role, Role::Follower(_)) && self.partition.failed.contains(&self.config.node)
    }

    fn is_electable(&self) -> bool {
        self.is_in_sync() || self.partition.elr.contains(&self.config.node)
    }
}
