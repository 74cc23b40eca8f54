//! Access control entries, in Kafka's model.

mod filter;
mod set;

use std::fmt;
use std::net::IpAddr;

pub use filter::{AclFilter, PatternFilter};
pub use set::Acls;

/// The wildcard stands for every resource as a literal name, and for every host as a host.
pub const WILDCARD: &str = "*";
pub const EVERYONE: &str = "User:*";
/// The one name that the cluster has as a resource.
pub const CLUSTER_NAME: &str = "kafka-cluster";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub resource: ResourceType,
    pub pattern: PatternType,
    pub name: String,
    pub entry: AccessControlEntry,
}

/// What an ACL says about the resources that it covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccessControlEntry {
    /// `User:` and a name.
    pub principal: String,
    /// `None` for every host.
    pub host: Option<IpAddr>,
    pub operation: AclOperation,
    pub permission: Permission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ResourceType {
    Topic,
    Group,
    Cluster,
    TransactionalId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PatternType {
    Literal,
    Prefixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AclOperation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Deny,
    Allow,
}

#[derive(Debug, thiserror::Error)]
#[error("the host of an ACL must be an IP address or *, since clients are known only by their addresses")]
pub struct InvalidHost;

impl AccessControlEntry {
    pub fn parse_host(text: &str) -> Result<Option<IpAddr>, InvalidHost> {
        match text.trim() {
            WILDCARD => Ok(None),
            address => address.parse().map(|address: IpAddr| Some(address.to_canonical())).map_err(|_| InvalidHost),
        }
    }

    pub fn host_text(&self) -> String {
        self.host.map_or(WILDCARD.to_owned(), |address| address.to_string())
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, pattern, name, entry: AccessControlEntry { principal, operation, permission, .. } } = self;
        let host = self.entry.host_text();
        write!(f, "{permission:?} {principal:?} from {host} to {operation:?} {pattern:?} {resource:?} {name:?}")
    }
}

/// A principal without `User:`, as logins and quotas name it.
pub fn user_name(principal: &str) -> &str {
    principal.strip_prefix("User:").unwrap_or(principal)
}
