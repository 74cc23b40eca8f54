//! Members of a consumer group that use the classic protocol, while the group changes over.
//!
//! Such a member's generation is its member epoch. Each JoinGroup reports what it owns and takes it one step towards
//! its target, SyncGroup tells it the result, and a Heartbeat asks it to join again when it can take another step.

use std::sync::Arc;
use std::time::Duration;

use raftsman_ids::PartitionId;
use raftsman_metadata::Image;

use super::current_assignment::MemberState;
use super::{ConsumerGroup, ConsumerGroupRecord, LastHeartbeat, Member, Partitions, Subscription, TopicAuthorizer};
use crate::groups::classic_member::{ClassicMember, PENDING_MEMBER_BYTES, Protocols};
use crate::groups::context::Context;
use crate::groups::description::truncated_reason;
use crate::groups::{
    GroupError, JoinError, JoinRequest, JoinResponse, RequestingMember, SyncRequest, SyncResponse, consumer_protocol,
};
use crate::record::reader::MalformedRecord;

/// What a member has only if it uses the classic protocol: Kafka's `ClassicMemberMetadata`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClassicMetadata {
    pub(super) session_timeout: Duration,
    pub(super) protocols: Protocols,
}

impl ClassicMetadata {
    /// The protocol that the member is told the group uses. No member assigns, so they need not agree.
    pub(super) fn protocol(&self) -> &Arc<str> {
        &self.protocols[0].0
    }
}

impl Member {
    /// Reads a classic member's subscription. Returns the member, and the partitions that it owned when it joined.
    pub(super) fn from_classic(classic: ClassicMember, image: &Image) -> Result<(Self, Partitions), MalformedRecord> {
        let ClassicMember { info, protocols, .. } = classic;
        let embedded = consumer_protocol::decode_subscription(&protocols[0].1)?;
        let (owned, rack) = (existing(&embedded.owned, image), embedded.rack.map(Arc::from));
        let names = embedded.topics.into_iter().map(Arc::from).collect();
        let member = Self {
            instance_id: info.instance_id,
            rack,
            client_id: info.client_id,
            client_host: info.client_host,
            subscription: Subscription { names, pattern: None },
            rebalance_timeout: info.rebalance_timeout,
            assignor: None,
            classic: Some(Box::new(ClassicMetadata { session_timeout: info.session_timeout, protocols })),
        };
        Ok((member, owned))
    }
}

impl ConsumerGroup {
    /// Handles JoinGroup, which waits for no other member. `spare_id` becomes the id of a member that has none.
    pub(crate) fn classic_join(
        &mut self,
        ctx: &mut Context,
        request: &JoinRequest,
        spare_id: Arc<str>,
    ) -> Result<JoinResponse, JoinError> {
        let id = if request.member_id.is_empty() { spare_id } else { request.member_id.into() };
        self.try_classic_join(ctx, request, &id).map_err(|error| JoinError {
            error,
            member_id: if error == GroupError::MemberIdRequired { id } else { request.member_id.into() },
        })
    }

