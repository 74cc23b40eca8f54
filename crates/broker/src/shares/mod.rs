//! Share partitions (KIP-932), on the broker that leads them.
//!
//! Each group that has sessions here is a [`LedGroup`], whose task loads its partitions, stores their states with the
//! group's coordinator, ends their locks and copies their dead letters. A session acts through a [`ShareMember`].

mod dead_letters;
mod group;
mod loading;
mod member;
mod partition;
mod reader;
mod storing;
mod work_queues;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_ids::PartitionId;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::group::LedGroup;
pub use self::member::{Acquisition, PendingAcknowledgement, ShareMember, ShareSubscription};
use self::reader::READ_AHEAD_BUDGET;
use crate::cluster::Cluster;
use crate::tasks::Tasks;

/// How often a group's locks are looked at, and so how much longer than its duration one may last.
const TICK: Duration = Duration::from_millis(200);

/// The share groups that read from this broker.
pub struct Shares {
    cluster: Arc<Cluster>,
    tasks: Tasks,
    /// The memory that is left for reading ahead.
    read_ahead: Arc<Semaphore>,
    groups: Mutex<BTreeMap<Arc<str>, Arc<LedGroup>>>,
}

impl Shares {
    pub(crate) fn new(cluster: Arc<Cluster>, tasks: Tasks) -> Self {
        Self { cluster, tasks, read_ahead: Semaphore::new(READ_AHEAD_BUDGET).into(), groups: Mutex::default() }
    }

    pub fn member(self: &Arc<Self>, group: &str, id: &str) -> ShareMember {
        ShareMember::new(self.group(group), id.into())
    }

    /// Loads a partition that no member may have asked for, so that its dead letters are copied.
    pub(crate) fn load(self: &Arc<Self>, group: &str, partition: PartitionId) -> Result<(), ResponseError> {
        self.group(group).partition(partition).map(drop)
    }

    fn group(self: &Arc<Self>, id: &str) -> Arc<LedGroup> {
        let start = || {
            let group = Arc::new(LedGroup::new(id.into(), self.cluster.clone(), self.read_ahead.clone()));
            self.tasks.spawn(self.clone().run(group.clone()));
            group
        };
        self.groups.lock().entry(id.into()).or_insert_with(start).clone()
    }

    async fn run(self: Arc<Self>, group: Arc<LedGroup>) {
        let ticking = async {
            while !self.remove_if_unused(&group) {
                sleep(TICK).await;
                group.tick();
            }
        };
        tokio::select! {
            biased;
            () = group.store_states() => {}
            () = group.load_states() => {}
            () = group.copy_dead_letters() => {}
            () = ticking => {}
        }
    }

    fn remove_if_unused(&self, group: &Arc<LedGroup>) -> bool {
        let mut groups = self.groups.lock();
        // The map and the task hold one each. Any other comes from the map, under its lock.
        Arc::strong_count(group) == 2 && group.is_empty() && groups.remove(&group.id).is_some()
    }
}
