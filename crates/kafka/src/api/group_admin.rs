//! Groups, for the tools that list, describe and delete them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_coordinator::groups::{GroupDescription, GroupProtocol};

use crate::caller::Call;
use crate::translate::{GROUP_OPERATIONS, code, distinct, flatten, operations, text};

/// Earlier versions of DescribeGroups call a group that does not exist dead, with no error.
const FIRST_DESCRIBE_WITH_NOT_FOUND: i16 = 6;

pub(super) async fn list(call: &Call<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
    };
    let groups = call.broker.groups.list().await;
    let wanted = groups.iter().flatten().filter(|group| {
        passes(&request.states_filter, group.state.name()) && passes(&request.types_filter, group.group_protocol.name())
    });
    let listed = wanted.map(|group| {
        let listed = ListedGroup::default()
            .with_group_id(GroupId(text(&group.id)))
            .with_protocol_type(text(&group.protocol_type));
        listed.with_group_state(text(group.state.name())).with_group_type(text(group.group_protocol.name()))
    });
    ListGroupsResponse::default().with_error_code(code(&groups)).with_groups(listed.collect())
}

pub(super) async fn describe(call: &Call<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut response = DescribeGroupsResponse::default();
    for id in distinct(request.groups, GroupId::clone) {
        let absent = DescribedGroup::default().with_group_state(text("Dead"));
        let described = match call.broker.groups.call(&id, |shard, _| shard.describe(&id)).await {
            Ok(Some(group)) if group.summary.group_protocol != GroupProtocol::Share => describe_group(group),
            Ok(_) if call.version >= FIRST_DESCRIBE_WITH_NOT_FOUND => {
                absent.with_error_code(ResponseError::GroupIdNotFound.code())
            }
            Ok(_) => absent,
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        let allowed = operations(request.include_authorized_operations, GROUP_OPERATIONS);
        response.groups.push(described.with_group_id(id).with_authorized_operations(allowed));
    }
    response
}

fn describe_group(group: GroupDescription) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(text(group.summary.state.in_classic_terms().name()))
        .with_protocol_type(text(&group.summary.protocol_type))
        .with_protocol_data(text(&group.protocol))
        .with_members(members.collect())
}

pub(super) async fn delete(call: &Call<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in distinct(request.groups_names, GroupId::clone) {
        let outcome = flatten(call.broker.groups.call(&id, |shard, now| shard.handle_delete_group(now, &id)).await);
        response
            .results
            .push(DeletableGroupResult::default().with_group_id(id).with_error_code(outcome.err().unwrap_or(0)));
    }
    response
}
