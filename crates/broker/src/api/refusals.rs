//! Rule 9. A producer pipelines batches, so those behind a refused one are already on their way.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_ids::{ProducerId, TopicName};
use raftsman_records::Producer;

/// One for each partition of a cluster, so a real producer never gets there.
const MAX_REFUSALS: usize = 200_000;
/// By then the producer has heard of the refusal, and may have got the batch in through another broker.
const IN_FLIGHT_TIME: Duration = Duration::from_millis(500);

/// The first batch of each producer that a connection has had refused, and has not sent again.
#[derive(Default)]
pub(crate) struct Refusals(HashMap<(String, i32, ProducerId), Refused>);

#[derive(Clone, Copy)]
pub(super) struct Refused {
    pub(super) batch: Producer,
    error: ResponseError,
    at: Instant,
    /// The sequence of the last batch that came after it.
    overtaken_by: i32,
    /// Whether that one was sent again, and so is the first that its producer still holds.
    is_abandoned: bool,
}

impl Refusals {
    /// The refused batch that `batch` would overtake, if any. It is forgotten unless it is given to [`Self::note`].
    pub(super) fn take_overtaken(&mut self, topic: &str, index: i32, batch: Producer) -> Option<Refused> {
        if self.0.is_empty() || topic.len() > TopicName::MAX_LENGTH {
            return None;
        }
        let earlier = self.0.remove(&(topic.to_owned(), index, batch.id))?;
        let (overtaken_by, is_abandoned) = (batch.base_sequence, batch.base_sequence <= earlier.overtaken_by);
        (batch.epoch == earlier.batch.epoch && overtaken_by > earlier.batch.base_sequence).then_some(Refused {
            overtaken_by,
            is_abandoned,
            ..earlier
        })
    }

    pub(super) fn note(&mut self, topic: &str, index: i32, refused: Refused) {
        if topic.len() <= TopicName::MAX_LENGTH {
            self.0.insert((topic.to_owned(), index, refused.batch.id), refused);
        }
    }

    /// For a batch that failed after its append. It may be truncated, and so leave a gap like a refused one.
    pub(super) fn note_in_doubt(&mut self, topic: &str, index: i32, failed: Refused) {
        let first = self.0.entry((topic.to_owned(), index, failed.batch.id)).or_insert(failed);
        let order = |refused: &Refused| (refused.batch.epoch, Reverse(refused.batch.base_sequence));
        if order(&failed) > order(first) {
            *first = failed;
        }
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.0.len() > MAX_REFUSALS
    }
}

impl Refused {
    pub(super) fn new(batch: Producer, error: ResponseError) -> Self {
        Self { batch, error, at: Instant::now(), overtaken_by: batch.base_sequence, is_abandoned: false }
    }

    /// What to tell the batches that were in flight behind it, even if the log would take them as duplicates or
    /// as next in line. librdkafka takes their success for that of the refused one, and never learns its offset.
    pub(super) fn error_to_repeat(&self) -> Option<ResponseError> {
        self.cause_of_gap().filter(|_| self.at.elapsed() < IN_FLIGHT_TIME)
    }

    /// What to say in place of "out of order", however late. On hearing that, librdkafka takes a new epoch, and
    /// sends again under it what any partition may already hold.
    pub(super) fn cause_of_gap(&self) -> Option<ResponseError> {
        let may_pass = self.error.is_retriable() && self.error != ResponseError::CorruptMessage;
        (may_pass && !self.is_abandoned).then_some(self.error)
    }
}
