//! This broker's answers to what other nodes ask about its replicas. Each coordinator has answers of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_log::Stray;
use raftsman_peer::broker::{
    CheckLog, DeleteRecords, DescribeLogDir, DescribeReplicas, FindRecords, LogDirHealth, ReadBatches, ReadCopiedEnd,
    RecordQuery, ReplicaReport, RequestScrub, StrayDirectory,
};
use raftsman_peer::{Failure, Handler};
use tracing::warn;

use crate::blocking;
use crate::node::Node;
use crate::replica::Isolation;
use crate::upkeep::scrubber;

/// Longer than a follower takes to leave the ISR, and shorter than the asker waits.
const DELETE_RECORDS_TIMEOUT: Duration = Duration::from_secs(10);

impl Handler<DescribeReplicas> for Node {
    async fn handle(self: Arc<Self>, request: DescribeReplicas) -> Result<Vec<ReplicaReport>, Failure> {
        let view = self.view_since(request.image_version).await;
        Ok(request.partitions.into_iter().filter_map(|id| view.replica(id).ok()?.report(self.epoch)).collect())
    }
}

impl Handler<DescribeLogDir> for Node {
    async fn handle(self: Arc<Self>, _: DescribeLogDir) -> Result<LogDirHealth, Failure> {
        let logs = self.disk.logs.clone();
        let strays = blocking(move || logs.strays()).await.inspect_err(|error| warn!("cannot list strays: {error}"));
        let (disk_is_full, strays) = (self.services.space.is_full(), strays.into_iter().flatten());
        let strays =
            strays.map(|Stray { partition, topic_id, path }| StrayDirectory { partition, topic_id, path }).collect();
        let mut all = LogDirHealth { disk_is_full, strays, ..LogDirHealth::default() };
        for replica in self.view().replicas() {
            let troubles = replica.faults();
            all.damaged.extend(troubles.damage.map(|damage| (replica.name.clone(), damage)));
            all.uncleanable.extend(troubles.cleaning_error.map(|error| (replica.name.clone(), error)));
            let lost = replica.lost_offsets().map(|lost| format!("offsets {} to {}", lost.start, lost.end - 1));
            all.lost_tails.extend(lost.map(|lost| (replica.name.clone(), lost)));
        }
        Ok(all)
    }
}

impl Handler<ReadCopiedEnd> for Node {
    async fn handle(self: Arc<Self>, ReadCopiedEnd(partition): ReadCopiedEnd) -> Result<Option<Offset>, Failure> {
        Ok(self.view().replica(partition).ok().and_then(|replica| replica.copied_end()))
    }
}

impl Handler<RequestScrub> for Node {
    async fn handle(self: Arc<Self>, RequestScrub(partition): RequestScrub) -> Result<(), Failure> {
        self.view().replica(partition).iter().for_each(|replica| replica.request_scrub());
        Ok(())
    }
}

impl Handler<CheckLog> for Node {
    async fn handle(self: Arc<Self>, CheckLog(partition): CheckLog) -> Result<bool, Failure> {
        let Ok(replica) = self.view().replica(partition).cloned() else { return Ok(false) };
        Ok(replica.faults().damage.is_none() && scrubber::is_sound(&self, &replica).await)
    }
}

impl Handler<ReadBatches> for Node {
    async fn handle(
        self: Arc<Self>,
        ReadBatches { partition, offsets, max_bytes }: ReadBatches,
    ) -> Result<Option<Bytes>, Failure> {
        let Ok(replica) = self.view().replica(partition).cloned() else { return Ok(None) };
        Ok(blocking(move || replica.sound_batches(offsets, max_bytes)).await.map(Bytes::from))
    }
}

impl Handler<FindRecords> for Node {
    async fn handle(
        self: Arc<Self>,
        FindRecords(wanted): FindRecords,
    ) -> Result<Vec<Result<Option<(Offset, Timestamp)>, Failure>>, Failure> {
        let mut found = Vec::new();
        for (partition, sought) in wanted {
            found.push(find_record(&self, partition, sought).await.map_err(Failure::from));
        }
        Ok(found)
    }
}

async fn find_record(
    node: &Node,
    partition: PartitionId,
    sought: RecordQuery,
) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
    let replica = node.view().replica(partition)?.clone();
    match sought {
        RecordQuery::Offset(offset) => replica.find_by_offset(offset).await,
        RecordQuery::Time(time) => Ok(replica
            .find_by_time(None, Some(time), Isolation::ReadUncommitted)
            .await?
            .map(|found| (found.offset, found.timestamp))),
    }
}

impl Handler<DeleteRecords> for Node {
    async fn handle(self: Arc<Self>, request: DeleteRecords) -> Result<Offset, Failure> {
        let replica = self.view().replica(request.partition)?.clone();
        let outcome = tokio::time::timeout(DELETE_RECORDS_TIMEOUT, replica.delete_records(request.before)).await;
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
}
