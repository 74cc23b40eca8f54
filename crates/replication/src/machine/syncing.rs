//! The machine's syncs and timers.

use std::mem::replace;
use std::time::{Duration, Instant};

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId};

use super::{ReplicaMachine, Role};
use crate::log_view::LogView;
use crate::sync_schedule::{DirtyBytes, Writeback};

/// Where a replica stood when a sync began. The sync counts for an epoch only if it covers that epoch's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "give it to `handle_synced`"]
pub struct SyncPoint {
    leader_epoch: LeaderEpoch,
    reached_epoch: Option<LeaderEpoch>,
}

impl<W> ReplicaMachine<W> {
    /// The shell is about to sync all that the log now holds. Another sync may be under way.
    pub fn handle_sync_start(&mut self, log: &impl LogView, work: Writeback) -> SyncPoint {
        self.schedule.handle_sync_start(work);
        SyncPoint { leader_epoch: self.partition.leader_epoch, reached_epoch: log.position().reached_epoch }
    }

    /// The sync that began at `point` has finished, `took` after it was asked for. Only `log` says how far it got,
    /// since a truncation may have overtaken it.
    pub fn handle_synced(&mut self, now: Instant, log: &impl LogView, point: SyncPoint, took: Duration) {
        let synced_end = log.synced_end();
        match &mut self.role {
            Role::Leader(leader) if leader.epoch() == point.leader_epoch => leader.handle_sync(now, synced_end, took),
            Role::Follower(follower) => follower.handle_sync(point.reached_epoch, synced_end),
            _ => {}
        }
        self.sync_waiters.release_up_to(synced_end);
        self.settle();
    }

    /// Whether another sync must follow the last, be it done or failed. If not, the
    /// [`Effect::Sync`](super::Effect::Sync) is over.
    pub fn continue_syncing(&mut self, now: Instant, log: &impl LogView) -> bool {
        self.is_syncing = self.sync_is_due(now, log);
        self.is_syncing
    }

    /// An [`Effect::WriteBack`](super::Effect::WriteBack) is over, be it done or failed.
    pub fn handle_writeback_done(&mut self) {
        self.is_writing_back = false;
    }

    /// Does what has come due, and forgets the waiters that have given up. Returns whether the ticks must go on.
    pub fn handle_tick(
        &mut self,
        now: Instant,
        log: &impl LogView,
        dirty: DirtyBytes,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
        has_given_up: impl Fn(&W) -> bool,
    ) -> bool {
        if self.is_offline() {
            return false;
        }
        self.review_isr(now, log, active_epoch);

        let awaits_flush = self.settings.flush_after.is_some() && dirty.unsynced > 0;
        if awaits_flush {
            self.schedule.start_flush_timer(now);
        }
        // A new directory is synced in the background, so that the first commit need not wait for that too.
        let prepares_commit =
            dirty.awaits_first_sync && !self.settings.write_caching && !self.is_syncing && !self.sync_is_due(now, log);
        let work = self.schedule.poll_writeback(now, dirty).or(prepares_commit.then_some(Writeback::Sync));
        if work.is_some() && !replace(&mut self.is_writing_back, true) {
            self.pending.writeback = work;
        }

        let has_waiters = self.commit_waiters.prune(&has_given_up) | self.sync_waiters.prune(&has_given_up);
        self.is_ticking = self.has_lagging_follower() || awaits_flush || dirty.awaits_checkpoint() || has_waiters;
        self.is_ticking
    }

    /// Whether a promise calls for a sync: rule 8 or 12, `flush.messages` or `flush.ms`.
    fn sync_is_due(&self, now: Instant, log: &impl LogView) -> bool {
        let unsynced_records = (log.end() - log.synced_end()).unsigned_abs();
        let has_waited = |limit| self.schedule.flush_is_due(now, limit);
        let by_setting = self.settings.flush_messages.is_some_and(|limit| unsynced_records >= limit)
            || (unsynced_records > 0 && self.settings.flush_after.is_some_and(has_waited));
        match &self.role {
            Role::Leader(leader) => by_setting || leader.needs_sync(log.synced_end()),
            Role::Follower(_) => by_setting || self.follower_needs_sync(log),
            Role::Leaderless | Role::Offline => false,
        }
    }

    /// Whether this is a follower whose leader is waiting to hear of its next sync (rule 12).
    pub fn follower_needs_sync(&self, log: &impl LogView) -> bool {
        let Role::Follower(follower) = &self.role else { return false };
        (self.leader_awaits_syncs || !self.settings.write_caching)
            && follower.needs_sync(log.position(), log.synced_end(), self.is_in_sync())
    }
}
