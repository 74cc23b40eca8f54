//! What a log tells of its transactions: the last stable offset, the aborted ones, and whether a write may join one.

use std::collections::BTreeMap;
use std::ops::Range;

use raftsman_ids::{Offset, ProducerEpoch, ProducerId, Timestamp};
use raftsman_records::Batches;

use crate::Log;
use crate::aborted::AbortedIndex;
use crate::error::Result;
use crate::producers::{ProducerState, SequenceError};

impl Log {
    /// The last stable offset: every transaction that has records below it has a marker below the high watermark.
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let unstable = self.transactions.first_unstable_offset(high_watermark);
        unstable.map_or(high_watermark, |first| first.max(self.start).min(high_watermark))
    }

    /// Forgets the transactions whose markers the high watermark has passed.
    pub fn handle_high_watermark(&mut self, high_watermark: Offset) {
        self.transactions.handle_high_watermark(high_watermark);
    }

    /// A view of the aborted transactions that later changes leave as it is, or `None` if there are none.
    pub fn aborted(&self) -> Option<AbortedIndex> {
        (!self.aborted.is_empty()).then(|| self.aborted.clone())
    }

    /// Where the producer's open transaction begins, and the epoch that it last wrote with.
    pub fn open_transaction(&self, producer: ProducerId) -> Option<(Offset, ProducerEpoch)> {
        self.transactions.open().get(&producer).map(|open| (open.first_offset, open.epoch))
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
        let is_verified = match (self.open_transaction(producer), as_of) {
            // The older transaction's marker was lost, and this one's would decide its records too.
            (Some((_, open_in)), _) if open_in < epoch => false,
            (_, Some(_)) => known.and_then(|known| known.last_decided) <= as_of,
            (open, None) => open.is_some(),
        };
        is_verified.then_some(()).ok_or(SequenceError::NotVerified(producer))
    }

    /// The state of every producer, in order of id.
    pub fn producers(&self) -> Vec<ProducerState> {
        let mut all: BTreeMap<_, _> = self.producers.states().map(|state| (state.id, state)).collect();
        for (&id, open) in self.transactions.open() {
            all.entry(id).or_insert(ProducerState::blank(id, open.epoch)).open_since = Some(open.first_offset);
        }
        all.into_values().collect()
    }

    /// Where damage that a replay skipped lies. The producers and transactions may be wrong until it is repaired and
    /// they are [read again](Self::reread_transactions).
    pub fn skipped_damage(&self) -> Option<Range<Offset>> {
        self.transactions.skipped_damage()
    }

    /// Prepares for the damage at `offsets` to be repaired with `batches`. If they hold the log's only transactions,
    /// stable readers must wait from now until they are read again.
    pub fn prepare_repair(&mut self, offsets: Range<Offset>, batches: &[u8]) {
        let is_transactional = Batches::new(batches).flatten().any(|batch| batch.header().is_transactional());
        if is_transactional && !self.transactions.were_used() {
            self.transactions.skip_first_transactions(offsets);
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
