//! JoinGroup: who is let in, and whether that calls for a rebalance.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use super::members::Member;
use super::{Classic, Phase, check_group_id};
use crate::Response;
use crate::groups::description::kept_reason;
use crate::groups::effects::Step;
use crate::groups::stored::Profile;
use crate::groups::{
    DelayedResponse, GroupError, JoinRequest, JoinResponse, JoinResponseMember, RebalanceCause, RequestId,
};
use crate::record::millis;
use crate::record::reader::fits_a_string;

/// How long a new member may wait in its first join. Its client has given up by then, and may have joined as another.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// How much of a client's name goes into its member id, which must fit a record however long the name is.
const MAX_ID_PREFIX: usize = 255;

impl Classic {
    /// `spare_id` is for a member that comes without one.
    pub(crate) fn join(&mut self, step: &mut Step, ticket: RequestId, request: &JoinRequest, spare_id: Arc<str>) {
        if let Err(error) = self.try_join(step, ticket, request, spare_id) {
            step.refuse_join(ticket, request.member_id, error);
        }
        self.advance_rebalance(step);
    }

    fn try_join(
        &mut self,
        step: &mut Step,
        ticket: RequestId,
        request: &JoinRequest,
        spare_id: Arc<str>,
    ) -> Result<(), GroupError> {
        check_group_id(step)?;
        let anonymous = request.member_id.is_empty();
        let member = candidate(step, request, if anonymous { spare_id } else { request.member_id.into() })?;
        let invited = request.instance_id.is_none() && self.invited.remove(request.member_id);
        let known = match (anonymous, invited) {
            (true, _) => self.members.by_instance(request.instance_id),
            (false, true) => None,
            (false, false) => Some(self.members.identify(request.member_id, request.instance_id)?),
        };
        let known = known.map(|known| known.profile.id.clone());
        self.check_room(step, known.as_deref())?;
        self.check_protocols(request)?;

        match known {
            Some(old_id) if anonymous => self.replace_static(step, ticket, request, member, &old_id),
            Some(_) => self.rejoin(step, ticket, request, member),
            None if anonymous && request.require_member_id && request.instance_id.is_none() => {
                self.invited.set(&member.profile.id, step.now.instant + member.profile.session_timeout);
                step.refuse_join(ticket, &member.profile.id, GroupError::MemberIdRequired);
            }
            None => self.add(step, ticket, request, member),
        }
        Ok(())
    }

    /// During a rebalance the places go to those who come first, so a group above a lowered limit shrinks to it.
    fn check_room(&mut self, step: &mut Step, known: Option<&str>) -> Result<(), GroupError> {
        let (has_place, taken) = match self.phase {
            Phase::Preparing { .. } => (known.is_some_and(|id| self.waiting.contains_key(id)), self.waiting.len()),
            _ => (known.is_some(), self.members.len()),
        };
        if has_place || taken < step.config.max_group_size {
            return Ok(());
        }
        if let Some(id) = known {
            self.remove(step, id, GroupError::GroupMaxSizeReached);
        }
        Err(GroupError::GroupMaxSizeReached)
    }

    /// Keeps at least one protocol that every member supports.
    fn check_protocols(&self, request: &JoinRequest) -> Result<(), GroupError> {
        let same_type = self.members.is_empty() || *self.protocol_type == *request.protocol_type;
        let in_common = request.protocols.iter().any(|(name, _)| self.members.all_support(name));
        if same_type && in_common && !request.protocol_type.is_empty() {
            Ok(())
        } else {
            Err(GroupError::InconsistentGroupProtocol)
        }
    }

    fn add(&mut self, step: &mut Step, ticket: RequestId, request: &JoinRequest, member: Member) {
        let id = member.profile.id.clone();
        if let Phase::Preparing { gathering: Some(gathering), .. } = &mut self.phase {
            gathering.newcomers = true;
        }
        self.protocol_type = request.protocol_type.into();
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(member);
        self.begin_rebalance(step, RebalanceCause::Joined { member: id.clone(), reason: kept_reason(request.reason) });
        self.hold(step, &id, ticket);
        self.sessions.set(&id, step.now.instant + NEW_MEMBER_TIMEOUT);
    }

