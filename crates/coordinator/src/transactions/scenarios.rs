//! One producer's life at a time, as scripts.

use std::time::{Duration, Instant};

use raftsman_ids::TxnResult::{Abort, Commit};
use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp, TopicPartition, TxnResult};

use super::TransactionError::*;
use super::*;

pub(super) const ID: &str = "x";
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(1000);

/// A shard, its log, and the prepared that it has given.
pub(super) struct Bench {
    pub(super) shard: Shard,
    pub(super) log: Vec<Record>,
    pub(super) prepared: Vec<PreparedTransaction>,
    pub(super) now: Now,
    last_id: i64,
}

fn load(log: &[Record], now: Now) -> Shard {
    let mut loader = Loader::default();
    log.iter().for_each(|record| loader.replay(&record.key, record.value.as_deref()).unwrap());
    let second = Duration::from_secs(1);
    let config = Config {
        max_timeout: TIMEOUT,
        timeout_check_interval: second,
        id_expiry: EXPIRY,
        expiry_check_interval: second,
        max_record_bytes: 200,
    };
    loader.finish(config, now)
}

pub(super) fn partition(index: i32) -> TopicPartition {
    TopicPartition { topic: "t".parse().unwrap(), index }
}

impl Bench {
    pub(super) fn new() -> Self {
        let now = Now { instant: Instant::now(), wall: Timestamp(1_000_000), may_expire: true };
        Self { shard: load(&[], now), log: Vec::new(), prepared: Vec::new(), now, last_id: 0 }
    }

    /// With a producer that has this epoch.
    pub(super) fn at_epoch(epoch: i16) -> (Self, ProducerIdAndEpoch) {
        let (mut bench, producer) =
            (Self::new(), ProducerIdAndEpoch { id: ProducerId(0), epoch: ProducerEpoch(epoch) });
        bench.step(|shard, now, _| shard.write(ID, Some(Transaction::empty(producer, None, TIMEOUT, now.wall))));
        (bench, producer)
    }

    /// Also checks that the log alone gives the state.
    pub(super) fn step<T>(&mut self, act: impl FnOnce(&mut Shard, Now, Option<ProducerId>) -> T) -> T {
        self.last_id += 1;
        let value = act(&mut self.shard, self.now, Some(ProducerId(self.last_id)));
        let Effects { records, prepared, .. } = self.shard.take_effects();
        self.log.extend(records);
        self.prepared.extend(prepared);
        assert_eq!(load(&self.log[self.log.len().saturating_sub(1)..], self.now).ids, self.shard.ids);
        value
    }

    pub(super) fn fail_over(&mut self) {
        self.prepared.clear();
        self.shard = load(&self.log, self.now);
        self.step(|_, _, _| ());
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, wall: self.now.wall + time, ..self.now };
        self.step(|shard, now, _| shard.handle_timeout(now));
    }

    pub(super) fn init(
        &mut self,
        producer: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        let request = InitRequest { id: ID, timeout_ms: TIMEOUT.as_millis() as i32, producer };
        self.step(|shard, now, spare| shard.handle_init(now, &request, spare).value)
    }

    pub(super) fn add(
        &mut self,
        producer: ProducerIdAndEpoch,
        index: i32,
        verify_only: bool,
    ) -> Result<Timestamp, TransactionError> {
        let request = AddRequest { id: ID, producer, partitions: &[partition(index)], verify_only };
        self.step(|shard, now, _| shard.handle_add(now, &request).value)
    }

    pub(super) fn end(
        &mut self,
        producer: ProducerIdAndEpoch,
        outcome: TxnResult,
        bumps_epoch: bool,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        let request = EndRequest { id: ID, producer, outcome, bumps_epoch };
        self.step(|shard, now, spare| shard.handle_end(now, &request, spare).value)
    }

    fn write_markers(&mut self) -> PreparedTransaction {
        let ending = self.prepared.pop().expect("a transaction is ending");
        self.step(|shard, now, _| shard.handle_markers_written(now, &ending));
        ending
    }

    pub(super) fn state(&self) -> Option<State> {
        self.shard.get(ID).map(|transaction| transaction.state)
    }
}

#[test]
fn a_successor_finishes_a_prepared_commit_and_tells_a_retry_that_it_succeeded() {
    let (mut bench, producer) = Bench::at_epoch(0);
    assert_eq!(bench.add(producer, 0, true), Err(NotInTransaction));
    assert_eq!(bench.end(producer, Commit, false), Err(InvalidState));
    let added = bench.add(producer, 0, false).unwrap();
    assert_eq!((bench.add(producer, 0, true), bench.add(producer, 1, true)), (Ok(added), Err(NotInTransaction)));
    assert_eq!(bench.end(producer, Commit, false), Ok(producer));

    bench.fail_over();
    assert_eq!(bench.add(producer, 0, true), Err(Concurrent));
    assert_eq!(
        (bench.end(producer, Commit, false), bench.end(producer, Abort, false)),
        (Ok(producer), Err(InvalidState))
    );
    let ending = bench.write_markers();
    assert_eq!((ending.outcome, ending.decided > added, ending.partitions), (Commit, true, [partition(0)].into()));
    assert_eq!((bench.state(), bench.end(producer, Commit, false)), (Some(State::Complete(Commit)), Ok(producer)));
}

