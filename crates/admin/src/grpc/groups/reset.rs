//! `GroupService.ResetOffsets`: chooses and commits a group's new offsets.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use raftsman_decisions::check_feature;
use raftsman_ids::{Offset, PartitionId, Timestamp, TopicPartition};
use raftsman_metadata::{ActionKind, Feature, Image};
use raftsman_peer::broker::{CommitOffsets, DescribeGroup, RecordQuery};
use raftsman_rpc::admin::reset_offsets_request::To;
use raftsman_rpc::admin::{Group, OffsetReset, ResetOffsetsRequest, ResetOffsetsResponse, TopicPartitions};
use tonic::{Code, Status};

use crate::admin::{Admin, RetryDeadline};
use crate::lookup::{id_of, partitions_of, topic_named};
use crate::status::{failed, refused};

type Offsets = BTreeMap<TopicPartition, Offset>;
type Scope = BTreeMap<TopicPartition, PartitionId>;

/// Where a request wants the offsets.
enum Target {
    Rule(To),
    /// The old and the new offset that a dry run gave each topic's partitions.
    Plan(BTreeMap<(String, i32), OffsetReset>),
}

pub(super) async fn reset_offsets(admin: &Admin, request: ResetOffsetsRequest) -> Result<ResetOffsetsResponse, Status> {
    let ResetOffsetsRequest { id: group, topics, dry_run, to, share, plan } = request;
    let (topics, target) = target(topics, to, plan)?;
    if share {
        // An older coordinator would drop the field that asks for a share group, and create a consumer group.
        check_feature(&admin.latest_image().await?, Some(Feature::SHARE_GROUPS)).map_err(refused)?;
    }
    let (committed, is_share_group) = match offsets_of_empty_group(admin, &group).await {
        Err(status) if status.code() == Code::NotFound && !topics.is_empty() => (Offsets::new(), share),
        described => described?,
    };
    if share && !is_share_group {
        return Err(Status::failed_precondition(format!("group {group:?} is not a share group")));
    }
    let scope = scope(&admin.image().await?, &topics, &committed)?;
    if scope.is_empty() {
        return Err(no_offsets(&group));
    }
    let retry = RetryDeadline::new();
    let chosen = loop {
        match choose(admin, &scope, &committed, &target).await {
            Err(status) if status.code() == Code::Unavailable && retry.pause().await => {}
            chosen => break chosen?,
        }
    };
    if !dry_run {
        let commit = || CommitOffsets { group: group.clone(), offsets: chosen.clone(), is_share_group };
        admin.call_group_coordinator(&group, commit).await?;
        let detail = Vec::from_iter(chosen.iter().map(|(partition, offset)| format!("{partition} to {offset}")));
        admin.audit([ActionKind::ResetOffsets.on(&group).with_detail(&detail.join(", "))]).await;
    }
    let reset = |(name, new): (TopicPartition, Offset)| OffsetReset {
        topic: name.topic.to_string(),
        partition: name.index,
        old_offset: committed.get(&name).map_or(-1, |old| old.0),
        new_offset: new.0,
    };
    Ok(ResetOffsetsResponse { offsets: chosen.into_iter().map(reset).collect() })
}

/// The partitions that a request names, and where it wants their offsets.
fn target(
    topics: Vec<TopicPartitions>,
    to: Option<To>,
    plan: Vec<OffsetReset>,
) -> Result<(Vec<TopicPartitions>, Target), Status> {
    if plan.is_empty() {
        let to = to.filter(|to| !matches!(to, To::Earliest(false) | To::Latest(false) | To::TimestampMs(..0)));
        let missing = || Status::invalid_argument("give earliest, latest, offset, shift or a timestamp since 1970");
        return Ok((topics, Target::Rule(to.ok_or_else(missing)?)));
    }
    if to.is_some() || !topics.is_empty() {
        return Err(Status::invalid_argument("with a plan, give neither topics nor where to"));
    }
    let topics = plan.iter().map(|one| TopicPartitions { name: one.topic.clone(), partitions: vec![one.partition] });
    Ok((
        topics.collect(),
        Target::Plan(plan.into_iter().map(|one| ((one.topic.clone(), one.partition), one)).collect()),
    ))
}

