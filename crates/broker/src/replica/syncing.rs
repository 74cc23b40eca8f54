//! Running the syncs that the machine asks for, and giving it its ticks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_host::sync::LockGuard;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_log::{LogError, SyncKind};
use raftsman_replication::{DirtyBytes, Writeback};
use tokio::sync::oneshot;

use super::{LogFacts, Replica, State};

/// A sync that failed without harm, as for lack of descriptors, is tried again after this.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Replica {
    /// Syncs the log for as long as a commit or a flush setting calls for it.
    pub(super) async fn sync_while_due(self: Arc<Self>) {
        loop {
            if !self.services.vitals.watch_sync(self.sync(Writeback::Sync)).await {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let State { machine, log, .. } = &mut *self.state.lock();
            if !machine.continue_syncing(time::now(), &LogFacts(log)) {
                return;
            }
        }
    }

    /// Runs a background sync that a tick has queued.
    pub(crate) async fn write_back(self: &Arc<Self>, work: Writeback) {
        self.sync(work).await;
        self.state.lock().machine.handle_writeback_done();
    }

    /// Runs one sync, and returns whether it succeeded.
    pub(super) async fn sync(self: &Arc<Self>, work: Writeback) -> bool {
        let asked_at = time::now();
        self.with_syncs(move |replica| {
            let outcome = replica.run_sync(work, asked_at);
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
        blocking(move || replica.in_sync_turn(|| work(&replica))).await
    }

    /// Runs work that syncs the log's files while no other does, so that a failure reaches the log before any later
    /// success. It blocks.
    pub(super) fn in_sync_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.sync_turn.lock();
        work()
    }

    pub(super) fn run_sync(self: &Arc<Self>, work: Writeback, asked_at: Instant) -> Result<(), LogError> {
        let mut guard = self.state.lock();
        let State { machine, log, .. } = &mut *guard;
        let point = machine.handle_sync_start(&LogFacts(log), work);
        let kind = match work {
            Writeback::Sync => SyncKind::Plain,
            Writeback::Checkpoint => SyncKind::Checkpoint,
        };
        if let Some(job) = log.plan_sync(kind)? {
            let outcome = LockGuard::unlocked(&mut guard, || self.services.meters.fsyncs.time(|| job.run()));
            guard.log.finish_sync(outcome)?;
        }
        let (state, now) = (&mut *guard, time::now());
        state.machine.handle_synced(now, &LogFacts(&state.log), point, now - asked_at);
        self.run_effects(state, now);
        Ok(())
    }

    /// Does what has come due, and returns whether the replica needs further ticks.
    pub(crate) fn tick(self: &Arc<Self>, now: Instant) -> bool {
        // One task ticks every replica, so it does not wait for a long truncation.
        let Some(mut state) = self.state.try_lock() else { return true };
        let state = &mut *state;
        // This rejects the writes that wait in vain.
        let _ = self.check_lease(state, now);
        let State { machine, log, .. } = state;
        let dirty = DirtyBytes {
            unsynced: log.unsynced_bytes(),
            uncheckpointed: log.uncheckpointed_bytes(),
            needs_sync: log.has_unsynced(),
        };
        let active = self.services.active_epoch();
        let goes_on = machine.handle_tick(now, &LogFacts(log), dirty, active, oneshot::Sender::is_closed);
        self.run_effects(state, now);
        goes_on
    }
}
