//! Groups in the API's terms, where -1 stands for what is not known.

use std::collections::BTreeMap;
use std::time::Duration;

use raftsman_coordinator::groups::RebalanceCause;
use raftsman_ids::{NodeId, Timestamp, TopicPartition};
use raftsman_metadata::OFFSETS_TOPIC;
use raftsman_peer::broker::{DeadLetterTopic, GroupListing, MemberReport};
use raftsman_rpc::admin::{
    Group, GroupMember, GroupRebalance, GroupSummary, LagHealth, ListGroupsResponse, PartitionLag,
};
use tonic::Status;

use crate::admin::{Admin, Listing};
use crate::lag::{self, DescribeGroupLag, GroupLag, GroupLagSummary, LagStatus, ListGroupLags, TotalLag};

pub(crate) async fn list(admin: &Admin) -> Result<ListGroupsResponse, Status> {
    let Listing { items, warnings } =
        admin.call_every_coordinator((OFFSETS_TOPIC, "groups"), |_| ListGroupLags).await?;
    let by_id: BTreeMap<_, _> =
        items.into_iter().map(|(group, node)| (group.listing.id.clone(), summary(group, node))).collect();
    Ok(ListGroupsResponse { groups: by_id.into_values().collect(), warnings })
}

pub(crate) async fn describe(admin: &Admin, id: &str) -> Result<Group, Status> {
    let (group_lag, coordinator) = admin.call_group_coordinator(id, || DescribeGroupLag(id.into())).await?;
    Ok(group(group_lag, coordinator))
}

fn group(group_lag: GroupLag, coordinator: NodeId) -> Group {
    let (total, status, now) = (group_lag.total(), group_lag.status(), Timestamp::now());
    let dead_letters = group_lag.dead_letters();
    let GroupLag { report, partitions } = group_lag;
    let mut assigned = BTreeMap::<&TopicPartition, Vec<String>>::new();
    for member in &report.members {
        member.partitions.iter().for_each(|name| assigned.entry(name).or_default().push(member.member_id.clone()));
    }
    let partitions = Vec::from_iter(partitions.into_iter().map(|(name, partition)| PartitionLag {
        member_ids: assigned.remove(&name).unwrap_or_default(),
        ..describe_partition(&name, partition, now)
    }));
    let (dead_letter_topic, problem) =
        report.dead_letter_topic.map(|DeadLetterTopic { name, problem }| (name, problem)).unwrap_or_default();
    let GroupListing { id, state, protocol_type, group_protocol } = report.listing;
    Group {
        id,
        state,
        protocol_type,
        group_protocol,
        coordinator: coordinator.0,
        generation: report.generation,
        protocol: report.protocol,
        members: report.members.into_iter().map(member).collect(),
        total_lag: total.lag,
        uncommitted_partitions: total.uncommitted,
        uncounted_partitions: total.uncounted,
        partitions,
        dead_letters,
        dead_letter_topic,
        dead_letter_problem: problem.unwrap_or_default(),
        last_rebalance: report.last_rebalance.map(|(began, reason)| GroupRebalance { timestamp_ms: began.0, reason }),
        health: health(status).into(),
        catch_up_ms: catch_up_ms(status),
    }
}

/// Removes from a group the topics that fail `is_shown`, and whatever else may name one.
pub(crate) fn hide_topics(group: &mut Group, is_shown: impl Fn(&str) -> bool) {
    group.partitions.retain(|partition| is_shown(&partition.topic));
    let total =
        TotalLag::of(group.partitions.iter().map(|one| ((one.lag >= 0).then_some(one.lag), one.committed_offset >= 0)));
    (group.total_lag, group.uncommitted_partitions, group.uncounted_partitions) =
        (total.lag, total.uncommitted, total.uncounted);
    group.dead_letters = group.partitions.iter().map(|partition| partition.dead_letters).sum();
    if !group.dead_letter_topic.is_empty() && !is_shown(&group.dead_letter_topic) {
        group.dead_letter_topic.clear();
        if !group.dead_letter_problem.is_empty() {
            group.dead_letter_problem = "the topic is missing or not enabled".into();
        }
    }
    if let Some(rebalance) = &mut group.last_rebalance {
        rebalance.reason = RebalanceCause::without_topics(&rebalance.reason).into();
    }
}

