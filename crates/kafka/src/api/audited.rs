//! The handlers that change something without the controller, wrapped so that the audit trail hears of it too.

use kafka_protocol::messages::delete_records_response::DeleteRecordsTopicResult;
use kafka_protocol::messages::*;
use raftsman_metadata::{Action, ActionKind};

use super::{group_admin, group_offsets, offsets, transaction_admin};
use crate::caller::Call;

pub(super) async fn delete_records(call: &Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let response = offsets::delete_records(call, request).await;
    call.audit(response.topics.iter().filter_map(deleted_records).collect()).await;
    response
}

fn deleted_records(topic: &DeleteRecordsTopicResult) -> Option<Action> {
    let done = topic.partitions.iter().filter(|partition| partition.error_code == 0);
    Action::of_new_starts(&topic.name, done.map(|partition| (partition.partition_index, partition.low_watermark)))
}

pub(super) async fn delete_groups(call: &Call<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let response = group_admin::delete(call, request).await;
    let done = response.results.iter().filter(|group| group.error_code == 0);
    call.audit(done.map(|group| ActionKind::DeleteGroup.on(&group.group_id)).collect()).await;
    response
}

pub(super) async fn delete_offsets(call: &Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let action = ActionKind::DeleteOffsets.on(&request.group_id);
    let response = group_offsets::delete(call, request).await;
    let done = response.topics.iter().filter(|topic| topic.partitions.iter().any(|it| it.error_code == 0));
    let topics = Vec::from_iter(done.map(|topic| topic.name.as_str()));
    call.audit(Vec::from_iter((!topics.is_empty()).then(|| action.with_detail(&topics.join(", "))))).await;
    response
}

pub(super) async fn write_markers(call: &Call<'_>, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let response = transaction_admin::write_markers(call, request).await;
    let actions = response.markers.iter().flat_map(|marker| {
        let done = marker.topics.iter().filter(|topic| topic.partitions.iter().any(|it| it.error_code == 0));
        let producer = format!("producer {}", marker.producer_id.0);
        done.map(move |topic| ActionKind::AbortHangingTransaction.on(&topic.name).with_detail(&producer))
    });
    call.audit(actions.collect()).await;
    response
}
