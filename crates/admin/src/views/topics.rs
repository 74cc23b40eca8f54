//! How topics are used: their size, traffic, producers and groups. Each broker is asked once, so one that is down costs
//! only its own share.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use raftsman_ids::{NodeId, Timestamp, TopicId};
use raftsman_metadata::Topic;
use raftsman_peer::PeerRequest;
use raftsman_peer::broker::{MeasureTopics, RecentTraffic, TopicActivity, Traffic};
use raftsman_peer::clients::{ListTopicProducers, TopicProducer};

use crate::admin::Admin;
use crate::lag::{ListTopicGroups, TopicGroup};

/// How many slots of time a topic's present rates are the mean of.
pub(crate) const RATE_SLOTS: i64 = 5;

/// What brokers have answered, by topic.
pub(crate) struct ByTopic<T> {
    items: BTreeMap<TopicId, Vec<(NodeId, T)>>,
    /// The brokers that were asked, and did not answer.
    pub(crate) silent: BTreeSet<NodeId>,
}

/// A topic's size and present rates, over all brokers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The size of the leaders' logs.
    pub(crate) bytes: u64,
    /// How many partitions `bytes` covers.
    pub(crate) partitions: usize,
    pub(crate) rates: Traffic,
}

/// The first slot of time that not every broker may have noted yet.
pub(crate) fn end_slot() -> i64 {
    RecentTraffic::slot_at(Timestamp::now()) - 1
}

pub(crate) async fn activity(
    admin: &Admin,
    brokers: &[NodeId],
    only: Option<TopicId>,
    first_slot: i64,
) -> ByTopic<TopicActivity> {
    ask(admin, brokers, || MeasureTopics { only, first_slot }, |activity| Some(activity.topic)).await
}

/// The clients that have lately written to these topics. A client comes once for each broker that it wrote to.
pub(crate) async fn producers(admin: &Admin, brokers: &[NodeId], topics: &[&Topic]) -> ByTopic<TopicProducer> {
    let request = || ListTopicProducers(topics.iter().map(|topic| topic.id).collect());
    ask(admin, brokers, request, |producer| Some(producer.topic)).await
}

pub(crate) async fn groups(admin: &Admin, brokers: &[NodeId], topics: &[&Topic]) -> ByTopic<TopicGroup> {
    let request = || ListTopicGroups(topics.iter().map(|topic| topic.name.clone()).collect());
    let id_of = |group: &TopicGroup| topics.iter().find(|topic| topic.name == group.topic).map(|topic| topic.id);
    ask(admin, brokers, request, id_of).await
}

async fn ask<T, Q: PeerRequest<Reply = Vec<T>>>(
    admin: &Admin,
    brokers: &[NodeId],
    request: impl Fn() -> Q,
    topic_of: impl Fn(&T) -> Option<TopicId>,
) -> ByTopic<T> {
    let replies = join_all(brokers.iter().map(|node| admin.call_broker(*node, request()))).await;
    let mut answers = ByTopic { items: BTreeMap::new(), silent: BTreeSet::new() };
    for (node, reply) in brokers.iter().zip(replies) {
        answers.silent.extend(reply.is_err().then_some(*node));
        for item in reply.unwrap_or_default() {
            if let Some(topic) = topic_of(&item) {
                answers.items.entry(topic).or_default().push((*node, item));
            }
        }
    }
    answers
}

impl<T> ByTopic<T> {
    pub(crate) fn of(&self, topic: TopicId) -> &[(NodeId, T)] {
        self.items.get(&topic).map_or(&[], Vec::as_slice)
    }
}

impl ByTopic<TopicActivity> {
    /// A topic's totals, with the rates of the slots just before `end`.
    pub(crate) fn totals(&self, topic: TopicId, end: i64) -> Totals {
        let brokers = || self.of(topic).iter().map(|(_, activity)| activity);
        let recent = brokers().flat_map(|one| &one.traffic).filter(|(slot, _)| (end - RATE_SLOTS..end).contains(slot));
        let sum = recent.fold(Traffic::default(), |sum, (_, traffic)| sum + *traffic);
        Totals {
            bytes: brokers().map(|one| one.led_bytes).sum(),
            partitions: brokers().map(|one| one.led_partitions).sum(),
            rates: sum.combine(sum, |sum, _| sum.div_ceil(RATE_SLOTS.unsigned_abs())),
        }
    }
}

impl ByTopic<TopicProducer> {
    /// A topic's producers, each summed over the brokers, in the order of their ids.
    pub(crate) fn summed(&self, topic: TopicId) -> Vec<TopicProducer> {
        let mut clients = BTreeMap::<_, TopicProducer>::new();
        for (_, one) in self.of(topic) {
            let add = |sum: &mut TopicProducer| {
                (sum.byte_rate, sum.idle) = (sum.byte_rate + one.byte_rate, sum.idle.min(one.idle));
            };
            clients.entry((&one.client_id, &one.principal, one.host)).and_modify(add).or_insert_with(|| one.clone());
        }
        clients.into_values().collect()
    }
}
