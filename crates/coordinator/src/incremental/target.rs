//! What each member should have, given the subscriptions and the topics that exist.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftsman_ids::TopicName;

use super::assignors::Cohort;
use super::{Assignor, Entry, Incremental, Partitions, Subscription};
use crate::effects::Step;
use crate::{ConsumerConfig, RebalanceCause};

/// A group with more members is assigned once in a while, so that a thousand joins do not cost a thousand assignments.
const LARGE_GROUP: usize = 100;
const LARGE_GROUP_PAUSE: Duration = Duration::from_secs(1);

impl Incremental {
    /// Makes the targets of the group's epoch, if they are still to be made.
    pub(super) fn update_targets(&mut self, step: &mut Step) {
        let is_recent = self.assigned_at.is_some_and(|at| step.now.instant < at + LARGE_GROUP_PAUSE);
        if self.target_epoch() >= self.epoch() || (self.members.len() > LARGE_GROUP && is_recent) {
            return;
        }
        for (id, target) in self.new_targets(step) {
            self.record(step, Entry::Target(id, Some(target)));
        }
        self.record(step, Entry::TargetEpoch(Some(self.epoch())));
        self.assigned_at = Some(step.now.instant);
    }

    /// These topics have been created, deleted or given more partitions.
    pub(crate) fn handle_changed_topics(&mut self, step: &mut Step, changed: &[TopicName]) {
        // A deleted topic is among a pattern's matches only before the update, and a new one only after it.
        let before = self.first_subscribed(changed);
        self.patterns.update(changed, step.image);
        if let Some(topic) = before.or_else(|| self.first_subscribed(changed)) {
            self.begin_rebalance(step, RebalanceCause::TopicChanged { topic: topic.clone() });
        }
    }

    fn first_subscribed<'a>(&self, topics: &'a [TopicName]) -> Option<&'a TopicName> {
        let includes = |Subscription { names, pattern }: &Subscription, topic: &str| {
            names.contains(topic) || pattern.as_ref().is_some_and(|pattern| self.patterns.includes(pattern, topic))
        };
        topics.iter().find(|topic| self.members.values().any(|member| includes(&member.subscription, topic)))
    }

    /// After a load. Assignors leave a good assignment as it is, so a difference shows that something has changed.
    pub(super) fn review_targets(&mut self, step: &mut Step) {
        for pattern in self.members.values().filter_map(|member| member.subscription.pattern.as_ref()) {
            // One that another release let in, and this one cannot compile, matches nothing.
            let _ = self.patterns.compile(pattern, step.image);
        }
        if self.target_epoch() >= self.epoch() && !self.new_targets(step).is_empty() {
            self.begin_rebalance(step, RebalanceCause::ChangedWhileLoading);
        }
    }

    /// Only those that differ from the present ones.
    fn new_targets(&self, step: &Step) -> Vec<(Arc<str>, Partitions)> {
        // A static member keeps its place in the order when its id changes.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| (member.instance_id.is_none(), &member.instance_id));
        let mut alike = BTreeMap::<&Subscription, Vec<usize>>::new();
        for (place, (_, member)) in members.iter().enumerate() {
            alike.entry(&member.subscription).or_default().push(place);
        }
        let cohort = |(subscription, members)| {
            let topics = self.topics_of(subscription).filter_map(|name| step.image.topic_named(name));
            Cohort { topics: topics.map(|topic| (topic.id, topic.partitions.len())).collect(), members }
        };
        let cohorts: Vec<_> = alike.into_iter().map(cohort).collect();
        let previous: Vec<_> = members.iter().map(|(id, _)| self.target(id)).collect();
        let targets = self.assignor(&step.config.consumer).assign(&cohorts, &previous);
        let targets = members.into_iter().map(|(id, _)| id.clone()).zip(targets);
        targets.filter(|(id, target)| target != self.target(id)).collect()
    }

    /// Whether or not they exist.
    pub(super) fn topics_of<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a str> {
        let matched = subscription.pattern.iter().flat_map(|pattern| self.patterns.topics(pattern));
        subscription.names.iter().map(|name| &**name).chain(matched)
    }

    /// The one that most members ask for. A tie goes to the one that is configured first.
    pub(super) fn assignor(&self, config: &ConsumerConfig) -> Assignor {
        let votes = |name| self.members.values().filter(|member| member.assignor.as_deref() == Some(name)).count();
        config.assignors.iter().copied().min_by_key(|one| Reverse(votes(one.name()))).unwrap_or(Assignor::Uniform)
    }
}
