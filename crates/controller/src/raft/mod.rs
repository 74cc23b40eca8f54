//! openraft, and the storage and network that it runs on.

mod headroom;
mod log_store;
mod network;
mod state_machine;

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use openraft::errors::Fatal;
use openraft::{Config, SnapshotPolicy};
use raftsman_ids::{DirectoryId, NodeId, Timestamp};
use raftsman_metadata::{Address, Change, Image};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::events::History;
use crate::peer::Peers;
use log_store::LogStore;
pub(crate) use log_store::NewestEntry;
use network::Network;
use state_machine::StateMachine;

const HEARTBEAT_INTERVAL_MS: u64 = 100;
/// A dead leader is replaced after the longest of these, which is its lease, plus one drawn from the range.
pub(crate) const ELECTION_TIMEOUT_MS: std::ops::Range<u64> = 200..350;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Applied,
        NodeId = RaftId,
        Node = Address,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Membership = openraft::Membership<RaftId, Address>;

/// A node on one data directory. With another it is another member, so it never votes twice in a term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RaftId {
    pub(crate) node: NodeId,
    pub(crate) directory: DirectoryId,
}

/// One decision, as a Raft entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The version of the image that it was decided against. On any other it is void.
    pub(crate) based_on: u64,
    pub(crate) reason: String,
    pub(crate) changes: Vec<Change>,
    #[serde(default)]
    pub(crate) decided_at: Timestamp,
}

/// Whether an entry changed the image.
pub(crate) type Applied = bool;

pub(crate) async fn start(
    id: RaftId,
    directory: &Path,
    entries_between_snapshots: u64,
    peers: Arc<Peers>,
    images: watch::Sender<Image>,
    history: watch::Sender<History>,
) -> io::Result<(Raft, NewestEntry)> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_INTERVAL_MS,
        election_timeout_min: ELECTION_TIMEOUT_MS.start,
        election_timeout_max: ELECTION_TIMEOUT_MS.end,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must win an election to learn it.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(entries_between_snapshots),
        max_in_snapshot_log_to_keep: entries_between_snapshots / 10,
        backoff: "20ms 40ms ...100ms".to_owned(),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let log = LogStore::open(&directory.join("log"))?;
    let state_machine = StateMachine::open(directory, images, history)?;
    let newest = log.newest.clone();
    Ok((launch(id, config, Network(peers), log, state_machine).await.map_err(io::Error::other)?, newest))
}

/// Boxed, so that openraft is compiled once, here, and not again in each crate that awaits it.
#[inline(never)]
fn launch(
    id: RaftId,
    config: Arc<Config>,
    network: Network,
    log: LogStore,
    state_machine: StateMachine,
) -> BoxFuture<'static, Result<Raft, Fatal<Types>>> {
    Box::pin(Raft::new(id, config, network, log, state_machine))
}

impl fmt::Display for RaftId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.directory)
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} changes, as {}", self.changes.len(), self.reason)
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    impl From<u64> for RaftId {
        fn from(number: u64) -> Self {
            Self { node: NodeId(number as i32), directory: DirectoryId::default() }
        }
    }

    struct OnDisk;

    impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
            let directory = TempDir::new().unwrap();
            let log = LogStore::open(&directory.path().join("log")).unwrap();
            let state_machine = StateMachine::open(directory.path(), Default::default(), Default::default()).unwrap();
            Ok((directory, log, state_machine))
        }
    }

    #[tokio::test]
    async fn the_store_passes_openrafts_suite() {
        Suite::test_all(OnDisk).await.unwrap();
    }
}
