//! Rule 9. A producer pipelines batches, so those behind a refused one are already on their way.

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
}

impl Refusals {
    /// The refused batch that `batch` would overtake, if any. It is forgotten unless it is given to [`Self::note`].
    pub(super) fn take_overtaken(&mut self, topic: &str, index: i32, batch: Producer) -> Option<Refused> {
        if self.0.is_empty() || topic.len() > TopicName::MAX_LENGTH {
            return None;
        }
        let earlier = self.0.remove(&(topic.to_owned(), index, batch.id))?;
        (batch.epoch == earlier.batch.epoch && batch.base_sequence > earlier.batch.base_sequence).then_some(earlier)
    }

    pub(super) fn note(&mut self, topic: &str, index: i32, refused: Refused) {
        if topic.len() <= TopicName::MAX_LENGTH {
            self.0.insert((topic.to_owned(), index, refused.batch.id), refused);
        }
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.0.len() > MAX_REFUSALS
    }
}

impl Refused {
    pub(super) fn new(batch: Producer, error: ResponseError) -> Self {
        Self { batch, error, at: Instant::now() }
    }

    /// What to tell the batches that were in flight behind it, even if the log would take them as duplicates or
    /// as next in line. librdkafka takes their success for that of the refused one, and never learns its offset.
    pub(super) fn error_to_repeat(&self) -> Option<ResponseError> {
        let passes = self.error.is_retriable() && self.error != ResponseError::CorruptMessage;
        (passes && self.at.elapsed() < IN_FLIGHT_TIME).then_some(self.error)
    }
}
