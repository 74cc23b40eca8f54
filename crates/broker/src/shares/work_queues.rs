//! The sets of partitions that wait for their group's task.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use raftsman_ids::PartitionId;
use tokio::sync::Notify;

/// The work that a group's partitions leave to its task.
#[derive(Default)]
pub(super) struct WorkQueues {
    pub(super) to_load: WorkQueue,
    pub(super) to_store: WorkQueue,
    pub(super) with_dead_letters: WorkQueue,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    partitions: Mutex<BTreeSet<PartitionId>>,
    filled: Notify,
}

impl WorkQueue {
    pub(super) fn push(&self, partition: PartitionId) {
        if self.partitions.lock().insert(partition) {
            self.filled.notify_one();
        }
    }

    /// Waits for work, and takes all of it.
    pub(super) async fn take(&self) -> BTreeSet<PartitionId> {
        loop {
            let partitions = std::mem::take(&mut *self.partitions.lock());
            if !partitions.is_empty() {
                return partitions;
            }
            self.filled.notified().await;
        }
    }
}
