//! What only share groups show. Their members share partitions, so each of the two has a table of its own.

use std::collections::BTreeMap;

use raftsman_rpc::admin::{Group, GroupMember, GroupSummary, PartitionLag};

use crate::output::{or_else, span_or, table};

const HEADER: [&str; 11] = [
    "GROUP",
    "TOPIC",
    "PARTITION",
    "START-OFFSET",
    "LOG-END-OFFSET",
    "LAG",
    "DEAD-LETTERS",
    "MEMBERS",
    "OLDEST-UNFINISHED",
    "HEALTH",
    "CATCH-UP",
];

pub(super) fn tables(group: &Group) -> String {
    let row = |one: &PartitionLag| {
        [
            group.id.clone(),
            one.topic.clone(),
            one.partition.to_string(),
            or_else(one.committed_offset, ""),
            or_else(one.log_end_offset, ""),
            or_else(one.lag, ""),
            one.dead_letters.to_string(),
            one.member_ids.len().to_string(),
            span_or(one.oldest_unread_age_ms, ""),
            one.health().word().into(),
            span_or(one.catch_up_ms, ""),
        ]
    };
    let partitions = table(HEADER, group.partitions.iter().map(row));
    if group.members.is_empty() { partitions } else { partitions + "\n\n" + &members(group) }
}

/// The members, with their assignments as `kafka-share-groups` writes them: `jobs:0,1;mail:0`.
fn members(group: &Group) -> String {
    let mut assigned = BTreeMap::<&str, BTreeMap<&str, Vec<String>>>::new();
    for one in &group.partitions {
        for member in &one.member_ids {
            assigned.entry(member).or_default().entry(&one.topic).or_default().push(one.partition.to_string());
        }
    }
    let row = |member: &GroupMember| {
        let topics = assigned.get(&*member.id).into_iter().flatten();
        let topics = Vec::from_iter(topics.map(|(topic, indexes)| format!("{topic}:{}", indexes.join(","))));
        [member.id.clone(), member.host.clone(), member.client_id.clone(), topics.join(";")]
    };
    table(["CONSUMER-ID", "HOST", "CLIENT-ID", "ASSIGNMENT"], group.members.iter().map(row))
}

/// The lines about a group's dead-letter topic, each after a line break.
pub(super) fn dead_letter_lines(group: &Group) -> String {
    let lines = [("DeadLetterTopic", &group.dead_letter_topic), ("DeadLetterProblem", &group.dead_letter_problem)];
    lines.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("\n{label}: {text}")).collect()
}

/// A group's cell in the list's column of dead letters.
pub(super) fn dead_letters(group: &GroupSummary) -> String {
    match &*group.group_protocol {
        Group::SHARE if group.dead_letters_stuck => format!("{} (stuck)", group.dead_letters),
        Group::SHARE if group.total_lag >= 0 => group.dead_letters.to_string(),
        _ => String::new(),
    }
}
