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
use raftsman_metadata::acl::AclOperation::{Delete, Describe, Read};
use raftsman_security::Resource::{Group, Topic};

use super::{GROUP_DENIED, Gate, Guarded, Screening, TOPIC_DENIED, adding, amended};
use crate::protocol::FIRST_BATCHED_OFFSET_FETCH;

impl Guarded for OffsetCommitRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<OffsetCommitResponse> {
        let refuse = |topics: Vec<OffsetCommitRequestTopic>, error: ResponseError| {
            topics.into_iter().map(move |topic| {
                let refusal = OffsetCommitResponsePartition::default().with_error_code(error.code());
                let partitions =
                    topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
                OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
            })
        };
        if gate.denies(Read, Group(&self.group_id)) {
            return Err(
                OffsetCommitResponse::default().with_topics(refuse(take(&mut self.topics), GROUP_DENIED).collect())
            );
        }
        let denied = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.name));
        adding(|response| &mut response.topics, refuse(denied, TOPIC_DENIED))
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
        let denied = group.topics.as_mut().map(|topics| gate.withhold(topics, Describe, |topic| Topic(&topic.name)));
        refusals.entry(group.group_id.clone()).or_default().extend(denied.into_iter().flatten().map(|topic| {
            let refusal =
                OffsetFetchResponsePartitions::default().with_error_code(TOPIC_DENIED.code()).with_committed_offset(-1);
            let partitions = topic.partition_indexes.iter().map(|index| refusal.clone().with_partition_index(*index));
            OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
        }));
    }
    amended(move |response: &mut OffsetFetchResponse, gate| {
        for group in response.groups.iter_mut().filter(|group| group.error_code == 0) {
            group.topics.retain(|topic| gate.shows(Topic(&topic.name)));
            group.topics.extend(refusals.remove(&group.group_id).into_iter().flatten());
        }
        let refusal = OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED.code());
        response.groups.extend(denied_groups.into_iter().map(|group| refusal.clone().with_group_id(group.group_id)));
    })
}
