//! The first half of a rebalance: from its cause to the start of the next generation.

use std::time::Duration;

use super::{ClassicGroup, InitialDelay, Phase};
use crate::Response;
use crate::groups::context::Context;
use crate::groups::{DelayedResponse, GroupError, Rebalance, RebalanceCause};

/// The least time for which a rebalance that nobody has joined is extended, whatever timeout its members chose.
const MIN_EXTENSION: Duration = Duration::from_secs(1);

impl ClassicGroup {
    /// Moves the group to PreparingRebalance, unless it is already there.
    pub(super) fn begin_rebalance(&mut self, ctx: &mut Context, cause: RebalanceCause) {
        let now = ctx.now.instant;
        self.phase = match self.phase {
            Phase::Preparing { .. } => return,
            Phase::Empty => Phase::Preparing {
                deadline: now + ctx.config.initial_rebalance_delay,
                initial_delay: Some(InitialDelay {
                    limit: now + self.members.rebalance_timeout(),
                    has_new_members: false,
                }),
            },
            Phase::Completing | Phase::Stable => {
                Phase::Preparing { deadline: now + self.members.rebalance_timeout(), initial_delay: None }
            }
        };
        for (id, request_id) in std::mem::take(&mut self.waiting) {
            ctx.fail_sync(request_id, GroupError::RebalanceInProgress);
            self.renew_session(ctx, &id);
        }
        self.unsynced.clear();
        self.sync_deadline = None;
        ctx.effects.rebalances.push((ctx.group.clone(), cause.clone()));
        self.last_rebalance = Some(Rebalance { began: ctx.now.wall, cause });
    }

    /// Completes the join phase, if every member has joined or the time is up.
    pub(super) fn advance_rebalance(&mut self, ctx: &mut Context) {
        let Phase::Preparing { deadline, initial_delay } = &mut self.phase else { return };
        let now = ctx.now.instant;
        let all_here = self.waiting.len() == self.members.len() && self.pending_members.is_empty();
        match initial_delay {
            Some(_) if now < *deadline => {}
            Some(InitialDelay { limit, has_new_members: has_new_members @ true }) if now < *limit => {
                *has_new_members = false;
                *deadline = (now + ctx.config.initial_rebalance_delay).min(*limit);
            }
            None if now < *deadline && !all_here => {}
            _ => self.complete_join(ctx),
        }
    }

    fn complete_join(&mut self, ctx: &mut Context) {
        // A static member keeps its place until its session ends.
        for id in self.members.ids() {
            let is_static = self.members.get(&id).is_some_and(|member| member.info.instance_id.is_some());
            if !is_static && !self.waiting.contains_key(&id) {
                self.remove(ctx, &id, GroupError::UnknownMemberId);
            }
        }
        if self.waiting.is_empty() && !self.members.is_empty() {
            let deadline = ctx.now.instant + self.members.rebalance_timeout().max(MIN_EXTENSION);
            self.phase = Phase::Preparing { deadline, initial_delay: None };
        } else {
            self.start_generation(ctx);
        }
    }

    fn start_generation(&mut self, ctx: &mut Context) {
        self.generation += 1;
        self.lagging.clear();
        self.protocol = self.members.select_protocol();
        let present = self.leader.take().filter(|leader| self.waiting.contains_key(leader));
        self.leader = present.or_else(|| self.waiting.keys().next().cloned());
        if self.members.is_empty() {
            return self.store_empty(ctx);
        }
        self.phase = Phase::Completing;
        for (id, request_id) in std::mem::take(&mut self.waiting) {
            ctx.respond(request_id, Response::at_once(DelayedResponse::Join(Ok(self.join_response(&id)))));
            self.renew_session(ctx, &id);
        }
        self.unsynced = self.members.ids().into_iter().collect();
        self.sync_deadline = Some(ctx.now.instant + self.members.rebalance_timeout());
    }
}
