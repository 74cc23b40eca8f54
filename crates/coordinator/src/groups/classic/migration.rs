//! A classic group's side of a change of protocol: handing its members over, and taking them back.

use std::sync::Arc;

use super::{ClassicGroup, Phase};
use crate::groups::classic_member::{ClassicMember, MigratingGroup};
use crate::groups::context::Context;
use crate::groups::{GroupError, RebalanceCause, consumer_protocol};

impl ClassicGroup {
    pub(crate) fn to_migrating(&self) -> MigratingGroup {
        let with_generation = |member: &ClassicMember| (member.clone(), self.generation_of(&member.info.id));
        MigratingGroup {
            generation: self.generation,
            is_stable: matches!(self.phase, Phase::Stable),
            members: self.members.iter().map(with_generation).collect(),
        }
    }

    /// Tells the members that wait for a rebalance to join again, since the group has become a consumer group.
    pub(crate) fn fail_all_waiting(&mut self, ctx: &mut Context) {
        for id in self.waiting.keys().cloned().collect::<Vec<_>>() {
            self.fail_waiting(ctx, &id, GroupError::RebalanceInProgress);
        }
    }

    /// Makes and stores a classic group from a consumer group's members. Returns `None` if they do not fit in a batch.
    ///
    /// With a `leader`, the group goes on with the assignments that it has. With none it rebalances, and so does a new
    /// coordinator that finds no leader in the record.
    pub(crate) fn from_migrating(ctx: &mut Context, from: MigratingGroup, leader: Option<Arc<str>>) -> Option<Self> {
        let protocol_type = consumer_protocol::TYPE.into();
        let mut group = Self { generation: from.generation, protocol_type, leader, ..Self::default() };
        for (member, generation) in from.members {
            if generation != from.generation {
                group.lagging.insert(member.info.id.clone(), generation);
            }
            group.members.insert(member);
        }
        group.protocol = group.members.select_protocol();
        group.store(ctx, |member| member.assignment.clone()).then(|| {
            group.resume(ctx);
            group
        })
    }

    pub(super) fn rebalance_if_leaderless(&mut self, ctx: &mut Context) {
        if self.leader.is_none() && !self.members.is_empty() {
            self.begin_rebalance(ctx, RebalanceCause::ChangedProtocol);
        }
    }

    /// The generation that a member's requests must carry.
    pub(super) fn generation_of(&self, id: &str) -> i32 {
        self.lagging.get(id).copied().unwrap_or(self.generation)
    }
}
