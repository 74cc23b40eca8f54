//! Scripted tests of the transaction coordinator, with one producer at a time.

use std::time::{Duration, Instant};

use raftsman_ids::TxnResult::{Abort, Commit};
use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp, TopicPartition, TxnResult};

use super::TransactionError::*;
use super::*;

pub(super) const ID: &str = "x";
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(1000);

/// A shard, its log, and the prepared transactions that it has emitted.
pub(super) struct Harness {
    pub(super) shard: Shard,
    pub(super) log: Vec<Record>,
    pub(super) prepared: Vec<PreparedTransaction>,
    pub(super) now: Now,
    last_id: i64,
}

fn load(log: &[Record], now: Now) -> Shard {
    load_under(log, now, [usize::MAX; 2].map(Budget::new))
}

fn load_under(log: &[Record], now: Now, [ids_budget, partitions_budget]: [Budget; 2]) -> Shard {
    let mut loader = Loader::default();
    log.iter().for_each(|record| loader.replay(&record.key, record.value.as_deref()).unwrap());
    let second = Duration::from_secs(1);
    let config = Config {
        max_timeout: TIMEOUT,
        timeout_check_interval: second,
        id_expiry: EXPIRY,
        expiry_check_interval: second,
        max_record_bytes: 200,
        ids_budget,
        partitions_budget,
    };
    loader.finish(config, now)
}

pub(super) fn partition(index: i32) -> TopicPartition {
    TopicPartition { topic: "t".parse().unwrap(), index }
}

impl Harness {
    pub(super) fn new() -> Self {
        let now = Now { instant: Instant::now(), wall: Timestamp(1_000_000), may_expire: true };
        Self { shard: load(&[], now), log: Vec::new(), prepared: Vec::new(), now, last_id: 0 }
    }

    /// Starts with a producer that has this epoch.
    pub(super) fn at_epoch(epoch: i16) -> (Self, ProducerIdAndEpoch) {
        let (mut harness, producer) =
            (Self::new(), ProducerIdAndEpoch { id: ProducerId(0), epoch: ProducerEpoch(epoch) });
        harness.step(|shard, now, _| shard.write(ID, Some(Transaction::empty(producer, None, TIMEOUT, now.wall))));
        (harness, producer)
    }

    /// Runs one call on the shard, and checks that replaying the log gives the same state.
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
        let prepared = self.prepared.pop().expect("a transaction is ending");
        self.step(|shard, now, _| shard.handle_markers_written(now, &prepared));
        prepared
    }

    pub(super) fn state(&self) -> Option<State> {
        self.shard.get(ID).map(|transaction| transaction.state)
    }
}

#[test]
fn a_successor_finishes_a_prepared_commit_and_tells_a_retry_that_it_succeeded() {
    let (mut harness, producer) = Harness::at_epoch(0);
    assert_eq!(harness.add(producer, 0, true), Err(NotInTransaction));
    assert_eq!(harness.end(producer, Commit, false), Err(InvalidState));
    let added = harness.add(producer, 0, false).unwrap();
    assert_eq!((harness.add(producer, 0, true), harness.add(producer, 1, true)), (Ok(added), Err(NotInTransaction)));
    assert_eq!(harness.end(producer, Commit, false), Ok(producer));

    harness.fail_over();
    assert_eq!(harness.add(producer, 0, true), Err(Concurrent));
    assert_eq!(
        (harness.end(producer, Commit, false), harness.end(producer, Abort, false)),
        (Ok(producer), Err(InvalidState))
    );
    let prepared = harness.write_markers();
    assert_eq!(
        (prepared.outcome, prepared.decided > added, prepared.partitions),
        (Commit, true, [partition(0)].into())
    );
    assert_eq!((harness.state(), harness.end(producer, Commit, false)), (Some(State::Complete(Commit)), Ok(producer)));
}

