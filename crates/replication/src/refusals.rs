//! Keeps a producer's pipelined batches in order after one of them is refused (rule 9).
//!
//! The batches behind a refused one are already on their way, and none may be appended ahead of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_ids::{ProducerId, TopicName};
use raftsman_records::Producer;

/// The most refusals that a connection remembers. It allows one for each partition, so no real producer gets there.
const MAX_REFUSALS: usize = 200_000;
/// After this long the producer has heard of a refusal, and may have got the batch in through another broker.
const IN_FLIGHT_TIME: Duration = Duration::from_millis(500);

/// The first batch of each producer that a connection has had refused, and has not sent again.
#[derive(Debug, Default)]
pub struct RefusedBatches(HashMap<(String, i32, ProducerId), RefusedBatch>);

/// A batch that was refused, or that failed after its append.
#[derive(Clone, Copy, Debug)]
pub struct RefusedBatch {
    pub batch: Producer,
    error: ResponseError,
    at: Instant,
    /// The sequence of the last batch that came after it.
    overtaken_by: i32,
    /// Whether that later batch was sent again, and so is the first that its producer still holds.
    is_abandoned: bool,
}

impl RefusedBatches {
    /// The refused batch that `batch` would overtake, if any. It is forgotten unless it is given to [`Self::note`].
    pub fn take_overtaken(&mut self, topic: &str, index: i32, batch: Producer) -> Option<RefusedBatch> {
        if self.0.is_empty() || topic.len() > TopicName::MAX_LENGTH {
            return None;
        }
        let earlier = self.0.remove(&(topic.to_owned(), index, batch.id))?;
        let (overtaken_by, is_abandoned) = (batch.base_sequence, !is_after(batch.base_sequence, earlier.overtaken_by));
        (batch.epoch == earlier.batch.epoch && is_after(overtaken_by, earlier.batch.base_sequence))
            .then_some(RefusedBatch { overtaken_by, is_abandoned, ..earlier })
    }

    /// Remembers a batch that was refused before its append.
    pub fn note(&mut self, topic: &str, index: i32, refused: RefusedBatch) {
        if topic.len() <= TopicName::MAX_LENGTH {
            self.0.insert((topic.to_owned(), index, refused.batch.id), refused);
        }
    }

    /// Remembers a batch that failed after its append. It may be truncated, and so leave a gap like a refused one.
    pub fn note_in_doubt(&mut self, topic: &str, index: i32, failed: RefusedBatch) {
        let first = self.0.entry((topic.to_owned(), index, failed.batch.id)).or_insert(failed);
        let (noted, batch) = (first.batch, failed.batch);
        if batch.epoch > noted.epoch
            || (batch.epoch == noted.epoch && is_after(noted.base_sequence, batch.base_sequence))
        {
            *first = failed;
        }
    }

    /// Whether the connection holds so many refusals that it must be closed.
    pub fn is_overfull(&self) -> bool {
        self.0.len() > MAX_REFUSALS
    }
}

impl RefusedBatch {
    pub fn new(now: Instant, batch: Producer, error: ResponseError) -> Self {
        Self { batch, error, at: now, overtaken_by: batch.base_sequence, is_abandoned: false }
    }

    /// The error for a batch that would overtake this one, or `None` if the log may judge it.
    pub fn error_for_overtaker(&self, now: Instant, log_knows_producer: bool) -> Option<ResponseError> {
        if log_knows_producer { self.error_to_repeat(now) } else { self.error_for_an_unknown_producer(now) }
    }

    /// The error for the batches that were in flight behind this one, even if the log would take them as duplicates or
    /// as next in line. librdkafka takes their success for that of the refused one, and never learns its offset.
    fn error_to_repeat(&self, now: Instant) -> Option<ResponseError> {
        self.cause_of_gap().filter(|_| now - self.at < IN_FLIGHT_TIME)
    }

    /// The error to give in place of OUT_OF_ORDER_SEQUENCE_NUMBER, however late. On that one librdkafka takes a new
    /// epoch, and sends again under it what any partition may already hold.
    pub fn cause_of_gap(&self) -> Option<ResponseError> {
        (self.is_retried() && !self.is_abandoned).then_some(self.error)
    }

    /// The log would take an unknown producer at any sequence, and the refused batch could then never follow.
    fn error_for_an_unknown_producer(&self, now: Instant) -> Option<ResponseError> {
        let got_in_elsewhere = self.is_retried() && self.is_abandoned && now - self.at >= IN_FLIGHT_TIME;
        (!got_in_elsewhere).then(|| self.cause_of_gap().unwrap_or(ResponseError::OutOfOrderSequenceNumber))
    }

    fn is_retried(&self) -> bool {
        self.error.is_retriable() && self.error != ResponseError::CorruptMessage
    }
}

/// Sequence numbers wrap from the greatest to zero.
fn is_after(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}
