//! Who writes to topics and who reads them, as far as the caller may know.

use std::cmp::Reverse;

use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::acl::AclOperation::Describe;
use raftsman_metadata::{Image, OFFSETS_TOPIC, Topic};
use raftsman_peer::clients::TopicProducer;
use raftsman_security::Resource;

use super::frame::nothing;
use super::table::Table;
use super::{clients, groups};
use crate::caller::Caller;
use crate::figures::{bytes, count, counted, span, visible};
use crate::lag::TopicGroup;
use crate::views;
use crate::views::topics::ByTopic;

const SHOWN_AT_MOST: usize = 200;

pub(super) struct TopicClients<'a> {
    caller: &'a Caller,
    /// `None` if the caller may not list the cluster's clients.
    producers: Option<ByTopic<TopicProducer>>,
    groups: ByTopic<TopicGroup>,
    /// Whether every group coordinator has answered.
    has_all_groups: bool,
}

impl<'a> TopicClients<'a> {
    pub(super) async fn of(caller: &'a Caller, image: &Image, brokers: &[NodeId], topics: &[&Topic]) -> Self {
        let producers = async {
            match caller.may(Describe, Resource::Cluster) {
                true => Some(views::topics::producers(&caller.admin, brokers, topics).await),
                false => None,
            }
        };
        let (producers, groups) = tokio::join!(producers, views::topics::groups(&caller.admin, brokers, topics));
        let has_answered = |node: NodeId| brokers.contains(&node) && !groups.silent.contains(&node);
        let mut shards = image.topic_named(OFFSETS_TOPIC).into_iter().flat_map(|offsets| &offsets.partitions);
        let has_all_groups = shards.all(|shard| shard.leader.is_some_and(has_answered));
        Self { caller, producers, groups, has_all_groups }
    }

    /// The brokers whose producers are missing.
    pub(super) fn silent(&self) -> impl Iterator<Item = &NodeId> {
        self.producers.iter().flat_map(|producers| &producers.silent)
    }

    pub(super) fn shows_producers(&self) -> bool {
        self.producers.is_some()
    }

    pub(super) fn producers(&self, topic: &Topic) -> Option<Vec<TopicProducer>> {
        Some(self.producers.as_ref()?.summed(topic.id))
    }

    pub(super) fn missing_groups(&self) -> Markup {
        html! { @if !self.has_all_groups { p.banner.warning { "Groups may be missing, since a coordinator is not at hand." } } }
    }

    /// How many groups read a topic. The number ends in `+` if there may be more.
    pub(super) fn count_groups(&self, topic: &Topic) -> String {
        count(self.groups(topic).len()) + if self.has_all_groups && !self.may_hide_groups() { "" } else { "+" }
    }

    pub(super) fn may_hide_groups(&self) -> bool {
        !self.caller.access().is_unrestricted() && !self.caller.may(Describe, Resource::Cluster)
    }

    fn groups(&self, topic: &Topic) -> Vec<&TopicGroup> {
        let groups = self.groups.of(topic.id).iter().map(|(_, group)| group);
        groups.filter(|group| self.caller.lists_group(&group.listing.id)).collect()
    }

    pub(super) fn cards(&self, topic: &Topic) -> Markup {
        html! {
            div.grid.halves {
                @if let Some(producers) = self.producers(topic) { (producers_card(producers)) }
                (groups_card(self.groups(topic), self.missing_groups(), self.may_hide_groups()))
            }
        }
    }
}

fn producers_card(mut producers: Vec<TopicProducer>) -> Markup {
    producers.sort_by_key(|producer| Reverse(producer.byte_rate));
    let table = Table::of("Producers", producers.iter().take(SHOWN_AT_MOST))
        .long("Client", |producer| {
            html! {
                (clients::name(&producer.client_id))
                div.quiet { span.text { (visible(&producer.principal)) " from " (producer.host.to_string()) } }
            }
        })
        .number("In/s", |producer| bytes(producer.byte_rate))
        .number("Last wrote", |producer| match producer.idle.as_secs() {
            ..3 => "just now".into(),
            _ => span(producer.idle.as_millis() as i64) + " ago",
        });
    html! {
        section.card #producers {
            h2 { "Producers" }
            @if producers.is_empty() { (nothing("No client has written to it in the last 10 minutes.")) } @else { (table) }
            (rest(producers.len(), "producer"))
        }
    }
}

fn groups_card(mut all: Vec<&TopicGroup>, missing: Markup, may_be_hidden: bool) -> Markup {
    let none = if may_be_hidden { "No group that you may see reads it." } else { "No group reads it." };
    all.sort_by_key(|group| (Reverse(groups::tone(group.status.health.into())), &group.listing.id));
    let table = Table::of("Groups", all.iter().take(SHOWN_AT_MOST))
        .long("Group", |group| groups::link(&group.listing.id))
        .short("Health", |group| groups::health(group.status.health.into()))
        .number("Lag", |group| groups::total(group.total.lag, 0, group.total.uncounted))
        .number("Members", |group| count(group.members));
    html! {
        section.card #groups {
            h2 { "Groups" }
            (missing)
            @if !all.is_empty() { (table) } @else if missing.0.is_empty() { (nothing(none)) }
            (rest(all.len(), "group"))
        }
    }
}

fn rest(total: usize, noun: &str) -> Markup {
    html! { @if total > SHOWN_AT_MOST { footer { "The first " (SHOWN_AT_MOST) " of " (counted(total, noun)) } } }
}
