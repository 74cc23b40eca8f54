//! Writing a checkpoint: the recovery point, and a snapshot of the producers and their transactions.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use raftsman_ids::Offset;

use crate::directory::{Directory, PRODUCERS, RECOVERY_POINT};
use crate::error::Result;
use crate::format::Format;
use crate::recovery_point::{ProducerSnapshot, RecoveryPoint, SegmentCheckpoint};
use crate::{Log, small_file};

/// How many of the latest snapshots are all kept: a truncation seldom reaches further back. Behind them, each segment
/// keeps one.
const RECENT_SNAPSHOTS: usize = 3;

/// The files of a checkpoint, to be stored once the segments that they describe are synced.
pub(super) struct PendingCheckpoint {
    recovery_point: Vec<u8>,
    producers: Option<(Offset, Vec<u8>)>,
    pub(super) snapshots: Vec<ProducerSnapshot>,
    obsolete: Vec<ProducerSnapshot>,
}

impl PendingCheckpoint {
    pub(super) fn store(&self, dir: &Directory, replace: fn(&Path, &[u8]) -> Result<()>) -> Result<()> {
        if let Some((offset, producers)) = &self.producers {
            replace(&dir.numbered(*offset, PRODUCERS), producers)?;
        }
        replace(&dir.named(RECOVERY_POINT), &self.recovery_point)?;
        self.obsolete.iter().try_for_each(|snapshot| small_file::remove(&dir.numbered(snapshot.offset, PRODUCERS)))
    }
}

impl Log {
    /// Encodes the files of a checkpoint at the log end.
    pub(super) fn prepare_checkpoint(&self) -> PendingCheckpoint {
        let end = self.end_offset();
        let mut snapshots = self.snapshots.clone();
        let mut producers = None;
        if snapshots.last().is_none_or(|last| last.offset < end) {
            let has_file =
                !self.producers.is_empty() || self.transactions.were_used() || self.skipped_damage().is_some();
            producers = has_file.then(|| (end, Format::PRODUCERS.encode(&(&self.producers, &self.transactions))));
            snapshots.push(ProducerSnapshot { offset: end, has_file, has_open: self.transactions.any_is_open() });
        }
        let (older, mut previous) = (snapshots.len().saturating_sub(RECENT_SNAPSHOTS), 0);
        let obsolete = snapshots.extract_if(..older, |snapshot| {
            let segment = self.segments.partition_point(|segment| segment.summary.base <= snapshot.offset);
            // A snapshot with open transactions keeps compaction from removing the markers after it.
            (snapshot.has_open && self.config.compact) || std::mem::replace(&mut previous, segment) == segment
        });
        let obsolete = obsolete.filter(|snapshot| snapshot.has_file).collect();

        let segments = self.segments.iter().map(|segment| SegmentCheckpoint {
            summary: segment.summary,
            indexes: (!segment.misindexed.load(Relaxed)).then(|| (segment.offsets.extent(), segment.times.extent())),
        });
        let (epochs, aborted) = (self.epochs.clone(), self.aborted.clone());
        let point = RecoveryPoint { segments: segments.collect(), epochs, snapshots, aborted };
        PendingCheckpoint {
            recovery_point: Format::RECOVERY_POINT.encode(&point),
            producers,
            snapshots: point.snapshots,
            obsolete,
        }
    }
}
