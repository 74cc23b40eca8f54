//! The course of a run with two clusters: one mirrors the other through faults, is promoted, and takes writes.

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::simulated::elapsed;
use raftsman_rpc::admin::mirror_service_client::MirrorServiceClient;
use raftsman_rpc::admin::{
    AlterMirrorRequest, CreateMirrorRequest, DescribeMirrorRequest, MirrorSource, PromoteMirrorRequest,
    VerifyMirrorRequest,
};
use tokio::time::timeout;
use tonic::transport::Channel;
use tracing::info;

use crate::chance::{number, pause, percent, pick};
use crate::client::admin::{answer, channel};
use crate::cluster::{Cluster, KAFKA_PORT};
use crate::faults::{Fault, Faults, disturb_between, part};
use crate::plan::Plan;
use crate::progress::{PROGRESS_TIME, RECOVERY_TIME, await_health, check_writes, within};
use crate::scenario::{create_topics, episode, heal, storm};
use crate::trace::tally;
use crate::workloads::Workloads;
use crate::workloads::mirrored::{Copies, Promotion};

const NAME: &str = "move";
/// Longer than a promotion tries to show that it has all of the source.
const PROMOTION_TIMEOUT: Duration = Duration::from_secs(45);
/// How `mirror verify` says that the copy is only behind.
const LAG_WORDS: [&str; 2] = ["have yet to be copied", "a transaction is open in the copy"];

struct Side {
    cluster: Arc<Cluster>,
    faults: Arc<Faults>,
}

pub(crate) async fn play() {
    let (source, target) = Plan::draw_mirrored();
    info!("the source: {source:?}");
    info!("the target: {target:?}");
    let (source, target) = (Cluster::start(source), Cluster::start(target));
    tokio::join!(create_topics(&source), await_health(&target));
    let mut workloads = Workloads::start(&source);
    workloads.add_readers();
    pause(0..=4000).await;
    create(&source, &target).await;
    let mut copies = Copies::watch(&workloads.context, &target);
    let source = Side { cluster: source, faults: Faults::new(workloads.context.clone()) };
    let target = Side { cluster: target, faults: Faults::new(copies.target.clone()) };

    pause(500..=3000).await;
    if percent(70) {
        tokio::join!(episode(&source.cluster, &source.faults), target.weather(), disturb(&source, &target));
        // The brokers that the mirror was given may have been decommissioned.
        if source.cluster.nodes().len() < source.cluster.nodes_ever().len() || percent(20) {
            alter(&source.cluster, &target.cluster).await;
        }
    }
    if percent(30) {
        verify(&target.cluster).await;
    }
    copies.check_writes_are_refused().await;
    let promotion = pick(&[Promotion::Clean, Promotion::Forced]);
    match promotion {
        Promotion::Clean => promote_cleanly(&source, &target, workloads, &mut copies).await,
        Promotion::Forced => promote_by_force(&source, &target, workloads, &mut copies).await,
    }
    tally(&format!("promotions: {promotion:?}"));

    copies.check_offsets(promotion).await;
    for round in 0..2 {
        if round > 0 || percent(50) {
            drop(target.faults.take_all_down(&[Fault::Stop, Fault::Kill, Fault::PowerCut]).await);
        }
        match percent(20) {
            true => _ = tokio::join!(copies.write(), target.weather()),
            false => copies.write().await,
        }
        heal(&target.cluster, &target.faults).await;
    }
    copies.check_records(promotion).await;
    check_writes(&target.cluster, PROGRESS_TIME).await;
}

/// The source's clients stop, often while the mirror is cut off, so that the promotion has records left to copy.
async fn promote_cleanly(source: &Side, target: &Side, workloads: Workloads, copies: &mut Copies) {
    let parted = percent(70).then(|| part(&source.cluster, &target.cluster));
    pause(0..=3000).await;
    workloads.finish().await;
    copies.read_source().await;
    drop(parted);
    let promotion = async {
        pause(0..=pick(&[0, 3000])).await;
        promote(&target.cluster, false).await;
    };
    tokio::join!(promotion, source.weather(), target.weather(), disturb(source, target));
}

