//! Bytes that rot on disk, and a start that lies inside a batch.

use std::ops::Range;

use super::*;
use crate::Damage;

/// Five batches of two records, all of one size. Returns their bytes.
fn filled() -> (Bench, Vec<u8>) {
    let mut bench = Bench::new(LogConfig::default());
    for epoch in [1, 1, 1, 2, 2] {
        bench.write(epoch, "a=1 b=2");
    }
    let bytes = bench.bytes();
    (bench, bytes)
}

fn scrub(bench: &Bench) -> Vec<Damage> {
    bench.log.plan_scrub(Offset(0)).unwrap().unwrap().run(|_| true).unwrap()
}

#[test]
fn any_flipped_byte_is_found_within_its_offsets_and_repaired() {
    let (bench, sound) = filled();
    let (path, batch_size) = (&bench.paths(".log")[0], sound.len() / 5);
    assert!(scrub(&bench).is_empty());
    for (position, mask) in (0..sound.len()).flat_map(|position| [(position, 0x01), (position, 0xff)]) {
        edit(path, |bytes| bytes[position] ^= mask);
        let [damage] = &scrub(&bench)[..] else { panic!("byte {position} is not found once") };
        let Range { start, end } = damage.offsets;
        assert!(damage.offsets.contains(&Offset(position as i64 / batch_size as i64 * 2)), "byte {position}");
        assert!(end - start <= 4, "byte {position} spoils {start} to {end}");
        let copy = &sound[start.0 as usize / 2 * batch_size..end.0 as usize / 2 * batch_size];
        assert!(damage.repair(copy).unwrap(), "byte {position}");
        assert_eq!(fs::read(path).unwrap(), sound);
    }
}

#[test]
fn other_batches_do_not_repair_and_what_follows_damage_stays_readable() {
    let (bench, sound) = filled();
    let size = sound.len() / 5;
    edit(&bench.paths(".log")[0], |bytes| bytes[2 * size - 1] ^= 1);
    let damage = scrub(&bench).remove(0);
    assert_eq!(damage.offsets, Offset(2)..Offset(4));
    assert!(!damage.repair(&sound[..size]).unwrap() && !damage.repair(&sound[size..3 * size]).unwrap());
    assert_eq!(bench.read(Offset(4), Offset(10), 1 << 20, true), sound[2 * size..]);
}

#[test]
fn rot_that_is_met_while_producers_are_rebuilt_is_left_for_the_scrub() {
    // The second batch's format version, and then its epoch.
    for (position, knows_first) in [(16, false), (12, true)] {
        let mut bench = Bench::new(LogConfig::default());
        (1..=3).for_each(|id| _ = bench.write_as(producer(id, 0, 0), 1, "a=1").unwrap());
        bench.log.close().unwrap();
        edit(&bench.paths(".log")[0], |bytes| {
            let second = bytes.len() / 3;
            bytes[second + position] ^= 1;
        });
        fs::remove_file(&bench.paths(".producers")[0]).unwrap();
        bench.reopen(true);
        assert_eq!((bench.log.end_offset(), bench.log.last_epoch()), (Offset(3), Some(LeaderEpoch(1))));
        assert_eq!([1, 3].map(|id| bench.log.knows_producer(ProducerId(id), bench.now)), [knows_first, true]);
        assert_eq!(scrub(&bench)[0].offsets, Offset(1)..Offset(2));
    }
}

#[test]
fn rot_below_the_log_start_is_reported_only_if_it_misleads_a_read() {
    // The first batch's offset, length, format version and last record.
    for (position, is_reported) in [(0, true), (11, false), (16, false), (70, false)] {
        let (mut bench, _) = filled();
        let job = bench.log.plan_advance_start(Offset(4), bench.now).unwrap();
        bench.move_start(job);
        edit(&bench.paths(".log")[0], |bytes| bytes[position] ^= 1);
        assert_eq!(!scrub(&bench).is_empty(), is_reported, "byte {position}");
    }
}

#[test]
fn the_epoch_of_the_batch_that_holds_the_log_start_is_checked() {
    let (mut bench, _) = filled();
    let job = bench.log.plan_advance_start(Offset(1), bench.now).unwrap();
    bench.move_start(job);
    edit(&bench.paths(".log")[0], |bytes| bytes[12] ^= 1);
    assert_eq!(scrub(&bench)[0].offsets, Offset(0)..Offset(2));
}

#[test]
fn recovery_sets_aside_sound_batches_that_it_must_cut() {
    let (mut bench, sound) = filled();
    let size = sound.len() / 5;
    edit(&bench.paths(".log")[0], |bytes| bytes[2 * size - 1] ^= 1);
    bench.reopen(false);
    assert_eq!(bench.log.end_offset(), Offset(2));
    assert_eq!(fs::read(&bench.paths("04.log.orphaned")[0]).unwrap(), sound[2 * size..]);
}

#[test]
fn a_follower_that_starts_inside_a_batch_takes_it_whole() {
    let (mut bench, sound) = filled();
    bench.log.restart_at(Offset(3), bench.now).unwrap();
    bench.log.append_replicated(&sound[sound.len() / 5..], bench.now).unwrap();
    for _ in 0..2 {
        assert_eq!(bench.rows().iter().map(|row| row.offset.0).collect::<Vec<_>>(), [3, 4, 5, 6, 7, 8, 9]);
        bench.reopen(false);
    }
}

#[test]
fn a_reached_epoch_that_outlives_its_records_falls_back_to_the_one_before() {
    let (mut bench, sound) = filled();
    bench.log.reach_epoch(LeaderEpoch(4), Offset(10)).unwrap();
    bench.sync(SyncKind::Plain);
    bench.write(5, "c=3");
    bench.log.reach_epoch(LeaderEpoch(7), Offset(11)).unwrap();
    edit(&bench.paths(".log")[0], |bytes| bytes.truncate(sound.len()));
    bench.reopen(false);
    assert_eq!(bench.log.reached_epoch(), Some(LeaderEpoch(4)));
}

#[test]
fn a_discarded_log_claims_no_epoch() {
    let (mut bench, _) = filled();
    bench.log.reach_epoch(LeaderEpoch(4), Offset(10)).unwrap();
    bench.log.discard_all(bench.now).unwrap();
    bench.reopen(false);
    assert_eq!((bench.log.end_offset(), bench.log.reached_epoch()), (Offset(0), None));
}

#[test]
fn a_follower_does_not_copy_an_offset_that_has_rotted() {
    let (_, sound) = filled();
    let size = sound.len() / 5;
    for rotten in [1, 4] {
        let (mut follower, mut run) = (Bench::new(LogConfig::default()), sound.clone());
        run[rotten * size + 7] += 1;
        let _ = follower.log.append_replicated(&run, follower.now);
        assert_eq!(follower.bytes(), sound[..rotten * size]);
    }
}
