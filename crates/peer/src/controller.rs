//! The calls that every node answers, about its part in the Raft group, its clock and its health.

use std::time::Duration;

use raftsman_codec::structs;
use raftsman_decisions::health::{HealthNotice, Sickness};
use raftsman_ids::{IncarnationId, NodeId, Timestamp};
use raftsman_metadata::{ClusterRecovery, Image};

use crate::service;

service! {
    pub trait ControllerService = Controller(ControllerCall in controller_call) {
        DescribeProgress -> NodeProgress as DescribeProgressReply { progress }, Duration::from_millis(750);
        ReadClocks -> Vec<(NodeId, Timestamp)> as ReadClocksReply { readings }, Duration::from_secs(2);
        CheckClock -> Option<String> as CheckClockReply { problem }, Duration::from_secs(2);
        CheckIn -> CheckInResponse as CheckInReply { news }, Duration::from_secs(5);
        ReadImage -> Image as ReadImageReply { image }, Duration::from_secs(10);
    }
}

pub struct DescribeProgress;

/// How far a node has followed the Raft log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeProgress {
    pub image_version: u64,
    /// One past the last entry in its Raft log.
    pub log_end: u64,
    /// The node has been told to stop.
    pub stopping: bool,
    /// The node is the Raft leader, and a majority has lately acknowledged it.
    pub leads_quorum: bool,
    /// The process that answers, which may have yet to register.
    pub incarnation: IncarnationId,
}

/// Asks a voter for its own time, and for those that heartbeats have lately brought it.
pub struct ReadClocks;

/// Asks a node why it expires nothing by time, if its clock is the cause.
pub struct CheckClock;

/// Asks a node for its news, which also shows that it can be reached.
pub struct CheckIn {
    pub caller: NodeId,
}

pub struct CheckInResponse {
    /// The version of the image that the node's Raft log has given it.
    pub image_version: u64,
    pub recovery: ClusterRecovery,
    /// The sickness that the node has found in itself.
    pub sickness: Option<Sickness>,
    /// The Raft leader's notice for the caller. No other node gives one, and nor does a leader without a quorum.
    pub notice: Option<HealthNotice>,
    /// The nodes that have lately answered none of the node's own check-ins.
    pub unreached: Vec<NodeId>,
}

/// Asks a node for the image that its Raft log has given it.
pub struct ReadImage;

structs! {
    DescribeProgress;
    NodeProgress { image_version, log_end, stopping, leads_quorum, incarnation };
    ReadClocks;
    CheckClock;
    CheckIn { caller };
    CheckInResponse { image_version, recovery, sickness, notice, unreached };
    ReadImage;
}
