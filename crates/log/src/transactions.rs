//! A log's open transactions, which hold back its last stable offset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use raftsman_ids::{Offset, ProducerEpoch, ProducerId, Timestamp, TxnResult};
use raftsman_records::{Batches, Header, Marker};
use serde::{Deserialize, Serialize};

use crate::Log;
use crate::aborted::{AbortedIndex, AbortedTxn};
use crate::error::Result;
use crate::producers::{ProducerState, SequenceError};

/// The transactions whose outcome readers may not see yet. It is stored in the snapshots, beside the producers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: BTreeMap<ProducerId, Open>,
    /// The first offsets of the transactions in `open`.
    first_offsets: BTreeSet<Offset>,
    /// The transactions whose marker may be above the high watermark, each from its first offset to its marker, in
    /// order of marker.
    ending: VecDeque<Range<Offset>>,
    /// Where the last transactional batch ends. `None` in a log that has never had one.
    end_offset: Option<Offset>,
    /// Damage that a replay had to skip, which may hide markers and whole transactions. The range runs from the last
    /// stable offset before the damage to its end. Snapshots keep it, so that a restart does not forget it.
    #[serde(default)]
    doubt: Option<Range<Offset>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Open {
    first_offset: Offset,
    epoch: ProducerEpoch,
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
            let open = self.open.entry(producer.id).or_insert(Open { first_offset: offset, epoch: producer.epoch });
            open.epoch = producer.epoch;
            self.first_offsets.insert(open.first_offset);
        }
        let (outcome, Open { first_offset, .. }) = (marker?.outcome, self.open.remove(&producer.id)?);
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
        self.any_is_open() || self.doubt.is_some()
    }

    pub(crate) fn any_wrote_past(&self, offset: Offset) -> bool {
        self.end_offset > Some(offset) || self.doubt.is_some()
    }

    /// Takes note of damage in place of batches. The open transactions may have ended in it, so the skipped range holds
    /// back readers in their place, and a producer that writes again begins anew. Nothing is then left once the log
    /// start has passed.
    pub(crate) fn skip(&mut self, damage: Range<Offset>) {
        let earlier = self.doubt.iter().map(|doubt| doubt.start).chain(self.first_offsets.first().copied());
        let end = self.doubt.as_ref().map_or(damage.end, |doubt| doubt.end.max(damage.end));
        self.doubt = Some(earlier.fold(damage.start, Offset::min)..end);
        self.open.clear();
        self.first_offsets.clear();
    }

    /// Forgets skipped damage that lies wholly below the log start.
    pub(crate) fn review_doubt(&mut self, log_start: Offset) {
        self.doubt.take_if(|doubt| doubt.end <= log_start);
    }
}

impl Log {
    /// The last stable offset: every transaction that has records below it has a marker below the high watermark.
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let Transactions { first_offsets, ending, doubt, .. } = &self.transactions;
        // With no sign of transactions, damage holds back no reader who seeks past it.
        let doubt = doubt.iter().filter(|_| self.transactions.were_used());
        let ending = ending.iter().rev().take_while(|span| span.end >= high_watermark);
        let unstable = ending.chain(doubt).map(|span| span.start).chain(first_offsets.first().copied());
        unstable.min().map_or(high_watermark, |first| first.max(self.start).min(high_watermark))
    }

    /// Forgets the transactions whose markers the high watermark has passed.
    pub fn handle_high_watermark(&mut self, high_watermark: Offset) {
        while self.transactions.ending.pop_front_if(|span| span.end < high_watermark).is_some() {}
    }

    /// A view of the aborted transactions that later changes leave as it is, or `None` if there are none.
    pub fn aborted(&self) -> Option<AbortedIndex> {
        (!self.aborted.is_empty()).then(|| self.aborted.clone())
    }

    /// Where the producer's open transaction begins, and the epoch that it last wrote with.
    pub fn open_transaction(&self, producer: ProducerId) -> Option<(Offset, ProducerEpoch)> {
        self.transactions.open.get(&producer).map(|open| (open.first_offset, open.epoch))
    }

    /// Checks that a write may join the transaction that its coordinator found undecided `as_of` a time or, with none,
    /// the one that is open here (KIP-890). A write that lands after its marker would open a transaction that no
    /// coordinator ever ends.
    pub fn check_txn_verification(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        as_of: Option<Timestamp>,
    ) -> Result<(), SequenceError> {
        let known = self.producers.state(producer).filter(|known| known.epoch >= epoch);
        if let Some(newer) = known.filter(|known| known.epoch > epoch) {
            return Err(SequenceError::OldEpoch { producer, sent: epoch, current: newer.epoch });
        }
        let is_cleared = match (self.open_transaction(producer), as_of) {
            // The older transaction's marker was lost, and this one's would decide its records too.
            (Some((_, open_in)), _) if open_in < epoch => false,
            (_, Some(_)) => known.and_then(|known| known.last_decided) <= as_of,
            (open, None) => open.is_some(),
        };
        is_cleared.then_some(()).ok_or(SequenceError::NotVerified(producer))
    }

    /// The state of every producer, in order of id.
    pub fn producers(&self) -> Vec<ProducerState> {
        let mut all: BTreeMap<_, _> = self.producers.states().map(|state| (state.id, state)).collect();
        for (&id, open) in &self.transactions.open {
            all.entry(id).or_insert(ProducerState::blank(id, open.epoch)).open_since = Some(open.first_offset);
        }
        all.into_values().collect()
    }

    /// Where damage that a replay skipped lies. The producers and transactions may be wrong until it is repaired and
    /// they are [read again](Self::reread_transactions).
    pub fn skipped_damage(&self) -> Option<Range<Offset>> {
        self.transactions.doubt.clone()
    }

    /// Prepares for the damage at `offsets` to be repaired with `batches`. If they hold the log's only transactions,
    /// stable readers must wait from now until they are read again.
    pub fn prepare_repair(&mut self, offsets: Range<Offset>, batches: &[u8]) {
        let is_transactional = Batches::new(batches).flatten().any(|batch| batch.header().is_transactional());
        if is_transactional && !self.transactions.were_used() {
            self.transactions.end_offset = Some(offsets.end);
            self.transactions.skip(offsets);
        }
    }

    /// Learns the producers and transactions again, once damage from `offset` on is repaired. Blocks on the disk.
    pub fn reread_transactions(&mut self, offset: Offset, now: Timestamp) -> Result<()> {
        let skipped = self.skipped_damage();
        if !self.transactions.were_used() && skipped.is_none() {
            return Ok(());
        }
        let offset = skipped.map_or(offset, |skipped| skipped.start.min(offset));
        self.rewrite(|log| {
            log.drop_snapshots(|snapshot| snapshot > offset)?;
            log.replay(log.end_offset(), now).map(drop)
        })
    }
}
