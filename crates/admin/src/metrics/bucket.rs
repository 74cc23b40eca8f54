//! This broker's use of the bucket and, on one node, what the bucket holds. A cluster with no bucket has none of it.

use std::fmt;
use std::time::Duration;

use raftsman_ids::TopicName;
use raftsman_metadata::LastBackup;
use raftsman_peer::archive::{BucketReport, ReportBucket};

use super::page::Label::Text;
use super::page::Page;
use crate::admin::Admin;
use crate::views::bucket::{backup_interval, is_configured, is_tiered, remote_bytes};

pub(super) struct BucketMetrics {
    report: Option<BucketReport>,
    backup_interval: Option<Duration>,
    contents: Option<Contents>,
}

struct Contents {
    remote_bytes: Vec<(TopicName, u64)>,
    last_backup: Option<LastBackup>,
}

impl BucketMetrics {
    pub(super) async fn gather(admin: &Admin, reports_cluster: bool) -> Self {
        let report = if is_configured(admin) { admin.call_own_broker(ReportBucket).await.ok() } else { None };
        let image = admin.controller.image();
        let contents = (reports_cluster && image.bucket().claim.is_some()).then(|| {
            let tiered = image.topics().filter(|topic| is_tiered(admin, topic));
            let remote_bytes = tiered.map(|topic| (topic.name.clone(), remote_bytes(topic))).collect();
            Contents { remote_bytes, last_backup: image.bucket().last_backup.clone() }
        });
        Self { report, backup_interval: backup_interval(admin), contents }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        self.report.iter().try_for_each(|report| self.write_broker(report, page))?;
        self.contents.iter().try_for_each(|contents| contents.write(page))
    }

    fn write_broker(&self, report: &BucketReport, page: &mut Page<'_>) -> fmt::Result {
        let is_working = u32::from(report.problems.is_empty());
        page.gauge("raftsman_bucket_working", "1 unless this broker has a problem with the bucket.", is_working)?;
        page.gauge("raftsman_bucket_upload_lag_bytes", "Closed segments yet to be uploaded.", report.upload_lag_bytes)?;
        let waited = report.upload_lag.as_secs_f64();
        page.gauge("raftsman_bucket_upload_lag_seconds", "How long the oldest of those has waited.", waited)?;
        for (name, help, count) in [
            ("raftsman_bucket_uploaded_bytes", "What this broker wrote to the bucket.", report.uploaded_bytes),
            ("raftsman_bucket_downloaded_bytes", "What it read from there.", report.downloaded_bytes),
            ("raftsman_bucket_failed_requests", "Its requests to the bucket that failed.", report.failed_requests),
        ] {
            page.counter(name, help, count)?;
        }
        self.backup_interval.iter().try_for_each(|interval| {
            page.gauge("raftsman_backup_interval_seconds", "How often a backup is due.", interval.as_secs_f64())
        })
    }
}

impl Contents {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let sizes = self.remote_bytes.iter().map(|(topic, bytes)| ([("topic", Text(topic))], *bytes));
        page.gauges("raftsman_topic_remote_bytes", "The size of a tiered topic's segments in the bucket.", sizes)?;
        self.last_backup.iter().try_for_each(|last| {
            let seconds = last.taken_at.0 as f64 / 1000.0;
            page.gauge("raftsman_backup_last_timestamp_seconds", "When the last backup was taken.", seconds)?;
            page.gauge("raftsman_backup_last_damaged", "1 if it has failed a verification.", u32::from(last.is_damaged))
        })
    }
}
