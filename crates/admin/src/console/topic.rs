//! `/topics/{name}`: one topic's traffic, its producers and groups, its partitions replica by replica, and its configs.

use std::slice;

use axum::extract::{Path, State};
use maud::{Markup, html};
use raftsman_ids::PartitionId;
use raftsman_metadata::Topic;
use raftsman_metadata::acl::AclOperation;
use raftsman_metadata::settings::{CLEANUP_POLICY, Layers, RETENTION_BYTES, RETENTION_MS};
use raftsman_peer::broker::{MeasureTopics, ReplicaReports};
use raftsman_security::Resource;

use super::frame::{Page, PageResult, Section, Tone, no_quorum, scrolling, silent, stat};
use super::paging::Paging;
use super::replicas::ReplicaMap;
use super::topic_clients::TopicClients;
use super::topics::size;
use super::{Query, actions, configs, reassignments, throughput};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::figures::{bytes, count, counted};
use crate::lookup::topic_named;
use crate::views;
use crate::views::bucket::{is_tiered, remote_bytes, remote_log};
use crate::views::config_values::in_words;

pub(crate) async fn show(
    State(admin): State<Admin>,
    caller: Caller,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let map = ReplicaMap::of(&admin).await?;
    let topic = topic_named(&map.image, &name)?;
    let all: Vec<PartitionId> = topic.partitions().map(|(id, _)| id).collect();
    let (ids, links) = paging.cut(&all, "partition", &[]);
    let (brokers, topics, end) = (map.brokers_up(), [&**topic], views::topics::end_slot());
    let slots = end - MeasureTopics::SLOTS as i64..end;
    let (reports, activity, clients, mut moving, no_quorum) = tokio::join!(
        admin.replica_reports(&map.image, ids.to_vec()),
        views::topics::activity(&admin, &brokers, Some(topic.id), slots.start),
        TopicClients::of(&caller, &map.image, &brokers, &topics),
        views::reassignments::list(&admin, &map.image),
        no_quorum(&admin)
    );
    moving.retain(|one| one.topic == name);
    let [sees_configs, reads] = [AclOperation::DescribeConfigs, AclOperation::Read]
        .map(|operation| caller.may(operation, Resource::Topic(&name)));
    let is_tiered = is_tiered(&admin, topic);
    let live = html! {
        (no_quorum)
        (silent(activity.silent.iter().chain(clients.silent())))
        @if let Some(backup) = &topic.restoring_from { (restoring(backup)) }
        dl.card.stats {
            (stat("Health", map.health(topic, &topic.partitions)))
            (stat("Size", size(topic, &activity.totals(topic.id, end))))
            (stat("Partitions", count(all.len())))
            (stat("Replicas", topic.replication_factor()))
            (stat("Minimum in sync", topic.min_insync_replicas))
            @if is_tiered { (stat("In the bucket", bytes(remote_bytes(topic)))) }
            @if sees_configs { (stat("Keeps", kept(views::configs::own_layers(&admin, &map.image).topic(&topic.configs)))) }
        }
        (throughput::of_topic(activity.of(topic.id), slots))
        (clients.cards(topic))
        (reassignments::table(&moving))
        section.card #partitions {
            h2 { "Partitions" }
            (scrolling("Partitions", html! {
                table {
                    thead {
                        tr {
                            th { "Partition" }
                            th { "Health" }
                            th.number { "Epoch" }
                            th.number { "Start" }
                            th.number { "End" }
                            @if is_tiered {
                                th.number { "Local start" }
                                th.number { "Tiered end" }
                                th.number { "Remote size" }
                            }
                            th.number { @if is_tiered { "Local size" } @else { "Size" } }
                            (map.broker_headings())
                            @if reads { th { span.unseen { "Links" } } }
                        }
                    }
                    tbody { @for id in ids { (row(&map, topic, *id, &reports, is_tiered, reads)) } }
                }
            }))
            (links)
        }
        @if sees_configs { (configs::card(views::configs::of_topic(&admin, &map.image, topic))) }
    };
    let head = html! {
        h1 { a href="/topics" { "Topics" } (name) }
        div.actions {
            @if reads { a.button.primary href={ "/topics/" (name) "/records" } { "Browse records" } }
            (actions::write_record::button(&caller, &map.image, topic))
            (actions::configure_topic::button(&caller, &name))
            (actions::delete_topic::button(&caller, topic))
        }
    };
    Ok(Page { section: Section::Topics, title: name.clone(), head, live })
}

/// The heading of a page below a topic's own.
pub(super) fn heading(topic: &str, page: &str) -> Markup {
    html! { h1 { a href="/topics" { "Topics" } a href={ "/topics/" (topic) } { (topic) } (page) } }
}

/// What a topic's cleanup leaves, in a few words.
fn kept(layers: Layers<'_>) -> String {
    let limit = |key, setting| layers.limit(setting).map(|limit| in_words(key, &limit.to_string()));
    let limits = [
        limit("retention.ms", RETENTION_MS),
        limit("retention.bytes", RETENTION_BYTES).map(|size| size + " a partition"),
    ];
    let limits = limits.into_iter().flatten().filter(|_| layers.lists(CLEANUP_POLICY, "delete"));
    let compacted = layers.lists(CLEANUP_POLICY, "compact").then(|| "each key's latest".to_owned());
    let rules = Vec::from_iter(compacted.into_iter().chain(limits));
    if rules.is_empty() { "everything".into() } else { rules.join(", ") }
}

fn restoring(backup: &str) -> Markup {
    html! {
        section.banner.(Tone::Bad) {
            h2 { "Not fully restored" }
            p {
                "Clients can neither read nor write this topic until it has all of backup " code { (backup) } ". If "
                code { "raftsman backup restore" } " has stopped, the same command resumes it."
            }
        }
    }
}

fn row(
    map: &ReplicaMap,
    topic: &Topic,
    id: PartitionId,
    reports: &ReplicaReports,
    is_tiered: bool,
    reads: bool,
) -> Markup {
    let partition = &topic.partitions[id.index as usize];
    let led = partition.leader.and_then(|leader| reports.get(&(id, leader)));
    let behind = |node| led.zip(reports.get(&(id, node))).map_or(0, |(led, own)| led.high_watermark - own.end);
    html! {
        tr {
            td { (id.index) }
            td { (map.health(topic, slice::from_ref(partition))) }
            td.number { (partition.leader_epoch.0) }
            td.number { (count(led.map_or(-1, |led| led.start.0))) }
            td.number { (count(led.map_or(-1, |led| led.high_watermark.0))) }
            @if is_tiered {
                td.number { (count(led.map_or(-1, |led| led.local_start.0))) }
                td.number { (count(remote_log(partition).map_or(-1, |remote| remote.end.0))) }
                td.number { (bytes(remote_log(partition).map_or(0, |remote| remote.bytes))) }
            }
            td.number { (bytes(led.map_or(-1, |led| led.size_bytes.cast_signed()))) }
            @for node in map.brokers() {
                td.replica {
                    @if let Some(part) = map.role(partition, node) {
                        (part.tile(part.name())) (part.name())
                        @if !partition.isr.contains(&node) && behind(node) > 0 {
                            span.quiet { " " (counted(behind(node), "record")) " behind" }
                        }
                    }
                }
            }
            @if reads {
                td.number.links {
                    a href={ "/topics/" (&*topic.name) "/records?partition=" (id.index) } { "Records" }
                    a href={ "/topics/" (&*topic.name) "/producers?partition=" (id.index) } { "Producer ids" }
                }
            }
        }
    }
}
