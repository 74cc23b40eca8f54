//! A replica whose older records are in the bucket (KIP-405): where its log starts, and how its local log joins on.
//!
//! Replication knows only the local log. So a follower takes its leader's local start, and a new one copies from there.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_decisions::AdvanceRemoteStart;
use raftsman_ids::Offset;
use raftsman_metadata::{Image, Partition};
use raftsman_peer::Failure;
use raftsman_peer::broker::ReadProducerState;
use tokio::time::sleep;
use tracing::error;

use super::{Replica, State};

/// How often a leader looks whether it has been shown the log start that it has asked for.
const ASSIGNMENT_POLL: Duration = Duration::from_millis(2);

impl State {
    /// The partition's log start, wherever that record is.
    pub(super) fn log_start(&self) -> Offset {
        match self.remote.as_deref() {
            None => self.log.start_offset(),
            Some(remote) if remote.manifest.is_some() => remote.start,
            Some(emptied) => emptied.start.max(self.log.start_offset()),
        }
    }
}

impl Replica {
    /// Whether the image keeps the log start, or may come to with an upload.
    pub(super) fn uses_bucket(&self, state: &State) -> bool {
        state.remote.is_some() || state.settings.is_tiered || self.upload_turn.try_lock().is_err()
    }

    /// Has the controller move the log start, if the partition uses the bucket.
    pub(super) async fn advance_remote_start(&self, start: Offset) -> Result<(), ResponseError> {
        let is_due = |state: &State| self.uses_bucket(state) && state.remote.as_ref().is_none_or(|it| it.start < start);
        let leader_epoch = match &*self.state.lock() {
            state if is_due(state) => state.machine.leader(None)?.epoch(),
            _ => return Ok(()),
        };
        let moved = self.services.controller.submit(AdvanceRemoteStart { partition: self.id, leader_epoch, start });
        moved.await.map_err(|_| ResponseError::NotLeaderOrFollower)?;
        let is_kept = || self.services.latest(self.id).is_some_and(|partition| partition.remote.is_some());
        while is_kept() && is_due(&self.state.lock()) {
            self.state.lock().machine.leader(Some(leader_epoch))?;
            sleep(ASSIGNMENT_POLL).await;
        }
        Ok(())
    }

    /// Whether this replica is about to lead, with a log that does not go on from the bucket's. Only an unclean election
    /// picks such a one.
    pub(super) fn must_join_remote_log(&self, partition: &Partition) -> bool {
        let remote = partition.remote.as_deref().filter(|_| partition.leader == Some(self.services.node));
        let Some(remote) = remote else { return false };
        let State { machine, log, .. } = &*self.state.lock();
        let own_epoch = log.epoch_at(remote.end - 1).filter(|_| log.start_offset() < remote.end);
        let has_diverged = own_epoch.zip(remote.last_epoch).is_some_and(|(own, theirs)| own != theirs);
        let begins = machine.leader(Some(partition.leader_epoch)).is_err() && !machine.is_offline();
        begins && (has_diverged || log.end_offset() < remote.end)
    }

    /// Starts the log again where the bucket's ends, since what the bucket has was committed. It waits for the disk.
    pub(super) fn join_remote_log(self: &Arc<Self>, state: &mut State) {
        let Some(end) = state.remote.as_ref().map(|remote| remote.end) else { return };
        let (name, now) = (&self.name, self.services.clock.now());
        error!("{name}: starting again at {end}, because the bucket has records that this log lacks");
        let kept = state.log.keep_copy_from(state.machine.high_watermark(), now);
        match kept.and_then(|()| state.log.restart_at(end, now)) {
            Ok(()) => state.machine.handle_restart(end),
            Err(error) => self.go_offline(state, &error),
        }
    }

    /// What the leader remembers of the producers below `start`, for a follower that is to begin there. `None` unless
    /// those batches are in the bucket.
    pub(super) async fn fetch_producers(&self, start: Offset) -> Result<Option<Bytes>, Failure> {
        let leader = self.followed_leader().filter(|_| self.uses_bucket(&self.state.lock()));
        let Some(leader) = leader else { return Ok(None) };
        let request = ReadProducerState { partition: self.id, below: start };
        let leads = |image: &Image| image.partition(self.id).is_some_and(|it| it.leader == Some(leader));
        self.services.controller.peers().call_while_leading(leader, request, leads).await.map(Some)
    }

    pub(crate) fn producers_below(&self, offset: Offset) -> Result<Vec<u8>, ResponseError> {
        let state = self.state.lock();
        state.machine.leader(None).map(|_| state.log.producers_below(offset))
    }
}
