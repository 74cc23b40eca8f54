//! ConsumerGroupHeartbeat: admitting a member, updating its subscription, and reconciling its assignment.

use std::sync::Arc;
use std::time::Instant;

use super::current_assignment::CurrentAssignment;
use super::messages::{JOINING, LEAVING, LEAVING_STATIC};
use super::{
    Assignor, ConsumerGroup, ConsumerGroupRecord, HeartbeatRequest, HeartbeatResponse, LastHeartbeat, Member,
    Partitions, memory,
};
use crate::groups::GroupError::{self, InvalidRequest};
use crate::groups::context::Context;
use crate::groups::{ConsumerConfig, GroupRefusal, RebalanceCause};
use crate::record::reader::fits_a_string;

impl ConsumerGroup {
    /// Handles a heartbeat. `id` is the member's own, or a new one if it came without. A refusal writes nothing.
    pub(crate) fn heartbeat(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, GroupRefusal> {
        validate(request, &ctx.config.consumer)?;
        let predecessor = if request.is_join() {
            self.admit(ctx, request, &id)?
        } else {
            self.validate_member(request)?;
            None
        };
        let last = self.last_heartbeats.get(&id).copied();
        let may_be_stale = self.note_connection(&id, request.connected);
        if let LEAVING | LEAVING_STATIC = request.member_epoch {
            self.leave(ctx, request, &id, may_be_stale);
            return Ok(HeartbeatResponse { member_epoch: request.member_epoch, ..self.response(ctx, id, false) });
        }
        if may_be_stale {
            return self.stale_heartbeat(ctx, request, id);
        }

        self.update_member(ctx, request, &id, predecessor)?;
        let is_same_connection = last.is_some_and(|seen| seen.connected == request.connected);
        if request.names_a_subscription() || !is_same_connection {
            self.set_authorizer(&id, request.authorizer.as_ref(), ctx.image);
        }
        self.update_targets(ctx);
        let is_reassigned = self.reconcile(ctx, request, &id, is_same_connection);
        let had_acknowledged = last.is_some_and(|seen| seen.has_acknowledged) && !is_reassigned;
        let current = self.current_assignment(&id);
        // A starting member reports that it owns nothing whatever it was sent, so that acknowledges no empty
        // assignment.
        let has_acknowledged =
            !current.is_starting && request.owns().map_or(had_acknowledged, |owned| *owned == current.assigned);
        self.last_heartbeats
            .insert(id.clone(), LastHeartbeat { connected: request.connected, older: None, has_acknowledged });
        self.renew_session(ctx, &id);
        Ok(self.response(ctx, id, request.is_full() || is_reassigned || !has_acknowledged))
    }

    /// Notes the connection of a member's request, and returns whether the request may be stale. A client that has used
    /// a newer connection may have given up on this request, and sent a different one since.
    pub(super) fn note_connection(&mut self, id: &str, connected: Instant) -> bool {
        let last = self.last_heartbeats.get_mut(id);
        let overtaken = last.filter(|last| connected < last.connected && last.older != Some(connected));
        overtaken.map(|last| last.older = Some(connected)).is_some()
    }

    /// Answers a heartbeat that may be stale, provided that it would change nothing. Otherwise the client, if it is
    /// still waiting, is told to retry.
    fn stale_heartbeat(
        &mut self,
        ctx: &Context,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, GroupRefusal> {
        let is_same_member = self.members.get(&id).is_some_and(|member| updated(member.clone(), request) == *member);
        let held: Partitions = self.current_assignment(&id).partitions().copied().collect();
        if request.is_join() || !is_same_member || request.owns().is_some_and(|owned| *owned != held) {
            let message = "the member has used a newer connection; send the heartbeat again";
            return Err(GroupError::CoordinatorLoadInProgress.because(message));
        }
        self.renew_session(ctx, &id);
        Ok(self.response(ctx, id, true))
    }

    /// Checks that a member may join. Returns the static member whose place it takes, if there is one.
    fn admit(&self, ctx: &Context, request: &HeartbeatRequest, id: &Arc<str>) -> Result<Option<Arc<str>>, GroupError> {
        if let Some(known) = self.members.get(id) {
            let is_same = known.instance_id.as_deref() == request.instance_id;
            return if is_same { Ok(None) } else { Err(GroupError::FencedInstanceId) };
        }
        match request.instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if self.current_assignment(holder).epoch == LEAVING_STATIC => Ok(Some(holder.clone())),
            // A static member of the classic protocol sends nothing when it closes.
            Some(holder) if self.classic_metadata(holder).is_some() => Ok(Some(holder.clone())),
            Some(_) => Err(GroupError::UnreleasedInstanceId),
            None if self.members.len() < ctx.config.consumer.max_group_size => Ok(None),
            None => Err(GroupError::GroupMaxSizeReached),
        }
    }

    fn validate_member(&self, request: &HeartbeatRequest) -> Result<(), GroupError> {
        let current = self.identify(request.member_id, request.instance_id)?;
        if self.classic_metadata(request.member_id).is_some() {
            return Err(GroupError::UnknownMemberId);
        }
        let lost_its_response = request.member_epoch == current.previous_epoch
            && request.member_epoch < current.epoch
            && request.owned.as_ref().is_some_and(|owned| owned.is_subset(&current.assigned));
        let is_current = request.member_epoch == current.epoch || request.member_epoch < JOINING;
        if is_current || lost_its_response { Ok(()) } else { Err(GroupError::FencedMemberEpoch) }
    }

    fn update_member(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: &Arc<str>,
        predecessor: Option<Arc<str>>,
    ) -> Result<(), GroupRefusal> {
        let before = self.members.get(predecessor.as_ref().unwrap_or(id));
        if !request.is_full() && before.is_some_and(|before| !may_change(before, request)) {
            return Ok(());
        }
        let member = updated(before.filter(|_| !request.is_join()).cloned().unwrap_or_default(), request);
        self.put_member(ctx, id, member, predecessor, None)
    }

    /// Adds or changes a member, in the place of its `predecessor` if it has one. A refusal writes nothing.
    pub(super) fn put_member(
        &mut self,
        ctx: &mut Context,
        id: &Arc<str>,
        member: Member,
        predecessor: Option<Arc<str>>,
        reason: Option<String>,
    ) -> Result<(), GroupRefusal> {
        let before = self.members.get(predecessor.as_ref().unwrap_or(id));
        let cause = match before {
            Some(before) if *before == member && predecessor.is_none() => return Ok(()),
            Some(before) if before.subscription == member.subscription && before.assignor == member.assignor => None,
            Some(_) => Some(RebalanceCause::Resubscribed { member: id.clone() }),
            None => Some(RebalanceCause::Joined { member: id.clone(), reason }),
        };
        let pattern = member.subscription.pattern.clone();
        let more =
            memory::of_member(id, &member).saturating_sub(before.map_or(0, |before| memory::of_member(id, before)));
        // What a new subscription is assigned is known only afterwards, so even one of the same size needs room.
        let more =
            more + usize::from(cause.is_some()) + pattern.as_ref().map_or(0, |pattern| self.patterns.growth(pattern));
        let record = ConsumerGroupRecord::Member(id.clone(), Some(member));
        if !ctx.fits_a_batch(&record.encode(ctx.group)) {
            return Err(InvalidRequest.because("the subscription does not fit in one record batch"));
        }
        ctx.check_room_for_members(more).map_err(|error| {
            error.because("the coordinator has used up group.members.max.bytes or group.offsets.max.bytes")
        })?;
        if let Some(pattern) = pattern {
            let others = self.members.iter().filter(|(other, _)| *other != predecessor.as_ref().unwrap_or(id));
            let in_use = others.filter_map(|(_, member)| member.subscription.pattern.as_ref());
            self.patterns.admit(&pattern, in_use, ctx.image)?;
        }

        cause.into_iter().for_each(|cause| self.begin_rebalance(ctx, cause));
        let inherited = predecessor.map(|predecessor| {
            let target = self.target(&predecessor).clone();
            self.remove(ctx, &predecessor);
            ConsumerGroupRecord::TargetAssignment(id.clone(), Some(target))
        });
        [record].into_iter().chain(inherited).for_each(|record| self.write(ctx, record));
        Ok(())
    }

    /// Moves a member as far towards its target as is safe. Returns whether its assignment changed.
    ///
    /// `got_last_response` is true for a request on the same connection as the one before, which shows that the
    /// response to that one arrived.
    fn reconcile(
        &mut self,
        ctx: &mut Context,
        request: &HeartbeatRequest,
        id: &Arc<str>,
        got_last_response: bool,
    ) -> bool {
        let before = self.current_assignment(id);
        let still_owns_nothing = request.owns().is_none_or(|owned| owned.is_empty() && request.is_full());
        let is_starting = request.is_join() || (before.is_starting && still_owns_nothing);
        // A starting member may yet take up the last assignment that it received, so it counts as the owner of that.
        let owned = match request.owns() {
            Some(_) if is_starting && !request.is_join() => got_last_response.then_some(&before.assigned),
            owned => owned,
        };
        let moved = self.next_assignment(id, owned);
        let has_moved = moved.is_some();
        let Some(next) = moved.or_else(|| (is_starting != before.is_starting).then(|| before.clone())) else {
            return false;
        };
        let is_reassigned = next.assigned != before.assigned;
        self.write(
            ctx,
            ConsumerGroupRecord::CurrentAssignment(id.clone(), Some(CurrentAssignment { is_starting, ..next })),
        );
        if has_moved {
            self.schedule_revocation_timeout(ctx, id);
        }
        is_reassigned
    }

    fn response(&self, ctx: &Context, id: Arc<str>, with_assignment: bool) -> HeartbeatResponse {
        let current = self.current_assignment(&id);
        HeartbeatResponse {
            member_epoch: current.epoch,
            heartbeat_interval: ctx.consumer_settings().heartbeat_interval,
            assignment: with_assignment.then(|| current.assigned.clone()),
            member_id: id,
        }
    }
}

fn validate(request: &HeartbeatRequest, config: &ConsumerConfig) -> Result<(), GroupRefusal> {
    let (joins, owns) = (request.is_join(), request.owned.as_ref().is_some_and(|owned| !owned.is_empty()));
    let names = [request.group, request.member_id, request.client_id, request.client_host].into_iter();
    let mut names = names.chain(request.instance_id).chain(request.rack).chain(request.pattern);
    let all_fit = names.all(fits_a_string) && request.topics.iter().flatten().all(|topic| fits_a_string(topic));
    let problems = [
        (request.group.is_empty(), "the group id is empty"),
        (request.instance_id == Some(""), "the instance id is empty"),
        (request.rack == Some(""), "the rack is empty"),
        (!all_fit, "a name in the request is too long to store"),
        (request.member_epoch < LEAVING_STATIC, "the member epoch is below -2"),
        (
            request.member_epoch == LEAVING_STATIC && request.instance_id.is_none(),
            "only a static member may leave with epoch -2",
        ),
        (!joins && request.member_id.is_empty(), "the member id is empty"),
        (joins && request.rebalance_timeout.is_none(), "a member that joins must give its rebalance timeout"),
        (joins && !request.names_a_subscription(), "a member that joins must give topics or a regular expression"),
        (joins && owns, "a member that joins must own no partitions"),
    ];
    if let Some((_, problem)) = problems.into_iter().find(|(is_present, _)| *is_present) {
        return Err(InvalidRequest.because(problem));
    }
    if request.assignor.is_some_and(|name| !config.offers(name)) {
        let offered: Vec<_> = config.assignors.iter().copied().map(Assignor::name).collect();
        let message = format!("the assignor is not among group.consumer.assignors: {}", offered.join(", "));
        return Err(GroupError::UnsupportedAssignor.because(message));
    }
    Ok(())
}

/// Whether the request may change the member. The check saves the usual heartbeat a copy of the subscription.
fn may_change(member: &Member, request: &HeartbeatRequest) -> bool {
    request.names_a_subscription()
        || request.rack.is_some()
        || request.assignor.is_some()
        || request.rebalance_timeout.is_some()
        || (&*member.client_id, &*member.client_host) != (request.client_id, request.client_host)
}

fn updated(mut member: Member, request: &HeartbeatRequest) -> Member {
    (member.client_id, member.client_host) = (request.client_id.into(), request.client_host.into());
    member.instance_id = request.instance_id.map(Arc::from).or(member.instance_id);
    member.rack = request.rack.map(Arc::from).or(member.rack);
    member.assignor = request.assignor.map(Arc::from).or(member.assignor);
    member.rebalance_timeout = request.rebalance_timeout.unwrap_or(member.rebalance_timeout);
    if let Some(topics) = &request.topics {
        member.subscription.names = topics.iter().copied().map(Arc::from).collect();
    }
    if let Some(pattern) = request.pattern {
        member.subscription.pattern = (!pattern.is_empty()).then(|| pattern.into());
    }
    member
}
