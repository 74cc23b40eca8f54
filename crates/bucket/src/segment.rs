//! A segment in the bucket: blocks of whole batches, and an index of them.

use std::ops::Range;

use raftsman_codec::{enums, structs};
use raftsman_ids::{LeaderEpoch, Offset, ProducerId, Timestamp};
use raftsman_metadata::{ObjectId, SegmentExtent};
use raftsman_records::{Batches, NO_TIMESTAMP};

/// A segment, as a manifest lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteSegment {
    pub id: ObjectId,
    pub purpose: Purpose,
    pub base: Offset,
    pub end: Offset,
    /// The size of its blocks.
    pub bytes: u64,
    pub max_timestamp: Timestamp,
    /// The time by which it expires, which it has even if its records have none.
    pub latest: Timestamp,
    pub last_epoch: LeaderEpoch,
    pub index_bytes: u64,
}

/// Why a segment or a manifest was uploaded. A backup names the tier's segments too, so those are stored once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Tier,
    Backup,
}

/// All that is known of a segment, from which a lost manifest can be made again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SegmentIndex {
    pub blocks: Vec<Block>,
    /// The aborted transactions that have records in it.
    pub aborted: Vec<AbortedRange>,
    pub epochs: Vec<RemoteEpoch>,
    pub latest: Timestamp,
}

/// One object of batches, as they were in the log. Each is read whole and checked, and none needs a multipart upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub base: Offset,
    pub end: Offset,
    pub bytes: usize,
    /// This covers the batches' offsets and epochs too, which their own checksums leave out.
    pub crc: u32,
    pub max_timestamp: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedRange {
    pub producer: ProducerId,
    pub first_offset: Offset,
    pub marker: Offset,
}

/// A leader epoch, and the offset where it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteEpoch {
    pub epoch: LeaderEpoch,
    pub start: Offset,
}

impl Block {
    /// The most bytes in a block of several batches. A smaller one costs more requests, and a larger one delays a seek.
    pub const MAX_BYTES: usize = 4 << 20;
}

impl RemoteSegment {
    /// The size of all its objects.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes + self.index_bytes
    }

    pub fn extent(&self) -> SegmentExtent {
        SegmentExtent { end: self.end, bytes: self.bytes, latest: self.latest }
    }
}

impl SegmentIndex {
    /// Adds the block that holds these batches, which were read from offset `base` on.
    pub fn add_block(&mut self, base: Offset, batches: &[u8]) -> Block {
        let (bytes, crc) = (batches.len(), crc32c::crc32c(batches));
        let mut block = Block { base, end: base, bytes, crc, max_timestamp: NO_TIMESTAMP };
        for header in Batches::new(batches).flatten().map(|batch| *batch.header()) {
            (block.end, block.max_timestamp) = (header.end_offset(), block.max_timestamp.max(header.max_timestamp()));
            RemoteEpoch { epoch: header.leader_epoch(), start: header.base_offset() }.add_to(&mut self.epochs);
        }
        self.blocks.push(block);
        block
    }

    /// The aborted transactions that a reader of `offsets` must know of.
    pub fn aborted_in(&self, offsets: Range<Offset>) -> Vec<AbortedRange> {
        let later = &self.aborted[self.aborted.partition_point(|aborted| aborted.marker < offsets.start)..];
        later.iter().copied().filter(|aborted| aborted.first_offset < offsets.end).collect()
    }

    /// The segment's entry in a manifest, or `None` if it has no batch.
    pub(crate) fn entry(&self, id: ObjectId, purpose: Purpose, index_bytes: u64) -> Option<RemoteSegment> {
        Some(RemoteSegment {
            id,
            purpose,
            base: self.blocks.first()?.base,
            end: self.blocks.last()?.end,
            bytes: self.blocks.iter().map(|block| block.bytes as u64).sum(),
            max_timestamp: self.blocks.iter().map(|block| block.max_timestamp).max()?,
            latest: self.latest,
            last_epoch: self.epochs.last()?.epoch,
            index_bytes,
        })
    }
}

impl RemoteEpoch {
    pub(crate) fn add_to(self, epochs: &mut Vec<Self>) {
        if epochs.last().is_none_or(|last| last.epoch < self.epoch) {
            epochs.push(self);
        }
    }
}

structs! {
    RemoteSegment { id, purpose, base, end, bytes, max_timestamp, latest, last_epoch, index_bytes };
    SegmentIndex { blocks, aborted, epochs, latest };
    Block { base, end, bytes, crc, max_timestamp };
    AbortedRange { producer, first_offset, marker };
    RemoteEpoch { epoch, start };
}

enums! {
    Purpose { Tier, Backup }
}
