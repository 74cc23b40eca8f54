//! Transactions: what a stable reader is given, whatever is done to the log.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use raftsman_ids::TxnResult::{self, Abort, Commit};
use raftsman_records::Marker;

use super::*;
use crate::SequenceError;

const EPOCH: LeaderEpoch = LeaderEpoch(1);

impl Bench {
    /// Appends one transactional record, whose value is its offset.
    pub(super) fn transact(&mut self, id: i64, key: &str) -> Offset {
        let producer = Producer::unsequenced(ProducerId(id), ProducerEpoch(0));
        let mut builder = BatchBuilder::new(Codec::None).producer(producer).transactional();
        builder.push(self.now, Some(key.as_bytes()), Some(self.log.end_offset().to_string().as_bytes()));
        self.log.append(&builder.into(), EPOCH, self.now).unwrap().base_offset
    }

    pub(super) fn end(&mut self, id: i64, outcome: TxnResult) -> Marker {
        self.now.0 += 1;
        let marker = Marker {
            producer: ProducerId(id),
            epoch: ProducerEpoch(0),
            outcome,
            coordinator_epoch: 0,
            decided: self.now,
        };
        assert!(!self.log.append_marker(marker, EPOCH, self.now).unwrap().duplicate);
        marker
    }

    pub(super) fn stable(&self) -> i64 {
        self.log.last_stable_offset(self.log.end_offset()).0
    }

    /// What a `read_committed` consumer makes of its fetches.
    pub(super) fn committed(&self) -> Vec<Row> {
        let (mut found, mut next, stable) = (Vec::new(), self.log.start_offset(), Offset(self.stable()));
        while let Some(slice) = self.consume(next, stable, 200, true) {
            let mut coming = self.log.aborted().unwrap_or_default().overlapping(next..slice.until);
            let (mut bytes, mut skipping) = (Vec::new(), BTreeSet::new());
            slice.read_into(&mut bytes).unwrap();
            for batch in Batches::new(&bytes).map(Result::unwrap) {
                let sent = batch.header().producer().filter(|_| batch.header().is_transactional());
                let (id, last) = (sent.map_or(ProducerId(-1), |sent| sent.id), batch.header().last_offset());
                skipping
                    .extend(coming.extract_if(.., |aborted| aborted.first_offset <= last).map(|begun| begun.producer));
                if Marker::of(&batch).is_some_and(|marker| marker.outcome == Abort) {
                    skipping.remove(&id);
                } else if !batch.header().is_control() && !skipping.contains(&id) {
                    found.extend(rows(batch.as_bytes()));
                }
                next = last + 1;
            }
        }
        found
    }

    fn committed_offsets(&self) -> Vec<i64> {
        self.committed().iter().map(|row| row.offset.0).collect()
    }
}

pub(super) fn compacting() -> LogConfig {
    let delete_retention = Duration::from_millis(5);
    LogConfig {
        compact: true,
        min_cleanable_dirty_ratio: 0.0,
        segment_bytes: 400,
        delete_retention,
        ..LogConfig::default()
    }
}

#[test]
fn readers_wait_for_the_earliest_open_transaction_and_for_its_marker_to_be_committed() {
    let mut bench = Bench::new(LogConfig::default());
    [1, 2].into_iter().for_each(|id| _ = bench.transact(id, "k"));
    bench.end(2, Commit);
    assert_eq!(bench.stable(), 0);
    bench.end(1, Abort);
    assert_eq!([3, 4].map(|high_watermark| bench.log.last_stable_offset(Offset(high_watermark)).0), [0, 4]);
    assert_eq!(bench.committed_offsets(), [1]);
}

#[test]
fn a_late_marker_does_not_end_the_next_transaction_and_no_plain_batch_joins_one() {
    let mut bench = Bench::new(LogConfig::default());
    bench.transact(1, "k");
    let first = bench.end(1, Commit);
    bench.transact(1, "k");
    bench.reopen(false);
    assert!(bench.log.append_marker(first, EPOCH, bench.now).unwrap().duplicate);
    let plain = bench.write_as(producer(1, 0, 0), 1, "a=1");
    assert!(matches!(plain, Err(AppendError::Sequence(SequenceError::OutsideTransaction(_)))), "{plain:?}");
    assert_eq!((bench.stable(), bench.log.end_offset()), (2, Offset(3)));
}

#[test]
fn a_marker_stays_for_as_long_as_its_records_and_then_as_a_tombstone_does() {
    let mut bench = Bench::new(compacting());
    for (key, outcome) in [("first", Commit), ("k", Commit), ("k", Commit), ("k", Abort), ("last", Commit)] {
        bench.transact(1, key);
        bench.end(1, outcome);
    }
    let pass = |bench: &mut Bench| {
        bench.log.roll(bench.now).unwrap();
        bench.compact(Offset(0), bench.log.end_offset(), 1 << 10).unwrap();
        assert_eq!(bench.committed_offsets()[..3], [0, 4, 8]);
        bench.transact(2, "other");
        bench.end(2, Commit);
        bench.rows().iter().map(|row| row.offset.0).filter(|offset| *offset < 10).collect::<Vec<_>>()
    };
    for _ in 0..3 {
        assert_eq!(pass(&mut bench), [0, 1, 3, 4, 5, 7, 8, 9]);
    }
    bench.now.0 += 5;
    assert_eq!(pass(&mut bench), [0, 1, 4, 5, 8, 9]);
    assert!(bench.log.aborted().is_none());
}

