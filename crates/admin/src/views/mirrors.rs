//! The mirrors, with how far each is behind its source.

use std::time::Duration;

use futures_util::future::join_all;
use raftsman_metadata::{Image, Mirror, MirroredTopic};
use raftsman_peer::mirror::{CopyReport, CopyState, MirrorReports, SyncReport};
use raftsman_rpc::admin::{self as api, MirrorPartition, MirrorState, MirrorTopic};

use crate::admin::Admin;

pub(crate) async fn list(admin: &Admin, image: &Image) -> Vec<api::Mirror> {
    join_all(Vec::from_iter(image.mirrors().map(|mirror| describe(admin, image, mirror)))).await
}

pub(crate) async fn describe(admin: &Admin, image: &Image, mirror: &Mirror) -> api::Mirror {
    let reports = match mirror.is_promoted {
        true => MirrorReports::default(),
        false => admin.controller.peers().report_mirror(image, &mirror.name).await,
    };
    let topics = Vec::from_iter(image.topics_of_mirror(&mirror.name).filter_map(|copy| topic(image, copy, &reports)));
    let promoted = topics.iter().filter(|topic| topic.state() == MirrorState::Promoted).count();
    let lag_records = total(topics.iter().map(|topic| topic.lag_records));
    let lag_ms = topics.iter().map(|topic| topic.lag_ms).max().unwrap_or(0);
    let time_left = time_left(reports.partitions.values()).filter(|_| lag_records >= 0);
    let SyncReport { groups, offsets_age, problems, notes } = reports.sync.unwrap_or_default();
    let own_state = match (mirror.is_promoted, problems.is_empty()) {
        (true, _) => MirrorState::Promoted,
        (false, true) => MirrorState::Copying,
        (false, false) => MirrorState::Waiting,
    };
    api::Mirror {
        name: mirror.name.clone(),
        source_addresses: mirror.source.bootstrap.iter().map(ToString::to_string).collect(),
        source_cluster_id: mirror.source_cluster_id.clone(),
        topics_pattern: mirror.topics.clone(),
        groups_pattern: mirror.groups.clone(),
        copies_acls: mirror.copies_acls,
        throttle: mirror.throttle.map_or(0, u64::cast_signed),
        state: topics.iter().map(MirrorTopic::state).fold(own_state, Ord::max).into(),
        mirrored_topics: (topics.len() - promoted) as i32,
        promoted_topics: promoted as i32,
        lag_records,
        lag_ms,
        time_left_ms: time_left.map_or(-1, millis),
        groups: groups as i32,
        offsets_age_ms: offsets_age.map_or(-1, millis),
        problems,
        notes,
        topics,
    }
}

/// How long these partitions need to catch up at their recent rate. `None` if they are not catching up.
pub(crate) fn time_left<'a>(reports: impl Iterator<Item = &'a CopyReport> + Clone) -> Option<Duration> {
    if reports.clone().any(|report| report.state > CopyState::Checking) {
        return None;
    }
    let behind = reports.filter(|report| !report.lag_time.is_zero());
    let lag: f64 = behind.clone().filter_map(|report| report.lag).map(|lag| lag as f64).sum();
    let in_a_minute: f64 = behind.map(|report| report.catch_up_rate as f64).sum();
    if lag == 0.0 { Some(Duration::ZERO) } else { Duration::try_from_secs_f64(60.0 * lag / in_a_minute).ok() }
}

/// `None` for a promoted topic that has been deleted.
fn topic(image: &Image, copy: &MirroredTopic, reports: &MirrorReports) -> Option<MirrorTopic> {
    let mirrored = image.topic(copy.id)?.partitions().filter(|_| !copy.is_promoted);
    let partitions = Vec::from_iter(mirrored.map(|(id, partition)| {
        let report = reports.partitions.get(&id);
        MirrorPartition {
            partition: id.index,
            leader: partition.leader.map_or(-1, |leader| leader.0),
            state: report.map_or(MirrorState::Waiting, |report| state(report.state)).into(),
            high_watermark: report.map_or(-1, |report| report.high_watermark.0),
            lag_records: report.and_then(|report| report.lag).unwrap_or(-1),
            lag_ms: report.map_or(0, |report| millis(report.lag_time)),
            problem: report.map_or("it has no leader here that answers".into(), |report| {
                report.problem.clone().unwrap_or_default()
            }),
        }
    }));
    Some(MirrorTopic {
        name: copy.name.to_string(),
        state: partitions.iter().map(MirrorPartition::state).fold(MirrorState::Promoted, Ord::max).into(),
        lag_records: total(partitions.iter().map(|partition| partition.lag_records)),
        lag_ms: partitions.iter().map(|partition| partition.lag_ms).max().unwrap_or(0),
        partitions,
    })
}

fn state(state: CopyState) -> MirrorState {
    match state {
        CopyState::Copying => MirrorState::Copying,
        CopyState::Checking => MirrorState::Checking,
        CopyState::Waiting => MirrorState::Waiting,
        CopyState::Stopped => MirrorState::Stopped,
    }
}

/// The sum of the lags, or -1 if one of them is.
fn total(mut lags: impl Iterator<Item = i64>) -> i64 {
    lags.try_fold(0_i64, |sum, lag| (lag >= 0).then(|| sum.saturating_add(lag))).unwrap_or(-1)
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}
