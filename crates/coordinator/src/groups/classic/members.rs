use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::groups::GroupError;
use crate::groups::stored::Profile;

/// A group's members, indexed so that the cost of one join does not grow with their number.
#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Arc<str>, Member>,
    /// The current member id of each static member.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    /// How many members support each protocol.
    support: BTreeMap<Arc<str>, usize>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) profile: Profile,
    /// Names and their metadata, the most preferred first. Never empty.
    pub(super) protocols: Vec<(Arc<str>, Bytes)>,
    pub(super) assignment: Bytes,
}

impl Members {
    /// Replaces any member with the same id.
    pub(super) fn insert(&mut self, member: Member) {
        let Profile { id, instance_id, .. } = &member.profile;
        self.remove(id);
        self.instances.extend(instance_id.iter().map(|instance| (instance.clone(), id.clone())));
        for name in member.protocol_names() {
            *self.support.entry(name.clone()).or_default() += 1;
        }
        self.by_id.insert(id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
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

    /// The member with this id, unless the instance that it claims to be has since joined under another.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        let member = if instance_id.is_some() { self.by_instance(instance_id) } else { self.get(id) };
        let member = member.ok_or(GroupError::UnknownMemberId)?;
        if *member.profile.id == *id { Ok(member) } else { Err(GroupError::FencedInstanceId) }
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

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all support. A tie goes to the first by name.
    pub(super) fn elect_protocol(&self) -> Option<Arc<str>> {
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.iter() {
            let (favourite, _) = member.protocols.iter().find(|(name, _)| self.all_support(name))?;
            *votes.entry(favourite).or_default() += 1;
        }
        votes.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(name, _)| name.clone())
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }
}

impl Member {
    /// For this protocol, or for the member's favourite if it has joined since that one was chosen and lacks it.
    pub(super) fn metadata(&self, protocol: Option<&str>) -> &Bytes {
        let chosen = self.protocols.iter().find(|(name, _)| Some(&**name) == protocol);
        &chosen.unwrap_or(&self.protocols[0]).1
    }

    /// A client may list a name twice.
    fn protocol_names(&self) -> BTreeSet<&Arc<str>> {
        self.protocols.iter().map(|(name, _)| name).collect()
    }
}
