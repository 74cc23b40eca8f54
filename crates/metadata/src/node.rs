//! A node as the cluster knows it, and its addresses.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use raftsman_ids::{BrokerEpoch, DirectoryId, IncarnationId, NodeId};

use crate::level::{LevelRange, Release};

/// A node as it last registered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub incarnation: IncarnationId,
    pub directory: DirectoryId,
    pub state: NodeState,
    /// The node is being decommissioned: it gets no new replicas, and is removed once it has none.
    pub draining: bool,
    pub roles: Roles,
    pub rack: Option<String>,
    /// Where clients reach the node. Empty unless it is a broker.
    pub listeners: Vec<Listener>,
    pub peer_address: Address,
    pub admin_address: Address,
    /// The software that the node runs. `None` if it has not started since its registration was migrated from format 1.
    pub release: Option<Release>,
}

/// A node on one data directory. On another it is another member of the Raft group, so it never votes twice in a term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeKey {
    pub node: NodeId,
    pub directory: DirectoryId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeState {
    #[default]
    Active,
    /// The node's heartbeats stopped. It is active again when they resume.
    Fenced,
    /// The node handed over its work on request. Only a new registration makes it active.
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub address: Address,
}

/// A host and port. A host name is kept as one, to be resolved on each connect.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address: expected host:port")]
pub struct InvalidAddress(String);

impl Node {
    pub fn key(&self) -> NodeKey {
        NodeKey { node: self.id, directory: self.directory }
    }

    pub fn levels(&self) -> LevelRange {
        self.release.as_ref().map(|release| release.levels).unwrap_or_default()
    }

    pub fn is_active(&self) -> bool {
        self.state == NodeState::Active
    }

    pub fn listener(&self, name: &str) -> Option<&Address> {
        self.listeners.iter().find(|listener| listener.name == name).map(|listener| &listener.address)
    }
}

impl fmt::Display for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.directory)
    }
}

/// openraft's suite of storage tests numbers its nodes.
impl From<u64> for NodeKey {
    fn from(number: u64) -> Self {
        Self { node: NodeId(number as i32), directory: DirectoryId::default() }
    }
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    /// The host may be empty, as in Kafka's `PLAINTEXT://:9092`.
    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = || InvalidAddress(text.to_owned());
        let (host, port) = text.trim().rsplit_once(':').ok_or_else(invalid)?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) && host.parse::<Ipv6Addr>().is_err() {
            return Err(invalid());
        }
        Ok(Self { host: host.to_owned(), port: port.parse().map_err(|_| invalid())? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_and_written_back() {
        for text in ["node1:9092", "127.0.0.1:1", "[::1]:9092", ":9092"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["node1", "node1:http", "node1:70000", "a b:1", "http://a:1", "a:b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
