//! Both ends of the stream that each node holds open to every voter. Heartbeats never enter the Raft log.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::{Stream, TryStreamExt};
use raftsman_decisions::liveness::TICK;
use raftsman_ids::{BrokerEpoch, IncarnationId, Timestamp};
use raftsman_metadata::Address;
use raftsman_metadata::settings::{BROKER_HEARTBEAT_INTERVAL_MS, BROKER_SESSION_TIMEOUT_MS};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::controller::{ExitReason, Shared};
use crate::peer::Peer;
use crate::raft::NodeKey;

/// Well inside the grace that a broken stream gets.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// So that a session survives a few late heartbeats.
const MIN_BEATS_IN_SESSION: u32 = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    sender: NodeKey,
    incarnation: IncarnationId,
    /// `None` until it has registered.
    epoch: Option<BrokerEpoch>,
    /// By the sender's own wall clock (rule 16).
    sent_at: Timestamp,
}

/// Keeps a stream to each voter as the voters change, and keeps the clock of this node's own liveness table.
pub(crate) async fn run(shared: Arc<Shared>) {
    let mut streams: BTreeMap<(NodeKey, Address), AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        shared.liveness.lock().tick(Instant::now());
        if let Err(fatal) = shared.read_metrics(|metrics| metrics.running_state.clone()) {
            return shared.end(ExitReason::Failed(fatal.to_string()));
        }
        let mut voters = shared.voters();
        voters.extend(shared.rumoured_leader.lock().clone());
        streams.retain(|(id, address), _| voters.get(id) == Some(address));
        for voter in voters {
            streams.entry(voter).or_insert_with_key(|(id, address)| {
                AbortOnDropHandle::new(tokio::spawn(beat(shared.clone(), shared.peers.peer(*id, address))))
            });
        }
        next_tick().await;
    }
}

/// All who wait for it wake together, and waking is most of what an idle node costs.
pub(crate) async fn next_tick() {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    sleep(TICK - Duration::from_nanos_u128(FIRST.elapsed().as_nanos() % TICK.as_nanos())).await;
}

async fn beat(shared: Arc<Shared>, voter: Peer) {
    let longest = shared.settings().millis(BROKER_SESSION_TIMEOUT_MS) / MIN_BEATS_IN_SESSION;
    let period = shared.settings().millis(BROKER_HEARTBEAT_INTERVAL_MS).min(longest);
    loop {
        let (stream, beats) = mpsc::channel(1);
        let mut call = pin!(voter.heartbeat(beats.into()));
        let outcome = loop {
            let (sender, incarnation) = (shared.id(), shared.config.node.incarnation);
            // If the last one has not left yet, it will do.
            let _ = stream.try_send(Heartbeat {
                sender,
                incarnation,
                epoch: shared.epoch.get().copied(),
                sent_at: Timestamp::now(),
            });
            if let Ok(outcome) = timeout(period, &mut call).await {
                break outcome;
            }
        };
        match outcome {
            Ok(exit_reason) => return shared.end(exit_reason),
            Err(_) => sleep(RECONNECT_PAUSE).await,
        }
    }
}

/// Hears one stream until it breaks, or until its sender turns out to have no place in the cluster.
pub(crate) async fn listen(
    shared: &Shared,
    beats: impl Stream<Item = Result<Heartbeat, Status>>,
) -> Result<ExitReason, Status> {
    let mut beats = pin!(beats);
    let mut stream = None;
    while let Some(beat) = beats.try_next().await? {
        stream.get_or_insert_with(|| OpenStream::new(shared, beat.incarnation));
        shared.liveness.lock().handle_heartbeat(beat.incarnation);
        if beat.sender.node != shared.id().node {
            shared.clock.handle_heartbeat(beat.sender.node, beat.sent_at);
        }
        let Some(epoch) = beat.epoch else { continue };
        let image = shared.images.borrow();
        if image.is_retired(beat.sender.directory) {
            return Ok(ExitReason::Decommissioned);
        }
        if image.node(beat.sender.node).is_some_and(|registered| registered.epoch > epoch) {
            return Ok(ExitReason::Replaced);
        }
    }
    Err(Status::cancelled("the sender closed its stream"))
}

/// Counts a stream as open however its handler ends, since a broken connection just drops the handler.
struct OpenStream<'a>(&'a Shared, IncarnationId);

impl<'a> OpenStream<'a> {
    fn new(shared: &'a Shared, sender: IncarnationId) -> Self {
        shared.liveness.lock().handle_open(sender);
        Self(shared, sender)
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.liveness.lock().handle_close(self.1);
    }
}
