//! Read-only views of a share group, for the describe APIs.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftsman_metadata::Image;

use super::assignment::ASSIGNOR;
use super::{Member, ShareGroup};
use crate::groups::{
    GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, Partitions, consumer_protocol,
};

/// A group as ShareGroupDescribe reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareGroupDescription {
    pub state: GroupState,
    pub epoch: i32,
    pub assignor: &'static str,
    pub members: Vec<ShareMemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareMemberDescription {
    pub member_id: Arc<str>,
    pub rack: Option<Arc<str>>,
    pub epoch: i32,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub topics: BTreeSet<Arc<str>>,
    pub assigned: Partitions,
}

impl ShareGroup {
    pub(crate) fn state(&self) -> GroupState {
        if self.has_members() { GroupState::Stable } else { GroupState::Empty }
    }

    pub(crate) fn summary(&self, id: &Arc<str>) -> GroupSummary {
        let group_protocol = GroupProtocol::Share;
        GroupSummary {
            id: id.clone(),
            state: self.state(),
            protocol_type: group_protocol.name().into(),
            group_protocol,
        }
    }

    /// Describes the group in the terms of a classic one, as the admin API takes every group.
    pub(crate) fn describe(&self, id: &Arc<str>, image: &Image) -> GroupDescription {
        let describe = |(id, member): (&Arc<str>, &Member)| MemberDescription {
            member_id: id.clone(),
            instance_id: None,
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            metadata: consumer_protocol::subscription(&member.topics.iter().map(|topic| &**topic).collect()),
            assignment: consumer_protocol::assignment_of(self.assignment(id, image).iter(), image),
        };
        GroupDescription {
            summary: self.summary(id),
            generation: self.epoch(),
            protocol: if self.has_members() { ASSIGNOR } else { "" }.into(),
            members: self.members.iter().map(describe).collect(),
            last_rebalance: self.last_rebalance.clone(),
        }
    }

    pub(crate) fn describe_in_full(&self, image: &Image) -> ShareGroupDescription {
        let describe = |(id, member): (&Arc<str>, &Member)| ShareMemberDescription {
            member_id: id.clone(),
            rack: member.rack.clone(),
            epoch: self.member_epochs.get(id).copied().unwrap_or(self.epoch()),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            topics: member.topics.clone(),
            assigned: self.assignment(id, image),
        };
        let members = self.members.iter().map(describe).collect();
        ShareGroupDescription { state: self.state(), epoch: self.epoch(), assignor: ASSIGNOR, members }
    }
}
