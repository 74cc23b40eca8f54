//! The state of idempotent producers (KIP-98), as in Kafka's `ProducerStateManager`.

use std::collections::HashMap;
use std::time::Duration;

use raftsman_ids::{Offset, ProducerEpoch, ProducerId, Timestamp};
use raftsman_records::{Header, Marker, NO_TIMESTAMP};
use serde::{Deserialize, Serialize};

/// The last few batches of each idempotent producer, which tell a retry from the next batch and from a gap. The map's
/// order shows in the bytes of a snapshot, and in how soon an expired producer is swept out.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Producers(HashMap<ProducerId, ProducerEntry>);

/// What the log remembers of one producer.
#[derive(Serialize, Deserialize)]
struct ProducerEntry {
    epoch: ProducerEpoch,
    /// When the producer last wrote, by this node's clock. A record's own timestamp may be years old.
    last_seen: Timestamp,
    /// Where its last batch of any kind ends.
    end_offset: Offset,
    batches: Vec<BatchMetadata>,
    /// When its last transaction in this epoch was decided, and in which epoch of its coordinator.
    last_marker: Option<(Timestamp, i32)>,
    /// Whether it has an open transaction, during which it does not expire.
    is_in_transaction: bool,
    /// Whether the log has seen only its markers, and so cannot tell what its next sequence number is.
    is_known_by_markers: bool,
}

/// What a log knows of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerState {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: Option<i32>,
    pub last_timestamp: Timestamp,
    /// When its last transaction in this epoch was decided.
    pub last_decided: Option<Timestamp>,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
}

/// A batch that a retry may ask about.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BatchMetadata {
    base_sequence: i32,
    records: u32,
    pub(crate) base_offset: Offset,
    pub(crate) max_timestamp: Timestamp,
}

/// Why a producer's batch is not the one that may come next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    /// Kafka's `OUT_OF_ORDER_SEQUENCE_NUMBER`.
    #[error("producer {producer} sent sequence number {sent}, and the next is {expected}")]
    OutOfOrder { producer: ProducerId, sent: i32, expected: i32 },
    /// Kafka's `INVALID_PRODUCER_EPOCH`.
    #[error("producer {producer} sent epoch {sent}, and has already written with epoch {current}")]
    OldEpoch { producer: ProducerId, sent: ProducerEpoch, current: ProducerEpoch },
    /// Kafka's `INVALID_TXN_STATE`.
    #[error("producer {0} has an open transaction, and sent a batch that is not transactional")]
    OutsideTransaction(ProducerId),
    /// Kafka's `INVALID_TXN_STATE`, for a write that fails verification.
    #[error("the transaction of producer {0} ended while this write was on its way, or an earlier one hangs")]
    NotVerified(ProducerId),
}

/// How many of a producer's batches are remembered: as many as a client may have in flight.
const BATCHES_KEPT: usize = 5;

impl Producers {
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Checks a batch's producer epoch and sequence number. Returns the original if the batch is a retry.
    pub(crate) fn check(
        &self,
        batch: &Header,
        expiry: Duration,
        now: Timestamp,
    ) -> Result<Option<BatchMetadata>, SequenceError> {
        let Some(sent) = batch.producer() else { return Ok(None) };
        let Some(known) = self.0.get(&sent.id) else { return Ok(None) };
        // A retry is known for as long as its batch is, since `now` may be from a wrong clock (rule 16).
        let is_sequenced = sent.base_sequence >= 0 && !known.is_known_by_markers;
        let batches = if is_sequenced && sent.epoch == known.epoch { &known.batches[..] } else { &[] };
        let identity = (sent.base_sequence, sequences_in(batch));
        let original = batches.iter().find(|stored| (stored.base_sequence, stored.records) == identity);
        if original.is_some() || known.is_expired(expiry, now) {
            return Ok(original.copied());
        }
        if sent.epoch < known.epoch {
            return Err(SequenceError::OldEpoch { producer: sent.id, sent: sent.epoch, current: known.epoch });
        }
        if !is_sequenced {
            return Ok(None);
        }
        // Sequence numbers wrap from the greatest to zero.
        let expected =
            batches.last().map_or(0, |last| last.base_sequence.wrapping_add_unsigned(last.records) & i32::MAX);
        if sent.base_sequence != expected {
            return Err(SequenceError::OutOfOrder { producer: sent.id, sent: sent.base_sequence, expected });
        }
        Ok(None)
    }

    /// Looks for this marker, or for what could only come after it. If the log has either, returns an offset above it.
    pub(crate) fn find_marker(&self, marker: &Marker) -> Option<Offset> {
        let known = self.0.get(&marker.producer).filter(|_| marker.coordinator_epoch != Marker::BY_OPERATOR)?;
        let latest = (known.epoch, known.last_marker.map(|(decided, _)| decided));
        (latest >= (marker.epoch, Some(marker.decided))).then_some(known.end_offset)
    }

