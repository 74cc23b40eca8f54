//! The image: the state of the cluster after some number of changes.

mod contents;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use raftsman_ids::{BrokerEpoch, DirectoryId, NodeId, PartitionId, ProducerId, TopicId, TopicName};

use crate::acl::Acls;
use crate::configs::Configs;
use crate::quota::Quotas;
use crate::{
    BucketState, Change, CredentialOrigin, Credentials, DirectoryTask, DirectoryTasks, Level, Mirror, MirroredTopic,
    Node, Partition, Topic, User,
};
pub use contents::ImageContents;

/// The state of the cluster, as every node has it. A clone shares all that it does not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    version: u64,
    level: Level,
    nodes: Arc<BTreeMap<NodeId, Node>>,
    /// The directories of decommissioned nodes, which a restart must not bring back.
    retired: Arc<BTreeSet<DirectoryId>>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    topic_ids: OrdMap<TopicName, TopicId>,
    partition_count: usize,
    /// The settings that were changed while running. The key `None` holds the defaults for every broker.
    broker_configs: Arc<BTreeMap<Option<NodeId>, Configs>>,
    next_producer_id: ProducerId,
    security: Security,
    directory_tasks: DirectoryTasks,
    recovery: ClusterRecovery,
    mirrors: Arc<BTreeMap<String, Arc<Mirror>>>,
    mirrored_topics: OrdMap<TopicName, Arc<MirroredTopic>>,
    bucket: Option<Arc<BucketState>>,
    quotas: Quotas,
    /// The configs of each group that has any.
    group_configs: OrdMap<String, Configs>,
}

/// The latest `cluster recover` in an image's history. A later one supersedes whatever was decided without it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterRecovery {
    /// How many recoveries there have been.
    pub count: u32,
    pub survivor: NodeId,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Security {
    users: OrdMap<String, User>,
    acls: Acls,
    /// Each name that has been `sasl.bootstrap.user`, and so is never created that way again.
    bootstrap_users: Arc<BTreeSet<String>>,
    /// The deleted users that format 1 had created. It kept no `bootstrap_users`, so they may be missing from that.
    deleted_old_users: Arc<BTreeSet<String>>,
}

