//! The checks that a cluster gets on: during a fault that it should mask, and after any other.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_coordinator::partition_for;
use raftsman_host::simulated::elapsed;
use raftsman_rpc::admin::{CheckHealthRequest, DescribeClusterRequest, ProblemKind, RaftMembership};
use tokio::time::sleep;

use crate::chance::{number, pick};
use crate::client::admin::{answer, cluster_service};
use crate::client::{
    Acks, Client, Membership, Outcome, Partition, batch_of, leaders_in, partitions_in, produce_request,
};
use crate::cluster::Cluster;
use crate::plan::{Purpose, Topic};
use crate::trace::tally;

/// While a majority and enough replicas are sound and connected, everything takes a write within this.
pub(crate) const PROGRESS_TIME: Duration = Duration::from_secs(30);
/// Once all faults are over, every replica is in sync within this.
pub(crate) const RECOVERY_TIME: Duration = Duration::from_secs(90);
/// The key of the records that these checks write.
pub(crate) const PROBE_KEY: &str = "probe";

const ATTEMPT_INTERVAL: Duration = Duration::from_millis(700);
const MAX_ATTEMPT_INTERVAL: Duration = Duration::from_secs(4);

/// Returns the first success of `attempt`, and panics if there is none in time. An attempt that hangs holds up no other.
pub(crate) async fn within<T, F: Future<Output = Result<T, String>>>(
    limit: Duration,
    what: &str,
    attempt: impl Fn() -> F,
) -> T {
    let (began, mut attempts, mut last_failure) = (elapsed(), FuturesUnordered::new(), "no answer".to_owned());
    let (mut next_attempt, mut interval) = (pin!(sleep(Duration::ZERO)), ATTEMPT_INTERVAL);
    loop {
        tokio::select! {
            biased;
            Some(outcome) = attempts.next() => match outcome {
                Ok(output) => return output,
                Err(failure) => last_failure = failure,
            },
            () = &mut next_attempt => {
                assert!(elapsed() - began < limit, "waited {limit:?} from {began:.1?} for {what}: {last_failure}");
                attempts.push(attempt());
                next_attempt.set(sleep(interval.min(limit.saturating_sub(elapsed() - began))));
                // Attempts that pile up would be a fault of their own on a slow cluster.
                interval = MAX_ATTEMPT_INTERVAL.min(interval * 5 / 4);
            }
        }
    }
}

/// As [`within`], and gives each attempt a client of its own.
async fn with_clients<F: Future<Output = Result<(), String>>>(
    cluster: &Arc<Cluster>,
    limit: Duration,
    what: &str,
    attempt: impl Fn(Client) -> F,
) {
    let turns = Mutex::new(number(0..=100)..);
    within(limit, what, || attempt(Client::patient(cluster, turns.lock().next().expect("they never end")))).await;
}

/// Has every partition, every coordinator's shard and the controller take a write.
pub(crate) async fn check_writes(cluster: &Arc<Cluster>, limit: Duration) {
    let (plan, began) = (&cluster.plan, elapsed());
    let topic = &plan.topics[0].name;
    let shards = (0..plan.coordinator_shards.min(3)).map(async |shard| {
        let names = (0..).map(|number| format!("probe{number}"));
        let mut names = names.filter(|name| partition_for(name, plan.coordinator_shards) == shard);
        let name = names.next().expect("one falls there");
        let commit = async |mut client: Client| {
            described(client.commit(&name, &Membership::NONE, &Partition::new(topic, 0), 0).await)
        };
        with_clients(cluster, limit, &format!("group {name} to commit"), commit).await;
        if let Some(topic) = plan.topic(Purpose::Transactions) {
            let init = async |mut client: Client| described(client.init_producer(Some(&name)).await.map(drop));
            with_clients(cluster, limit, &format!("the transactional id {name} to get an epoch"), init).await;
            // Each attempt has an id of its own, or it would fence the one before.
            let ids = Mutex::new(names);
            let transact = |client| transact(client, ids.lock().next().expect("they never end"), topic);
            with_clients(cluster, limit, &format!("a transaction in shard {shard} to end"), transact).await;
        }
    });
    let decide = async |mut client: Client| {
        described(client.configure(topic, "max.message.bytes", 100_000 + began.as_millis()).await)
    };
    tokio::join!(
        write_everywhere(cluster, limit),
        join_all(shards),
        with_clients(cluster, limit, "a decision", decide)
    );
    tally("checks of progress");
}

