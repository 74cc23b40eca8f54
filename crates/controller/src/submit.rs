//! An operation's way from any node to the Raft leader, and into the log.

use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use raftsman_decisions::{CatchUp, Cause, Facts, Operation, Refusal, check_feature, decide};
use raftsman_host::time;
use raftsman_ids::{RequestId, Timestamp};
use raftsman_metadata::{Address, Change, Image, Level, NodeKey};
use raftsman_peer::operations::{Committed, Decide, Decider, RemoteOperation};
use raftsman_peer::{Failure, PeerRequest};
use tokio::time::{sleep, timeout};

use crate::controller::{Controller, Shared};
use crate::raft::{Proposal, StoredReply};

const SUBMIT_TIMEOUT: Duration = Decide::<CatchUp>::TIMEOUT;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Controller {
    /// Has the Raft leader decide `operation`, waiting out an election. Returns once this node's own image
    /// shows the result.
    pub async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        // This node's image may not show yet that the level was raised.
        if check_feature(&self.image(), operation.feature()).is_err() {
            check_feature(&self.fresh_image().await?, operation.feature())?;
        }
        self.send(operation).await
    }

    async fn send<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        let submitted = self.run(async move |this| timeout(SUBMIT_TIMEOUT, this.0.submit(&operation)).await).await;
        submitted.unwrap_or_else(|_| {
            Err(Cause::Unavailable.because(format!(
                "no controller quorum answered within {} s: a majority of the controllers must be up and able to \
                 reach each other. The change may still take effect when they are",
                SUBMIT_TIMEOUT.as_secs()
            )))
        })
    }

    /// An image that shows everything committed before this call, through whichever node.
    pub async fn fresh_image(&self) -> Result<Image, Refusal> {
        self.send(CatchUp).await.map(|()| self.image())
    }
}

impl Shared {
    async fn submit<O: RemoteOperation>(&self, operation: &O) -> Result<O::Reply, Refusal> {
        let request = RequestId::random();
        loop {
            match self.send_to_leader(request, operation).await {
                None | Some(Committed { outcome: Err(Refusal { cause: Cause::Unavailable, .. }), .. }) => {
                    sleep(RETRY_PAUSE).await;
                }
                // A node that was refused its registration is sent no images to wait for.
                Some(Committed { outcome: Err(refusal), .. }) if self.epoch.get().is_none() => return Err(refusal),
                Some(Committed { version, outcome }) => {
                    let _ = self.latest_image.subscribe().wait_for(|image| image.version() >= version).await;
                    return outcome;
                }
            }
        }
    }

    async fn send_to_leader<O: RemoteOperation>(
        &self,
        request: RequestId,
        operation: &O,
    ) -> Option<Committed<O::Reply>> {
        let known = self.leader();
        let (leader, address) = if self.epoch.get().is_some() { known.clone() } else { self.find_leader().await }?;
        if leader == self.key() {
            return self.decide(request, operation).await.ok();
        }
        tokio::select! {
            committed = self.peers.call_at(leader, &address, Decide::new(request, operation)) => match committed {
                Err(Failure::Unsupported(why)) => {
                    let refusal = Cause::UnsupportedLevel.because(format!("{why}; finish upgrading the nodes first"));
                    Some(Committed { version: 0, outcome: Err(refusal) })
                }
                committed => committed.ok(),
            },
            // A frozen leader neither answers nor hangs up.
            () = self.leader_changes_from(known) => None,
        }
    }

    /// Finds the Raft leader by probes. Until it has registered, a node may be outside the Raft group, and hear nothing from it.
    async fn find_leader(&self) -> Option<(NodeKey, Address)> {
        let mut probes = self.raft_clients.probe_voters().await;
        let recoveries = &self.recoveries;
        probes.retain(|probe| {
            probe.cluster_id == self.peers.cluster_id()
                && probe.recovery == recoveries.latest()
                && probe.leader.is_some()
        });
        let own_term = self.read_metrics(|metrics| metrics.current_term);
        let latest = probes.into_iter().max_by_key(|probe| probe.term).filter(|probe| probe.term >= own_term);
        let leader =
            latest.and_then(|probe| probe.leader).or_else(|| self.leader().filter(|_| !recoveries.is_superseded()));
        self.rumoured_leader.lock().clone_from(&leader);
        leader
    }

