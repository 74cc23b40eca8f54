//! `TopicService.DeleteRecords`.

use futures_util::{StreamExt, stream};
use raftsman_ids::{Offset, PartitionId};
use raftsman_metadata::Action;
use raftsman_peer::broker::DeleteRecords;
use raftsman_rpc::admin::delete_records_request::Records;
use raftsman_rpc::admin::{DeleteRecordsRequest, DeleteRecordsResponse, LogStart};
use tonic::Status;

use crate::admin::{Admin, RetryDeadline};
use crate::lookup::partitions_of;
use crate::status::failed;

/// How many partitions are truncated at once. Each waits for its followers' disks, so it is many, but too few to crowd
/// out other calls.
const PARTITIONS_AT_ONCE: usize = 64;

pub(super) async fn delete(admin: &Admin, request: DeleteRecordsRequest) -> Result<DeleteRecordsResponse, Status> {
    let before = match request.records {
        Some(Records::BeforeOffset(offset @ 0..)) => Some(Offset(offset)),
        Some(Records::All(true)) => None,
        _ => return Err(Status::invalid_argument("give either a before_offset of 0 or more, or all")),
    };
    let partitions = partitions_of(&*admin.topic(&request.name).await?, &request.partitions)?;
    let retry = &RetryDeadline::new();
    let delete = |partition: PartitionId| async move {
        (partition.index, admin.call_leader(partition, retry, || DeleteRecords { partition, before }).await)
    };
    let old = admin.leader_reports(&admin.controller.image(), partitions.clone()).await;
    let outcomes: Vec<_> = stream::iter(partitions.clone()).map(delete).buffered(PARTITIONS_AT_ONCE).collect().await;
    // A call that failed may have deleted records too, so the leaders are asked.
    let new = admin.leader_reports(&admin.controller.image(), partitions.clone()).await;
    let moved = partitions.iter().zip(&outcomes).filter_map(|(id, (index, outcome))| {
        let start = outcome.as_ref().ok().map(|(start, _)| *start).or(new.get(id).map(|report| report.start))?;
        old.get(id).is_none_or(|report| report.start < start).then_some((*index, start))
    });
    let action = Action::of_new_starts(&request.name, moved);
    admin.audit(action).await;
    if let (_, Err(first)) = &outcomes[0]
        && outcomes.iter().all(|(_, outcome)| outcome.is_err())
    {
        return Err(failed(first.clone()));
    }
    let starts = outcomes.into_iter().map(|(partition, outcome)| match outcome {
        Ok((start, _)) => LogStart { partition, log_start_offset: start.0, error: String::new() },
        Err(failure) => LogStart { partition, log_start_offset: -1, error: failure.to_string() },
    });
    Ok(DeleteRecordsResponse { partitions: starts.collect() })
}