/// Commits a transaction with no records, and waits until each of the topic's partitions has its marker.
async fn transact(mut client: Client, id: String, topic: &Topic) -> Result<(), String> {
    let producer = described(client.init_producer(Some(&id)).await)?;
    described(client.add_partitions(&id, producer, &topic.name, (0..topic.partitions).collect()).await)?;
    described(client.end_transaction(&id, 3, producer, true).await)?;
    loop {
        match client.init_producer(Some(&id)).await {
            Err(ResponseError::ConcurrentTransactions) => sleep(ATTEMPT_INTERVAL).await,
            outcome => return described(outcome.map(drop)),
        }
    }
}

async fn write_everywhere(cluster: &Arc<Cluster>, limit: Duration) {
    let topics = cluster.plan.all_topics();
    let all = topics.iter().flat_map(|topic| (0..topic.partitions).map(|index| Partition::new(&topic.name, index)));
    let waiting = Mutex::new(BTreeSet::from_iter(all));
    let write_to = async |leader: i32, partitions: Vec<Partition>| {
        let batches = partitions.iter().map(|partition| (partition, probe()));
        let Ok(response) = Client::patient(cluster, 0)
            .call(leader, 11, &produce_request(Acks::All, batches).with_timeout_ms(30_000))
            .await
        else {
            return;
        };
        for topic in response.responses {
            for written in topic.partition_responses.iter().filter(|partition| partition.error_code == 0) {
                waiting.lock().remove(&Partition::new(&topic.name, written.index));
            }
        }
    };
    let attempt = async |mut client: Client| {
        let mut by_leader = BTreeMap::<i32, Vec<Partition>>::new();
        if let Ok(metadata) = client.metadata(client.any_broker(), None).await {
            let due = leaders_in(&metadata).filter(|(partition, _)| waiting.lock().contains(partition));
            due.for_each(|(partition, leader)| by_leader.entry(leader).or_default().push(partition));
        }
        join_all(by_leader.into_iter().map(|(leader, partitions)| write_to(leader, partitions))).await;
        waiting.lock().first().map_or(Ok(()), |first| Err(format!("{first} takes none")))
    };
    with_clients(cluster, limit, "a write to every partition", attempt).await;
}

/// Waits until every node is up and has its vote, and every broker knows that every replica is in sync.
pub(crate) async fn await_health(cluster: &Arc<Cluster>) {
    let attempt = || async {
        let (mut client, nodes) = (Client::new(cluster), cluster.nodes());
        if let Some(node) = nodes.iter().find(|node| !node.machine.is_running() || node.state.lock().is_leaving) {
            return Err(format!("node {} is down, or has yet to leave", node.id));
        }
        for broker in cluster.brokers() {
            let metadata = described(client.metadata(broker.id, None).await)
                .map_err(|error| format!("node {}: {error}", broker.id))?;
            let lagging = partitions_in(&metadata).find(|(_, state)| state.isr_nodes.len() < state.replica_nodes.len());
            if let Some((partition, state)) = lagging {
                return Err(format!(
                    "to node {}, the ISR of {partition} is {:?} of {:?}",
                    broker.id, state.isr_nodes, state.replica_nodes
                ));
            }
        }
        let mut admin = cluster_service(cluster, pick(&nodes).id);
        let health = answer(admin.check_health(CheckHealthRequest {})).await?;
        let lasts = |kind| matches!(kind, ProblemKind::PartitionSetAside | ProblemKind::PartitionLostRecords);
        if let Some(problem) = health.problems.into_iter().find(|problem| !lasts(problem.kind())) {
            return Err(problem.message);
        }
        let described = answer(admin.describe_cluster(DescribeClusterRequest {})).await?.nodes;
        let voters = described.iter().filter(|node| node.raft_membership() == RaftMembership::Voter).count();
        match (described.len(), voters) == (nodes.len(), cluster.voter_count()) {
            true => Ok(()),
            false => Err(format!("the cluster has {} nodes and {voters} voters", described.len())),
        }
    };
    within(RECOVERY_TIME, "a healthy cluster", attempt).await;
}

pub(crate) fn probe() -> bytes::Bytes {
    batch_of([(PROBE_KEY, Some(PROBE_KEY))]).finish()
}

pub(crate) fn described<T>(outcome: Outcome<T>) -> Result<T, String> {
    outcome.map_err(|error| format!("{error:?}"))
}
