use std::sync::Arc;

use raftsman_ids::{NodeId, PartitionId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::acl::Acl;
use crate::settings::Configs;
use crate::{Credentials, Node, Partition, Topic};

/// One step from an image to the next.
///
/// Changes are stored in the Raft log, variants by name and fields by position. So never rename a variant, and
/// add fields only at the end and with `#[serde(default)]`, here and in every type that a change holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}
