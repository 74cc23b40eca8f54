//! Share groups. A share session asks about each topic whenever it reads or acknowledges, as a fetch session does.

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
};
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::*;
use raftsman_metadata::acl::AclOperation::{Delete, Describe, Read};
use raftsman_security::Resource::{Group, Topic};

use super::{GROUP_DENIED, Gate, Guarded, Screening, TOPIC_DENIED, adding, amended, needs, unamended};
use crate::translate::distinct;

impl Guarded for ShareGroupHeartbeatRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ShareGroupHeartbeatResponse> {
        let refusal = |code| ShareGroupHeartbeatResponse::default().with_error_code(code);
        if gate.denies(Read, Group(&self.group_id)) {
            return Err(refusal(GROUP_DENIED.code()).with_error_message(needs("Read on the group")));
        }
        if self.subscribed_topic_names.iter().flatten().any(|name| gate.denies(Describe, Topic(name))) {
            return Err(refusal(TOPIC_DENIED.code()).with_error_message(needs("Describe on every topic")));
        }
        unamended()
    }
}

impl Guarded for ShareFetchRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ShareFetchResponse> {
        let group = self.group_id.as_ref().map_or("", |id| id.as_str());
        gate.require(Read, Group(group), |code| ShareFetchResponse::default().with_error_code(code))
    }
}

impl Guarded for ShareAcknowledgeRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ShareAcknowledgeResponse> {
        let group = self.group_id.as_ref().map_or("", |id| id.as_str());
        gate.require(Read, Group(group), |code| ShareAcknowledgeResponse::default().with_error_code(code))
    }
}

impl Guarded for ShareGroupDescribeRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ShareGroupDescribeResponse> {
        let denied = gate.withhold(&mut self.group_ids, Describe, |id| Group(id));
        amended(|response: &mut ShareGroupDescribeResponse, gate| {
            let refusal = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
            for group in &mut response.groups {
                gate.narrow(&mut group.authorized_operations, Group(&group.group_id));
                let mut assigned = group.members.iter().flat_map(|member| &member.assignment.topic_partitions);
                if assigned.any(|one| !gate.shows(Topic(&one.topic_name))) {
                    *group = refusal(group.group_id.clone(), TOPIC_DENIED.code())
                        .with_error_message(needs("Describe on every topic that the group reads"));
                }
                for member in &mut group.members {
                    member.subscribed_topic_names.retain(|name| gate.shows(Topic(name)));
                }
            }
            response.groups.extend(denied.into_iter().map(|id| refusal(id, GROUP_DENIED.code())));
        })
    }
}

/// A topic that was named is refused. One that came with "all" is left out.
impl Guarded for DescribeShareGroupOffsetsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeShareGroupOffsetsResponse> {
        self.groups = distinct(std::mem::take(&mut self.groups), |group| group.group_id.clone());
        let denied = gate.withhold(&mut self.groups, Describe, |group| Group(&group.group_id));
        let names_topics = Vec::from_iter(self.groups.iter().map(|group| group.topics.is_some()));
        amended(|response: &mut DescribeShareGroupOffsetsResponse, gate| {
            for (group, names_topics) in response.groups.iter_mut().zip(names_topics) {
                group.topics.retain(|topic| names_topics || gate.shows(Topic(&topic.topic_name)));
                for topic in group.topics.iter_mut().filter(|topic| gate.denies(Describe, Topic(&topic.topic_name))) {
                    topic.topic_id = Default::default();
                    for partition in &mut topic.partitions {
                        *partition = DescribeShareGroupOffsetsResponsePartition::default()
                            .with_partition_index(partition.partition_index)
                            .with_start_offset(-1)
                            .with_error_code(TOPIC_DENIED.code());
                    }
                }
            }
            let refusal = DescribeShareGroupOffsetsResponseGroup::default().with_error_code(GROUP_DENIED.code());
            response.groups.extend(denied.into_iter().map(|group| refusal.clone().with_group_id(group.group_id)));
        })
    }
}

impl Guarded for AlterShareGroupOffsetsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<AlterShareGroupOffsetsResponse> {
        if gate.denies(Read, Group(&self.group_id)) {
            return Err(AlterShareGroupOffsetsResponse::default().with_error_code(GROUP_DENIED.code()));
        }
        let denied = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.topic_name));
        let refusals = denied.into_iter().map(|topic| {
            let refusal = AlterShareGroupOffsetsResponsePartition::default().with_error_code(TOPIC_DENIED.code());
            let partitions =
                topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
            let refused = AlterShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
            refused.with_topic_name(topic.topic_name)
        });
        adding(|response| &mut response.responses, refusals)
    }
}

impl Guarded for DeleteShareGroupOffsetsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DeleteShareGroupOffsetsResponse> {
        if gate.denies(Delete, Group(&self.group_id)) {
            return Err(DeleteShareGroupOffsetsResponse::default().with_error_code(GROUP_DENIED.code()));
        }
        let refusal = DeleteShareGroupOffsetsResponseTopic::default().with_error_code(TOPIC_DENIED.code());
        let denied = gate.withhold(&mut self.topics, Read, |topic| Topic(&topic.topic_name));
        let refusals = denied.into_iter().map(|topic| refusal.clone().with_topic_name(topic.topic_name));
        adding(|response| &mut response.responses, refusals)
    }
}
