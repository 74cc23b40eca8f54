//! Read-only views of a classic group, for the rest of the coordinator and for DescribeGroups.

use std::sync::Arc;

use bytes::Bytes;
use raftsman_ids::Timestamp;

use super::{ClassicGroup, Phase};
use crate::groups::classic_member::ClassicMember;
use crate::groups::offsets::SubscribedTopics;
use crate::groups::{GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, consumer_protocol};

impl ClassicGroup {
    pub(crate) fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Preparing { .. } => GroupState::PreparingRebalance,
            Phase::Completing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    /// Whether the group has neither members nor pending members.
    pub(crate) fn is_deserted(&self) -> bool {
        matches!(self.phase, Phase::Empty) && self.pending_members.is_empty()
    }

    /// Whether the group is deserted and has no record in the log.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_deserted() && self.generation == 0 && self.protocol_type.is_empty()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.since.filter(|_| matches!(self.phase, Phase::Empty))
    }

    pub(crate) fn has_consumers(&self) -> bool {
        *self.protocol_type == *consumer_protocol::TYPE
    }

    pub(crate) fn subscribed(&self) -> SubscribedTopics<'_> {
        if !self.members.is_empty() && !self.has_consumers() {
            return SubscribedTopics::Unknown;
        }
        let metadata = self.members.iter().map(|member| member.metadata(self.protocol.as_deref()));
        match metadata.map(|metadata| consumer_protocol::subscribed_topics(metadata)).collect::<Result<Vec<_>, _>>() {
            Ok(topics) => SubscribedTopics::Topics(topics.into_iter().flatten().collect()),
            Err(_) => SubscribedTopics::Unknown,
        }
    }

    pub(crate) fn summary(&self, id: &Arc<str>) -> GroupSummary {
        let protocol_type = self.protocol_type.clone();
        GroupSummary { id: id.clone(), state: self.state(), protocol_type, group_protocol: GroupProtocol::Classic }
    }

    pub(crate) fn describe(&self, id: &Arc<str>) -> GroupDescription {
        let stable = matches!(self.phase, Phase::Stable);
        let if_stable = |bytes: &Bytes| if stable { bytes.clone() } else { Bytes::new() };
        let describe = |member: &ClassicMember| MemberDescription {
            member_id: member.info.id.clone(),
            instance_id: member.info.instance_id.clone(),
            client_id: member.info.client_id.clone(),
            client_host: member.info.client_host.clone(),
            metadata: if_stable(member.metadata(self.protocol.as_deref())),
            assignment: if_stable(&member.assignment),
        };
        GroupDescription {
            summary: self.summary(id),
            generation: self.generation,
            protocol: self.protocol.clone().filter(|_| stable).unwrap_or_default(),
            members: self.members.iter().map(describe).collect(),
            last_rebalance: self.last_rebalance.clone(),
        }
    }
}
