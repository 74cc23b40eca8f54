//! Groups as an operator sees them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use raftsman_ids::{Timestamp, TopicPartition};

use crate::consumer_protocol;

/// Kafka's clients cut their reasons to this many characters, and so does the coordinator.
const MAX_REASON: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub summary: GroupSummary,
    pub generation: i32,
    /// Empty unless the group is stable, as are its members' metadata and assignments.
    pub protocol: Arc<str>,
    pub members: Vec<MemberDescription>,
    /// Kafka's record has no place for this, so a coordinator knows only of the rebalances that it has seen.
    pub last_rebalance: Option<Rebalance>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSummary {
    pub id: Arc<str>,
    pub state: GroupState,
    /// Empty for a group that has only ever held offsets.
    pub protocol_type: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub member_id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebalance {
    pub began: Timestamp,
    pub cause: RebalanceCause,
}

/// Displayed with the clients' own words quoted and escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebalanceCause {
    Joined {
        member: Arc<str>,
        reason: Option<String>,
    },
    /// The leader, which asks for a new assignment in this way, or a member whose subscription has changed.
    Rejoined {
        member: Arc<str>,
        reason: Option<String>,
    },
    Left {
        member: Arc<str>,
        reason: Option<String>,
    },
    SessionExpired {
        member: Arc<str>,
    },
    /// The first of those that joined and did not then ask for their assignment.
    NeverSynced {
        member: Arc<str>,
    },
    TooLargeToStore,
    OverMaxSize,
}

impl GroupDescription {
    /// What a member has been assigned, if the group is one of consumers and the assignment can be read.
    pub fn partitions_of(&self, member: &MemberDescription) -> Vec<TopicPartition> {
        let consumers = &*self.summary.protocol_type == consumer_protocol::TYPE;
        consumers.then(|| consumer_protocol::assigned_partitions(&member.assignment).ok()).flatten().unwrap_or_default()
    }
}

impl GroupState {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

pub(crate) fn kept_reason(reason: Option<&str>) -> Option<String> {
    reason.filter(|reason| !reason.is_empty()).map(|reason| reason.chars().take(MAX_REASON).collect())
}

impl fmt::Display for RebalanceCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (member, event, reason) = match self {
            Self::Joined { member, reason } => (member, "joined", reason),
            Self::Rejoined { member, reason } => (member, "joined again", reason),
            Self::Left { member, reason } => (member, "left", reason),
            Self::SessionExpired { member } => (member, "sent no heartbeat within its session timeout", &None),
            Self::NeverSynced { member } => (member, "did not ask for its assignment in time", &None),
            Self::TooLargeToStore => return f.write_str("the assignment did not fit in one record batch"),
            Self::OverMaxSize => return f.write_str("the group had more than group.max.size members"),
        };
        write!(f, "member {member:?} {event}")?;
        reason.iter().try_for_each(|reason| write!(f, ": {reason:?}"))
    }
}
