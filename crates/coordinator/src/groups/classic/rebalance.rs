//! The first half of a rebalance: from its cause to the start of the next generation.

use std::time::Duration;

use super::{Classic, Gathering, Phase};
use crate::Response;
use crate::groups::effects::Step;
use crate::groups::{DelayedResponse, GroupError, Rebalance, RebalanceCause};

/// The least time for which a rebalance that nobody has joined is extended, whatever timeout its members chose.
const MIN_EXTENSION: Duration = Duration::from_secs(1);

impl Classic {
    /// Does nothing if the group is already waiting for its members to join.
    pub(super) fn begin_rebalance(&mut self, step: &mut Step, cause: RebalanceCause) {
        let now = step.now.instant;
        self.phase = match self.phase {
            Phase::Preparing { .. } => return,
            Phase::Empty => Phase::Preparing {
                deadline: now + step.config.initial_rebalance_delay,
                gathering: Some(Gathering { limit: now + self.members.rebalance_timeout(), newcomers: false }),
            },
            Phase::Completing | Phase::Stable => {
                Phase::Preparing { deadline: now + self.members.rebalance_timeout(), gathering: None }
            }
        };
        for (id, ticket) in std::mem::take(&mut self.waiting) {
            step.refuse_sync(ticket, GroupError::RebalanceInProgress);
            self.renew_session(step, &id);
        }
        self.unsynced.clear();
        self.sync_deadline = None;
        step.effects.rebalances.push((step.group.clone(), cause.clone()));
        self.last_rebalance = Some(Rebalance { began: step.now.wall, cause });
    }

    /// Ends the wait for joins, if everyone is here or the time is up.
    pub(super) fn advance_rebalance(&mut self, step: &mut Step) {
        let Phase::Preparing { deadline, gathering } = &mut self.phase else { return };
        let now = step.now.instant;
        let all_here = self.waiting.len() == self.members.len() && self.invited.is_empty();
        match gathering {
            Some(_) if now < *deadline => {}
            Some(Gathering { limit, newcomers: newcomers @ true }) if now < *limit => {
                *newcomers = false;
                *deadline = (now + step.config.initial_rebalance_delay).min(*limit);
            }
            None if now < *deadline && !all_here => {}
            _ => self.close_joins(step),
        }
    }

    fn close_joins(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends.
        for id in self.members.ids() {
            let is_static = self.members.get(&id).is_some_and(|member| member.profile.instance_id.is_some());
            if !is_static && !self.waiting.contains_key(&id) {
                self.remove(step, &id, GroupError::UnknownMemberId);
            }
        }
        if self.waiting.is_empty() && !self.members.is_empty() {
            let deadline = step.now.instant + self.members.rebalance_timeout().max(MIN_EXTENSION);
            self.phase = Phase::Preparing { deadline, gathering: None };
        } else {
            self.start_generation(step);
        }
    }

    fn start_generation(&mut self, step: &mut Step) {
        self.generation += 1;
        self.protocol = self.members.elect_protocol();
        let present = self.leader.take().filter(|leader| self.waiting.contains_key(leader));
        self.leader = present.or_else(|| self.waiting.keys().next().cloned());
        if self.members.is_empty() {
            return self.store_empty(step);
        }
        self.phase = Phase::Completing;
        for (id, ticket) in std::mem::take(&mut self.waiting) {
            step.reply(ticket, Response::at_once(DelayedResponse::Join(Ok(self.joined(&id)))));
            self.renew_session(step, &id);
        }
        self.unsynced = self.members.ids().into_iter().collect();
        self.sync_deadline = Some(step.now.instant + self.members.rebalance_timeout());
    }
}
