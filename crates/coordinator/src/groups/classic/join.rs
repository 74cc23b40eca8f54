//! JoinGroup: which members are admitted, and whether that starts a rebalance.

use std::sync::Arc;
use std::time::Duration;

use super::{ClassicGroup, Phase, check_group_id};
use crate::Response;
use crate::groups::classic_member::ClassicMember;
use crate::groups::context::Context;
use crate::groups::description::truncated_reason;
use crate::groups::{
    DelayedResponse, GroupError, JoinRequest, JoinResponse, JoinResponseMember, RebalanceCause, RequestId,
};

/// How long a new member may wait in its first join. Its client has given up by then, and may have joined as another.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);

impl ClassicGroup {
    /// Handles JoinGroup. `spare_id` becomes the id of a member that comes without one.
    pub(crate) fn join(&mut self, ctx: &mut Context, request_id: RequestId, request: &JoinRequest, spare_id: Arc<str>) {
        if let Err(error) = self.try_join(ctx, request_id, request, spare_id) {
            ctx.fail_join(request_id, request.member_id, error);
        }
        self.advance_rebalance(ctx);
    }

    fn try_join(
        &mut self,
        ctx: &mut Context,
        request_id: RequestId,
        request: &JoinRequest,
        spare_id: Arc<str>,
    ) -> Result<(), GroupError> {
        check_group_id(ctx)?;
        let has_no_id = request.member_id.is_empty();
        let mut member =
            ClassicMember::from_join(ctx, request, if has_no_id { spare_id } else { request.member_id.into() })?;
        let is_pending = request.instance_id.is_none() && self.pending_members.remove(request.member_id);
        let known = match (has_no_id, is_pending) {
            (true, _) => self.members.by_instance(request.instance_id),
            (false, true) => None,
            (false, false) => Some(self.members.identify(request.member_id, request.instance_id)?),
        };
        // A member that joins again keeps its assignment, which a change of protocol goes on from.
        member.assignment = known.map(|known| known.assignment.clone()).unwrap_or_default();
        let more = member.bytes().saturating_sub(known.map_or(0, ClassicMember::bytes));
        let known = known.map(|known| known.info.id.clone());
        self.check_max_size(ctx, known.as_deref())?;
        self.check_protocols(request)?;
        ctx.check_room_for_members(more + request.protocol_type.len().saturating_sub(self.protocol_type.len()))?;

        match known {
            Some(old_id) if has_no_id => self.replace_static(ctx, request_id, request, member, &old_id),
            Some(_) => self.rejoin(ctx, request_id, request, member),
            None if has_no_id && request.require_member_id && request.instance_id.is_none() => {
                self.pending_members.set(&member.info.id, ctx.now.instant + member.info.session_timeout);
                ctx.fail_join(request_id, &member.info.id, GroupError::MemberIdRequired);
            }
            None => self.add(ctx, request_id, request, member),
        }
        Ok(())
    }

    /// Enforces `group.max.size`. During a rebalance the first to join are kept, so a group above a lowered limit
    /// shrinks to it.
    fn check_max_size(&mut self, ctx: &mut Context, known: Option<&str>) -> Result<(), GroupError> {
        let (has_place, taken) = match self.phase {
            Phase::Preparing { .. } => (known.is_some_and(|id| self.waiting.contains_key(id)), self.waiting.len()),
            _ => (known.is_some(), self.members.len()),
        };
        if has_place || taken < ctx.config.max_group_size {
            return Ok(());
        }
        if let Some(id) = known {
            self.remove(ctx, id, GroupError::GroupMaxSizeReached);
        }
        Err(GroupError::GroupMaxSizeReached)
    }

    /// Checks that at least one protocol would still be supported by every member.
    fn check_protocols(&self, request: &JoinRequest) -> Result<(), GroupError> {
        let same_type = self.members.is_empty() || *self.protocol_type == *request.protocol_type;
        let in_common = request.protocols.iter().any(|(name, _)| self.members.all_support(name));
        if same_type && in_common && !request.protocol_type.is_empty() {
            Ok(())
        } else {
            Err(GroupError::InconsistentGroupProtocol)
        }
    }

