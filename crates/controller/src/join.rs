//! From a data directory to a registered member of a cluster, with no format step.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use raftsman_decisions::{Cause, Refusal, Register, listed};
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, ClusterId, NodeId};
use raftsman_metadata::settings::BROKER_SESSION_TIMEOUT_MS;
use raftsman_metadata::{Address, ClusterRecovery};
use raftsman_security::Connector;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::controller::Controller;
use crate::exit::ExitReason;
use crate::raft::{Diverged, ProbeError, ProbeResponse, outlasting_full_disk, probe};
use crate::store::RegistrationFile;

const PROBE_PAUSE: Duration = Duration::from_millis(50);
/// How long a probe of a bare address may take. It includes a new connection, over a link that nothing has measured.
const UNMEASURED_PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a node waits before it warns. Nodes that are started together have found each other by then.
const QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum JoinClusterError {
    #[error(
        "the data directory belongs to cluster {ours}, and the voters are in cluster {theirs}; \
         point --voters at its own cluster, or use an empty directory"
    )]
    ForeignCluster { ours: ClusterId, theirs: ClusterId },
    #[error(
        "`cluster recover` was run on node {0} as well, and the cluster goes on from there; move this data directory \
         away, and start the node with an empty one"
    )]
    RivalRecovery(NodeId),
    #[error(transparent)]
    Diverged(#[from] Diverged),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot write to the data directory")]
    Save(#[from] io::Error),
}

impl Controller {
    /// Learns which cluster the voters are in, or forms one with them. `save` must durably put its id in the data
    /// directory. Next comes [`Self::register`].
    pub async fn find_cluster(
        &self,
        save: impl Fn(ClusterId) -> io::Result<()>,
    ) -> Result<ClusterId, JoinClusterError> {
        let enter = |found: ClusterId| {
            if self.cluster_id().is_none() {
                save(found)?;
                self.0.peers.enter_cluster(found);
            }
            io::Result::Ok(self.cluster_id().unwrap_or(found))
        };
        let mut warn_at = Some(time::now() + QUIET_WAIT);
        loop {
            if let Some(id) = self.cluster_id().filter(|_| !self.0.voters().is_empty()) {
                self.check_cluster().await?;
                return Ok(id);
            }
            let probes = self.probe_voters().await;
            if let Some(id) = probes.iter().filter(|probe| probe.formed).find_map(|probe| probe.cluster_id) {
                self.check_cluster().await?;
                return Ok(enter(id)?);
            }
            let voters = &self.0.config.voters;
            // One node forms the cluster, so that two cannot form different ones.
            if probes.len() == voters.len() && voters.keys().next() == Some(&self.node_id()) {
                // An earlier attempt may have got as far as giving out its id.
                let id = enter(probes.iter().find_map(|probe| probe.cluster_id).unwrap_or_else(ClusterId::random))?;
                let members: BTreeMap<_, _> =
                    probes.iter().map(|probe| (probe.key, voters[&probe.key.node].clone())).collect();
                if self.run(async |this| this.0.raft.initialize(members).await).await.is_ok() {
                    info!("formed cluster {id}");
                    return Ok(id);
                }
            }
            if warn_at.take_if(|at| *at <= time::now()).is_some() {
                let answered = |node: &NodeId| probes.iter().any(|probe| probe.key.node == *node);
                let missing: Vec<NodeId> = voters.keys().copied().filter(|node| !answered(node)).collect();
                warn!("waiting for node {}: a new cluster needs all of its voters", listed(&missing));
            }
            sleep(PROBE_PAUSE).await;
        }
    }

    /// Returns once this node has applied its own new registration, however long a quorum takes. Only then is
    /// its image fit to act on.
    pub async fn register(&self, clean_stop: Option<BrokerEpoch>) -> Result<BrokerEpoch, JoinClusterError> {
        let (earlier, incarnation) = (self.0.registrations.clone(), self.own_node().incarnation);
        self.write_registrations(move |file| file.note_attempt(&earlier, incarnation)).await?;
        let (epoch, recovery) = self.request_epoch(clean_stop).await?;
        self.write_registrations(move |file| file.note_epoch(epoch)).await?;
        let shared = self.0.clone();
        self.0.runtime.spawn(async move {
            shared.exit(ExitReason::Superseded(shared.recoveries.later_than(recovery).await.survivor));
        });
        let epoch = *self.0.epoch.get_or_init(|| epoch);
        self.0.rumoured_leader.lock().take();
        Ok(epoch)
    }

    async fn write_registrations(
        &self,
        write: impl Fn(&RegistrationFile) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let file = RegistrationFile::new(&self.0.config.data_dir);
        outlasting_full_disk(move || write(&file)).await
    }

    /// Returns the new epoch, and the recovery whose history it belongs to.
    async fn request_epoch(
        &self,
        clean_stop: Option<BrokerEpoch>,
    ) -> Result<(BrokerEpoch, ClusterRecovery), JoinClusterError> {
        // A former process that died without closing its sockets seems alive for this long.
        let former_expires = 2 * self.0.settings().millis(BROKER_SESSION_TIMEOUT_MS);
        let register = Register { node: self.own_node().clone(), clean_stop, earlier: self.0.registrations.clone() };
        let (mut waited_for_former, mut warned_with_quorum) = (Duration::ZERO, None);
        loop {
            let recovery = self.image().recovery();
            let outcome = self.submit(register.clone()).await;
            if let Some(rival) = self.0.recoveries.rival() {
                return Err(JoinClusterError::RivalRecovery(rival.survivor));
            }
            match outcome {
                Ok(epoch) => {
                    let image = self.image();
                    if image.node(self.node_id()).is_some_and(|node| node.incarnation == register.node.incarnation) {
                        return Ok((epoch, image.recovery()));
                    }
                    // Only a recovered cluster's snapshot may replace the image that had the registration.
                    if image.recovery() == recovery {
                        return Err(Diverged.into());
                    }
                }
                Err(Refusal { cause: Cause::Unavailable, message }) => {
                    // Heartbeats that a cut held back may make the former process seem alive once more.
                    waited_for_former = Duration::ZERO;
                    self.check_cluster().await?;
                    let has_quorum = self.sees_quorum().await;
                    if warned_with_quorum.replace(has_quorum) == Some(has_quorum) {
                        continue;
                    }
                    if has_quorum {
                        warn!("waiting to register: {message}");
                    } else {
                        let without = if self.awaits_refill() {
                            ", not counting this one, whose Raft log is damaged. If no majority is sound, see `raftsman cluster recover`"
                        } else {
                            ""
                        };
                        warn!("waiting for a quorum: a majority of the controllers must be up{without}");
                    }
                }
                // Only the pauses count, since a cut may have held this refusal back for long.
                Err(Refusal { cause: Cause::DuplicateNode, .. }) if waited_for_former < former_expires => {
                    waited_for_former += PROBE_PAUSE;
                    sleep(PROBE_PAUSE).await;
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
    }

    /// Fails if most of the voters are in another cluster. Were one enough, a stray node could stop the rest.
    async fn check_cluster(&self) -> Result<(), JoinClusterError> {
        let Some(ours) = self.cluster_id() else { return Ok(()) };
        let probes = self.probe_voters().await;
        let others: Vec<ClusterId> =
            probes.iter().filter_map(|probe| probe.cluster_id).filter(|id| *id != ours).collect();
        let is_majority =
            |id: &&ClusterId| others.iter().filter(|other| other == id).count() * 2 > self.0.config.voters.len();
        others.iter().find(is_majority).map_or(Ok(()), |&theirs| Err(JoinClusterError::ForeignCluster { ours, theirs }))
    }

    async fn probe_voters(&self) -> Vec<ProbeResponse> {
        self.run(async |this| this.0.raft_clients.probe_voters().await).await
    }
}

/// Makes [`Config::voters`](crate::Config::voters) for a broker that was given addresses without ids. One answer is
/// enough, since that controller knows the rest.
pub async fn identify(connector: &Connector, controllers: &[Address]) -> BTreeMap<NodeId, Address> {
    let mut warn_at = Some(time::now() + QUIET_WAIT);
    // It begins short, so that one frozen controller does not hold up a start on a fast network.
    let mut limit = UNMEASURED_PROBE_TIMEOUT / 8;
    loop {
        let answers = join_all(controllers.iter().map(|address| probe(connector, address, limit))).await;
        limit = UNMEASURED_PROBE_TIMEOUT.min(2 * limit);
        let named = answers
            .iter()
            .zip(controllers)
            .filter_map(|(answer, at)| Some((answer.as_ref().ok()?.key.node, at.clone())));
        let voters: BTreeMap<NodeId, Address> = named.collect();
        if !voters.is_empty() {
            return voters;
        }
        if warn_at.take_if(|at| *at <= time::now()).is_some() {
            let other_format =
                answers.iter().zip(controllers).find(|(answer, _)| matches!(answer, Err(ProbeError::OtherFormat)));
            let cause = other_format.map(|(_, at)| format!(". One is at {at}, but {}", ProbeError::OtherFormat));
            warn!(
                "waiting for a controller: none in controller.quorum.bootstrap.servers answers{}",
                cause.unwrap_or_default()
            );
        }
        sleep(PROBE_PAUSE).await;
    }
}

/// Succeeds if a node at `address` answers in this format.
pub async fn probe_format(connector: &Connector, address: &Address) -> Result<(), ProbeError> {
    probe(connector, address, UNMEASURED_PROBE_TIMEOUT).await.map(drop)
}
