//! Requests and their responses. Requests borrow, so that nothing a group keeps can pin a connection's buffer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftsman_ids::{LeaderEpoch, Offset, TopicPartition};

use crate::groups::GroupError;

#[derive(Clone, Debug)]
pub struct JoinRequest<'a> {
    pub group: &'a str,
    /// Empty for a client that has none yet.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub session_timeout_ms: i32,
    /// If negative, as in version 0, the session timeout stands in.
    pub rebalance_timeout_ms: i32,
    pub protocol_type: &'a str,
    /// Names and their metadata, the most preferred first.
    pub protocols: Vec<(&'a str, &'a [u8])>,
    pub reason: Option<&'a str>,
    /// From version 4: the client can be given its id first, so that its retries do not each add a member.
    pub require_member_id: bool,
    /// From version 9: a static leader that returns can be told that it leads, yet need not assign.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinResponse {
    pub member_id: Arc<str>,
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    pub skip_assignment: bool,
    /// Empty for all but the leader.
    pub members: Vec<JoinResponseMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinResponseMember {
    pub member_id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinError {
    pub error: GroupError,
    /// With [`GroupError::MemberIdRequired`], the id to join with.
    pub member_id: Arc<str>,
}

/// Who a request claims to come from.
#[derive(Clone, Copy, Debug)]
pub struct RequestingMember<'a> {
    pub group: &'a str,
    pub generation: i32,
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

impl<'a> RequestingMember<'a> {
    /// A tool, or a consumer that chooses its own partitions. It may commit while the group has no members.
    pub fn non_member(group: &'a str) -> Self {
        Self { group, generation: -1, member_id: "", instance_id: None }
    }
}

#[derive(Clone, Debug)]
pub struct SyncRequest<'a> {
    pub requester: RequestingMember<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncResponse {
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub assignment: Bytes,
}

#[derive(Clone, Copy, Debug)]
pub struct LeavingMember<'a> {
    /// Empty when a tool removes a static member by its instance id.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub reason: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct CommitRequest<'a> {
    pub requester: RequestingMember<'a>,
    /// Up to version 4, a client may say how long its offsets are kept.
    pub retention: Option<Duration>,
    /// The shell leaves out those that do not exist.
    pub partitions: Vec<PartitionCommit<'a>>,
}

#[derive(Clone, Debug)]
pub struct PartitionCommit<'a> {
    pub partition: TopicPartition,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: &'a str,
}
