//! The members of a classic group, and the choice of their protocol.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::records::MemberInfo;
use crate::groups::GroupError;

/// The memory of a member in the group's maps, and of one of its protocols, without their names and contents.
const MEMBER_BYTES: usize = 600;
const PROTOCOL_BYTES: usize = 128;

/// A group's members, indexed so that the cost of one join does not grow with their number.
#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Arc<str>, Member>,
    /// The current member id of each static member.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    /// How many members support each protocol.
    support: BTreeMap<Arc<str>, usize>,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) info: MemberInfo,
    /// The protocols that the member supports, each with its metadata, the most preferred first. Never empty.
    pub(super) protocols: Vec<(Arc<str>, Bytes)>,
    pub(super) assignment: Bytes,
}

impl Members {
    /// Adds a member, replacing any with the same id.
    pub(super) fn insert(&mut self, member: Member) {
        let MemberInfo { id, instance_id, .. } = &member.info;
        self.remove(id);
        self.bytes += member.bytes();
        self.instances.extend(instance_id.iter().map(|instance| (instance.clone(), id.clone())));
        for name in member.protocol_names() {
            *self.support.entry(name.clone()).or_default() += 1;
        }
        self.by_id.insert(id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        self.bytes -= member.bytes();
        if let Some(instance) = &member.info.instance_id {
            self.instances.remove(instance);
        }
        for name in member.protocol_names() {
            if let Some(others @ 1..) = self.support.remove(name).map(|count| count - 1) {
                self.support.insert(name.clone(), others);
            }
        }
        Some(member)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn by_instance(&self, instance_id: Option<&str>) -> Option<&Member> {
        self.get(self.instances.get(instance_id?)?)
    }

    /// Finds the member with this id. It is fenced if its instance id has since joined under another member id.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        let member = if instance_id.is_some() { self.by_instance(instance_id) } else { self.get(id) };
        let member = member.ok_or(GroupError::UnknownMemberId)?;
        if *member.info.id == *id { Ok(member) } else { Err(GroupError::FencedInstanceId) }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub(super) fn ids(&self) -> Vec<Arc<str>> {
        self.by_id.keys().cloned().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Selects the group's protocol. Each member votes for its favourite among those that all support, and a tie goes
    /// to the first by name.
    pub(super) fn select_protocol(&self) -> Option<Arc<str>> {
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.iter() {
            let (favourite, _) = member.protocols.iter().find(|(name, _)| self.all_support(name))?;
            *votes.entry(favourite).or_default() += 1;
        }
        votes.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(name, _)| name.clone())
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.info.rebalance_timeout).max().unwrap_or_default()
    }
}

impl Member {
    pub(super) fn bytes(&self) -> usize {
        let MemberInfo { id, instance_id, client_id, client_host, .. } = &self.info;
        let names = [id, client_id, client_host].into_iter().chain(instance_id).map(|name| name.len());
        let protocols = self.protocols.iter().map(|(name, metadata)| PROTOCOL_BYTES + name.len() + metadata.len());
        MEMBER_BYTES + names.chain(protocols).sum::<usize>() + self.assignment.len()
    }

    /// The member's metadata for `protocol`, or for its favourite if it joined after that was chosen and does not
    /// support it.
    pub(super) fn metadata(&self, protocol: Option<&str>) -> &Bytes {
        let chosen = self.protocols.iter().find(|(name, _)| Some(&**name) == protocol);
        &chosen.unwrap_or(&self.protocols[0]).1
    }

    /// The distinct names of the member's protocols. A client may list one twice.
    fn protocol_names(&self) -> BTreeSet<&Arc<str>> {
        self.protocols.iter().map(|(name, _)| name).collect()
    }
}
