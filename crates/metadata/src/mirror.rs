//! Mirrors, which copy another cluster's topics and groups with their offsets.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{Offset, TopicId, TopicName};

use crate::acl::Acl;
use crate::configs::Configs;
use crate::{Address, Secret};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirror {
    pub name: String,
    pub source: MirrorSource,
    /// The source's cluster id. Any other cluster at its addresses is not copied.
    pub source_cluster_id: String,
    /// A regular expression for the whole names of the topics to copy.
    pub topics: String,
    /// A regular expression for the whole names of the groups to copy.
    pub groups: String,
    pub copies_acls: bool,
    /// The source's ACLs as they were last copied.
    pub copied_acls: BTreeSet<Acl>,
    /// The configs of the source's groups as they were last copied.
    pub copied_group_configs: BTreeMap<String, Configs>,
    /// The bytes a second that each broker may copy.
    pub throttle: Option<u64>,
    /// The mirror was promoted as a whole, and copies nothing more.
    pub is_promoted: bool,
}

/// Where a mirror's source is, and how to get in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MirrorSource {
    pub bootstrap: Vec<Address>,
    /// The source's brokers when the mirror was created, so that it can start while the bootstrap addresses are down.
    pub brokers: Vec<Address>,
    pub tls: Option<SourceTls>,
    pub login: Option<SourceLogin>,
}

/// Certificates and a key in PEM. Each is empty if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceTls {
    /// With none, a broker trusts the authorities of its operating system.
    pub authorities: String,
    pub certificate: String,
    pub key: Secret,
    pub accepts_any_host: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLogin {
    pub mechanism: String,
    pub user: String,
    pub password: Secret,
}

/// A topic that a mirror has created. The entry outlives a promoted topic, so that the mirror does not copy it anew.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MirroredTopic {
    pub name: TopicName,
    pub id: TopicId,
    pub mirror: String,
    /// The topic's id at the source, if the source has ids.
    pub source_id: Option<TopicId>,
    /// The source's configs as they were last copied. One that is changed here stays until the source changes it too.
    pub copied_configs: Configs,
    /// The partitions that may have missed a tombstone, each with an offset that a comparison must get past to rule
    /// that out.
    pub unchecked: BTreeMap<i32, Offset>,
    pub is_promoted: bool,
}
