//! Running the syncs that the machine asks for, and giving it its ticks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_host::sync::LockGuard;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_log::{JournalJob, LogDir, LogError, SyncKind};
use raftsman_replication::{DirtyBytes, SyncPoint, Writeback};
use tokio::sync::oneshot;

use super::{FetchEvent, LogFacts, Replica, State};

/// A sync that failed without harm, as for lack of descriptors, is tried again after this.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What a replica has given to the journal.
pub(crate) struct Journaling {
    pub(crate) job: JournalJob,
    replica: Arc<Replica>,
    point: SyncPoint,
    asked_at: Instant,
}

impl Replica {
    /// Starts a sync that a commit or a flush setting calls for. A small one is shared with other logs, in the journal.
    pub(super) fn start_sync(self: &Arc<Self>, state: &State, now: Instant) {
        let services = &self.services;
        if services.uses_journal() && state.log.fits_in(&services.journal) {
            let _ = services.to_journal.send((self.clone(), now));
        } else {
            self.start_own_sync(state.log.awaits_first_sync());
        }
    }

    /// Starts a sync of the log's own files.
    fn start_own_sync(self: &Arc<Self>, is_first: bool) {
        let replica = self.clone();
        self.services.runtime.spawn(async move {
            let services = &replica.services;
            // After a sync of the whole file system, the rest may fit in the journal.
            let is_overtaken = is_first && replica.wait_for_shared_first_sync().await;
            if !is_overtaken && !services.vitals.watch_sync(replica.sync(Writeback::Sync)).await {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            replica.continue_syncing(&mut replica.state.lock(), time::now());
        });
    }

    fn continue_syncing(self: &Arc<Self>, state: &mut State, now: Instant) {
        if state.machine.continue_syncing(now, &LogFacts(&state.log)) {
            self.start_sync(state, now);
        }
    }

    /// Plans the journal's part of a sync that was asked for at `asked_at`, or else starts a sync of the log's own.
    pub(crate) fn plan_journal(self: Arc<Self>, asked_at: Instant) -> Option<Journaling> {
        // One task plans for every replica, so it does not wait for a long truncation.
        let planned = self.state.try_lock().and_then(|mut state| {
            let State { machine, log, .. } = &mut *state;
            let job = log.plan_journal(&self.services.journal, self.id)?;
            Some((job, machine.handle_sync_start(&LogFacts(log), Writeback::Sync)))
        });
        if planned.is_none() {
            self.start_own_sync(false);
        }
        planned.map(|(job, point)| Journaling { job, replica: self, point, asked_at })
    }

    /// Waits for any sync of the file system, and returns whether the log's directory is durable after it.
    async fn wait_for_shared_first_sync(&self) -> bool {
        self.services.first_syncs.wait().await;
        !self.awaits_first_sync()
    }

    fn awaits_first_sync(&self) -> bool {
        self.state.lock().log.awaits_first_sync()
    }

    /// Makes the directories of many new or recovered logs durable with one sync of their file system. If that fails,
    /// each log's own sync will tell. It blocks.
    pub(crate) fn sync_first_together(dir: &LogDir, replicas: &[Arc<Self>]) {
        let planned = Vec::from_iter(replicas.iter().map(|replica| replica.state.lock().log.plan_first_sync()));
        if dir.sync_file_system().is_ok() {
            for (replica, sync) in replicas.iter().zip(planned) {
                sync.into_iter().for_each(|sync| replica.state.lock().log.finish_first_sync(sync));
            }
        }
    }

    /// Runs a background sync that a tick has queued.
    pub(crate) async fn write_back(self: &Arc<Self>, work: Writeback) {
        let has_no_records = work == Writeback::Sync && self.state.lock().log.dirty_bytes() == 0;
        if !(has_no_records && self.wait_for_shared_first_sync().await) {
            self.sync(work).await;
        }
        self.state.lock().machine.handle_writeback_done();
    }

    /// Syncs the segments, and returns whether they now hold all that the journal had of the log.
    pub(crate) async fn sync_segments(self: &Arc<Self>) -> bool {
        self.sync(Writeback::Sync).await && !self.is_offline()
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
        self.finish_sync(&mut guard, point, asked_at, time::now());
        Ok(())
    }

    fn finish_sync(self: &Arc<Self>, state: &mut State, point: SyncPoint, asked_at: Instant, now: Instant) {
        state.machine.handle_synced(now, &LogFacts(&state.log), point, now - asked_at);
        state.subscribers.notify(FetchEvent::Synced);
        self.run_effects(state, now);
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
            in_segments: log.dirty_bytes(),
            awaits_first_sync: log.awaits_first_sync(),
        };
        let active = self.services.active_epoch();
        let goes_on = machine.handle_tick(now, &LogFacts(log), dirty, active, oneshot::Sender::is_closed);
        self.run_effects(state, now);
        goes_on
    }
}

impl Journaling {
    /// Tells the replica what the journal has done. If that is nothing, the log syncs its own files instead.
    pub(crate) fn finish(self, now: Instant) {
        let Self { job, replica, point, asked_at } = self;
        let is_done = replica.state.try_lock().is_some_and(|mut state| {
            let is_durable = state.log.finish_journal(job);
            if is_durable {
                replica.finish_sync(&mut state, point, asked_at, now);
                replica.continue_syncing(&mut state, now);
            }
            is_durable
        });
        if !is_done {
            replica.start_own_sync(false);
        }
    }
}
