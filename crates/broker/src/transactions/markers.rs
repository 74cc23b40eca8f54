//! Getting a decided transaction's markers into its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::Response;
use raftsman_coordinator::transactions::PreparedTransaction;
use raftsman_ids::{NodeId, Offset, PartitionId, TopicPartition};
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_peer::broker::WriteTxnMarkers;
use raftsman_records::Marker;
use tokio::time::{sleep, timeout};

use super::TransactionShard;
use crate::cluster::Cluster;
use crate::groups::GroupCoordinator;
use crate::shards::{LoadedShard, ShardRunner};

/// Between attempts the pause doubles from the first to the second. A new image cuts it short.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How long a leader waits for a marker to be committed before it is asked again.
const COMMIT_WAIT: Duration = Duration::from_secs(5);

/// Gets a decided transaction's markers committed, and then completes it. It never gives up. `written` is where the
/// record of the decision ends.
pub(super) async fn finish(runner: Arc<ShardRunner<TransactionShard>>, prepared: PreparedTransaction, written: Offset) {
    // A decision that a failover could take back must not be seen.
    while runner.when_committed(Response { value: (), wait_for_commit: true }, written).await.is_err() {
        sleep(MAX_PAUSE).await;
    }
    let PreparedTransaction { producer, outcome, decided, .. } = prepared;
    let marker =
        Marker { producer: producer.id, epoch: producer.epoch, outcome, coordinator_epoch: runner.epoch.0, decided };
    deliver(&runner.context.cluster, runner.replica.id, marker, prepared.partitions.iter().cloned().collect()).await;
    let complete = |loaded: &mut LoadedShard<TransactionShard>, now| {
        loaded.machine.shard.handle_markers_written(now, &prepared);
        loaded.machine.completions.send_replace(());
    };
    // After any other error the shard is gone, and its next load gives the transaction again.
    while runner.enter(complete).await == Err(ResponseError::CoordinatorLoadInProgress) {}
}

async fn deliver(cluster: &Cluster, shard: PartitionId, marker: Marker, mut left: Vec<TopicPartition>) {
    let (mut images, mut pause) = (cluster.controller.images(), MIN_PAUSE);
    loop {
        let image = images.borrow_and_update().clone();
        let mut by_leader = BTreeMap::<NodeId, Vec<(TopicPartition, PartitionId)>>::new();
        for name in std::mem::take(&mut left) {
            // A partition that has been deleted needs none.
            let Some(topic) = image.topic_named(&name.topic) else { continue };
            let id = PartitionId { topic: topic.id, index: name.index };
            match topic.partition(name.index).map(|partition| partition.leader) {
                Some(Some(leader)) => by_leader.entry(leader).or_default().push((name, id)),
                Some(None) => left.push(name),
                None => {}
            }
        }
        let asked = by_leader.iter().map(|(leader, partitions)| {
            let leads_all = move |image: &Image| {
                partitions.iter().all(|(_, id)| image.partition(*id).is_some_and(|now| now.leader == Some(*leader)))
            };
            let partitions = partitions.iter().map(|(_, id)| *id).collect();
            let Marker { producer, epoch, outcome: result, coordinator_epoch, decided } = marker;
            let request = WriteTxnMarkers { producer, epoch, result, decided, shard, coordinator_epoch, partitions };
            cluster.controller.peers().call_while_leading(*leader, request, leads_all)
        });
        let answers = join_all(asked).await;
        for (partitions, answer) in by_leader.into_values().zip(answers) {
            let mut is_committed = answer.unwrap_or_default().into_iter();
            left.extend(partitions.into_iter().filter(|_| is_committed.next() != Some(true)).map(|(name, _)| name));
        }
        if left.is_empty() {
            return;
        }
        tokio::select! {
            Ok(()) = images.changed() => pause = MIN_PAUSE,
            () = sleep(pause) => pause = MAX_PAUSE.min(2 * pause),
        }
    }
}

/// Appends a marker to a partition that this broker leads, and returns once it is committed.
pub(crate) async fn write(
    cluster: &Cluster,
    groups: &GroupCoordinator,
    partition: PartitionId,
    marker: Marker,
    only_if_open_since: Option<Offset>,
) -> Result<(), ResponseError> {
    let replica = cluster.view().replica(partition)?.clone();
    let (end, epoch) = if &*replica.name.topic == OFFSETS_TOPIC {
        groups.write_marker(partition.index, marker, only_if_open_since).await?
    } else {
        let epoch = replica.led_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
        (replica.write_marker(marker, epoch, only_if_open_since)?.end_offset, epoch)
    };
    let Some(acknowledgement) = replica.wait_for_commit(end, epoch)? else { return Ok(()) };
    let outcome = timeout(COMMIT_WAIT, acknowledgement).await.map_err(|_| ResponseError::RequestTimedOut)?;
    outcome.map_err(|_| ResponseError::NotLeaderOrFollower)
}
