//! The image and the changes of format 1. Its fields are stored by position and its variants by name, so neither may change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use raftsman_ids::{
    BrokerEpoch, DirectoryId, IncarnationId, LeaderEpoch, NodeId, PartitionEpoch, PartitionId, ProducerId, TopicId,
    TopicName,
};
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{self as current, acl};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
pub(super) enum Change {
    PutNode(Node),
    RemoveNode(NodeId),
    CreateTopic(Topic),
    DeleteTopic(TopicId),
    ConfigureTopic { topic: TopicId, configs: Configs, min_insync_replicas: usize },
    AddPartition(TopicId, Partition),
    PutPartition(PartitionId, Partition),
    ConfigureBrokers(Option<NodeId>, Configs),
    ReserveProducerIds { next: ProducerId },
    PutUser(String, Credentials),
    RemoveUser(String),
    AddAcl(Acl),
    RemoveAcl(Acl),
}

#[derive(Deserialize)]
pub(super) struct Image {
    version: u64,
    nodes: BTreeMap<NodeId, Node>,
    retired: BTreeSet<DirectoryId>,
    topics: BTreeMap<TopicId, Topic>,
    _topic_ids: IgnoredAny,
    _partition_count: IgnoredAny,
    broker_configs: BTreeMap<Option<NodeId>, Configs>,
    next_producer_id: ProducerId,
    /// A cluster without users and ACLs left this out.
    #[serde(default)]
    security: Security,
}

#[derive(Default, Deserialize)]
struct Security {
    /// Each user's credentials, and the version of the first image that had the user.
    users: BTreeMap<String, (Credentials, u64)>,
    /// The ACLs, and their count.
    acls: (BTreeMap<(ResourceKind, Pattern), RulesByName>, usize),
}

type RulesByName = BTreeMap<String, Vec<Rule>>;

#[derive(Deserialize)]
pub(super) struct Node {
    id: NodeId,
    epoch: BrokerEpoch,
    incarnation: IncarnationId,
    directory: DirectoryId,
    state: NodeState,
    draining: bool,
    /// Whether the node is a broker, and whether it is a controller.
    roles: (bool, bool),
    rack: Option<String>,
    listeners: Vec<(String, Address)>,
    peer_address: Address,
    admin_address: Address,
}

#[derive(Deserialize)]
pub(super) struct Address(String, u16);

#[derive(Deserialize)]
pub(super) struct Topic {
    id: TopicId,
    name: TopicName,
    configs: Configs,
    min_insync_replicas: usize,
    partitions: Vec<Partition>,
}

#[derive(Deserialize)]
pub(super) struct Partition {
    replicas: Vec<NodeId>,
    leader: Option<NodeId>,
    leader_epoch: LeaderEpoch,
    epoch: PartitionEpoch,
    isr: Vec<NodeId>,
    elr: Vec<NodeId>,
    last_known_elr: Vec<NodeId>,
    failed: Vec<NodeId>,
    /// The replicas before and after a move, and its throttle.
    reassignment: Option<(Vec<NodeId>, Vec<NodeId>, Option<u64>)>,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Credentials(BTreeMap<Scram, Credential>);

#[derive(Deserialize)]
struct Credential {
    salt: Vec<u8>,
    iterations: u32,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

#[derive(Deserialize)]
pub(super) struct Acl(ResourceKind, Pattern, String, Rule);

#[derive(Deserialize)]
struct Rule {
    principal: String,
    host: Option<IpAddr>,
    action: Action,
    permission: Permission,
}

/// Declares enums of format 1, each with the current one that has the same variants.
macro_rules! enums {
    ($($name:ident => $current:ty { $($variant:ident),+ })+) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[allow(clippy::enum_variant_names, reason = "the names are stored")]
        enum $name { $($variant),+ }

        impl From<$name> for $current {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),+ }
            }
        }
    )+};
}

enums! {
    NodeState => current::NodeState { Active, Fenced, Stopped }
    Scram => current::Scram { Sha256, Sha512 }
    ResourceKind => acl::ResourceType { Topic, Group, Cluster, TransactionalId }
    Pattern => acl::PatternType { Literal, Prefixed }
    Permission => acl::Permission { Deny, Allow }
    Action => acl::AclOperation {
        All, Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite
    }
}

