//! An image as plain lists, which is how a snapshot holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftsman_ids::{DirectoryId, NodeId, ProducerId};

use super::{ClusterRecovery, Image, Security};
use crate::acl::Acl;
use crate::configs::Configs;
use crate::quota::{QuotaEntity, Rates};
use crate::{BucketState, Level, Mirror, MirroredTopic, Node, PendingTask, Topic, User};

/// All that an [`Image`] holds, without the indexes that it derives.
#[derive(Default)]
pub struct ImageContents {
    pub version: u64,
    pub level: Level,
    pub nodes: Vec<Node>,
    pub retired: BTreeSet<DirectoryId>,
    pub topics: Vec<Arc<Topic>>,
    pub broker_configs: BTreeMap<Option<NodeId>, Configs>,
    pub next_producer_id: ProducerId,
    pub users: Vec<(String, User)>,
    pub acls: Vec<Acl>,
    pub bootstrap_users: BTreeSet<String>,
    pub deleted_old_users: BTreeSet<String>,
    pub directory_tasks: Vec<PendingTask>,
    pub recovery: ClusterRecovery,
    pub mirrors: Vec<Arc<Mirror>>,
    pub mirrored_topics: Vec<Arc<MirroredTopic>>,
    pub bucket: Option<Arc<BucketState>>,
    pub quotas: Vec<(QuotaEntity, Rates)>,
    pub group_configs: Vec<(String, Configs)>,
}

impl Image {
    pub fn contents(&self) -> ImageContents {
        // No `..` here or below, so that a new field cannot be left out of snapshots.
        let Self {
            version,
            level,
            nodes,
            retired,
            topics,
            topic_ids: _,
            partition_count: _,
            broker_configs,
            next_producer_id,
            security: Security { users, acls, bootstrap_users, deleted_old_users },
            directory_tasks,
            recovery,
            mirrors,
            mirrored_topics,
            bucket,
            quotas,
            group_configs,
        } = self;
        ImageContents {
            version: *version,
            level: *level,
            nodes: nodes.values().cloned().collect(),
            retired: BTreeSet::clone(retired),
            topics: topics.values().cloned().collect(),
            broker_configs: BTreeMap::clone(broker_configs),
            next_producer_id: *next_producer_id,
            users: users.clone().into_iter().collect(),
            acls: acls.iter().collect(),
            bootstrap_users: BTreeSet::clone(bootstrap_users),
            deleted_old_users: BTreeSet::clone(deleted_old_users),
            directory_tasks: directory_tasks.iter().cloned().collect(),
            recovery: *recovery,
            mirrors: mirrors.values().cloned().collect(),
            mirrored_topics: mirrored_topics.values().cloned().collect(),
            bucket: bucket.clone(),
            quotas: quotas.iter().map(|(entity, rates)| (entity.clone(), rates.clone())).collect(),
            group_configs: group_configs.clone().into_iter().collect(),
        }
    }
}

impl From<ImageContents> for Image {
    fn from(contents: ImageContents) -> Self {
        Self {
            version: contents.version,
            level: contents.level,
            nodes: Arc::new(contents.nodes.into_iter().map(|node| (node.id, node)).collect()),
            retired: Arc::new(contents.retired),
            topic_ids: contents.topics.iter().map(|topic| (topic.name.clone(), topic.id)).collect(),
            partition_count: contents.topics.iter().map(|topic| topic.partitions.len()).sum(),
            topics: contents.topics.into_iter().map(|topic| (topic.id, topic)).collect(),
            broker_configs: Arc::new(contents.broker_configs),
            next_producer_id: contents.next_producer_id,
            security: Security {
                users: contents.users.into_iter().collect(),
                acls: contents.acls.into_iter().collect(),
                bootstrap_users: Arc::new(contents.bootstrap_users),
                deleted_old_users: Arc::new(contents.deleted_old_users),
            },
            directory_tasks: contents.directory_tasks.into_iter().collect(),
            recovery: contents.recovery,
            mirrors: Arc::new(contents.mirrors.into_iter().map(|mirror| (mirror.name.clone(), mirror)).collect()),
            mirrored_topics: contents.mirrored_topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect(),
            bucket: contents.bucket,
            quotas: contents.quotas.into_iter().collect(),
            group_configs: contents.group_configs.into_iter().collect(),
        }
    }
}
