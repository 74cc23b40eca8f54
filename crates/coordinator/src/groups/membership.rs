//! A group's members, under either group protocol, and the change from one to the other.
//!
//! A live classic group is *upgraded* to a consumer group when a member with `group.protocol=consumer` joins. Its
//! classic members go on in it, and it is *downgraded* once they are the only ones left.
//!
//! Either change takes many records, and a log may end among them. So a classic record that has members overrules any
//! records of a consumer group: an upgrade deletes it last, and a downgrade writes it first.

use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::Timestamp;
use raftsman_metadata::Feature;

use crate::Response;
use crate::groups::classic::ClassicGroup;
use crate::groups::classic::records::group_metadata_record;
use crate::groups::consumer::{ConsumerGroup, cannot_upgrade};
use crate::groups::context::Context;
use crate::groups::offsets::SubscribedTopics;
use crate::groups::{
    CommitRequest, DelayedResponse, GroupError, GroupRefusal, GroupState, GroupSummary, HeartbeatRequest,
    HeartbeatResponse, JoinRequest, LeavingMember, RequestId, RequestingMember, SyncRequest, TopicAuthorizer,
};

/// The state of both protocols. Each applies its own records, so a replay does not depend on the order in which
/// compaction leaves them.
#[derive(Debug, Default)]
pub(crate) struct Membership {
    pub(crate) classic: ClassicGroup,
    pub(crate) consumer: ConsumerGroup,
}

impl Membership {
    pub(crate) fn join(&mut self, ctx: &mut Context, request_id: RequestId, request: &JoinRequest, spare_id: Arc<str>) {
        if self.consumer.has_members() {
            return self.join_consumer_group(ctx, request_id, request, spare_id);
        }
        if self.consumer.awaits_former_members() {
            return ctx.fail_join(request_id, request.member_id, GroupError::CoordinatorLoadInProgress);
        }
        self.classic.join(ctx, request_id, request, spare_id);
        if self.classic.state() != GroupState::Empty {
            self.consumer.delete_records(ctx);
        }
    }

    fn join_consumer_group(
        &mut self,
        ctx: &mut Context,
        request_id: RequestId,
        request: &JoinRequest,
        spare_id: Arc<str>,
    ) {
        let policy = ctx.config.consumer.migration_policy;
        if !(policy.may_upgrade || policy.may_downgrade) || !can_store_mixed_groups(ctx) {
            return ctx.fail_join(request_id, request.member_id, GroupError::InconsistentGroupProtocol);
        }
        let mut joined = match self.consumer.classic_join(ctx, request, spare_id) {
            Ok(joined) => joined,
            Err(refused) => return ctx.fail_join(request_id, &refused.member_id, refused.error),
        };
        // A static member may have replaced the last one with `group.protocol=consumer`.
        if request.member_id.is_empty() && request.instance_id.is_some() {
            self.downgrade_if_all_classic(ctx, Some(&joined.member_id));
            if self.classic.state() == GroupState::Stable {
                joined = self.classic.response_without_rebalance(request, &joined.member_id, "".into());
            }
        }
        ctx.respond(request_id, Response::once_committed(DelayedResponse::Join(Ok(joined))));
    }

