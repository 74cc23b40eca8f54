//! An operation's way from any node to the Raft leader, and into the log.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use raftsman_decisions::{CatchUp, Cause, Facts, Operation, Refusal, check_feature, decide};
use raftsman_host::time;
use raftsman_ids::{RequestId, Timestamp};
use raftsman_metadata::{Address, Author, Change, Feature, Image, Level, Node, NodeKey};
use raftsman_peer::operations::{Committed, Decide, Decider, RemoteOperation, Submission};
use raftsman_peer::{Failure, PeerRequest};
use tokio::time::{sleep, timeout_at};

use crate::controller::{Controller, LeaderSearch, Shared};
use crate::decision_log::InDoubt;
use crate::raft::{Metrics, Proposal, StoredReply};

/// Many elections long on a fast network, so that only the lack of a quorum outlasts it.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(8);
/// An operation also gets the time of this many decisions, which covers an election and a few that are ahead of it.
const SUBMIT_DECISIONS: u32 = 6;
/// The largest operation. One that names every partition of the largest cluster fits.
const MAX_OPERATION_BYTES: usize = 32 << 20;
/// After this long, which outlasts an election, a node asks the voters who leads. The leader may be unable to reach it.
const ASK_AROUND_AFTER: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Controller {
    /// Has the Raft leader decide `operation`, waiting out an election. Returns once this node's own image
    /// shows the result.
    pub async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        self.submit_for(None, operation).await
    }

    /// As [`Self::submit`], for an operation that a client may have asked for. The audit trail names its author.
    pub async fn submit_for<O: RemoteOperation>(
        &self,
        author: Option<Author>,
        operation: O,
    ) -> Result<O::Reply, Refusal> {
        // This is checked on the caller's runtime, so that Raft's never handles such a request (rule 19).
        if operation.encode().encoded_len() > MAX_OPERATION_BYTES {
            let message = format!("a request to the controller has at most {} MiB", MAX_OPERATION_BYTES >> 20);
            return Err(Cause::InvalidRequest.because(message));
        }
        // This node's image may not show yet that the level was raised.
        if check_feature(&self.image(), operation.feature()).is_err() {
            check_feature(&self.fresh_image().await?, operation.feature())?;
        }
        self.send(author, operation).await
    }

    async fn send<O: RemoteOperation>(&self, author: Option<Author>, operation: O) -> Result<O::Reply, Refusal> {
        self.run(async move |this| this.0.submit(author, &operation).await).await
    }

    /// An image that shows everything committed before this call, through whichever node.
    pub async fn fresh_image(&self) -> Result<Image, Refusal> {
        self.send(None, CatchUp).await.map(|()| self.image())
    }
}

impl Shared {
    async fn submit<O: RemoteOperation>(&self, author: Option<Author>, operation: &O) -> Result<O::Reply, Refusal> {
        let (request, began) = (Submission { id: RequestId::random(), author }, time::now());
        let decided = self.get_decided(&request, operation);
        let Committed { version, outcome } = self.in_time(began, decided).await.map_err(|seconds| {
            Cause::Unavailable.because(format!(
                "no controller quorum answered within {seconds} s: a majority of the controllers must be up and able to \
                 reach each other. The change may still take effect when they are"
            ))
        })?;
        // A node that was refused its registration is sent no images to wait for.
        if outcome.is_err() && self.epoch.get().is_none() {
            return outcome;
        }
        let applied = async { drop(self.latest_image.subscribe().wait_for(|image| image.version() >= version).await) };
        self.in_time(began, applied).await.map_err(|seconds| {
            let Node { id, peer_address, .. } = &self.config.node;
            Cause::Unavailable.because(format!(
                "the controllers have a quorum and have decided, but their decision has not reached node {id} within \
                 {seconds} s. Its disk must work, and they must be able to connect to it at {peer_address}, which is its \
                 --peer-advertise or its own entry in --voters"
            ))
        })?;
        outcome
    }

    /// Waits for part of an operation that `began` then, or fails with the seconds that it had. The limit follows the
    /// links and the disks, even if they become slow meanwhile.
    async fn in_time<T>(&self, began: Instant, work: impl Future<Output = T>) -> Result<T, u64> {
        let mut work = pin!(work);
        loop {
            let limit = Decide::<CatchUp>::TIMEOUT.min(SUBMIT_TIMEOUT + SUBMIT_DECISIONS * self.latency().decision());
            if time::since(began) >= limit {
                return Err(limit.as_secs());
            }
            if let Ok(output) = timeout_at((began + limit).into(), &mut work).await {
                return Ok(output);
            }
        }
    }

    async fn get_decided<O: RemoteOperation>(&self, request: &Submission, operation: &O) -> Committed<O::Reply> {
        let began = time::now();
        loop {
            let asks_around = self.epoch.get().is_none() || time::since(began) >= ASK_AROUND_AFTER;
            match self.send_to_leader(request, operation, asks_around).await {
                None | Some(Committed { outcome: Err(Refusal { cause: Cause::Unavailable, .. }), .. }) => {
                    sleep(RETRY_PAUSE).await;
                }
                Some(committed) => return committed,
            }
        }
    }

