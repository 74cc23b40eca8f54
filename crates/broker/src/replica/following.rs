//! What a follower asks its leader for, and what it does with what it is sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raftsman_host::time;
use raftsman_ids::{NodeId, Offset, Removals, Timestamp};
use raftsman_log::{LogError, ReplicateError};
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_replication::{DivergingEpoch, FetchPosition};
use tracing::{error, info};

use super::{FetchEvent, LogFacts, Replica, State};
use crate::stream::{FetchPiece, ReadOffer};

/// How long a follower waits when its leader does not give it the producers that it is to start with.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Where a follower is, and how it may fetch.
#[derive(Clone, Copy)]
pub(crate) struct FetchPlan {
    pub(crate) leader: NodeId,
    pub(crate) at: FetchPosition,
    pub(crate) is_in_sync: bool,
    /// A sync is under way or due, at whose end the leader must be told again.
    pub(crate) awaits_sync: bool,
    /// The bytes a second at which it may fetch, if that is limited.
    pub(crate) throttle: Option<u64>,
    pub(crate) offer: Option<ReadOffer>,
}

/// What came of a piece of a fetch.
pub(crate) enum Copied {
    /// The fetch goes on, and the log is now here.
    Whole(FetchPlan),
    /// The log is not where the leader takes it to be, so another fetch must begin.
    Displaced,
    Needs(FollowUp),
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

    /// `None` unless this replica follows.
    pub(crate) fn plan_fetch(&self) -> Option<FetchPlan> {
        self.state.lock().plan_fetch()
    }

    /// Takes a piece that the leader sent for a log that is `at`. An error says why it must be asked again, later.
    /// `is_in_touch` says whether that leader is sure to get the partition's next records.
    pub(crate) fn handle_piece(
        self: &Arc<Self>,
        now: Instant,
        at: FetchPosition,
        piece: &FetchPiece,
        records: &[u8],
        is_in_touch: bool,
    ) -> Result<Copied, String> {
        let state = &mut *self.state.lock();
        if !state.machine.is_at(&LogFacts(&state.log), at) {
            return Ok(Copied::Displaced);
        }
        if let Some(follow_up) = self.check_continuity(state, at, piece.removals)? {
            return Ok(Copied::Needs(follow_up));
        }
        state.machine.handle_call_for_syncs(piece.awaits_syncs);
        let (was_offered, outcome) = (state.read_offer().is_some(), self.copy(state, piece, records));
        if outcome == Ok(true) && is_in_touch {
            state.machine.handle_fed(now, piece.log_start, || state.subscribers.has_consumer());
        }
        if was_offered && state.read_offer().is_none() {
            state.subscribers.notify(FetchEvent::ReadsChanged);
        }
        self.run_effects(state, now);
        let had_room = outcome?;
        match state.machine.log_start_to_take(&LogFacts(&state.log), piece.log_start) {
            Some(start) => Ok(Copied::Needs(FollowUp::AdvanceStart(start))),
            None if !had_room => Err("the disk is nearly full".to_owned()),
            None if !records.is_empty() && state.log.end_offset() == at.position.end => {
                Err("the leader's next batch is cut short".to_owned())
            }
            None => Ok(state
                .plan_fetch()
                .filter(|plan| plan.at.position.end == piece.end)
                .map_or(Copied::Displaced, Copied::Whole)),
        }
    }

    /// Appends the piece's records, and returns whether there was room for them.
    fn copy(self: &Arc<Self>, state: &mut State, piece: &FetchPiece, records: &[u8]) -> Result<bool, String> {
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
        let is_refused = records.len() < piece.record_bytes;
        let copied = state.log.append_replicated(records, now).and_then(|()| {
            let reached = state.machine.handle_copied(&LogFacts(&state.log), piece.high_watermark, piece.epoch_start);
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
        let producers = match follow_up {
            FollowUp::Restart(_, start) | FollowUp::Truncate(_, DivergingEpoch { epoch: None, end: start }) => {
                self.fetch_producers(start).await
            }
            _ => Ok(None),
        };
        let Ok(producers) = producers else { return tokio::time::sleep(RETRY_PAUSE).await };
        match follow_up {
            FollowUp::Truncate(asked, divergence) => {
                self.with_syncs(move |own| own.truncate(asked, divergence, producers)).await
            }
            FollowUp::Restart(asked, start) => self.with_syncs(move |own| own.restart(asked, start, producers)).await,
            FollowUp::CopyUnder(asked, removals) => self.with_syncs(move |own| own.copy_under(asked, removals)).await,
            FollowUp::AdvanceStart(start) => _ = self.advance_local_start(start).await,
        }
    }

    /// Truncates to the diverging epoch (KIP-101; rule 4).
    fn truncate(self: &Arc<Self>, asked: FetchPosition, divergence: DivergingEpoch, producers: Option<Bytes>) {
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
        let outcome = if cut.starts_over { state.restart_at(to, producers, now) } else { state.log.truncate(to, now) };
        self.finish_truncation(state, outcome);
    }

    fn restart(self: &Arc<Self>, asked: FetchPosition, start: Offset, producers: Option<Bytes>) {
        let state = &mut *self.state.lock();
        if state.machine.must_restart_at(&LogFacts(&state.log), asked, start) {
            info!("{}: starting again at {start}, because all that came before has left the leader's disk", self.name);
            let outcome = state.restart_at(start, producers, self.services.clock.now());
            self.finish_truncation(state, outcome);
        }
    }

    pub(super) fn finish_truncation(self: &Arc<Self>, state: &mut State, outcome: Result<(), LogError>) {
        if let Err(error) = outcome {
            self.handle_error(state, &error);
        } else {
            state.machine.handle_truncated(&LogFacts(&state.log));
            state.first_dirty = state.first_dirty.min(state.log.end_offset());
            state.subscribers.notify(FetchEvent::Changed);
            self.run_effects(state, time::now());
        }
    }
}

impl State {
    fn restart_at(&mut self, start: Offset, producers: Option<Bytes>, now: Timestamp) -> Result<(), LogError> {
        match producers {
            Some(producers) => self.log.restart_with_producers(start, &producers, now),
            None => self.log.restart_at(start, now),
        }
    }

    pub(super) fn plan_fetch(&self) -> Option<FetchPlan> {
        let (machine, log) = (&self.machine, &LogFacts(&self.log));
        Some(FetchPlan {
            leader: machine.followed_leader()?,
            at: machine.fetch_position(log)?,
            is_in_sync: machine.is_in_sync(),
            awaits_sync: machine.follower_needs_sync(log),
            throttle: machine.fetch_throttle(),
            offer: self.read_offer(),
        })
    }
}