    pub(crate) fn sync(&mut self, ctx: &mut Context, request_id: RequestId, request: &SyncRequest) {
        if !self.consumer.has_members() {
            return self.classic.sync(ctx, request_id, request);
        }
        match self.consumer.classic_sync(ctx, request) {
            Ok(synced) => ctx.respond(request_id, Response::once_committed(DelayedResponse::Sync(Ok(synced)))),
            Err(error) => ctx.fail_sync(request_id, error),
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        ctx: &mut Context,
        requester: &RequestingMember,
        authorizer: Option<&Arc<dyn TopicAuthorizer>>,
    ) -> Result<(), GroupError> {
        match self.consumer.has_members() {
            true => self.consumer.classic_heartbeat(ctx, requester, authorizer),
            false => self.classic.heartbeat(ctx, requester),
        }
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, GroupRefusal> {
        let response = match request.is_join() && self.classic.state() != GroupState::Empty {
            true => self.upgrade(ctx, request, id)?,
            false => self.consumer.heartbeat(ctx, request, id)?,
        };
        self.classic.fail_all_waiting(ctx);
        self.delete_classic_records(ctx);
        if request.member_epoch < 0 {
            self.downgrade_if_all_classic(ctx, None);
        }
        Ok(response)
    }

    /// Makes a consumer group of the classic group's members and this one. A refusal changes nothing.
    fn upgrade(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, GroupRefusal> {
        if !ctx.config.consumer.migration_policy.may_upgrade {
            return Err(cannot_upgrade("group.consumer.migration.policy does not allow it"));
        } else if !self.classic.has_consumers() {
            return Err(cannot_upgrade("its members are not consumers"));
        } else if !can_store_mixed_groups(ctx) {
            return Err(cannot_upgrade("the cluster's metadata level is too low; run `raftsman cluster upgrade`"));
        }
        let (consumer, response) = ctx.undoing_on_error(|ctx| {
            let mut consumer = ConsumerGroup::from_migrating(ctx, self.classic.to_migrating())?;
            ctx.check_room_for_members(consumer.bytes().saturating_sub(self.classic.bytes()))?;
            let response = consumer.heartbeat(ctx, request, id)?;
            Ok::<_, GroupRefusal>((consumer, response))
        })?;
        self.consumer = consumer;
        Ok(response)
    }

    /// Makes a classic group of a consumer group that has only classic members. It stays as it is if they cannot be
    /// stored as one. A stable group needs no rebalance if a member that is `joining` can be made its leader.
    fn downgrade_if_all_classic(&mut self, ctx: &mut Context, joining: Option<&Arc<str>>) {
        if !ctx.config.consumer.migration_policy.may_downgrade {
            return;
        }
        let Some(migrating) = self.consumer.to_migrating(ctx) else { return };
        let leader = joining.filter(|_| migrating.is_stable).cloned();
        if let Some(classic) = ClassicGroup::from_migrating(ctx, migrating, leader) {
            self.classic = classic;
            self.consumer.delete_records(ctx);
        }
    }

    pub(crate) fn leave(
        &mut self,
        ctx: &mut Context,
        members: &[LeavingMember],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if self.as_consumer_group().is_none() {
            return self.classic.leave(ctx, members);
        }
        let outcomes = members.iter().map(|leaving| self.consumer.remove_by_leave_group(ctx, leaving)).collect();
        self.downgrade_if_all_classic(ctx, None);
        Ok(outcomes)
    }

    pub(crate) fn validate_offset_commit(&mut self, ctx: &Context, request: &CommitRequest) -> Result<(), GroupError> {
        match self.as_consumer_group() {
            Some(group) => group.validate_offset_commit(request, ctx.image),
            None => self.classic.validate_offset_commit(ctx, &request.requester),
        }
    }

    /// Deletes the records of a group that has no members.
    pub(crate) fn delete_records(&mut self, ctx: &mut Context) {
        self.delete_classic_records(ctx);
        self.consumer.delete_records(ctx);
    }

    fn delete_classic_records(&mut self, ctx: &mut Context) {
        if !self.classic.is_blank() {
            ctx.write([group_metadata_record(ctx.group, None)]);
            self.classic.apply(None);
        }
    }

    pub(crate) fn resume(&mut self, ctx: &mut Context) {
        if self.classic.state() != GroupState::Empty {
            self.consumer.delete_records(ctx);
        }
        self.classic.resume(ctx);
        self.consumer.resume(ctx);
        self.downgrade_if_all_classic(ctx, None);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.classic.next_deadline().into_iter().chain(self.consumer.next_deadline()).min()
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        self.classic.handle_timeout(ctx);
        self.consumer.handle_timeout(ctx);
        self.downgrade_if_all_classic(ctx, None);
    }

    /// The consumer group, or `None` for a classic group or one that has only ever held offsets.
    pub(crate) fn as_consumer_group(&self) -> Option<&ConsumerGroup> {
        Some(&self.consumer).filter(|group| !group.is_blank())
    }

    pub(crate) fn state(&self) -> GroupState {
        self.as_consumer_group().map_or_else(|| self.classic.state(), ConsumerGroup::state)
    }

    /// Whether the group has neither members nor pending members.
    pub(crate) fn is_deserted(&self) -> bool {
        self.classic.is_deserted() && !self.consumer.has_members()
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.classic.is_blank() && self.consumer.is_blank()
    }

    pub(crate) fn has_consumers(&self) -> bool {
        self.as_consumer_group().is_some() || self.classic.has_consumers()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.as_consumer_group().map_or_else(|| self.classic.empty_since(), ConsumerGroup::empty_since)
    }

    pub(crate) fn subscribed(&self) -> SubscribedTopics<'_> {
        self.as_consumer_group().map_or_else(|| self.classic.subscribed(), ConsumerGroup::subscribed)
    }

    pub(crate) fn summary(&self, id: &Arc<str>) -> GroupSummary {
        self.as_consumer_group().map_or_else(|| self.classic.summary(id), |group| group.summary(id))
    }
}

fn can_store_mixed_groups(ctx: &Context) -> bool {
    ctx.image.level() >= Feature::MIXED_GROUPS.level
}