#[test]
fn a_new_instance_aborts_what_the_old_one_left_and_fences_it_for_good() {
    let (mut bench, zombie) = Bench::at_epoch(0);
    bench.add(zombie, 0, false).unwrap();
    assert_eq!(bench.init(None), Err(Concurrent));
    let ending = bench.write_markers();
    let heir = bench.init(None).unwrap();
    assert!(ending.outcome == Abort && zombie < ending.producer && ending.producer < heir);
    assert_eq!(bench.add(zombie, 0, false), Err(Fenced));
    assert_eq!((bench.end(zombie, Abort, true), bench.init(Some(zombie))), (Err(Fenced), Err(Fenced)));
}

#[test]
fn a_producer_that_timed_out_cannot_commit_but_can_take_a_new_epoch_once() {
    let (mut bench, slow) = Bench::at_epoch(0);
    bench.add(slow, 0, false).unwrap();
    bench.pass(TIMEOUT);
    bench.add(slow, 1, false).unwrap();
    bench.pass(Duration::from_secs(1));
    assert_eq!((bench.write_markers().outcome, bench.end(slow, Commit, false)), (Abort, Err(Fenced)));
    let revived = bench.init(Some(slow)).unwrap();
    bench.fail_over();
    assert_eq!(bench.init(Some(slow)), Ok(revived));
}

#[test]
fn each_transaction_takes_an_epoch_and_the_last_epoch_takes_a_new_id() {
    let (mut bench, mut producer) = Bench::at_epoch(i16::MAX - 2);
    for epoch in [i16::MAX - 1, 0, 1] {
        bench.add(producer, 0, false).unwrap();
        let next = bench.end(producer, Commit, true).unwrap();
        assert_eq!((next.epoch.0, next.id == producer.id), (epoch, epoch != 0));
        bench.fail_over();
        assert_eq!((bench.end(producer, Commit, true), bench.add(next, 0, false)), (Ok(next), Err(Concurrent)));
        assert_eq!(bench.write_markers().producer, producer.in_next_epoch());
        assert_eq!((bench.end(producer, Commit, true), bench.add(producer, 0, false)), (Ok(next), Err(Fenced)));
        producer = next;
    }
    assert_eq!(bench.end(producer, Commit, true), Err(InvalidState));
    assert_eq!(bench.end(producer, Abort, true), Ok(producer.in_next_epoch()));
}

#[test]
fn an_id_expires_only_when_it_is_idle() {
    let (mut bench, producer) = Bench::at_epoch(0);
    bench.add(producer, 0, false).unwrap();
    bench.end(producer, Commit, false).unwrap();
    bench.pass(EXPIRY * 2);
    bench.write_markers();
    bench.pass(EXPIRY / 2);
    assert_eq!(bench.state(), Some(State::Complete(Commit)));
    bench.pass(EXPIRY / 2);
    assert_eq!((bench.state(), bench.shard.next_deadline()), (None, None));
    assert_eq!(bench.add(producer, 0, false), Err(UnknownProducer));
}

#[test]
fn no_id_expires_while_the_clock_is_in_doubt() {
    let (mut bench, _) = Bench::at_epoch(0);
    bench.now.may_expire = false;
    bench.pass(EXPIRY * 2);
    assert!(bench.state().is_some());
    bench.now.may_expire = true;
    bench.pass(EXPIRY);
    assert_eq!(bench.state(), None);
}

#[test]
fn what_could_not_be_stored_is_refused() {
    let (mut bench, producer) = Bench::at_epoch(0);
    let long = "x".repeat(1 << 15);
    for (id, timeout_ms, error) in [
        ("", 1, InvalidId),
        (&long, 1, InvalidId),
        (ID, 0, InvalidTimeout),
        (ID, 10_001, InvalidTimeout),
        ("new", 1, NeedsProducerId),
    ] {
        let request = InitRequest { id, timeout_ms, producer: None };
        assert_eq!(bench.step(|shard, now, _| shard.handle_init(now, &request, None).value), Err(error));
    }
    assert_eq!((0..100).find_map(|index| bench.add(producer, index, false).err()), Some(TooLargeToStore));
}

#[test]
fn the_answer_to_a_repeated_end_rests_on_a_new_record() {
    let (mut bench, producer) = Bench::at_epoch(0);
    let add = AddRequest { id: ID, producer, partitions: &[partition(0)], verify_only: false };
    bench.step(|shard, now, _| shard.handle_add(now, &add)).value.unwrap();
    for (outcome, answer) in [(Commit, Ok(producer)), (Commit, Ok(producer)), (Abort, Err(InvalidState))] {
        let (stored, end) = (bench.log.len(), EndRequest { id: ID, producer, outcome, bumps_epoch: false });
        assert_eq!(bench.step(|shard, now, spare| shard.handle_end(now, &end, spare)).value, answer);
        assert_eq!((bench.log.len(), bench.prepared.len()), (stored + 1, 1));
    }
}
