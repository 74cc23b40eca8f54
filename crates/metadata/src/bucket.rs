//! What the image holds of the bucket: whose it is, and where each partition's manifest lies.
//!
//! A bucket cannot be trusted to order two writers, so an object counts only once the image names it.

use raftsman_ids::{ClaimId, LeaderEpoch, Offset, PartitionId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BucketState {
    pub claim: Option<BucketClaim>,
    /// The image version at which the latest backup or sweep began. Each voids the one before.
    pub turn: u64,
    /// No upload that began before this image version is committed any more, so its objects may be swept.
    pub horizon: u64,
    pub last_backup: Option<LastBackup>,
    /// The image version of the latest `cluster recover`, or 0.
    pub recovered_at: u64,
}

/// A cluster's claim to a prefix of a bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketClaim {
    /// Names the cluster's directory. It is not the cluster's id, which operators can give to several clusters.
    pub id: ClaimId,
    pub url: String,
    /// What the directory's `owner` holds. It tells the directory from one of the same path on another machine.
    /// It is 0 until that object is written.
    pub nonce: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastBackup {
    pub id: String,
    pub taken_at: Timestamp,
    /// Whether `backup verify` has found fault with it, so that the next backup must not build on it.
    pub is_damaged: bool,
}

/// The unique part of an object's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    /// The image version at which its upload began.
    pub version: u64,
    pub nonce: u64,
}

/// The part of a partition that is in the bucket (KIP-405), in as much detail as is needed while the bucket is away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RemoteLog {
    /// The partition's log start, unless its records all lie after `end`.
    pub start: Offset,
    pub end: Offset,
    /// `None` if no record is left in the bucket.
    pub manifest: Option<ObjectId>,
    pub segments: usize,
    pub bytes: u64,
    /// The time of the newest record.
    pub latest: Timestamp,
    pub oldest: Option<SegmentExtent>,
    /// The leader epoch at `start`, which is unknown from a move of that until the next manifest.
    pub first_epoch: Option<LeaderEpoch>,
    pub last_epoch: Option<LeaderEpoch>,
    /// The image version at which a leader last committed a manifest, even an empty one.
    pub committed_at: u64,
}

/// What retention needs to know of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentExtent {
    pub end: Offset,
    pub bytes: u64,
    /// The time of its newest record, or else of its last append.
    pub latest: Timestamp,
}

/// One partition of a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackedUpPartition {
    pub partition: PartitionId,
    pub start: Offset,
    pub end: Offset,
    /// `None` if the partition is empty.
    pub manifest: Option<ObjectId>,
    pub bytes: u64,
}

impl BucketState {
    /// Whether the bucket may have segments of a tiered partition that only the voters lost in a recovery knew of.
    pub fn may_have_missed_uploads(&self, remote: Option<&RemoteLog>) -> bool {
        remote.map_or(0, |remote| remote.committed_at) < self.recovered_at
    }
}

impl RemoteLog {
    /// The log once its start has moved up to `start`.
    pub fn starting_at(self, start: Offset) -> Self {
        match start {
            _ if start >= self.end => Self { start, end: start, committed_at: self.committed_at, ..Self::default() },
            _ if start > self.start => Self { start, first_epoch: None, ..self },
            _ => self,
        }
    }
}