#[test]
fn a_new_instance_aborts_what_the_old_one_left_and_fences_it_for_good() {
    let (mut harness, zombie) = Harness::at_epoch(0);
    harness.add(zombie, 0, false).unwrap();
    assert_eq!(harness.init(None), Err(Concurrent));
    let prepared = harness.write_markers();
    let heir = harness.init(None).unwrap();
    assert!(prepared.outcome == Abort && zombie < prepared.producer && prepared.producer < heir);
    assert_eq!(harness.add(zombie, 0, false), Err(Fenced));
    assert_eq!((harness.end(zombie, Abort, true), harness.init(Some(zombie))), (Err(Fenced), Err(Fenced)));
}

#[test]
fn a_producer_that_timed_out_cannot_commit_but_can_take_a_new_epoch_once() {
    let (mut harness, slow) = Harness::at_epoch(0);
    harness.add(slow, 0, false).unwrap();
    harness.pass(TIMEOUT);
    harness.add(slow, 1, false).unwrap();
    harness.pass(Duration::from_secs(1));
    assert_eq!((harness.write_markers().outcome, harness.end(slow, Commit, false)), (Abort, Err(Fenced)));
    let revived = harness.init(Some(slow)).unwrap();
    harness.fail_over();
    assert_eq!(harness.init(Some(slow)), Ok(revived));
}

#[test]
fn after_a_timeout_a_producer_that_bumps_its_epoch_cannot_commit_but_can_abort_and_go_on() {
    for epoch in [0, i16::MAX - 1] {
        let (mut harness, slow) = Harness::at_epoch(epoch);
        harness.add(slow, 0, false).unwrap();
        harness.pass(TIMEOUT * 2);
        assert_eq!(harness.end(slow, Commit, true), Err(InvalidState));
        assert_eq!(harness.end(slow, Abort, true), if epoch == 0 { Ok(slow.in_next_epoch()) } else { Err(Concurrent) });
        harness.fail_over();
        harness.write_markers();
        assert_eq!(harness.end(slow, Commit, true), Err(InvalidState));
        assert_eq!([Commit, Abort].map(|outcome| harness.end(slow, outcome, false)), [Err(Fenced); 2]);
        assert_eq!([false, true].map(|verify_only| harness.add(slow, 0, verify_only)), [Err(Fenced); 2]);

        let next = harness.end(slow, Abort, true).unwrap();
        harness.fail_over();
        assert_eq!((harness.end(slow, Abort, true), next.id == slow.id), (Ok(next), epoch == 0));
        harness.add(next, 0, false).unwrap();
        assert_eq!(harness.end(slow, Abort, true), Err(if epoch == 0 { Fenced } else { UnknownProducer }));
        assert_eq!(harness.end(next, Commit, true), Ok(next.in_next_epoch()));
    }
}

#[test]
fn each_transaction_takes_an_epoch_and_the_last_epoch_takes_a_new_id() {
    let (mut harness, mut producer) = Harness::at_epoch(i16::MAX - 2);
    for epoch in [i16::MAX - 1, 0, 1] {
        harness.add(producer, 0, false).unwrap();
        let next = harness.end(producer, Commit, true).unwrap();
        assert_eq!((next.epoch.0, next.id == producer.id), (epoch, epoch != 0));
        harness.fail_over();
        assert_eq!((harness.end(producer, Commit, true), harness.add(next, 0, false)), (Ok(next), Err(Concurrent)));
        assert_eq!(harness.write_markers().producer, producer.in_next_epoch());
        assert_eq!((harness.end(producer, Commit, true), harness.add(producer, 0, false)), (Ok(next), Err(Fenced)));
        producer = next;
    }
    assert_eq!(harness.end(producer, Commit, true), Err(InvalidState));
    assert_eq!(harness.end(producer, Abort, true), Ok(producer.in_next_epoch()));
}

