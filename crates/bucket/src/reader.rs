//! Reading tiered partitions for consumers, through the caches.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::{ObjectId, RemoteLog};
use raftsman_records::{Batch, Batches};
use tokio::sync::OwnedSemaphorePermit;

use crate::cache::{ByteBudget, Cache};
use crate::error::Result;
use crate::layout::PartitionDir;
use crate::manifest::Manifest;
use crate::segment::{AbortedRange, Block, Purpose, RemoteSegment, SegmentIndex};

/// How far ahead of a consumer its blocks are downloaded. At 50 ms a request, that allows over 600 MB/s.
const READ_AHEAD_BYTES: usize = 32 << 20;
const READ_AHEAD_SEGMENTS: usize = 64;
/// An index in memory is about this many times its size in the bucket, beside what any entry of a cache takes.
const INDEX_GROWTH: usize = 2;
const ENTRY_BYTES: usize = 1024;

/// A broker's reads of all its tiered partitions.
pub struct RemoteReader {
    manifests: Arc<Cache<ObjectId, Arc<Manifest>>>,
    indexes: Arc<Cache<ObjectId, Arc<SegmentIndex>>>,
    blocks: Arc<Cache<(ObjectId, Offset), Bytes>>,
    /// The room for what has been copied out of blocks, and has yet to be sent. A slow socket holds no block.
    replies: ByteBudget,
}

/// A block that has been downloaded and checked.
pub struct CachedBlock {
    pub block: Block,
    pub index: Arc<SegmentIndex>,
    pub bytes: Bytes,
    segment: ObjectId,
}

/// Whole batches for a consumer.
pub struct RemoteRead {
    /// The batches, of which there is none if the first does not fit.
    pub batches: Bytes,
    pub aborted: Vec<AbortedRange>,
}

struct Reply {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl RemoteReader {
    /// `memory` is `remote.storage.cache.bytes`.
    pub fn new(memory: usize) -> Self {
        let (manifests, indexes, blocks) = (Cache::new(memory / 8), Cache::new(memory / 8), Cache::new(memory / 2));
        Self { manifests, indexes, blocks, replies: ByteBudget::new(memory / 4) }
    }

    pub async fn manifest(&self, dir: &PartitionDir, remote: &RemoteLog) -> Result<Arc<Manifest>> {
        let Some(id) = remote.manifest else { return Ok(Arc::default()) };
        let download = || {
            let dir = dir.clone();
            async move { dir.manifest(Purpose::Tier, id).await.map(Arc::new) }
        };
        self.manifests.get(id, ENTRY_BYTES + remote.segments * size_of::<RemoteSegment>(), download).await
    }

    pub async fn index(&self, dir: &PartitionDir, segment: &RemoteSegment) -> Result<Arc<SegmentIndex>> {
        self.indexes.get(segment.id, index_memory(segment), || download_index(dir, segment)).await
    }

    /// The first block that has any of `offsets`, and a record of `time` or later if one is given.
    pub async fn find_block(
        &self,
        dir: &PartitionDir,
        manifest: &Manifest,
        offsets: Range<Offset>,
        time: Option<Timestamp>,
    ) -> Result<Option<CachedBlock>> {
        let segments = manifest.segments_from(offsets.start).iter().take_while(|segment| segment.base < offsets.end);
        for segment in segments.filter(|segment| Some(segment.max_timestamp) >= time) {
            let index = self.index(dir, segment).await?;
            let found = blocks_in(&index, &offsets).find(|block| Some(block.max_timestamp) >= time).copied();
            if let Some(block) = found {
                let download = || download_block(dir, segment, block);
                let bytes = self.blocks.get((segment.id, block.base), ENTRY_BYTES + block.bytes, download).await?;
                return Ok(Some(CachedBlock { block, index, bytes, segment: segment.id }));
            }
        }
        Ok(None)
    }

