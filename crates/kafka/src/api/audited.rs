//! The handlers that change something without the controller, wrapped so that the audit trail hears of it too.

use std::collections::BTreeMap;

use kafka_protocol::messages::*;
use raftsman_metadata::{Action, ActionKind};

use super::{group_admin, group_offsets, offsets, share_offsets, transaction_admin};
use crate::caller::Call;

/// The trail goes by the log starts that move, since a request that times out has deleted records too.
pub(super) async fn delete_records(call: &Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = call.cluster.view();
    let start = |topic: &str, index| Some(view.replica_named(topic, index).ok()?.report(call.cluster.epoch)?.start);
    let mut before = BTreeMap::<String, BTreeMap<_, _>>::new();
    for topic in &request.topics {
        let starts = topic
            .partitions
            .iter()
            .filter_map(|it| Some((it.partition_index, start(&topic.name, it.partition_index)?)));
        before.entry(topic.name.to_string()).or_default().extend(starts);
    }
    let response = offsets::delete_records(call, request).await;
    let actions = before.iter().filter_map(|(topic, starts)| {
        let moved =
            starts.iter().filter_map(|(index, old)| Some((*index, start(topic, *index).filter(|new| new > old)?)));
        Action::of_new_starts(topic, moved)
    });
    call.audit(actions.collect()).await;
    response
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
    call.audit(in_topics(action, done.map(|topic| &topic.name))).await;
    response
}

pub(super) async fn alter_share_offsets(
    call: &Call<'_>,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let action = ActionKind::ResetOffsets.on(&request.group_id);
    let response = share_offsets::alter(call, request).await;
    let done = response.responses.iter().filter(|topic| topic.partitions.iter().any(|it| it.error_code == 0));
    call.audit(in_topics(action, done.map(|topic| &topic.topic_name))).await;
    response
}

pub(super) async fn delete_share_offsets(
    call: &Call<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let action = ActionKind::DeleteOffsets.on(&request.group_id);
    let response = share_offsets::delete(call, request).await;
    let done = response.responses.iter().filter(|topic| topic.error_code == 0);
    call.audit(in_topics(action, done.map(|topic| &topic.topic_name))).await;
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

/// An action on a group, with the topics that it has changed, if there are any.
fn in_topics<'a>(action: Action, topics: impl Iterator<Item = &'a TopicName>) -> Vec<Action> {
    let topics = Vec::from_iter(topics.map(|name| name.as_str()));
    Vec::from_iter((!topics.is_empty()).then(|| action.with_detail(&topics.join(", "))))
}
