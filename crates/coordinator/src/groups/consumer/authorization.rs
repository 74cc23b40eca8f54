//! Which of its subscribed topics each member may read, under ACLs.
//!
//! Access is not stored. A new coordinator assumes that each member may read the topics of its target assignment and no
//! others, until the member's first heartbeat brings its principal.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use raftsman_ids::TopicName;
use raftsman_metadata::{Image, Topic};

use super::{ConsumerGroup, Member};
use crate::groups::RebalanceCause;

/// The ACLs of the principal that sent a heartbeat. It is consulted again whenever the topics or their ACLs change.
pub trait TopicAuthorizer: Debug + Send + Sync {
    fn access_to(&self, topic: &str, image: &Image) -> Option<TopicAccess>;
}

/// What a principal may do with a topic that it can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicAccess {
    /// Describe, and not Read.
    Describe,
    /// Describe and Read.
    Read,
}

pub(super) type AllowedTopics = BTreeMap<TopicName, TopicAccess>;

/// The part of one member's subscription that ACLs allow. A member to which ACLs do not apply has no restriction.
#[derive(Debug, Default)]
pub(super) struct Restriction {
    /// The member's authorizer, or `None` from a load until its first heartbeat.
    authorizer: Option<Arc<dyn TopicAuthorizer>>,
    /// The topics that the member names and may describe, and those that its pattern matches and it may read.
    pub(super) allowed: AllowedTopics,
}

impl ConsumerGroup {
    /// Sets a member's authorizer, and asks for a review of the targets if that changes its access.
    pub(super) fn set_authorizer(
        &mut self,
        id: &Arc<str>,
        authorizer: Option<&Arc<dyn TopicAuthorizer>>,
        image: &Image,
    ) {
        let before = self.restrictions.remove(id);
        if let Some(authorizer) = authorizer {
            self.restrict(id, Some(authorizer.clone()), image);
        }
        if before.as_ref().map(|before| &before.allowed) != self.allowed(id) {
            let was_assumed = before.is_some_and(|before| before.authorizer.is_none());
            let cause = if was_assumed { RebalanceCause::ChangedWhileLoading } else { RebalanceCause::AccessChanged };
            self.pending_review = Some(cause);
        }
    }

    /// Limits each member, after a load or a change of protocol, to the topics of its target assignment.
    pub(super) fn assume_access(&mut self, image: &Image) {
        self.ids().iter().for_each(|id| self.restrict(id, None, image));
    }

    pub(super) fn is_access_assumed(&self, id: &str) -> bool {
        self.restrictions.get(id).is_some_and(|restriction| restriction.authorizer.is_none())
    }

    pub(crate) fn is_under_acls(&self) -> bool {
        !self.restrictions.is_empty()
    }

    pub(crate) fn handle_changed_acls(&mut self, image: &Image) {
        let known = self.restrictions.iter().filter_map(|(id, one)| Some((id.clone(), one.authorizer.clone()?)));
        for (id, authorizer) in known.collect::<Vec<_>>() {
            self.set_authorizer(&id, Some(&authorizer), image);
            // The pause of a large group is skipped, so that no member is given a partition under ACLs that no longer
            // hold.
            self.assigned_at = None;
        }
    }

    /// Rechecks access to topics that have been created, deleted or given more partitions.
    pub(super) fn update_restrictions(&mut self, changed: &[TopicName], image: &Image) {
        let mut restrictions = std::mem::take(&mut self.restrictions);
        for (id, Restriction { authorizer, allowed }) in &mut restrictions {
            changed.iter().for_each(|name| _ = allowed.remove(name));
            allowed.extend(self.allowed_among(changed.iter().map(|name| &**name), id, authorizer.as_deref(), image));
        }
        self.restrictions = restrictions;
    }

    /// The topics that ACLs allow a member, or `None` if ACLs do not apply to it.
    pub(super) fn allowed(&self, id: &str) -> Option<&AllowedTopics> {
        self.restrictions.get(id).map(|restriction| &restriction.allowed)
    }

    fn restrict(&mut self, id: &Arc<str>, authorizer: Option<Arc<dyn TopicAuthorizer>>, image: &Image) {
        let Some(member) = self.members.get(id) else { return };
        let allowed = self.allowed_among(self.topics_of(&member.subscription), id, authorizer.as_deref(), image);
        self.restrictions.insert(id.clone(), Restriction { authorizer, allowed });
    }

    fn allowed_among<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        id: &str,
        authorizer: Option<&dyn TopicAuthorizer>,
        image: &Image,
    ) -> AllowedTopics {
        let Some(Member { subscription, .. }) = self.members.get(id) else { return AllowedTopics::new() };
        let in_target = super::by_topic(self.target(id));
        let authorize = |topic: &Arc<Topic>| {
            let access = match authorizer {
                Some(authorizer) => authorizer.access_to(&topic.name, image)?,
                None => in_target.contains_key(&topic.id).then_some(TopicAccess::Read)?,
            };
            (access == TopicAccess::Read || subscription.names.contains(&*topic.name))
                .then(|| (topic.name.clone(), access))
        };
        let subscribed = names.filter(|name| self.includes(subscription, name));
        subscribed.filter_map(|name| image.topic_named(name)).filter_map(authorize).collect()
    }
}
