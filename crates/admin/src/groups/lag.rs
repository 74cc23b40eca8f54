//! A group beside the logs that it reads.

use std::collections::BTreeMap;

use raftsman_broker::questions::{GroupListing, GroupReport, MemberReport, Sought};
use raftsman_ids::{NodeId, Offset, Timestamp, TopicPartition};
use raftsman_rpc::admin::{Group, GroupMember, GroupRebalance, PartitionLag};

use super::id_of;
use crate::admin::Admin;

/// What is known of a group in one partition.
#[derive(Default)]
struct Standing {
    committed: Option<Offset>,
    member: String,
    end: Option<Offset>,
    oldest_unread: Option<Timestamp>,
}

/// A leader that does not answer leaves its figures unknown, and holds up no others.
pub(super) async fn describe(admin: &Admin, report: GroupReport, coordinator: NodeId) -> Group {
    let mut standings = standings(&report);
    measure(admin, &mut standings).await;
    let now = Timestamp::now();
    let partitions: Vec<_> = standings.into_iter().map(|(name, standing)| standing.into_lag(&name, now)).collect();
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
        total_lag: partitions.iter().map(|partition| partition.lag.max(0)).sum(),
        partitions,
        last_rebalance: report.last_rebalance.map(|(began, reason)| GroupRebalance { timestamp_ms: began.0, reason }),
    }
}

fn standings(report: &GroupReport) -> BTreeMap<TopicPartition, Standing> {
    let mut standings = BTreeMap::<_, Standing>::new();
    for (name, offset) in &report.offsets {
        // Clients commit -1 for "no offset".
        standings.entry(name.clone()).or_default().committed = Some(*offset).filter(|offset| offset.0 >= 0);
    }
    for member in &report.members {
        for name in &member.partitions {
            standings.entry(name.clone()).or_default().member.clone_from(&member.member_id);
        }
    }
    standings
}

async fn measure(admin: &Admin, standings: &mut BTreeMap<TopicPartition, Standing>) {
    let image = admin.controller.image();
    let mut by_id: BTreeMap<_, _> =
        standings.iter_mut().filter_map(|(name, one)| Some((id_of(&image, name)?, one))).collect();
    let reports = admin.leader_reports(&image, by_id.keys().copied().collect()).await;
    let mut unread = Vec::new();
    for (id, standing) in &mut by_id {
        standing.end = reports.get(id).map(|report| report.high_watermark);
        let behind = standing.committed.filter(|committed| Some(*committed) < standing.end);
        unread.extend(behind.map(|committed| (*id, Sought::Offset(committed))));
    }
    for (id, finding) in admin.find_records(&image, unread).await {
        by_id.entry(id).and_modify(|standing| standing.oldest_unread = finding.ok().flatten().map(|(_, at)| at));
    }
}

impl Standing {
    fn into_lag(self, name: &TopicPartition, now: Timestamp) -> PartitionLag {
        // A record may have no timestamp, which is written as -1.
        let age = self.oldest_unread.filter(|written| written.0 >= 0).map(|written| now.since(written));
        PartitionLag {
            topic: name.topic.to_string(),
            partition: name.index,
            committed_offset: self.committed.map_or(-1, |offset| offset.0),
            log_end_offset: self.end.map_or(-1, |offset| offset.0),
            lag: self.end.zip(self.committed).map_or(-1, |(end, committed)| (end - committed).max(0)),
            oldest_unread_age_ms: age.map_or(-1, |age| age.as_millis() as i64),
            member_id: self.member,
        }
    }
}

fn member(report: MemberReport) -> GroupMember {
    let MemberReport { member_id: id, instance_id, client_id, client_host: host, .. } = report;
    GroupMember { id, instance_id: instance_id.unwrap_or_default(), client_id, host }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_is_not_shown_as_zero() {
        for (committed, end, written, lag_and_age) in [
            (Some(2), Some(4), Some(400), (2, 600)),
            (Some(2), Some(4), Some(-1), (2, -1)),
            (Some(2), Some(4), Some(5000), (2, 0)),
            (Some(9), Some(4), None, (0, -1)),
            (None, Some(4), None, (-1, -1)),
            (Some(2), None, None, (-1, -1)),
        ] {
            let (committed, end, oldest_unread) = (committed.map(Offset), end.map(Offset), written.map(Timestamp));
            let standing = Standing { committed, end, oldest_unread, member: String::new() };
            let shown = standing.into_lag(&TopicPartition::parse("t-0").unwrap(), Timestamp(1000));
            assert_eq!((shown.lag, shown.oldest_unread_age_ms), lag_and_age);
        }
    }
}
