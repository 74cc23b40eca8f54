//! Bringing a group's partitions into service: reading their states from the coordinator, and fitting them to the log.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use kafka_protocol::ResponseError;
use raftsman_coordinator::shares::{SharePartition, ShareState};
use raftsman_host::time;
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::settings::OffsetReset;
use raftsman_peer::broker::{ReadShareState, StoredShareState};
use tokio::time::{sleep, sleep_until};
use tracing::{error, warn};

use super::group::LedGroup;
use super::partition::{LEASE, LedPartition};
use crate::replica::Isolation;

/// The wait before a log that could not answer is asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// After this many failures in a row the log's trouble is more than a new leader's first moments.
const FAILURES_BEFORE_WARNING: usize = 20;

type StateRead = (Arc<LedPartition>, Result<StoredShareState, i16>);

impl LedGroup {
    /// Loads partitions side by side, so that one whose log is slow holds up no other.
    pub(super) async fn load_states(&self) {
        let mut reads = std::pin::pin!(stream::repeat(()).then(|()| self.read_states()));
        let mut loads = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(read) = reads.next() => loads.extend(read.into_iter().map(|one| self.load(one))),
                Some(()) = loads.next() => {}
            }
        }
    }

    /// Waits for partitions to load, and reads their states in one call. If that fails, it queues them again.
    async fn read_states(&self) -> Vec<StateRead> {
        let partitions = self.queues.to_load.take().await.into_iter().filter_map(|id| self.find(id));
        let loading = Vec::from_iter(partitions.filter(|partition| partition.is_loading()));
        let partitions = loading.iter().map(|partition| (partition.replica.id, partition.epoch)).collect();
        let outcomes = self.call_coordinator(ReadShareState { group: self.id.to_string(), partitions }).await;
        if outcomes.is_none() {
            loading.iter().for_each(|partition| self.queues.to_load.push(partition.replica.id));
        }
        loading.into_iter().zip(outcomes.unwrap_or_default()).collect()
    }

    /// Makes a partition serve or end.
    async fn load(&self, (partition, outcome): StateRead) {
        let StoredShareState { state_epoch, state } = match outcome {
            Ok(stored) => stored,
            Err(code) if code == ResponseError::UnknownTopicOrPartition.code() => {
                return partition.end(ResponseError::UnknownTopicOrPartition);
            }
            Err(_) => return partition.end(ResponseError::NotLeaderOrFollower),
        };
        let (name, group) = (&partition.replica.name, &self.id);
        let state = match state.map(|state| ShareState::decode(&state)).transpose() {
            Ok(state) => state,
            Err(cause) => {
                error!("{name}: the state of share group {group:?} cannot be read: {cause}");
                return partition.end(ResponseError::KafkaStorageError);
            }
        };
        let lease_ends = time::now() + LEASE;
        for failures in (1..).take_while(|_| partition.is_loading()) {
            let machine = match state.clone() {
                Some(state) => resume(&partition, state).await,
                None => self.first_offset(&partition).await.map(ShareState::starting_at).map(SharePartition::new),
            };
            match machine {
                Ok(machine) => {
                    sleep_until(lease_ends.into()).await;
                    return partition.serve(machine, state_epoch);
                }
                Err(cause) if failures == FAILURES_BEFORE_WARNING => {
                    warn!("{name}: share group {group:?} waits to learn where it stands in the log: {cause}");
                }
                Err(_) => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Where `share.auto.offset.reset` has the group begin.
    async fn first_offset(&self, partition: &LedPartition) -> Result<Offset, ResponseError> {
        let (settings, replica, epoch) = (self.settings(), &partition.replica, Some(partition.epoch));
        let isolation = Isolation::committed_if(settings.read_committed);
        let latest = replica.latest(epoch, isolation)?;
        let first = match settings.auto_offset_reset {
            OffsetReset::Latest => latest,
            OffsetReset::Earliest => replica.earliest(epoch)?,
            OffsetReset::ByDuration(age) => {
                let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                let since = Timestamp(self.cluster.controller.clock().now().0.saturating_sub(age).max(0));
                replica.find_by_time(epoch, Some(since), isolation).await?.unwrap_or(latest)
            }
        };
        Ok(first.offset)
    }
}

/// Goes on from a stored state, less what it says of records that this leader's log has lost.
async fn resume(partition: &LedPartition, state: ShareState) -> Result<SharePartition, ResponseError> {
    let written_in = state.leader_epoch;
    let mut machine = SharePartition::new(state);
    if let Some(epoch) = written_in
        && let Some((_, end)) = partition.replica.end_of_epoch(Some(partition.epoch), epoch).await?
    {
        machine.handle_truncation(end);
    }
    Ok(machine)
}