impl Image {
    /// The only mutation. Changes are decided against the image that they apply to, so one that does not fit
    /// is a broken invariant.
    pub fn apply(&mut self, change: &Change) {
        self.version += 1;
        match change {
            Change::PutNode(node) => {
                Arc::make_mut(&mut self.nodes).insert(node.id, node.clone());
            }
            Change::RemoveNode(id) => {
                let node = Arc::make_mut(&mut self.nodes).remove(id).expect("a removed node existed");
                Arc::make_mut(&mut self.retired).insert(node.directory);
                Arc::make_mut(&mut self.broker_configs).remove(&Some(*id));
                self.directory_tasks.finish(*id, self.version);
            }
            Change::CreateTopic(topic) => {
                self.partition_count += topic.partitions.len();
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Change::DeleteTopic(id) => {
                let topic = self.topics.remove(id).expect("a deleted topic existed");
                self.partition_count -= topic.partitions.len();
                self.topic_ids.remove(&topic.name);
                if self.is_mirrored(&topic.name) {
                    self.mirrored_topics.remove(&topic.name);
                }
                self.directory_tasks.handle_deleted_topic(&topic, self.version);
            }
            Change::ConfigureTopic { topic, configs, min_insync_replicas } => {
                let topic = self.topic_mut(*topic);
                topic.configs = configs.clone();
                topic.min_insync_replicas = *min_insync_replicas;
            }
            Change::AddPartition(topic, partition) => {
                self.partition_count += 1;
                self.topic_mut(*topic).partitions.push(partition.clone());
            }
            Change::PutPartition(id, partition) => {
                let slot = &mut self.topic_mut(id.topic).partitions[id.index as usize];
                let before = std::mem::replace(slot, partition.clone());
                self.directory_tasks.handle_changed_partition(*id, &before, partition, self.version);
            }
            Change::ConfigureBrokers(node, configs) => {
                Arc::make_mut(&mut self.broker_configs).insert(*node, configs.clone());
            }
            Change::AllocateProducerIds { next } => self.next_producer_id = *next,
            Change::PutUser(name, credentials) => {
                let since = self.security.users.get(name).map_or(self.version, |user| user.since);
                self.security.users.insert(name.clone(), User { credentials: credentials.clone(), since });
            }
            Change::RemoveUser(name) => {
                let held = self.security.users.remove(name).map(|user| user.credentials).unwrap_or_default();
                if held.values().any(|it| it.origin == CredentialOrigin::Unknown) {
                    Arc::make_mut(&mut self.security.deleted_old_users).insert(name.clone());
                }
            }
            Change::NoteBootstrapUser(name) => {
                Arc::make_mut(&mut self.security.bootstrap_users).insert(name.clone());
            }
            Change::AddAcl(acl) => self.security.acls.insert(acl.clone()),
            Change::RemoveAcl(acl) => self.security.acls.remove(acl),
            Change::AdoptStray { node, partition, path } => {
                self.directory_tasks.add(*node, *partition, DirectoryTask::Adopt { path: path.clone() }, self.version);
            }
            Change::FinishDirectoryTasks { node, through } => self.directory_tasks.finish(*node, *through),
            Change::RecoverCluster { survivor, skipped_versions } => {
                self.version += skipped_versions;
                self.recovery = ClusterRecovery { count: self.recovery.count + 1, survivor: *survivor };
                self.bucket.iter_mut().for_each(|state| Arc::make_mut(state).recovered_at = self.version);
            }
            Change::SetLevel(level) => self.level = *level,
            Change::PutMirror(mirror) => {
                Arc::make_mut(&mut self.mirrors).insert(mirror.name.clone(), mirror.clone());
            }
            Change::RemoveMirror(name) => {
                Arc::make_mut(&mut self.mirrors).remove(name);
                let others = self.mirrored_topics.clone().into_iter().filter(|(_, topic)| topic.mirror != *name);
                self.mirrored_topics = others.collect();
            }
            Change::PutMirroredTopic(topic) => {
                self.mirrored_topics.insert(topic.name.clone(), topic.clone());
            }
            Change::PutBucketState(state) => self.bucket = Some(Arc::new(state.clone())),
            Change::PutRemoteLog(id, remote) => {
                Arc::make_mut(&mut self.topic_mut(id.topic).partitions[id.index as usize]).remote = remote.clone();
            }
            Change::FinishRestoring(id) => self.topic_mut(*id).restoring_from = None,
            Change::PutQuotas(entity, rates) => self.quotas.put(entity, rates),
            Change::NoteAction(_) => {}
            Change::ConfigureGroup(group, configs) if configs.is_empty() => _ = self.group_configs.remove(group),
            Change::ConfigureGroup(group, configs) => _ = self.group_configs.insert(group.clone(), configs.clone()),
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("a changed topic exists"))
    }

    /// The version rises by one with each change, and leaps with a [`ClusterRecovery`].
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    /// The nodes that hold replicas, whether up or down.
    pub fn brokers(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes().filter(|node| node.roles.broker)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// The epoch of a node that is neither fenced nor stopping.
    pub fn active_epoch(&self, id: NodeId) -> Option<BrokerEpoch> {
        self.node(id).filter(|node| node.is_active()).map(|node| node.epoch)
    }

    pub fn is_retired(&self, directory: DirectoryId) -> bool {
        self.retired.contains(&directory)
    }

    /// Every topic, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().map(|id| &self.topics[id])
    }

    /// The topics in order of name, beginning with `first` or the next after it.
    pub fn topics_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        let names = (std::ops::Bound::Included(first), std::ops::Bound::Unbounded);
        self.topic_ids.range::<_, str>(names).map(|(_, id)| &self.topics[id])
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.topic(id.topic)?.partition(id.index)
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (&Arc<Topic>, PartitionId, &Arc<Partition>)> {
        self.topics().flat_map(|topic| topic.partitions().map(move |(id, partition)| (topic, id, partition)))
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// What was set while running for one broker or, with `None`, for all.
    pub fn broker_configs(&self, node: Option<NodeId>) -> Option<&Configs> {
        self.broker_configs.get(&node)
    }

    /// A group's own configs, which are empty if it has none.
    pub fn group_configs(&self, group: &str) -> &Configs {
        static NONE: Configs = Configs::new();
        self.group_configs.get(group).unwrap_or(&NONE)
    }

    /// Every group that has configs of its own, in order of name.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = (&String, &Configs)> {
        self.group_configs.iter()
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Every user, in order of name.
    pub fn users(&self) -> impl ExactSizeIterator<Item = (&String, &Credentials)> {
        self.security.users.iter().map(|(name, user)| (name, &user.credentials))
    }

    pub fn user(&self, name: &str) -> Option<&Credentials> {
        self.security.users.get(name).map(|user| &user.credentials)
    }

    /// Whether a user has existed since the image of that version, and is not a new one of the same name.
    pub fn has_kept_user(&self, name: &str, version: u64) -> bool {
        self.security.users.get(name).is_some_and(|user| user.since <= version)
    }

    /// Every name that a node has been given as `sasl.bootstrap.user`, whether or not that user still exists.
    pub fn bootstrap_users(&self) -> &BTreeSet<String> {
        &self.security.bootstrap_users
    }

    /// Whether a user that format 1 had created was deleted. A deletion that only its snapshot reflects is not known.
    pub fn has_deleted_old_user(&self, name: &str) -> bool {
        self.security.deleted_old_users.contains(name)
    }

    pub fn acls(&self) -> &Acls {
        &self.security.acls
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn directory_tasks(&self) -> &DirectoryTasks {
        &self.directory_tasks
    }

    pub fn recovery(&self) -> ClusterRecovery {
        self.recovery
    }

    /// Every mirror, in order of name.
    pub fn mirrors(&self) -> impl Iterator<Item = &Arc<Mirror>> {
        self.mirrors.values()
    }

    pub fn mirror(&self, name: &str) -> Option<&Arc<Mirror>> {
        self.mirrors.get(name)
    }

    /// The topics that a mirror has created, promoted or not, in order of name.
    pub fn topics_of_mirror<'a>(&'a self, mirror: &'a str) -> impl Iterator<Item = &'a Arc<MirroredTopic>> {
        self.mirrored_topics.values().filter(move |topic| topic.mirror == mirror)
    }

    pub fn mirrored_topic(&self, name: &str) -> Option<&Arc<MirroredTopic>> {
        self.mirrored_topics.get(name)
    }

    /// Whether a mirror copies into this topic.
    pub fn is_mirrored(&self, topic: &str) -> bool {
        self.mirrored_topic(topic).is_some_and(|topic| !topic.is_promoted)
    }

    pub fn bucket(&self) -> &BucketState {
        static UNUSED: BucketState =
            BucketState { claim: None, turn: 0, horizon: 0, last_backup: None, recovered_at: 0 };
        self.bucket.as_deref().unwrap_or(&UNUSED)
    }

    /// The topics that were created, changed or deleted since `earlier`, without a look at the rest.
    pub fn topics_changed_since(&self, earlier: &Self) -> Vec<TopicId> {
        let id = |item: DiffItem<'_, '_, TopicId, Arc<Topic>>| match item {
            DiffItem::Add(id, _) | DiffItem::Remove(id, _) | DiffItem::Update { new: (id, _), .. } => *id,
        };
        earlier.topics.diff(&self.topics).map(id).collect()
    }

    pub fn nodes_changed_since(&self, earlier: &Self) -> bool {
        self.nodes != earlier.nodes
    }

    pub fn broker_configs_changed_since(&self, earlier: &Self) -> bool {
        self.broker_configs != earlier.broker_configs
    }
}

#[cfg(test)]
mod tests;
