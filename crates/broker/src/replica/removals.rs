//! No replica misses a deletion (rule 15): how long tombstones and markers wait for followers, and what a follower
//! does that was not waited for.

use std::sync::Arc;

use raftsman_host::time;
use raftsman_ids::{Offset, Removals};
use raftsman_log::{Continuity, LogError};
use raftsman_replication::FetchPosition;
use tracing::{info, warn};

use super::{FollowUp, LogFacts, Replica, State};

impl Replica {
    /// The offset below which any replica may remove tombstones and markers. `None` unless this one leads.
    pub(crate) fn copied_end(&self) -> Option<Offset> {
        let State { machine, log, .. } = &*self.state.lock();
        machine.copied_end(time::now(), &LogFacts(log), self.services.active_epoch())
    }

    pub(crate) fn has_expired_tombstones(&self) -> bool {
        self.state.lock().log.has_expired_tombstones(self.services.clock.now())
    }

    /// Finds out what may be gone from a log that has no record of it. It blocks.
    pub(super) fn scan_for_gaps(&self) -> Result<(), LogError> {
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
            Continuity::Broken if !state.machine.handle_missed_deletion() => {
                self.queue_scrub(state);
                Err("it may have missed a deletion, and must leave the ISR before it starts over".to_owned())
            }
            Continuity::Broken | Continuity::NewSource => Ok(Some(FollowUp::CopyUnder(asked, removals))),
        }
    }

    /// Records which removals the log copies under from now on, emptying it first if need be. It waits for the disk.
    pub(super) fn copy_under(self: &Arc<Self>, asked: FetchPosition, removals: Option<Removals>) {
        let state = &mut *self.state.lock();
        if !state.machine.is_at(&LogFacts(&state.log), asked)
            || !matches!(self.check_continuity(state, asked, removals), Ok(Some(_)))
        {
            return;
        }
        if state.log.continuity(removals) == Continuity::Broken && state.log.size_bytes() > 0 {
            info!(
                "{}: starting over, because compaction has removed tombstones or markers beyond its end, {}",
                self.name, asked.position.end
            );
        }
        let outcome = state.log.follow_removals(removals, self.services.clock.now());
        self.finish_truncation(state, outcome);
    }

    /// Whether the replica must start over, and cannot while the controller may elect it. Asking clears the request.
    pub(crate) fn take_withdrawal(&self) -> bool {
        let is_due = self.state.lock().machine.take_withdrawal();
        if is_due {
            warn!("{}: it counts as complete, yet ends below what its leader has compacted", self.name);
        }
        is_due
    }
}
