//! One partition's tier: uploading its closed segments, and committing its manifest.

use std::sync::Arc;

use raftsman_broker::{LeaderLog, Replica};
use raftsman_bucket::{ClusterDir, Manifest, PartitionDir, Purpose};
use raftsman_decisions::CommitManifest;
use raftsman_ids::Offset;
use raftsman_metadata::RemoteLog;
use raftsman_peer::Failure;
use tracing::warn;

use super::rebuild::rebuild;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::transfer::{Uploader, pieces};

/// A step ends once it has moved this much, so that its work is committed and other partitions get their turn.
const STEP_BYTES: u64 = 256 << 20;
const STEP_SEGMENTS: usize = 256;

pub(crate) struct PartitionTier<'a> {
    pub(super) cx: &'a Context,
    pub(super) dir: PartitionDir,
    pub(super) replica: &'a Arc<Replica>,
}

/// A manifest that is to be extended.
struct Draft {
    manifest: Manifest,
    start: Offset,
    /// Whether it must be committed even if nothing is added.
    is_changed: bool,
}

impl<'a> PartitionTier<'a> {
    pub(crate) fn new(cx: &'a Context, dir: &ClusterDir, replica: &'a Arc<Replica>) -> Self {
        Self { cx, dir: dir.partition(replica.id), replica }
    }

    /// Uploads and trims a little, and returns whether there is more to do.
    pub(crate) async fn step(&self) -> Result<bool> {
        let _turn = self.replica.upload_turn.lock().await;
        let uploaded = self.upload(self.cx.storage()?.recent_loss().is_some()).await;
        // A bucket that is full takes no upload, and what it has may still leave the disks.
        let trimmed = self.trim_disks().await;
        Ok(uploaded? | trimmed?)
    }

    /// Uploads the closed segments below `end`, so that a backup need not store them a second time, and checks that the
    /// bucket still has all that the backup will name.
    pub(crate) async fn prepare_backup(&self, end: Offset, reads_back: bool) -> Result<()> {
        let _turn = self.replica.upload_turn.lock().await;
        while self.upload(true).await? && self.replica.leader_log(None)?.remote.is_none_or(|remote| remote.end < end) {}
        let sizes = self.dir.segment_sizes(Purpose::Tier).await?;
        self.mend(|segment| reads_back || sizes.get(&segment.name()) != Some(&segment.stored_bytes())).await.map(drop)
    }

    /// Commits a manifest with more closed segments, and without those below the log start. Returns whether it left any.
    async fn upload(&self, checks_manifest: bool) -> Result<bool> {
        let upload = self.cx.begin_upload();
        let log = self.replica.leader_log(None)?;
        let uploader = self.uploader(&log, upload.version);
        let remote = log.remote.as_deref().cloned().unwrap_or_default();
        if remote.manifest.is_none() && !log.settings.is_tiered {
            let is_over = log.remote.is_some() && remote.start <= log.local_start;
            return if is_over { self.submit(&uploader, &log, None).await.map(|()| false) } else { Ok(false) };
        }
        // Below the last stable offset every transaction is decided, so a segment's aborted ranges are final.
        let closed = log.segments.iter().filter(|segment| segment.is_closed && segment.end <= log.last_stable_offset);
        let until = closed.map(|segment| segment.end).next_back().filter(|_| log.settings.local_retention.is_some());
        let waiting = |from: Offset| pieces(&log.segments, from.max(log.start)..until.unwrap_or_default());
        let is_recovered = self.cx.image().bucket().may_have_missed_uploads(log.remote.as_deref());
        let is_outdated = is_recovered || has_moved_start(&remote) || ends_short(&remote, &log);
        if !checks_manifest && !is_outdated && waiting(remote.end).next().is_none() {
            return Ok(false);
        }

        let Draft { mut manifest, start, mut is_changed } = self.draft(&log, &remote, is_recovered).await?;
        let step = one_step(waiting(manifest.segments.last().map_or(start, |last| last.end)), |piece| piece.bytes);
        let has_more = step.last().is_some_and(|last| Some(last.offsets.end) < until);
        let uploaded = uploader.upload_all(step, |segment, index| {
            manifest.push(segment, index);
            is_changed = true;
        });
        let outcome = uploaded.await;
        if is_outdated || is_changed {
            self.commit(&uploader, &log, &manifest, start).await?;
        }
        outcome.map(|()| has_more)
    }

    /// The manifest from the log start on. It is made again if it is lost, or if a recovery has left it short.
    async fn draft(&self, log: &LeaderLog, remote: &RemoteLog, is_recovered: bool) -> Result<Draft> {
        let is_short = ends_short(remote, log) || (is_recovered && remote.end < log.local_start);
        let fault = match self.cx.storage()?.reader.manifest(&self.dir, remote).await {
            Ok(_) if is_short => "it ends before the local log".into(),
            Err(error) if error.is_loss() => error.to_string(),
            loaded => return Ok(Draft { manifest: loaded?.trimmed(log.start), start: log.start, is_changed: false }),
        };
        let (offsets, limit) = (remote.start..remote.end.max(log.local_start), remote.end.max(log.high_watermark));
        let manifest = match rebuild(&self.dir, offsets, limit, is_recovered).await {
            // Nothing shows that the records below the local start were ever uploaded.
            Err(Error::Other(Failure::Invalid(_))) if remote.manifest.is_none() => Manifest::default(),
            rebuilt => rebuilt?,
        };
        let start = manifest.segments.first().map_or(log.start, |first| first.base.max(remote.start));
        warn!("{}: its manifest is made again, from offset {start} on, because {fault}", self.replica.name);
        Ok(Draft { manifest: manifest.trimmed(start), start, is_changed: true })
    }

    pub(super) async fn commit(
        &self,
        uploader: &Uploader<'_>,
        log: &LeaderLog,
        manifest: &Manifest,
        start: Offset,
    ) -> Result<()> {
        let id = uploader.new_id();
        self.dir.put_manifest(Purpose::Tier, id, manifest).await?;
        // The path may have come to lead elsewhere during the upload, as when a file system is unmounted.
        self.cx.own_dir().await?;
        self.submit(uploader, log, Some(manifest.summary(id, start))).await
    }

    async fn submit(&self, uploader: &Uploader<'_>, log: &LeaderLog, remote: Option<RemoteLog>) -> Result<()> {
        let (replaces, began) = (log.remote.as_ref().and_then(|remote| remote.manifest), uploader.version);
        let commit = CommitManifest { partition: self.replica.id, leader_epoch: log.epoch, began, replaces, remote };
        self.cx.cluster().submit(commit).await.map_err(Error::from)
    }

    pub(super) fn uploader(&self, log: &LeaderLog, version: u64) -> Uploader<'_> {
        Uploader {
            cx: self.cx,
            dir: &self.dir,
            replica: self.replica,
            epoch: log.epoch,
            purpose: Purpose::Tier,
            version,
        }
    }
}

/// The first of `all`, and as many more as fit in a step.
pub(super) fn one_step<T>(all: impl Iterator<Item = T>, bytes: impl Fn(&T) -> u64) -> Vec<T> {
    let mut taken = 0;
    let fitting = all.take(STEP_SEGMENTS).take_while(|next| {
        let has_room = taken < STEP_BYTES;
        taken += bytes(next);
        has_room
    });
    fitting.collect()
}

fn has_moved_start(remote: &RemoteLog) -> bool {
    remote.manifest.is_some() && remote.first_epoch.is_none()
}

fn ends_short(remote: &RemoteLog, log: &LeaderLog) -> bool {
    remote.manifest.is_some() && remote.end < log.local_start
}