fn summary(group: GroupLagSummary, coordinator: NodeId) -> GroupSummary {
    let GroupLagSummary { listing, members, total, status, dead_letters, are_dead_letters_stuck } = group;
    let GroupListing { id, state, protocol_type, group_protocol } = listing;
    GroupSummary {
        id,
        state,
        protocol_type,
        group_protocol,
        coordinator: coordinator.0,
        member_count: members as i32,
        dead_letters,
        dead_letters_stuck: are_dead_letters_stuck,
        total_lag: total.lag,
        uncommitted_partitions: total.uncommitted,
        uncounted_partitions: total.uncounted,
        health: health(status).into(),
        catch_up_ms: catch_up_ms(status),
    }
}

fn describe_partition(name: &TopicPartition, partition: lag::PartitionLag, now: Timestamp) -> PartitionLag {
    PartitionLag {
        topic: name.topic.to_string(),
        partition: name.index,
        committed_offset: partition.committed.map_or(-1, |offset| offset.0),
        log_end_offset: partition.end.map_or(-1, |offset| offset.0),
        lag: partition.lag().unwrap_or(-1),
        oldest_unread_age_ms: millis(partition.oldest_unread_age(now)),
        health: health(partition.status).into(),
        catch_up_ms: catch_up_ms(partition.status),
        member_id: partition.member,
        member_ids: Vec::new(),
        dead_letters: partition.dead_letters,
    }
}

fn member(report: MemberReport) -> GroupMember {
    let MemberReport { member_id: id, instance_id, client_id, client_host: host, .. } = report;
    GroupMember { id, instance_id: instance_id.unwrap_or_default(), client_id, host }
}

fn health(status: LagStatus) -> LagHealth {
    status.health.into()
}

fn catch_up_ms(status: LagStatus) -> i64 {
    // Only a group that has caught up gets 0.
    millis(status.catch_up.map(|time| if time.is_zero() { time } else { time.max(Duration::from_millis(1)) }))
}

fn millis(span: Option<Duration>) -> i64 {
    span.and_then(|span| span.as_millis().try_into().ok()).unwrap_or(-1)
}

#[cfg(test)]
mod tests {
    use raftsman_ids::Offset;

    use super::*;
    use crate::lag::FirstUnread;

    #[test]
    fn a_hidden_topic_takes_its_dead_letters_and_its_name_with_it() {
        let waiting = |topic: &str| PartitionLag { topic: topic.into(), dead_letters: 2, ..PartitionLag::default() };
        let mut group = Group {
            partitions: vec![waiting("shown"), waiting("secret")],
            dead_letters: 4,
            dead_letter_topic: "dlq.secret".into(),
            dead_letter_problem: r#"topic "dlq.secret" does not exist"#.into(),
            ..Group::default()
        };
        hide_topics(&mut group, |topic| topic == "shown");
        assert!(!format!("{group:?}").contains("secret") && !group.dead_letter_problem.is_empty(), "{group:?}");
        assert_eq!(group.dead_letters, 2);
    }

    #[test]
    fn what_is_not_known_is_not_shown_as_zero() {
        for (committed, end, written, lag_and_age) in [
            (Some(2), Some(4), Some(400), (2, 600)),
            (Some(2), Some(4), Some(-1), (2, -1)),
            (Some(2), Some(4), Some(5000), (2, 0)),
            (Some(9), Some(4), None, (0, -1)),
            (None, Some(4), None, (4, -1)),
            (None, None, None, (-1, -1)),
            (Some(2), None, None, (-1, -1)),
        ] {
            let unread = written.map_or(FirstUnread::Unknown, |at| FirstUnread::Record(Offset(2), Timestamp(at)));
            let partition = lag::PartitionLag {
                committed: committed.map(Offset),
                end: end.map(Offset),
                unread,
                ..lag::PartitionLag::default()
            };
            let shown = describe_partition(&TopicPartition::parse("t-0").unwrap(), partition, Timestamp(1000));
            assert_eq!((shown.lag, shown.oldest_unread_age_ms), lag_and_age);
        }
    }
}
