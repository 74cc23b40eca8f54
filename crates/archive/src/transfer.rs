//! Uploading one segment from a leader's log, and reading one back.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use raftsman_broker::{LocalSegment, Replica};
use raftsman_bucket::{Block, BucketError, PartitionDir, Purpose, RemoteSegment, SegmentIndex, SegmentName};
use raftsman_host::random;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_metadata::ObjectId;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::error::{Error, Result};

/// How many segments of one partition, or blocks of one segment, are moved at once.
pub(crate) const AT_ONCE: usize = 8;

/// A leader's uploads into one partition's directory.
pub(crate) struct Uploader<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) dir: &'a PartitionDir,
    pub(crate) replica: &'a Arc<Replica>,
    pub(crate) epoch: LeaderEpoch,
    pub(crate) purpose: Purpose,
    /// The image version that the objects are named for.
    pub(crate) version: u64,
}

/// The records that become one segment in the bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub(crate) offsets: Range<Offset>,
    /// The size and the time of the local segment that they are in.
    pub(crate) bytes: u64,
    pub(crate) latest: Timestamp,
}

/// Cuts `offsets` where the local segments end, so that retention can free as much at a time as it would on disk.
pub(crate) fn pieces(
    segments: &[LocalSegment],
    Range { mut start, end }: Range<Offset>,
) -> impl Iterator<Item = Piece> {
    segments.iter().filter_map(move |segment| {
        let offsets = Some(start..segment.end.min(end)).filter(|offsets| !offsets.is_empty())?;
        start = offsets.end;
        Some(Piece { offsets, bytes: segment.bytes, latest: segment.latest })
    })
}

impl Uploader<'_> {
    pub(crate) fn new_id(&self) -> ObjectId {
        ObjectId { version: self.version, nonce: random::u64() }
    }

    /// Uploads the pieces, and gives each to `done` in order until one fails.
    pub(crate) async fn upload_all(
        &self,
        pieces: Vec<Piece>,
        mut done: impl FnMut(RemoteSegment, &SegmentIndex),
    ) -> Result<()> {
        let mut uploads =
            stream::iter(Vec::from_iter(pieces.into_iter().map(|piece| self.upload(piece)))).buffered(AT_ONCE);
        while let Some((segment, index)) = uploads.try_next().await? {
            done(segment, &index);
        }
        Ok(())
    }

    pub(crate) async fn upload(&self, Piece { offsets, latest, .. }: Piece) -> Result<(RemoteSegment, SegmentIndex)> {
        let name = SegmentName { purpose: self.purpose, base: offsets.start, end: offsets.end, id: self.new_id() };
        let mut index =
            SegmentIndex { aborted: self.replica.aborted_in(offsets.clone()), latest, ..Default::default() };
        let (mut from, mut puts) = (offsets.start, JoinSet::<Result<(), BucketError>>::new());
        let outcome = |joined: Result<_, _>| joined.map_err(|_| Error::Overtaken("the broker is stopping".into()));
        while from < offsets.end {
            let room = self.cx.blocks.clone().acquire_owned().await;
            while let Some(put) = puts.try_join_next() {
                outcome(put)??;
            }
            let batches = self.replica.read_batches(self.epoch, from..offsets.end, Block::MAX_BYTES).await?;
            let batches = batches.ok_or_else(|| Error::Overtaken(format!("offset {from} has left the disk")))?;
            let (dir, block) = (self.dir.clone(), index.add_block(from, &batches));
            puts.spawn(async move { (dir.put_block(name, block, batches.into()).await, room).0 });
            from = block.end;
        }
        while let Some(put) = puts.join_next().await {
            outcome(put)??;
        }
        Ok((self.dir.put_index(name, &index).await?, index))
    }
}

/// Reads every object of a segment, and returns how many there are.
pub(crate) async fn read_back(cx: &Context, dir: &PartitionDir, segment: &RemoteSegment) -> Result<u64, BucketError> {
    let blocks = dir.index(segment.name()).await?.blocks;
    let reads = blocks.iter().map(|block| async move {
        let _room = cx.blocks.acquire().await;
        dir.block(segment.name(), *block).await.map(drop)
    });
    stream::iter(Vec::from_iter(reads)).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    Ok(blocks.len() as u64 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_cut_where_the_local_segments_end() {
        let segments = [10, 20, 30, 40].map(|end| LocalSegment {
            end: Offset(end),
            bytes: 1,
            latest: Timestamp(0),
            is_closed: true,
        });
        let cut = |start, end| {
            format!("{:?}", Vec::from_iter(pieces(&segments, Offset(start)..Offset(end)).map(|it| it.offsets)))
        };
        assert_eq!(cut(13, 35), "[13..20, 20..30, 30..35]");
        assert_eq!(cut(10, 20), "[10..20]");
        assert_eq!(cut(40, 40), "[]");
    }
}
