//! One member's way from the partitions that it has to those that it should have.

use raftsman_ids::PartitionId;

use super::Partitions;
use super::messages::{AWAY, JOINING, LEAVING};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub(super) epoch: i32,
    /// Still good for a heartbeat, in case the reply with the new one was lost.
    pub(super) previous_epoch: i32,
    pub(super) progress: Progress,
    pub(super) assigned: Partitions,
    /// It has been told to give these up, and has not yet said that it has.
    pub(super) revoking: Partitions,
    /// Since it joined it has only ever said, in full, that it owns nothing. librdkafka does so while it looks up the
    /// topics of its first assignment, which it then takes up all the same.
    pub(super) is_starting: bool,
}

/// The numbers are those in Kafka's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Settled = 0,
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

pub(super) static NOTHING: Holding = Holding {
    epoch: JOINING,
    previous_epoch: JOINING,
    progress: Progress::Settled,
    assigned: Partitions::new(),
    revoking: Partitions::new(),
    is_starting: false,
};

impl Holding {
    /// The next step, if there is one to take. `owned` is what the member says that it has, if it says.
    ///
    /// It gains nothing, and stays in its epoch, until it has given up its surplus. So it can commit what it gives up.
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
            return Some(Self { progress: Progress::Revoking, assigned, revoking: surplus, ..*self });
        }
        let assigned: Partitions = target.iter().copied().filter(is_free).collect();
        let next = Self {
            epoch: target_epoch,
            previous_epoch: if self.epoch == target_epoch { self.previous_epoch } else { self.epoch },
            progress: if assigned.len() == target.len() { Progress::Settled } else { Progress::Waiting },
            assigned,
            revoking: Partitions::new(),
            is_starting: self.is_starting,
        };
        (next != *self).then_some(next)
    }

    /// A static member that has stopped reads nothing, so what it was giving up is free. The rest is kept for it.
    pub(super) fn while_away(&self) -> Self {
        Self { epoch: AWAY, assigned: self.assigned.clone(), ..NOTHING.clone() }
    }

    /// For a member that is out of the group, and may not know it yet.
    pub(super) fn after_leaving(&self) -> Self {
        let revoking = self.partitions().copied().collect();
        Self { epoch: LEAVING, progress: Progress::Revoking, revoking, ..NOTHING.clone() }
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.progress == Progress::Settled
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }
}
