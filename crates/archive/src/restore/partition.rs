//! Filling one partition from a backup, as its leader. It goes on from the end of the log, so it can be resumed.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError;
use raftsman_broker::{Acknowledgement, Replica};
use raftsman_bucket::{BucketError, Manifest, PartitionDir, Purpose, RemoteSegment};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_peer::archive::RestorePartition;
use raftsman_records::{BatchBuilder, Batches};
use tokio::time::sleep;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::tier::PartitionTier;

/// How many blocks, and how many indexes, are downloaded ahead of the appends.
const READ_AHEAD: usize = 4;
/// The most that is appended while the replica is locked.
const RUN_BYTES: usize = 1 << 20;
const TIERING_STEP_BYTES: usize = 512 << 20;
const COMMIT_POLL: Duration = Duration::from_millis(5);

struct PartitionFiller<'a> {
    cx: &'a Context,
    replica: &'a Arc<Replica>,
    epoch: LeaderEpoch,
    /// The offsets that are still to be appended.
    left: Range<Offset>,
    /// The commit of the last block, which the next waits for so that the followers keep up.
    commit: Option<Acknowledgement>,
}

/// Returns the leader epoch, once the partition has all of the backup's records committed.
pub(crate) async fn fill(
    cx: &Context,
    RestorePartition { url, claim, source, target }: RestorePartition,
) -> Result<LeaderEpoch> {
    let (view, dir) = (cx.cluster().view(), cx.bucket_at(&url)?.cluster(claim).partition(source.partition));
    let (topic, replica) = (&view.topic(target.topic)?.topic, view.replica(target)?);
    if topic.restoring_from.is_none() {
        return Err(Error::invalid("another restore has finished it"));
    }
    let epoch = replica.led_epoch().filter(|epoch| epoch.is_mirrored()).ok_or(ResponseError::NotLeaderOrFollower)?;
    let held = replica.copy_extent(Some(epoch))?.end;
    let mut filler = PartitionFiller { cx, replica, epoch, left: held.max(source.start)..source.end, commit: None };
    match source.manifest {
        _ if held >= source.end => {}
        Some(id) => filler.copy(&dir, &dir.manifest(Purpose::Backup, id).await?).await?,
        // All its records had been deleted. An empty batch takes the log to the same end.
        None => _ = replica.append_mirrored(&BatchBuilder::placeholder(source.end - 1), epoch)?,
    }
    while replica.copy_extent(Some(epoch))?.high_watermark < source.end {
        sleep(COMMIT_POLL).await;
    }
    replica.advance_start(source.start).await?;
    Ok(epoch)
}

impl PartitionFiller<'_> {
    async fn copy(&mut self, dir: &PartitionDir, manifest: &Manifest) -> Result<()> {
        let Range { start, end } = self.left;
        let read_index = |segment: RemoteSegment| async move {
            let blocks =
                dir.index(segment.name()).await?.blocks.into_iter().filter(move |it| it.end > start && it.base < end);
            Ok::<_, BucketError>(stream::iter(blocks.map(move |block| Ok((segment.name(), block)))))
        };
        let blocks =
            stream::iter(manifest.segments_from(start).to_vec()).map(read_index).buffered(READ_AHEAD).try_flatten();
        let download = |(segment, block)| async move { dir.block(segment, block).await.map(|bytes| (block, bytes)) };
        let mut blocks = blocks.map_ok(download).try_buffered(READ_AHEAD).boxed();
        let mut untiered_bytes = 0;
        while let Some((block, batches)) = blocks.try_next().await? {
            if block.base > self.left.start {
                break;
            }
            if let Some(commit) = self.commit.take() {
                commit.await.map_err(|_| ResponseError::NotLeaderOrFollower)?;
            }
            self.append(&batches).await?;
            untiered_bytes += batches.len();
            if untiered_bytes >= TIERING_STEP_BYTES {
                self.keep_tier_up().await?;
                untiered_bytes = 0;
            }
        }
        match self.left.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(format!("the backup has no record at offset {}", self.left.start))),
        }
    }

    /// Has a tiered partition upload and trim what it can, so that its history never has to fit on the disks.
    async fn keep_tier_up(&self) -> Result<()> {
        if self.replica.leader_log(Some(self.epoch))?.settings.is_tiered {
            let tier = PartitionTier::new(self.cx, &self.cx.own_dir().await?, self.replica);
            while tier.step().await? {}
        }
        Ok(())
    }

    /// Appends those of a block's batches that are still wanted. Segments of a backup may overlap, and reach past its cut.
    async fn append(&mut self, mut batches: &[u8]) -> Result<()> {
        loop {
            let headers = Batches::new(batches).flatten().map(|batch| *batch.header());
            let held = headers.clone().take_while(|header| header.end_offset() <= self.left.start);
            let (skipped, mut length) = (held.map(|header| header.size()).sum(), 0);
            for header in headers.filter(|header| header.end_offset() > self.left.start) {
                if header.end_offset() > self.left.end || length >= RUN_BYTES {
                    break;
                }
                length += header.size();
            }
            if length == 0 {
                return Ok(());
            }
            batches = &batches[skipped..];
            (self.left.start, self.commit) = self.replica.append_mirrored(&batches[..length], self.epoch)?;
            tokio::task::yield_now().await;
        }
    }
}
