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
        let (overtaken_by, is_abandoned) = (batch.base_sequence, !is_after(batch.base_sequence, earlier.overtaken_by));
        (batch.epoch == earlier.batch.epoch && is_after(overtaken_by, earlier.batch.base_sequence)).then_some(Refused {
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
        let (noted, batch) = (first.batch, failed.batch);
        if batch.epoch > noted.epoch
            || (batch.epoch == noted.epoch && is_after(noted.base_sequence, batch.base_sequence))
        {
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
        (self.may_pass() && !self.is_abandoned).then_some(self.error)
    }

    /// The log would take an unknown producer at any sequence, and the refused batch could then never follow.
    pub(super) fn error_for_an_unknown_producer(&self) -> Option<ResponseError> {
        let got_in_elsewhere = self.may_pass() && self.is_abandoned && self.at.elapsed() >= IN_FLIGHT_TIME;
        (!got_in_elsewhere).then(|| self.cause_of_gap().unwrap_or(ResponseError::OutOfOrderSequenceNumber))
    }

    fn may_pass(&self) -> bool {
        self.error.is_retriable() && self.error != ResponseError::CorruptMessage
    }
}

/// Sequence numbers wrap from the greatest to zero.
fn is_after(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

#[cfg(test)]
mod tests {
    use raftsman_ids::ProducerEpoch;

    use super::*;

    fn batch(base_sequence: i32) -> Producer {
        Producer { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence }
    }

    #[test]
    fn an_unknown_producer_is_held_back_until_it_shows_that_it_holds_nothing_earlier() {
        let (mut refusals, error) = (Refusals::default(), ResponseError::NotLeaderOrFollower);
        refusals.note("t", 0, Refused { at: Instant::now() - IN_FLIGHT_TIME, ..Refused::new(batch(i32::MAX), error) });
        let answers = [0, 1, 0].map(|sequence| {
            let overtaken = refusals.take_overtaken("t", 0, batch(sequence)).unwrap();
            refusals.note("t", 0, overtaken);
            overtaken.error_for_an_unknown_producer()
        });
        assert_eq!(answers, [Some(error), Some(error), None]);
    }
}
