//! `/topics`: every topic's partitions over the brokers.

use axum::extract::State;
use maud::{Markup, html};
use raftsman_ids::NodeId;
use raftsman_metadata::Topic;

use super::figures::{bytes, count};
use super::frame::{Page, PageResult, Section, no_quorum, nothing, scrolling, topic_link};
use super::paging::Paging;
use super::replicas::{ReplicaMap, legend};
use super::{Query, reassignments};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::views;
use crate::views::bucket::remote_bytes;

/// The most partitions that are drawn for one topic in the list. The topic's own page has the rest.
const TILES_AT_MOST: usize = 64;

pub(crate) async fn list(State(admin): State<Admin>, caller: Caller, Query(paging): Query<Paging>) -> PageResult {
    let map = ReplicaMap::of(&admin).await?;
    let mut moving = views::reassignments::list(&admin, &map.image).await;
    moving.retain(|one| caller.sees_topic(&one.topic));
    let seen = map.image.topics().filter(|topic| caller.sees_topic(&topic.name));
    let mut all: Vec<_> = seen.filter(|topic| paging.matches(&topic.name)).collect();
    all.sort_by_key(|topic| topic.is_internal());
    let (topics, links) = paging.cut(&all, "topic", &[]);
    let no_quorum = no_quorum(&admin).await;
    let live = html! {
        (no_quorum)
        (reassignments::table(&moving))
        section.card {
            (legend())
            @if topics.is_empty() { (nothing("No topic matches.")) } @else {
                (scrolling("Topics", html! {
                    table.map {
                        thead {
                            tr {
                                th { "Topic" }
                                th.number { "Partitions" }
                                th.number { "Replicas" }
                                (map.broker_headings()) th { "Health" }
                            }
                        }
                        tbody { @for topic in topics { (row(&map, topic)) } }
                    }
                }))
            }
            (links)
        }
    };
    let head = html! { h1 { "Topics" } (paging.search("Find a topic")) };
    Ok(Page { section: Section::Topics, title: "Topics".into(), head, live })
}

fn row(map: &ReplicaMap, topic: &Topic) -> Markup {
    let remote_bytes = remote_bytes(topic);
    html! {
        tr {
            td {
                (topic_link(&topic.name))
                @if topic.is_internal() { span.quiet { " internal" } }
                @if remote_bytes > 0 { span.quiet { " " (bytes(remote_bytes)) " in the bucket" } }
            }
            td.number { (count(topic.partitions.len())) }
            td.number { (topic.replication_factor()) }
            @for node in map.brokers() { td { (tiles(map, topic, node)) } }
            td { (map.health(topic, &topic.partitions)) }
        }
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
