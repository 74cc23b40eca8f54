//! From a data directory to a registered member of a cluster, with no format step.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use raftsman_ids::{BrokerEpoch, ClusterId, NodeId};
use raftsman_metadata::Address;
use raftsman_metadata::settings::BROKER_SESSION_TIMEOUT_MS;
use raftsman_security::Connector;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::controller::Controller;
use crate::decide::{Cause, Refusal, Register, listed};
use crate::peer::{Probe, node_at};

const PROBE_PAUSE: Duration = Duration::from_millis(50);
/// Nodes that are started together have found each other by then.
const QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    #[error(
        "the data directory belongs to cluster {ours}, and the voters are in cluster {theirs}; \
         point --voters at its own cluster, or use an empty directory"
    )]
    ForeignCluster { ours: ClusterId, theirs: ClusterId },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot record the cluster id: {0}")]
    Save(#[from] io::Error),
}

impl Controller {
    /// Learns which cluster the voters are in, or forms one with them. `known` is the id that the data directory
    /// holds, and `save` must durably put one there. Next comes [`Self::register`].
    pub async fn find_cluster(
        &self,
        known: Option<ClusterId>,
        save: impl Fn(ClusterId) -> io::Result<()>,
    ) -> Result<ClusterId, StartupError> {
        let enter = |found: ClusterId| {
            if self.cluster_id().is_none() {
                known.map_or_else(|| save(found), |_| Ok(()))?;
                self.0.peers.enter_cluster(known.unwrap_or(found));
            }
            io::Result::Ok(self.cluster_id().unwrap_or(found))
        };
        known.map(enter).transpose()?;
        let mut warn_at = Some(Instant::now() + QUIET_WAIT);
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
                    probes.iter().map(|probe| (probe.id, voters[&probe.id.node].clone())).collect();
                if self.run(async |this| this.0.raft.initialize(members).await).await.is_ok() {
                    info!("formed cluster {id}");
                    return Ok(id);
                }
            }
            if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                let answered = |node: &NodeId| probes.iter().any(|probe| probe.id.node == *node);
                let missing: Vec<NodeId> = voters.keys().copied().filter(|node| !answered(node)).collect();
                warn!("waiting for node {}: a new cluster needs all of its voters", listed(&missing));
            }
            sleep(PROBE_PAUSE).await;
        }
    }

    /// Returns once this node has applied its own new registration, however long a quorum takes. Only then is
    /// its image fit to act on.
    pub async fn register(&self, clean_stop: Option<BrokerEpoch>) -> Result<BrokerEpoch, StartupError> {
        // A former process that died without closing its sockets seems alive for this long.
        let former_expires = 2 * self.0.settings().millis(BROKER_SESSION_TIMEOUT_MS);
        let (mut first_clash, mut warned) = (None, false);
        loop {
            match self.submit(Register { node: self.0.config.node.clone(), clean_stop }).await {
                Ok(epoch) => {
                    self.0.rumoured_leader.lock().take();
                    return Ok(*self.0.epoch.get_or_init(|| epoch));
                }
                Err(Refusal { cause: Cause::Unavailable, .. }) => {
                    self.check_cluster().await?;
                    if !std::mem::replace(&mut warned, true) {
                        warn!("waiting for a quorum: a majority of the controllers must be up");
                    }
                }
                Err(Refusal { cause: Cause::DuplicateNode, .. })
                    if first_clash.get_or_insert_with(Instant::now).elapsed() < former_expires =>
                {
                    sleep(PROBE_PAUSE).await;
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
    }

    /// Fails if most of the voters are in another cluster. Were one enough, a stray node could stop the rest.
    async fn check_cluster(&self) -> Result<(), StartupError> {
        let Some(ours) = self.cluster_id() else { return Ok(()) };
        let probes = self.probe_voters().await;
        let others: Vec<ClusterId> =
            probes.iter().filter_map(|probe| probe.cluster_id).filter(|id| *id != ours).collect();
        let is_majority =
            |id: &&ClusterId| others.iter().filter(|other| other == id).count() * 2 > self.0.config.voters.len();
        others.iter().find(is_majority).map_or(Ok(()), |&theirs| Err(StartupError::ForeignCluster { ours, theirs }))
    }

    async fn probe_voters(&self) -> Vec<Probe> {
        self.run(async |this| this.0.peers.probe_voters().await).await
    }
}

/// Makes [`Config::voters`](crate::Config::voters) for a broker that was given addresses without ids. One answer is
/// enough, since that controller knows the rest.
pub async fn identify(connector: &Connector, controllers: &[Address]) -> BTreeMap<NodeId, Address> {
    let mut warn_at = Some(Instant::now() + QUIET_WAIT);
    loop {
        let answers =
            join_all(controllers.iter().map(async |at| Some((node_at(connector, at).await?, at.clone())))).await;
        if answers.iter().any(Option::is_some) {
            return answers.into_iter().flatten().collect();
        }
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            warn!("waiting for a controller: none in controller.quorum.bootstrap.servers answers");
        }
        sleep(PROBE_PAUSE).await;
    }
}
