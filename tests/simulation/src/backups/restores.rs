//! Restoring a backup as an operator would: with the same command again, until it has ended.

use std::sync::Arc;

use raftsman_host::simulated::elapsed;
use raftsman_rpc::admin::RestoreBackupRequest;
use tracing::info;

use super::operator::{long_answer, service};
use crate::chance::{pause, percent, pick};
use crate::client::Client;
use crate::cluster::Cluster;
use crate::faults::{Fault, Faults, disturb_bucket};
use crate::progress::{RECOVERY_TIME, await_health, described};
use crate::scenario::{heal, storm};
use crate::trace::tally;
use crate::workloads::Context;
use crate::workloads::restored::{Backup, pry};

/// How a restore is refused once an earlier try has opened the topics.
const FINISHED_WORDS: &str = "these topics already exist here";

/// Returns once no broker shows any of the plan's topics. No two tries overlap, since a late one would delete a
/// restored topic.
pub(super) async fn delete_topics(cluster: &Arc<Cluster>) {
    let (mut client, began) = (Client::new(cluster), elapsed());
    for (topic, broker) in
        cluster.plan.topics.iter().flat_map(|topic| cluster.brokers().into_iter().map(move |it| (topic, it)))
    {
        while !client.metadata(broker.id, Some(&topic.name)).await.is_ok_and(|found| found.topics[0].topic_id.is_nil())
        {
            let outcome = described(client.delete_topic(&topic.name).await);
            assert!(elapsed() - began < RECOVERY_TIME, "topic {} cannot be deleted: {outcome:?}", topic.name);
            client.back_off().await;
        }
    }
}

/// Restores under a storm, if there are `faults`, and returns with a healthy cluster.
pub(super) async fn restore(cx: &Context, url: &str, backup: &Backup, faults: Option<&Arc<Faults>>) {
    let cluster = &cx.cluster;
    let trouble = async {
        if let Some(faults) = faults {
            faults.take_backup();
            tokio::join!(storm(faults), disturb_bucket(cluster));
            heal(cluster, faults).await;
        }
    };
    let restore = async {
        pause(0..=faults.map_or(0, |_| pick(&[0, 1000, 4000]))).await;
        tokio::select! {
            biased;
            () = ask_until_done(cluster, url, &backup.id) => {}
            never = pry(cx, backup) => match never {},
        }
    };
    tokio::join!(trouble, restore);
    await_health(cluster).await;
}

/// Now and then restarts every node, so that the replicas learn their producers from their logs.
pub(super) async fn perhaps_restart(cluster: &Arc<Cluster>, faults: &Faults) {
    if percent(30) {
        drop(faults.take_all_down(&[Fault::Stop, Fault::Kill, Fault::PowerCut]).await);
        heal(cluster, faults).await;
    }
}

async fn ask_until_done(cluster: &Arc<Cluster>, url: &str, id: &str) {
    let mut client = Client::new(cluster);
    let is_blank = client.metadata(client.any_broker(), None).await.is_ok_and(|found| found.topics.is_empty());
    let names = Vec::from_iter(cluster.plan.topics.iter().map(|topic| &*topic.name)).join("|");
    // A backup may have other topics too, which only a cluster that has none can take.
    let topics = if is_blank && percent(50) { String::new() } else { names };
    let (request, began) = (RestoreBackupRequest { url: url.to_owned(), id: id.to_owned(), topics }, elapsed());
    for tries in 0.. {
        info!("{request:?}");
        let outcome = long_answer(service(cluster).restore_backup(request.clone())).await;
        info!("the restore ends: {outcome:?}");
        match outcome {
            Ok(_) => return,
            Err(failure) if tries > 0 && failure.contains(FINISHED_WORDS) => return,
            Err(failure) => assert!(elapsed() - began < 2 * RECOVERY_TIME, "backup {id} cannot be restored: {failure}"),
        }
        tally("restores that were broken off");
        pause(200..=1000).await;
    }
}
