//! The cluster's use of its bucket, from the image and the brokers' reports.

use std::time::Duration;

use raftsman_ids::{NodeId, Timestamp};
use raftsman_metadata::settings::{BACKUP_INTERVAL_MS, Layers, REMOTE_STORAGE_ENABLE, REMOTE_STORAGE_URL};
use raftsman_metadata::{Image, Partition, RemoteLog, Topic};
use raftsman_peer::archive::BucketReport;
use raftsman_rpc::admin::{BrokerBucket, Bucket, LastBackup, RestoringTopic};

use crate::admin::Admin;

/// Asks every broker. One that does not answer, such as an older release, is left out.
pub(crate) async fn describe(admin: &Admin, image: &Image) -> Bucket {
    let reports = admin.controller.peers().report_bucket(image).await;
    let reports = reports.into_iter().filter_map(|(node, report)| Some((node, report.ok()?)));
    of_reports(image, reports, backup_interval(admin), Timestamp::now())
}

/// As [`describe`], but it asks no broker unless this node has a bucket or the cluster has claimed one.
pub(crate) async fn describe_if_any(admin: &Admin, image: &Image) -> Bucket {
    if admin.is_ready() && (is_configured(admin) || image.bucket().claim.is_some()) {
        describe(admin, image).await
    } else {
        Bucket { restoring: restoring(image), ..Bucket::default() }
    }
}

/// Whether this node has been given a bucket.
pub(crate) fn is_configured(admin: &Admin) -> bool {
    !Layers::new(admin.controller.settings()).text(REMOTE_STORAGE_URL).is_empty()
}

pub(crate) fn backup_interval(admin: &Admin) -> Option<Duration> {
    Layers::new(admin.controller.settings()).millis_limit(BACKUP_INTERVAL_MS)
}

/// What the bucket holds of a partition, if it holds any record.
pub(crate) fn remote_log(partition: &Partition) -> Option<&RemoteLog> {
    partition.remote.as_deref().filter(|remote| remote.manifest.is_some())
}

pub(crate) fn remote_bytes(topic: &Topic) -> u64 {
    topic.partitions.iter().filter_map(|partition| remote_log(partition)).map(|remote| remote.bytes).sum()
}

/// Whether a topic has tiering turned on, or still has records in the bucket from when it had.
pub(crate) fn is_tiered(admin: &Admin, topic: &Topic) -> bool {
    Layers::new(admin.controller.settings()).topic(&topic.configs).flag(REMOTE_STORAGE_ENABLE)
        || topic.partitions.iter().any(|partition| remote_log(partition).is_some())
}

pub(crate) fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

fn of_reports(
    image: &Image,
    reports: impl IntoIterator<Item = (NodeId, BucketReport)>,
    backup_interval: Option<Duration>,
    now: Timestamp,
) -> Bucket {
    let brokers = Vec::from_iter(reports.into_iter().map(of_broker));
    Bucket {
        url: brokers.iter().map(|broker| &broker.url).find(|url| !url.is_empty()).cloned().unwrap_or_default(),
        upload_lag_bytes: brokers.iter().map(|broker| broker.upload_lag_bytes).sum(),
        upload_lag_ms: brokers.iter().map(|broker| broker.upload_lag_ms).max().unwrap_or(0),
        remote_bytes: image.topics().map(|topic| remote_bytes(topic).cast_signed()).sum(),
        last_backup: image.bucket().last_backup.as_ref().map(|last| LastBackup {
            id: last.id.clone(),
            timestamp_ms: last.taken_at.0,
            age_ms: millis(now.since(last.taken_at)),
            damaged: last.is_damaged,
        }),
        backup_interval_ms: backup_interval.map_or(-1, millis),
        brokers,
        restoring: restoring(image),
    }
}

fn of_broker((node, report): (NodeId, BucketReport)) -> BrokerBucket {
    BrokerBucket {
        node: node.0,
        url: report.url.unwrap_or_default(),
        problems: report.problems,
        upload_lag_bytes: report.upload_lag_bytes.cast_signed(),
        upload_lag_ms: millis(report.upload_lag),
        uploaded_bytes: report.uploaded_bytes.cast_signed(),
        downloaded_bytes: report.downloaded_bytes.cast_signed(),
        failed_requests: report.failed_requests.cast_signed(),
    }
}

fn restoring(image: &Image) -> Vec<RestoringTopic> {
    let unfinished = image.topics().filter_map(|topic| Some((&topic.name, topic.restoring_from.clone()?)));
    unfinished.map(|(name, backup)| RestoringTopic { name: name.to_string(), backup }).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use raftsman_metadata::{self as metadata, BucketState, Change, ObjectId};

    use super::*;
    use crate::fixture::{image, partition};

    #[test]
    fn bytes_add_up_and_the_longest_wait_is_the_lag() {
        let tiered = |manifest| {
            let remote = Some(Arc::new(RemoteLog { manifest, bytes: 70, ..RemoteLog::default() }));
            Partition { remote, ..partition(&[1], &[1]) }
        };
        let mut image = image(vec![tiered(Some(ObjectId { version: 1, nonce: 1 })), tiered(None)]);
        let last_backup = Some(metadata::LastBackup { id: "b".into(), taken_at: Timestamp(1000), is_damaged: false });
        image.apply(&Change::PutBucketState(BucketState { last_backup, ..BucketState::default() }));
        let report = |node, url: Option<&str>, seconds| {
            let (url, upload_lag) = (url.map(Into::into), Duration::from_secs(seconds));
            (NodeId(node), BucketReport { url, upload_lag, upload_lag_bytes: 5, ..BucketReport::default() })
        };
        let bucket = of_reports(&image, [report(1, None, 2), report(2, Some("s3://b"), 9)], None, Timestamp(4000));
        assert_eq!((&*bucket.url, bucket.upload_lag_bytes, bucket.upload_lag_ms), ("s3://b", 10, 9000));
        assert_eq!((bucket.remote_bytes, bucket.last_backup.unwrap().age_ms), (70, 3000));
    }
}
