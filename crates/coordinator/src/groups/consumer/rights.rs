//! Which of its topics each member may read, under ACLs.
//!
//! Rights are not stored. A new coordinator takes each member to have those that its target needs and no others, until
//! the member's first heartbeat says who it is.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use raftsman_ids::TopicName;
use raftsman_metadata::{Image, Topic};

use super::{Incremental, Member};
use crate::groups::RebalanceCause;

/// The rights of whoever sent a heartbeat. They are asked again whenever the topics or their ACLs change.
pub trait TopicAuthorizer: Debug + Send + Sync {
    fn access_to(&self, topic: &str, image: &Image) -> Option<TopicAccess>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicAccess {
    /// Describe, and not Read.
    Describe,
    /// Describe and Read.
    Read,
}

pub(super) type Allowed = BTreeMap<TopicName, TopicAccess>;

/// What ACLs leave of one member's subscription. A member that they do not bind has none.
#[derive(Debug, Default)]
pub(super) struct Restriction {
    /// `None` from a load until its first heartbeat.
    rights: Option<Arc<dyn TopicAuthorizer>>,
    /// The topics that it names and may describe, and those that its pattern matches and it may read.
    pub(super) allowed: Allowed,
}

impl Incremental {
    /// Takes the rights that came with a member's heartbeat.
    pub(super) fn set_rights(&mut self, id: &Arc<str>, rights: Option<&Arc<dyn TopicAuthorizer>>, image: &Image) {
        let before = self.restrictions.remove(id);
        if let Some(rights) = rights {
            self.restrict(id, Some(rights.clone()), image);
        }
        if before.as_ref().map(|before| &before.allowed) != self.allowed(id) {
            let was_assumed = before.is_some_and(|before| before.rights.is_none());
            let cause = if was_assumed { RebalanceCause::ChangedWhileLoading } else { RebalanceCause::RightsChanged };
            self.pending_review = Some(cause);
        }
    }

    /// After a load.
    pub(super) fn assume_rights(&mut self, image: &Image) {
        self.ids().iter().for_each(|id| self.restrict(id, None, image));
    }

    pub(crate) fn is_under_acls(&self) -> bool {
        !self.restrictions.is_empty()
    }

    pub(crate) fn handle_changed_acls(&mut self, image: &Image) {
        let known = self.restrictions.iter().filter_map(|(id, one)| Some((id.clone(), one.rights.clone()?)));
        for (id, rights) in known.collect::<Vec<_>>() {
            self.set_rights(&id, Some(&rights), image);
            // Even in a large group, no member is given a partition by the rights that it had before.
            self.assigned_at = None;
        }
    }

    /// These topics have been created, deleted or given more partitions.
    pub(super) fn update_restrictions(&mut self, changed: &[TopicName], image: &Image) {
        let mut restrictions = std::mem::take(&mut self.restrictions);
        for (id, Restriction { rights, allowed }) in &mut restrictions {
            changed.iter().for_each(|name| _ = allowed.remove(name));
            allowed.extend(self.allowed_among(changed.iter().map(|name| &**name), id, rights.as_deref(), image));
        }
        self.restrictions = restrictions;
    }

    /// `None` for a member that ACLs do not bind.
    pub(super) fn allowed(&self, id: &str) -> Option<&Allowed> {
        self.restrictions.get(id).map(|restriction| &restriction.allowed)
    }

    fn restrict(&mut self, id: &Arc<str>, rights: Option<Arc<dyn TopicAuthorizer>>, image: &Image) {
        let Some(member) = self.members.get(id) else { return };
        let allowed = self.allowed_among(self.topics_of(&member.subscription), id, rights.as_deref(), image);
        self.restrictions.insert(id.clone(), Restriction { rights, allowed });
    }

    fn allowed_among<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        id: &str,
        rights: Option<&dyn TopicAuthorizer>,
        image: &Image,
    ) -> Allowed {
        let Some(Member { subscription, .. }) = self.members.get(id) else { return Allowed::new() };
        let in_target = super::by_topic(self.target(id));
        let judge = |topic: &Arc<Topic>| {
            let right = match rights {
                Some(rights) => rights.access_to(&topic.name, image)?,
                None => in_target.contains_key(&topic.id).then_some(TopicAccess::Read)?,
            };
            (right == TopicAccess::Read || subscription.names.contains(&*topic.name))
                .then(|| (topic.name.clone(), right))
        };
        let subscribed = names.filter(|name| self.includes(subscription, name));
        subscribed.filter_map(|name| image.topic_named(name)).filter_map(judge).collect()
    }
}
