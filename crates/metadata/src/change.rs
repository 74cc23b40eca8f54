//! The changes that make an image.

use std::sync::Arc;

use raftsman_ids::{NodeId, PartitionId, ProducerId, TopicId};

use crate::acl::Acl;
use crate::configs::Configs;
use crate::quota::{QuotaEntity, Rates};
use crate::{
    Action, BucketState, Credentials, Feature, Level, Mirror, MirroredTopic, Node, Partition, RemoteLog, Topic,
};

/// One step from an image to the next. Changes are what the Raft log holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    PutNode(Node),
    RemoveNode(NodeId),
    CreateTopic(Arc<Topic>),
    DeleteTopic(TopicId),
    ConfigureTopic {
        topic: TopicId,
        configs: Configs,
        min_insync_replicas: usize,
    },
    AddPartition(TopicId, Arc<Partition>),
    PutPartition(PartitionId, Arc<Partition>),
    ConfigureBrokers(Option<NodeId>, Configs),
    AllocateProducerIds {
        next: ProducerId,
    },
    PutUser(String, Credentials),
    RemoveUser(String),
    NoteBootstrapUser(String),
    AddAcl(Acl),
    RemoveAcl(Acl),
    /// A broker is to make a stray directory its replica of a new partition.
    AdoptStray {
        node: NodeId,
        partition: PartitionId,
        path: String,
    },
    /// A broker has done the directory tasks of the image with this version.
    FinishDirectoryTasks {
        node: NodeId,
        through: u64,
    },
    /// `cluster recover` begins a new history, with versions beyond any that the lost voters reached.
    RecoverCluster {
        survivor: NodeId,
        skipped_versions: u64,
    },
    SetLevel(Level),
    PutMirror(Arc<Mirror>),
    /// Forgets a mirror, and that it created its topics.
    RemoveMirror(String),
    PutMirroredTopic(Arc<MirroredTopic>),
    PutBucketState(BucketState),
    PutRemoteLog(PartitionId, Option<Arc<RemoteLog>>),
    /// A topic that was being restored is whole.
    FinishRestoring(TopicId),
    /// Replaces an entity's quotas. With none, the entity is gone.
    PutQuotas(QuotaEntity, Rates),
    /// Leaves the image as it is, and only gives the audit trail an event.
    NoteAction(Action),
    /// Replaces a group's own configs. The group need not exist.
    ConfigureGroup(String, Configs),
}

impl Change {
    /// The feature that the cluster's level must have, for every node to be able to read and apply this change.
    pub fn feature(&self) -> Option<Feature> {
        let is_tiered = |configs: &Configs| configs.get("remote.storage.enable").is_some_and(|value| value == "true");
        let has_dead_letters = |configs: &Configs| configs.keys().any(|key| key.starts_with("errors.deadletterqueue."));
        match self {
            Self::CreateTopic(topic) if topic.restoring_from.is_some() || is_tiered(&topic.configs) => {
                Some(Feature::BUCKET)
            }
            Self::ConfigureTopic { configs, .. } if is_tiered(configs) => Some(Feature::BUCKET),
            Self::PutBucketState(_) | Self::PutRemoteLog(..) | Self::FinishRestoring(_) => Some(Feature::BUCKET),
            Self::CreateTopic(topic) if has_dead_letters(&topic.configs) => Some(Feature::DEAD_LETTERS),
            Self::ConfigureTopic { configs, .. } | Self::ConfigureBrokers(_, configs) if has_dead_letters(configs) => {
                Some(Feature::DEAD_LETTERS)
            }
            Self::CreateTopic(topic) => Feature::of_topic_name(&topic.name),
            Self::PutMirror(_) | Self::RemoveMirror(_) | Self::PutMirroredTopic(_) => Some(Feature::MIRRORS),
            Self::ConfigureBrokers(_, configs) if configs.contains_key("log.level") => Some(Feature::LOG_LEVEL),
            Self::PutQuotas(..) => Some(Feature::QUOTAS),
            Self::NoteAction(_) => Some(Feature::AUDIT_TRAIL),
            Self::ConfigureGroup(..) => Some(Feature::GROUP_CONFIGS),
            Self::PutNode(_)
            | Self::RemoveNode(_)
            | Self::DeleteTopic(_)
            | Self::ConfigureTopic { .. }
            | Self::AddPartition(..)
            | Self::PutPartition(..)
            | Self::ConfigureBrokers(..)
            | Self::AllocateProducerIds { .. }
            | Self::PutUser(..)
            | Self::RemoveUser(_)
            | Self::NoteBootstrapUser(_)
            | Self::AddAcl(_)
            | Self::RemoveAcl(_)
            | Self::AdoptStray { .. }
            | Self::FinishDirectoryTasks { .. }
            | Self::RecoverCluster { .. }
            | Self::SetLevel(_) => None,
        }
    }
}
