//! The sessions of a consumer group's members: epoch checks, leaving and expiry.

use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::PartitionId;
use raftsman_metadata::Image;

use super::current_assignment::CurrentAssignment;
use super::messages::{JOINING, LEAVING_STATIC};
use super::{ConsumerGroup, ConsumerGroupRecord, HeartbeatRequest, LastHeartbeat, Patterns};
use crate::groups::context::Context;
use crate::groups::description::truncated_reason;
use crate::groups::{CommitRequest, GroupError, LeavingMember, PartitionCommit, RebalanceCause, RequestingMember};

/// The heartbeat intervals within which a removed member that still runs learns of its removal, and stops reading.
const HEARTBEATS_TO_LEARN_OF_REMOVAL: u32 = 2;

impl ConsumerGroup {
    /// Checks that the requester may commit these offsets. A non-member may while the group has no members.
    ///
    /// A commit can be overtaken by a heartbeat that raises the member's epoch. So an older epoch will do if the member
    /// has had every one of the partitions since then, when no other member can have committed for them (KIP-1251).
    pub(crate) fn validate_offset_commit(&self, request: &CommitRequest, image: &Image) -> Result<(), GroupError> {
        let CommitRequest { requester, partitions, .. } = request;
        if requester.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.check_epoch(requester, |current| {
            let mut ids = partitions.iter().filter_map(|PartitionCommit { partition, .. }| {
                Some(PartitionId { topic: image.topic_named(&partition.topic)?.id, index: partition.index })
            });
            ids.all(|id| current.has_owned_since(&id, requester.generation))
        })
    }

    /// Checks that the requester may fetch offsets. A non-member always may.
    pub(crate) fn validate_offset_fetch(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        if requester.generation < 0 && requester.member_id.is_empty() {
            Ok(())
        } else {
            self.check_epoch(requester, |_| false)
        }
    }

    fn check_epoch(
        &self,
        requester: &RequestingMember,
        may_be_older: impl FnOnce(&CurrentAssignment) -> bool,
    ) -> Result<(), GroupError> {
        let (current, given) = (self.identify(requester.member_id, requester.instance_id)?, requester.generation);
        if given > JOINING && (given == current.epoch || (given < current.epoch && may_be_older(current))) {
            Ok(())
        } else if self.classic_metadata(requester.member_id).is_some() {
            Err(GroupError::IllegalGeneration)
        } else {
            Err(GroupError::StaleMemberEpoch)
        }
    }

    /// Finds a member's current assignment, unless it is unknown or fenced. A static member need not give its instance
    /// id each time.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&CurrentAssignment, GroupError> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if **holder != *id => Err(GroupError::FencedInstanceId),
            Some(None) => Err(GroupError::UnknownMemberId),
            _ if !self.members.contains_key(id) => Err(GroupError::UnknownMemberId),
            _ => Ok(self.current_assignment(id)),
        }
    }

    /// Handles a heartbeat that leaves the group, which always takes effect.
    ///
    /// A leave that `may_be_stale` may have been overtaken by the member's next join. So it frees no partition that the
    /// member may be reading until the member has had time to learn of its removal.
    pub(super) fn leave(&mut self, ctx: &mut Context, request: &HeartbeatRequest, id: &Arc<str>, may_be_stale: bool) {
        let (current, cause) = (self.current_assignment(id), RebalanceCause::Left { member: id.clone(), reason: None });
        if request.member_epoch == LEAVING_STATIC {
            let kept = current.after_static_leave(may_be_stale);
            self.write(ctx, ConsumerGroupRecord::CurrentAssignment(id.clone(), Some(kept)));
            if !may_be_stale {
                self.last_heartbeats.insert(
                    id.clone(),
                    LastHeartbeat { connected: request.connected, older: None, has_acknowledged: false },
                );
            }
            self.revocations.remove(id);
            self.renew_session(ctx, id);
        } else if may_be_stale && current.epoch != LEAVING_STATIC {
            let kept = current.after_leaving();
            self.begin_rebalance(ctx, cause);
            self.write(ctx, ConsumerGroupRecord::CurrentAssignment(id.clone(), Some(kept)));
            self.end_membership(ctx, id);
            self.sessions
                .set(id, ctx.now.instant + HEARTBEATS_TO_LEARN_OF_REMOVAL * ctx.consumer_settings().heartbeat_interval);
        } else {
            self.fence(ctx, id, cause);
        }
    }

    /// Handles LeaveGroup, by which a classic member leaves, or a tool removes a static member that will not come back.
    pub(crate) fn remove_by_leave_group(
        &mut self,
        ctx: &mut Context,
        leaving: &LeavingMember,
    ) -> Result<(), GroupError> {
        if self.pending_members.remove(leaving.member_id) {
            return Ok(());
        }
        let by_instance = leaving.instance_id.and_then(|instance| self.instances.get(instance));
        let member = by_instance.filter(|_| leaving.member_id.is_empty()).cloned().unwrap_or(leaving.member_id.into());
        self.identify(&member, leaving.instance_id)?;
        let reason = truncated_reason(leaving.reason);
        self.fence(ctx, &member.clone(), RebalanceCause::Left { member, reason });
        Ok(())
    }

    fn fence(&mut self, ctx: &mut Context, id: &Arc<str>, cause: RebalanceCause) {
        if self.members.contains_key(id) {
            self.begin_rebalance(ctx, cause);
        }
        self.remove(ctx, id);
        if self.members.is_empty() {
            self.patterns = Patterns::default();
        }
    }

    /// Restarts every timer after a load, since the members could reach no coordinator for a while.
    pub(crate) fn resume(&mut self, ctx: &mut Context) {
        for id in self.ids() {
            self.renew_session(ctx, &id);
            self.schedule_revocation_timeout(ctx, &id);
        }
        self.review_targets(ctx);
    }

    pub(super) fn renew_session(&mut self, ctx: &Context, id: &Arc<str>) {
        let own = self.classic_metadata(id).map(|classic| classic.session_timeout);
        self.sessions.set(id, ctx.now.instant + own.unwrap_or_else(|| ctx.consumer_settings().session_timeout));
    }

    pub(super) fn schedule_revocation_timeout(&mut self, ctx: &Context, id: &Arc<str>) {
        match self.members.get(id).filter(|_| !self.current_assignment(id).revoking.is_empty()) {
            Some(member) => self.revocations.set(id, ctx.now.instant + member.rebalance_timeout),
            None => _ = self.revocations.remove(id),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let all = [&self.sessions, &self.revocations, &self.rejoins, &self.syncs, &self.pending_members];
        all.into_iter().filter_map(|deadlines| deadlines.next()).min()
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        while let Some(id) = self.sessions.pop_due(ctx.now.instant) {
            self.fence(ctx, &id, RebalanceCause::SessionExpired { member: id.clone() });
        }
        while let Some(id) = self.revocations.pop_due(ctx.now.instant) {
            self.fence(ctx, &id, RebalanceCause::NeverRevoked { member: id.clone() });
        }
        while let Some(id) = self.rejoins.pop_due(ctx.now.instant) {
            self.fence(ctx, &id, RebalanceCause::NeverRejoined { member: id.clone() });
        }
        while let Some(id) = self.syncs.pop_due(ctx.now.instant) {
            self.fence(ctx, &id, RebalanceCause::NeverSynced { member: id.clone() });
        }
        while self.pending_members.pop_due(ctx.now.instant).is_some() {}
    }
}