#[test]
fn damage_that_may_hide_a_marker_holds_readers_back_until_it_is_repaired() {
    let mut bench = Bench::new(LogConfig::default());
    for outcome in [Commit, Abort, Commit] {
        bench.transact(1, "k");
        bench.end(1, outcome);
    }
    let marker = bench.read(Offset(3), Offset(4), 1000, true);
    let end_of_marker = bench.read(Offset(0), Offset(4), 1000, true).len();
    bench.log.close().unwrap();
    edit(&bench.paths(".log")[0], |bytes| bytes[end_of_marker - 2] ^= 1);
    fs::remove_file(&bench.paths(".producers")[0]).unwrap();
    for _ in 0..2 {
        bench.reopen(true);
        assert_eq!(bench.committed_offsets(), [0]);
        bench.log.close().unwrap();
    }
    bench.reopen(true);
    let damage = bench.log.plan_scrub(Offset(0)).unwrap().unwrap().run(|_| true).unwrap().remove(0);
    assert!(damage.repair(&marker).unwrap());
    bench.log.reread_transactions(damage.offsets.start, bench.now).unwrap();
    assert_eq!(bench.committed_offsets(), [0, 4]);
}

/// Closes the log, spoils a byte of the batches at `offsets`, and opens it with no snapshot. Returns their sound bytes.
fn replay_over_damage(bench: &mut Bench, offsets: Range<i64>, byte: usize) -> Vec<u8> {
    let before = |offset| bench.read(Offset(0), Offset(offset), usize::MAX, true).len();
    let positions: Vec<_> = offsets.clone().map(before).collect();
    let sound = bench.read(Offset(offsets.start), Offset(offsets.end), usize::MAX, true);
    bench.log.close().unwrap();
    edit(&bench.paths(".log")[0], |bytes| positions.iter().for_each(|position| bytes[position + byte] ^= 0x10));
    bench.paths(".producers").iter().for_each(|path| fs::remove_file(path).unwrap());
    bench.reopen(true);
    sound
}

const MAGIC: usize = 16;

fn restart(bench: &mut Bench) {
    bench.log.close().unwrap();
    bench.reopen(true);
}

#[test]
fn a_snapshot_does_not_forget_that_damage_hid_the_only_transaction() {
    let mut bench = Bench::new(LogConfig::default());
    bench.transact(1, "k");
    bench.end(1, Abort);
    bench.write_as(producer(2, 0, 0), 1, "a=1").unwrap();
    let sound = replay_over_damage(&mut bench, 0..2, MAGIC);
    restart(&mut bench);
    assert_eq!((bench.log.skipped_damage(), bench.stable()), (Some(Offset(0)..Offset(2)), 3));

    let damage = bench.log.plan_scrub(Offset(0)).unwrap().unwrap().run(|_| true).unwrap().remove(0);
    bench.log.prepare_repair(damage.offsets.clone(), &sound);
    assert!(damage.repair(&sound).unwrap());
    assert_eq!(bench.committed_offsets(), [0; 0]);
    // The node stops before it has read the transactions again.
    restart(&mut bench);
    bench.log.reread_transactions(bench.log.end_offset(), bench.now).unwrap();
    restart(&mut bench);
    assert_eq!((bench.committed_offsets(), bench.log.skipped_damage()), (vec![2], None));
}

#[test]
fn a_replay_notices_rot_in_any_field_that_places_a_transaction() {
    // The offset's high and low bytes, the transactional flag, and the producer id.
    for (offset, byte) in [(0, 1), (2, 7), (1, 22), (2, 50), (3, 50)] {
        let mut bench = Bench::new(LogConfig::default());
        (0..2).for_each(|sequence| _ = bench.write_as(producer(2, 0, sequence), 1, "a=1").unwrap());
        bench.transact(1, "k");
        bench.end(1, Abort);
        (0..20).for_each(|_| _ = bench.write(1, "a=1"));
        replay_over_damage(&mut bench, offset..offset + 1, byte);
        let skipped = bench.log.skipped_damage();
        assert!(skipped.is_some_and(|skipped| skipped.contains(&Offset(offset))), "byte {byte} of batch {offset}");
    }
}

