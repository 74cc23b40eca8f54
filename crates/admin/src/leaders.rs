//! Asking whichever broker leads a partition, through a failover if need be.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use raftsman_ids::{NodeId, Offset, PartitionId, Timestamp};
use raftsman_metadata::Image;
use raftsman_peer::broker::{FindRecords, RecordQuery, ReplicaReport};
use raftsman_peer::{Failure, PeerRequest};

use crate::admin::Admin;

/// A few times what it takes to fence a node, elect, and load a coordinator's groups.
const FAILOVER_WAIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The time that a call may spend on trying again.
pub(crate) struct Patience(Instant);

impl Patience {
    pub(crate) fn new() -> Self {
        Self(Instant::now() + FAILOVER_WAIT)
    }

    /// Pauses, unless it is time to give up.
    pub(crate) async fn allows_retry(&self) -> bool {
        let allowed = Instant::now() < self.0;
        if allowed {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        allowed
    }
}

/// A record's offset and timestamp, if one fits what was sought.
pub(crate) type Finding = Result<Option<(Offset, Timestamp)>, Failure>;

impl Admin {
    /// Returns the answer, and who gave it.
    pub(crate) async fn ask_leader<T, Q: PeerRequest<Reply = T>>(
        &self,
        partition: PartitionId,
        patience: &Patience,
        question: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Failure> {
        loop {
            let outcome = match leader_of(&self.controller.image(), partition) {
                Ok(leader) => self.ask_broker(leader, question()).await.map(|answer| (answer, leader)),
                Err(leaderless) => Err(leaderless),
            };
            if !matches!(outcome, Err(Failure::Unavailable(_))) || !patience.allows_retry().await {
                return outcome;
            }
        }
    }

    pub(crate) async fn ask_broker<Q: PeerRequest>(&self, node: NodeId, question: Q) -> Result<Q::Reply, Failure> {
        self.controller.peers().call_while_active(node, question).await
    }

    /// Fails if this node is no broker, or not yet.
    pub(crate) async fn ask_own_broker<Q: PeerRequest>(&self, question: Q) -> Result<Q::Reply, Failure> {
        self.controller.peers().call(self.controller.node_id(), question).await
    }

    /// The reports of the leaders that answer.
    pub(crate) async fn leader_reports(
        &self,
        image: &Image,
        partitions: Vec<PartitionId>,
    ) -> BTreeMap<PartitionId, ReplicaReport> {
        let leaders: Vec<_> =
            partitions.into_iter().filter_map(|id| Some((id, image.partition(id)?.leader?))).collect();
        let reports = self.controller.peers().describe_replicas(image, leaders).await;
        reports.into_values().map(|report| (report.partition, report)).collect()
    }

    /// Asks each leader once, for all that is sought of it. The findings are in the order asked.
    pub(crate) async fn find_records(&self, image: &Image, sought: Vec<(PartitionId, RecordQuery)>) -> Vec<Finding> {
        let leaders: Vec<_> = sought.iter().map(|(id, _)| leader_of(image, *id)).collect();
        let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
        for (leader, one) in leaders.iter().zip(sought) {
            leader.iter().for_each(|leader| by_leader.entry(*leader).or_default().push(one));
        }
        let asked = by_leader.into_iter().map(async |(leader, sought)| {
            (leader, self.ask_broker(leader, FindRecords(sought)).await.map(Vec::into_iter))
        });
        let mut answers: BTreeMap<_, _> = join_all(asked).await.into_iter().collect();
        let next_of = |leader: Result<NodeId, Failure>| match answers.get_mut(&leader?).expect("it was asked") {
            Ok(findings) => findings.next().unwrap_or(Ok(None)),
            Err(failure) => Err(failure.clone()),
        };
        leaders.into_iter().map(next_of).collect()
    }
}

fn leader_of(image: &Image, id: PartitionId) -> Result<NodeId, Failure> {
    let topic = image.topic(id.topic).ok_or_else(|| Failure::NotFound("the topic has been deleted".into()))?;
    let leader = topic.partition(id.index).and_then(|partition| partition.leader);
    leader.ok_or_else(|| Failure::Unavailable(format!("{} has no leader", topic.partition_name(id.index))))
}
