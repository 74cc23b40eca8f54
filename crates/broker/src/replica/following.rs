//! What a follower asks its leader for, and what it does with the reply.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use raftsman_ids::{LeaderEpoch, NodeId, Offset, Removals};
use raftsman_log::ReplicateError;
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_replication::{Divergence, Position};
use tracing::{error, info};

use super::{Acknowledgement, Epochs, Replica, Role, State};

/// What a fetch says of one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FetchPosition {
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) position: Position,
    pub(crate) synced_end: Option<Offset>,
    pub(crate) log_start: Offset,
}

pub(crate) enum FetchPlan {
    Fetch(FetchPosition),
    Throttled(Instant),
    NotFollowing,
}

/// Work on the disk that must be done before the partition is fetched again.
pub(crate) enum FollowUp {
    Truncate(FetchPosition, Divergence),
    /// The leader has deleted all that this log holds, and starts here.
    Restart(FetchPosition, Offset),
    /// The log must take note of what the leader has removed, and perhaps start over (rule 15).
    CopyUnder(FetchPosition, Option<Removals>),
    AdvanceStart(Offset),
}

impl Replica {
    pub(crate) fn followed_leader(&self) -> Option<NodeId> {
        if let Role::Follower(follower) = &self.state.lock().role { Some(follower.leader()) } else { None }
    }

    /// Resolves when a follower's next sync is done, if the leader is waiting to hear of one (rule 12).
    pub(crate) fn next_sync(&self) -> Option<Acknowledgement> {
        let mut state = self.state.lock();
        state.follower_needs_sync(self.services.node).then(|| state.awaiting_sync.wait_for(Offset(0)))
    }

    pub(crate) fn plan_fetch(&self, leader: NodeId, now: Instant) -> FetchPlan {
        let state = &*self.state.lock();
        let Some(position) = state.fetch_position().filter(|_| state.partition.leader == Some(leader)) else {
            return FetchPlan::NotFollowing;
        };
        let throttled = self.fetch_rate(state).and_then(|rate| self.services.fetching.blocked_until(now, rate));
        throttled.map_or(FetchPlan::Fetch(position), FetchPlan::Throttled)
    }

    /// Takes the leader's reply to a fetch from `asked`. An error says why it must be asked again, later.
    pub(crate) fn handle_reply(
        self: &Arc<Self>,
        asked: FetchPosition,
        reply: &PartitionData,
    ) -> Result<Option<FollowUp>, String> {
        let leader_start = Offset(reply.log_start_offset);
        match ResponseError::try_from_code(reply.error_code) {
            Some(ResponseError::OffsetOutOfRange) => return Ok(Some(FollowUp::Restart(asked, leader_start))),
            Some(error) => return Err(error.to_string()),
            None if reply.diverging_epoch.end_offset >= 0 => {
                let epoch = (reply.diverging_epoch.epoch >= 0).then_some(LeaderEpoch(reply.diverging_epoch.epoch));
                let divergence = Divergence { epoch, end: Offset(reply.diverging_epoch.end_offset) };
                return Ok(Some(FollowUp::Truncate(asked, divergence)));
            }
            None => {}
        }

        let state = &mut *self.state.lock();
        if !state.is_at(asked) {
            return Ok(None);
        }
        let removals = raftsman_wire::removals(reply);
        if let Some(follow_up) = self.check_continuity(state, asked, removals)? {
            return Ok(Some(follow_up));
        }
        state.durability.leader_awaits_syncs = raftsman_wire::awaits_syncs(reply);
        let outcome = self.copy(state, reply);
        self.settle(state);
        self.start_ticking(state);
        let had_room = outcome?;
        let log_start = Some(leader_start.min(state.high_watermark)).filter(|start| *start > state.log.start_offset());
        if !had_room && log_start.is_none() {
            return Err("the disk is nearly full".to_owned());
        }
        Ok(log_start.map(FollowUp::AdvanceStart))
    }

    /// Returns whether there was room for the records.
    fn copy(&self, state: &mut State, reply: &PartitionData) -> Result<bool, String> {
        let records = reply.records.as_deref().unwrap_or_default();
        if let Some(rate) = self.fetch_rate(state) {
            self.services.fetching.charge(Instant::now(), records.len(), rate);
        }
        let (space, now) = (&self.services.space, self.services.clock.now());
        let has_room = || {
            if INTERNAL_TOPICS.contains(&&*self.name.topic) {
                space.admits_offsets(now)
            } else {
                space.admits(records.len(), now)
            }
        };
        // With no room for records, a log start must still get through: it is what makes room.
        let records = if records.is_empty() || has_room() { records } else { &[] };
        let is_refused = records.len() < reply.records.as_ref().map_or(0, |sent| sent.len());
        let Role::Follower(follower) = &mut state.role else { return Ok(true) };
        let copied = state.log.append_replicated(records, now).and_then(|()| {
            let (high_watermark, epoch_start) = (Offset(reply.high_watermark), raftsman_wire::epoch_start(reply));
            let reached = follower.handle_agreement(&Epochs(&state.log), high_watermark, epoch_start);
            Ok(reached.map_or(Ok(()), |start| state.log.reach_epoch(follower.epoch(), start))?)
        });
        copied.map(|()| !is_refused).map_err(|error| {
            if let ReplicateError::Log(error) = &error {
                self.handle_error(state, error);
            }
            error.to_string()
        })
    }

