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

    /// Whether the image keeps the log start, or may come to with an upload that is under way.
    pub(super) fn uses_bucket(&self) -> bool {
        self.remote.is_some() || self.settings.is_tiered
    }
}

impl Replica {
    /// Has the controller move the log start, if the partition uses the bucket.
    pub(super) async fn advance_remote_start(&self, start: Offset) -> Result<(), ResponseError> {
        let is_due = |state: &State| state.uses_bucket() && state.remote.as_ref().is_none_or(|it| it.start < start);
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

    /// Readies a replica that is about to lead, and whose log does not go on from the bucket's. Only an unclean election
    /// picks one. What the bucket has was committed, so it is the local log that gives way. It waits for the disk.
    pub(super) fn join_remote_log(self: &Arc<Self>, state: &mut State, partition: &Partition) {
        let leads_already = state.machine.leader(Some(partition.leader_epoch)).is_ok();
        let begins = partition.leader == Some(self.services.node) && !leads_already && !state.machine.is_offline();
        let Some(remote) = partition.remote.as_deref().filter(|_| begins) else { return };
        let own_epoch = state.log.epoch_at(remote.end - 1).filter(|_| state.log.start_offset() < remote.end);
        let has_diverged = own_epoch.zip(remote.last_epoch).is_some_and(|(own, theirs)| own != theirs);
        if has_diverged || state.log.end_offset() < remote.end {
            error!(
                "{}: starting again at {}, because the bucket has records that this log lacks",
                self.name, remote.end
            );
            match state.log.restart_at(remote.end, self.services.clock.now()) {
                Ok(()) => state.machine.handle_restart(remote.end),
                Err(error) => self.go_offline(state, &error),
            }
        }
    }

    /// What the leader remembers of the producers below `start`, for a follower that is to begin there. `None` unless
    /// those batches are in the bucket.
    pub(super) async fn fetch_producers(&self, start: Offset) -> Result<Option<Bytes>, Failure> {
        let leader = self.followed_leader().filter(|_| self.state.lock().uses_bucket());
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