pub(crate) fn no_offsets(group: &str) -> Status {
    Status::failed_precondition(format!("group {group:?} has no offsets; name the topics to set"))
}

/// The offsets of a group that has no members, and whether it is a share group. The coordinator refuses to reset one
/// with members, and this check makes a dry run say so too.
async fn offsets_of_empty_group(admin: &Admin, group: &str) -> Result<(Offsets, bool), Status> {
    let (report, _) = admin.call_group_coordinator(group, || DescribeGroup(group.into())).await?;
    if !report.members.is_empty() {
        return Err(Status::failed_precondition(format!("group {group:?} has members; stop them first")));
    }
    let offsets = report.offsets.into_iter().filter(|(_, offset)| offset.0 >= 0).collect();
    Ok((offsets, report.listing.group_protocol == Group::SHARE))
}

fn scope(image: &Image, topics: &[TopicPartitions], committed: &Offsets) -> Result<Scope, Status> {
    if topics.is_empty() {
        return Ok(committed.keys().filter_map(|name| Some((name.clone(), id_of(image, name)?))).collect());
    }
    let mut scope = Scope::new();
    for TopicPartitions { name, partitions } in topics {
        let topic = topic_named(image, name)?;
        scope.extend(partitions_of(topic, partitions)?.into_iter().map(|id| (topic.partition_name(id.index), id)));
    }
    Ok(scope)
}

async fn choose(
    admin: &Admin,
    scope: &Scope,
    committed: &Offsets,
    target: &Target,
) -> Result<Vec<(TopicPartition, Offset)>, Status> {
    let image = admin.controller.image();
    let logs = admin.leader_reports(&image, scope.values().copied().collect()).await;
    let queries = match *target {
        Target::Rule(To::TimestampMs(time)) => {
            scope.values().map(|id| (*id, RecordQuery::Time(Timestamp(time)))).collect()
        }
        _ => Vec::new(),
    };
    let mut results = admin.find_records(&image, queries).await.into_iter();
    let mut chosen = Vec::new();
    for (name, id) in scope {
        let log = logs.get(id).ok_or_else(|| Status::unavailable(format!("{name} has no leader that answers")))?;
        let found = results.next().transpose().map_err(failed)?.flatten();
        let to = match target {
            Target::Rule(to) => *to,
            Target::Plan(plan) => {
                let planned = &plan[&(name.topic.to_string(), name.index)];
                To::Offset(still_due(planned, committed.get(name), log.start..=log.high_watermark)?)
            }
        };
        let wanted = match to {
            To::Earliest(_) => log.start,
            To::Latest(_) => log.high_watermark,
            To::Offset(offset) => Offset(offset),
            To::TimestampMs(_) => found.map_or(log.high_watermark, |(offset, _)| offset),
            To::Shift(by) => {
                let unset = || Status::failed_precondition(format!("{name} has no committed offset to shift"));
                Offset(committed.get(name).ok_or_else(unset)?.0.saturating_add(by))
            }
        };
        chosen.push((name.clone(), wanted.min(log.high_watermark).max(log.start)));
    }
    Ok(chosen)
}

/// The new offset of a plan, unless the group or the log has moved on from what the dry run saw.
fn still_due(planned: &OffsetReset, committed: Option<&Offset>, log: RangeInclusive<Offset>) -> Result<i64, Status> {
    let &OffsetReset { ref topic, partition, old_offset, new_offset } = planned;
    let change = if committed.map_or(-1, |offset| offset.0) != old_offset {
        format!("the group has committed in {topic}-{partition}")
    } else if !log.contains(&Offset(new_offset)) {
        format!("{topic}-{partition} no longer has offset {new_offset}")
    } else {
        return Ok(new_offset);
    };
    Err(Status::failed_precondition(format!("the plan is out of date, since {change}")))
}
