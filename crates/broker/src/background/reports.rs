//! What a broker tells the controller. All that has piled up goes in one request, and so in one Raft entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::{AlterIsr, FailReplicas};
use raftsman_ids::PartitionId;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::replica::Replica;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Sends each ISR proposal until the image shows its outcome (rule 5).
pub(super) async fn send_proposals(cluster: Arc<Cluster>, mut proposing: UnboundedReceiver<Arc<Replica>>) {
    let mut open: BTreeMap<PartitionId, Arc<Replica>> = BTreeMap::new();
    loop {
        let first = if open.is_empty() { proposing.recv().await } else { None };
        let arrived = first.into_iter().chain(std::iter::from_fn(|| proposing.try_recv().ok()));
        open.extend(arrived.map(|replica| (replica.id, replica)));
        let mut changes = Vec::new();
        open.retain(|_, replica| replica.open_proposal().map(|change| changes.push(change)).is_some());
        if !changes.is_empty()
            && cluster.submit(AlterIsr { leader: cluster.id, broker_epoch: cluster.epoch, changes }).await.is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Tells the controller of replicas that have gone offline (rule 11).
pub(super) async fn send_failures(cluster: Arc<Cluster>, mut failed: UnboundedReceiver<PartitionId>) {
    let mut partitions = Vec::new();
    while failed.recv_many(&mut partitions, usize::MAX).await > 0 {
        let report = || FailReplicas { node: cluster.id, broker_epoch: cluster.epoch, partitions: partitions.clone() };
        while cluster.submit(report()).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        partitions.clear();
    }
}
