//! `ClusterService.WatchCluster`.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use raftsman_decisions::events::{Event, History, HistoryEntry, LeaderAndIsr};
use raftsman_ids::{NodeId, Timestamp, TopicName};
use raftsman_metadata::{Action, ActionKind, NodeState};
use raftsman_rpc::admin::{ClusterEvent, EventKind, PartitionPlacement, WatchClusterRequest, WatchClusterResponse};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::admin::Admin;
use crate::views::nodes::node_numbers;

/// How often a quiet stream sends its position, well within the time after which an idle connection is closed.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const QUORUM_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) type Events = BoxStream<'static, Result<WatchClusterResponse, Status>>;

/// Starts a stream of events. A watcher holds only its position in the history, so a slow one costs no memory.
pub(super) async fn watch(admin: &Admin, request: WatchClusterRequest) -> Result<Events, Status> {
    let recent = usize::try_from(request.recent).map_err(|_| Status::invalid_argument("recent is negative"))?;
    let after = request.after_index.map(u64::try_from).transpose();
    let after = after.map_err(|_| Status::invalid_argument("after_index is negative"))?;
    // A node that is starting would replay its whole log as news.
    admin.image().await?;
    let history = admin.controller.history();
    let seen = after.unwrap_or_else(|| before_last(&history.borrow(), recent));
    let committed = stream::unfold(Cursor { history, seen }, async |mut cursor| Some((cursor.next().await, cursor)));
    let quorum = stream::unfold((admin.clone(), true), async |(admin, had_quorum)| {
        Some((quorum_changes(&admin, had_quorum).await, (admin, !had_quorum)))
    });
    Ok(stream::iter([position(seen)]).chain(stream::select(committed, quorum)).map(Ok).boxed())
}

/// The index that has `count` entries after it.
fn before_last(history: &History, count: usize) -> u64 {
    history.after(0).nth_back(count).map_or(history.forgotten(), |entry| entry.index)
}

struct Cursor {
    history: watch::Receiver<History>,
    seen: u64,
}

impl Cursor {
    async fn next(&mut self) -> WatchClusterResponse {
        let seen = self.seen;
        let has_news = |history: &History| history.forgotten() > seen || history.after(seen).len() > 0;
        let response = match timeout(KEEP_ALIVE, self.history.wait_for(has_news)).await {
            Ok(Ok(history)) => match history.after(seen).next().filter(|_| history.forgotten() <= seen) {
                Some(entry) => of_entry(entry),
                None => {
                    let missed = event(EventKind::EventsMissed, "some events are missing here".into());
                    observed(history.forgotten(), missed, "this node no longer remembers them")
                }
            },
            _ => position(seen),
        };
        if self.history.has_changed().is_err() {
            // Raft has stopped, and the process is about to.
            std::future::pending::<()>().await;
        }
        self.seen = response.index.cast_unsigned();
        response
    }
}

/// Waits for this node to lose or regain the quorum. A lost quorum cannot be committed as an event, so each node polls
/// for it.
async fn quorum_changes(admin: &Admin, had_quorum: bool) -> WatchClusterResponse {
    while admin.controller.settled_status().await.leader.is_some() == had_quorum {
        sleep(QUORUM_CHECK_INTERVAL).await;
    }
    let (kind, sees, reason) = match had_quorum {
        true => (EventKind::QuorumLost, "no Raft quorum", "no leader is heard by a majority of the voters"),
        false => (EventKind::QuorumRegained, "a Raft quorum again", "a majority of the voters hears a leader"),
    };
    let node = admin.controller.node_id();
    observed(0, ClusterEvent { node: node.0, ..event(kind, format!("node {node} sees {sees}")) }, reason)
}

/// A response with no events, which tells a watcher its position.
fn position(index: u64) -> WatchClusterResponse {
    WatchClusterResponse { index: index.cast_signed(), timestamp_ms: Timestamp::now().0, ..Default::default() }
}

fn observed(index: u64, event: ClusterEvent, reason: &str) -> WatchClusterResponse {
    WatchClusterResponse { reason: reason.into(), events: vec![event], ..position(index) }
}

fn of_entry(HistoryEntry { index, at, reason, author, events }: &HistoryEntry) -> WatchClusterResponse {
    let events = events.iter().map(translate).collect();
    let (principal, address) =
        author.as_ref().map(|it| (it.principal.clone(), it.host.to_string())).unwrap_or_default();
    let (index, timestamp_ms) = (index.cast_signed(), at.0);
    WatchClusterResponse { index, timestamp_ms, reason: reason.clone(), events, principal, address }
}

fn event(kind: EventKind, message: String) -> ClusterEvent {
    ClusterEvent { kind: kind.into(), message, node: -1, partition: -1, ..Default::default() }
}

