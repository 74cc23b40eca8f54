//! openraft, and the storage and network that it runs on.

mod ballast;
mod client;
mod divergence;
mod headroom;
mod import;
mod kv;
mod log_store;
mod network;
pub(crate) mod proto;
mod replies;
mod snapshot_file;
mod state_machine;
mod stored;
mod synced;
mod syncer;
mod tail;
mod tree;

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use openraft::errors::RaftError;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotOf, VoteOf};
use openraft::{Config, ConfigError, SnapshotPolicy};
use parking_lot::Mutex;
use raftsman_decisions::events::History;
use raftsman_decisions::raft_lead::HEARTBEAT_INTERVAL;
use raftsman_ids::Timestamp;
use raftsman_metadata::{Address, Author, Change, Image, Level, NodeKey};
use tokio::sync::watch;

pub use client::ProbeError;
pub(crate) use client::{Heartbeat, Link, ProbeResponse, RaftClient, RaftClients, probe};
pub use divergence::Diverged;
pub(crate) use divergence::LeaderCheck;
pub(crate) use headroom::outlasting_full_disk;
pub use import::RaftImport;
use log_store::LogStore;
pub(crate) use log_store::NewestEntry;
use network::Network;
pub use proto::Unreadable;
pub(crate) use replies::{Replies, StoredReply};
pub(crate) use snapshot_file::SnapshotFile;
use state_machine::StateMachine;
pub(crate) use stored::Stored;
pub(crate) use syncer::SyncTimes;

/// openraft's own timer, which only ends a transfer of the lead that has failed; see `elections`. The longest is also
/// the leader's lease, without which it takes no write, so it must be above two round trips.
const ELECTION_TIMEOUT_MS: std::ops::Range<u64> = 3500..4000;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Applied,
        NodeId = NodeKey,
        Node = Address,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Membership = openraft::Membership<NodeKey, Address>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Snapshot = SnapshotOf<Types, Image>;

/// One decision, as a Raft entry.
#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// The version of the image that the decision was made against. On any other it is void.
    pub(crate) based_on: u64,
    /// The metadata level after the changes. A node that does not support it may be unable to read them.
    pub(crate) level: Level,
    pub(crate) reason: String,
    /// Who asked for the decision. `None` for what nodes do by themselves, and below the level of the audit trail.
    pub(crate) author: Option<Author>,
    pub(crate) changes: Vec<Change>,
    pub(crate) decided_at: Timestamp,
    /// The reply to the operation's sender. `None` for what the Raft leader does unasked.
    pub(crate) reply: Option<StoredReply>,
}

/// Whether an entry changed the image.
pub(crate) type Applied = bool;

/// A running Raft, and what its stores share with the rest of the node.
pub(crate) struct Started {
    pub(crate) raft: Raft,
    pub(crate) newest_entry: NewestEntry,
    pub(crate) replies: Arc<Mutex<Replies>>,
    /// True until the log has regained what it lost. The node must not vote meanwhile (rule 14).
    pub(crate) awaits_refill: watch::Receiver<bool>,
    pub(crate) sync_times: Arc<Mutex<SyncTimes>>,
}

pub(crate) async fn start(
    id: NodeKey,
    directory: &Path,
    stored: Stored,
    entries_between_snapshots: u64,
    clients: Arc<RaftClients>,
    images: watch::Sender<Image>,
    history: watch::Sender<History>,
) -> io::Result<Started> {
    stored.set_damage_aside(directory)?;
    let log = LogStore::open(directory, &stored)?;
    log.headroom.take_back();
    tokio::spawn(log.headroom.clone().keep_ballast());
    let state_machine = StateMachine::open(directory, log.headroom.clone(), images, history)?;
    let (newest_entry, replies, awaits_refill) =
        (log.newest.clone(), state_machine.replies.clone(), log.awaits_refill.clone());
    let sync_times = log.sync_times.clone();
    let config = Config {
        heartbeat_interval: HEARTBEAT_INTERVAL.as_millis() as u64,
        election_timeout_min: ELECTION_TIMEOUT_MS.start,
        election_timeout_max: ELECTION_TIMEOUT_MS.end,
        enable_elect: !*awaits_refill.borrow(),
        // Without this a leader never sends a follower what it once had.
        allow_log_reversion: Some(true),
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must win an election to learn it.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(entries_between_snapshots),
        max_in_snapshot_log_to_keep: entries_between_snapshots / 10,
        backoff: Some("20ms 40ms ...100ms".to_owned()),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let raft = launch(id, config, Network(clients), log, state_machine).await.map_err(io::Error::other)?;
    if *awaits_refill.borrow() {
        tokio::spawn(announce_refill(awaits_refill.clone()));
    }
    Ok(Started { raft, newest_entry, replies, awaits_refill, sync_times })
}

async fn announce_refill(mut awaits_refill: watch::Receiver<bool>) {
    if awaits_refill.wait_for(|awaits| !awaits).await.is_ok() {
        tracing::info!("the Raft log is refilled, and this node votes again");
    }
}

/// Starts Raft. The future is boxed, so that openraft is compiled once, here, and not again in each crate that awaits it.
#[inline(never)]
fn launch(
    id: NodeKey,
    config: Arc<Config>,
    network: Network,
    log: LogStore,
    state_machine: StateMachine,
) -> BoxFuture<'static, Result<Raft, RaftError<Types, ConfigError>>> {
    Box::pin(Raft::new(id, config, network, log, state_machine))
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} changes, as {}", self.changes.len(), self.reason)
    }
}

#[cfg(test)]
mod golden;
#[cfg(test)]
mod tests;
