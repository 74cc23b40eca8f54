//! One partition's tier: uploading its closed segments, committing its manifest, and trimming its disks.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use raftsman_broker::{LeaderLog, Replica};
use raftsman_bucket::{ClusterDir, Manifest, PartitionDir, Purpose};
use raftsman_decisions::CommitManifest;
use raftsman_ids::Offset;
use raftsman_metadata::RemoteLog;
use tracing::{debug, warn};

use super::rebuild::rebuild;
use super::retention::local_expired_end;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::transfer::{AT_ONCE, Piece, Uploader, pieces, read_back};

/// A step ends once it has moved this much, so that its work is committed and other partitions get their turn.
const STEP_BYTES: u64 = 256 << 20;
const STEP_SEGMENTS: usize = 256;

pub(crate) struct PartitionTier<'a> {
    cx: &'a Context,
    dir: PartitionDir,
    replica: &'a Arc<Replica>,
}

impl<'a> PartitionTier<'a> {
    pub(crate) fn new(cx: &'a Context, dir: &ClusterDir, replica: &'a Arc<Replica>) -> Self {
        Self { cx, dir: dir.partition(replica.id), replica }
    }

    /// Uploads and trims a little, and returns whether there is more to do.
    pub(super) async fn step(&self) -> Result<bool> {
        let _turn = self.replica.upload_turn.lock().await;
        let uploaded = self.upload(self.cx.storage()?.recent_loss().is_some()).await;
        // A bucket that is full takes no upload, and what it has may still leave the disks.
        let trimmed = self.trim_disks().await;
        Ok(uploaded? | trimmed?)
    }

    /// Uploads the closed segments below `end`, so that a backup need not store them a second time.
    pub(crate) async fn catch_up(&self, end: Offset) -> Result<()> {
        let _turn = self.replica.upload_turn.lock().await;
        while self.upload(true).await? && self.replica.leader_log(None)?.remote.is_none_or(|remote| remote.end < end) {}
        Ok(())
    }

    /// Commits a manifest with more closed segments, and without those below the log start. Returns whether it left any.
    async fn upload(&self, checks_manifest: bool) -> Result<bool> {
        let (upload, log) = (self.cx.begin_upload(), self.replica.leader_log(None)?);
        let (uploader, remote) =
            (self.uploader(&log, upload.version), log.remote.as_deref().cloned().unwrap_or_default());
        if remote.manifest.is_none() && !log.settings.is_tiered {
            let is_over = log.remote.is_some() && remote.start <= log.local_start;
            return if is_over { self.submit(&uploader, &log, None).await.map(|()| false) } else { Ok(false) };
        }
        // Below the last stable offset every transaction is decided, so a segment's aborted ranges are final.
        let closed = log.segments.iter().filter(|segment| segment.is_closed && segment.end <= log.last_stable_offset);
        let until = closed.map(|segment| segment.end).next_back().filter(|_| log.settings.local_retention.is_some());
        let waiting = |from: Offset| pieces(&log.segments, from.max(log.start)..until.unwrap_or_default());
        let is_outdated = remote.manifest.is_some() && (remote.first_epoch.is_none() || remote.end < log.local_start);
        if !checks_manifest && !is_outdated && waiting(remote.end).next().is_none() {
            return Ok(false);
        }

        let (mut manifest, is_rebuilt) = self.load_manifest(&log, &remote).await?;
        let start = manifest.segments.first().map_or(log.start, |first| first.base.max(log.start));
        let from = manifest.segments.last().map_or(start, |last| last.end);
        let (step, known) = (one_step(waiting(from), |piece| piece.bytes), manifest.segments.len());
        let has_more = step.last().is_some_and(|last| Some(last.offsets.end) < until);
        let outcome = uploader.upload_all(step, |segment, index| manifest.push(segment, index)).await;
        if is_outdated || is_rebuilt || manifest.segments.len() > known {
            self.commit(&uploader, &log, &manifest, start).await?;
        }
        outcome.map(|()| has_more)
    }