/// One change stays one change, so that the image's versions, which entries and broker epochs name, stay the same.
impl From<Change> for current::Change {
    fn from(change: Change) -> Self {
        match change {
            Change::PutNode(node) => Self::PutNode(node.into()),
            Change::RemoveNode(id) => Self::RemoveNode(id),
            Change::CreateTopic(topic) => Self::CreateTopic(topic.into()),
            Change::DeleteTopic(id) => Self::DeleteTopic(id),
            Change::ConfigureTopic { topic, configs, min_insync_replicas } => {
                Self::ConfigureTopic { topic, configs, min_insync_replicas }
            }
            Change::AddPartition(topic, partition) => Self::AddPartition(topic, partition.into()),
            Change::PutPartition(id, partition) => Self::PutPartition(id, partition.into()),
            Change::ConfigureBrokers(node, configs) => Self::ConfigureBrokers(node, configs),
            Change::ReserveProducerIds { next } => Self::AllocateProducerIds { next },
            Change::PutUser(name, credentials) => Self::PutUser(name, credentials.into()),
            Change::RemoveUser(name) => Self::RemoveUser(name),
            Change::AddAcl(acl) => Self::AddAcl(acl.into()),
            Change::RemoveAcl(acl) => Self::RemoveAcl(acl.into()),
        }
    }
}

impl From<Image> for current::ImageContents {
    fn from(image: Image) -> Self {
        let Security { users, acls: (rules, _) } = image.security;
        let user = |(name, (credentials, since)): (String, (Credentials, u64))| {
            (name, current::User { credentials: credentials.into(), since })
        };
        let mut acls = Vec::new();
        for ((resource, pattern), by_name) in rules {
            for (name, rules) in by_name {
                acls.extend(rules.into_iter().map(|rule| acl::Acl::from(Acl(resource, pattern, name.clone(), rule))));
            }
        }
        Self {
            version: image.version,
            nodes: image.nodes.into_values().map(Into::into).collect(),
            retired: image.retired,
            topics: image.topics.into_values().map(Into::into).collect(),
            broker_configs: image.broker_configs,
            next_producer_id: image.next_producer_id,
            users: users.into_iter().map(user).collect(),
            acls,
            ..Self::default()
        }
    }
}

impl From<Node> for current::Node {
    fn from(node: Node) -> Self {
        let listener = |(name, address): (String, Address)| current::Listener { name, address: address.into() };
        Self {
            id: node.id,
            epoch: node.epoch,
            incarnation: node.incarnation,
            directory: node.directory,
            state: node.state.into(),
            draining: node.draining,
            roles: current::Roles { broker: node.roles.0, controller: node.roles.1 },
            rack: node.rack,
            listeners: node.listeners.into_iter().map(listener).collect(),
            peer_address: node.peer_address.into(),
            admin_address: node.admin_address.into(),
            release: None,
        }
    }
}

impl From<Address> for current::Address {
    fn from(Address(host, port): Address) -> Self {
        Self { host, port }
    }
}

impl From<Topic> for Arc<current::Topic> {
    fn from(Topic { id, name, configs, min_insync_replicas, partitions }: Topic) -> Self {
        let partitions = partitions.into_iter().map(Into::into).collect();
        Self::new(current::Topic { id, name, configs, min_insync_replicas, partitions, restoring_from: None })
    }
}

impl From<Partition> for Arc<current::Partition> {
    fn from(partition: Partition) -> Self {
        Self::new(current::Partition {
            replicas: partition.replicas,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            epoch: partition.epoch,
            isr: partition.isr,
            elr: partition.elr,
            last_known_elr: partition.last_known_elr,
            failed: partition.failed,
            reassignment: partition.reassignment.map(|(from, to, throttle)| current::Reassignment {
                from,
                to,
                throttle,
            }),
            recovering: false,
            remote: None,
        })
    }
}

impl From<Credentials> for current::Credentials {
    fn from(Credentials(credentials): Credentials) -> Self {
        let convert = |(mechanism, Credential { salt, iterations, stored_key, server_key }): (Scram, Credential)| {
            let origin = current::CredentialOrigin::Unknown;
            (mechanism.into(), current::Credential { salt, iterations, stored_key, server_key, origin })
        };
        credentials.into_iter().map(convert).collect()
    }
}

impl From<Acl> for acl::Acl {
    fn from(Acl(resource, pattern, name, Rule { principal, host, action, permission }): Acl) -> Self {
        let entry =
            acl::AccessControlEntry { principal, host, operation: action.into(), permission: permission.into() };
        Self { resource: resource.into(), pattern: pattern.into(), name, entry }
    }
}
