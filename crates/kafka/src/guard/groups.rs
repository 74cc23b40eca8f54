//! Being in a group, and administering groups.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftsman_coordinator::groups::{TopicAccess, TopicAuthorizer, hide_topics};
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation::{Delete, Describe, Read};
use raftsman_security::Resource::{Cluster, Group, Topic};
use raftsman_security::{Authorizer, Identity};

use super::{GROUP_DENIED, Gate, Guarded, Screening, TOPIC_DENIED, adding, amended, is_unrestricted, needs, unamended};
use crate::caller::Caller;

impl Guarded for JoinGroupRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<JoinGroupResponse> {
        let refusal = JoinGroupResponse::default().with_protocol_name((gate.call.version < 7).then(StrBytes::default));
        gate.require(Read, Group(&self.group_id), |code| refusal.with_error_code(code))
    }
}

impl Guarded for SyncGroupRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<SyncGroupResponse> {
        gate.require(Read, Group(&self.group_id), |code| SyncGroupResponse::default().with_error_code(code))
    }
}

impl Guarded for HeartbeatRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<HeartbeatResponse> {
        gate.require(Read, Group(&self.group_id), |code| HeartbeatResponse::default().with_error_code(code))
    }
}

impl Guarded for LeaveGroupRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<LeaveGroupResponse> {
        gate.require(Read, Group(&self.group_id), |code| LeaveGroupResponse::default().with_error_code(code))
    }
}

impl Guarded for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ConsumerGroupHeartbeatResponse> {
        let refusal = |code| ConsumerGroupHeartbeatResponse::default().with_error_code(code);
        if gate.denies(Read, Group(&self.group_id)) {
            return Err(refusal(GROUP_DENIED.code()).with_error_message(needs("Read on the group")));
        }
        if self.subscribed_topic_names.iter().flatten().any(|name| gate.denies(Describe, Topic(name))) {
            return Err(refusal(TOPIC_DENIED.code()).with_error_message(needs("Describe on every topic")));
        }
        // The coordinator holds a pattern's matches to the member's rights.
        unamended()
    }
}

/// A member's rights, which its coordinator keeps in order to assign it only what it may read.
pub(crate) struct MemberAuthorizer {
    authorizer: Arc<Authorizer>,
    identity: Identity,
}

impl MemberAuthorizer {
    /// The caller's rights, or `None` if ACLs do not bind it.
    pub(crate) fn of(caller: &Caller) -> Option<Arc<dyn TopicAuthorizer>> {
        let rights = || Self { authorizer: caller.authorizer.clone(), identity: caller.identity.clone() };
        (!is_unrestricted(caller)).then(|| Arc::new(rights()) as _)
    }
}

impl TopicAuthorizer for MemberAuthorizer {
    fn access_to(&self, topic: &str, image: &Image) -> Option<TopicAccess> {
        let access = self.authorizer.access(image.acls(), &self.identity);
        let right = if access.allows(Read, Topic(topic)) { TopicAccess::Read } else { TopicAccess::Describe };
        access.allows(Describe, Topic(topic)).then_some(right)
    }
}

impl fmt::Debug for MemberAuthorizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rights of {}", self.identity)
    }
}

impl Guarded for ConsumerGroupDescribeRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ConsumerGroupDescribeResponse> {
        let denied = gate.withhold(&mut self.group_ids, Describe, |id| Group(id));
        amended(|response: &mut ConsumerGroupDescribeResponse, gate| {
            let refusal = |id, code| {
                consumer_group_describe_response::DescribedGroup::default().with_group_id(id).with_error_code(code)
            };
            for group in &mut response.groups {
                gate.narrow(&mut group.authorized_operations, Group(&group.group_id));
                let assignments =
                    group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
                if assignments.flat_map(|all| &all.topic_partitions).any(|one| !gate.shows(Topic(&one.topic_name))) {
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

impl Guarded for ListGroupsRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<ListGroupsResponse> {
        amended(|response: &mut ListGroupsResponse, gate| {
            let shows_all = gate.shows(Cluster);
            response.groups.retain(|group| shows_all || gate.shows(Group(&group.group_id)));
        })
    }
}

impl Guarded for DescribeGroupsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeGroupsResponse> {
        let denied = gate.withhold(&mut self.groups, Describe, |id| Group(id));
        amended(|response: &mut DescribeGroupsResponse, gate| {
            for group in &mut response.groups {
                gate.narrow(&mut group.authorized_operations, Group(&group.group_id));
                let members =
                    group.members.iter_mut().map(|one| (&mut one.member_metadata, &mut one.member_assignment));
                hide_topics(&group.protocol_type, members.collect(), |name| gate.shows(Topic(name)));
            }
            let refusal = describe_groups_response::DescribedGroup::default().with_error_code(GROUP_DENIED.code());
            response.groups.extend(denied.into_iter().map(|id| refusal.clone().with_group_id(id)));
        })
    }
}

impl Guarded for DeleteGroupsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DeleteGroupsResponse> {
        let refusal = DeletableGroupResult::default().with_error_code(GROUP_DENIED.code());
        let denied = gate.withhold(&mut self.groups_names, Delete, |id| Group(id));
        adding(|response| &mut response.results, denied.into_iter().map(|id| refusal.clone().with_group_id(id)))
    }
}
