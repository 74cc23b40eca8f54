//! The target assignment, computed from the subscriptions, the topics that exist and each member's access to them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftsman_ids::TopicName;
use raftsman_metadata::{Image, Topic};

use super::authorization::AllowedTopics;
use super::{Assignor, ConsumerGroup, ConsumerGroupRecord, Member, Partitions, Subscription, TopicAccess};
use crate::groups::assignors::Cohort;
use crate::groups::context::Context;
use crate::groups::{ConsumerConfig, RebalanceCause};

/// The size above which a group is assigned at most once per [`LARGE_GROUP_PAUSE`], so that a thousand joins do not
/// cost a thousand assignments.
const LARGE_GROUP: usize = 100;
const LARGE_GROUP_PAUSE: Duration = Duration::from_secs(1);

impl ConsumerGroup {
    /// Computes the target assignment, if the group epoch has none yet or the members' access to topics has changed.
    pub(super) fn update_targets(&mut self, ctx: &mut Context) {
        let is_recent = self.assigned_at.is_some_and(|at| ctx.now.instant < at + LARGE_GROUP_PAUSE);
        let are_made = self.target_epoch() >= self.epoch();
        if (are_made && self.pending_review.is_none()) || (self.members.len() > LARGE_GROUP && is_recent) {
            return;
        }
        self.assigned_at = Some(ctx.now.instant);
        let targets = self.new_targets(ctx);
        match self.pending_review.take().filter(|_| are_made) {
            Some(_) if targets.is_empty() => return,
            Some(cause) => self.begin_rebalance(ctx, cause),
            None => {}
        }
        for (id, target) in targets {
            self.write(ctx, ConsumerGroupRecord::TargetAssignment(id, Some(target)));
        }
        self.write(ctx, ConsumerGroupRecord::TargetEpoch(Some(self.epoch())));
    }

    /// Handles topics that have been created, deleted or given more partitions.
    pub(crate) fn handle_changed_topics(&mut self, ctx: &mut Context, changed: &[TopicName]) {
        // A deleted topic is among a pattern's matches only before the update, and a new one only after it.
        let before = self.first_subscribed(changed);
        self.patterns.update(changed, ctx.image);
        self.update_restrictions(changed, ctx.image);
        if let Some(topic) = before.or_else(|| self.first_subscribed(changed)) {
            self.begin_rebalance(ctx, RebalanceCause::TopicChanged { topic: topic.clone() });
        }
    }

    /// The first of `topics` that a member subscribes to and may see. A hidden topic starts no rebalance, which would
    /// reveal it.
    fn first_subscribed<'a>(&self, topics: &'a [TopicName]) -> Option<&'a TopicName> {
        let wants = |id: &str, member: &Member, topic: &str| match self.allowed(id) {
            Some(allowed) => allowed.contains_key(topic),
            None => self.includes(&member.subscription, topic),
        };
        topics.iter().find(|topic| self.members.iter().any(|(id, member)| wants(id, member, topic)))
    }

    pub(super) fn includes(&self, Subscription { names, pattern }: &Subscription, topic: &str) -> bool {
        names.contains(topic) || pattern.as_ref().is_some_and(|pattern| self.patterns.includes(pattern, topic))
    }

    /// Checks the targets after a load. Assignors leave a good assignment as it is, so a difference shows that
    /// something has changed.
    pub(super) fn review_targets(&mut self, ctx: &mut Context) {
        for pattern in self.members.values().filter_map(|member| member.subscription.pattern.as_ref()) {
            // An expression that another release accepted, and this one cannot compile, matches nothing.
            let _ = self.patterns.compile(pattern, ctx.image);
        }
        if ctx.config.consumer.has_acls {
            self.assume_access(ctx.image);
        }
        if self.target_epoch() >= self.epoch() && !self.new_targets(ctx).is_empty() {
            self.begin_rebalance(ctx, RebalanceCause::ChangedWhileLoading);
        }
    }

    /// Runs the assignor, and returns the targets that differ from the present ones.
    fn new_targets(&self, ctx: &Context) -> Vec<(Arc<str>, Partitions)> {
        // A static member keeps its place in the order when its id changes.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| (member.instance_id.is_none(), &member.instance_id));
        let cohorts = self.cohorts(&members, ctx.image);
        let previous: Vec<_> = members.iter().map(|(id, _)| self.target(id)).collect();
        let targets = self.assignor(&ctx.config.consumer).assign(&cohorts, &previous);
        let targets = members.into_iter().map(|(id, _)| id.clone()).zip(targets);
        targets.filter(|(id, target)| target != self.target(id)).collect()
    }

    /// Groups members by the topics that they can be assigned.
    ///
    /// A topic goes to the subscribers that may read it. If none may, it goes to those that name it, as in Kafka, so
    /// that their fetches fail with the reason. They would otherwise wait for it in silence.
    fn cohorts(&self, members: &[(&Arc<str>, &Member)], image: &Image) -> Vec<Cohort> {
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        for (place, (id, member)) in members.iter().enumerate() {
            alike.entry((&member.subscription, self.allowed(id))).or_default().push(place);
        }
        let with_access = |((subscription, allowed), places): ((_, Option<_>), _)| {
            let access = |name| allowed.map_or(Some(TopicAccess::Read), |all: &AllowedTopics| all.get(name).copied());
            let topics =
                self.topics_of(subscription).filter_map(|name| Some((image.topic_named(name)?, access(name)?)));
            (topics.collect::<Vec<_>>(), places)
        };
        let alike: Vec<_> = alike.into_iter().map(with_access).collect();
        let all = alike.iter().flat_map(|(topics, _)| topics);
        let read: BTreeSet<_> =
            all.filter(|(_, access)| *access == TopicAccess::Read).map(|(topic, _)| topic.id).collect();
        let cohort = |(mut topics, members): (Vec<(&Arc<Topic>, _)>, _)| {
            topics.retain(|(topic, access)| *access == TopicAccess::Read || !read.contains(&topic.id));
            Cohort { topics: topics.iter().map(|(topic, _)| (topic.id, topic.partitions.len())).collect(), members }
        };
        alike.into_iter().map(cohort).collect()
    }

    /// The topics that a subscription names or matches, whether or not they exist or the member may read them.
    pub(super) fn topics_of<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a str> {
        let matched = subscription.pattern.iter().flat_map(|pattern| self.patterns.topics(pattern));
        subscription.names.iter().map(|name| &**name).chain(matched)
    }

    /// The assignor that most members ask for. A tie goes to the one that is configured first.
    pub(super) fn assignor(&self, config: &ConsumerConfig) -> Assignor {
        let votes = |name| self.members.values().filter(|member| member.assignor.as_deref() == Some(name)).count();
        config.assignors.iter().copied().min_by_key(|one| Reverse(votes(one.name()))).unwrap_or(Assignor::Uniform)
    }
}
