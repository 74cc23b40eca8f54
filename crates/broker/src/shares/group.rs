//! The partitions of one share group that this broker leads.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_metadata::settings::ShareSettings;
use tokio::sync::Semaphore;

use super::partition::LedPartition;
use super::reader::LogReader;
use super::work_queues::WorkQueues;
use crate::cluster::Cluster;

pub(super) struct LedGroup {
    pub(super) id: Arc<str>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) queues: Arc<WorkQueues>,
    read_ahead: Arc<Semaphore>,
    partitions: Mutex<BTreeMap<PartitionId, Arc<LedPartition>>>,
    /// The group's settings, and the version of the image that they are from.
    settings: Mutex<Option<(u64, Arc<ShareSettings>)>>,
}

impl LedGroup {
    pub(super) fn new(id: Arc<str>, cluster: Arc<Cluster>, read_ahead: Arc<Semaphore>) -> Self {
        Self {
            id,
            cluster,
            read_ahead,
            queues: Arc::default(),
            partitions: Mutex::default(),
            settings: Mutex::default(),
        }
    }

    pub(super) fn settings(&self) -> Arc<ShareSettings> {
        let image = &self.cluster.peek_view().image;
        let mut cached = self.settings.lock();
        if let Some((_, settings)) = cached.as_ref().filter(|(version, _)| *version >= image.version()) {
            return settings.clone();
        }
        let settings = Arc::new(ShareSettings::of(self.cluster.layers(image), image, &self.id));
        let before = cached.replace((image.version(), settings.clone()));
        drop(cached);
        // A new limit or isolation level may let a waiting member have records.
        if before.is_some_and(|(_, before)| before != settings) {
            self.partitions().iter().for_each(|partition| partition.wake_members());
        }
        settings
    }

    /// A partition that this broker leads. One that is new begins to load.
    pub(super) fn partition(&self, id: PartitionId) -> Result<Arc<LedPartition>, ResponseError> {
        let replica = self.cluster.peek_view().replica(id)?.clone();
        let epoch = replica.led_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
        let mut partitions = self.partitions.lock();
        if let Some(known) = partitions.get(&id) {
            if known.epoch == epoch && Arc::ptr_eq(&known.replica, &replica) && !known.has_ended() {
                return Ok(known.clone());
            }
            known.end(ResponseError::NotLeaderOrFollower);
        }
        let reader = LogReader::new(self.read_ahead.clone());
        let partition = Arc::new(LedPartition::new(replica, epoch, self.queues.clone(), reader));
        partitions.insert(id, partition.clone());
        self.queues.to_load.push(id);
        Ok(partition)
    }

    pub(super) fn find(&self, id: PartitionId) -> Option<Arc<LedPartition>> {
        self.partitions.lock().get(&id).cloned()
    }

    pub(super) fn partitions(&self) -> Vec<Arc<LedPartition>> {
        self.partitions.lock().values().cloned().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.lock().is_empty()
    }

    /// Ends the locks that have run out, and forgets the partitions that are no longer led or needed.
    pub(super) fn tick(&self) {
        let (now, settings) = (time::now(), self.settings());
        self.partitions().iter().for_each(|partition| partition.tick(now, &settings));
        let mut partitions = self.partitions.lock();
        for (_, unneeded) in partitions.extract_if(.., |_, partition| !partition.is_needed(now)) {
            unneeded.end(ResponseError::NotLeaderOrFollower);
        }
    }
}
