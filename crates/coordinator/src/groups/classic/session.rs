//! How members stay in a group, and how they go.

use std::sync::Arc;

use super::{Classic, Phase, check_group_id};
use crate::groups::description::kept_reason;
use crate::groups::effects::Step;
use crate::groups::{GroupError, LeavingMember, RebalanceCause, RequestingMember};

impl Classic {
    pub(crate) fn heartbeat(&mut self, step: &mut Step, requester: &RequestingMember) -> Result<(), GroupError> {
        check_group_id(step)?;
        self.renew_session(step, &self.authenticate(requester)?);
        if matches!(self.phase, Phase::Preparing { .. }) { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// A commit counts as a heartbeat. It is taken while Preparing, when members commit what they are about to give up.
    pub(crate) fn admit_commit(&mut self, step: &Step, requester: &RequestingMember) -> Result<(), GroupError> {
        if requester.generation < 0 && matches!(self.phase, Phase::Empty) {
            return Ok(());
        }
        let id = self.authenticate(requester)?;
        if matches!(self.phase, Phase::Completing) {
            return Err(GroupError::RebalanceInProgress);
        }
        self.renew_session(step, &id);
        Ok(())
    }

    pub(crate) fn leave(
        &mut self,
        step: &mut Step,
        leavers: &[LeavingMember],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(step)?;
        let outcomes = leavers.iter().map(|leaver| self.let_go(step, leaver)).collect();
        self.advance_rebalance(step);
        Ok(outcomes)
    }

    fn let_go(&mut self, step: &mut Step, leaver: &LeavingMember) -> Result<(), GroupError> {
        if self.invited.remove(leaver.member_id) {
            return Ok(());
        }
        let member = match leaver.member_id {
            "" => self.members.by_instance(leaver.instance_id).ok_or(GroupError::UnknownMemberId)?,
            id => self.members.identify(id, leaver.instance_id)?,
        };
        let member = member.profile.id.clone();
        self.remove(step, &member, GroupError::UnknownMemberId);
        self.begin_rebalance(step, RebalanceCause::Left { member, reason: kept_reason(leaver.reason) });
        Ok(())
    }

    /// Carries on from the log. The members could reach no coordinator for a while, and that is not held against them.
    pub(crate) fn resume(&mut self, step: &mut Step) {
        for id in self.members.ids() {
            self.renew_session(step, &id);
        }
        if self.members.len() > step.config.max_group_size {
            self.begin_rebalance(step, RebalanceCause::OverMaxSize);
        }
    }

    pub(super) fn renew_session(&mut self, step: &Step, id: &Arc<str>) {
        if let Some(member) = self.members.get(id).filter(|_| !self.waiting.contains_key(id)) {
            self.sessions.set(id, step.now.instant + member.profile.session_timeout);
        }
    }

    pub(super) fn expire_sessions(&mut self, step: &mut Step) {
        while let Some(member) = self.sessions.pop_due(step.now.instant) {
            self.remove(step, &member, GroupError::UnknownMemberId);
            self.begin_rebalance(step, RebalanceCause::SessionExpired { member });
        }
    }
}