    /// Reads from the batch that holds the first of `offsets`, and returns `None` if the bucket has no record among them.
    /// With `at_least_one`, the first batch may exceed `max_bytes`. Batches that compaction emptied are left out.
    pub async fn read(
        &self,
        dir: &PartitionDir,
        remote: &RemoteLog,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<RemoteRead>> {
        let manifest = self.manifest(dir, remote).await?;
        let mut from = offsets.start;
        while let Some(found) = self.find_block(dir, &manifest, from..offsets.end, None).await? {
            self.read_ahead(dir, &manifest, found.block.end..offsets.end);
            let has_records =
                |batch: &Batch<'_>| batch.header().end_offset() > from && batch.header().record_count() > 0;
            let batches = Batches::new(&found.bytes).flatten().filter(has_records);
            let mut batches = batches.take_while(|batch| batch.header().base_offset() < offsets.end).peekable();
            let Some(first) = batches.peek() else {
                from = found.block.end;
                continue;
            };
            let (room, mut length) = (max_bytes.max(if at_least_one { first.as_bytes().len() } else { 0 }), 0);
            let taken = Vec::from_iter(batches.take_while(|batch| {
                length += batch.as_bytes().len();
                length <= room
            }));
            let until = taken.last().map_or(from, |last| last.header().end_offset());
            let batches = self.copy(taken.iter().map(Batch::as_bytes).collect()).await;
            if until >= found.block.end {
                self.blocks.mark_read_to_end((found.segment, found.block.base));
            }
            if found.index.blocks.last().is_some_and(|last| until >= last.end) {
                self.indexes.mark_read_to_end(found.segment);
            }
            return Ok(Some(RemoteRead { batches, aborted: found.index.aborted_in(from..until) }));
        }
        Ok(None)
    }

    /// Waits until a [`read`](Self::read) of `offsets` would be ready at once.
    pub async fn prepare(&self, dir: &PartitionDir, remote: &RemoteLog, offsets: Range<Offset>) -> Result<()> {
        let (manifest, mut from) = (self.manifest(dir, remote).await?, offsets.start);
        while let Some(CachedBlock { block, bytes, .. }) =
            self.find_block(dir, &manifest, from..offsets.end, None).await?
        {
            let headers = Batches::new(&bytes).flatten().map(|batch| *batch.header());
            if headers.filter(|header| header.end_offset() > from).any(|header| header.record_count() > 0) {
                drop(self.replies.take(block.bytes).await);
                break;
            }
            from = block.end;
        }
        Ok(())
    }

    /// Frees what no one has read for a while.
    pub fn expire(&self) {
        self.manifests.expire();
        self.indexes.expire();
        self.blocks.expire();
    }

    async fn copy(&self, batches: Vec<&[u8]>) -> Bytes {
        let _share = self.replies.take(batches.iter().map(|batch| batch.len()).sum()).await;
        Bytes::from_owner(Reply { bytes: batches.concat(), _share })
    }

    /// Begins to download the first blocks of `offsets`, and the indexes of twice as many.
    fn read_ahead(&self, dir: &PartitionDir, manifest: &Manifest, offsets: Range<Offset>) {
        let (window, mut ahead) = (READ_AHEAD_BYTES.min(self.blocks.capacity() / 2), 0);
        let segments = manifest.segments_from(offsets.start).iter().take_while(|segment| segment.base < offsets.end);
        for segment in segments.take(READ_AHEAD_SEGMENTS) {
            if ahead >= 2 * window {
                return;
            }
            let Some(index) = self.indexes.prefetch(segment.id, index_memory(segment), || download_index(dir, segment))
            else {
                ahead += segment.bytes as usize;
                continue;
            };
            for &block in blocks_in(&index, &offsets) {
                ahead += block.bytes;
                if ahead <= window {
                    let download = || download_block(dir, segment, block);
                    self.blocks.prefetch((segment.id, block.base), ENTRY_BYTES + block.bytes, download);
                }
            }
        }
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn blocks_in<'a>(index: &'a SegmentIndex, offsets: &'a Range<Offset>) -> impl Iterator<Item = &'a Block> {
    index.blocks.iter().skip_while(|block| block.end <= offsets.start).take_while(|block| block.base < offsets.end)
}

fn index_memory(segment: &RemoteSegment) -> usize {
    ENTRY_BYTES + INDEX_GROWTH * segment.index_bytes as usize
}

fn download_index(
    dir: &PartitionDir,
    segment: &RemoteSegment,
) -> impl Future<Output = Result<Arc<SegmentIndex>>> + use<> {
    let (dir, name) = (dir.clone(), segment.name());
    async move { dir.index(name).await.map(Arc::new) }
}

fn download_block(
    dir: &PartitionDir,
    segment: &RemoteSegment,
    block: Block,
) -> impl Future<Output = Result<Bytes>> + use<> {
    let (dir, name) = (dir.clone(), segment.name());
    async move { dir.block(name, block).await }
}
