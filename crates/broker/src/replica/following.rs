//! What a follower asks its leader for, and what it does with the reply.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, NodeId, Offset, Removals};
use raftsman_log::{LogError, ReplicateError};
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_replication::{DivergingEpoch, FetchPosition};
use tracing::{error, info};

use super::{Acknowledgement, LogFacts, Replica, State};

/// What the fetcher does next about one partition.
pub(crate) enum FetchPlan {
    Fetch(FetchPosition),
    Throttled(Instant),
    NotFollowing,
}

/// Work on the disk that must be done before the partition is fetched again.
pub(crate) enum FollowUp {
    Truncate(FetchPosition, DivergingEpoch),
    /// The leader has deleted all that this log holds, and starts here.
    Restart(FetchPosition, Offset),
    /// The log must take note of what the leader has removed, and perhaps start over (rule 15).
    CopyUnder(FetchPosition, Option<Removals>),
    AdvanceStart(Offset),
}

impl Replica {
    pub(crate) fn followed_leader(&self) -> Option<NodeId> {
        self.state.lock().machine.followed_leader()
    }

    /// Resolves when a follower's next sync is done, if the leader is waiting to hear of one (rule 12).
    pub(crate) fn next_sync(&self) -> Option<Acknowledgement> {
        let state = &mut *self.state.lock();
        state.machine.wait_for_follower_sync(&LogFacts(&state.log)).map(|wait| state.wait_for(wait))
    }

    pub(crate) fn plan_fetch(&self, leader: NodeId, now: Instant) -> FetchPlan {
        let State { machine, log, .. } = &*self.state.lock();
        let Some(position) =
            machine.fetch_position(&LogFacts(log)).filter(|_| machine.followed_leader() == Some(leader))
        else {
            return FetchPlan::NotFollowing;
        };
        let throttled = machine.fetch_throttle().and_then(|rate| self.services.fetching.blocked_until(now, rate));
        throttled.map_or(FetchPlan::Fetch(position), FetchPlan::Throttled)
    }

    /// Takes the leader's reply to a fetch from `asked`. An error says why it must be asked again, later.
    pub(crate) fn handle_reply(
        self: &Arc<Self>,
        now: Instant,
        asked: FetchPosition,
        reply: &PartitionData,
    ) -> Result<Option<FollowUp>, String> {
        let leader_start = Offset(reply.log_start_offset);
        match ResponseError::try_from_code(reply.error_code) {
            Some(ResponseError::OffsetOutOfRange) => return Ok(Some(FollowUp::Restart(asked, leader_start))),
            Some(error) => return Err(error.to_string()),
            None if reply.diverging_epoch.end_offset >= 0 => {
                let epoch = (reply.diverging_epoch.epoch >= 0).then_some(LeaderEpoch(reply.diverging_epoch.epoch));
                let divergence = DivergingEpoch { epoch, end: Offset(reply.diverging_epoch.end_offset) };
                return Ok(Some(FollowUp::Truncate(asked, divergence)));
            }
            None => {}
        }

        let state = &mut *self.state.lock();
        if !state.machine.is_at(&LogFacts(&state.log), asked) {
            return Ok(None);
        }
        let removals = raftsman_wire::removals(reply);
        if let Some(follow_up) = self.check_continuity(state, asked, removals)? {
            return Ok(Some(follow_up));
        }
        state.machine.handle_fetch_response(raftsman_wire::awaits_syncs(reply));
        let outcome = self.copy(state, reply);
        self.run_effects(state, now);
        let had_room = outcome?;
        let log_start = state.machine.log_start_to_take(&LogFacts(&state.log), leader_start);
        if !had_room && log_start.is_none() {
            return Err("the disk is nearly full".to_owned());
        }
        Ok(log_start.map(FollowUp::AdvanceStart))
    }

    /// Appends the reply's records, and returns whether there was room for them.
    fn copy(self: &Arc<Self>, state: &mut State, reply: &PartitionData) -> Result<bool, String> {
        let records = reply.records.as_deref().unwrap_or_default();
        if let Some(rate) = state.machine.fetch_throttle() {
            self.services.fetching.charge(time::now(), records.len(), rate);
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
        let copied = state.log.append_replicated(records, now).and_then(|()| {
            let (high_watermark, epoch_start) = (Offset(reply.high_watermark), raftsman_wire::epoch_start(reply));
            let reached = state.machine.handle_copied(&LogFacts(&state.log), high_watermark, epoch_start);
            Ok(reached.map_or(Ok(()), |start| state.log.reach_epoch(start.epoch, start.offset))?)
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

    /// Truncates to the diverging epoch (KIP-101; rule 4).
    fn truncate(self: &Arc<Self>, asked: FetchPosition, divergence: DivergingEpoch) {
        let state = &mut *self.state.lock();
        let Some(leader) = state.machine.followed_leader() else { return };
        let Some(cut) = state.machine.handle_divergence(&LogFacts(&state.log), asked, divergence) else { return };
        let (name, from, to, committed) = (&self.name, asked.position.end, cut.to, state.machine.high_watermark());
        let now = self.services.clock.now();
        if cut.keeps_copy() {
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
        self.finish_truncation(state, outcome);
    }

    fn restart(self: &Arc<Self>, asked: FetchPosition, start: Offset) {
        let state = &mut *self.state.lock();
        if state.machine.must_restart_at(&LogFacts(&state.log), asked, start) {
            info!("{}: starting again at {start}, because the leader has deleted all that came before", self.name);
            let outcome = state.log.restart_at(start, self.services.clock.now());
            self.finish_truncation(state, outcome);
        }
    }

    pub(super) fn finish_truncation(self: &Arc<Self>, state: &mut State, outcome: Result<(), LogError>) {
        if let Err(error) = outcome {
            self.handle_error(state, &error);
        } else {
            state.machine.handle_truncated(&LogFacts(&state.log));
            state.first_dirty = state.first_dirty.min(state.log.end_offset());
            self.run_effects(state, time::now());
        }
    }
}
