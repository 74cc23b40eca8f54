//! `/groups` and `/group?id=`: members, lag and its health. An id may be any text, so it is never part of a path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use futures_util::future::join_all;
use maud::{Markup, html};
use raftsman_ids::{NodeId, Timestamp};
use raftsman_peer::broker::RecentTraffic;
use raftsman_rpc::admin::{Group, GroupSummary, LagHealth, PartitionLag};
use serde::Deserialize;

use super::chart::{Series, sparkline, stacked};
use super::frame::{Page, PageResult, Section, Tone, badge, missing, no_quorum, nothing, scrolling, stat, topic_link};
use super::paging::Paging;
use super::table::Table;
use super::{Query, actions, query};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::figures::{ago, count, counted, rounded, span, visible};
use crate::lag::{LagHistory, RecentLag};
use crate::views;

const MEMBERS_AT_MOST: usize = 200;

#[derive(Deserialize)]
pub(crate) struct GroupQuery {
    pub(crate) id: String,
}

/// Lists the groups, the unhealthy ones first.
pub(crate) async fn list(State(admin): State<Admin>, caller: Caller, Query(paging): Query<Paging>) -> PageResult {
    let mut listed = views::groups::list(&admin).await?;
    listed.groups.retain(|group| paging.matches(&group.id) && caller.lists_group(&group.id));
    listed.groups.sort_by_key(|group| Reverse(if group.dead_letters_stuck { Tone::Bad } else { tone(group.health()) }));
    let (groups, links) = paging.cut(&listed.groups, "group", &[]);
    let groups = &mut groups.to_vec();
    let partial = caller.hide_lag_of(groups).await;
    let whole = groups.iter().filter(|group| !partial.contains(&group.id));
    let histories = histories(&admin, whole.map(|group| (&*group.id, group.coordinator)).collect()).await;
    let no_quorum = no_quorum(&admin).await;
    let live = html! {
        (no_quorum)
        (missing("groups", &listed.warnings))
        section.card {
            @if groups.is_empty() { (nothing("There is no such group yet.")) } @else {
                (summaries(groups, &histories))
            }
            (links)
        }
    };
    let head = html! { h1 { "Groups" } (paging.search("Find a group", &[])) };
    Ok(Page { section: Section::Groups, title: "Groups".into(), head, live })
}

pub(crate) async fn show(
    State(admin): State<Admin>,
    caller: Caller,
    Query(GroupQuery { id }): Query<GroupQuery>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let mut group = views::groups::describe(&admin, &id).await?;
    // The history is of the group's whole lag.
    let sees_all = group.partitions.iter().all(|partition| caller.sees_topic(&partition.topic));
    caller.hide_topics_of(&mut group);
    let history = histories(&admin, vec![(&id, group.coordinator)]).await;
    let (partitions, links) = paging.cut(&group.partitions, "partition", &[("id", &id)]);
    let no_quorum = no_quorum(&admin).await;
    let is_shared = group.group_protocol == Group::SHARE;
    let live = html! {
        (no_quorum)
        @if !group.dead_letter_problem.is_empty() {
            section.banner.(if group.dead_letters > 0 { Tone::Bad } else { Tone::Warning }) {
                h2 { "Dead letters cannot be copied" }
                p { "A record that is given up stays in flight and holds its partition back, because " (group.dead_letter_problem) "." }
            }
        }
        dl.card.stats {
            (stat("Health", health(group.health())))
            (stat("Lag", total(group.total_lag, group.uncommitted_partitions, group.uncounted_partitions)))
            (stat("Catches up in", catch_up(group.catch_up_ms)))
            @if is_shared { (stat("Dead letters waiting", count(group.dead_letters))) }
            (stat("State", &group.state))
            (stat("Members", count(group.members.len())))
            (stat("Coordinator", format!("Node {}", group.coordinator)))
        }
        @if sees_all { (stacked("Lag, in records", &[series(history.get(&*id), group.health())], rounded)) }
        section.card #partitions {
            h2 { "Partitions" }
            (scrolling("Partitions", html! {
                table {
                    thead {
                        tr {
                            th { "Topic" }
                            th.number { "Partition" }
                            th.number { @if is_shared { "Start" } @else { "Committed" } }
                            th.number { "End" }
                            th.number { "Lag" }
                            @if is_shared {
                                th.number { "Oldest unfinished" } th { "Health" }
                                th.number { "Dead letters" } th.number { "Members" }
                            } @else {
                                th.number { "Oldest unread" } th { "Health" } th { "Member" }
                            }
                        }
                    }
                    tbody { @for one in partitions { (partition(one, is_shared)) } }
                }
            }))
            (links)
        }
        (members(&group))
    };
    let head = html! {
        h1 { a href="/groups" { "Groups" } (visible(&id)) }
        @if is_shared { (badge(Tone::Plain, "share group")) }
        div.actions { (actions::reset_offsets::button(&caller, &group)) }
    };
    Ok(Page { section: Section::Groups, title: visible(&id), head, live })
}

pub(super) fn address(id: &str) -> String {
    format!("/group{}", query(&[("id", id)]))
}

pub(super) fn link(id: &str) -> Markup {
    html! { a.name href=(address(id)) { (visible(id)) } }
}

