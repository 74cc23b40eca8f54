use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use raftsman_ids::{Offset, ProducerId};
use raftsman_records::Header;

use super::{Halt, walk};
use crate::Log;
use crate::aborted::AbortedIndex;
use crate::segment::Segment;

/// What a pass knows of the transactions that it covers, all of which have ended.
#[derive(Default)]
pub(super) struct Outcomes {
    /// The first offset of each aborted transaction, by its producer and marker.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    /// The markers that an earlier pass has left no batch to end. Rising.
    spent: Vec<Offset>,
}

/// What the log says of its transactions when a pass is planned.
pub(super) struct Evidence {
    aborted: AbortedIndex,
    /// A replay from a snapshot that holds open transactions needs the markers after it.
    markers_needed_from: Option<Offset>,
}

impl Log {
    /// `None` for a log with no transactions, which so is spared a walk.
    pub(super) fn evidence(&self) -> Option<Evidence> {
        let markers_needed_from = self.snapshots.iter().find(|snapshot| snapshot.has_open).map(|first| first.offset);
        self.transactions.were_used().then(|| Evidence { aborted: self.aborted.clone(), markers_needed_from })
    }
}

impl Evidence {
    pub(super) fn weigh(self, segments: &VecDeque<Segment>, stop: &AtomicBool) -> Result<Outcomes, Halt> {
        let (mut writing, mut spent) = (HashSet::new(), Vec::new());
        for segment in segments {
            walk(segment, Offset(0), stop, |_, batch| {
                let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { return Ok(true) };
                let offset = batch.base_offset();
                if !batch.is_control() {
                    writing.insert(producer.id);
                } else if !writing.remove(&producer.id) && self.markers_needed_from.is_none_or(|from| offset < from) {
                    spent.push(offset);
                }
                Ok(true)
            })?;
        }
        let end = segments.back().map_or(Offset(0), |last| last.summary.end);
        let aborted = self.aborted.overlapping(Offset(0)..end).into_iter();
        Ok(Outcomes { aborted: aborted.map(|one| ((one.producer, one.marker), one.first_offset)).collect(), spent })
    }
}

impl Outcomes {
    pub(super) fn is_aborted(&self, batch: &Header) -> bool {
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { return false };
        let (id, offset) = (producer.id, batch.base_offset());
        let next = self.aborted.range((id, offset + 1)..=(id, Offset(i64::MAX))).next();
        next.is_some_and(|(_, first_offset)| *first_offset <= offset)
    }

    pub(super) fn is_spent(&self, marker: Offset) -> bool {
        self.spent.binary_search(&marker).is_ok()
    }

    /// Takes the spent markers among `offsets` out of the index.
    pub(super) fn prune(&self, index: &mut AbortedIndex, offsets: Range<Offset>) {
        if !self.spent.is_empty() {
            index.retain(|marker| !offsets.contains(&marker) || !self.is_spent(marker));
        }
    }
}