    pub(crate) async fn follow_up(self: Arc<Self>, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Truncate(asked, divergence) => self.with_syncs(move |own| own.truncate(asked, divergence)).await,
            FollowUp::Restart(asked, start) => self.with_syncs(move |own| own.restart(asked, start)).await,
            FollowUp::CopyUnder(asked, removals) => self.with_syncs(move |own| own.copy_under(asked, removals)).await,
            FollowUp::AdvanceStart(start) => _ = self.advance_start(start).await,
        }
    }

    /// Rule 4.
    fn truncate(self: &Arc<Self>, asked: FetchPosition, divergence: Divergence) {
        let state = &mut *self.state.lock();
        let (is_current, committed) = (state.is_at(asked), state.high_watermark);
        let (true, Role::Follower(follower)) = (is_current, &mut state.role) else { return };
        let cut = follower.handle_divergence(&Epochs(&state.log), divergence);
        let (name, from, to, leader) = (&self.name, asked.position.end, cut.to, follower.leader());
        // The stored high watermark can be behind, so what the metadata has lost track of may be committed too.
        let epoch = follower.epoch();
        let is_untracked = asked.position.last_epoch.is_some_and(|last| last > epoch || last.predates_recovery(epoch));
        let now = self.services.clock.now();
        if cut.loses_committed || is_untracked {
            let place = if cut.loses_committed { "below" } else { "with" };
            error!(
                "{name}: truncating from {from} to {to}, {place} the high watermark {committed}: records are lost that leader {leader} lacks. A copy stays in *.log.orphaned"
            );
            if let Err(error) = state.log.keep_copy_from(to, now) {
                return self.go_offline(state, &error);
            }
        } else {
            info!(
                "{name}: truncating from {from} to {to}, because leader {leader} does not have those uncommitted records"
            );
        }
        let outcome = if cut.starts_over { state.log.restart_at(to, now) } else { state.log.truncate(to, now) };
        self.finish_rewind(state, outcome);
    }

    fn restart(self: &Arc<Self>, asked: FetchPosition, start: Offset) {
        let state = &mut *self.state.lock();
        if state.is_at(asked) && start > asked.position.end {
            info!("{}: starting again at {start}, because the leader has deleted all that came before", self.name);
            let outcome = state.log.restart_at(start, self.services.clock.now());
            self.finish_rewind(state, outcome);
        }
    }

    pub(super) fn finish_rewind(self: &Arc<Self>, state: &mut State, outcome: Result<(), raftsman_log::LogError>) {
        if let Err(error) = outcome {
            self.handle_error(state, &error);
        } else if let Role::Follower(follower) = &mut state.role {
            follower.handle_rewind(&Epochs(&state.log));
            state.first_dirty = state.first_dirty.min(state.log.end_offset());
            self.settle(state);
        }
    }

    fn fetch_rate(&self, state: &State) -> Option<u64> {
        state.catch_up_rate(self.services.node, state.settings.follower_throttle.rate_for(self.id.index))
    }
}

impl State {
    fn fetch_position(&self) -> Option<FetchPosition> {
        let Role::Follower(follower) = &self.role else { return None };
        let log = &self.log;
        let position =
            Position { end: log.end_offset(), last_epoch: log.last_epoch(), reached_epoch: log.reached_epoch() };
        Some(FetchPosition {
            leader_epoch: follower.epoch(),
            position,
            synced_end: follower.synced_end(),
            log_start: log.start_offset(),
        })
    }

    /// Whether a reply to a fetch from `asked` still fits. The role may have changed while it was on its way.
    pub(super) fn is_at(&self, asked: FetchPosition) -> bool {
        self.fetch_position()
            .is_some_and(|now| (now.leader_epoch, now.position) == (asked.leader_epoch, asked.position))
    }

    pub(super) fn follower_needs_sync(&self, node: NodeId) -> bool {
        let Role::Follower(follower) = &self.role else { return false };
        let (synced_end, is_in_sync) = (self.log.synced_end(), self.partition.isr.contains(&node));
        (self.durability.leader_awaits_syncs || !self.settings.write_caching)
            && self.fetch_position().is_some_and(|at| follower.needs_sync(at.position, synced_end, is_in_sync))
    }
}
