//! Backups and the bucket as people read them.

use std::time::Duration;

use chrono::DateTime;
use raftsman_rpc::admin::{
    Backup, BrokerBucket, Bucket, CreateBackupResponse, DescribeBucketResponse, ListBackupsResponse,
    RestoreBackupResponse, RestoringTopic, VerifyBackupResponse,
};

use crate::output::{byte_size, counted, span, table};

pub(super) fn created(created: &CreateBackupResponse) -> String {
    let backup = created.backup.clone().unwrap_or_default();
    format!(
        "Created backup {}: {}, {} and {}.\nIt uploaded {}, and held transactions' commits for {} ms.",
        backup.id,
        counted(backup.topics, "topic"),
        counted(backup.groups, "group"),
        byte_size(backup.size_bytes),
        byte_size(backup.uploaded_bytes),
        backup.commit_pause_ms
    )
}

pub(super) fn list(listed: &ListBackupsResponse) -> String {
    if listed.backups.is_empty() {
        return "There are no backups.".into();
    }
    let row = |backup: &Backup| {
        let known = |figure: String| if backup.fault.is_empty() { figure } else { String::new() };
        [
            backup.id.clone(),
            time(backup.timestamp_ms),
            known(backup.topics.to_string()),
            known(backup.partitions.to_string()),
            known(backup.groups.to_string()),
            known(byte_size(backup.size_bytes)),
            known(byte_size(backup.uploaded_bytes)),
        ]
    };
    let header = ["BACKUP", "TAKEN", "TOPICS", "PARTITIONS", "GROUPS", "SIZE", "UPLOADED"];
    let unreadable = listed.backups.iter().filter(|backup| !backup.fault.is_empty());
    let faults = Vec::from_iter(unreadable.map(|backup| format!("{}: {}", backup.id, backup.fault)));
    table(header, listed.backups.iter().map(row)) + &section("These cannot be read:", &faults)
}

pub(super) fn verified(checked: &VerifyBackupResponse) -> String {
    let backup = named(checked.backup.as_ref());
    if checked.faults.is_empty() {
        let objects = counted(checked.objects, "object");
        return format!("Backup {backup}, is sound: {objects} and {} were read.", byte_size(checked.size_bytes));
    }
    format!("Backup {backup}, is damaged:\n  {}", checked.faults.join("\n  "))
}

pub(super) fn restored(restored: &RestoreBackupResponse) -> String {
    format!(
        "Restored {}, {} and {} from backup {}.{}",
        counted(restored.topics.len(), "topic"),
        counted(restored.groups, "group"),
        byte_size(restored.size_bytes),
        named(restored.backup.as_ref()),
        section("Notes:", &restored.notes)
    )
}

pub(super) fn status(described: &DescribeBucketResponse) -> String {
    let bucket = described.bucket.clone().unwrap_or_default();
    let mut parts = if bucket.url.is_empty() {
        vec!["The cluster has no bucket. To give it one, set remote.storage.url on every node.".into()]
    } else {
        let interval = if bucket.backup_interval_ms < 0 { "off".into() } else { millis(bucket.backup_interval_ms) };
        let header = ["NODE", "UPLOAD-LAG", "LEFT-TO-UPLOAD", "UPLOADED", "DOWNLOADED", "FAILED-REQUESTS"];
        vec![
            format!("{}\nBackupInterval: {interval}  Tiered: {}", figures(&bucket), byte_size(bucket.remote_bytes)),
            table(header, bucket.brokers.iter().map(broker_row)),
        ]
    };
    if !bucket.restoring.is_empty() {
        let row = |topic: &RestoringTopic| [topic.name.clone(), topic.backup.clone()];
        parts.push(table(["UNFINISHED-TOPIC", "FROM-BACKUP"], bucket.restoring.iter().map(row)));
    }
    parts.join("\n\n") + &section("Problems:", &described.problems)
}

/// The line that `backup status` and `cluster health` share.
pub(crate) fn figures(bucket: &Bucket) -> String {
    let last = bucket.last_backup.as_ref().map(|last| format!("{} ago ({})", millis(last.age_ms), last.id));
    format!(
        "Bucket: {}  UploadLag: {} ({})  LastBackup: {}",
        bucket.url,
        millis(bucket.upload_lag_ms),
        byte_size(bucket.upload_lag_bytes),
        last.as_deref().unwrap_or("none")
    )
}

fn broker_row(broker: &BrokerBucket) -> [String; 6] {
    [
        broker.node.to_string(),
        millis(broker.upload_lag_ms),
        byte_size(broker.upload_lag_bytes),
        byte_size(broker.uploaded_bytes),
        byte_size(broker.downloaded_bytes),
        broker.failed_requests.to_string(),
    ]
}

fn named(backup: Option<&Backup>) -> String {
    backup.map(|backup| format!("{}, taken at {}", backup.id, time(backup.timestamp_ms))).unwrap_or_default()
}

fn section(heading: &str, lines: &[String]) -> String {
    if lines.is_empty() { String::new() } else { format!("\n\n{heading}\n  {}", lines.join("\n  ")) }
}

fn time(timestamp_ms: i64) -> String {
    DateTime::from_timestamp_millis(timestamp_ms).unwrap_or_default().format("%FT%TZ").to_string()
}

fn millis(millis: i64) -> String {
    span(Duration::from_millis(millis.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use raftsman_rpc::admin::LastBackup;

    use super::*;

    fn backup(id: &str) -> Backup {
        Backup { id: id.into(), timestamp_ms: 61_000, topics: 1, partitions: 3, size_bytes: 2048, ..Backup::default() }
    }

    #[test]
    fn a_backup_that_cannot_be_read_has_no_figures() {
        let backups = vec![backup("a"), Backup { fault: "it is cut short".into(), ..backup("b") }];
        assert_eq!(
            list(&ListBackupsResponse { backups }),
            "\
BACKUP  TAKEN                 TOPICS  PARTITIONS  GROUPS  SIZE      UPLOADED
a       1970-01-01T00:01:01Z  1       3           0       2.00 KiB  0 B
b       1970-01-01T00:01:01Z  -       -           -       -         -

These cannot be read:
  b: it is cut short"
        );
    }

    #[test]
    fn a_restore_names_its_backup_and_what_differs() {
        let (backup, topics, notes) = (Some(backup("a")), vec!["t".into()], vec!["t has fewer replicas".into()]);
        assert_eq!(
            restored(&RestoreBackupResponse { backup, topics, groups: 2, size_bytes: 10, notes }),
            "Restored 1 topic, 2 groups and 10 B from backup a, taken at 1970-01-01T00:01:01Z.\n\n\
             Notes:\n  t has fewer replicas"
        );
    }

    #[test]
    fn the_figures_are_upload_lag_and_the_age_of_the_last_backup() {
        let last_backup = Some(LastBackup { id: "a".into(), age_ms: 80_000, ..LastBackup::default() });
        let bucket = Bucket { url: "s3://b".into(), upload_lag_ms: 3000, last_backup, ..Bucket::default() };
        assert_eq!(figures(&bucket), "Bucket: s3://b  UploadLag: 3s (0 B)  LastBackup: 1m20s ago (a)");
    }

    #[test]
    fn a_cluster_with_no_bucket_still_shows_its_unfinished_restores() {
        let restoring = vec![RestoringTopic { name: "orders".into(), backup: "a".into() }];
        let bucket = Some(Bucket { restoring, ..Bucket::default() });
        assert!(status(&DescribeBucketResponse { bucket, problems: Vec::new() }).ends_with("orders            a"));
    }
}
