//! A replica whose log has failed, and the one that takes its place when the log is reopened (rule 11).

use std::sync::Arc;

use raftsman_host::time;
use raftsman_ids::Offset;
use raftsman_log::LogError;
use raftsman_replication::{FailedReplica, Writeback};
use tracing::{debug, error};

use super::syncing::RETRY_PAUSE;
use super::{Replica, State};

impl Replica {
    pub(super) fn go_offline(self: &Arc<Self>, state: &mut State, error: &LogError) {
        if !state.machine.handle_failure() {
            return;
        }
        if state.machine.partition().failed.contains(&self.services.node) && !state.is_withdrawn_for_repair {
            debug!("{}: the reopened replica has failed again: {error}", self.name);
        } else {
            error!("{}: the replica is offline until its disk works again: {error}", self.name);
        }
        state.faults.failure = Some(error.to_string());
        self.run_effects(state, time::now());
    }

    /// How far the replica is on its way back, given that the controller has marked it as failed.
    pub(crate) fn failed_state(&self) -> FailedReplica {
        // Whatever holds the lock for long is waiting for the disk.
        match self.state.try_lock().as_deref() {
            Some(state) if state.machine.is_offline() => FailedReplica::Offline,
            Some(State { awaits_trial_sync: true, .. }) | None => FailedReplica::Syncing,
            Some(State { is_withdrawn_for_repair: true, .. }) => FailedReplica::Repairing,
            Some(_) => FailedReplica::Sound,
        }
    }

    /// Closes a failed log, and has `reopen` open it again with the last high watermark. The replica is not removed
    /// meanwhile, so its directory is still its own. It waits for the disk.
    pub(crate) fn with_log_released<T>(
        &self,
        reopen: impl FnOnce(Offset) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let (_turn, mut state) = (self.sync_turn.lock(), self.state.lock());
        assert!(state.machine.is_offline(), "{} is reopened while it serves", self.name);
        if state.is_removed {
            return Err(LogError::Closed);
        }
        state.log.abandon();
        let committed = state.machine.high_watermark();
        drop(state);
        reopen(committed)
    }

    /// Notes for `cluster health` why the log could not be reopened.
    pub(crate) fn record_failure(&self, error: &LogError) {
        self.state.lock().faults.failure = Some(error.to_string());
    }

    /// Starts the checkpoint by which a reopened log shows that its disk works.
    pub(crate) fn start_trial_sync(self: &Arc<Self>) {
        self.state.lock().awaits_trial_sync = true;
        let replica = self.clone();
        self.services.runtime.spawn(async move {
            while !replica.sync(Writeback::Checkpoint).await && !replica.is_offline() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            replica.state.lock().awaits_trial_sync = false;
        });
    }
}
