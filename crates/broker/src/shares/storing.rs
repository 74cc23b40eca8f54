//! Reading and writing a group's states at its coordinator.
//!
//! One call carries all the partitions that have something to store, and the next waits for it. So however many
//! acknowledgements arrive meanwhile, they cost one commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::coordinator_of;
use raftsman_coordinator::shares::{SharePartition, ShareState};
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::settings::OffsetReset;
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_peer::PeerRequest;
use raftsman_peer::broker::{ReadShareState, StoredShareState, WriteShareState};
use tokio::time::{sleep, timeout};
use tracing::{debug, error};

use super::group::LedGroup;
use super::partition::{LEASE, LedPartition};
use crate::replica::Isolation;

/// The wait after a failed call, unless the metadata changes first.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl LedGroup {
    pub(super) async fn store_states(&self) {
        loop {
            let partitions = self.queues.to_store.take().await.into_iter().filter_map(|id| self.find(id));
            let begun = partitions.filter_map(|partition| {
                let (update, write) = partition.begin_write()?;
                Some((update, (partition, write)))
            });
            let (updates, writes): (Vec<_>, Vec<_>) = begun.unzip();
            if writes.is_empty() {
                continue;
            }
            let Some(outcomes) = self.call_coordinator(WriteShareState { group: self.id.to_string(), updates }).await
            else {
                writes.iter().for_each(|(partition, write)| partition.retry_write(write));
                continue;
            };
            for ((partition, write), is_current) in writes.into_iter().zip(outcomes) {
                match is_current {
                    true => partition.finish_write(write),
                    false => partition.end(ResponseError::NotLeaderOrFollower),
                }
            }
        }
    }

    pub(super) async fn load_states(&self) {
        loop {
            let partitions = self.queues.to_load.take().await.into_iter().filter_map(|id| self.find(id));
            let loading = Vec::from_iter(partitions.filter(|partition| partition.is_loading()));
            let partitions = loading.iter().map(|partition| (partition.replica.id, partition.epoch)).collect();
            let outcomes = self.call_coordinator(ReadShareState { group: self.id.to_string(), partitions }).await;
            join_all(loading.iter().zip(outcomes.unwrap_or_default()).map(|(one, outcome)| self.load(one, outcome)))
                .await;
            for partition in loading.iter().filter(|partition| partition.is_loading()) {
                self.queues.to_load.push(partition.replica.id);
            }
        }
    }

    /// Makes a partition serve or end. If its log cannot answer yet, it is left to be read again.
    async fn load(&self, partition: &Arc<LedPartition>, outcome: Result<StoredShareState, i16>) {
        let StoredShareState { state_epoch, state } = match outcome {
            Ok(stored) => stored,
            Err(code) if code == ResponseError::UnknownTopicOrPartition.code() => {
                return partition.end(ResponseError::UnknownTopicOrPartition);
            }
            Err(_) => return partition.end(ResponseError::NotLeaderOrFollower),
        };
        let machine = match state.map(|state| ShareState::decode(&state)) {
            None => self.first_offset(partition).await.map(|start| SharePartition::new(ShareState::starting_at(start))),
            Some(Ok(state)) => resume(partition, state).await,
            Some(Err(cause)) => {
                error!("{}: the state of share group {:?} cannot be read: {cause}", partition.replica.name, self.id);
                return partition.end(ResponseError::KafkaStorageError);
            }
        };
        sleep(LEASE).await;
        machine.into_iter().for_each(|machine| partition.serve(machine, state_epoch));
    }

    /// Where `share.auto.offset.reset` has the group begin.
    async fn first_offset(&self, partition: &LedPartition) -> Result<Offset, ResponseError> {
        let (settings, replica, epoch) = (self.settings(), &partition.replica, Some(partition.epoch));
        let isolation = Isolation::of_level(settings.read_committed.into());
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

    /// Returns `None` once a call that has failed may be made again.
    async fn call_coordinator<R: PeerRequest>(&self, request: R) -> Option<R::Reply> {
        let controller = &self.cluster.controller;
        let mut images = controller.images();
        let find = |image: &Image| coordinator_of(&self.id, image.topic_named(OFFSETS_TOPIC)?);
        let coordinator = find(&images.borrow_and_update());
        if let Some(node) = coordinator {
            match controller.peers().call_while_leading(node, request, |image| find(image) == coordinator).await {
                Ok(reply) => return Some(reply),
                Err(failure) => debug!("the coordinator of share group {:?} has failed a call: {failure}", self.id),
            }
        }
        let _ = timeout(RETRY_PAUSE, images.changed()).await;
        None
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
