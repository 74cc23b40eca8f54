//! A consumer group's side of a change of protocol: taking over a classic group's members, and handing them back.

use std::sync::Arc;

use super::classic_members::existing;
use super::current_assignment::CurrentAssignment;
use super::{ConsumerGroup, ConsumerGroupRecord, GroupEpoch, Member, Partitions};
use crate::groups::classic_member::{ClassicMember, MemberInfo, MigratingGroup};
use crate::groups::context::Context;
use crate::groups::{GroupError, GroupRefusal, GroupState, RebalanceCause, consumer_protocol};

/// An assignor that reads no user data from assignments. librdkafka's leader copies each subscription's there.
const COOPERATIVE_STICKY: &str = "cooperative-sticky";

impl ConsumerGroup {
    /// Makes and writes a consumer group from a classic group's members. A refusal may have written some records.
    ///
    /// A cooperative member may still be reading what its last assignment took away. It reported those partitions when
    /// it joined, so they stay with it until it joins again without them.
    pub(crate) fn from_migrating(ctx: &mut Context, from: MigratingGroup) -> Result<Self, GroupRefusal> {
        if from.members.len() > ctx.config.consumer.max_group_size {
            return Err(cannot_upgrade("it has more than group.consumer.max.size members"));
        }
        let mut group = Self::default();
        let epoch = GroupEpoch { number: from.generation, began: Some(ctx.now.wall) };
        group.write(ctx, ConsumerGroupRecord::GroupEpoch(Some(epoch)));
        group.write(ctx, ConsumerGroupRecord::TargetEpoch(Some(from.generation)));

        // Each partition gets one owner, whatever the leader assigned and the members claim. An assignment comes first.
        let (mut taken, mut shares) = (Partitions::new(), Vec::new());
        for (classic, generation) in from.members {
            let (id, mut assigned) = (classic.info.id.clone(), assigned_to(&classic, ctx)?);
            assigned.retain(|partition| taken.insert(*partition));
            let (member, owned) = Member::from_classic(classic, ctx.image)
                .map_err(|_| cannot_upgrade("a member's subscription is malformed"))?;
            let record = ConsumerGroupRecord::Member(id.clone(), Some(member));
            if !ctx.fits_a_batch(&record.encode(ctx.group)) {
                return Err(cannot_upgrade("a member's subscription does not fit in one record batch"));
            }
            group.write(ctx, record);
            shares.push((id, generation, assigned, owned));
        }
        for (id, generation, assigned, mut revoking) in shares {
            revoking.retain(|partition| taken.insert(*partition));
            group.write(ctx, ConsumerGroupRecord::TargetAssignment(id.clone(), Some(assigned.clone())));
            let current = CurrentAssignment::of_classic_member(generation, assigned, revoking);
            group.write(ctx, ConsumerGroupRecord::CurrentAssignment(id.clone(), Some(current)));
            group.renew_session(ctx, &id);
            group.schedule_revocation_timeout(ctx, &id);
        }
        if ctx.config.consumer.has_acls {
            group.assume_access(ctx.image);
        }
        if from.is_stable {
            group.pending_review = Some(RebalanceCause::ChangedProtocol);
        } else {
            group.begin_rebalance(ctx, RebalanceCause::ChangedProtocol);
        }
        Ok(group)
    }

    /// The members for a classic group, if every one uses that protocol and no former member may still be reading.
    pub(crate) fn to_migrating(&self, ctx: &Context) -> Option<MigratingGroup> {
        let size = self.members.len();
        if self.classic_support.members() < size || size > ctx.config.max_group_size || self.awaits_former_members() {
            return None;
        }
        let to_classic = |(id, member): (&Arc<str>, &Member)| {
            let (classic, current) = (member.classic.as_ref()?, self.current_assignment(id));
            let info = MemberInfo {
                id: id.clone(),
                instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                rebalance_timeout: member.rebalance_timeout,
                session_timeout: classic.session_timeout,
            };
            let assignment = consumer_protocol::assignment_of(current.partitions(), ctx.image);
            Some((ClassicMember { info, protocols: classic.protocols.clone(), assignment }, current.epoch))
        };
        let members: Vec<_> = self.members.iter().map(to_classic).collect::<Option<_>>()?;
        // Each member was told that the group uses its own first protocol, and may yet name that in a SyncGroup.
        let protocol = &members.first()?.0.protocols[0].0;
        let agree = members.iter().all(|(member, _)| member.protocols[0].0 == *protocol);
        let is_stable = agree && self.state() == GroupState::Stable && self.pending_review.is_none();
        Some(MigratingGroup { generation: self.target_epoch(), is_stable, members })
    }

    /// Whether a member that has been removed, and may not know it yet, still holds partitions.
    pub(crate) fn awaits_former_members(&self) -> bool {
        self.current_assignments.keys().any(|id| !self.members.contains_key(id))
    }
}

/// The partitions that a classic group's leader last gave a member.
fn assigned_to(member: &ClassicMember, ctx: &Context) -> Result<Partitions, GroupRefusal> {
    if member.assignment.is_empty() {
        return Ok(Partitions::new());
    }
    let embedded = consumer_protocol::decode_assignment(&member.assignment)
        .map_err(|_| cannot_upgrade("a member's assignment is malformed"))?;
    if !embedded.user_data.is_empty() && !member.protocols.iter().any(|(name, _)| **name == *COOPERATIVE_STICKY) {
        return Err(cannot_upgrade("its assignor sends user data, which would be lost; change to a built-in assignor"));
    }
    Ok(existing(&embedded.partitions, ctx.image))
}

/// The refusal of a member with `group.protocol=consumer` by a classic group, with Kafka's code.
pub(crate) fn cannot_upgrade(reason: &str) -> GroupRefusal {
    GroupError::GroupIdNotFound.because(format!("the classic group cannot become a consumer group: {reason}"))
}