    /// Takes note of a batch that is in the log. A mirrored one is passed over: its producer id is another cluster's,
    /// and may be given to some other producer here.
    pub(crate) fn observe(&mut self, batch: &Header, marker: Option<&Marker>, expiry: Duration, now: Timestamp) {
        let Some(sent) = batch.producer().filter(|_| !batch.leader_epoch().is_mirrored()) else { return };
        if self.0.len() == self.0.capacity() && !self.0.contains_key(&sent.id) {
            // Sweeping only as the table fills, and leaving it half empty, keeps the cost per producer constant.
            self.expire(expiry, now);
            self.0.reserve(self.0.len());
        }
        let fresh = || ProducerEntry {
            epoch: sent.epoch,
            last_seen: now,
            end_offset: batch.end_offset(),
            batches: Vec::new(),
            last_marker: None,
            is_in_transaction: false,
            is_known_by_markers: true,
        };
        let entry = self.0.entry(sent.id).or_insert_with(fresh);
        if entry.is_expired(expiry, now) {
            *entry = fresh();
        } else if entry.epoch != sent.epoch {
            *entry = ProducerEntry { is_known_by_markers: entry.is_known_by_markers, ..fresh() };
        }
        entry.is_in_transaction = batch.is_transactional() && !batch.is_control();
        entry.is_known_by_markers &= batch.is_control();
        (entry.last_seen, entry.end_offset) = (now, batch.end_offset());
        if let Some(marker) = marker.filter(|marker| marker.coordinator_epoch != Marker::BY_OPERATOR) {
            entry.last_marker = Some((marker.decided, marker.coordinator_epoch));
        }
        if !batch.is_control() {
            if entry.batches.len() == BATCHES_KEPT {
                entry.batches.remove(0);
            }
            entry.batches.reserve_exact(1);
            entry.batches.push(BatchMetadata {
                base_sequence: sent.base_sequence,
                records: sequences_in(batch),
                base_offset: batch.base_offset(),
                max_timestamp: batch.max_timestamp(),
            });
        }
    }

    pub(crate) fn expire(&mut self, expiry: Duration, now: Timestamp) {
        self.0.retain(|_, entry| !entry.is_expired(expiry, now));
        self.0.shrink_to(2 * self.0.len());
    }

    pub(crate) fn is_known(&self, id: ProducerId, expiry: Duration, now: Timestamp) -> bool {
        self.live(id, expiry, now).is_some_and(|entry| !entry.is_known_by_markers)
    }

    pub(crate) fn state(&self, id: ProducerId) -> Option<ProducerState> {
        self.0.get(&id).map(|entry| entry.state(id))
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = ProducerState> {
        self.0.iter().map(|(id, entry)| entry.state(*id))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn any_wrote_past(&self, offset: Offset) -> bool {
        self.0.values().any(|entry| entry.end_offset > offset)
    }

    /// Where each producer's last batch below `offset` starts, or `None` if all that are remembered come later.
    pub(crate) fn last_batches_below(&self, offset: Offset) -> HashMap<ProducerId, Option<Offset>> {
        let last =
            |entry: &ProducerEntry| entry.batches.iter().map(|batch| batch.base_offset).rfind(|base| *base < offset);
        self.0.iter().map(|(id, entry)| (*id, last(entry))).collect()
    }

    /// The producers as far as their batches below `offset` go. A log that begins there learns the rest as it copies.
    pub(crate) fn below(&self, offset: Offset) -> Self {
        let earlier = self.0.iter().filter_map(|(id, entry)| {
            let batches = Vec::from_iter(entry.batches.iter().copied().filter(|batch| batch.base_offset < offset));
            let is_whole = entry.end_offset <= offset;
            let (end_offset, last_marker) = (entry.end_offset.min(offset), entry.last_marker.filter(|_| is_whole));
            let is_known = is_whole || !batches.is_empty();
            is_known.then_some((
                *id,
                ProducerEntry { end_offset, batches, last_marker, is_in_transaction: false, ..*entry },
            ))
        });
        Self(earlier.collect())
    }

    fn live(&self, id: ProducerId, expiry: Duration, now: Timestamp) -> Option<&ProducerEntry> {
        self.0.get(&id).filter(|entry| !entry.is_expired(expiry, now))
    }
}

impl ProducerState {
    pub(crate) fn blank(id: ProducerId, epoch: ProducerEpoch) -> Self {
        let (last_sequence, last_decided, coordinator_epoch, open_since) = Default::default();
        Self { id, epoch, last_sequence, last_timestamp: NO_TIMESTAMP, last_decided, coordinator_epoch, open_since }
    }
}

impl ProducerEntry {
    fn state(&self, id: ProducerId) -> ProducerState {
        let (last, (last_decided, coordinator_epoch)) = (self.batches.last(), self.last_marker.unzip());
        let sequenced = last.filter(|last| last.base_sequence >= 0);
        ProducerState {
            last_sequence: sequenced.map(|last| last.base_sequence.wrapping_add_unsigned(last.records - 1) & i32::MAX),
            last_timestamp: last.map(|last| last.max_timestamp).max(last_decided).unwrap_or(NO_TIMESTAMP),
            last_decided,
            coordinator_epoch,
            ..ProducerState::blank(id, self.epoch)
        }
    }

    fn is_expired(&self, expiry: Duration, now: Timestamp) -> bool {
        !self.is_in_transaction && now.since(self.last_seen) >= expiry
    }
}

/// How many sequence numbers a batch took. This is not its count of records, which compaction lowers.
fn sequences_in(batch: &Header) -> u32 {
    batch.last_offset_delta().unsigned_abs() + 1
}
