//! Retention of a tiered partition, whose oldest segments are in the bucket and whose newest are on disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use raftsman_broker::{LeaderLog, LocalSegment, Replica, Retention};
use raftsman_bucket::{Manifest, RemoteSegment};
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::{RemoteLog, SegmentExtent};
use tokio::time::timeout;
use tracing::info;

use crate::context::Context;
use crate::error::Result;

/// How long retention waits for a manifest. Without one it goes by the image, in larger steps.
const MANIFEST_PATIENCE: Duration = Duration::from_secs(2);

/// Moves the log start past what `retention.ms` and `retention.bytes` no longer keep. `is_bucket_slow` is shared by
/// a round's partitions, so that only the first wait in vain.
pub(super) async fn apply(cx: &Context, replica: &Arc<Replica>, is_bucket_slow: &AtomicBool) -> Result<()> {
    let log = replica.leader_log(None)?;
    // A mirror takes its start from the source, and a restore from the backup.
    let policy = if log.epoch.is_mirrored() { Retention::default() } else { log.settings.retention() };
    let remote = log.remote.as_deref().cloned().unwrap_or_default();
    let start_by = |uploaded: Vec<SegmentExtent>| {
        let all = Vec::from_iter(uploaded.into_iter().chain(beyond(&log, remote.end)));
        expired_end(&all, log.high_watermark, policy, cx.expiry_time()).unwrap_or_default().max(log.start)
    };
    let mut start = start_by(outline(&remote));
    if remote.oldest.is_some_and(|oldest| (oldest.end..remote.end).contains(&start)) && !is_bucket_slow.load(Relaxed) {
        match timeout(MANIFEST_PATIENCE, manifest(cx, replica, &remote)).await {
            Ok(Some(manifest)) => {
                start = start_by(manifest.segments.iter().map(RemoteSegment::extent).collect()).max(start)
            }
            Ok(None) => {}
            Err(_) => is_bucket_slow.store(true, Relaxed),
        }
    }
    if start > log.start {
        replica.advance_start(start).await?;
        info!("{}: the log starts at {start}, because older segments passed their retention", replica.name);
    } else if start > log.local_start {
        replica.advance_local_start(start).await?;
    }
    Ok(())
}

/// Where the local segments end that `local.retention.*` no longer keeps, whether or not they are uploaded.
pub(super) fn local_expired_end(log: &LeaderLog, now: Option<Timestamp>) -> Option<Offset> {
    let segments = Vec::from_iter(log.segments.iter().map(extent));
    expired_end(&segments, log.high_watermark, log.settings.local_retention?, now)
}

/// Where the oldest committed segments end that are too old, or that the size can do without.
fn expired_end(
    segments: &[SegmentExtent],
    committed: Offset,
    policy: Retention,
    now: Option<Timestamp>,
) -> Option<Offset> {
    let mut left: u64 = segments.iter().map(|segment| segment.bytes).sum();
    let expired = segments.iter().take_while(|segment| {
        left -= segment.bytes;
        let is_old = policy.age.zip(now).is_some_and(|(limit, now)| now.since(segment.latest) > limit);
        segment.end <= committed && (is_old || policy.bytes.is_some_and(|limit| left >= limit))
    });
    expired.last().map(|segment| segment.end)
}

/// The local segments that reach past the bucket's. One that is partly uploaded counts for no bytes, since to count any
/// twice would delete too much.
fn beyond(log: &LeaderLog, remote_end: Offset) -> impl Iterator<Item = SegmentExtent> {
    let bases = [log.local_start].into_iter().chain(log.segments.iter().map(|segment| segment.end));
    let later = bases.zip(&log.segments).filter(move |(_, segment)| segment.end > remote_end);
    later.map(move |(base, segment)| SegmentExtent {
        bytes: if base < remote_end { 0 } else { segment.bytes },
        ..extent(segment)
    })
}

/// The segments in the bucket as the image tells of them: the oldest, and all the others as one.
fn outline(remote: &RemoteLog) -> Vec<SegmentExtent> {
    let Some(oldest) = remote.oldest else { return Vec::new() };
    let others = SegmentExtent { end: remote.end, bytes: remote.bytes - oldest.bytes, latest: remote.latest };
    vec![oldest, others]
}

async fn manifest(cx: &Context, replica: &Replica, remote: &RemoteLog) -> Option<Arc<Manifest>> {
    let storage = cx.storage().ok()?;
    let dir = storage.bucket.cluster(cx.image().bucket().claim.as_ref()?.id).partition(replica.id);
    storage.reader.manifest(&dir, remote).await.ok()
}

fn extent(&LocalSegment { end, bytes, latest, .. }: &LocalSegment) -> SegmentExtent {
    SegmentExtent { end, bytes, latest }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_committed_segments_expire_and_by_time_only_on_a_trusted_clock() {
        let segments = [(10, 1000), (20, 9000), (30, 2000), (40, 9500)];
        let segments =
            segments.map(|(end, time)| SegmentExtent { end: Offset(end), bytes: 100, latest: Timestamp(time) });
        let end = |committed, age: Option<u64>, bytes, now: Option<i64>| {
            let policy = Retention { age: age.map(Duration::from_millis), bytes };
            expired_end(&segments, Offset(committed), policy, now.map(Timestamp)).map(|end| end.0)
        };
        assert_eq!(end(40, Some(5000), None, Some(10_000)), Some(10));
        assert_eq!(end(40, Some(5000), None, None), None);
        assert_eq!(end(40, Some(5000), Some(200), Some(10_000)), Some(30));
        assert_eq!(end(40, None, Some(201), None), Some(10));
        assert_eq!(end(25, Some(0), Some(0), Some(10_000)), Some(20));
        assert_eq!(end(40, None, None, Some(10_000)), None);
    }
}
