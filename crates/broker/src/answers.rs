//! This broker's answers to what other nodes ask about its replicas. Each coordinator has answers of its own.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_controller::{AskReplicas, Question, ReplicaReport};
use raftsman_ids::{Offset, PartitionId, Timestamp};
use serde_bytes::ByteBuf;
use tracing::warn;

use crate::node::Node;
use crate::questions::{
    CopiedEnd, DeleteRecords, Failure, FindRecords, IsSound, ListTroubles, ReadBatches, Scrub, Sought, Troubles,
};
use crate::replica::Isolation;
use crate::upkeep::scrubber;
use crate::{blocking, excerpts, measurements};

/// Longer than a follower takes to leave the ISR, and shorter than the asker waits.
const DELETE_RECORDS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn on<Q: Question, F>(node: &Arc<Node>, answer: fn(Arc<Node>, Q) -> F)
where
    F: Future<Output = Q::Answer> + Send + 'static,
{
    let shared = node.clone();
    node.controller.answer(move |question| answer(shared.clone(), question));
}

pub(crate) fn register(node: &Arc<Node>) {
    on(node, report_replicas);
    on(node, list_troubles);
    on(node, measurements::measure);
    on(node, measurements::recent_traffic);
    on(node, excerpts::read);
    on(node, copied_end);
    on(node, scrub);
    on(node, is_sound);
    on(node, read_batches);
    on(node, find_records);
    on(node, delete_records);
}

async fn report_replicas(node: Arc<Node>, question: AskReplicas) -> Vec<ReplicaReport> {
    let view = node.view_since(question.image_version).await;
    question.partitions.into_iter().filter_map(|id| view.replica(id).ok()?.report(node.epoch)).collect()
}

async fn list_troubles(node: Arc<Node>, _: ListTroubles) -> Troubles {
    let logs = node.disk.logs.clone();
    let strays = blocking(move || logs.strays()).await.inspect_err(|error| warn!("cannot list strays: {error}"));
    let (disk_is_full, strays) = (node.services.space.is_full(), strays.unwrap_or_default());
    let mut all = Troubles { disk_is_full, strays, ..Troubles::default() };
    for replica in node.view().replicas() {
        let troubles = replica.faults();
        all.damaged.extend(troubles.damage.map(|damage| (replica.name.clone(), damage)));
        all.uncleanable.extend(troubles.cleaning_error.map(|error| (replica.name.clone(), error)));
        let lost = replica.lost_offsets().map(|lost| format!("offsets {} to {}", lost.start, lost.end - 1));
        all.lost_tails.extend(lost.map(|lost| (replica.name.clone(), lost)));
    }
    all
}

async fn copied_end(node: Arc<Node>, CopiedEnd(partition): CopiedEnd) -> Option<Offset> {
    node.view().replica(partition).ok()?.copied_end()
}

async fn scrub(node: Arc<Node>, Scrub(partition): Scrub) {
    node.view().replica(partition).iter().for_each(|replica| replica.request_scrub());
}

async fn is_sound(node: Arc<Node>, IsSound(partition): IsSound) -> bool {
    let Ok(replica) = node.view().replica(partition).cloned() else { return false };
    replica.faults().damage.is_none() && scrubber::is_sound(&node, &replica).await
}

async fn read_batches(node: Arc<Node>, ReadBatches { partition, offsets, max_bytes }: ReadBatches) -> Option<ByteBuf> {
    let replica = node.view().replica(partition).ok()?.clone();
    blocking(move || replica.sound_batches(offsets, max_bytes)).await.map(ByteBuf::from)
}

async fn find_records(
    node: Arc<Node>,
    FindRecords(wanted): FindRecords,
) -> Vec<Result<Option<(Offset, Timestamp)>, Failure>> {
    let mut found = Vec::new();
    for (partition, sought) in wanted {
        found.push(find_record(&node, partition, sought).await.map_err(Failure::from));
    }
    found
}

async fn find_record(
    node: &Node,
    partition: PartitionId,
    sought: Sought,
) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
    let replica = node.view().replica(partition)?.clone();
    match sought {
        Sought::Offset(offset) => replica.find_by_offset(offset).await,
        Sought::Time(time) => Ok(replica
            .find_by_time(None, Some(time), Isolation::ReadUncommitted)
            .await?
            .map(|found| (found.offset, found.timestamp))),
    }
}

async fn delete_records(node: Arc<Node>, question: DeleteRecords) -> Result<Offset, Failure> {
    let replica = node.view().replica(question.partition)?.clone();
    let outcome = tokio::time::timeout(DELETE_RECORDS_TIMEOUT, replica.delete_records(question.before)).await;
    let name = &replica.name;
    outcome.unwrap_or(Err(ResponseError::RequestTimedOut)).map_err(|error| match error {
        ResponseError::PolicyViolation => {
            Failure::Invalid(format!("the cleanup.policy of {} does not include delete", name.topic))
        }
        ResponseError::OffsetOutOfRange => {
            let end = replica.high_watermark().unwrap_or_default();
            Failure::Invalid(format!("{name} ends at offset {end}, so the offset must be from 0 to that"))
        }
        error => error.into(),
    })
}

impl From<ResponseError> for Failure {
    fn from(error: ResponseError) -> Self {
        Self::Elsewhere(format!("the broker answered {error:?}"))
    }
}
