//! The partition directories that no replica has open. Each is opened, deleted on a recorded decision, or set aside
//! (rule 13).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::FinishDirectoryTasks;
use raftsman_host::fs;
use raftsman_host::task::blocking;
use raftsman_ids::{LeaderEpoch, NodeId, PartitionId, Timestamp, TopicId, TopicPartition};
use raftsman_log::{Claim, LogConfig, LogDir, LogError};
use raftsman_metadata::{DirectoryTask, INTERNAL_TOPICS, Image};
use tracing::{error, info, warn};

use crate::cluster::Cluster;
use crate::replica::{Recovered, Replica};
use crate::storage::Disk;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The directories that were found and have no replica yet. Every method blocks.
pub(crate) struct Directories {
    node: NodeId,
    disk: Arc<Disk>,
    /// The logs by name, with `None` for a log that has no topic id, or would not open.
    unclaimed: BTreeMap<TopicPartition, Option<Recovered>>,
}

/// A closed log that has to leave its place.
struct Unassigned {
    name: TopicPartition,
    topic: Option<TopicId>,
    reached_epoch: Option<LeaderEpoch>,
}

impl Directories {
    pub(crate) fn new(node: NodeId, disk: Arc<Disk>, unclaimed: BTreeMap<TopicPartition, Option<Recovered>>) -> Self {
        Self { node, disk, unclaimed }
    }

    /// Deletes or sets aside the directories of `dropped`, and those unclaimed ones that `image` does not assign here.
    /// Returns whether there were any.
    pub(crate) fn clear(&mut self, image: &Image, dropped: &[Arc<Replica>]) -> bool {
        let of_replica = |replica: &Arc<Replica>| Unassigned {
            name: replica.name.clone(),
            topic: Some(replica.id.topic),
            reached_epoch: replica.abandon(),
        };
        let mut unassigned: Vec<Unassigned> = dropped.iter().map(of_replica).collect();
        self.unclaimed.retain(|name, recovered| {
            let stored = || self.disk.logs.topic_id_of(name).unwrap_or_default();
            let topic = recovered.as_ref().map(|recovered| recovered.topic).or_else(stored);
            let namesake = image.topic_named(&name.topic).filter(|now| topic.is_none_or(|topic| topic == now.id));
            let partition = namesake.and_then(|namesake| namesake.partition(name.index));
            let is_assigned = partition.is_some_and(|partition| partition.replicas.contains(&self.node));
            if !is_assigned {
                let reached_epoch = recovered.as_mut().and_then(|recovered| recovered.log.abandon());
                unassigned.push(Unassigned { name: name.clone(), topic, reached_epoch });
            }
            is_assigned
        });
        self.dispose_of(image, &unassigned);
        !unassigned.is_empty()
    }

    /// Opens the log of an assigned partition: the one in its place, the stray that it is to adopt, or a new one.
    pub(crate) fn claim(
        &mut self,
        image: &Image,
        id: PartitionId,
        name: &TopicPartition,
        config: &Arc<LogConfig>,
    ) -> Result<Recovered, LogError> {
        let opened = self.unclaimed.remove(name).flatten().map_or_else(|| self.open(image, id, name, config), Ok);
        opened.inspect_err(|_| {
            if fs::is_dir(&self.disk.logs.path_of(name)) {
                self.unclaimed.insert(name.clone(), None);
            }
        })
    }

    fn open(
        &self,
        image: &Image,
        id: PartitionId,
        name: &TopicPartition,
        config: &Arc<LogConfig>,
    ) -> Result<Recovered, LogError> {
        let disk = &self.disk;
        if let Some(DirectoryTask::Adopt { path }) = image.directory_tasks().get(self.node, id) {
            disk.logs.adopt(path, name, Timestamp::now())?;
        }
        // No group or transaction works without the internal topics.
        let claim = if INTERNAL_TOPICS.contains(&&*name.topic) { Claim::Internal } else { Claim::NewReplica };
        disk.logs.claim_room_for(name, config.reserve_bytes, claim)?;
        let open = || disk.open(name, id.topic, config.clone(), false);
        open().or_else(|error| match error {
            LogError::OtherTopic { found, .. } => {
                self.dispose_of(image, &[Unassigned { name: name.clone(), topic: Some(found), reached_epoch: None }]);
                open()
            }
            error => Err(error),
        })
    }

