//! SyncGroup, the second half of a rebalance: the leader's assignment is written, and then handed out.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::members::Member;
use super::{Classic, Phase, check_group_id};
use crate::Response;
use crate::groups::effects::Step;
use crate::groups::{DelayedResponse, GroupError, RebalanceCause, RequestId, SyncRequest, SyncResponse};

impl Classic {
    pub(crate) fn sync(&mut self, step: &mut Step, ticket: RequestId, request: &SyncRequest) {
        let id = match check_group_id(step).and_then(|()| self.admit_sync(request)) {
            Ok(id) => id,
            Err(error) => return step.refuse_sync(ticket, error),
        };
        self.mark_synced(&id);
        if matches!(self.phase, Phase::Stable) {
            return self.hand_out(step, &id, ticket);
        }
        self.hold(step, &id, ticket);
        if self.is_leader(&id) {
            self.assign(step, request.assignments.iter().copied().collect());
        }
    }

    fn admit_sync(&self, request: &SyncRequest) -> Result<Arc<str>, GroupError> {
        let id = self.authenticate(&request.requester)?;
        if request.protocol_type.is_some_and(|claimed| *claimed != *self.protocol_type)
            || request.protocol.is_some_and(|claimed| Some(claimed) != self.protocol.as_deref())
        {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        if matches!(self.phase, Phase::Preparing { .. }) { Err(GroupError::RebalanceInProgress) } else { Ok(id) }
    }

    fn assign(&mut self, step: &mut Step, assignments: BTreeMap<&str, &[u8]>) {
        let share = |member: &Member| Bytes::copy_from_slice(assignments.get(&*member.profile.id).unwrap_or(&&[][..]));
        let stored = self.store(step, share);
        for (id, ticket) in std::mem::take(&mut self.waiting) {
            if stored {
                self.hand_out(step, &id, ticket);
            } else {
                step.refuse_sync(ticket, GroupError::GroupTooLargeToStore);
                self.renew_session(step, &id);
            }
        }
        if !stored {
            self.begin_rebalance(step, RebalanceCause::TooLargeToStore);
        }
    }

    fn hand_out(&mut self, step: &mut Step, id: &Arc<str>, ticket: RequestId) {
        let synced = SyncResponse {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: self.members.get(id).expect("only members sync").assignment.clone(),
        };
        step.reply(ticket, Response::once_committed(DelayedResponse::Sync(Ok(synced))));
        self.renew_session(step, id);
    }

    pub(super) fn mark_synced(&mut self, id: &str) {
        self.unsynced.remove(id);
        if self.unsynced.is_empty() {
            self.sync_deadline = None;
        }
    }

    /// Heartbeats alone must not keep a member whose partitions nobody reads, or a leader that never assigns.
    pub(super) fn expire_unsynced(&mut self, step: &mut Step) {
        if self.sync_deadline.take_if(|deadline| *deadline <= step.now.instant).is_none() {
            return;
        }
        for member in std::mem::take(&mut self.unsynced) {
            self.remove(step, &member, GroupError::UnknownMemberId);
            self.begin_rebalance(step, RebalanceCause::NeverSynced { member });
        }
    }
}
