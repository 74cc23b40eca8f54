//! A group's members, by whichever protocol they meet. It belongs to one at a time, and changes only while empty.

use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::Timestamp;

use crate::groups::classic::Classic;
use crate::groups::consumer::Incremental;
use crate::groups::effects::Step;
use crate::groups::group::Subscribed;
use crate::groups::stored::generation_record;
use crate::groups::{
    GroupError, GroupState, GroupSummary, HeartbeatError, HeartbeatRequest, HeartbeatResponse, JoinRequest,
    LeavingMember, RequestId, RequestingMember,
};

/// Each protocol applies its own records, so a replay does not depend on the order in which compaction leaves them.
#[derive(Debug, Default)]
pub(crate) struct Membership {
    pub(crate) classic: Classic,
    pub(crate) incremental: Incremental,
}

impl Membership {
    pub(crate) fn join(&mut self, step: &mut Step, ticket: RequestId, request: &JoinRequest, spare_id: Arc<str>) {
        if self.incremental.has_members() {
            return step.refuse_join(ticket, request.member_id, GroupError::InconsistentGroupProtocol);
        }
        self.classic.join(step, ticket, request, spare_id);
        if self.classic.state() != GroupState::Empty {
            self.incremental.dissolve(step);
        }
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        step: &mut Step,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, HeartbeatError> {
        if request.is_join() && self.classic.state() != GroupState::Empty {
            let message = "the group has members with group.protocol=classic; stop them all before switching";
            return Err(GroupError::InconsistentGroupProtocol.because(message));
        }
        let standing = self.incremental.heartbeat(step, request, id)?;
        self.dissolve_classic(step);
        Ok(standing)
    }

    pub(crate) fn leave(
        &mut self,
        step: &mut Step,
        leavers: &[LeavingMember],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        match self.as_incremental() {
            Some(_) => Ok(leavers.iter().map(|leaver| self.incremental.dismiss(step, leaver)).collect()),
            None => self.classic.leave(step, leavers),
        }
    }

    pub(crate) fn admit_commit(&mut self, step: &Step, requester: &RequestingMember) -> Result<(), GroupError> {
        match self.as_incremental() {
            Some(group) => group.admit_commit(requester),
            None => self.classic.admit_commit(step, requester),
        }
    }

    /// Deletes the records of a group that has no members.
    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        self.dissolve_classic(step);
        self.incremental.dissolve(step);
    }

    fn dissolve_classic(&mut self, step: &mut Step) {
        if !self.classic.is_blank() {
            step.write([generation_record(step.group, None)]);
            self.classic.apply(None);
        }
    }

    pub(crate) fn resume(&mut self, step: &mut Step) {
        self.classic.resume(step);
        self.incremental.resume(step);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.classic.next_deadline().into_iter().chain(self.incremental.next_deadline()).min()
    }

    pub(crate) fn handle_timeout(&mut self, step: &mut Step) {
        self.classic.handle_timeout(step);
        self.incremental.handle_timeout(step);
    }

    /// `None` for a classic group, or one that has only ever held offsets.
    pub(crate) fn as_incremental(&self) -> Option<&Incremental> {
        Some(&self.incremental).filter(|group| !group.is_blank())
    }

    pub(crate) fn state(&self) -> GroupState {
        self.as_incremental().map_or_else(|| self.classic.state(), Incremental::state)
    }

    /// It has no members, and expects none.
    pub(crate) fn is_deserted(&self) -> bool {
        self.classic.is_deserted() && !self.incremental.has_members()
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.classic.is_blank() && self.incremental.is_blank()
    }

    pub(crate) fn is_of_consumers(&self) -> bool {
        self.as_incremental().is_some() || self.classic.is_of_consumers()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.as_incremental().map_or_else(|| self.classic.empty_since(), Incremental::empty_since)
    }

    pub(crate) fn subscribed(&self) -> Subscribed<'_> {
        self.as_incremental().map_or_else(|| self.classic.subscribed(), Incremental::subscribed)
    }

    pub(crate) fn summary(&self, id: &Arc<str>) -> GroupSummary {
        self.as_incremental().map_or_else(|| self.classic.summary(id), |group| group.summary(id))
    }
}
