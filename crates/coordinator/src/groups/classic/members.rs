//! The members of a classic group, and the choice of their protocol.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::groups::GroupError;
use crate::groups::classic_member::{ClassicMember, MemberInfo, ProtocolSupport};

/// A group's members, indexed so that the cost of one join does not grow with their number.
#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Arc<str>, ClassicMember>,
    /// The current member id of each static member.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    support: ProtocolSupport,
    bytes: usize,
}

impl Members {
    /// Adds a member, replacing any with the same id.
    pub(super) fn insert(&mut self, member: ClassicMember) {
        let MemberInfo { id, instance_id, .. } = &member.info;
        self.remove(id);
        self.bytes += member.bytes();
        self.instances.extend(instance_id.iter().map(|instance| (instance.clone(), id.clone())));
        self.support.add(&member.protocols);
        self.by_id.insert(id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<ClassicMember> {
        let member = self.by_id.remove(id)?;
        self.bytes -= member.bytes();
        if let Some(instance) = &member.info.instance_id {
            self.instances.remove(instance);
        }
        self.support.remove(&member.protocols);
        Some(member)
    }

    pub(super) fn get(&self, id: &str) -> Option<&ClassicMember> {
        self.by_id.get(id)
    }

    pub(super) fn by_instance(&self, instance_id: Option<&str>) -> Option<&ClassicMember> {
        self.get(self.instances.get(instance_id?)?)
    }

    /// Finds the member with this id. It is fenced if its instance id has since joined under another member id.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&ClassicMember, GroupError> {
        let member = if instance_id.is_some() { self.by_instance(instance_id) } else { self.get(id) };
        let member = member.ok_or(GroupError::UnknownMemberId)?;
        if *member.info.id == *id { Ok(member) } else { Err(GroupError::FencedInstanceId) }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &ClassicMember> {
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
        self.support.all_support(protocol)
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
