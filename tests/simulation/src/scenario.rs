//! The course of a run: a cluster forms, goes through sieges and storms, and is checked.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_host::simulated::elapsed;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::chance::{millis, number, pause, percent, pick, shuffled};
use crate::client::Client;
use crate::cluster::Cluster;
use crate::deposed::Deposed;
use crate::faults::{Fault, Faults};
use crate::plan::{Plan, Purpose, Topic};
use crate::progress::{PROGRESS_TIME, RECOVERY_TIME, await_health, check_writes, described, within};
use crate::workloads::{Workloads, queue};
use crate::{many_topics, recovery};

pub(crate) async fn play() {
    let plan = Plan::draw();
    info!("{plan:?}");
    let cluster = Cluster::start(plan);
    if cluster.plan.topic(Purpose::DeadLetters).is_some() {
        queue::configure(&cluster).await;
    }
    create_topics(&cluster).await;
    let workloads = Workloads::start(&cluster);
    let faults = Faults::new(workloads.context.clone());
    pause(500..=3000).await;
    for _ in 0..number(1..=2) {
        episode(&cluster, &faults).await;
    }
    check_writes(&cluster, PROGRESS_TIME).await;
    workloads.finish().await;
    faults.check_strays();
    // `cluster recover` does not know the level that stands in for a later release.
    if !cluster.plan.has_mixed_levels && percent(8) {
        recovery::play(&cluster).await;
    }
    many_topics::check_each_takes_a_change(&cluster).await;
}

pub(crate) async fn episode(cluster: &Arc<Cluster>, faults: &Arc<Faults>) {
    faults.take_backup();
    match number(1..=100) {
        1..=35 => siege(cluster, faults).await,
        draw if cluster.plan.replicas == 3 && draw <= if cluster.plan.doomed_node.is_some() { 65 } else { 45 } => {
            ambush(cluster, faults).await
        }
        _ => storm(faults).await,
    }
    heal(cluster, faults).await;
}

pub(crate) async fn heal(cluster: &Arc<Cluster>, faults: &Faults) {
    info!("all faults are over");
    faults.restore_settings().await;
    tokio::select! {
        () = await_health(cluster) => {}
        never = faults.elect_what_a_lost_disk_left_offline() => match never {},
    }
}

pub(crate) async fn create_topics(cluster: &Arc<Cluster>) {
    await_health(cluster).await;
    for topics in cluster.plan.all_topics().chunks(number(2..=10)) {
        let create = || async {
            let outcomes = described(Client::new(cluster).create_topics(topics).await)?;
            outcomes
                .into_iter()
                .filter(|outcome| *outcome != Err(ResponseError::TopicAlreadyExists))
                .try_for_each(described)
        };
        within(RECOVERY_TIME, "the topics to be created", create).await;
    }
    await_health(cluster).await;
}

/// Holds one fault on a healthy cluster. If enough of the cluster is left sound, it must go on serving throughout.
async fn siege(cluster: &Arc<Cluster>, faults: &Arc<Faults>) {
    let (fault, node) = faults.choose(Fault::SIEGES).await;
    let is_masked = fault.is_masked(cluster, &node);
    info!("a siege begins, which the cluster {} mask", if is_masked { "must" } else { "need not" });
    let under_way = faults.begin(fault, &node).await;
    pause(0..=2500).await;
    if !is_masked {
        return pause(1000..=10_000).await;
    }
    check_writes(cluster, PROGRESS_TIME).await;
    let deposed = Deposed::await_lease(cluster, &node).await;
    deposed.check().await;
    check_writes(cluster, PROGRESS_TIME).await;
    // Whatever the fault held back arrives now, and may look like news.
    drop(under_way);
    pause(0..=50).await;
    deposed.check().await;
}

/// Commits on two of three replicas, and then takes one of those away and harms the other while the third returns. The
/// cluster must wait for the one that is away, for its records and for its Raft log (rules 7 and 14).
async fn ambush(cluster: &Arc<Cluster>, faults: &Arc<Faults>) {
    let (harm, harmed) = faults.choose(Fault::AMBUSHES).await;
    let others = shuffled(cluster.brokers().into_iter().filter(|node| node.id != harmed.id));
    if harm == Fault::Restore {
        // Only a copy from before a node's latest start is known for one.
        faults.hold(Fault::Stop, &harmed, async {}).await;
        await_health(cluster).await;
    }
    info!("an ambush begins");
    let falling_behind = faults.begin(pick(&[Fault::Kill, Fault::Isolate]), &others[0]).await;
    pause(2000..=6000).await;
    let decision = decide_something(cluster).await;
    let away = faults.begin(Fault::Kill, &others[1]).await;
    faults.hold(harm, &harmed, pause(0..=2500)).await;
    drop(falling_behind);
    // A disk that was replaced has no claim, even once the wait for the other replicas is over.
    pause(if matches!(harm, Fault::Wipe | Fault::Restore) { 20_000..=40_000 } else { 2000..=8000 }).await;
    drop(away);
    if let Some(topic) = decision {
        await_health(cluster).await;
        let mut client = Client::new(cluster);
        let metadata = client.metadata(client.any_broker(), Some(&topic)).await;
        assert!(
            metadata.is_err() || metadata.is_ok_and(|found| found.topics[0].error_code == 0),
            "topic {topic} is lost"
        );
    }
}

/// Creates a topic, and returns its name if that was confirmed.
async fn decide_something(cluster: &Arc<Cluster>) -> Option<String> {
    let topic = Topic::idle(format!("witness{}", elapsed().as_millis()));
    let mut client = Client::new(cluster);
    let created = timeout(Duration::from_secs(2), client.create_topics(std::slice::from_ref(&topic))).await;
    (created == Ok(Ok(vec![Ok(())]))).then_some(topic.name)
}

/// Lets faults overlap, of a few kinds only, since any kind can hide another. It is over within the time for which an
/// election waits for a replica (rule 7).
pub(crate) async fn storm(faults: &Arc<Faults>) {
    let kinds = Vec::from_iter(shuffled(Fault::STORMS.iter().copied()).into_iter().take(number(2..=7)));
    let (mut under_way, longest_gap) = (JoinSet::new(), pick(&[500, 2000, 2000, 4000]));
    let strike = async {
        loop {
            let ((fault, node), faults) = (faults.choose(&kinds).await, faults.clone());
            let length = millis(0..=pick(&[500, 3000, 8000]));
            under_way.spawn(async move { faults.hold(fault, &node, sleep(length)).await });
            pause(0..=longest_gap).await;
        }
    };
    info!("a storm begins, of {kinds:?}");
    let _: Result<(), _> = timeout(Duration::from_secs(number(4..=14) as u64), strike).await;
    under_way.join_all().await;
}
