//! `/topics`: every topic's size and traffic, or its partitions over the brokers.

use std::cmp::Reverse;

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::Topic;
use serde::Deserialize;

use super::figures::{bytes, count, rounded};
use super::frame::{Page, PageResult, Section, no_quorum, nothing, scrolling, silent, topic_link};
use super::paging::Paging;
use super::replicas::{ReplicaMap, legend};
use super::topic_clients::TopicClients;
use super::{Query, actions, query, reassignments};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::views;
use crate::views::bucket::remote_bytes;
use crate::views::topics::{RATE_SLOTS, Totals};

/// The most partitions that are drawn for one topic in the list. The topic's own page has the rest.
const TILES_AT_MOST: usize = 64;

/// The columns that the list can be sorted by, the greatest first: each one's name in the query, heading and figure.
type Column = (&'static str, &'static str, fn(&Totals) -> u64);
const SORTABLE: [Column; 4] = [
    ("size", "Size", |totals| totals.bytes),
    ("records", "Records/s", |totals| totals.rates.records_in),
    ("in", "In/s", |totals| totals.rates.bytes_in),
    ("out", "Out/s", |totals| totals.rates.bytes_out),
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
    if let Some((.., figure)) = order {
        all.sort_by_cached_key(|topic| Reverse(figure(&activity.totals(topic.id, end))));
    }
    let (topics, links) = paging.cut(&all, "topic", &[("sort", sort)]);
    let answering = Vec::from_iter(brokers.iter().copied().filter(|node| !activity.silent.contains(node)));
    let clients = TopicClients::of(caller, &answering, topics).await;
    let heading =
        |key: &str, name: &str| html! { a href=(query(&[("sort", key), ("q", paging.search_text())])) { (name) } };
    let row = |topic: &Topic| {
        let totals = activity.totals(topic.id, end);
        html! {
            tr {
                td { (name(topic)) }
                td { (map.health(topic, &topic.partitions)) }
                td.number { (count(topic.partitions.len())) span.quiet { " × " (topic.replication_factor()) } }
                td.number { (size(topic, &totals)) }
                (figure(totals.rates.records_in, rounded))
                (figure(totals.rates.bytes_in, bytes))
                (figure(totals.rates.bytes_out, bytes))
                @if let Some(producers) = clients.producers(topic) { (figure(producers.len() as u64, count)) }
                (figure(clients.groups(topic).len() as u64, count))
            }
        }
    };
    html! {
        (silent(activity.silent.iter().chain(clients.silent())))
        (scrolling("Topics", html! {
            table {
                thead {
                    tr {
                        th aria-sort=[order.is_none().then_some("ascending")] { (heading("", "Topic")) }
                        th { "Health" }
                        th.number { "Partitions × replicas" }
                        @for (key, name, _) in SORTABLE {
                            th.number aria-sort=[(key == sort).then_some("descending")] { (heading(key, name)) }
                        }
                        @if clients.shows_producers() { th.number { "Producers" } }
                        th.number { "Groups" }
                    }
                }
                tbody { @for topic in topics { (row(topic)) } }
            }
        }))
        (links)
    }
}

/// A cell whose zero stays in the background.
fn figure(value: u64, format: fn(u64) -> String) -> Markup {
    html! { td.number.quiet[value == 0] { (format(value)) } }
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
    html! {
        (scrolling("Replicas", html! {
            table.map {
                thead { tr { th { "Topic" } th { "Health" } (map.broker_headings()) } }
                tbody {
                    @for topic in topics {
                        tr {
                            td { (name(topic)) }
                            td { (map.health(topic, &topic.partitions)) }
                            @for node in map.brokers() { td { (tiles(map, topic, node)) } }
                        }
                    }
                }
            }
        }))
        (links)
    }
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
