//! The start offsets and the lag of share groups, for the tools that show, reset and delete them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as AlteredPartition, AlterShareGroupOffsetsResponseTopic as AlteredTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as DeletedTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as AskedGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as DescribedGroup,
    DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
    DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::*;
use raftsman_coordinator::groups::by_topic;
use raftsman_coordinator::shares::ShareState;
use raftsman_ids::{Offset, PartitionId, TopicId};
use raftsman_metadata::Image;

use crate::caller::Call;
use crate::translate::{distinct, explain, text, topic_name};

/// A start offset, leader epoch or lag that is not known.
const UNKNOWN: i64 = -1;

pub(super) async fn describe(
    call: &Call<'_>,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let mut response = DescribeShareGroupOffsetsResponse::default();
    for asked in distinct(request.groups, |group| group.group_id.clone()) {
        let described = DescribedGroup::default().with_group_id(asked.group_id.clone());
        response.groups.push(match describe_group(call, asked).await {
            Ok(topics) => described.with_topics(topics),
            Err(error) => described.with_error_code(error.code()),
        });
    }
    response
}

async fn describe_group(call: &Call<'_>, asked: AskedGroup) -> Result<Vec<DescribedTopic>, ResponseError> {
    let group = asked.group_id.as_str();
    if group.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let states = BTreeMap::from_iter(call.broker.groups.call(group, |shard, _| shard.share_states(group)).await?);
    let image = call.cluster.controller.image();
    let wanted: Vec<_> = match asked.topics {
        Some(topics) => topics.into_iter().map(|topic| (topic.topic_name, topic.partitions)).collect(),
        None => (by_topic(&states.keys().copied().collect()).into_iter())
            .filter_map(|(id, indexes)| Some((topic_name(&image.topic(id)?.name), indexes)))
            .collect(),
    };
    let leader = |id: PartitionId| Some((id, image.partition(id)?.leader?));
    let leaders = Vec::from_iter(states.keys().copied().filter_map(leader));
    let logs = call.cluster.controller.peers().describe_replicas(&image, leaders).await;
    let describe = |id: PartitionId| {
        let state = states.get(&id).and_then(Option::as_ref);
        let log = leader(id).and_then(|replica| logs.get(&replica));
        let lag = state.zip(log).map(|(state, log)| state.lag(log.start..log.high_watermark));
        DescribedPartition::default()
            .with_partition_index(id.index)
            .with_start_offset(state.map_or(UNKNOWN, |state| state.start_offset().0))
            .with_leader_epoch(state.and_then(|state| state.leader_epoch).map_or(UNKNOWN as i32, |epoch| epoch.0))
            .with_lag(lag.map_or(UNKNOWN, |lag| lag as i64))
    };
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let topic = id_of(&image, &name).unwrap_or_default();
        let partitions = indexes.into_iter().map(|index| describe(PartitionId { topic, index }));
        DescribedTopic::default().with_topic_name(name).with_topic_id(topic.0).with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}

pub(super) async fn alter(call: &Call<'_>, request: AlterShareGroupOffsetsRequest) -> AlterShareGroupOffsetsResponse {
    let (image, mut states, mut topics) = (call.cluster.controller.image(), BTreeMap::new(), Vec::new());
    for asked in request.topics {
        let topic = id_of(&image, &asked.topic_name).unwrap_or_default();
        let partitions = asked.partitions.iter().map(|one| {
            let id = PartitionId { topic, index: one.partition_index };
            let result = AlteredPartition::default().with_partition_index(id.index);
            if image.partition(id).is_none() {
                return result.with_error_code(ResponseError::UnknownTopicOrPartition.code());
            }
            states.insert(id, (one.start_offset >= 0).then(|| ShareState::starting_at(Offset(one.start_offset))));
            result
        });
        let altered = AlteredTopic::default().with_topic_id(topic.0).with_partitions(partitions.collect());
        topics.push(altered.with_topic_name(asked.topic_name));
    }
    let (group, states) = (request.group_id.as_str(), Vec::from_iter(states));
    let response = AlterShareGroupOffsetsResponse::default();
    match explain(
        call.broker.groups.write(group, |shard, now| shard.handle_alter_share_offsets(now, group, states)).await,
    ) {
        Ok(()) => response.with_responses(topics),
        Err((code, message)) => response.with_error_code(code).with_error_message(message),
    }
}

pub(super) async fn delete(
    call: &Call<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let (image, group) = (call.cluster.controller.image(), request.group_id.as_str());
    let ids = Vec::from_iter(request.topics.iter().map(|topic| id_of(&image, &topic.topic_name).unwrap_or_default()));
    let deleted = call.broker.groups.write(group, |shard, now| shard.handle_delete_share_offsets(now, group, &ids));
    let response = DeleteShareGroupOffsetsResponse::default();
    let had_offsets = match explain(deleted.await) {
        Ok(had_offsets) => had_offsets,
        Err((code, message)) => return response.with_error_code(code).with_error_message(message),
    };
    let topics = request.topics.into_iter().zip(ids).zip(had_offsets).map(|((asked, id), had_offsets)| {
        let result = DeletedTopic::default().with_topic_name(asked.topic_name).with_topic_id(id.0);
        match had_offsets {
            true => result,
            false => result
                .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                .with_error_message(Some(text("the group has no offsets in such a topic"))),
        }
    });
    response.with_responses(topics.collect())
}

fn id_of(image: &Image, name: &str) -> Option<TopicId> {
    image.topic_named(name).map(|topic| topic.id)
}
