//! SyncGroup, the second half of a rebalance: the leader's assignment is written, and then handed out.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{ClassicGroup, Phase, check_group_id};
use crate::Response;
use crate::groups::classic_member::ClassicMember;
use crate::groups::context::Context;
use crate::groups::{DelayedResponse, GroupError, RebalanceCause, RequestId, SyncRequest, SyncResponse};

impl ClassicGroup {
    pub(crate) fn sync(&mut self, ctx: &mut Context, request_id: RequestId, request: &SyncRequest) {
        let id = match check_group_id(ctx).and_then(|()| self.validate_sync(request)) {
            Ok(id) => id,
            Err(error) => return ctx.fail_sync(request_id, error),
        };
        self.mark_synced(&id);
        if matches!(self.phase, Phase::Stable) {
            return self.send_assignment(ctx, &id, request_id);
        }
        self.park(ctx, &id, request_id);
        if self.is_leader(&id) {
            self.assign(ctx, request.assignments.iter().copied().collect());
        }
    }

    fn validate_sync(&self, request: &SyncRequest) -> Result<Arc<str>, GroupError> {
        let id = self.validate_member(&request.requester)?;
        // This comes first, since a member that joined while this was a consumer group may name another protocol.
        if matches!(self.phase, Phase::Preparing { .. }) {
            return Err(GroupError::RebalanceInProgress);
        }
        if request.protocol_type.is_some_and(|claimed| *claimed != *self.protocol_type)
            || request.protocol.is_some_and(|claimed| Some(claimed) != self.protocol.as_deref())
        {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        Ok(id)
    }

    fn assign(&mut self, ctx: &mut Context, assignments: BTreeMap<&str, &[u8]>) {
        let assignment_of = |member: &ClassicMember| assignments.get(&*member.info.id).copied().unwrap_or_default();
        let before: usize = self.members.iter().map(|member| member.assignment.len()).sum();
        let after: usize = self.members.iter().map(|member| assignment_of(member).len()).sum();
        let stored = ctx.check_room_for_members(after.saturating_sub(before)).and_then(|()| {
            let is_stored = self.store(ctx, |member| Bytes::copy_from_slice(assignment_of(member)));
            if is_stored { Ok(()) } else { Err(GroupError::GroupTooLargeToStore) }
        });
        for (id, request_id) in std::mem::take(&mut self.waiting) {
            match stored {
                Ok(()) => self.send_assignment(ctx, &id, request_id),
                Err(error) => {
                    ctx.fail_sync(request_id, error);
                    self.renew_session(ctx, &id);
                }
            }
        }
        if stored.is_err() {
            self.begin_rebalance(ctx, RebalanceCause::TooLargeToStore);
        }
    }

    fn send_assignment(&mut self, ctx: &mut Context, id: &Arc<str>, request_id: RequestId) {
        let synced = SyncResponse {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: self.members.get(id).expect("only members sync").assignment.clone(),
        };
        ctx.respond(request_id, Response::once_committed(DelayedResponse::Sync(Ok(synced))));
        self.renew_session(ctx, id);
    }

    pub(super) fn mark_synced(&mut self, id: &str) {
        self.unsynced.remove(id);
        if self.unsynced.is_empty() {
            self.sync_deadline = None;
        }
    }

    /// Removes the members that sent no SyncGroup in time. Heartbeats alone must not keep a member whose partitions
    /// nobody reads, or a leader that never assigns.
    pub(super) fn expire_unsynced(&mut self, ctx: &mut Context) {
        if self.sync_deadline.take_if(|deadline| *deadline <= ctx.now.instant).is_none() {
            return;
        }
        for member in std::mem::take(&mut self.unsynced) {
            self.remove(ctx, &member, GroupError::UnknownMemberId);
            self.begin_rebalance(ctx, RebalanceCause::NeverSynced { member });
        }
    }
}
