//! Calls about this broker's replicas and its log directory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use raftsman_host::task::blocking;
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_log::Stray;
use raftsman_peer::broker::{
    CheckLog, DeleteRecords, DescribeLogDir, DescribeReplicas, FindRecords, LogDirHealth, ReadBatches, ReadCopiedEnd,
    ReadProducerState, RecordQuery, ReplicaReport, RequestScrub, StrayDirectory,
};
use raftsman_peer::{Failure, Handler};
use tracing::warn;

use super::unavailable;
use crate::background::scrubber;
use crate::broker::Broker;
use crate::cluster::Cluster;
use crate::replica::Isolation;

/// How long a deletion may take: longer than a follower takes to leave the ISR, and shorter than the caller waits.
const DELETE_RECORDS_TIMEOUT: Duration = Duration::from_secs(10);

/// How many of a call's searches run at once, since each may wait for the bucket.
const SEARCHES_AT_ONCE: usize = 16;

impl Handler<DescribeReplicas> for Broker {
    async fn handle(self: Arc<Self>, request: DescribeReplicas) -> Result<Vec<ReplicaReport>, Failure> {
        let view = self.cluster.view_since(request.image_version).await;
        Ok(request.partitions.into_iter().filter_map(|id| view.replica(id).ok()?.report(self.cluster.epoch)).collect())
    }
}

impl Handler<DescribeLogDir> for Broker {
    async fn handle(self: Arc<Self>, _: DescribeLogDir) -> Result<LogDirHealth, Failure> {
        let logs = self.disk.logs.clone();
        let strays = blocking(move || logs.strays()).await.inspect_err(|error| warn!("cannot list strays: {error}"));
        let (disk_is_full, strays) = (self.services.space.is_full(), strays.into_iter().flatten());
        let strays =
            strays.map(|Stray { partition, topic_id, path }| StrayDirectory { partition, topic_id, path }).collect();
        let mut all = LogDirHealth { disk_is_full, strays, ..LogDirHealth::default() };
        all.lacks_inodes = self.services.space.lacks_inodes();
        let view = self.cluster.view();
        all.offline.extend(view.unopened().map(|(_, name, cause)| (name, cause.to_owned())));
        for replica in view.replicas() {
            let faults = replica.faults();
            all.offline.extend(faults.failure.map(|failure| (replica.name.clone(), failure)));
            all.damaged.extend(faults.damage.map(|damage| (replica.name.clone(), damage)));
            all.uncleanable.extend(faults.cleaning_error.map(|error| (replica.name.clone(), error)));
            let lost = replica.lost_offsets().map(|lost| format!("offsets {} to {}", lost.start, lost.end - 1));
            all.lost_tails.extend(lost.map(|lost| (replica.name.clone(), lost)));
        }
        Ok(all)
    }
}

impl Handler<ReadCopiedEnd> for Broker {
    async fn handle(self: Arc<Self>, ReadCopiedEnd(partition): ReadCopiedEnd) -> Result<Option<Offset>, Failure> {
        Ok(self.cluster.view().replica(partition).ok().and_then(|replica| replica.copied_end()))
    }
}

impl Handler<ReadProducerState> for Broker {
    async fn handle(
        self: Arc<Self>,
        ReadProducerState { partition, below }: ReadProducerState,
    ) -> Result<Bytes, Failure> {
        let replica = self.cluster.view().replica(partition).map_err(unavailable)?.clone();
        blocking(move || replica.producers_below(below)).await.map(Bytes::from).map_err(unavailable)
    }
}

impl Handler<RequestScrub> for Broker {
    async fn handle(self: Arc<Self>, RequestScrub(partition): RequestScrub) -> Result<(), Failure> {
        self.cluster.view().replica(partition).iter().for_each(|replica| replica.request_scrub());
        Ok(())
    }
}

impl Handler<CheckLog> for Broker {
    async fn handle(self: Arc<Self>, CheckLog(partition): CheckLog) -> Result<bool, Failure> {
        let Ok(replica) = self.cluster.view().replica(partition).cloned() else { return Ok(false) };
        Ok(replica.faults().damage.is_none() && scrubber::is_sound(&self.background, &replica).await)
    }
}

impl Handler<ReadBatches> for Broker {
    async fn handle(
        self: Arc<Self>,
        ReadBatches { partition, offsets, max_bytes }: ReadBatches,
    ) -> Result<Option<Bytes>, Failure> {
        let Ok(replica) = self.cluster.view().replica(partition).cloned() else { return Ok(None) };
        Ok(blocking(move || replica.sound_batches(offsets, max_bytes)).await.map(Bytes::from))
    }
}

impl Handler<FindRecords> for Broker {
    async fn handle(
        self: Arc<Self>,
        FindRecords(wanted): FindRecords,
    ) -> Result<Vec<Result<Option<(Offset, Timestamp)>, Failure>>, Failure> {
        let find = async |(partition, sought)| find_record(&self.cluster, partition, sought).await.map_err(unavailable);
        Ok(stream::iter(Vec::from_iter(wanted.into_iter().map(find))).buffered(SEARCHES_AT_ONCE).collect().await)
    }
}

async fn find_record(
    cluster: &Cluster,
    partition: PartitionId,
    sought: RecordQuery,
) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
    let replica = cluster.view().replica(partition)?.clone();
    match sought {
        RecordQuery::Offset(offset) => replica.find_by_offset(offset).await,
        RecordQuery::Time(time) => Ok(replica
            .find_by_time(None, Some(time), Isolation::ReadUncommitted)
            .await?
            .map(|found| (found.offset, found.timestamp))),
    }
}

impl Handler<DeleteRecords> for Broker {
    async fn handle(self: Arc<Self>, request: DeleteRecords) -> Result<Offset, Failure> {
        let replica = self.cluster.view().replica(request.partition).map_err(unavailable)?.clone();
        let outcome = replica.delete_records(request.before, DELETE_RECORDS_TIMEOUT).await;
        let name = &replica.name;
        outcome.map_err(|error| match error {
            ResponseError::PolicyViolation if self.cluster.view().image.is_mirrored(&name.topic) => {
                Failure::Invalid(format!("{} is mirrored, and starts where its source does", name.topic))
            }
            ResponseError::PolicyViolation => {
                Failure::Invalid(format!("the cleanup.policy of {} does not include delete", name.topic))
            }
            ResponseError::OffsetOutOfRange => {
                let end = replica.high_watermark().unwrap_or_default();
                Failure::Invalid(format!("{name} ends at offset {end}, so the offset must be from 0 to that"))
            }
            error => unavailable(error),
        })
    }
}