/// Fetches the lag history of groups, each given as its id and coordinator.
async fn histories<'a>(admin: &Admin, groups: Vec<(&'a str, i32)>) -> BTreeMap<&'a str, LagHistory> {
    let coordinators: BTreeSet<i32> = groups.iter().map(|(_, coordinator)| *coordinator).collect();
    let asked = coordinators.into_iter().map(async |node| {
        let ids: Vec<&str> = groups.iter().filter(|(_, coordinator)| *coordinator == node).map(|(id, _)| *id).collect();
        let answer = admin.call_broker(NodeId(node), RecentLag(ids.iter().map(|id| id.to_string()).collect())).await;
        ids.into_iter().zip(answer.unwrap_or_default())
    });
    join_all(asked).await.into_iter().flatten().collect()
}

fn series(history: Option<&LagHistory>, health: LagHealth) -> Series {
    let (history, now) = (history.map_or(&[][..], Vec::as_slice), RecentTraffic::slot_at(Timestamp::now()));
    let standing_in = |slot| history.iter().rfind(|(at, _)| RecentTraffic::slot_at(*at) <= slot);
    let values = (now + 1 - RecentTraffic::SLOTS as i64..=now).filter_map(standing_in);
    Series {
        colour: usize::from(tone(health) >= Tone::Warning) * 3,
        values: values.map(|(_, lag)| lag.unsigned_abs()).collect(),
    }
}

fn summaries<'a>(groups: &'a [GroupSummary], histories: &BTreeMap<&str, LagHistory>) -> Table<&'a GroupSummary> {
    Table::of("Groups", groups)
        .long("Group", |group| link(&group.id))
        .short("Health", |group| {
            html! {
                (health(group.health()))
                @if group.dead_letters_stuck { " " (badge(Tone::Bad, "dead letters stuck")) }
            }
        })
        .number("Lag", |group| total(group.total_lag, group.uncommitted_partitions, group.uncounted_partitions))
        .short("Trend", |group| sparkline(series(histories.get(&*group.id), group.health())))
        .number("Catches up in", |group| catch_up(group.catch_up_ms))
        .short("State", |group| &group.state)
        .number("Members", |group| count(group.member_count))
        .short("Type", |group| &group.group_protocol)
        .number("Coordinator", |group| format!("Node {}", group.coordinator))
}

fn partition(lag: &PartitionLag, is_shared: bool) -> Markup {
    let offset = if is_shared { lag.committed_offset } else { lag.log_end_offset - lag.lag };
    let first_unread = format!("/topics/{}/records?partition={}&offset={offset}", lag.topic, lag.partition);
    html! {
        tr {
            td { (topic_link(&lag.topic)) }
            td.number { (lag.partition) }
            td.number { (count(lag.committed_offset)) }
            td.number { (count(lag.log_end_offset)) }
            td.number { (count(lag.lag)) }
            td.number {
                @if lag.oldest_unread_age_ms < 0 { (span(-1)) } @else {
                    a href=(first_unread) { (span(lag.oldest_unread_age_ms)) }
                }
            }
            td { (health(lag.health())) }
            @if is_shared {
                td.number { (count(lag.dead_letters)) }
                td.number { (count(lag.member_ids.len())) }
            } @else {
                td { code.quiet.clipped title=(visible(&lag.member_id)) { (visible(&lag.member_id)) } }
            }
        }
    }
}

fn members(group: &Group) -> Markup {
    let assigned = |id: &String| group.partitions.iter().filter(|partition| partition.member_ids.contains(id)).count();
    html! {
        section.card #members {
            h2 { "Members" }
            @if group.members.is_empty() { (nothing("The group has no members.")) } @else {
                (scrolling("Members", html! {
                    table {
                        thead {
                            tr {
                                th { "Member" } th { "Client" } th { "Instance" } th { "Host" } th.number { "Partitions" }
                            }
                        }
                        tbody {
                            @for member in group.members.iter().take(MEMBERS_AT_MOST) {
                                tr {
                                    td { code.text { (visible(&member.id)) } }
                                    td { span.text { (visible(&member.client_id)) } }
                                    td { span.text { (visible(&member.instance_id)) } }
                                    td { (member.host) }
                                    td.number { (count(assigned(&member.id))) }
                                }
                            }
                        }
                    }
                }))
            }
            footer {
                span {
                    (counted(group.members.len(), "member")) " in generation " (group.generation) ". "
                    @if let Some(last) = &group.last_rebalance {
                        "It last rebalanced " (ago(Timestamp(last.timestamp_ms))) ", because " (last.reason) "."
                    }
                }
            }
        }
    }
}

/// A total lag, with what it assumes or leaves out.
pub(super) fn total(lag: i64, uncommitted: i32, uncounted: i32) -> Markup {
    html! {
        (count(lag))
        @if uncounted > 0 { "+ " span.quiet { "(" (count(uncounted)) " not counted)" } }
        @if uncommitted > 0 { " " span.quiet { "(" (count(uncommitted)) " with no commit)" } }
    }
}

fn catch_up(millis: i64) -> String {
    if millis == 0 { "caught up".into() } else { span(millis) }
}

pub(super) fn health(health: LagHealth) -> Markup {
    badge(tone(health), health.word().replace('-', " "))
}

pub(super) fn tone(health: LagHealth) -> Tone {
    match health {
        LagHealth::Unspecified => Tone::Plain,
        LagHealth::Ok => Tone::Good,
        LagHealth::Rewound => Tone::Notice,
        LagHealth::FallingBehind | LagHealth::Stopped => Tone::Warning,
        LagHealth::Stalled => Tone::Bad,
    }
}
