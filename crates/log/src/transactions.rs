//! A log's open transactions, which hold back its last stable offset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use raftsman_ids::{Offset, ProducerEpoch, ProducerId, TxnResult};
use raftsman_records::{Header, Marker};
use serde::{Deserialize, Serialize};

use crate::aborted::AbortedTxn;

/// The transactions whose outcome readers may not see yet. It is stored in the snapshots, beside the producers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: BTreeMap<ProducerId, OpenTxn>,
    /// The first offsets of the transactions in `open`.
    first_offsets: BTreeSet<Offset>,
    /// The transactions whose marker may be above the high watermark, each from its first offset to its marker, in
    /// order of marker.
    ending: VecDeque<Range<Offset>>,
    /// Where the last transactional batch ends. `None` in a log that has never had one.
    end_offset: Option<Offset>,
    /// Damage that a replay had to skip, which may hide markers and whole transactions. The range runs from the last
    /// stable offset before the damage to its end. Snapshots keep it, so that a restart does not forget it.
    /// The field is optional in version 1 of `.producers`.
    #[serde(default)]
    skipped_damage: Option<Range<Offset>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OpenTxn {
    pub(crate) first_offset: Offset,
    /// The producer epoch of its last batch.
    pub(crate) epoch: ProducerEpoch,
    /// Where its last batch ends, if a mirror copied it. The field is optional in version 1 of `.producers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mirrored_end: Option<Offset>,
}

/// The most transactions in `ending`. Forgetting one early shows nothing that could be taken back, since its
/// coordinator has stored the outcome.
const MAX_ENDING: usize = 4096;

impl Transactions {
    /// Takes note of a transactional batch that is in the log. Returns the transaction that it aborts, if it does.
    pub(crate) fn observe(&mut self, batch: &Header, marker: Option<&Marker>) -> Option<AbortedTxn> {
        let (producer, offset) = (batch.producer()?, batch.base_offset());
        self.end_offset = Some(batch.end_offset());
        if !batch.is_control() {
            let first_offset = self.open.get(&producer.id).map_or(offset, |open| open.first_offset);
            let mirrored_end = batch.leader_epoch().is_mirrored().then_some(batch.end_offset());
            self.open.insert(producer.id, OpenTxn { first_offset, epoch: producer.epoch, mirrored_end });
            self.first_offsets.insert(first_offset);
        }
        let (outcome, OpenTxn { first_offset, .. }) = (marker?.outcome, self.open.remove(&producer.id)?);
        self.first_offsets.remove(&first_offset);
        if self.ending.len() == MAX_ENDING {
            self.ending.pop_front();
        }
        self.ending.push_back(first_offset..offset);
        let stable_after = self.first_offsets.first().copied().unwrap_or(batch.end_offset());
        (outcome == TxnResult::Abort).then_some(AbortedTxn {
            producer: producer.id,
            first_offset,
            marker: offset,
            stable_after,
        })
    }

    /// The first offset that `read_committed` consumers may not see, if any transaction holds them back.
    pub(crate) fn first_unstable_offset(&self, high_watermark: Offset) -> Option<Offset> {
        // With no sign of transactions, damage holds back no reader who seeks past it.
        let damage = self.skipped_damage.iter().filter(|_| self.were_used());
        let ending = self.ending.iter().rev().take_while(|span| span.end >= high_watermark);
        ending.chain(damage).map(|span| span.start).chain(self.first_offsets.first().copied()).min()
    }

    pub(crate) fn handle_high_watermark(&mut self, high_watermark: Offset) {
        while self.ending.pop_front_if(|span| span.end < high_watermark).is_some() {}
    }

    pub(crate) fn open(&self) -> &BTreeMap<ProducerId, OpenTxn> {
        &self.open
    }

    pub(crate) fn is_open(&self, producer: ProducerId) -> bool {
        self.open.contains_key(&producer)
    }

    pub(crate) fn any_is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn were_used(&self) -> bool {
        self.end_offset.is_some()
    }

    pub(crate) fn may_be_open(&self) -> bool {
        self.any_is_open() || self.skipped_damage.is_some()
    }

    pub(crate) fn any_wrote_past(&self, offset: Offset) -> bool {
        self.end_offset > Some(offset) || self.skipped_damage.is_some()
    }

    /// Takes note of damage in place of batches. The open transactions may have ended in it, so the skipped range holds
    /// back readers in their place, and a producer that writes again begins anew. Nothing is then left once the log
    /// start has passed.
    pub(crate) fn skip(&mut self, damage: Range<Offset>) {
        let earlier =
            self.skipped_damage.iter().map(|skipped| skipped.start).chain(self.first_offsets.first().copied());
        let end = self.skipped_damage.as_ref().map_or(damage.end, |skipped| skipped.end.max(damage.end));
        self.skipped_damage = Some(earlier.fold(damage.start, Offset::min)..end);
        self.open.clear();
        self.first_offsets.clear();
    }

    /// As [`Self::skip`], for damage that turns out to hide the log's first transactions.
    pub(crate) fn skip_first_transactions(&mut self, damage: Range<Offset>) {
        self.end_offset = Some(damage.end);
        self.skip(damage);
    }

    pub(crate) fn skipped_damage(&self) -> Option<Range<Offset>> {
        self.skipped_damage.clone()
    }

    /// Forgets the skipped damage and the mirrored transactions that lie wholly below the log start. The source may have
    /// deleted such a transaction's marker before it was copied.
    pub(crate) fn forget_below(&mut self, log_start: Offset) {
        self.skipped_damage.take_if(|skipped| skipped.end <= log_start);
        for (_, gone) in self.open.extract_if(.., |_, open| open.mirrored_end.is_some_and(|end| end <= log_start)) {
            self.first_offsets.remove(&gone.first_offset);
        }
    }
}
