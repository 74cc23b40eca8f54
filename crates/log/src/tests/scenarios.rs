//! Appending, rolling, recovery and deletion.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use raftsman_ids::TopicPartition;

use super::*;
use crate::{LogDir, LogError, ReplicateError, SequenceError};

/// The size of a batch of `a=1`.
const SMALL: u32 = 70;

/// Thirty batches, ten to a segment, all indexed.
fn filled() -> Bench {
    let mut bench =
        Bench::new(LogConfig { segment_bytes: 10 * SMALL, index_interval_bytes: 0, ..LogConfig::default() });
    for sequence in 0..30 {
        bench.now.0 += 1;
        bench.write_as(producer(1, 0, sequence), 0, "a=1").unwrap();
    }
    bench
}

#[test]
fn a_producers_batch_is_stored_recognised_or_refused() {
    let mut bench = Bench::new(LogConfig::default());
    let script = [
        (producer(1, 1, i32::MAX - 2), "stored at 0"),
        (producer(1, 1, i32::MAX), "stored at 2"),
        (producer(1, 1, i32::MAX - 2), "retry of 0"),
        (producer(1, 1, 2), "expected 1"),
        (producer(1, 1, 1), "stored at 4"),
        (producer(1, 0, 3), "fenced"),
        (producer(1, 2, 3), "expected 0"),
        (producer(1, 2, 0), "stored at 6"),
        (producer(1, 1, 1), "fenced"),
    ];
    for (sent, expected) in script {
        let outcome = match bench.write_as(sent, 0, "a=1 b=2") {
            Ok(Appended { base_offset, duplicate: false, .. }) => format!("stored at {base_offset}"),
            Ok(Appended { base_offset, .. }) => format!("retry of {base_offset}"),
            Err(AppendError::Sequence(SequenceError::OutOfOrder { expected, .. })) => format!("expected {expected}"),
            Err(AppendError::Sequence(SequenceError::OldEpoch { .. })) => "fenced".to_owned(),
            Err(other) => panic!("{other}"),
        };
        assert_eq!(outcome, expected, "{sent:?}");
    }
    bench.now = bench.now + bench.log.config().producer_expiry;
    assert!(!bench.log.knows_producer(ProducerId(1), bench.now));
    assert!(!bench.write_as(producer(1, 0, 77), 0, "a=1").unwrap().duplicate);
    // A clock that leaps ahead does not turn a retry into a new batch.
    bench.now = bench.now + bench.log.config().producer_expiry;
    assert!(bench.write_as(producer(1, 0, 77), 0, "a=1").unwrap().duplicate);
}

#[test]
fn a_clock_that_is_wrong_before_and_after_a_crash_loses_no_batch_of_a_producer() {
    let mut bench = Bench::new(LogConfig { segment_bytes: SMALL, ..LogConfig::default() });
    bench.now = Timestamp::now();
    (0..3).for_each(|sequence| _ = bench.write_as(producer(1, 0, sequence), 0, "a=1").unwrap());
    let (right, error) = (bench.now, 30 * bench.log.config().producer_expiry);
    let first = std::fs::File::options().write(true).open(&bench.paths(".log")[0]).unwrap();
    first.set_modified(std::time::SystemTime::now() + error).unwrap();
    bench.now = right + error;
    bench.reopen(false);
    bench.now = right;
    assert!(bench.write_as(producer(1, 0, 2), 0, "a=1").unwrap().duplicate);
}

#[test]
fn each_limit_rolls_the_segment() {
    let (plain, millis) = (LogConfig::default, Duration::from_millis);
    let cases = [
        (plain(), 1..=1),
        (LogConfig { segment_bytes: 20 * SMALL, ..plain() }, 5..=5),
        (LogConfig { segment_age: millis(95), ..plain() }, 10..=10),
        (LogConfig { segment_age: millis(95), segment_jitter: millis(95), ..plain() }, 11..=100),
        (LogConfig { segment_index_bytes: 12 * 24, index_interval_bytes: 0, ..plain() }, 4..=4),
    ];
    for (config, segments) in cases {
        let mut bench = Bench::new(config.clone());
        for _ in 0..100 {
            bench.now.0 += 10;
            bench.write(0, "a=1");
        }
        assert!(segments.contains(&bench.paths(".log").len()), "{config:?}");
    }
}

