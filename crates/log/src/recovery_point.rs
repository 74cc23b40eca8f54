//! The recovery point: what a checkpoint stores so that recovery need not scan.

use raftsman_ids::Offset;
use serde::{Deserialize, Serialize};

use crate::aborted::AbortedIndex;
use crate::epochs::LeaderEpochCache;
use crate::index::IndexExtent;
use crate::segment::SegmentSummary;

/// The log as it was at a moment when all of it was on disk.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RecoveryPoint {
    pub(crate) segments: Vec<SegmentCheckpoint>,
    pub(crate) epochs: LeaderEpochCache,
    pub(crate) snapshots: Vec<ProducerSnapshot>,
    pub(crate) aborted: AbortedIndex,
}

/// One segment as it was at the recovery point.
#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentCheckpoint {
    pub(crate) summary: SegmentSummary,
    /// The extents of the offset index and the time index, unless they are known to be wrong.
    pub(crate) indexes: Option<(IndexExtent, IndexExtent)>,
}

/// A snapshot of the producers and transactions as they were at a log end, which is a `.producers` file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerSnapshot {
    pub(crate) offset: Offset,
    /// Whether the file was written. With no producers, it is not.
    pub(crate) has_file: bool,
    /// Whether a transaction was open.
    pub(crate) has_open: bool,
}

impl RecoveryPoint {
    pub(crate) fn offset(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |last| last.summary.end)
    }

    pub(crate) fn segment(&self, base: Offset) -> Option<&SegmentCheckpoint> {
        self.segments
            .binary_search_by_key(&base, |checkpoint| checkpoint.summary.base)
            .ok()
            .map(|at| &self.segments[at])
    }
}