    async fn leader_changes_from(&self, known: Option<(NodeKey, Address)>) {
        let mut metrics = self.raft.metrics();
        while self.leader() == known && metrics.changed().await.is_ok() {}
    }

    /// Decides and commits what the Raft leader does unasked. This fails unless the node leads a quorum.
    pub(crate) async fn commit<O: Operation>(&self, operation: &O) -> Result<Committed<O::Reply>, Failure> {
        let _turn = self.take_turn().await?;
        self.decide_and_commit(operation, |_| None).await
    }

    /// Waits until no other decision is under way, and makes sure that this node's image is the latest.
    async fn take_turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>, Failure> {
        let turn = self.deciding.lock().await;
        if self.recoveries.is_superseded() {
            return Err(unavailable("the cluster was recovered without this node"));
        }
        // This keeps a leader that is cut off from refusing on stale grounds, or logging what might commit much later.
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(unavailable)?;
        Ok(turn)
    }

    async fn decide_and_commit<O: Operation>(
        &self,
        operation: &O,
        store_reply: impl FnOnce(&O::Reply) -> Option<StoredReply>,
    ) -> Result<Committed<O::Reply>, Failure> {
        let image = self.image();
        if O::AWAITS_VOTERS && self.is_forming(&image) {
            return Err(unavailable("the cluster is still forming"));
        }
        let founding_level = if image.version() == 0 { Some(self.founding_level().await?) } else { None };
        let heartbeating = {
            let mut liveness = self.liveness.lock();
            liveness.tick(time::now());
            liveness.heartbeating()
        };
        let health = &self.health.judged();
        let facts = Facts { settings: &self.config.settings, heartbeating: &heartbeating, health, founding_level };
        let decision = match decide(&image, facts, operation) {
            Ok(decision) => decision,
            Err(refusal) => return Ok(Committed { version: image.version(), outcome: Err(refusal) }),
        };
        let version = image.version() + decision.changes.len() as u64;
        if !decision.changes.is_empty() {
            let proposal = Proposal {
                based_on: image.version(),
                level: level_after(&image, &decision.changes),
                reason: operation.reason(),
                changes: decision.changes,
                decided_at: Timestamp::now(),
                reply: store_reply(&decision.reply),
            };
            if !self.raft.client_write(proposal.clone()).await.map_err(unavailable)?.data {
                return Err(unavailable("another decision was committed first"));
            }
            self.decision_log.record(&image, &proposal, &decision.warnings);
        }
        Ok(Committed { version, outcome: Ok(decision.reply) })
    }

    /// The highest level that every founder supports. One that stays silent is in the end taken to support only the
    /// first, since `cluster upgrade` can raise a level and nothing can lower it.
    async fn founding_level(&self) -> Result<Level, Failure> {
        if self.config.node.levels().highest == Level::FIRST {
            return Ok(Level::FIRST);
        }
        let probes = self.raft_clients.probe_voters().await;
        let highest = |key: &NodeKey| probes.iter().find(|probe| probe.key == *key).map(|probe| probe.levels.highest);
        // `None` is the least.
        match self.voters().keys().map(highest).min().flatten() {
            Some(shared) => Ok(shared),
            None if self.gave_up_on_voters.load(Ordering::Relaxed) => Ok(Level::FIRST),
            None => Err(unavailable("a founder has yet to say which levels it supports")),
        }
    }
}

impl Decider for Shared {
    async fn decide<O: RemoteOperation>(
        &self,
        request: RequestId,
        operation: &O,
    ) -> Result<Committed<O::Reply>, Failure> {
        let _turn = self.take_turn().await?;
        if let Some(reply) = self.replies.lock().get(request).map(O::decode_reply) {
            return Ok(Committed { version: self.image().version(), outcome: Ok(reply?) });
        }
        self.decide_and_commit(operation, |reply| Some(StoredReply { request, body: O::encode_reply(reply) })).await
    }
}

fn level_after(image: &Image, changes: &[Change]) -> Level {
    let set = |change: &Change| if let Change::SetLevel(level) = change { Some(*level) } else { None };
    changes.iter().rev().find_map(set).unwrap_or(image.level())
}

fn unavailable(error: impl ToString) -> Failure {
    Failure::Unavailable(error.to_string())
}