#[test]
fn preallocated_space_is_outside_the_file_and_released_on_roll() {
    let mut bench = Bench::new(LogConfig { segment_bytes: 1 << 20, preallocate: true, ..LogConfig::default() });
    bench.write(0, "a=1");
    let first = bench.paths(".log").remove(0);
    let sizes = || fs::metadata(&first).map(|file| (file.len(), file.blocks() * 512 >= 1 << 20)).unwrap();
    assert_eq!(sizes(), (SMALL.into(), true));
    bench.log.roll(bench.now).unwrap();
    assert_eq!(sizes(), (SMALL.into(), false));
}

#[test]
fn a_follower_stops_at_a_bad_batch() {
    let mut leader = Bench::new(LogConfig::default());
    (0..3).for_each(|_| _ = leader.write(1, "a=1"));
    let second = SMALL as usize;
    // The bytes are the second batch's offset, epoch, magic and value.
    for position in [second + 7, second + 15, second + 16, second + 68] {
        let mut run = leader.bytes();
        run[position] ^= 1;
        let mut follower = Bench::new(LogConfig::default());
        let outcome = follower.log.append_replicated(&run, follower.now);
        assert!(matches!(outcome, Err(ReplicateError::BadBatch { offset: Offset(1), .. })), "{position}");
        assert_eq!(fs::read(&follower.paths(".log")[0]).unwrap(), run[..second]);
    }
}

#[test]
fn a_follower_copies_a_run_across_segments_and_a_gap_of_billions() {
    let (leader, mut follower) = (filled(), filled());
    follower.log.restart_at(Offset(0), follower.now).unwrap();
    let mut run = leader.bytes();
    run[29 * SMALL as usize + 2] = 1;
    follower.log.append_replicated(&run, follower.now).unwrap();
    assert_eq!(follower.log.end_offset(), Offset(29), "a gap that ends a run is asked for again");
    follower.log.append_replicated(&run[29 * SMALL as usize..], follower.now).unwrap();
    follower.write(0, "b=2");
    follower.reopen(false);
    assert_eq!(follower.log.end_offset(), Offset((1 << 40) + 31));
    assert_eq!(follower.bytes()[..run.len()], run);
}

#[test]
fn only_the_tail_is_read_without_a_job() {
    let mut bench = filled();
    let is_ready =
        |bench: &Bench, from| matches!(bench.log.read(Offset(from), Offset(30), 1, true), Ok(Read::Ready(_)));
    assert!(is_ready(&bench, 20) && is_ready(&bench, 29) && !is_ready(&bench, 19));
    bench.log.expire(bench.now + Duration::from_secs(61));
    assert!(!is_ready(&bench, 29));
}

#[test]
fn damage_done_while_the_node_is_down_is_repaired() {
    type Damage = fn(&Bench);
    let cases: [(Damage, usize); 8] = [
        (|_| {}, 30),
        (|bench| edit(&bench.paths(".log")[2], |bytes| bytes.truncate(bytes.len() - 100)), 28),
        (|bench| edit(&bench.paths(".log")[2], |bytes| bytes.extend([0xab; 100])), 30),
        (|bench| edit(&bench.paths(".log")[1], |bytes| bytes.truncate(5 * SMALL as usize)), 15),
        (|bench| bench.paths("index").iter().for_each(|path| fs::remove_file(path).unwrap()), 30),
        (|bench| bench.paths("index").iter().for_each(|path| edit(path, |bytes| bytes.fill(1))), 30),
        (|bench| edit(&bench.paths(".producers")[0], Vec::clear), 30),
        (|bench| edit(&bench.paths("recovery-point")[0], |bytes| bytes[9] ^= 1), 30),
    ];
    for (case, (damage, left)) in cases.into_iter().enumerate() {
        let mut bench = filled();
        let (before, index) = (bench.rows(), fs::read(&bench.paths(".index")[0]).unwrap());
        bench.log.close().unwrap();
        damage(&bench);
        bench.reopen(true);
        assert_eq!(bench.rows(), before[..left], "case {case}");
        assert_eq!(fs::read(&bench.paths(".index")[0]).unwrap(), index, "case {case}");
        assert_eq!(bench.paths(".orphaned").len(), usize::from(left < 20), "case {case}");
        assert!(bench.write_as(producer(1, 0, left as i32 - 1), 0, "a=1").unwrap().duplicate, "case {case}");
    }
}

