//! Groups as people read them. `kafka-consumer-groups` sets the shape, and what it lacks goes on the right or below.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::Timestamp;
use raftsman_rpc::admin::{Group, GroupMember, GroupSummary, ListGroupsResponse, PartitionLag};

use super::share_text;
use crate::output::{counted, or_else, span, span_or, table};

const HEADER: [&str; 12] = [
    "GROUP",
    "TOPIC",
    "PARTITION",
    "CURRENT-OFFSET",
    "LOG-END-OFFSET",
    "LAG",
    "CONSUMER-ID",
    "HOST",
    "CLIENT-ID",
    "OLDEST-UNREAD",
    "HEALTH",
    "CATCH-UP",
];

pub(super) fn list(listed: &ListGroupsResponse) -> String {
    let row = |group: &GroupSummary| {
        let GroupSummary { id, state, protocol_type, coordinator, group_protocol, .. } = group.clone();
        let (lag, health) = (total(group.total_lag, group.uncounted_partitions), group.health().word().into());
        [id, state, protocol_type, coordinator.to_string(), group_protocol, lag, health, span_or(group.catch_up_ms, "")]
    };
    let header = ["GROUP", "STATE", "TYPE", "COORDINATOR", "PROTOCOL", "LAG", "HEALTH", "CATCH-UP"];
    if listed.groups.iter().all(|group| group.group_protocol != Group::SHARE) {
        return table(header, listed.groups.iter().map(row));
    }
    let rows = listed.groups.iter().map(|group| extended(row(group), share_text::dead_letters(group)));
    table(extended(header, "DEAD-LETTERS"), rows)
}

fn extended<T: Clone>(row: [T; 8], last: T) -> [T; 9] {
    std::array::from_fn(|index| row.get(index).unwrap_or(&last).clone())
}

pub(super) fn list_with_warnings(listed: &ListGroupsResponse) -> String {
    listed.warnings.iter().fold(list(listed), |text, warning| text + "\nwarning: " + warning)
}

pub(super) fn describe(group: &Group, now: Timestamp) -> String {
    let (tables, dead_letters) = match &*group.group_protocol {
        Group::SHARE => (share_text::tables(group), share_text::dead_letter_lines(group)),
        _ => (assignments(group), String::new()),
    };
    let last_rebalance = group.last_rebalance.as_ref().map_or("none seen by this coordinator".into(), |last| {
        format!("{} ago, {}", span(now.since(Timestamp(last.timestamp_ms))), last.reason)
    });
    let strategy = if group.protocol.is_empty() {
        String::new()
    } else {
        format!("  Strategy: {}", group.protocol.escape_debug())
    };
    let marks = [("Uncommitted", group.uncommitted_partitions), ("Uncounted", group.uncounted_partitions)];
    let marks = marks.into_iter().filter(|(_, count)| *count > 0);
    let marks: String = marks.map(|(label, count)| format!("  {label}: {}", counted(count, "partition"))).collect();
    format!(
        "{tables}\n\nTotalLag: {}  Members: {}  Health: {}  CatchUp: {}{marks}\nState: {}  Coordinator: {}  Protocol: {}\n\
         Generation: {}{strategy}\nLastRebalance: {last_rebalance}{dead_letters}",
        total(group.total_lag, group.uncounted_partitions),
        group.members.len(),
        group.health().word(),
        span_or(group.catch_up_ms, "-"),
        group.state,
        group.coordinator,
        group.group_protocol,
        group.generation,
    )
}

fn assignments(group: &Group) -> String {
    let members: BTreeMap<&str, &GroupMember> = group.members.iter().map(|member| (&*member.id, member)).collect();
    let assigned = group.partitions.iter().map(|lag| row(group, Some(lag), members.get(&*lag.member_id).copied()));
    let busy: BTreeSet<&str> = group.partitions.iter().map(|lag| &*lag.member_id).collect();
    let idle =
        members.values().filter(|member| !busy.contains(&*member.id)).map(|member| row(group, None, Some(member)));
    table(HEADER, assigned.chain(idle))
}

fn row(group: &Group, lag: Option<&PartitionLag>, member: Option<&GroupMember>) -> [String; 12] {
    let number = |of: fn(&PartitionLag) -> i64| or_else(lag.map_or(-1, of), "");
    let GroupMember { id, host, client_id, .. } = member.cloned().unwrap_or_default();
    [
        group.id.clone(),
        lag.map(|lag| lag.topic.clone()).unwrap_or_default(),
        number(|lag| lag.partition.into()),
        number(|lag| lag.committed_offset),
        number(|lag| lag.log_end_offset),
        number(|lag| lag.lag),
        id,
        host,
        client_id,
        span_or(lag.map_or(-1, |lag| lag.oldest_unread_age_ms), ""),
        lag.map_or("", |lag| lag.health().word()).into(),
        span_or(lag.map_or(-1, |lag| lag.catch_up_ms), ""),
    ]
}

/// A total lag: `12`, or `12+` if some partitions are not counted.
fn total(lag: i64, uncounted: i32) -> String {
    or_else(lag, "") + if uncounted > 0 { "+" } else { "" }
}

#[cfg(test)]
mod tests {
    use raftsman_rpc::admin::{GroupRebalance, LagHealth};

    use super::*;

    #[test]
    fn a_description_has_kafkas_columns_and_a_row_for_an_idle_member() {
        let member =
            |id: &str| GroupMember { id: id.into(), host: "/h".into(), client_id: "a\nb".into(), ..Default::default() };
        let read = PartitionLag {
            topic: "t".into(),
            partition: 0,
            committed_offset: 2,
            log_end_offset: 4,
            lag: 2,
            oldest_unread_age_ms: 61_000,
            member_id: "m1".into(),
            health: LagHealth::Ok.into(),
            catch_up_ms: 3000,
            ..Default::default()
        };
        let unread = PartitionLag {
            partition: 1,
            committed_offset: -1,
            lag: -1,
            oldest_unread_age_ms: -1,
            member_id: String::new(),
            health: LagHealth::Unspecified.into(),
            catch_up_ms: -1,
            ..read.clone()
        };
        let group = Group {
            id: "g".into(),
            state: "Stable".into(),
            protocol: "range".into(),
            group_protocol: "classic".into(),
            members: vec![member("m1"), member("m2")],
            partitions: vec![read, unread],
            total_lag: 2,
            uncounted_partitions: 1,
            health: LagHealth::Ok.into(),
            catch_up_ms: 3000,
            last_rebalance: Some(GroupRebalance { timestamp_ms: 1000, reason: "member \"m2\" joined".into() }),
            ..Default::default()
        };
        assert_eq!(
            describe(&group, Timestamp(6000)),
            r#"GROUP  TOPIC  PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  CONSUMER-ID  HOST  CLIENT-ID  OLDEST-UNREAD  HEALTH   CATCH-UP
g      t      0          2               4               2    m1           /h    a\nb       1m01s          ok       3s
g      t      1          -               4               -    -            -     -          -              unknown  -
g      -      -          -               -               -    m2           /h    a\nb       -              -        -

TotalLag: 2+  Members: 2  Health: ok  CatchUp: 3s  Uncounted: 1 partition
State: Stable  Coordinator: 0  Protocol: classic
Generation: 0  Strategy: range
LastRebalance: 5s ago, member "m2" joined"#
        );
    }
}
