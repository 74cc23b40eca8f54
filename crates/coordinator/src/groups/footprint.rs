//! What a group takes of the node's two budgets for groups, and whether it may take more.

use crate::groups::Config;

/// What any group takes: its place in the shard's maps, and the first node of its map of topics.
const GROUP_BYTES: usize = 2 << 10;
/// What a group takes once it has had a member: the first node of each of the protocol's maps.
const MEMBERSHIP_BYTES: usize = 5 << 10;
/// What a loaded group may gain besides doubling, so that a small one can take another member or topic.
const LOADED_HEADROOM: usize = 8 << 10;

/// A group's bytes. Members have a budget of their own, so that no amount of stored offsets stops a rebalance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// The group itself, and its offsets.
    pub(crate) offsets: usize,
    pub(crate) members: usize,
}

/// A group's standing with the budgets, as of the end of its last event.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Account {
    pub(crate) charged: Footprint,
    /// What the group may grow to whatever the budgets say.
    assured: Footprint,
    /// Whether the group has members or offsets. An id that was handed out does not make a group established.
    pub(crate) is_established: bool,
}

impl Footprint {
    /// The bytes of a group with no members and no offsets. Listing it copies its id twice.
    pub(crate) fn of_bare_group(id: &str, has_membership: bool) -> usize {
        GROUP_BYTES + 3 * id.len() + if has_membership { MEMBERSHIP_BYTES } else { 0 }
    }
}

impl Account {
    /// Assures a group that has just been loaded of room to go on in, since a failover may bring a node more groups than
    /// its budgets allow.
    pub(crate) fn assure(&mut self) {
        let Footprint { offsets, members } = self.charged;
        self.assured = Footprint { offsets: 2 * offsets + LOADED_HEADROOM, members: 2 * members + LOADED_HEADROOM };
    }

    pub(crate) fn admits_offsets(&self, config: &Config, group: &str, more: usize) -> bool {
        let size = self.charged.offsets + more;
        match self.is_established {
            true => more == 0 || size <= self.assured.offsets || config.offsets_budget.admits_growth_to(size),
            false => config.offsets_budget.admits_newcomer(Footprint::of_bare_group(group, false) + more),
        }
    }

    pub(crate) fn admits_members(&self, config: &Config, group: &str, more: usize) -> bool {
        let size = self.charged.members + more;
        match self.is_established {
            _ if more == 0 || size <= self.assured.members => true,
            true => config.members_budget.admits_growth_to(size),
            false => {
                config.members_budget.admits_newcomer(size) && self.admits_offsets(config, group, MEMBERSHIP_BYTES)
            }
        }
    }
}
