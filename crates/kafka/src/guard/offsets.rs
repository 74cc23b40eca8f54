//! A group's committed offsets, which need a right on the group and one on each topic.

use std::collections::HashMap;
use std::mem::take;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::*;
use raftsman_metadata::acl::AclOperation::{self, Delete, Describe, Read};
use raftsman_security::Resource::{Group, Topic};
use uuid::Uuid;

use super::{GROUP_DENIED, Gate, Guarded, Screening, TOPIC_DENIED, adding, amended};
use crate::protocol::{FIRST_BATCHED_OFFSET_FETCH, FIRST_OFFSETS_BY_TOPIC_ID};
use crate::translate::name_of;

/// Takes the topics that are denied out of a request, each with its error. An unknown id goes too, or the handler might
/// find its topic in a later image, unchecked.
fn withhold_topics<T>(
    gate: &Gate<'_>,
    topics: &mut Vec<T>,
    operation: AclOperation,
    name_and_id: fn(&T) -> (&TopicName, Uuid),
) -> Vec<(T, ResponseError)> {
    let mut errors = Vec::new();
    let withheld = Vec::from_iter(topics.extract_if(.., |topic| {
        let ((name, id), is_by_id) = (name_and_id(topic), gate.call.version >= FIRST_OFFSETS_BY_TOPIC_ID);
        let name = if is_by_id { &name_of(gate.image, id) } else { name };
        let error = match is_by_id && name.is_empty() {
            true => Some(ResponseError::UnknownTopicId),
            false => gate.denies(operation, Topic(name)).then_some(TOPIC_DENIED),
        };
        errors.extend(error);
        error.is_some()
    }));
    withheld.into_iter().zip(errors).collect()
}

impl Guarded for OffsetCommitRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<OffsetCommitResponse> {
        let refuse = |(topic, error): (OffsetCommitRequestTopic, ResponseError)| {
            let refusal = OffsetCommitResponsePartition::default().with_error_code(error.code());
            let partitions =
                topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
            let refused = OffsetCommitResponseTopic::default().with_name(topic.name).with_topic_id(topic.topic_id);
            refused.with_partitions(partitions.collect())
        };
        if gate.denies(Read, Group(&self.group_id)) {
            let topics = take(&mut self.topics).into_iter().map(|topic| refuse((topic, GROUP_DENIED)));
            return Err(OffsetCommitResponse::default().with_topics(topics.collect()));
        }
        let withheld = withhold_topics(gate, &mut self.topics, Read, |topic| (&topic.name, topic.topic_id));
        adding(|response| &mut response.topics, withheld.into_iter().map(refuse))
    }
}

impl Guarded for OffsetDeleteRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<OffsetDeleteResponse> {
        if gate.denies(Delete, Group(&self.group_id)) {
            return Err(OffsetDeleteResponse::default().with_error_code(GROUP_DENIED.code()));
        }
        let refusals = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.name)).into_iter().map(|topic| {
            let refusal = OffsetDeleteResponsePartition::default().with_error_code(TOPIC_DENIED.code());
            let partitions =
                topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
            OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        adding(|response| &mut response.topics, refusals)
    }
}

/// A topic that was named is refused. One that came with "all" is left out.
impl Guarded for OffsetFetchRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<OffsetFetchResponse> {
        if gate.call.version >= FIRST_BATCHED_OFFSET_FETCH {
            screen_groups(self, gate)
        } else {
            screen_group(self, gate)
        }
    }
}

fn screen_group(request: &mut OffsetFetchRequest, gate: &Gate<'_>) -> Screening<OffsetFetchResponse> {
    let refuse = |topic: OffsetFetchRequestTopic, error: ResponseError| {
        let refusal = OffsetFetchResponsePartition::default().with_error_code(error.code()).with_committed_offset(-1);
        let partitions = topic.partition_indexes.iter().map(|index| refusal.clone().with_partition_index(*index));
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    };
    if gate.denies(Describe, Group(&request.group_id)) {
        // Version 1 has no code for the whole, so each partition carries it.
        let topics = request.topics.take().into_iter().flatten().filter(|_| gate.call.version < 2);
        let refusal = OffsetFetchResponse::default().with_topics(topics.map(|one| refuse(one, GROUP_DENIED)).collect());
        return Err(refusal.with_error_code(GROUP_DENIED.code()));
    }
    let denied = request.topics.as_mut().map(|topics| gate.withhold(topics, Describe, |topic| Topic(&topic.name)));
    amended(move |response: &mut OffsetFetchResponse, gate| match denied {
        Some(denied) => response.topics.extend(denied.into_iter().map(|topic| refuse(topic, TOPIC_DENIED))),
        None => response.topics.retain(|topic| gate.shows(Topic(&topic.name))),
    })
}

fn screen_groups(request: &mut OffsetFetchRequest, gate: &Gate<'_>) -> Screening<OffsetFetchResponse> {
    let denied_groups = gate.withhold(&mut request.groups, Describe, |group| Group(&group.group_id));
    let mut refusals = HashMap::<GroupId, Vec<OffsetFetchResponseTopics>>::new();
    for group in &mut request.groups {
        let Some(topics) = &mut group.topics else { continue };
        let withheld = withhold_topics(gate, topics, Describe, |topic| (&topic.name, topic.topic_id));
        refusals.entry(group.group_id.clone()).or_default().extend(withheld.into_iter().map(|(topic, error)| {
            let refusal =
                OffsetFetchResponsePartitions::default().with_error_code(error.code()).with_committed_offset(-1);
            let partitions = topic.partition_indexes.iter().map(|index| refusal.clone().with_partition_index(*index));
            let refused = OffsetFetchResponseTopics::default().with_name(topic.name).with_topic_id(topic.topic_id);
            refused.with_partitions(partitions.collect())
        }));
    }
    amended(move |response: &mut OffsetFetchResponse, gate| {
        for group in response.groups.iter_mut().filter(|group| group.error_code == 0) {
            // The handler leaves the name beside an id, though it is not sent. An unknown id has none.
            group.topics.retain(|topic| topic.name.is_empty() || gate.shows(Topic(&topic.name)));
            group.topics.extend(refusals.remove(&group.group_id).into_iter().flatten());
        }
        let refusal = OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED.code());
        response.groups.extend(denied_groups.into_iter().map(|group| refusal.clone().with_group_id(group.group_id)));
    })
}
