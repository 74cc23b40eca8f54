//! What a checkpoint stores so that recovery need not scan: the recovery point, and snapshots of the producers and
//! their transactions.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use raftsman_ids::Offset;
use serde::{Deserialize, Serialize};

use crate::aborted::AbortedIndex;
use crate::directory::{Directory, PRODUCERS, RECOVERY_POINT};
use crate::epochs::Epochs;
use crate::error::Result;
use crate::index::Extent;
use crate::segment::Summary;
use crate::{Log, small_file};

/// The log as it was at a moment when all of it was on disk.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RecoveryPoint {
    pub(crate) segments: Vec<Vouched>,
    pub(crate) epochs: Epochs,
    pub(crate) snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub(crate) aborted: AbortedIndex,
}

/// One segment as it was at the recovery point.
#[derive(Serialize, Deserialize)]
pub(crate) struct Vouched {
    pub(crate) summary: Summary,
    /// The extents of the offset index and the time index, unless they are known to be wrong.
    pub(crate) indexes: Option<(Extent, Extent)>,
}

/// A snapshot of the producers and transactions as they were at a log end, which is a `.producers` file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) offset: Offset,
    /// Whether the file was written. With no producers, it is not.
    pub(crate) has_file: bool,
    /// Whether a transaction was open.
    #[serde(default)]
    pub(crate) has_open: bool,
}

/// How many of the latest snapshots are all kept: a truncation seldom reaches further back. Behind them, each segment
/// keeps one.
const RECENT_SNAPSHOTS: usize = 3;

impl RecoveryPoint {
    pub(crate) fn offset(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |last| last.summary.end)
    }

    pub(crate) fn segment(&self, base: Offset) -> Option<&Vouched> {
        self.segments.binary_search_by_key(&base, |vouched| vouched.summary.base).ok().map(|at| &self.segments[at])
    }
}

/// The files of a checkpoint, to be stored once the segments that they describe are synced.
pub(crate) struct Draft {
    recovery_point: Vec<u8>,
    producers: Option<(Offset, Vec<u8>)>,
    pub(crate) snapshots: Vec<Snapshot>,
    obsolete: Vec<Snapshot>,
}

impl Draft {
    pub(crate) fn store(&self, dir: &Directory, replace: fn(&Path, &[u8]) -> Result<()>) -> Result<()> {
        if let Some((offset, producers)) = &self.producers {
            replace(&dir.numbered(*offset, PRODUCERS), producers)?;
        }
        replace(&dir.named(RECOVERY_POINT), &self.recovery_point)?;
        self.obsolete.iter().try_for_each(|snapshot| small_file::remove(&dir.numbered(snapshot.offset, PRODUCERS)))
    }
}

impl Log {
    /// Encodes the files of a checkpoint at the log end.
    pub(crate) fn draft_checkpoint(&self) -> Draft {
        let end = self.end_offset();
        let mut snapshots = self.snapshots.clone();
        let mut producers = None;
        if snapshots.last().is_none_or(|last| last.offset < end) {
            let has_file =
                !self.producers.is_empty() || self.transactions.were_used() || self.skipped_damage().is_some();
            producers = has_file.then(|| (end, small_file::encode(&(&self.producers, &self.transactions))));
            snapshots.push(Snapshot { offset: end, has_file, has_open: self.transactions.any_is_open() });
        }
        let (older, mut previous) = (snapshots.len().saturating_sub(RECENT_SNAPSHOTS), 0);
        let obsolete = snapshots.extract_if(..older, |snapshot| {
            let segment = self.segments.partition_point(|segment| segment.summary.base <= snapshot.offset);
            // A snapshot with open transactions keeps compaction from removing the markers after it.
            (snapshot.has_open && self.config.compact) || std::mem::replace(&mut previous, segment) == segment
        });
        let obsolete = obsolete.filter(|snapshot| snapshot.has_file).collect();

        let segments = self.segments.iter().map(|segment| Vouched {
            summary: segment.summary,
            indexes: (!segment.misindexed.load(Relaxed)).then(|| (segment.offsets.extent(), segment.times.extent())),
        });
        let (epochs, aborted) = (self.epochs.clone(), self.aborted.clone());
        let point = RecoveryPoint { segments: segments.collect(), epochs, snapshots, aborted };
        Draft { recovery_point: small_file::encode(&point), producers, snapshots: point.snapshots, obsolete }
    }

    /// Whether a marker may still be at `offset`. What cannot be read counts as one, and is left for the scrubber to
    /// find.
    pub(crate) fn may_hold_marker(&self, offset: Offset) -> bool {
        let Some(segment) = self.segments_from(offset).first() else { return false };
        let next = segment.scan_from(offset).and_then(|mut scan| scan.next());
        next.map_or(true, |next| next.is_some_and(|batch| batch.base_offset() == offset && batch.record_count() > 0))
    }
}
