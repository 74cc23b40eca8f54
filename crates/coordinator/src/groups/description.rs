//! Groups as an operator sees them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use raftsman_ids::{Timestamp, TopicName, TopicPartition};

use crate::groups::consumer_protocol;

/// The most characters of a join or leave reason that are kept, as in Kafka's clients (KIP-800).
const MAX_REASON: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub summary: GroupSummary,
    /// The generation id or, with `group.protocol=consumer`, the group epoch.
    pub generation: i32,
    /// The assignor. Empty while a classic group is not stable, as are its members' metadata and assignments.
    pub protocol: Arc<str>,
    pub members: Vec<MemberDescription>,
    /// The last rebalance that this coordinator has seen. Kafka's records have no field for it, so a failover loses it.
    pub last_rebalance: Option<Rebalance>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSummary {
    pub id: Arc<str>,
    pub state: GroupState,
    /// The protocol type, such as `consumer`. Empty for a group that has only ever held offsets.
    pub protocol_type: Arc<str>,
    pub group_protocol: GroupProtocol,
}

/// The `group.protocol` of a group's members, or of its last ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    Classic,
    Consumer,
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// A consumer group's epoch has risen, and the next heartbeat computes the target assignment.
    Assigning,
    /// A member of a consumer group has not reached its target assignment.
    Reconciling,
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

/// Why a group began to rebalance. When it is displayed, text from clients is quoted and escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebalanceCause {
    Joined {
        member: Arc<str>,
        reason: Option<String>,
    },
    /// A member joined again: the leader, to ask for a new assignment, or a member whose subscription has changed.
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
    /// A member joined and then sent no SyncGroup in time. Only the first such member is named.
    NeverSynced {
        member: Arc<str>,
    },
    /// A classic member of a consumer group was told to join again, and did not in time.
    NeverRejoined {
        member: Arc<str>,
    },
    ChangedProtocol,
    TooLargeToStore,
    OverMaxSize,
    Resubscribed {
        member: Arc<str>,
    },
    NeverRevoked {
        member: Arc<str>,
    },
    TopicChanged {
        topic: TopicName,
    },
    ChangedWhileLoading,
    AccessChanged,
}

impl GroupDescription {
    /// The partitions assigned to a member, if the group is one of consumers and the assignment can be decoded.
    pub fn partitions_of(&self, member: &MemberDescription) -> Vec<TopicPartition> {
        let consumers = &*self.summary.protocol_type == consumer_protocol::TYPE
            || self.summary.group_protocol == GroupProtocol::Share;
        consumers.then(|| consumer_protocol::assigned_partitions(&member.assignment).ok()).flatten().unwrap_or_default()
    }
}

impl GroupState {
    /// The state's name in the Kafka protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }

    /// The nearest state that a client of the classic protocol knows.
    pub fn in_classic_terms(self) -> Self {
        match self {
            Self::Assigning => Self::PreparingRebalance,
            Self::Reconciling => Self::CompletingRebalance,
            shared => shared,
        }
    }
}

impl GroupProtocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
        }
    }
}

pub(crate) fn truncated_reason(reason: Option<&str>) -> Option<String> {
    reason.filter(|reason| !reason.is_empty()).map(|reason| reason.chars().take(MAX_REASON).collect())
}

impl RebalanceCause {
    /// Removes from a displayed cause whatever may name a topic. Java's consumer names topics in its own reasons.
    pub fn without_topics(displayed: &str) -> &str {
        if displayed.starts_with("topic ") {
            return "a topic was created, deleted or given partitions";
        }
        displayed.split_once(": \"").map_or(displayed, |(event, _)| event)
    }
}

impl fmt::Display for RebalanceCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (member, event, reason) = match self {
            Self::Joined { member, reason } => (member, "joined", reason),
            Self::Rejoined { member, reason } => (member, "joined again", reason),
            Self::Left { member, reason } => (member, "left", reason),
            Self::SessionExpired { member } => (member, "sent no heartbeat within its session timeout", &None),
            Self::NeverSynced { member } => (member, "did not ask for its assignment in time", &None),
            Self::NeverRejoined { member } => (member, "did not join again within its rebalance timeout", &None),
            Self::ChangedProtocol => return f.write_str("the group changed its protocol"),
            Self::Resubscribed { member } => (member, "changed its subscription or its assignor", &None),
            Self::NeverRevoked { member } => (member, "did not give up partitions within its rebalance timeout", &None),
            Self::TopicChanged { topic } => return write!(f, "topic {topic} was created, deleted or given partitions"),
            Self::ChangedWhileLoading => {
                return f.write_str("its topics, ACLs or assignor changed while it had no coordinator");
            }
            Self::AccessChanged => return f.write_str("the members' rights to its topics changed"),
            Self::TooLargeToStore => return f.write_str("the assignment did not fit in one record batch"),
            Self::OverMaxSize => return f.write_str("the group had more than group.max.size members"),
        };
        write!(f, "member {member:?} {event}")?;
        reason.iter().try_for_each(|reason| write!(f, ": {reason:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_can_be_shown_without_topics() {
        let reason = Some(r#"cached metadata has changed: "{secret=1}""#.into());
        for (cause, shown) in [
            (RebalanceCause::Rejoined { member: "m".into(), reason }, r#"member "m" joined again"#),
            (RebalanceCause::Left { member: "m".into(), reason: None }, r#"member "m" left"#),
            (
                RebalanceCause::TopicChanged { topic: "secret".parse().unwrap() },
                "a topic was created, deleted or given partitions",
            ),
        ] {
            assert_eq!(RebalanceCause::without_topics(&cause.to_string()), shown);
        }
    }
}
