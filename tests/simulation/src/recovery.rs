//! The end of some runs: every node is killed, and an operator goes on from one controller by `cluster recover`.

use std::path::Path;
use std::sync::Arc;

use raftsman_host::task::blocking;
use raftsman_node::DataDir;
use tokio::sync::oneshot;
use tracing::info;

use crate::chance::pick;
use crate::client::{Client, Consumer, Isolation, Partition, Record};
use crate::cluster::{Cluster, DATA_DIR};
use crate::progress::{RECOVERY_TIME, await_health, check_writes, described, within};
use crate::trace::tally;

/// No disk is lost, so every node rejoins and every record stays.
pub(crate) async fn play(cluster: &Arc<Cluster>) {
    let (before, nodes) = (read(cluster).await, cluster.nodes());
    let holds = Vec::from_iter(nodes.iter().map(|node| node.hold()));
    nodes.iter().for_each(|node| node.machine.kill());
    let survivor = pick(&Vec::from_iter(nodes.iter().filter(|node| node.roles.controller)));
    info!("FAULT the cluster is recovered from node {}", survivor.id);
    let (sender, outcome) = oneshot::channel();
    survivor.machine.start(async |_| {
        let recover = || DataDir::open_existing(Path::new(DATA_DIR))?.prepare_recovery()?.carry_out();
        let _ = sender.send(blocking(recover).await);
    });
    outcome.await.expect("nothing kills it").expect("the survivor's disk is sound");
    drop(holds);
    await_health(cluster).await;
    check_writes(cluster, RECOVERY_TIME).await;
    assert!(read(cluster).await.starts_with(&before), "the recovery has lost records");
    tally("clusters recovered");
}

async fn read(cluster: &Arc<Cluster>) -> Vec<Record> {
    let partition = Partition::new(&cluster.plan.topics[0].name, 0);
    let read = || async {
        described(Consumer::new(Client::new(cluster), &partition, Isolation::Uncommitted).read_all().await)
    };
    within(RECOVERY_TIME, "a partition to be read", read).await.1
}
