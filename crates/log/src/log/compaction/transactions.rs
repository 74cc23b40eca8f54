//! What compaction needs to know of transactions: which were aborted, and which markers can be discarded.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use raftsman_ids::{Offset, ProducerId};
use raftsman_records::Header;

use super::{StepError, walk};
use crate::Log;
use crate::aborted::AbortedIndex;
use crate::segment::Segment;

/// What a pass knows of the transactions that it covers, all of which have ended.
#[derive(Default)]
pub(super) struct CleanedTxns {
    /// The first offset of each aborted transaction, by its producer and marker.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    /// The offsets, rising, of the markers whose transactions have no batch left after earlier passes.
    discardable: Vec<Offset>,
}

/// The log's aborted transactions, as of when a pass is planned.
pub(super) struct AbortedTxns {
    aborted: AbortedIndex,
    /// The offset of the first producer snapshot that has an open transaction. A replay from it needs the markers after
    /// it.
    markers_needed_from: Option<Offset>,
}

impl Log {
    /// The aborted transactions, or `None` if the log has never had a transaction, which spares the pass a scan.
    pub(super) fn aborted_txns(&self) -> Option<AbortedTxns> {
        let markers_needed_from = self.snapshots.iter().find(|snapshot| snapshot.has_open).map(|first| first.offset);
        self.transactions.were_used().then(|| AbortedTxns { aborted: self.aborted.clone(), markers_needed_from })
    }
}

impl AbortedTxns {
    /// Scans the pass's segments for markers that can be discarded.
    pub(super) fn resolve(self, segments: &VecDeque<Segment>, stop: &AtomicBool) -> Result<CleanedTxns, StepError> {
        let (mut writing, mut discardable) = (HashSet::new(), Vec::new());
        for segment in segments {
            walk(segment, Offset(0), stop, |_, batch| {
                let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { return Ok(true) };
                let offset = batch.base_offset();
                if !batch.is_control() {
                    writing.insert(producer.id);
                } else if !writing.remove(&producer.id) && self.markers_needed_from.is_none_or(|from| offset < from) {
                    discardable.push(offset);
                }
                Ok(true)
            })?;
        }
        let end = segments.back().map_or(Offset(0), |last| last.summary.end);
        let aborted = self.aborted.overlapping(Offset(0)..end).into_iter();
        Ok(CleanedTxns {
            aborted: aborted.map(|one| ((one.producer, one.marker), one.first_offset)).collect(),
            discardable,
        })
    }
}

impl CleanedTxns {
    pub(super) fn is_aborted(&self, batch: &Header) -> bool {
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { return false };
        let (id, offset) = (producer.id, batch.base_offset());
        let next = self.aborted.range((id, offset + 1)..=(id, Offset(i64::MAX))).next();
        next.is_some_and(|(_, first_offset)| *first_offset <= offset)
    }

    pub(super) fn is_discardable(&self, marker: Offset) -> bool {
        self.discardable.binary_search(&marker).is_ok()
    }

    /// Takes the discardable markers among `offsets` out of the index.
    pub(super) fn prune(&self, index: &mut AbortedIndex, offsets: Range<Offset>) {
        if !self.discardable.is_empty() {
            index.retain(|marker| !offsets.contains(&marker) || !self.is_discardable(marker));
        }
    }
}
