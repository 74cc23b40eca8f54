//! Both ends of the stream that each node holds open to every voter. Heartbeats never enter the Raft log.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use raftsman_codec::pb::Eviction;
use raftsman_host::time;
use raftsman_ids::{IncarnationId, NodeId, Timestamp};
use raftsman_metadata::settings::{BROKER_HEARTBEAT_INTERVAL_MS, BROKER_SESSION_TIMEOUT_MS};
use raftsman_metadata::{Address, NodeKey};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::controller::Shared;
use crate::exit::ExitReason;
use crate::raft::{Heartbeat, RaftClient};
use crate::tick::next_tick;

/// The pause before a broken stream is opened again. It is well inside the grace that the voter allows.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// A session holds at least this many heartbeats, so that it survives a few late ones.
const MIN_BEATS_IN_SESSION: u32 = 4;

/// Keeps a stream to each voter as the voters change, and keeps the clock of this node's own liveness table.
pub(crate) async fn run(shared: Arc<Shared>) {
    let mut streams: BTreeMap<(NodeKey, Address), AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        shared.liveness.lock().tick(time::now());
        if let Err(fatal) = shared.read_metrics(|metrics| metrics.running_state.clone()) {
            return shared.exit(ExitReason::Failed(fatal.to_string()));
        }
        let mut voters = shared.heartbeat_targets();
        voters.iter_mut().for_each(|(key, address)| *address = shared.peers.address_of(key.node, address));
        streams.retain(|(id, address), _| voters.get(id) == Some(address));
        for voter in voters {
            streams.entry(voter).or_insert_with_key(|(id, address)| {
                AbortOnDropHandle::new(tokio::spawn(beat(shared.clone(), shared.raft_clients.client(*id, address))))
            });
        }
        next_tick().await;
    }
}

async fn beat(shared: Arc<Shared>, voter: RaftClient) {
    let longest = shared.settings().millis(BROKER_SESSION_TIMEOUT_MS) / MIN_BEATS_IN_SESSION;
    let period = shared.settings().millis(BROKER_HEARTBEAT_INTERVAL_MS).min(longest);
    loop {
        let (stream, beats) = mpsc::channel(1);
        let mut call = pin!(voter.heartbeat(beats.into()));
        let outcome = loop {
            let (sender, incarnation) = (shared.key(), shared.config.node.incarnation);
            // If the last heartbeat has not left yet, it will do.
            let _ = stream.try_send(Heartbeat {
                sender,
                incarnation,
                epoch: shared.epoch.get().copied(),
                sent_at: Timestamp::now(),
                condition: Some(shared.health.condition()),
            });
            if let Ok(outcome) = timeout(period, &mut call).await {
                break outcome;
            }
        };
        match outcome {
            Ok(Eviction::Decommissioned) => return shared.exit(ExitReason::Decommissioned),
            Ok(Eviction::Replaced) => return shared.exit(ExitReason::Replaced),
            Ok(Eviction::Unspecified) | Err(_) => sleep(RECONNECT_PAUSE).await,
        }
    }
}

/// Hears one stream until it breaks, or until its sender turns out to have no place in the cluster.
pub(crate) async fn listen(
    shared: &Shared,
    beats: impl Stream<Item = Result<Heartbeat, Status>>,
) -> Result<Eviction, Status> {
    let mut beats = pin!(beats);
    let mut stream = None;
    while let Some(beat) = beats.try_next().await? {
        stream.get_or_insert_with(|| OpenStream::new(shared, beat.incarnation, beat.sender.node));
        shared.liveness.lock().handle_heartbeat(beat.incarnation);
        if let Some(condition) = beat.condition {
            let now = shared.running_time();
            shared.health.tracker.lock().handle_heartbeat(now, beat.incarnation, condition);
        }
        if beat.sender.node != shared.key().node {
            shared.clock.handle_heartbeat(beat.sender.node, beat.sent_at);
        }
        let Some(epoch) = beat.epoch else { continue };
        let image = shared.images.borrow();
        if image.is_retired(beat.sender.directory) {
            return Ok(Eviction::Decommissioned);
        }
        if image.node(beat.sender.node).is_some_and(|registered| registered.epoch > epoch) {
            return Ok(Eviction::Replaced);
        }
    }
    Err(Status::cancelled("the sender closed its stream"))
}

/// Counts a stream as open however its handler ends, since a broken connection just drops the handler.
struct OpenStream<'a>(&'a Shared, IncarnationId, NodeId);

impl<'a> OpenStream<'a> {
    fn new(shared: &'a Shared, sender: IncarnationId, node: NodeId) -> Self {
        shared.liveness.lock().handle_open(sender);
        Self(shared, sender, node)
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.liveness.lock().handle_close(self.1, self.0.peers.round_trip(self.2));
        self.0.links.lock().handle_broken_stream(self.2);
    }
}
