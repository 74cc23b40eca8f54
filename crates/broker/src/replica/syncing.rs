//! When a replica's log is synced, and the timers of a replica that is in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::NodeId;
use raftsman_log::{LogError, SyncKind};

use super::{Replica, Role, State};
use crate::blocking;

/// A log is synced when this much is new. Writes are held up for less by many small syncs than by a few large ones.
const WRITEBACK_BYTES: u64 = 4 << 20;
/// It is checkpointed when this much is new, which bounds what a restart scans.
const CHECKPOINT_BYTES: u64 = 32 << 20;
/// Writeback takes a third of the CPU, so a burst at over this many bytes a second goes first, up to these limits.
const BURST_RATE: f64 = 16e6;
const MAX_BURST_TIME: Duration = Duration::from_secs(3);
const MAX_BURST_BYTES: u64 = 256 << 20;
/// A quieter one is checkpointed after this long, unless it has so little that scanning it costs less.
const CHECKPOINT_AGE: Duration = Duration::from_secs(30);
const NEGLIGIBLE_BYTES: u64 = 64 << 10;
/// A sync that failed without harm, as for lack of descriptors, is tried again after this.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Durability {
    /// As the leader last told this follower.
    pub(super) leader_awaits_syncs: bool,
    /// A task is syncing for as long as a sync is due.
    is_syncing: bool,
    is_queued_for_writeback: bool,
    /// When the ticker first saw records that `flush.ms` applies to.
    unsynced_since: Option<Instant>,
    uncheckpointed_since: Option<Instant>,
}

impl Replica {
    /// Starts syncing if a promise calls for it: rules 8 and 12, `flush.messages` or `flush.ms`.
    pub(super) fn sync_if_due(self: &Arc<Self>, state: &mut State) {
        if state.durability.is_syncing || !state.sync_is_due(self.services.node) {
            return;
        }
        state.durability.is_syncing = true;
        let replica = self.clone();
        self.services.runtime.spawn(async move {
            loop {
                if !replica.sync(SyncKind::Plain).await {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                let mut state = replica.state.lock();
                state.durability.is_syncing = state.sync_is_due(replica.services.node);
                if !state.durability.is_syncing {
                    return;
                }
            }
        });
    }

    fn queue_writeback(self: &Arc<Self>, state: &mut State, kind: SyncKind) {
        if !std::mem::replace(&mut state.durability.is_queued_for_writeback, true) {
            let _ = self.services.to_write_back.send((self.clone(), kind));
        }
    }

    /// Runs a sync that the ticker has queued.
    pub(crate) async fn write_back(self: &Arc<Self>, kind: SyncKind) {
        self.sync(kind).await;
        self.state.lock().durability.is_queued_for_writeback = false;
    }

    /// Returns whether it succeeded.
    async fn sync(self: &Arc<Self>, kind: SyncKind) -> bool {
        let asked_at = Instant::now();
        self.with_syncs(move |replica| {
            let outcome = replica.run_sync(kind, asked_at);
            outcome.inspect_err(|error| _ = replica.handle_error(&mut replica.state.lock(), error)).is_ok()
        })
        .await
    }

    /// Runs work that waits for fsync, in its turn and on another thread.
    pub(super) async fn with_syncs<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let (_permit, replica) = (self.services.syncs.acquire().await, self.clone());
        blocking(move || work(&replica)).await
    }

    fn run_sync(self: &Arc<Self>, kind: SyncKind, asked_at: Instant) -> Result<(), LogError> {
        let _turn = self.sync_turn.lock();
        let mut state = self.state.lock();
        let (began_in, reached_epoch) = (state.partition.leader_epoch, state.log.reached_epoch());
        state.durability.unsynced_since = None;
        if kind == SyncKind::Checkpoint {
            state.durability.uncheckpointed_since = None;
        }
        if let Some(job) = state.log.plan_sync(kind)? {
            let outcome =
                parking_lot::MutexGuard::unlocked(&mut state, || self.services.meters.fsyncs.time(|| job.run()));
            state.log.finish_sync(outcome)?;
        }
        let synced_end = state.log.synced_end();
        match &mut state.role {
            Role::Leader(leader) if leader.epoch() == began_in => {
                leader.handle_sync(Instant::now(), synced_end, asked_at.elapsed());
            }
            Role::Follower(follower) => follower.handle_sync(reached_epoch, synced_end),
            _ => {}
        }
        state.awaiting_sync.release_up_to(synced_end);
        self.settle(&mut state);
        Ok(())
    }