#[test]
fn a_wrong_index_entry_misleads_no_read_and_is_rebuilt_at_the_next_start() {
    let mut bench = filled();
    let path = bench.paths(".index").remove(0);
    let index = fs::read(&path).unwrap();
    edit(&path, |bytes| bytes[4 * 8 + 7] ^= 1);
    assert_eq!(rows(&bench.read(Offset(5), Offset(30), 1, true))[0].offset, Offset(5));
    bench.log.close().unwrap();
    bench.reopen(true);
    assert_eq!(fs::read(&path).unwrap(), index);
}

#[test]
fn after_a_kill_what_follows_the_checkpoint_counts_as_unsynced() {
    let mut bench = filled();
    bench.sync(SyncKind::Checkpoint);
    bench.write(0, "a=1");
    bench.sync(SyncKind::Plain);
    bench.reopen(false);
    assert_eq!((bench.log.synced_end(), bench.log.unsynced_bytes()), (Offset(30), SMALL.into()));
}

#[test]
fn logs_that_are_closed_together_open_with_no_scan() {
    let mut bench = filled();
    Log::close_all(&LogDir::new(bench.root.path()), [&mut bench.log]).unwrap();
    bench.reopen(true);
    assert_eq!((bench.log.synced_end(), bench.log.uncheckpointed_bytes()), (Offset(30), 0));
    assert!(bench.log.knows_producer(ProducerId(1), bench.now));
}

#[test]
fn the_reached_epoch_outlasts_a_kill_and_a_truncation_but_not_a_lost_tail() {
    let mut bench = filled();
    bench.log.reach_epoch(LeaderEpoch(5), Offset(30)).unwrap();
    bench.reopen(false);
    assert_eq!((bench.log.last_epoch(), bench.log.reached_epoch()), (Some(LeaderEpoch(0)), Some(LeaderEpoch(5))));
    bench.log.truncate(Offset(25), bench.now).unwrap();
    bench.reopen(false);
    assert_eq!(bench.log.reached_epoch(), Some(LeaderEpoch(5)));

    edit(&bench.paths(".log")[2], |bytes| bytes.truncate(SMALL as usize));
    bench.reopen(false);
    (0..10).for_each(|_| _ = bench.write(0, "a=1"));
    bench.reopen(false);
    assert_eq!(bench.log.reached_epoch(), Some(LeaderEpoch(0)));
}

#[test]
fn a_restarted_log_is_empty_at_its_new_offset() {
    for offset in [Offset(7), Offset(500)] {
        let mut bench = filled();
        bench.log.restart_at(offset, bench.now).unwrap();
        bench.reopen(false);
        let log = &bench.log;
        assert_eq!(
            (log.start_offset(), log.end_offset(), log.size_bytes(), log.last_epoch()),
            (offset, offset, 0, None)
        );
        assert!(!log.knows_producer(ProducerId(1), bench.now));
    }
}

