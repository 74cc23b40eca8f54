//! Reconciliation: how a member's current assignment moves towards its target assignment.

use raftsman_ids::PartitionId;

use super::Partitions;
use super::messages::{JOINING, LEAVING, LEAVING_STATIC};

/// The partitions that a member owns now: Kafka's `ConsumerGroupCurrentMemberAssignmentValue`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CurrentAssignment {
    pub(super) epoch: i32,
    /// The epoch before. A heartbeat may still use it, in case the response with the new one was lost.
    pub(super) previous_epoch: i32,
    pub(super) state: MemberState,
    pub(super) assigned: Partitions,
    /// The partitions that the member was told to revoke, and has not yet reported as revoked.
    pub(super) revoking: Partitions,
    /// Whether the member has only ever sent full heartbeats that own nothing. librdkafka does so while it looks up the
    /// topics of its first assignment, which it then takes up all the same.
    pub(super) is_starting: bool,
}

/// Kafka's `MemberState`, with the codes of its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemberState {
    Stable = 0,
    /// The member must revoke partitions before it moves to the next epoch.
    UnrevokedPartitions = 1,
    /// Other members still own part of this member's target assignment.
    UnreleasedPartitions = 2,
}

pub(super) static UNASSIGNED: CurrentAssignment = CurrentAssignment {
    epoch: JOINING,
    previous_epoch: JOINING,
    state: MemberState::Stable,
    assigned: Partitions::new(),
    revoking: Partitions::new(),
    is_starting: false,
};

impl CurrentAssignment {
    /// The member's next assignment, or `None` if it cannot move yet. `owned` is what its heartbeat reports, if
    /// anything.
    ///
    /// A member gains nothing, and stays in its epoch, until it has revoked what is not in its target. So it can still
    /// commit offsets for the partitions that it revokes.
    pub(super) fn towards(
        &self,
        target: &Partitions,
        target_epoch: i32,
        owned: Option<&Partitions>,
        is_free: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let may_own = |some: &Partitions| !some.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(some));
        if self.has_reached(target_epoch) || may_own(&self.revoking) {
            return None;
        }
        let surplus = &self.assigned - target;
        if may_own(&surplus) {
            let assigned = &self.assigned & target;
            return Some(Self { state: MemberState::UnrevokedPartitions, assigned, revoking: surplus, ..*self });
        }
        let assigned: Partitions = target.iter().copied().filter(is_free).collect();
        let next = Self {
            epoch: target_epoch,
            previous_epoch: if self.epoch == target_epoch { self.previous_epoch } else { self.epoch },
            state: if assigned.len() == target.len() { MemberState::Stable } else { MemberState::UnreleasedPartitions },
            assigned,
            revoking: Partitions::new(),
            is_starting: self.is_starting,
        };
        (next != *self).then_some(next)
    }

    /// The assignment kept for a static member that has left for a while. It reads nothing, so what it was revoking is
    /// free.
    pub(super) fn after_static_leave(&self) -> Self {
        Self { epoch: LEAVING_STATIC, assigned: self.assigned.clone(), ..UNASSIGNED.clone() }
    }

    /// The assignment of a member that has been removed and may not know it yet: all its partitions await revocation.
    pub(super) fn after_leaving(&self) -> Self {
        let revoking = self.partitions().copied().collect();
        Self { epoch: LEAVING, state: MemberState::UnrevokedPartitions, revoking, ..UNASSIGNED.clone() }
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.state == MemberState::Stable
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }
}
