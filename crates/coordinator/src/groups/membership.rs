//! A group's members, under either group protocol. A group uses one protocol at a time, and switches only while empty.

use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::Timestamp;

use crate::groups::classic::ClassicGroup;
use crate::groups::classic::records::group_metadata_record;
use crate::groups::consumer::ConsumerGroup;
use crate::groups::context::Context;
use crate::groups::offsets::SubscribedTopics;
use crate::groups::{
    GroupError, GroupState, GroupSummary, HeartbeatError, HeartbeatRequest, HeartbeatResponse, JoinRequest,
    LeavingMember, RequestId, RequestingMember,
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
            return ctx.fail_join(request_id, request.member_id, GroupError::InconsistentGroupProtocol);
        }
        self.classic.join(ctx, request_id, request, spare_id);
        if self.classic.state() != GroupState::Empty {
            self.consumer.delete_records(ctx);
        }
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, HeartbeatError> {
        if request.is_join() && self.classic.state() != GroupState::Empty {
            let message = "the group has members with group.protocol=classic; stop them all before switching";
            return Err(GroupError::InconsistentGroupProtocol.because(message));
        }
        let response = self.consumer.heartbeat(ctx, request, id)?;
        self.delete_classic_records(ctx);
        Ok(response)
    }

    pub(crate) fn leave(
        &mut self,
        ctx: &mut Context,
        members: &[LeavingMember],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        match self.as_consumer_group() {
            Some(_) => Ok(members.iter().map(|leaving| self.consumer.remove_by_leave_group(ctx, leaving)).collect()),
            None => self.classic.leave(ctx, members),
        }
    }

    pub(crate) fn validate_offset_commit(
        &mut self,
        ctx: &Context,
        requester: &RequestingMember,
    ) -> Result<(), GroupError> {
        match self.as_consumer_group() {
            Some(group) => group.validate_offset_commit(requester),
            None => self.classic.validate_offset_commit(ctx, requester),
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
        self.classic.resume(ctx);
        self.consumer.resume(ctx);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.classic.next_deadline().into_iter().chain(self.consumer.next_deadline()).min()
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        self.classic.handle_timeout(ctx);
        self.consumer.handle_timeout(ctx);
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
