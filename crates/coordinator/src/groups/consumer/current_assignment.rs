//! Reconciliation: how a member's current assignment moves towards its target assignment.

use std::collections::BTreeMap;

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
    /// For each partition that is assigned or being revoked, the epoch since which the member has had it (KIP-1251).
    pub(super) assignment_epochs: BTreeMap<PartitionId, i32>,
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
    assignment_epochs: BTreeMap::new(),
    is_starting: false,
};

impl CurrentAssignment {
    /// The assignment of a member that comes from a classic group.
    pub(super) fn of_classic_member(generation: i32, assigned: Partitions, revoking: Partitions) -> Self {
        Self {
            epoch: generation,
            previous_epoch: generation,
            state: if revoking.is_empty() { MemberState::Stable } else { MemberState::UnrevokedPartitions },
            assignment_epochs: assigned.iter().chain(&revoking).map(|partition| (*partition, generation)).collect(),
            assigned,
            revoking,
            is_starting: false,
        }
    }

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
            let (state, assignment_epochs) = (MemberState::UnrevokedPartitions, self.epochs_of(self.assigned.iter()));
            return Some(Self { state, assigned, revoking: surplus, assignment_epochs, ..*self });
        }
        let assigned: Partitions = target.iter().copied().filter(is_free).collect();
        let mut assignment_epochs = self.epochs_of(assigned.intersection(&self.assigned));
        assignment_epochs.extend(assigned.difference(&self.assigned).map(|gained| (*gained, target_epoch)));
        let next = Self {
            epoch: target_epoch,
            previous_epoch: if self.epoch == target_epoch { self.previous_epoch } else { self.epoch },
            state: if assigned.len() == target.len() { MemberState::Stable } else { MemberState::UnreleasedPartitions },
            assigned,
            revoking: Partitions::new(),
            assignment_epochs,
            is_starting: self.is_starting,
        };
        (next != *self).then_some(next)
    }

    /// The assignment kept for a static member that has left for a while. What it was revoking is free, unless it
    /// `may_be_reading` still.
    pub(super) fn after_static_leave(&self, may_be_reading: bool) -> Self {
        let revoking = if may_be_reading { self.revoking.clone() } else { Partitions::new() };
        let assignment_epochs = self.epochs_of(self.assigned.iter().chain(&revoking));
        Self {
            epoch: LEAVING_STATIC,
            assigned: self.assigned.clone(),
            revoking,
            assignment_epochs,
            ..UNASSIGNED.clone()
        }
    }

    /// The assignment of a member that has been removed and may not know it yet: all its partitions await revocation.
    pub(super) fn after_leaving(&self) -> Self {
        let (revoking, assignment_epochs) = (self.partitions().copied().collect(), self.assignment_epochs.clone());
        Self {
            epoch: LEAVING,
            state: MemberState::UnrevokedPartitions,
            revoking,
            assignment_epochs,
            ..UNASSIGNED.clone()
        }
    }

    fn epochs_of<'a>(&self, held: impl Iterator<Item = &'a PartitionId>) -> BTreeMap<PartitionId, i32> {
        held.map(|partition| (*partition, self.assignment_epochs[partition])).collect()
    }

    /// Whether the member has had a partition from `epoch` until now.
    pub(super) fn has_owned_since(&self, partition: &PartitionId, epoch: i32) -> bool {
        self.assignment_epochs.get(partition).is_some_and(|assigned_in| *assigned_in <= epoch)
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.state == MemberState::Stable
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }
}
