//! `/topics/{name}`: one topic's partitions, replica by replica, and its configs.

use std::slice;

use axum::extract::{Path, State};
use maud::{Markup, html};
use raftsman_ids::PartitionId;
use raftsman_metadata::Topic;
use raftsman_metadata::acl::AclOperation;
use raftsman_peer::broker::ReplicaReports;
use raftsman_rpc::admin::{ConfigEntry, ConfigSource};
use raftsman_security::Resource;

use super::figures::{bytes, count, counted};
use super::frame::{Page, PageResult, Section, Tone, badge, no_quorum, scrolling, stat};
use super::paging::Paging;
use super::replicas::ReplicaMap;
use super::{Query, reassignments};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::lookup::topic_named;
use crate::views;
use crate::views::bucket::{is_tiered, remote_bytes, remote_log};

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
    let (reports, mut moving) =
        tokio::join!(admin.replica_reports(&map.image, ids.to_vec()), views::reassignments::list(&admin, &map.image));
    moving.retain(|one| one.topic == name);
    let no_quorum = no_quorum(&admin).await;
    let is_tiered = is_tiered(&admin, topic);
    let live = html! {
        (no_quorum)
        @if let Some(backup) = &topic.restoring_from { (restoring(backup)) }
        dl.card.stats {
            (stat("Health", map.health(topic, &topic.partitions)))
            (stat("Partitions", count(all.len())))
            (stat("Replicas", topic.replication_factor()))
            (stat("Minimum in sync", topic.min_insync_replicas))
            @if is_tiered { (stat("In the bucket", bytes(remote_bytes(topic)))) }
        }
        (reassignments::table(&moving))
        section.card {
            (scrolling("Partitions", html! {
                table {
                    thead {
                        tr {
                            th { "Partition" }
                            th.number { "Epoch" }
                            th.number { "Start" }
                            th.number { "End" }
                            @if is_tiered {
                                th.number { "Local start" }
                                th.number { "Tiered end" }
                                th.number { "Remote size" }
                            }
                            th.number { @if is_tiered { "Local size" } @else { "Size" } }
                            (map.broker_headings()) th { "Health" } th {}
                        }
                    }
                    tbody { @for id in ids { (row(&map, topic, *id, &reports, is_tiered)) } }
                }
            }))
            (links)
        }
        @if caller.may(AclOperation::DescribeConfigs, Resource::Topic(&name)) {
            (configs(views::configs::of_topic(&admin, &map.image, topic)))
        }
    };
    let head = html! {
        h1 { a href="/topics" { "Topics" } (name) } a.button href={ "/topics/" (name) "/records" } { "Browse records" }
    };
    Ok(Page { section: Section::Topics, title: name.clone(), head, live })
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

fn row(map: &ReplicaMap, topic: &Topic, id: PartitionId, reports: &ReplicaReports, is_tiered: bool) -> Markup {
    let partition = &topic.partitions[id.index as usize];
    let led = partition.leader.and_then(|leader| reports.get(&(id, leader)));
    let behind = |node| led.zip(reports.get(&(id, node))).map_or(0, |(led, own)| led.high_watermark - own.end);
    html! {
        tr {
            td { (id.index) }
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
            td { (map.health(topic, slice::from_ref(partition))) }
            td.number { a href={ "/topics/" (&*topic.name) "/records?partition=" (id.index) } { "Records" } }
        }
    }
}

fn configs(mut entries: Vec<ConfigEntry>) -> Markup {
    entries.sort_by_key(|entry| entry.source() == ConfigSource::Default);
    html! {
        section.card {
            h2 { "Configs" }
            dl.configs {
                @for entry in &entries {
                    div {
                        dt { (entry.name) }
                        dd {
                            @match entry.source() {
                                ConfigSource::Topic => (badge(Tone::Notice, "topic")),
                                ConfigSource::Cluster => (badge(Tone::Plain, "cluster")),
                                ConfigSource::Node => (badge(Tone::Plain, "node")),
                                _ => {},
                            }
                            code { (entry.value) }
                        }
                    }
                }
            }
        }
    }
}