    pub(super) fn start_ticking(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_ticking, true) {
            let _ = self.services.to_tick.send(self.clone());
        }
    }

    /// Does what has come due, and returns whether anything else may.
    pub(crate) fn tick(self: &Arc<Self>, now: Instant) -> bool {
        let state = &mut *self.state.lock();
        if matches!(state.role, Role::Gone) {
            return false;
        }
        self.propose_isr(state, now);
        self.settle(state);

        let awaits_flush = state.settings.flush_after.is_some() && state.log.unsynced_bytes() > 0;
        if awaits_flush {
            state.durability.unsynced_since.get_or_insert(now);
            self.sync_if_due(state);
        }

        let new_bytes = state.log.uncheckpointed_bytes();
        let awaits_checkpoint = new_bytes > NEGLIGIBLE_BYTES;
        if awaits_checkpoint {
            let age = now - *state.durability.uncheckpointed_since.get_or_insert(now);
            if let Some(kind) = due_writeback(state.log.unsynced_bytes(), new_bytes, age) {
                self.queue_writeback(state, kind);
            }
        }
        // A new directory or epoch is synced in the background, so that the first commit need not wait for that too.
        if !state.settings.write_caching && !state.durability.is_syncing && state.log.has_unsynced() {
            self.queue_writeback(state, SyncKind::Plain);
        }
        let has_waiters = state.awaiting_commit.prune() | state.awaiting_sync.prune();
        state.is_ticking = state.awaits_follower() || awaits_flush || awaits_checkpoint || has_waiters;
        state.is_ticking
    }
}

/// For a log that has gained `new_bytes` in the `age` since its last checkpoint.
fn due_writeback(unsynced_bytes: u64, new_bytes: u64, age: Duration) -> Option<SyncKind> {
    let is_burst = new_bytes as f64 > BURST_RATE * age.as_secs_f64();
    if is_burst && age < MAX_BURST_TIME && new_bytes < MAX_BURST_BYTES {
        None
    } else if new_bytes >= CHECKPOINT_BYTES || age >= CHECKPOINT_AGE {
        Some(SyncKind::Checkpoint)
    } else {
        (unsynced_bytes >= WRITEBACK_BYTES).then_some(SyncKind::Plain)
    }
}

impl State {
    fn sync_is_due(&self, node: NodeId) -> bool {
        let unsynced_records = (self.log.end_offset() - self.log.synced_end()).unsigned_abs();
        let waited =
            |limit: Duration| limit.is_zero() || self.durability.unsynced_since.is_some_and(|at| at.elapsed() >= limit);
        let by_setting = self.settings.flush_messages.is_some_and(|limit| unsynced_records >= limit)
            || (unsynced_records > 0 && self.settings.flush_after.is_some_and(waited));
        match &self.role {
            Role::Leader(leader) => by_setting || leader.needs_sync(self.log.synced_end()),
            Role::Follower(_) => by_setting || self.follower_needs_sync(node),
            Role::Idle | Role::Gone => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_log_is_synced_in_small_steps_and_a_burst_goes_first() {
        for (unsynced_mib, new_mib, millis, expected) in [
            (3, 20, 3000, None),
            (4, 20, 3000, Some(SyncKind::Plain)),
            (1, 32, 5000, Some(SyncKind::Checkpoint)),
            (1, 1, 30_000, Some(SyncKind::Checkpoint)),
            (200, 200, 2900, None),
            (200, 200, 3000, Some(SyncKind::Checkpoint)),
            (256, 256, 500, Some(SyncKind::Checkpoint)),
        ] {
            let due = due_writeback(unsynced_mib << 20, new_mib << 20, Duration::from_millis(millis));
            assert_eq!(due, expected, "{unsynced_mib} of {new_mib} MiB in {millis} ms");
        }
    }
}
