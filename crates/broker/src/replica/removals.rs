//! No replica misses a deletion (rule 15): how long tombstones and markers wait for followers, and what a follower
//! does that was not waited for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::{NodeId, Offset, Removals};
use raftsman_log::{Continuity, LogError};
use tracing::{info, warn};

use super::{FetchPosition, FollowUp, Replica, State};

/// A follower that is up but has not fetched for this long is cut off. Its fetcher gives up on a reply sooner.
const MAX_SILENCE: Duration = Duration::from_secs(15);

/// Where each follower stood at its last fetch in this leader epoch.
pub(super) struct Copying {
    since: Instant,
    followers: Vec<(NodeId, Offset, Instant)>,
}

impl Copying {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, followers: Vec::new() }
    }

    pub(super) fn handle_fetch(&mut self, node: NodeId, end: Offset, now: Instant) {
        self.followers.retain(|(follower, ..)| *follower != node);
        self.followers.push((node, end, now));
    }

    /// One that has yet to fetch may hold nothing.
    fn last_fetch(&self, node: NodeId) -> (Offset, Instant) {
        let known = self.followers.iter().find(|(follower, ..)| *follower == node);
        known.map_or((Offset(0), self.since), |&(_, end, at)| (end, at))
    }
}

impl Replica {
    /// The offset below which any replica may remove tombstones and markers. `None` unless this one leads.
    pub(crate) fn copied_end(&self) -> Option<Offset> {
        let state = self.state.lock();
        let leader = state.leader(None).ok()?;
        let (partition, throttle) = (&state.partition, state.settings.follower_throttle.rate_for(self.id.index));
        let is_up = |node| self.services.images.borrow().active_epoch(node).is_some();
        // Those in sync hold all that is committed.
        let behind = partition.replicas.iter().copied().filter(|&node| !leader.is_in_sync(node) && is_up(node));
        let fetching = behind.filter_map(|node| {
            let (end, at) = state.copying.last_fetch(node);
            // A throttled follower is silent for as long as it takes to pay for its last fetch.
            let is_throttled = state.catch_up_rate(node, throttle).is_some() && !partition.failed.contains(&node);
            (is_throttled || at.elapsed() < MAX_SILENCE).then_some(end)
        });
        let lowest = fetching.fold(leader.high_watermark(), Offset::min);
        // Any removal would make a follower doubt what it has copied from below earlier ones.
        Some(if state.log.removals_from(lowest).is_some() { Offset(0) } else { lowest })
    }

    pub(crate) fn has_expired_tombstones(&self) -> bool {
        self.state.lock().log.has_expired_tombstones(self.services.clock.now())
    }

    /// Finds out what may be gone from a log that has no record of it. It blocks.
    pub(super) fn survey_removals(&self) -> Result<(), LogError> {
        let Some(job) = self.state.lock().log.plan_gap_scan() else { return Ok(()) };
        let outcome = job.run();
        self.state.lock().log.finish_gap_scan(outcome)
    }

    /// What a follower must do before it takes batches that came with `removals`, if anything.
    pub(super) fn check_continuity(
        &self,
        state: &mut State,
        asked: FetchPosition,
        removals: Option<Removals>,
    ) -> Result<Option<FollowUp>, String> {
        match state.log.continuity(removals) {
            Continuity::Unbroken => Ok(None),
            Continuity::Broken if state.is_counted_on(self.services.node) => {
                state.must_withdraw = true;
                self.request_scrub(state);
                Err("it may have missed a deletion, and must leave the ISR before it starts over".to_owned())
            }
            Continuity::Broken | Continuity::NewSource => Ok(Some(FollowUp::CopyUnder(asked, removals))),
        }
    }

    /// It blocks.
    pub(super) fn copy_under(self: &Arc<Self>, asked: FetchPosition, removals: Option<Removals>) {
        let state = &mut *self.state.lock();
        if !state.is_at(asked) || !matches!(self.check_continuity(state, asked, removals), Ok(Some(_))) {
            return;
        }
        if state.log.continuity(removals) == Continuity::Broken && state.log.size_bytes() > 0 {
            info!(
                "{}: starting over, because compaction has removed tombstones or markers beyond its end, {}",
                self.name, asked.position.end
            );
        }
        let outcome = state.log.follow_removals(removals, self.services.clock.now());
        self.finish_rewind(state, outcome);
    }

    /// Whether it must start over, and cannot while the controller may elect it. Asking clears the request.
    pub(crate) fn take_withdrawal(&self) -> bool {
        let mut state = self.state.lock();
        let is_due = std::mem::take(&mut state.must_withdraw) && state.is_counted_on(self.services.node);
        if is_due {
            warn!("{}: it counts as complete, yet ends below what its leader has compacted", self.name);
        }
        is_due
    }
}

impl State {
    /// Only a log that has lost committed records unnoticed can be both this and behind a removal.
    fn is_counted_on(&self, own: NodeId) -> bool {
        self.partition.isr.contains(&own) || self.partition.elr.contains(&own)
    }
}
