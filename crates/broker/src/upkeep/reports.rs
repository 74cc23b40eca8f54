//! What a broker tells the controller. All that has piled up goes in one request, and so in one Raft entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::{AlterIsr, FailReplicas};
use raftsman_ids::PartitionId;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use crate::node::Node;
use crate::replica::Replica;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Sends each ISR proposal until the image shows its outcome (rule 5).
pub(super) async fn send_proposals(node: Arc<Node>, mut proposing: UnboundedReceiver<Arc<Replica>>) {
    let mut open: BTreeMap<PartitionId, Arc<Replica>> = BTreeMap::new();
    loop {
        let first = if open.is_empty() { proposing.recv().await } else { None };
        let arrived = first.into_iter().chain(std::iter::from_fn(|| proposing.try_recv().ok()));
        open.extend(arrived.map(|replica| (replica.id, replica)));
        let mut changes = Vec::new();
        open.retain(|_, replica| replica.open_proposal().map(|change| changes.push(change)).is_some());
        if !changes.is_empty()
            && node.submit(AlterIsr { leader: node.id, broker_epoch: node.epoch, changes }).await.is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Rule 11.
pub(super) async fn send_failures(node: Arc<Node>, mut failed: UnboundedReceiver<PartitionId>) {
    let mut partitions = Vec::new();
    while failed.recv_many(&mut partitions, usize::MAX).await > 0 {
        let report = || FailReplicas { node: node.id, broker_epoch: node.epoch, partitions: partitions.clone() };
        while node.submit(report()).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        partitions.clear();
    }
}
