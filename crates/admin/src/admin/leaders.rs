//! Calls to the leaders of partitions, retried through a failover.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use raftsman_host::time;
use raftsman_ids::{NodeId, Offset, PartitionId, Timestamp};
use raftsman_metadata::Image;
use raftsman_peer::broker::{FindRecords, RecordQuery, ReplicaReport, ReplicaReports};
use raftsman_peer::{Failure, PeerRequest};

use crate::admin::Admin;

/// How long a call is retried: a few times what it takes to fence a node, elect a leader and load a coordinator.
const FAILOVER_WAIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The time after which a call is no longer retried.
pub(crate) struct RetryDeadline(Instant);

impl RetryDeadline {
    pub(crate) fn new() -> Self {
        Self(time::now() + FAILOVER_WAIT)
    }

    /// Pauses before a retry and returns true, or returns false if the deadline has passed.
    pub(crate) async fn pause(&self) -> bool {
        let allowed = time::now() < self.0;
        if allowed {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        allowed
    }
}

/// The offset and timestamp of the record that a query found, if it found one.
pub(crate) type FoundRecord = Result<Option<(Offset, Timestamp)>, Failure>;

impl Admin {
    /// Calls a partition's leader, and returns its reply and its node id.
    pub(crate) async fn call_leader<T, Q: PeerRequest<Reply = T>>(
        &self,
        partition: PartitionId,
        retry: &RetryDeadline,
        request: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Failure> {
        loop {
            let outcome = match leader_of(&self.controller.image(), partition) {
                Ok(leader) => self.call_broker(leader, request()).await.map(|reply| (reply, leader)),
                Err(leaderless) => Err(leaderless),
            };
            if !matches!(outcome, Err(Failure::Unavailable(_))) || !retry.pause().await {
                return outcome;
            }
        }
    }

    /// Makes a call that may take long, and may be repeated. It goes to the next leader as soon as there is one, and is
    /// retried for a failover's time from its first failure.
    pub(crate) async fn call_leader_patiently<Q: PeerRequest>(
        &self,
        partition: PartitionId,
        request: impl Fn() -> Q,
    ) -> Result<Q::Reply, Failure> {
        let mut retry = None;
        loop {
            let outcome = match leader_of(&self.controller.image(), partition) {
                Ok(leader) => {
                    let leads = |image: &Image| leader_of(image, partition) == Ok(leader);
                    self.controller.peers().call_while_leading(leader, request(), leads).await
                }
                Err(leaderless) => Err(leaderless),
            };
            if !matches!(outcome, Err(Failure::Unavailable(_)))
                || !retry.get_or_insert_with(RetryDeadline::new).pause().await
            {
                return outcome;
            }
        }
    }

    pub(crate) async fn call_broker<Q: PeerRequest>(&self, node: NodeId, request: Q) -> Result<Q::Reply, Failure> {
        self.controller.peers().call_while_active(node, request).await
    }

    /// Calls this node's own broker. It fails if the node is not a broker, or has not started.
    pub(crate) async fn call_own_broker<Q: PeerRequest>(&self, request: Q) -> Result<Q::Reply, Failure> {
        self.controller.peers().call(self.controller.node_id(), request).await
    }

    /// Describes each partition's log on its leader. Leaders that do not answer are left out.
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

    /// Describes every replica of these partitions. Brokers that do not answer are left out.
    pub(crate) async fn replica_reports(&self, image: &Image, partitions: Vec<PartitionId>) -> ReplicaReports {
        let mut replicas = Vec::new();
        for id in partitions {
            replicas.extend(image.partition(id).into_iter().flat_map(|held| &held.replicas).map(|node| (id, *node)));
        }
        self.controller.peers().describe_replicas(image, replicas).await
    }

    /// Looks up a record for each query, and returns the results in the order of the queries.
    pub(crate) async fn find_records(
        &self,
        image: &Image,
        queries: Vec<(PartitionId, RecordQuery)>,
    ) -> Vec<FoundRecord> {
        self.call_leaders(image, queries, |(id, _)| *id, FindRecords).await
    }

    /// Makes one call to each leader, with its share of `items`, and returns the results in the order of the items.
    pub(crate) async fn call_leaders<I, T, Q: PeerRequest<Reply = Vec<Result<T, Failure>>>>(
        &self,
        image: &Image,
        items: Vec<I>,
        partition: impl Fn(&I) -> PartitionId,
        request: impl Fn(Vec<I>) -> Q,
    ) -> Vec<Result<T, Failure>> {
        let leaders: Vec<_> = items.iter().map(|item| leader_of(image, partition(item))).collect();
        let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
        for (leader, item) in leaders.iter().zip(items) {
            if let Ok(leader) = leader {
                by_leader.entry(*leader).or_default().push(item);
            }
        }
        let mut calls = Vec::new();
        for (leader, items) in by_leader {
            let call = self.call_broker(leader, request(items));
            calls.push(async move { (leader, call.await.map(Vec::into_iter)) });
        }
        let mut replies: BTreeMap<_, _> = join_all(calls).await.into_iter().collect();
        let next_of = |leader: Result<NodeId, Failure>| match replies.get_mut(&leader?).expect("it was asked") {
            Ok(results) => results.next().unwrap_or_else(|| Err(Failure::Unavailable("a reply is cut short".into()))),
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
