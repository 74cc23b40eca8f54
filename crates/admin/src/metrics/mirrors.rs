//! The mirrored partitions that this node leads, and the mirrors that it coordinates.

use std::fmt;

use futures_util::future::join_all;
use raftsman_metadata::Image;
use raftsman_peer::mirror::{CopyReport, CopyState, MirrorReport, ReportMirror};

use super::page::Label::{Number, Text};
use super::page::Page;
use crate::admin::Admin;
use crate::views::mirrors::time_left;

type Gauge = (&'static str, &'static str, fn(&CopyReport) -> Option<f64>);

const OF_PARTITION: [Gauge; 3] = [
    ("raftsman_mirror_lag_records", "Offsets that the source was last known to have beyond the copy.", |copy| {
        copy.lag.map(|lag| lag as f64)
    }),
    ("raftsman_mirror_lag_seconds", "How long ago the copy last held all that the source did.", |copy| {
        Some(copy.lag_time.as_secs_f64())
    }),
    ("raftsman_mirror_stopped", "1 if the source no longer has what was copied.", |copy| {
        Some(u8::from(copy.state == CopyState::Stopped).into())
    }),
];

#[derive(Default)]
pub(super) struct MirrorMetrics {
    image: Image,
    reports: Vec<(String, MirrorReport)>,
}

impl MirrorMetrics {
    pub(super) async fn gather(admin: &Admin) -> Self {
        let image = admin.controller.image();
        let report = async |name: String| Some((name.clone(), admin.call_own_broker(ReportMirror(name)).await.ok()?));
        let copying = image.mirrors().filter(|mirror| !mirror.is_promoted);
        let reports = join_all(Vec::from_iter(copying.map(|mirror| report(mirror.name.clone())))).await;
        Self { reports: reports.into_iter().flatten().collect(), image }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let copies =
            self.reports.iter().flat_map(|(mirror, report)| report.partitions.iter().map(move |copy| (mirror, copy)));
        let copies = Vec::from_iter(copies.filter_map(|(mirror, copy)| {
            let topic = &self.image.topic(copy.partition.topic)?.name;
            Some((
                [("mirror", Text(mirror)), ("partition", Number(copy.partition.index)), ("topic", Text(topic))],
                copy,
            ))
        }));
        for (name, help, figure) in OF_PARTITION {
            page.gauges(name, help, copies.iter().filter_map(|(labels, copy)| Some((*labels, figure(copy)?))))?;
        }
        let mirrors = || self.reports.iter().map(|(mirror, report)| ([("mirror", Text(mirror))], report));
        let left = |report: &MirrorReport| {
            time_left(report.partitions.iter()).map_or(f64::INFINITY, |left| left.as_secs_f64())
        };
        let help = "How long this node's partitions need to catch up at the recent rate.";
        page.gauges(
            "raftsman_mirror_time_left_seconds",
            help,
            mirrors().map(|(labels, report)| (labels, left(report))),
        )?;
        let coordinated = || mirrors().filter_map(|(labels, report)| Some((labels, report.sync.as_ref()?)));
        let help = "Topics, groups or ACLs that the mirror cannot copy.";
        page.gauges(
            "raftsman_mirror_problems",
            help,
            coordinated().map(|(labels, sync)| (labels, sync.problems.len() as i64)),
        )?;
        let ages = coordinated().filter_map(|(labels, sync)| Some((labels, sync.offsets_age?.as_secs_f64())));
        page.gauges("raftsman_mirror_offsets_age_seconds", "How long ago the groups' offsets were last copied.", ages)
    }
}