#[test]
fn a_start_past_a_damaged_marker_frees_readers_and_shows_nothing_aborted() {
    for restarts in [false, true] {
        let mut bench = Bench::new(LogConfig::default());
        [1, 2, 3].into_iter().for_each(|id| _ = bench.transact(id, "k"));
        bench.end(1, Commit);
        for (id, outcome) in [(2, Abort), (4, Commit)] {
            bench.transact(id, "k");
            bench.end(id, outcome);
        }
        bench.transact(3, "k");
        replay_over_damage(&mut bench, 3..4, MAGIC);
        assert_eq!(bench.stable(), 0);

        let job = bench.log.plan_advance_start(Offset(4), bench.now).unwrap();
        drop(bench.move_start(job));
        if restarts {
            restart(&mut bench);
        }
        assert_eq!((bench.stable(), bench.committed_offsets()), (8, vec![6]));
        bench.end(3, Abort);
        assert_eq!((bench.stable(), bench.committed_offsets()), (10, vec![6]));
    }
}

/// A record's producer and key, and its transaction's marker once it has one.
type Written = (i64, String, Option<(Offset, TxnResult)>);

#[test]
fn stable_readers_get_what_was_committed_through_crashes_cuts_retention_and_compaction() {
    for seed in 0..60 {
        let (mut random, compacts) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut bench = Bench::new(LogConfig { compact: compacts, ..compacting() });
        let (mut model, mut high_watermark) = (BTreeMap::<Offset, Written>::new(), Offset(0));
        for step in 0..200 {
            let (id, end) = (random.i64(1..=3), bench.log.end_offset());
            match random.u8(..20) {
                0..=6 => {
                    let key = random.u8(..4).to_string();
                    model.insert(bench.transact(id, &key), (id, key, None));
                }
                7..=12 => {
                    let outcome = bench.end(id, if random.bool() { Commit } else { Abort }).outcome;
                    model
                        .values_mut()
                        .filter(|one| one.0 == id)
                        .for_each(|one| _ = one.2.get_or_insert((end, outcome)));
                }
                13 => bench.sync(SyncKind::Checkpoint),
                14 => bench.reopen(false),
                15 => {
                    let cut = Offset(random.i64(high_watermark.0..=end.0));
                    bench.log.truncate(cut, bench.now).unwrap();
                    model.split_off(&cut);
                    model.values_mut().for_each(|one| _ = one.2.take_if(|(marker, _)| *marker >= cut));
                }
                16 => {
                    high_watermark = Offset(random.i64(high_watermark.0..=end.0));
                    bench.log.handle_high_watermark(high_watermark);
                }
                17 if !compacts => {
                    let job =
                        bench.log.plan_advance_start(Offset(random.i64(0..=high_watermark.0)), bench.now).unwrap();
                    drop(bench.move_start(job));
                }
                _ => drop(bench.compact(Offset(0), high_watermark, 1 << 10)),
            }

            let (start, stable) = (bench.log.start_offset(), Offset(bench.stable()));
            let mut open = model.iter().filter(|(_, one)| one.2.is_none()).map(|(offset, _)| *offset);
            let first_open = open.clone().find(|offset| *offset >= start).unwrap_or(bench.log.end_offset());
            let may_be_held = open.any(|offset| offset < start) && stable == start;
            assert!(stable == first_open || may_be_held, "seed {seed} step {step}: {stable} and {first_open}");
            let committed = model.range(start..stable).filter(|(_, one)| matches!(one.2, Some((_, Commit))));
            let mut expected: BTreeMap<_, _> = committed.map(|(offset, one)| (*offset, &one.1)).collect();
            let latest: BTreeMap<_, _> = expected.iter().map(|(offset, key)| (*key, *offset)).collect();
            for row in bench.committed() {
                assert!(expected.remove(&row.offset).is_some(), "seed {seed} step {step}: {} was read", row.offset);
            }
            let is_superseded = |(offset, key): (&Offset, &&String)| compacts && latest[key] > *offset;
            assert!(expected.iter().all(is_superseded), "seed {seed} step {step}: {expected:?} are missing");
        }
    }
}

#[test]
fn a_write_is_verified_only_for_a_transaction_that_has_no_marker_yet() {
    let mut bench = Bench::new(LogConfig::default());
    let is_verified = |bench: &Bench, epoch, as_of| {
        bench.log.check_txn_verification(ProducerId(1), ProducerEpoch(epoch), as_of).is_ok()
    };
    let before = Some(bench.now);
    assert!(is_verified(&bench, 0, before) && !is_verified(&bench, 0, None));
    bench.transact(1, "k");
    assert!(is_verified(&bench, 0, None) && !is_verified(&bench, 1, before));
    let decided = bench.end(1, Abort).decided;
    assert_eq!([None, before, Some(decided)].map(|as_of| is_verified(&bench, 0, as_of)), [false, false, true]);
}

#[test]
fn a_producer_lasts_as_long_as_its_transaction_and_a_marker_alone_tells_no_sequence() {
    let mut bench = Bench::new(LogConfig { producer_expiry: Duration::from_secs(1), ..LogConfig::default() });
    bench.transact(1, "k");
    bench.now.0 += 2000;
    bench.log.expire(bench.now);
    bench.end(1, Commit);
    bench.end(2, Commit);
    assert_eq!([1, 2].map(|id| bench.log.knows_producer(ProducerId(id), bench.now)), [true, false]);
}
