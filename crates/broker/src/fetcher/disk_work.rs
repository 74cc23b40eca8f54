//! The syncs and truncations that a fetcher's partitions are waiting for. No partition's holds up another's fetch.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use raftsman_ids::PartitionId;

use crate::replica::{FollowUp, Replica};

#[derive(Default)]
pub(super) struct DiskWork {
    under_way: HashSet<(PartitionId, WorkKind)>,
    endings: FuturesUnordered<BoxFuture<'static, (PartitionId, WorkKind)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum WorkKind {
    Sync,
    FollowUp,
}

impl DiskWork {
    /// Watches for the end of the replica's next sync, if the leader must hear of it.
    pub(super) fn watch_sync(&mut self, replica: &Replica) {
        if !self.under_way.contains(&(replica.id, WorkKind::Sync))
            && let Some(synced) = replica.next_sync()
        {
            self.add((replica.id, WorkKind::Sync), synced);
        }
    }

    pub(super) fn start_follow_up(&mut self, replica: &Arc<Replica>, follow_up: FollowUp) {
        self.add((replica.id, WorkKind::FollowUp), tokio::spawn(replica.clone().follow_up(follow_up)));
    }

    /// Whether the partition has work that it cannot be fetched during. A sync is no such work.
    pub(super) fn has_follow_up(&self, id: PartitionId) -> bool {
        self.under_way.contains(&(id, WorkKind::FollowUp))
    }

    pub(super) fn len(&self) -> usize {
        self.under_way.len()
    }

    /// The next partition whose work is done, or `None` if no work is left. Safe to cancel.
    pub(super) async fn next_done(&mut self) -> Option<PartitionId> {
        let work = self.endings.next().await?;
        self.under_way.remove(&work);
        Some(work.0)
    }

    fn add(&mut self, work: (PartitionId, WorkKind), ending: impl Future + Send + 'static) {
        self.under_way.insert(work);
        self.endings.push(ending.map(move |_| work).boxed());
    }
}
