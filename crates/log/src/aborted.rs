//! The index of a log's aborted transactions, which Kafka keeps in `.txnindex` files.

use std::ops::Range;

use imbl::Vector;
use raftsman_ids::{Offset, ProducerId};
use raftsman_records::Header;
use serde::{Deserialize, Serialize};

/// A log's aborted transactions, in order of marker. It is stored in the recovery point. Cheap to clone.
///
/// An entry must never outlive its marker: a consumer would go on to skip the producer's later transactions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AbortedIndex(Vector<AbortedTxn>);

/// A transaction that was aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedTxn {
    pub producer: ProducerId,
    pub first_offset: Offset,
    /// The offset of its abort marker.
    pub marker: Offset,
    /// The last stable offset once the marker was written. No transaction with a later marker begins below it, which
    /// ends a search.
    pub(crate) stable_after: Offset,
}

impl AbortedIndex {
    /// The aborted transactions that a reader of `offsets` must know of.
    pub fn overlapping(&self, offsets: Range<Offset>) -> Vec<AbortedTxn> {
        let mut found = Vec::new();
        for aborted in self.0.skip(self.place_of(offsets.start)).iter() {
            found.extend((aborted.first_offset < offsets.end).then_some(*aborted));
            if aborted.stable_after >= offsets.end {
                break;
            }
        }
        found
    }

    /// Whether the batch belongs to an aborted transaction.
    pub fn covers(&self, batch: &Header) -> bool {
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { return false };
        self.overlapping(batch.base_offset()..batch.end_offset()).iter().any(|aborted| aborted.producer == producer.id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn extend(&mut self, aborted: Option<AbortedTxn>) {
        self.0.extend(aborted);
    }

    /// Keeps only the transactions whose markers lie in `offsets`.
    pub(crate) fn confine(&mut self, offsets: Range<Offset>) {
        drop(self.0.split_off(self.place_of(offsets.end)));
        self.0 = self.0.skip(self.place_of(offsets.start));
    }

    pub(crate) fn retain(&mut self, mut keeps_marker: impl FnMut(Offset) -> bool) {
        self.0 = self.0.iter().copied().filter(|aborted| keeps_marker(aborted.marker)).collect();
    }

    fn place_of(&self, marker: Offset) -> usize {
        self.0.binary_search_by_key(&marker, |aborted| aborted.marker).unwrap_or_else(|place| place)
    }
}