/// The source goes while its clients work. It returns after the promotion, and then shows what the copy should hold.
async fn promote_by_force(source: &Side, target: &Side, workloads: Workloads, copies: &mut Copies) {
    let promotion = async {
        disturb(source, target).await;
        let _gone = match percent(50) {
            true => source.faults.take_all_down(&[Fault::Kill, Fault::PowerCut]).await,
            false => part(&source.cluster, &target.cluster),
        };
        if percent(10) {
            let outcome = ask_to_promote(&target.cluster, false).await;
            assert!(outcome.is_err(), "a mirror whose source is gone is promoted without force");
        }
        pause(0..=pick(&[0, 3000])).await;
        promote(&target.cluster, true).await;
    };
    tokio::join!(promotion, target.weather());
    tokio::join!(heal(&source.cluster, &source.faults), await_health(&target.cluster));
    workloads.finish().await;
    copies.read_source().await;
}

impl Side {
    /// Usually lets a storm pass over the cluster. A siege would write to it.
    async fn weather(&self) {
        if percent(70) {
            self.faults.take_backup();
            storm(&self.faults).await;
            heal(&self.cluster, &self.faults).await;
        }
    }
}

async fn disturb(source: &Side, target: &Side) {
    for _ in 0..number(0..=2) {
        pause(0..=2000).await;
        let _fault = disturb_between(&source.cluster, &target.cluster);
        pause(0..=pick(&[500, 3000, 8000])).await;
    }
}

async fn create(source: &Cluster, target: &Arc<Cluster>) {
    let topics = Vec::from_iter(source.plan.topics.iter().map(|topic| &*topic.name)).join("|");
    let (source, throttle) = (Some(way_into(source)), pick(&[0, 0, 0, 5000]));
    let request = CreateMirrorRequest { name: NAME.into(), source, topics, throttle, ..Default::default() };
    info!("{request:?}");
    let create = || async {
        // An earlier attempt may have done it.
        let created = answer(service(target).create_mirror(request.clone())).await.map(drop);
        let found = answer(service(target).describe_mirror(DescribeMirrorRequest { name: NAME.into() })).await;
        found.map(drop).or(created)
    };
    within(RECOVERY_TIME, "the mirror to be created", create).await;
    await_health(target).await;
}

async fn alter(source: &Cluster, target: &Cluster) {
    let request = AlterMirrorRequest { name: NAME.into(), source: Some(way_into(source)), throttle: None };
    let alter = || async { answer(service(target).alter_mirror(request.clone())).await };
    within(RECOVERY_TIME, "the mirror to take new addresses", alter).await;
}

/// `mirror verify` finds no difference but lag, though both sides are written to and cleaned as it reads.
async fn verify(target: &Cluster) {
    let verify = || async {
        let mut comparisons = answer(service(target).verify_mirror(VerifyMirrorRequest { name: NAME.into() })).await?;
        while let Some(comparison) = comparisons.message().await.map_err(|status| status.message().to_owned())? {
            let is_lag = LAG_WORDS.iter().any(|words| comparison.difference.contains(words));
            assert!(comparison.difference.is_empty() || is_lag, "the mirror finds a difference: {comparison:?}");
            tally("copies verified");
        }
        Ok(())
    };
    within(RECOVERY_TIME, "the mirror to be verified", verify).await;
}

async fn promote(target: &Cluster, force: bool) {
    let began = elapsed();
    while let Err(failure) = ask_to_promote(target, force).await {
        assert!(elapsed() - began < 2 * RECOVERY_TIME, "the mirror cannot be promoted: {failure}");
        pause(200..=1000).await;
    }
}

async fn ask_to_promote(target: &Cluster, force: bool) -> Result<(), String> {
    let request = PromoteMirrorRequest { name: NAME.into(), topics: String::new(), force };
    info!("a promotion is asked for, {} force", if force { "with" } else { "without" });
    let outcome = match timeout(PROMOTION_TIMEOUT, service(target).promote_mirror(request)).await {
        Ok(outcome) => outcome.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned()),
        Err(_) => Err("no answer".to_owned()),
    };
    info!("the promotion ends: {outcome:?}");
    outcome.map(drop)
}

fn way_into(source: &Cluster) -> MirrorSource {
    let addresses = source.brokers().iter().map(|node| source.address_of(node.id, KAFKA_PORT).to_string()).collect();
    MirrorSource { addresses, ..Default::default() }
}

fn service(target: &Cluster) -> MirrorServiceClient<Channel> {
    MirrorServiceClient::new(channel(target, pick(&target.nodes()).id))
}