#[test]
fn an_id_expires_only_when_it_is_idle() {
    let (mut harness, producer) = Harness::at_epoch(0);
    harness.add(producer, 0, false).unwrap();
    harness.end(producer, Commit, false).unwrap();
    harness.pass(EXPIRY * 2);
    harness.write_markers();
    harness.pass(EXPIRY / 2);
    assert_eq!(harness.state(), Some(State::Complete(Commit)));
    harness.pass(EXPIRY / 2);
    assert_eq!((harness.state(), harness.shard.next_deadline()), (None, None));
    assert_eq!(harness.add(producer, 0, false), Err(UnknownProducer));
}

#[test]
fn no_id_expires_while_the_clock_is_in_doubt() {
    let (mut harness, _) = Harness::at_epoch(0);
    harness.now.may_expire = false;
    harness.pass(EXPIRY * 2);
    assert!(harness.state().is_some());
    harness.now.may_expire = true;
    harness.pass(EXPIRY);
    assert_eq!(harness.state(), None);
}

#[test]
fn what_could_not_be_stored_is_refused() {
    let (mut harness, producer) = Harness::at_epoch(0);
    let long = "x".repeat(1 << 15);
    for (id, timeout_ms, error) in [
        ("", 1, InvalidId),
        (&long, 1, InvalidId),
        (ID, 0, InvalidTimeout),
        (ID, 10_001, InvalidTimeout),
        ("new", 1, NeedsProducerId),
    ] {
        let request = InitRequest { id, timeout_ms, producer: None };
        assert_eq!(harness.step(|shard, now, _| shard.handle_init(now, &request, None).value), Err(error));
    }
    assert_eq!((0..100).find_map(|index| harness.add(producer, index, false).err()), Some(TooLargeToStore));
}

#[test]
fn the_answer_to_a_repeated_end_rests_on_a_new_record() {
    let (mut harness, producer) = Harness::at_epoch(0);
    let add = AddRequest { id: ID, producer, partitions: &[partition(0)], verify_only: false };
    harness.step(|shard, now, _| shard.handle_add(now, &add)).value.unwrap();
    for (outcome, answer) in [(Commit, Ok(producer)), (Commit, Ok(producer)), (Abort, Err(InvalidState))] {
        let (stored, end) = (harness.log.len(), EndRequest { id: ID, producer, outcome, bumps_epoch: false });
        assert_eq!(harness.step(|shard, now, spare| shard.handle_end(now, &end, spare)).value, answer);
        assert_eq!((harness.log.len(), harness.prepared.len()), (stored + 1, 1));
    }
}

#[test]
fn a_full_budget_refuses_new_ids_and_wide_transactions_and_lets_the_rest_go_on() {
    let (mut harness, producer) = Harness::at_epoch(0);
    let (now, budgets) = (harness.now, [1, 10 * PARTITION_BYTES].map(Budget::new));
    harness.shard = load_under(&harness.log, now, budgets.clone());
    assert_eq!(budgets[0].used(), id_bytes(ID), "what is stored is loaded, whatever the limit");

    let init = |shard: &mut Shard, id| {
        shard.handle_init(now, &InitRequest { id, timeout_ms: 1000, producer: None }, Some(ProducerId(7))).value
    };
    assert_eq!(init(&mut harness.shard, "new"), Err(TooManyIds));
    assert_eq!(init(&mut harness.shard, ID), Ok(producer.in_next_epoch()));
    for (count, outcome) in [(11, Err(TooLargeToStore)), (10, Ok(()))] {
        let partitions = Vec::from_iter((0..count).map(partition));
        let request =
            AddRequest { id: ID, producer: producer.in_next_epoch(), partitions: &partitions, verify_only: false };
        assert_eq!(harness.shard.handle_add(now, &request).value.map(drop), outcome);
    }
    assert_eq!(budgets[1].used(), 10 * PARTITION_BYTES);
    drop(harness);
    assert_eq!(budgets.map(|budget| budget.used()), [0, 0]);
}