    fn try_classic_join(
        &mut self,
        ctx: &mut Context,
        request: &JoinRequest,
        id: &Arc<str>,
    ) -> Result<JoinResponse, GroupError> {
        let classic = ClassicMember::from_join(ctx, request, id.clone())?;
        let in_common = request.protocols.iter().any(|(name, _)| self.classic_support.all_support(name));
        if request.protocol_type != consumer_protocol::TYPE || !in_common {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        let (protocol, session_timeout) = (classic.protocols[0].0.clone(), classic.info.session_timeout);
        let (mut member, owned) =
            Member::from_classic(classic, ctx.image).map_err(|_| GroupError::InconsistentGroupProtocol)?;
        let predecessor = self.admit_classic(ctx, request, id)?;
        if request.member_id.is_empty() && request.require_member_id && request.instance_id.is_none() {
            ctx.check_room_for_members(PENDING_MEMBER_BYTES)?;
            self.pending_members.set(id, ctx.now.instant + session_timeout);
            return Err(GroupError::MemberIdRequired);
        }
        // What a join that the client has given up on reports as owned may be less than the member now reads.
        if self.note_connection(id, request.connected) {
            return Err(GroupError::CoordinatorLoadInProgress);
        }

        member.instance_id = self.members.get(id).map_or(member.instance_id, |known| known.instance_id.clone());
        self.put_member(ctx, id, member, predecessor, truncated_reason(request.reason))
            .map_err(|refused| refused.error)?;
        self.pending_members.remove(id);
        self.set_authorizer(id, request.authorizer.as_ref(), ctx.image);
        self.update_targets(ctx);
        if let Some(next) = self.next_assignment(id, Some(&owned)) {
            self.write(ctx, ConsumerGroupRecord::CurrentAssignment(id.clone(), Some(next)));
            self.schedule_revocation_timeout(ctx, id);
        }
        let last = LastHeartbeat { connected: request.connected, older: None, has_acknowledged: false };
        self.last_heartbeats.insert(id.clone(), last);
        self.rejoins.remove(id);
        self.syncs.set(id, ctx.now.instant + self.members[id].rebalance_timeout);
        self.renew_session(ctx, id);
        Ok(JoinResponse {
            member_id: id.clone(),
            generation: self.current_assignment(id).epoch,
            protocol_type: consumer_protocol::TYPE.into(),
            protocol,
            leader: "".into(),
            skip_assignment: false,
            members: Vec::new(),
        })
    }

    /// Checks that a member may join. Returns the static member whose place it takes, of either protocol.
    ///
    /// An id that is neither a member's nor pending is refused, so that a member which was removed learns that it has
    /// lost its partitions before it can commit for them.
    fn admit_classic(&self, ctx: &Context, request: &JoinRequest, id: &str) -> Result<Option<Arc<str>>, GroupError> {
        let is_pending = request.instance_id.is_none() && self.pending_members.contains(id);
        if !request.member_id.is_empty() && !is_pending {
            return self.identify_classic(id, request.instance_id).map(|_| None);
        }
        match request.instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) => Ok(Some(holder.clone())),
            None if self.members.len() < ctx.config.consumer.max_group_size => Ok(None),
            None => Err(GroupError::GroupMaxSizeReached),
        }
    }

    pub(crate) fn classic_sync(
        &mut self,
        ctx: &mut Context,
        request: &SyncRequest,
    ) -> Result<SyncResponse, GroupError> {
        let (id, protocol) = self.validate_classic_member(&request.requester)?;
        if request.protocol_type.is_some_and(|claimed| claimed != consumer_protocol::TYPE)
            || request.protocol.is_some_and(|claimed| *claimed != *protocol)
        {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        self.syncs.remove(&id);
        self.renew_session(ctx, &id);
        let current = self.current_assignment(&id);
        // A member that has partitions to revoke stays in its epoch, and must be told which they are.
        if current.epoch < self.target_epoch() && current.state != MemberState::UnrevokedPartitions {
            return Err(self.ask_to_rejoin(ctx, &id));
        }
        let assignment = consumer_protocol::assignment_of(current.assigned.iter(), ctx.image);
        Ok(SyncResponse { protocol_type: consumer_protocol::TYPE.into(), protocol, assignment })
    }

    pub(crate) fn classic_heartbeat(
        &mut self,
        ctx: &mut Context,
        requester: &RequestingMember,
        authorizer: Option<&Arc<dyn TopicAuthorizer>>,
    ) -> Result<(), GroupError> {
        let (id, _) = self.validate_classic_member(requester)?;
        self.renew_session(ctx, &id);
        if self.is_access_assumed(&id) {
            self.set_authorizer(&id, authorizer, ctx.image);
        }
        self.update_targets(ctx);
        let current = self.current_assignment(&id);
        let can_move = match current.state {
            MemberState::Stable => false,
            MemberState::UnrevokedPartitions => true,
            // An eager member stops reading to join, so it is asked only once all that it waits for is free.
            MemberState::UnreleasedPartitions => self.target(&id).iter().all(|one| self.is_free_for(&id, one)),
        };
        if can_move || current.epoch < self.target_epoch() { Err(self.ask_to_rejoin(ctx, &id)) } else { Ok(()) }
    }

    /// Gives a member its rebalance timeout in which to join again, from the first time that it is asked.
    fn ask_to_rejoin(&mut self, ctx: &Context, id: &Arc<str>) -> GroupError {
        if !self.rejoins.contains(id) {
            self.rejoins.set(id, ctx.now.instant + self.members[id].rebalance_timeout);
        }
        GroupError::RebalanceInProgress
    }

    /// The id and the protocol of the classic member that a request comes from, if it has that member's generation.
    fn validate_classic_member(&self, requester: &RequestingMember) -> Result<(Arc<str>, Arc<str>), GroupError> {
        let (id, classic) = self.identify_classic(requester.member_id, requester.instance_id)?;
        let is_current = requester.generation == self.current_assignment(id).epoch;
        if is_current { Ok((id.clone(), classic.protocol().clone())) } else { Err(GroupError::IllegalGeneration) }
    }

    fn identify_classic(&self, id: &str, instance: Option<&str>) -> Result<(&Arc<str>, &ClassicMetadata), GroupError> {
        self.identify(id, instance)?;
        let found = self.members.get_key_value(id).and_then(|(id, member)| Some((id, member.classic.as_deref()?)));
        found.ok_or(GroupError::UnknownMemberId)
    }

    pub(super) fn classic_metadata(&self, id: &str) -> Option<&ClassicMetadata> {
        self.members.get(id)?.classic.as_deref()
    }
}

/// The partitions that exist, among those that a classic member names.
pub(super) fn existing(named: &[(&str, Vec<i32>)], image: &Image) -> Partitions {
    let topics = named.iter().filter_map(|(name, indexes)| Some((image.topic_named(name)?, indexes)));
    let partitions = topics.flat_map(|(topic, indexes)| {
        let exists = |index: &&i32| usize::try_from(**index).is_ok_and(|index| index < topic.partitions.len());
        indexes.iter().filter(exists).map(|&index| PartitionId { topic: topic.id, index })
    });
    partitions.collect()
}
