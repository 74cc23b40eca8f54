//! The requests and responses of the classic protocol, and of offset commits.
//!
//! Requests borrow their data, so that nothing that a group keeps can pin a connection's buffer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raftsman_ids::{LeaderEpoch, Offset, TopicPartition};

use crate::groups::{GroupError, TopicAuthorizer};

/// JoinGroup.
#[derive(Clone, Debug)]
pub struct JoinRequest<'a> {
    pub group: &'a str,
    /// The member id, or empty for a client that has none yet.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    /// When the request's connection was opened. A consumer group orders a member's joins by it.
    pub connected: Instant,
    /// The client's access to topics, for a consumer group to assign by. `None` if ACLs do not apply to it.
    pub authorizer: Option<Arc<dyn TopicAuthorizer>>,
    pub session_timeout_ms: i32,
    /// The rebalance timeout. If it is negative, as in version 0, the session timeout is used.
    pub rebalance_timeout_ms: i32,
    pub protocol_type: &'a str,
    /// The protocols that the member supports, each with its metadata, the most preferred first.
    pub protocols: Vec<(&'a str, &'a [u8])>,
    pub reason: Option<&'a str>,
    /// Whether the client can be given its id before it joins, so that its retries do not each add a member (KIP-394).
    pub require_member_id: bool,
    /// Whether a static leader that returns can be told that it leads but need not assign (KIP-814).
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
    /// The group's members. Only the leader is sent them.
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
    /// The id to join with, if the error is [`GroupError::MemberIdRequired`].
    pub member_id: Arc<str>,
}

/// The group member that a request claims to come from.
#[derive(Clone, Copy, Debug)]
pub struct RequestingMember<'a> {
    pub group: &'a str,
    pub generation: i32,
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

impl<'a> RequestingMember<'a> {
    /// A tool, or a consumer that assigns itself partitions. It may commit while the group has no members.
    pub fn non_member(group: &'a str) -> Self {
        Self { group, generation: -1, member_id: "", instance_id: None }
    }
}

/// SyncGroup.
#[derive(Clone, Debug)]
pub struct SyncRequest<'a> {
    pub requester: RequestingMember<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// Each member's assignment, by member id. It is ignored unless the leader sends it.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncResponse {
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub assignment: Bytes,
}

/// One member of a LeaveGroup request.
#[derive(Clone, Copy, Debug)]
pub struct LeavingMember<'a> {
    /// The member id, or empty when a tool removes a static member by its instance id.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub reason: Option<&'a str>,
}

/// OffsetCommit or TxnOffsetCommit.
#[derive(Clone, Debug)]
pub struct CommitRequest<'a> {
    pub requester: RequestingMember<'a>,
    /// How long to keep the offsets, which a client may choose up to version 4.
    pub retention: Option<Duration>,
    /// The offsets to commit. The shell leaves out partitions that do not exist.
    pub partitions: Vec<PartitionCommit<'a>>,
}

#[derive(Clone, Debug)]
pub struct PartitionCommit<'a> {
    pub partition: TopicPartition,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: &'a str,
}