    fn dispose_of(&self, image: &Image, unassigned: &[Unassigned]) {
        let (disk, mut deleted, mut strays) = (&self.disk, Vec::new(), Vec::new());
        let (to_delete, to_keep): (Vec<_>, Vec<_>) = unassigned.iter().partition(|one| self.is_deleted(image, one));
        let report = |name, error| error!("{name} is not assigned here, and cannot be moved away: {error}");
        for Unassigned { name, .. } in to_delete {
            disk.logs.discard(name).map_or_else(|error| report(name, error), |()| deleted.push(name));
        }
        self.complete_from_journal(&to_keep);
        for Unassigned { name, .. } in to_keep {
            disk.logs.set_aside(name, Timestamp::now()).map_or_else(|error| report(name, error), |to| strays.push(to));
        }
        if let Some(first) = deleted.first() {
            info!("deleted {} replicas that are no longer assigned here, {first} among them", deleted.len());
        }
        if let Some(first) = strays.first() {
            warn!(
                "set aside {} partition directories that the cluster has neither assigned here nor deleted, {first} among \
                 them; `raftsman topic adopt` makes a topic of them",
                strays.len()
            );
        }
        let names: BTreeSet<TopicPartition> = unassigned.iter().map(|one| one.name.clone()).collect();
        for file in [&disk.high_watermarks, &disk.cleaner_offsets].into_iter().filter(|_| !names.is_empty()) {
            file.forget(&names).unwrap_or_else(|error| error!("cannot drop removed replicas' offsets: {error}"));
        }
    }

    fn is_deleted(&self, image: &Image, Unassigned { name, topic, reached_epoch }: &Unassigned) -> bool {
        // A power cut leaves a new log with no topic id.
        let Some(topic) = *topic else { return self.disk.logs.is_blank(name) };
        let task = image.directory_tasks().get(self.node, PartitionId { topic, index: name.index });
        task.is_some_and(|task| task.deletes(*reached_epoch))
    }

    /// Makes the directories hold all their records durably, since the journal restores nothing to a stray.
    fn complete_from_journal(&self, logs: &[&Unassigned]) {
        let (disk, config) = (&self.disk, Arc::new(LogConfig::default()));
        for Unassigned { name, topic, .. } in logs {
            if let Some(topic) = topic.filter(|&topic| disk.journal.holds(PartitionId { topic, index: name.index })) {
                match disk.open(name, topic, config.clone(), false) {
                    Ok(mut reopened) => _ = reopened.log.abandon(),
                    Err(error) => warn!("{name} is set aside without what only the journal has of it: {error}"),
                }
            }
        }
        if !logs.is_empty() {
            disk.logs.sync_file_system().unwrap_or_else(|error| warn!("cannot sync what is set aside: {error}"));
        }
    }
}

/// Tells the controller which directory tasks this broker has done, so that the image can forget them.
pub(crate) async fn report_done(cluster: Arc<Cluster>, logs: LogDir) {
    let mut unreported = 0;
    loop {
        let image = cluster.view_since(unreported).await.image.clone();
        if image.directory_tasks().has_any_for(cluster.id) {
            // A deleted directory that a power cut brought back would be a stray once its task is forgotten.
            let logs = logs.clone();
            let done = FinishDirectoryTasks { node: cluster.id, broker_epoch: cluster.epoch, through: image.version() };
            if blocking(move || logs.sync()).await.is_err() || cluster.submit(done).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
        }
        unreported = image.version() + 1;
    }
}
