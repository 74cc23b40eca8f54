//! What brokers have yet to do to their partition directories. A broker deletes records on no other grounds (rule 13).

use imbl::OrdMap;
use raftsman_ids::{LeaderEpoch, NodeId, PartitionId};

use crate::{Partition, Topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DirectoryTask {
    /// The topic was deleted.
    Delete,
    /// The replica was removed from this broker as `epoch` began. A log that has reached that epoch is a later one.
    DeleteIfOlder { epoch: LeaderEpoch },
    /// The stray directory at `path` is to become the replica.
    Adopt { path: String },
}

/// Each broker's tasks, kept until it reports them done, however long it is away.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DirectoryTasks(OrdMap<NodeId, OrdMap<PartitionId, PendingTask>>);

#[derive(Clone, Debug, PartialEq)]
pub struct PendingTask {
    pub node: NodeId,
    pub partition: PartitionId,
    pub task: DirectoryTask,
    /// The version of the first image that had the task.
    pub since: u64,
}

impl DirectoryTasks {
    pub fn get(&self, node: NodeId, partition: PartitionId) -> Option<&DirectoryTask> {
        Some(&self.0.get(&node)?.get(&partition)?.task)
    }

    pub fn has_any_for(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|tasks| !tasks.is_empty())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PendingTask> {
        self.0.values().flat_map(OrdMap::values)
    }

    pub(crate) fn add(&mut self, node: NodeId, partition: PartitionId, task: DirectoryTask, since: u64) {
        self.0.entry(node).or_default().insert(partition, PendingTask { node, partition, task, since });
    }

    pub(crate) fn handle_deleted_topic(&mut self, topic: &Topic, version: u64) {
        for (id, partition) in topic.partitions() {
            partition.replicas.iter().for_each(|node| self.add(*node, id, DirectoryTask::Delete, version));
        }
    }

    pub(crate) fn handle_changed_partition(
        &mut self,
        id: PartitionId,
        before: &Partition,
        now: &Partition,
        version: u64,
    ) {
        for &removed in before.replicas.iter().filter(|node| !now.replicas.contains(node)) {
            self.add(removed, id, DirectoryTask::DeleteIfOlder { epoch: now.leader_epoch }, version);
        }
    }

    /// Drops the tasks that `node` had in the image of version `through`.
    pub(crate) fn finish(&mut self, node: NodeId, through: u64) {
        let tasks = self.0.remove(&node).into_iter().flatten();
        let later: OrdMap<_, _> = tasks.filter(|(_, pending)| pending.since > through).collect();
        if !later.is_empty() {
            self.0.insert(node, later);
        }
    }
}

impl FromIterator<PendingTask> for DirectoryTasks {
    fn from_iter<I: IntoIterator<Item = PendingTask>>(pending: I) -> Self {
        let mut tasks = Self::default();
        pending.into_iter().for_each(|one| tasks.add(one.node, one.partition, one.task, one.since));
        tasks
    }
}

impl DirectoryTask {
    /// Whether the task deletes a log that has reached this leader epoch.
    pub fn deletes(&self, reached: Option<LeaderEpoch>) -> bool {
        match self {
            Self::Delete => true,
            Self::DeleteIfOlder { epoch } => reached < Some(*epoch),
            Self::Adopt { .. } => false,
        }
    }
}
