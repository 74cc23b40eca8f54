//! ConsumerGroupHeartbeat: who is let in, what they change, and what they are told.

use std::sync::Arc;

use super::holding::Holding;
use super::messages::{AWAY, JOINING, LEAVING};
use super::{
    Assignor, Contact, Entry, HeartbeatError, HeartbeatRequest, HeartbeatResponse, Incremental, Member, Partitions,
};
use crate::groups::GroupError::{self, InvalidRequest};
use crate::groups::effects::Step;
use crate::groups::{ConsumerConfig, RebalanceCause};
use crate::record::reader::fits_a_string;

impl Incremental {
    /// `id` is the member's own, or a new one if it comes without. A refusal writes nothing.
    pub(crate) fn heartbeat(
        &mut self,
        step: &mut Step,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, HeartbeatError> {
        validate(request, &step.config.consumer)?;
        let predecessor = if request.is_join() {
            self.admit(step, request, &id)?
        } else {
            self.authenticate(request)?;
            None
        };
        let contact = self.contacts.get(&id).copied();
        // A client that has used a newer connection may have given up on this request, and said otherwise since.
        let may_be_stale =
            contact.is_some_and(|seen| request.connected < seen.connected && seen.older != Some(request.connected));
        if let Some(contact) = self.contacts.get_mut(&id).filter(|_| may_be_stale) {
            contact.older = Some(request.connected);
        }
        if let LEAVING | AWAY = request.member_epoch {
            self.leave(step, request, &id, may_be_stale);
            return Ok(HeartbeatResponse { member_epoch: request.member_epoch, ..self.standing(step, id, false) });
        }
        if may_be_stale {
            return self.stale_heartbeat(step, request, id);
        }

        self.update_member(step, request, &id, predecessor)?;
        let is_same_connection = contact.is_some_and(|seen| seen.connected == request.connected);
        if request.names_a_subscription() || !is_same_connection {
            self.set_rights(&id, request.authorizer.as_ref(), step.image);
        }
        self.update_targets(step);
        let is_reassigned = self.reconcile(step, request, &id, is_same_connection);
        let was_informed = contact.is_some_and(|seen| seen.is_informed) && !is_reassigned;
        let holding = self.holding(&id);
        // That a starting member owns nothing does not show that it has heard of an empty assignment.
        let is_informed =
            !holding.is_starting && request.owns().map_or(was_informed, |owned| *owned == holding.assigned);
        self.contacts.insert(id.clone(), Contact { connected: request.connected, older: None, is_informed });
        self.renew_session(step, &id);
        Ok(self.standing(step, id, request.is_full() || is_reassigned || !is_informed))
    }

    /// Answers a heartbeat that may be stale if it would change nothing. Otherwise its client, if there still is one,
    /// is made to send it again.
    fn stale_heartbeat(
        &mut self,
        step: &Step,
        request: &HeartbeatRequest,
        id: Arc<str>,
    ) -> Result<HeartbeatResponse, HeartbeatError> {
        let is_same_member = self.members.get(&id).is_some_and(|member| updated(member.clone(), request) == *member);
        let held: Partitions = self.holding(&id).partitions().copied().collect();
        if request.is_join() || !is_same_member || request.owns().is_some_and(|owned| *owned != held) {
            let message = "the member has used a newer connection; send the heartbeat again";
            return Err(GroupError::CoordinatorLoadInProgress.because(message));
        }
        self.renew_session(step, &id);
        Ok(self.standing(step, id, true))
    }

    /// Returns the static member whose place the newcomer takes, if there is one.
    fn admit(&self, step: &Step, request: &HeartbeatRequest, id: &Arc<str>) -> Result<Option<Arc<str>>, GroupError> {
        if let Some(known) = self.members.get(id) {
            let is_same = known.instance_id.as_deref() == request.instance_id;
            return if is_same { Ok(None) } else { Err(GroupError::FencedInstanceId) };
        }
        match request.instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if self.holding(holder).epoch == AWAY => Ok(Some(holder.clone())),
            Some(_) => Err(GroupError::UnreleasedInstanceId),
            None if self.members.len() < step.config.consumer.max_group_size => Ok(None),
            None => Err(GroupError::GroupMaxSizeReached),
        }
    }

    fn authenticate(&self, request: &HeartbeatRequest) -> Result<(), GroupError> {
        let holding = self.identify(request.member_id, request.instance_id)?;
        let lost_its_reply = request.member_epoch == holding.previous_epoch
            && request.member_epoch < holding.epoch
            && request.owned.as_ref().is_some_and(|owned| owned.is_subset(&holding.assigned));
        let is_current = request.member_epoch == holding.epoch || request.member_epoch < JOINING;
        if is_current || lost_its_reply { Ok(()) } else { Err(GroupError::FencedMemberEpoch) }
    }

