//! An operation's way from any node to the Raft leader, and into the log.

use std::time::{Duration, Instant};

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use raftsman_decisions::*;
use raftsman_ids::{RequestId, Timestamp};
use raftsman_metadata::{Address, Image};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::codec::{decode, encode};
use crate::controller::{Controller, Shared};
use crate::peer::Method;
use crate::raft::{NodeKey, Proposal, Reply};

/// Many elections long, so that only the lack of a quorum outlasts it.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What the Raft leader made of an operation.
#[derive(Serialize, Deserialize)]
pub(crate) struct Committed<R> {
    /// The version of the first image that shows it.
    version: u64,
    pub(crate) outcome: Result<R, Refusal>,
}

impl Controller {
    /// Has the Raft leader decide `operation`, waiting out an election. Returns once this node's own image
    /// shows the result.
    pub async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, Refusal> {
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
        self.submit(CatchUp).await.map(|()| self.image())
    }
}

/// Changes nothing, but like any operation returns only once the sender has the Raft leader's image.
#[derive(Serialize, Deserialize)]
struct CatchUp;

impl Operation for CatchUp {
    const NAME: &str = "CatchUp";
    type Reply = ();

    fn decide(&self, _: &mut Draft<'_>) -> Result<(), Refusal> {
        Ok(())
    }

    fn reason(&self) -> String {
        String::new()
    }
}

impl Shared {
    async fn submit<O: Operation>(&self, operation: &O) -> Result<O::Reply, Refusal> {
        let request = RequestId::random();
        loop {
            match self.send_to_leader(request, operation).await {
                None | Some(Committed { outcome: Err(Refusal { cause: Cause::Unavailable, .. }), .. }) => {
                    sleep(RETRY_PAUSE).await;
                }
                // A node that was refused its registration is sent no images to wait for.
                Some(Committed { outcome: Err(refusal), .. }) if self.epoch.get().is_none() => return Err(refusal),
                Some(Committed { version, outcome }) => {
                    let _ = self.images.clone().wait_for(|image| image.version() >= version).await;
                    return outcome;
                }
            }
        }
    }

    async fn send_to_leader<O: Operation>(&self, request: RequestId, operation: &O) -> Option<Committed<O::Reply>> {
        let known = self.leader();
        let (leader, address) = if self.epoch.get().is_some() { known.clone() } else { self.ask_for_leader().await }?;
        if leader == self.id() {
            return self.commit_once(Some(request), operation).await.ok();
        }
        let (peer, body) = (self.peers.peer(leader, &address), (request, operation));
        tokio::select! {
            committed = peer.call(Method::Decide(O::NAME), &body) => committed.ok(),
            // A frozen leader neither answers nor hangs up.
            () = self.leader_changes_from(known) => None,
        }
    }

    /// Until it has registered, a node may be outside the Raft group, and hear nothing from it.
    async fn ask_for_leader(&self) -> Option<(NodeKey, Address)> {
        let mut probes = self.peers.probe_voters().await;
        let recoveries = &self.peers.recoveries;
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

    /// Decides and commits on this node, which fails unless it is the Raft leader and has a quorum.
    pub(crate) async fn commit<O: Operation>(&self, operation: &O) -> Result<Committed<O::Reply>, Status> {
        self.commit_once(None, operation).await
    }

    /// As [`Self::commit`], but a request that this leader or an earlier one has committed gets its first reply.
    async fn commit_once<O: Operation>(
        &self,
        request: Option<RequestId>,
        operation: &O,
    ) -> Result<Committed<O::Reply>, Status> {
        let _deciding = self.deciding.lock().await;
        if self.peers.recoveries.is_superseded() {
            return Err(unavailable("the cluster was recovered without this node"));
        }
        // This keeps a leader that is cut off from refusing on stale grounds, or logging what might commit much later.
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(unavailable)?;
        let heartbeating = {
            let mut liveness = self.liveness.lock();
            liveness.tick(Instant::now());
            liveness.heartbeating()
        };
        let image = self.image();
        if let Some(reply) = request.and_then(|request| self.replies.lock().get(request).map(decode)) {
            return Ok(Committed { version: image.version(), outcome: Ok(reply?) });
        }
        if O::AWAITS_VOTERS && self.is_forming(&image) {
            return Err(unavailable("the cluster is still forming"));
        }
        let facts = Facts { settings: &self.config.settings, heartbeating: &heartbeating };
        let decision = match decide(&image, facts, operation) {
            Ok(decision) => decision,
            Err(refusal) => return Ok(Committed { version: image.version(), outcome: Err(refusal) }),
        };
        let version = image.version() + decision.changes.len() as u64;
        if !decision.changes.is_empty() {
            let (reason, decided_at) = (operation.reason(), Timestamp::now());
            let reply = request.map(|request| Reply { request, body: encode(&decision.reply).into() });
            let proposal = Proposal { based_on: image.version(), reason, changes: decision.changes, decided_at, reply };
            if !self.raft.client_write(proposal.clone()).await.map_err(unavailable)?.data {
                return Err(unavailable("another decision was committed first"));
            }
            self.decision_log.record(&image, &proposal, &decision.warnings);
        }
        Ok(Committed { version, outcome: Ok(decision.reply) })
    }

    pub(crate) async fn commit_forwarded(&self, kind: &str, body: &[u8]) -> Result<Vec<u8>, Status> {
        macro_rules! dispatch {
            ($($operation:ident),+) => {
                match kind {
                    $($operation::NAME => {
                        let (request, operation): (_, $operation) = decode(body)?;
                        Ok(encode(&self.commit_once(Some(request), &operation).await?))
                    })+
                    _ => Err(Status::unimplemented(format!("unknown operation {kind:?}"))),
                }
            };
        }
        dispatch!(
            CatchUp,
            Register,
            ControlledShutdown,
            Decommission,
            AlterIsr,
            FailReplicas,
            WithdrawReplica,
            RestoreReplica,
            FinishDirectoryTasks,
            AllocateProducerIds,
            ProvideTransactionsTopic,
            CreateTopic,
            AddPartitions,
            DeleteTopic,
            Configure,
            ElectPreferred,
            RecoverLeaders,
            Reassign,
            AlterUser,
            CreateAcls,
            DeleteAcls
        )
    }
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
