//! `/topics`: every topic's size and traffic, or its partitions over the brokers.

use std::cmp::Reverse;

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::Topic;
use serde::Deserialize;

use super::frame::{Page, PageResult, Section, no_quorum, nothing, silent, topic_link};
use super::paging::Paging;
use super::replicas::{ReplicaMap, legend};
use super::table::Table;
use super::topic_clients::TopicClients;
use super::{Query, actions, query, reassignments};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::figures::{bytes, count, rounded};
use crate::views;
use crate::views::bucket::remote_bytes;
use crate::views::topics::{RATE_SLOTS, Totals};

/// The most partitions that are drawn for one topic in the list. The topic's own page has the rest.
const TILES_AT_MOST: usize = 64;

/// A column that the list can be sorted by, the greatest first: its name in the query, its heading, and its figure as a
/// number and as text.
type Sortable = (&'static str, &'static str, fn(&Totals) -> u64, fn(&Topic, &Totals) -> String);
const SORTABLE: [Sortable; 4] = [
    ("size", "Size", |totals| totals.bytes, size),
    ("records", "Records/s", |totals| totals.rates.records_in, |_, totals| rounded(totals.rates.records_in)),
    ("in", "In/s", |totals| totals.rates.bytes_in, |_, totals| bytes(totals.rates.bytes_in)),
    ("out", "Out/s", |totals| totals.rates.bytes_out, |_, totals| bytes(totals.rates.bytes_out)),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Choice {
    /// `replicas` for the map of replicas.
    view: String,
    sort: String,
}

pub(crate) async fn list(
    State(admin): State<Admin>,
    caller: Caller,
    Query(paging): Query<Paging>,
    Query(Choice { view, sort }): Query<Choice>,
) -> PageResult {
    let map = ReplicaMap::of(&admin).await?;
    let seen = map.image.topics().filter(|topic| caller.sees_topic(&topic.name));
    let mut all: Vec<&Topic> = seen.filter(|topic| paging.matches(&topic.name)).map(|topic| &**topic).collect();
    all.sort_by_key(|topic| topic.is_internal());
    let is_map = view == "replicas";
    let table = async {
        match () {
            () if all.is_empty() => nothing("No topic matches."),
            () if is_map => replicas(&map, &all, &paging),
            () => traffic(&caller, &map, all, &paging, &sort).await,
        }
    };
    let (table, mut moving, no_quorum) =
        tokio::join!(table, views::reassignments::list(&admin, &map.image), no_quorum(&admin));
    moving.retain(|one| caller.sees_topic(&one.topic));
    let tab = |name: &str, view: &str, is_current: bool| {
        let address = query(&[("view", view), ("q", paging.search_text())]);
        html! { a href=(address) aria-current=[is_current.then_some("true")] { (name) } }
    };
    let live = html! {
        (no_quorum)
        (reassignments::table(&moving))
        section.card #topics {
            div.toolbar {
                div.tabs { (tab("Traffic", "", !is_map)) (tab("Replicas", "replicas", is_map)) }
                @if is_map { (legend()) }
            }
            (table)
        }
    };
    let head = html! {
        h1 { "Topics" }
        div.actions {
            (paging.search("Find a topic", &[("view", &view), ("sort", &sort)]))
            (actions::create_topic::button(&caller))
        }
    };
    Ok(Page { section: Section::Topics, title: "Topics".into(), head, live })
}

async fn traffic(caller: &Caller, map: &ReplicaMap, mut all: Vec<&Topic>, paging: &Paging, sort: &str) -> Markup {
    let (brokers, end) = (map.brokers_up(), views::topics::end_slot());
    let activity = views::topics::activity(&caller.admin, &brokers, None, end - RATE_SLOTS).await;
    let order = SORTABLE.iter().find(|(key, ..)| *key == sort);
    if let Some((_, _, figure, _)) = order {
        all.sort_by_cached_key(|topic| Reverse(figure(&activity.totals(topic.id, end))));
    }
    let (topics, links) = paging.cut(&all, "topic", &[("sort", sort)]);
    let answering = Vec::from_iter(brokers.iter().copied().filter(|node| !activity.silent.contains(node)));
    let clients = TopicClients::of(caller, &map.image, &answering, topics).await;
    let address = |key| query(&[("sort", key), ("q", paging.search_text())]);
    let mut table = Table::of("Topics", topics.iter().copied())
        .long("Topic", name)
        .sorted_at(address(""), order.is_none().then_some("ascending"))
        .long("Health", |topic| map.health(topic, &topic.partitions))
        .number("Partitions", |topic| count(topic.partitions.len()))
        .number("Replicas", Topic::replication_factor);
    for (key, heading, _, format) in SORTABLE {
        let cell = |topic: &Topic| faint_if_zero(format(topic, &activity.totals(topic.id, end)));
        table = table.number(heading, cell).sorted_at(address(key), (key == sort).then_some("descending"));
    }
    if clients.shows_producers() {
        let producers = |topic| clients.producers(topic).map_or(0, |producers| producers.len());
        table = table.number("Producers", |topic| faint_if_zero(count(producers(topic))));
    }
    let table = table.number("Groups", |topic| faint_if_zero(clients.count_groups(topic)));
    html! { (silent(activity.silent.iter().chain(clients.silent()))) (clients.missing_groups()) (table) (links) }
}

fn faint_if_zero(figure: String) -> Markup {
    html! { span.quiet[matches!(&*figure, "0" | "0 B")] { (figure) } }
}

/// The size of one copy of a topic. It ends in `+` if some of its leaders have not been counted.
pub(super) fn size(topic: &Topic, totals: &Totals) -> String {
    match totals.partitions {
        0 => bytes(-1),
        counted if counted < topic.partitions.len() => bytes(totals.bytes) + "+",
        _ => bytes(totals.bytes),
    }
}

fn name(topic: &Topic) -> Markup {
    let remote_bytes = remote_bytes(topic);
    html! {
        (topic_link(&topic.name))
        @if topic.is_internal() { span.quiet { " internal" } }
        @if remote_bytes > 0 { span.quiet { " " (bytes(remote_bytes)) " in the bucket" } }
    }
}

fn replicas(map: &ReplicaMap, all: &[&Topic], paging: &Paging) -> Markup {
    let (topics, links) = paging.cut(all, "topic", &[("view", "replicas")]);
    let mut table = Table::of("Replicas", topics.iter().copied())
        .long("Topic", name)
        .long("Health", |topic| map.health(topic, &topic.partitions));
    for node in map.brokers() {
        let heading = format!("Node {node}{}", if map.is_up(node) { "" } else { ", down" });
        table = table.long(&heading, |topic| tiles(map, topic, node));
    }
    html! { div.map { (table) } (links) }
}

/// Draws one broker's replicas of a topic. A partition has the same position in each broker's column.
fn tiles(map: &ReplicaMap, topic: &Topic, node: NodeId) -> Markup {
    html! {
        div.tiles {
            @for (id, partition) in topic.partitions().take(TILES_AT_MOST) {
                @match map.role(partition, node) {
                    Some(part) => (part.tile(&format!("Partition {}: {}", id.index, part.name()))),
                    None => i.tile {},
                }
            }
            @if topic.partitions.len() > TILES_AT_MOST {
                span.quiet { "+" (count(topic.partitions.len() - TILES_AT_MOST)) }
            }
        }
    }
}