    async fn send_to_leader<O: RemoteOperation>(
        &self,
        request: &Submission,
        operation: &O,
        asks_around: bool,
    ) -> Option<Committed<O::Reply>> {
        let known = self.leader();
        let (leader, address) = if asks_around {
            tokio::select! {
                found = self.find_leader_once_for_all() => found,
                () = self.leader_changes_from(known.clone()) => None,
            }
        } else {
            known.clone()
        }?;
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

    /// As [`Self::find_leader`], with one round of probes for all the operations that wait, however many there are.
    async fn find_leader_once_for_all(&self) -> Option<(NodeKey, Address)> {
        let mut last = self.last_leader_search.lock().await;
        if last.ended_at.is_none_or(|at| time::since(at) >= RETRY_PAUSE) {
            *last = LeaderSearch { found: self.find_leader().await, ended_at: Some(time::now()) };
        }
        last.found.clone()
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
        *self.rumoured_leader.lock() = leader.clone().filter(|_| self.epoch.get().is_none());
        leader
    }

    async fn leader_changes_from(&self, known: Option<(NodeKey, Address)>) {
        let mut metrics = self.raft.metrics();
        while self.leader() == known && metrics.changed().await.is_ok() {}
    }

    /// Decides and commits what the Raft leader does unasked. This fails unless the node leads a quorum.
    pub(crate) async fn commit<O: Operation>(&self, operation: &O) -> Result<Committed<O::Reply>, Failure> {
        self.confirm_lead().await?;
        let _turn = self.take_turn().await?;
        self.decide_and_commit(operation, None, |_| None).await
    }

    /// Keeps a leader that is cut off from refusing on stale grounds, or logging what might commit much later. It comes
    /// before the turn, so that all who wait share one round trip.
    async fn confirm_lead(&self) -> Result<(), Failure> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map(drop).map_err(unavailable)
    }

    /// Waits until no other decision is under way, and makes sure that this node's image is the latest.
    async fn take_turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>, Failure> {
        let turn = self.deciding.lock().await;
        if self.recoveries.is_superseded() {
            return Err(unavailable("the cluster was recovered without this node"));
        }
        // A decision whose sender gave up may still be on its way to a commit, and would void the next.
        let is_settled = |metrics: &Metrics| {
            !metrics.state.is_leader() || metrics.last_applied.map(|id| id.index) >= metrics.last_log_index
        };
        let settled = self.raft.wait(None).metrics(is_settled, "earlier decisions").await.map_err(unavailable)?;
        if settled.state.is_leader() { Ok(turn) } else { Err(unavailable("this node has lost the Raft lead")) }
    }

    async fn decide_and_commit<O: Operation>(
        &self,
        operation: &O,
        author: Option<&Author>,
        store_reply: impl FnOnce(&O::Reply) -> Option<StoredReply>,
    ) -> Result<Committed<O::Reply>, Failure> {
        let image = self.logged_image();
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
            let level = level_after(&image, &decision.changes);
            let proposal = Proposal {
                based_on: image.version(),
                level,
                reason: operation.reason(),
                author: author.filter(|_| level >= Feature::AUDIT_TRAIL.level).cloned(),
                changes: decision.changes,
                decided_at: Timestamp::now(),
                reply: store_reply(&decision.reply),
            };
            let in_doubt = InDoubt { image: &image, proposal: &proposal, author };
            let is_applied = self.raft.client_write(proposal.clone()).await.map_err(unavailable)?.data;
            in_doubt.settle();
            if !is_applied {
                return Err(unavailable("another decision was committed first"));
            }
            self.decision_log.record(&image, &proposal, author, &decision.warnings);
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
        request: &Submission,
        operation: &O,
    ) -> Result<Committed<O::Reply>, Failure> {
        self.confirm_lead().await?;
        let _first_in_line = self.requests.lock().await;
        let _turn = self.take_turn().await?;
        if let Some(reply) = self.replies.lock().get(request.id).map(O::decode_reply) {
            return Ok(Committed { version: self.logged_image().version(), outcome: Ok(reply?) });
        }
        let store_reply = |reply: &O::Reply| Some(StoredReply { request: request.id, body: O::encode_reply(reply) });
        self.decide_and_commit(operation, request.author.as_ref(), store_reply).await
    }
}

fn level_after(image: &Image, changes: &[Change]) -> Level {
    let set = |change: &Change| if let Change::SetLevel(level) = change { Some(*level) } else { None };
    changes.iter().rev().find_map(set).unwrap_or(image.level())
}

fn unavailable(error: impl ToString) -> Failure {
    Failure::Unavailable(error.to_string())
}