    fn rejoin(&mut self, step: &mut Step, ticket: RequestId, request: &JoinRequest, mut member: Member) {
        let id = member.profile.id.clone();
        let before = self.members.get(&id).expect("the member has been identified");
        let lost_its_reply = before.protocols == member.protocols
            && match self.phase {
                Phase::Completing => true,
                Phase::Stable => !self.is_leader(&id),
                Phase::Empty | Phase::Preparing { .. } => false,
            };
        if lost_its_reply {
            self.renew_session(step, &id);
            return step.reply(ticket, Response::at_once(DelayedResponse::Join(Ok(self.joined(&id)))));
        }
        member.profile.instance_id = before.profile.instance_id.clone();
        self.members.insert(member);
        self.rebalance_for(step, ticket, request, id);
    }

    /// A static member that has restarted takes the place of its former self, which is fenced.
    fn replace_static(
        &mut self,
        step: &mut Step,
        ticket: RequestId,
        request: &JoinRequest,
        mut member: Member,
        old_id: &str,
    ) {
        let (id, old_leader) = (member.profile.id.clone(), self.leader.clone().unwrap_or_default());
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        let before = self.remove(step, old_id, GroupError::FencedInstanceId).expect("the instance has a member");
        member.assignment = before.assignment;
        self.members.insert(member);

        // While Completing, the leader is assigning to the old id.
        let undisturbed = matches!(self.phase, Phase::Stable) && self.members.elect_protocol() == self.protocol;
        if !(undisturbed && self.store(step, |member| member.assignment.clone())) {
            return self.rebalance_for(step, ticket, request, id);
        }
        let joined = if request.can_skip_assignment {
            JoinResponse { skip_assignment: self.is_leader(&id), ..self.joined(&id) }
        } else {
            // Told that it leads, an older client would make an assignment that a stable group ignores.
            JoinResponse { leader: old_leader, members: Vec::new(), ..self.joined(&id) }
        };
        self.renew_session(step, &id);
        step.reply(ticket, Response::once_committed(DelayedResponse::Join(Ok(joined))));
    }

    fn rebalance_for(&mut self, step: &mut Step, ticket: RequestId, request: &JoinRequest, id: Arc<str>) {
        self.begin_rebalance(
            step,
            RebalanceCause::Rejoined { member: id.clone(), reason: kept_reason(request.reason) },
        );
        self.hold(step, &id, ticket);
    }

    pub(super) fn joined(&self, id: &Arc<str>) -> JoinResponse {
        let for_leader = |member: &Member| JoinResponseMember {
            member_id: member.profile.id.clone(),
            instance_id: member.profile.instance_id.clone(),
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

/// The member that a request describes, if it is one that can be stored.
fn candidate(step: &Step, request: &JoinRequest, id: Arc<str>) -> Result<Member, GroupError> {
    let allowed = step.config.min_session_timeout..=step.config.max_session_timeout;
    let session_timeout = millis(request.session_timeout_ms).filter(|timeout| allowed.contains(timeout));
    let session_timeout = session_timeout.ok_or(GroupError::InvalidSessionTimeout)?;
    let names =
        [request.client_id, request.client_host, request.protocol_type, request.instance_id.unwrap_or_default()];
    if !names.into_iter().chain(request.protocols.iter().map(|(name, _)| *name)).all(fits_a_string) {
        return Err(GroupError::InvalidRequest);
    }
    let profile = Profile {
        id,
        instance_id: request.instance_id.map(Arc::from),
        client_id: request.client_id.into(),
        client_host: request.client_host.into(),
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        session_timeout,
    };
    let protocols = request.protocols.iter().map(|&(name, metadata)| (name.into(), Bytes::copy_from_slice(metadata)));
    Ok(Member { profile, protocols: protocols.collect(), assignment: Bytes::new() })
}

/// Makes member ids that look like Kafka's: the client's name and a UUID.
#[derive(Debug)]
pub(crate) struct MemberIds(u128);

impl MemberIds {
    pub(crate) fn starting_at(unique: u128) -> Self {
        Self(unique)
    }

    pub(crate) fn next(&mut self, instance_id: Option<&str>, client_id: &str) -> Arc<str> {
        self.0 = self.0.wrapping_add(1);
        let name = instance_id.unwrap_or(client_id);
        format!("{}-{}", &name[..name.floor_char_boundary(MAX_ID_PREFIX)], Uuid::from_u128(self.0)).into()
    }
}
