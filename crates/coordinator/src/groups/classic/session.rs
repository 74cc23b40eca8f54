//! The sessions of a classic group's members: Heartbeat, LeaveGroup and expiry.

use std::sync::Arc;

use super::{ClassicGroup, Phase, check_group_id};
use crate::groups::context::Context;
use crate::groups::description::truncated_reason;
use crate::groups::{GroupError, LeavingMember, RebalanceCause, RequestingMember};

impl ClassicGroup {
    pub(crate) fn heartbeat(&mut self, ctx: &mut Context, requester: &RequestingMember) -> Result<(), GroupError> {
        check_group_id(ctx)?;
        self.renew_session(ctx, &self.validate_member(requester)?);
        if matches!(self.phase, Phase::Preparing { .. }) { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Checks that the requester may commit offsets, and counts that as a heartbeat. Commits are accepted while a
    /// rebalance is being prepared, when members commit the partitions that they are about to give up.
    pub(crate) fn validate_offset_commit(
        &mut self,
        ctx: &Context,
        requester: &RequestingMember,
    ) -> Result<(), GroupError> {
        if requester.generation < 0 && matches!(self.phase, Phase::Empty) {
            return Ok(());
        }
        let id = self.validate_member(requester)?;
        if matches!(self.phase, Phase::Completing) {
            return Err(GroupError::RebalanceInProgress);
        }
        self.renew_session(ctx, &id);
        Ok(())
    }

    pub(crate) fn leave(
        &mut self,
        ctx: &mut Context,
        members: &[LeavingMember],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(ctx)?;
        let outcomes = members.iter().map(|leaving| self.remove_leaving(ctx, leaving)).collect();
        self.advance_rebalance(ctx);
        Ok(outcomes)
    }

    fn remove_leaving(&mut self, ctx: &mut Context, leaving: &LeavingMember) -> Result<(), GroupError> {
        if self.pending_members.remove(leaving.member_id) {
            return Ok(());
        }
        let member = match leaving.member_id {
            "" => self.members.by_instance(leaving.instance_id).ok_or(GroupError::UnknownMemberId)?,
            id => self.members.identify(id, leaving.instance_id)?,
        };
        let member = member.info.id.clone();
        self.remove(ctx, &member, GroupError::UnknownMemberId);
        self.begin_rebalance(ctx, RebalanceCause::Left { member, reason: truncated_reason(leaving.reason) });
        Ok(())
    }

    /// Restarts every session after a load, since the members could reach no coordinator for a while.
    pub(crate) fn resume(&mut self, ctx: &mut Context) {
        for id in self.members.ids() {
            self.renew_session(ctx, &id);
        }
        self.rebalance_if_leaderless(ctx);
        if self.members.len() > ctx.config.max_group_size {
            self.begin_rebalance(ctx, RebalanceCause::OverMaxSize);
        }
    }

    pub(super) fn renew_session(&mut self, ctx: &Context, id: &Arc<str>) {
        if let Some(member) = self.members.get(id).filter(|_| !self.waiting.contains_key(id)) {
            self.sessions.set(id, ctx.now.instant + member.info.session_timeout);
        }
    }

    pub(super) fn expire_sessions(&mut self, ctx: &mut Context) {
        while let Some(member) = self.sessions.pop_due(ctx.now.instant) {
            self.remove(ctx, &member, GroupError::UnknownMemberId);
            self.begin_rebalance(ctx, RebalanceCause::SessionExpired { member });
        }
    }
}