#[test]
fn a_failed_write_poisons_the_log() {
    let mut bench = Bench::new(LogConfig::default());
    let segment = bench.paths(".log").remove(0);
    fs::remove_file(&segment).unwrap();
    std::os::unix::fs::symlink("/dev/full", &segment).unwrap();
    bench.reopen(false);
    assert!(matches!(bench.write_as(None, 0, "a=1"), Err(AppendError::Log(LogError::Write { .. }))));
    assert!(matches!(bench.write_as(None, 0, "a=1"), Err(AppendError::Log(LogError::Poisoned))));
    assert!(matches!(bench.log.plan_sync(SyncKind::Plain), Err(LogError::Poisoned)));
    bench.log.abandon();
}

#[test]
fn a_directory_is_known_by_its_topic_id() {
    let bench = Bench::new(LogConfig::default());
    let (dir, other) = (LogDir::new(bench.root.path()), TopicId::from_u128(8));
    let partition = TopicPartition::parse("orders-0").unwrap();
    let open = || Log::open(&dir.path_of(&partition), other, Arc::default(), &bench.files, false, bench.now);
    assert!(matches!(open(), Err(LogError::OtherTopic { found: TOPIC, .. })));
    edit(&bench.paths("partition.metadata")[0], Vec::clear);
    assert_eq!(dir.list().unwrap(), [(partition.clone(), None)]);
    open().unwrap();
    assert_eq!(dir.list().unwrap(), [(partition.clone(), Some(other))]);
}

#[test]
fn the_jobs_of_a_deleted_log_leave_its_successor_alone() {
    let mut bench = filled();
    let sync = bench.log.plan_sync(SyncKind::Checkpoint).unwrap().unwrap();
    let Ok(Read::Cold(read)) = bench.log.read(Offset(0), Offset(30), 1, true) else { panic!("the read is cold") };
    bench.log.abandon();
    let dir = LogDir::new(bench.root.path());
    dir.discard(&TopicPartition::parse("orders-0").unwrap()).unwrap();
    assert!(!dir.trash().unwrap().remove_some().unwrap());
    assert_eq!(fs::read_dir(bench.root.path().join("trash")).unwrap().count(), 0);

    bench.reopen(false);
    bench.write(0, "b=2");
    drop(sync.run());
    assert!(matches!(read.run(), Err(LogError::Overtaken)));
    assert_eq!(bench.paths("").len(), 3, "only a topic id, an empty reached-epoch and a segment");
}

#[test]
fn many_logs_share_a_few_descriptors() {
    let bench = Bench::new(LogConfig::default());
    let open = |index| {
        let path = bench.root.path().join(format!("many-{index}"));
        Log::open(&path, TOPIC, Arc::default(), &bench.files, false, bench.now).unwrap()
    };
    let mut logs: Vec<_> = (0..50).map(open).collect();
    let sent = batch(Codec::None, None, [(bench.now, &b"a"[..], None)]);
    logs.iter_mut().for_each(|log| _ = log.append(&sent, LeaderEpoch(0), bench.now).unwrap());
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert_eq!(targets.filter(|target| target.starts_with(bench.root.path())).count(), 4);
}

#[test]
fn an_unclean_open_writes_again_what_a_failed_sync_may_have_left_in_the_cache() {
    let mut bench = Bench::new(LogConfig { segment_bytes: 100, ..LogConfig::default() });
    bench.write(0, "a=1");
    bench.sync(SyncKind::Checkpoint);
    bench.log.reach_epoch(LeaderEpoch(1), Offset(1)).unwrap();
    bench.write(1, "b=2");
    let files = ["00000000000000000000.log", "00000000000000000001.log", "reached-epoch"]
        .map(|name| fs::File::open(bench.log.path().join(name)).unwrap());
    files.iter().for_each(|file| file.set_modified(std::time::UNIX_EPOCH).unwrap());

    bench.reopen(false);
    let were_written = files.map(|file| file.metadata().unwrap().modified().unwrap() > std::time::UNIX_EPOCH);
    assert_eq!(were_written, [false, true, true]);
    assert_eq!((bench.log.synced_end(), bench.log.end_offset()), (Offset(1), Offset(2)));
}