    fn update_member(
        &mut self,
        step: &mut Step,
        request: &HeartbeatRequest,
        id: &Arc<str>,
        predecessor: Option<Arc<str>>,
    ) -> Result<(), HeartbeatError> {
        let before = self.members.get(predecessor.as_ref().unwrap_or(id));
        if !request.is_full() && before.is_some_and(|before| !may_change(before, request)) {
            return Ok(());
        }
        let member = updated(before.filter(|_| !request.is_join()).cloned().unwrap_or_default(), request);
        let cause = match before {
            Some(before) if *before == member && predecessor.is_none() => return Ok(()),
            Some(before) if before.subscription == member.subscription && before.assignor == member.assignor => None,
            Some(_) => Some(RebalanceCause::Resubscribed { member: id.clone() }),
            None => Some(RebalanceCause::Joined { member: id.clone(), reason: None }),
        };
        let pattern = member.subscription.pattern.clone();
        let entry = Entry::Member(id.clone(), Some(member));
        if !step.fits_a_batch(&entry.encode(step.group)) {
            return Err(InvalidRequest.because("the subscription does not fit in one record batch"));
        }
        if let Some(pattern) = pattern {
            let others = self.members.iter().filter(|(other, _)| *other != predecessor.as_ref().unwrap_or(id));
            let in_use = others.filter_map(|(_, member)| member.subscription.pattern.as_ref());
            self.patterns.admit(&pattern, in_use, step.image)?;
        }

        cause.into_iter().for_each(|cause| self.begin_rebalance(step, cause));
        let inherited = predecessor.map(|predecessor| {
            let target = self.target(&predecessor).clone();
            self.remove(step, &predecessor);
            Entry::Target(id.clone(), Some(target))
        });
        [entry].into_iter().chain(inherited).for_each(|entry| self.record(step, entry));
        Ok(())
    }

    /// Moves a member as far towards its target as is safe. Returns whether its assignment changed.
    ///
    /// A request on the same connection as the one before shows that the reply to that one arrived.
    fn reconcile(&mut self, step: &mut Step, request: &HeartbeatRequest, id: &Arc<str>, has_heard: bool) -> bool {
        let before = self.holding(id);
        let still_owns_nothing = request.owns().is_none_or(|owned| owned.is_empty() && request.is_full());
        let is_starting = request.is_join() || (before.is_starting && still_owns_nothing);
        // A starting member may yet take up the assignment that it last heard, so it counts as the owner of that.
        let owned = match request.owns() {
            Some(_) if is_starting && !request.is_join() => has_heard.then_some(&before.assigned),
            owned => owned,
        };
        let is_free = |partition: &_| self.owners.get(partition).is_none_or(|owner| owner == id);
        let moved = before.towards(self.target(id), self.target_epoch(), owned, is_free);
        let has_moved = moved.is_some();
        let Some(next) = moved.or_else(|| (is_starting != before.is_starting).then(|| before.clone())) else {
            return false;
        };
        let is_reassigned = next.assigned != before.assigned;
        self.record(step, Entry::Holding(id.clone(), Some(Holding { is_starting, ..next })));
        if has_moved {
            self.time_revocation(step, id);
        }
        is_reassigned
    }

    fn standing(&self, step: &Step, id: Arc<str>, with_assignment: bool) -> HeartbeatResponse {
        let holding = self.holding(&id);
        HeartbeatResponse {
            member_epoch: holding.epoch,
            heartbeat_interval: step.config.consumer.heartbeat_interval,
            assignment: with_assignment.then(|| holding.assigned.clone()),
            member_id: id,
        }
    }
}

fn validate(request: &HeartbeatRequest, config: &ConsumerConfig) -> Result<(), HeartbeatError> {
    let (joins, owns) = (request.is_join(), request.owned.as_ref().is_some_and(|owned| !owned.is_empty()));
    let names = [request.group, request.member_id, request.client_id, request.client_host].into_iter();
    let mut names = names.chain(request.instance_id).chain(request.rack).chain(request.pattern);
    let all_fit = names.all(fits_a_string) && request.topics.iter().flatten().all(|topic| fits_a_string(topic));
    let faults = [
        (request.group.is_empty(), "the group id is empty"),
        (request.instance_id == Some(""), "the instance id is empty"),
        (request.rack == Some(""), "the rack is empty"),
        (!all_fit, "a name in the request is too long to store"),
        (request.member_epoch < AWAY, "the member epoch is below -2"),
        (request.member_epoch == AWAY && request.instance_id.is_none(), "only a static member may leave with epoch -2"),
        (!joins && request.member_id.is_empty(), "the member id is empty"),
        (joins && request.rebalance_timeout.is_none(), "a member that joins must give its rebalance timeout"),
        (joins && !request.names_a_subscription(), "a member that joins must give topics or a regular expression"),
        (joins && owns, "a member that joins must own no partitions"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(is_present, _)| *is_present) {
        return Err(InvalidRequest.because(fault));
    }
    if request.assignor.is_some_and(|name| !config.offers(name)) {
        let offered: Vec<_> = config.assignors.iter().copied().map(Assignor::name).collect();
        let message = format!("the assignor is not among group.consumer.assignors: {}", offered.join(", "));
        return Err(GroupError::UnsupportedAssignor.because(message));
    }
    Ok(())
}

/// Spares the usual heartbeat a copy of the subscription.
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
