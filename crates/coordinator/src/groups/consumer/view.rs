//! Read-only views of a consumer group, for the rest of the coordinator and for the describe APIs.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftsman_ids::Timestamp;
use raftsman_metadata::Image;

use super::{Assignor, ConsumerGroup, Member, Partitions};
use crate::groups::offsets::SubscribedTopics;
use crate::groups::{
    ConsumerConfig, GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, consumer_protocol,
};

/// A group as ConsumerGroupDescribe reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerGroupDescription {
    pub state: GroupState,
    pub epoch: i32,
    pub target_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<ConsumerDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub member_id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub rack: Option<Arc<str>>,
    pub epoch: i32,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub topics: BTreeSet<Arc<str>>,
    pub pattern: Option<Arc<str>>,
    pub assigned: Partitions,
    pub target: Partitions,
    pub protocol: GroupProtocol,
}

impl ConsumerGroup {
    pub(crate) fn state(&self) -> GroupState {
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.target_epoch() < self.epoch() {
            GroupState::Assigning
        } else if self.members.keys().all(|id| self.current_assignment(id).has_reached(self.target_epoch())) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether the group has no record in the log.
    pub(crate) fn is_blank(&self) -> bool {
        let has_no_epochs = self.epoch.is_none() && self.target_epoch.is_none();
        has_no_epochs && self.members.is_empty() && self.targets.is_empty() && self.current_assignments.is_empty()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.epoch.filter(|_| self.members.is_empty())?.began
    }

    pub(crate) fn subscribed(&self) -> SubscribedTopics<'_> {
        let distinct: BTreeSet<_> = self.members.values().map(|member| &member.subscription).collect();
        SubscribedTopics::Topics(distinct.into_iter().flat_map(|subscription| self.topics_of(subscription)).collect())
    }

    pub(crate) fn summary(&self, id: &Arc<str>) -> GroupSummary {
        let protocol_type = consumer_protocol::TYPE.into();
        GroupSummary { id: id.clone(), state: self.state(), protocol_type, group_protocol: GroupProtocol::Consumer }
    }

    /// Describes the group as a classic one, which every tool can read. A partition is shown with its owner until it is
    /// revoked.
    pub(crate) fn describe(&self, id: &Arc<str>, config: &ConsumerConfig, image: &Image) -> GroupDescription {
        let describe = |(id, member): (&Arc<str>, &Member)| {
            let is_shown = |topic: &&str| {
                member.subscription.names.contains(*topic)
                    || self.allowed(id).is_none_or(|all| all.contains_key(*topic))
            };
            MemberDescription {
                member_id: id.clone(),
                instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                metadata: consumer_protocol::subscription(
                    &self.topics_of(&member.subscription).filter(is_shown).collect(),
                ),
                assignment: consumer_protocol::assignment_of(self.current_assignment(id).partitions(), image),
            }
        };
        GroupDescription {
            summary: self.summary(id),
            generation: self.epoch(),
            protocol: if self.has_members() { self.assignor(config).name() } else { "" }.into(),
            members: self.members.iter().map(describe).collect(),
            last_rebalance: self.last_rebalance.clone(),
        }
    }

    pub(crate) fn describe_in_full(&self, config: &ConsumerConfig) -> ConsumerGroupDescription {
        let describe = |(id, member): (&Arc<str>, &Member)| ConsumerDescription {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            rack: member.rack.clone(),
            epoch: self.current_assignment(id).epoch,
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            topics: member.subscription.names.clone(),
            pattern: member.subscription.pattern.clone(),
            assigned: self.current_assignment(id).assigned.clone(),
            target: self.target(id).clone(),
            protocol: if member.classic.is_some() { GroupProtocol::Classic } else { GroupProtocol::Consumer },
        };
        ConsumerGroupDescription {
            state: self.state(),
            epoch: self.epoch(),
            target_epoch: self.target_epoch(),
            assignor: self.assignor(config),
            members: self.members.iter().map(describe).collect(),
        }
    }
}