fn translate(happened: &Event) -> ClusterEvent {
    let blank = event(kind(happened), happened.to_string());
    let of_topic = |topic: &TopicName| ClusterEvent { topic: topic.to_string(), ..blank.clone() };
    match happened {
        Event::RaftLeader { node, .. }
        | Event::Node { node, .. }
        | Event::NodeRemoved(node)
        | Event::BrokersConfigured { node: Some(node), .. } => ClusterEvent { node: node.0, ..blank },
        Event::TopicCreated { topic, .. }
        | Event::TopicGrown { topic, .. }
        | Event::TopicDeleted(topic)
        | Event::TopicPromoted(topic)
        | Event::TopicRestored(topic)
        | Event::TopicConfigured { topic, .. } => of_topic(topic),
        Event::Partition { name, before, after } => ClusterEvent {
            partition: name.index,
            before: Some(placement(before)),
            after: Some(placement(after)),
            ..of_topic(&name.topic)
        },
        Event::Action(Action {
            kind: ActionKind::DeleteRecords | ActionKind::AbortHangingTransaction | ActionKind::WriteRecord,
            subject,
            ..
        }) => ClusterEvent { topic: subject.clone(), ..blank },
        Event::BrokersConfigured { node: None, .. }
        | Event::GroupConfigured { .. }
        | Event::QuotasSet { .. }
        | Event::Action(_)
        | Event::Other
        | Event::ManyPartitions { .. }
        | Event::CredentialsSet(_)
        | Event::UserDeleted(_)
        | Event::LevelSet(_)
        | Event::MirrorCreated(_)
        | Event::MirrorDeleted(_)
        | Event::BackupTaken(_)
        | Event::AclCreated(_)
        | Event::AclDeleted(_) => blank,
    }
}

fn kind(event: &Event) -> EventKind {
    match event {
        Event::RaftLeader { .. } => EventKind::RaftLeaderElected,
        Event::Node { state: NodeState::Active, draining: true, .. } => EventKind::NodeDraining,
        Event::Node { state: NodeState::Active, .. } => EventKind::NodeUp,
        Event::Node { state: NodeState::Fenced, .. } => EventKind::NodeFenced,
        Event::Node { state: NodeState::Stopped, .. } => EventKind::NodeStopping,
        Event::NodeRemoved(_) => EventKind::NodeRemoved,
        Event::TopicCreated { .. } => EventKind::TopicCreated,
        Event::TopicGrown { .. } => EventKind::PartitionsAdded,
        Event::TopicDeleted(_) => EventKind::TopicDeleted,
        Event::TopicConfigured { .. } | Event::GroupConfigured { .. } | Event::BrokersConfigured { .. } => {
            EventKind::ConfigsChanged
        }
        Event::Partition { before, after, .. } if before.leader != after.leader => EventKind::LeaderChanged,
        Event::Partition { before, after, .. } if before.replicas != after.replicas => EventKind::ReplicasChanged,
        Event::Partition { before, after, .. } if before.isr != after.isr => EventKind::IsrChanged,
        Event::Partition { .. } => EventKind::EpochChanged,
        Event::CredentialsSet(_) | Event::UserDeleted(_) => EventKind::UserChanged,
        Event::AclCreated(_) | Event::AclDeleted(_) => EventKind::AclChanged,
        Event::LevelSet(_) => EventKind::MetadataLevelChanged,
        Event::MirrorCreated(_) | Event::MirrorDeleted(_) | Event::TopicPromoted(_) => EventKind::MirrorChanged,
        Event::BackupTaken(_) => EventKind::BackupTaken,
        Event::TopicRestored(_) => EventKind::TopicRestored,
        Event::ManyPartitions { .. } => EventKind::ManyPartitionsChanged,
        Event::QuotasSet { .. } => EventKind::QuotaChanged,
        Event::Action(action) => match action.kind {
            ActionKind::DeleteRecords => EventKind::RecordsDeleted,
            ActionKind::DeleteGroup | ActionKind::DeleteOffsets | ActionKind::ResetOffsets => EventKind::GroupChanged,
            ActionKind::AbortTransaction | ActionKind::AbortHangingTransaction => EventKind::TransactionAborted,
            ActionKind::DeleteBackup => EventKind::BackupDeleted,
            ActionKind::WriteRecord => EventKind::RecordWritten,
        },
        Event::Other => EventKind::OtherChange,
    }
}

fn placement(LeaderAndIsr { leader, leader_epoch, isr, replicas }: &LeaderAndIsr) -> PartitionPlacement {
    let leader = leader.unwrap_or(NodeId(-1)).0;
    PartitionPlacement {
        leader,
        leader_epoch: leader_epoch.0,
        isr: node_numbers(isr),
        replicas: node_numbers(replicas),
    }
}
