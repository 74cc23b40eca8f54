//! Scripts of one producer's pipelined batches to one partition, after one of them has failed (rule 9).

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, MessageTooLarge, NotEnoughReplicas, NotLeaderOrFollower};
use kafka_protocol::ResponseError::{OutOfOrderSequenceNumber, RequestTimedOut};
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_records::Producer;

use crate::{RefusedBatch, RefusedBatches};

struct Pipeline {
    now: Instant,
    refusals: RefusedBatches,
    epoch: i16,
    log_knows_producer: bool,
}

impl Pipeline {
    fn of_known_producer() -> Self {
        Self { now: Instant::now(), refusals: RefusedBatches::default(), epoch: 0, log_knows_producer: true }
    }

    fn of_unknown_producer() -> Self {
        Self { log_knows_producer: false, ..Self::of_known_producer() }
    }

    fn batch(&self, base_sequence: i32) -> Producer {
        Producer { id: ProducerId(1), epoch: ProducerEpoch(self.epoch), base_sequence }
    }

    fn refuse(&mut self, sequence: i32, error: ResponseError) -> &mut Self {
        self.refusals.note("t", 0, RefusedBatch::new(self.now, self.batch(sequence), error));
        self
    }

    fn fail_after_append(&mut self, sequence: i32, error: ResponseError) -> &mut Self {
        self.refusals.note_in_doubt("t", 0, RefusedBatch::new(self.now, self.batch(sequence), error));
        self
    }

    fn wait_a_second(&mut self) -> &mut Self {
        self.now += Duration::from_secs(1);
        self
    }

    /// Sends a batch, and expects it to be refused with `error` or, for `None`, to reach the log.
    #[track_caller]
    fn send(&mut self, sequence: i32, error: impl Into<Option<ResponseError>>) -> &mut Self {
        let overtaken = self.refusals.take_overtaken("t", 0, self.batch(sequence));
        let answer = overtaken.and_then(|first| first.error_for_overtaker(self.now, self.log_knows_producer));
        assert_eq!(answer, error.into());
        overtaken.filter(|_| answer.is_some()).into_iter().for_each(|first| self.refusals.note("t", 0, first));
        self
    }
}

#[test]
fn batches_behind_a_refused_one_get_its_error_until_it_is_sent_again() {
    let mut pipeline = Pipeline::of_known_producer();
    pipeline.refuse(3, NotEnoughReplicas).send(4, NotEnoughReplicas).send(5, NotEnoughReplicas);
    pipeline.send(3, None).send(4, None).send(5, None);
}

#[test]
fn the_log_judges_a_known_producer_once_it_has_had_time_to_hear() {
    Pipeline::of_known_producer().refuse(3, NotLeaderOrFollower).wait_a_second().send(4, None);
}

#[test]
fn an_error_that_is_not_retried_is_not_repeated() {
    Pipeline::of_known_producer().refuse(3, MessageTooLarge).send(4, None);
    Pipeline::of_unknown_producer().refuse(3, MessageTooLarge).send(4, OutOfOrderSequenceNumber);
}

#[test]
fn a_new_producer_epoch_overtakes_nothing() {
    let mut pipeline = Pipeline::of_unknown_producer();
    pipeline.refuse(3, NotEnoughReplicas).epoch = 1;
    pipeline.send(4, None);
}

#[test]
fn the_first_of_the_batches_that_failed_after_their_append_counts_as_refused() {
    let mut pipeline = Pipeline::of_known_producer();
    pipeline.fail_after_append(4, NotLeaderOrFollower).fail_after_append(3, RequestTimedOut);
    pipeline.fail_after_append(5, NotLeaderOrFollower).send(6, RequestTimedOut).send(3, None);
}

#[test]
fn an_unknown_producer_is_held_back_until_it_shows_that_it_holds_nothing_earlier() {
    let mut pipeline = Pipeline::of_unknown_producer();
    pipeline.refuse(i32::MAX, NotLeaderOrFollower).wait_a_second();
    pipeline.send(0, NotLeaderOrFollower).send(1, NotLeaderOrFollower).send(0, None);
}