    /// The manifest from the log start on, and whether it had to be made again.
    async fn load_manifest(&self, log: &LeaderLog, remote: &RemoteLog) -> Result<(Manifest, bool)> {
        let fault = match self.cx.storage()?.reader.manifest(&self.dir, remote).await {
            Ok(_) if remote.manifest.is_some() && remote.end < log.local_start => "it ends before the local log".into(),
            Err(error) if error.is_loss() => error.to_string(),
            loaded => return Ok((loaded?.trimmed(log.start), false)),
        };
        let (offsets, limit) = (log.start..remote.end.max(log.local_start), remote.end.max(log.high_watermark));
        let manifest = rebuild(&self.dir, offsets, limit, self.cx.image().recovery().count > 0).await?;
        warn!("{}: its manifest is made again from its segments, because {fault}", self.replica.name);
        Ok((manifest.trimmed(log.start), true))
    }

    /// Takes uploaded segments off the disks by `local.retention.*`, and returns whether more are due. Each is read back
    /// first, since this is the last moment at which a copy that the bucket has lost can be made again.
    async fn trim_disks(&self) -> Result<bool> {
        let (upload, log) = (self.cx.begin_upload(), self.replica.leader_log(None)?);
        let Some(expired_end) = local_expired_end(&log, self.cx.expiry_time()) else { return Ok(false) };
        // A mirror needs its last batch on disk, to compare with the source's.
        if log.segments.last().is_some_and(|last| !last.is_closed && last.end <= expired_end)
            && !log.epoch.is_mirrored()
        {
            self.replica.close_segment();
        }
        let Some(remote) = log.remote.as_deref().filter(|remote| remote.manifest.is_some()) else { return Ok(false) };
        let due = log.segments.iter().filter(|segment| segment.is_closed && segment.end <= expired_end.min(remote.end));
        let Some(end) = one_step(due.clone(), |segment| segment.bytes).last().map(|last| last.end) else {
            return Ok(false);
        };

        let mut manifest = self.cx.storage()?.reader.manifest(&self.dir, remote).await?.trimmed(log.start);
        let leaving = manifest.segments.iter().enumerate().filter(|(_, it)| it.end > log.local_start && it.base < end);
        let checks = leaving.map(async |(place, segment)| (place, read_back(self.cx, &self.dir, segment).await));
        let checked: Vec<_> = stream::iter(Vec::from_iter(checks)).buffer_unordered(AT_ONCE).collect().await;
        let (uploader, mut is_mended) = (self.uploader(&log, upload.version), false);
        for (place, error) in checked.into_iter().filter_map(|(place, outcome)| Some((place, outcome.err()?))) {
            let lost = &mut manifest.segments[place];
            let offsets = lost.base.max(log.start)..lost.end;
            if !error.is_loss() || offsets.start < log.local_start {
                return Err(error.into());
            }
            warn!("{}: a segment is uploaded again, because {error}", self.replica.name);
            (*lost, _) = uploader.upload(Piece { offsets, bytes: lost.bytes, latest: lost.latest }).await?;
            is_mended = true;
        }
        if is_mended {
            return self.commit(&uploader, &log, &manifest, log.start).await.map(|()| true);
        }
        // The checks take long, and tiering may have been turned off meanwhile.
        let now = self.replica.leader_log(Some(log.epoch))?;
        if now.settings.local_retention.is_none() || now.remote.is_none_or(|remote| remote.end < end) {
            return Ok(false);
        }
        self.replica.advance_local_start(end).await?;
        debug!("{}: the records below offset {end} are now only in the bucket", self.replica.name);
        Ok(due.map(|segment| segment.end).next_back() > Some(end))
    }

    async fn commit(&self, uploader: &Uploader<'_>, log: &LeaderLog, manifest: &Manifest, start: Offset) -> Result<()> {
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

    fn uploader(&self, log: &LeaderLog, version: u64) -> Uploader<'_> {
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
fn one_step<T>(all: impl Iterator<Item = T>, bytes: impl Fn(&T) -> u64) -> Vec<T> {
    let mut taken = 0;
    let fitting = all.take(STEP_SEGMENTS).take_while(|next| {
        let has_room = taken < STEP_BYTES;
        taken += bytes(next);
        has_room
    });
    fitting.collect()
}