    fn add(&mut self, ctx: &mut Context, request_id: RequestId, request: &JoinRequest, member: ClassicMember) {
        let id = member.info.id.clone();
        if let Phase::Preparing { initial_delay: Some(initial_delay), .. } = &mut self.phase {
            initial_delay.has_new_members = true;
        }
        self.protocol_type = request.protocol_type.into();
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(member);
        self.begin_rebalance(
            ctx,
            RebalanceCause::Joined { member: id.clone(), reason: truncated_reason(request.reason) },
        );
        self.park(ctx, &id, request_id);
        self.sessions.set(&id, ctx.now.instant + NEW_MEMBER_TIMEOUT);
    }

    fn rejoin(&mut self, ctx: &mut Context, request_id: RequestId, request: &JoinRequest, mut member: ClassicMember) {
        let id = member.info.id.clone();
        let before = self.members.get(&id).expect("the member has been identified");
        let lost_its_response = before.protocols == member.protocols
            && match self.phase {
                Phase::Completing => true,
                Phase::Stable => !self.is_leader(&id),
                Phase::Empty | Phase::Preparing { .. } => false,
            };
        if lost_its_response {
            self.renew_session(ctx, &id);
            return ctx.respond(request_id, Response::at_once(DelayedResponse::Join(Ok(self.join_response(&id)))));
        }
        member.info.instance_id = before.info.instance_id.clone();
        self.members.insert(member);
        self.rebalance_for(ctx, request_id, request, id);
    }

    /// Gives a restarted static member its old place, and fences its old member id (KIP-345).
    fn replace_static(
        &mut self,
        ctx: &mut Context,
        request_id: RequestId,
        request: &JoinRequest,
        member: ClassicMember,
        old_id: &str,
    ) {
        let (id, old_leader) = (member.info.id.clone(), self.leader.clone().unwrap_or_default());
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        self.remove(ctx, old_id, GroupError::FencedInstanceId);
        self.members.insert(member);

        // While the rebalance is completing, the leader is assigning to the old id, so the group must rebalance again.
        let undisturbed = matches!(self.phase, Phase::Stable) && self.members.select_protocol() == self.protocol;
        if !(undisturbed && self.store(ctx, |member| member.assignment.clone())) {
            return self.rebalance_for(ctx, request_id, request, id);
        }
        let response = self.response_without_rebalance(request, &id, old_leader);
        self.renew_session(ctx, &id);
        ctx.respond(request_id, Response::once_committed(DelayedResponse::Join(Ok(response))));
    }

    /// The response to a static member that has taken another's place in a stable group.
    pub(crate) fn response_without_rebalance(
        &self,
        request: &JoinRequest,
        id: &Arc<str>,
        old_leader: Arc<str>,
    ) -> JoinResponse {
        if request.can_skip_assignment {
            JoinResponse { skip_assignment: self.is_leader(id), ..self.join_response(id) }
        } else {
            // If told that it leads, an older client would make an assignment that a stable group ignores.
            JoinResponse { leader: old_leader, members: Vec::new(), ..self.join_response(id) }
        }
    }

    fn rebalance_for(&mut self, ctx: &mut Context, request_id: RequestId, request: &JoinRequest, id: Arc<str>) {
        self.begin_rebalance(
            ctx,
            RebalanceCause::Rejoined { member: id.clone(), reason: truncated_reason(request.reason) },
        );
        self.park(ctx, &id, request_id);
    }

    pub(super) fn join_response(&self, id: &Arc<str>) -> JoinResponse {
        let for_leader = |member: &ClassicMember| JoinResponseMember {
            member_id: member.info.id.clone(),
            instance_id: member.info.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()).clone(),
        };
        JoinResponse {
            member_id: id.clone(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if self.is_leader(id) { self.members.iter().map(for_leader).collect() } else { Vec::new() },
        }
    }
}
