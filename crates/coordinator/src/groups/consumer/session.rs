//! How members stay in a group, what their epoch lets them do, and how they go.

use std::sync::Arc;
use std::time::Instant;

use super::holding::Holding;
use super::messages::{AWAY, JOINING};
use super::{Contact, Entry, HeartbeatRequest, Incremental, Partitions, Patterns};
use crate::groups::description::kept_reason;
use crate::groups::effects::Step;
use crate::groups::{GroupError, LeavingMember, RebalanceCause, RequestingMember};

/// A member that still runs learns at its next heartbeat that it is out of the group, and stops reading.
const HEARTBEATS_TO_FIND_OUT: u32 = 2;

impl Incremental {
    /// An outsider may commit while there are no members.
    pub(crate) fn admit_commit(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        if requester.generation < 0 && self.members.is_empty() { Ok(()) } else { self.check_epoch(requester) }
    }

    /// An outsider may always read offsets.
    pub(crate) fn validate_offset_fetch(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        if requester.generation < 0 && requester.member_id.is_empty() { Ok(()) } else { self.check_epoch(requester) }
    }

    fn check_epoch(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        let epoch = self.identify(requester.member_id, requester.instance_id)?.epoch;
        if requester.generation == epoch && epoch > JOINING { Ok(()) } else { Err(GroupError::StaleMemberEpoch) }
    }

    /// A static member need not give its instance id each time.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Holding, GroupError> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if **holder != *id => Err(GroupError::FencedInstanceId),
            Some(None) => Err(GroupError::UnknownMemberId),
            _ if !self.members.contains_key(id) => Err(GroupError::UnknownMemberId),
            _ => Ok(self.holding(id)),
        }
    }

    /// A leave always takes effect. But one that `may_be_stale` may have been overtaken by the member's next join, so
    /// it frees no partition that the member may be reading until the member has had time to find out.
    pub(super) fn leave(&mut self, step: &mut Step, request: &HeartbeatRequest, id: &Arc<str>, may_be_stale: bool) {
        let (holding, cause) = (self.holding(id), RebalanceCause::Left { member: id.clone(), reason: None });
        if request.member_epoch == AWAY {
            let revoking = if may_be_stale { holding.revoking.clone() } else { Partitions::new() };
            self.record(step, Entry::Holding(id.clone(), Some(Holding { revoking, ..holding.while_away() })));
            if !may_be_stale {
                self.contacts
                    .insert(id.clone(), Contact { connected: request.connected, older: None, is_informed: false });
            }
            self.revocations.remove(id);
            self.renew_session(step, id);
        } else if may_be_stale && holding.epoch != AWAY {
            let kept = holding.after_leaving();
            self.begin_rebalance(step, cause);
            self.record(step, Entry::Holding(id.clone(), Some(kept)));
            self.end_membership(step, id);
            self.sessions.set(id, step.now.instant + HEARTBEATS_TO_FIND_OUT * step.config.consumer.heartbeat_interval);
        } else {
            self.expel(step, id, cause);
        }
    }

    /// LeaveGroup, by which a tool removes a static member that will not come back.
    pub(crate) fn dismiss(&mut self, step: &mut Step, leaver: &LeavingMember) -> Result<(), GroupError> {
        let by_instance = leaver.instance_id.and_then(|instance| self.instances.get(instance));
        let member = by_instance.filter(|_| leaver.member_id.is_empty()).cloned().unwrap_or(leaver.member_id.into());
        self.identify(&member, leaver.instance_id)?;
        let reason = kept_reason(leaver.reason);
        self.expel(step, &member.clone(), RebalanceCause::Left { member, reason });
        Ok(())
    }

    fn expel(&mut self, step: &mut Step, id: &Arc<str>, cause: RebalanceCause) {
        if self.members.contains_key(id) {
            self.begin_rebalance(step, cause);
        }
        self.remove(step, id);
        if self.members.is_empty() {
            self.patterns = Patterns::default();
        }
    }

    /// Carries on from the log. The members could reach no coordinator for a while, and that is not held against them.
    pub(crate) fn resume(&mut self, step: &mut Step) {
        for id in self.ids() {
            self.renew_session(step, &id);
            self.time_revocation(step, &id);
        }
        self.review_targets(step);
    }

    pub(super) fn renew_session(&mut self, step: &Step, id: &Arc<str>) {
        self.sessions.set(id, step.now.instant + step.config.consumer.session_timeout);
    }

    pub(super) fn time_revocation(&mut self, step: &Step, id: &Arc<str>) {
        match self.members.get(id).filter(|_| !self.holding(id).revoking.is_empty()) {
            Some(member) => self.revocations.set(id, step.now.instant + member.rebalance_timeout),
            None => _ = self.revocations.remove(id),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.sessions.next().into_iter().chain(self.revocations.next()).min()
    }

    pub(crate) fn handle_timeout(&mut self, step: &mut Step) {
        while let Some(id) = self.sessions.pop_due(step.now.instant) {
            self.expel(step, &id, RebalanceCause::SessionExpired { member: id.clone() });
        }
        while let Some(id) = self.revocations.pop_due(step.now.instant) {
            self.expel(step, &id, RebalanceCause::NeverRevoked { member: id.clone() });
        }
    }
}
