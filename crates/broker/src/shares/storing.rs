//! Writing a group's states to its coordinator.
//!
//! One call carries all the partitions that have something to store, and the next waits for it. So however many
//! acknowledgements arrive meanwhile, they cost one commit.

use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_coordinator::coordinator_of;
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_peer::PeerRequest;
use raftsman_peer::broker::WriteShareState;
use tokio::time::timeout;
use tracing::debug;

use super::group::LedGroup;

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

    /// Returns `None` once a call that has failed may be made again.
    pub(super) async fn call_coordinator<R: PeerRequest>(&self, request: R) -> Option<R::Reply> {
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
