//! Retention and compaction.

use std::time::Duration;

use super::*;
use crate::LogError;

const AMPLE: usize = 1 << 20;

/// A segment for each string, a second apart, and an empty active one. Commas part the batches.
fn segments(config: LogConfig, segments: &[&str]) -> Bench {
    let mut bench = Bench::new(config);
    for segment in segments {
        segment.split(", ").for_each(|words| _ = bench.write(0, words));
        bench.now.0 += 1000;
        bench.log.roll(bench.now).unwrap();
    }
    bench
}

fn compacted() -> LogConfig {
    LogConfig { delete: false, compact: true, delete_retention: seconds(10), ..LogConfig::default() }
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The records as `offset:key=value`.
fn contents(bench: &Bench) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let word = |row: &Row| {
        let value = row.value.as_deref().map_or(String::new(), |value| format!("={}", text(value)));
        format!("{}:{}{value}", row.offset, text(&row.key))
    };
    bench.rows().iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn retention_takes_whole_committed_segments() {
    let by_age = |age| LogConfig { retention_age: Some(seconds(age)), ..LogConfig::default() };
    let by_size = |bytes| LogConfig { retention_bytes: Some(bytes), ..LogConfig::default() };
    // The segments have 70 bytes each, and are three, two and one seconds old.
    let cases = [
        (by_age(3), 3, 0),
        (by_age(1), 3, 2),
        (by_age(0), 3, 3),
        (by_age(0), 1, 1),
        (by_size(141), 3, 0),
        (by_size(140), 3, 1),
        (by_size(0), 3, 3),
        (LogConfig { delete: false, ..by_age(0) }, 3, 0),
    ];
    for (case, (config, high_watermark, start)) in cases.into_iter().enumerate() {
        let mut bench = segments(config, &["a=1", "b=1", "c=1"]);
        let job = bench.log.plan_retention(Offset(high_watermark), bench.now, true).unwrap();
        let deleted = bench.move_start(job);
        assert_eq!((bench.log.start_offset().0, bench.paths(".deleted").len() as i64), (start, start), "case {case}");
        assert!(!deleted.unwrap_or_default().remove_some().unwrap());
        assert_eq!((bench.paths(".log").len() as i64, bench.paths(".deleted").len()), (4 - start, 0), "case {case}");
    }
}

#[test]
fn retention_empties_the_active_segment_and_offsets_go_on() {
    let mut bench = Bench::new(LogConfig::default());
    bench.write(0, "a=1 b=1");
    let job = bench.log.plan_retention(Offset(2), bench.now + Duration::from_hours(8 * 24), true).unwrap();
    drop(bench.move_start(job));
    assert_eq!((bench.log.size_bytes(), bench.write(0, "c=1").base_offset), (0, Offset(2)));
}

#[test]
fn a_stored_start_survives_a_crash_before_its_finish() {
    let mut bench = segments(LogConfig::default(), &["a=1", "b=1 c=1", "d=1"]);
    let [later, earlier] = [2, 1].map(|start| bench.log.plan_advance_start(Offset(start), bench.now).unwrap().unwrap());
    drop((later.run(), earlier.run()));
    bench.reopen(false);
    assert_eq!((contents(&bench).as_str(), bench.paths(".log").len()), ("2:c=1 3:d=1", 3));
}

#[test]
fn a_truncation_voids_the_jobs_that_it_overtakes() {
    let mut bench = segments(compacted(), &["a=1", "a=2", "a=3"]);
    bench.sync(SyncKind::Plain);
    let start = bench.log.plan_advance_start(Offset(3), bench.now).unwrap().unwrap();
    let pass = bench.log.plan_compaction(Offset(0), Offset(3), Offset(3), AMPLE, bench.now).unwrap().unwrap();
    let step = pass.run(&AtomicBool::new(false));
    bench.log.truncate(Offset(2), bench.now).unwrap();
    assert!(matches!(bench.log.finish_start(start.run()), Err(LogError::Overtaken)));
    assert!(matches!(bench.log.finish_compaction(step), Err(LogError::Overtaken)));
    assert!(bench.paths(".cleaned").is_empty());
    bench.reopen(false);
    assert_eq!(contents(&bench), "0:a=1 1:a=2");
}

#[test]
fn a_pass_runs_when_it_is_due_and_as_far_as_it_may() {
    let (all, ratio) =
        ("0:a=1 1:a=2 2:a=3 3:a=4", |ratio| LogConfig { min_cleanable_dirty_ratio: ratio, ..compacted() });
    let cases = [
        (compacted(), 0, 4, Some(4), "3:a=4"),
        (compacted(), 999, 4, Some(4), "3:a=4"),
        (compacted(), 0, 2, Some(2), "1:a=2 2:a=3 3:a=4"),
        (compacted(), 4, 4, None, all),
        (LogConfig::default(), 0, 4, None, all),
        (ratio(0.3), 3, 4, None, all),
        (ratio(0.2), 3, 4, Some(4), "3:a=4"),
        (LogConfig { max_compaction_lag: seconds(0), ..ratio(0.3) }, 3, 4, Some(4), "3:a=4"),
        (LogConfig { min_compaction_lag: seconds(2), ..compacted() }, 0, 4, Some(3), "2:a=3 3:a=4"),
    ];
    for (case, (config, first_dirty, high_watermark, next, left)) in cases.into_iter().enumerate() {
        let mut bench = segments(config, &["a=1", "a=2", "a=3", "a=4"]);
        assert_eq!(bench.compact(Offset(first_dirty), Offset(high_watermark), AMPLE), next.map(Offset), "case {case}");
        assert_eq!(contents(&bench), left, "case {case}");
    }
}

#[test]
fn the_maximum_lag_reaches_into_the_active_segment() {
    let mut bench = Bench::new(LogConfig { max_compaction_lag: seconds(1), ..compacted() });
    bench.write(0, "a=1 a=2");
    bench.now.0 += 1001;
    assert_eq!((bench.compact(Offset(0), Offset(2), AMPLE), contents(&bench).as_str()), (Some(Offset(2)), "1:a=2"));
}

#[test]
fn a_tombstone_waits_out_its_horizon_and_then_goes_unasked() {
    let mut bench = segments(compacted(), &["a=1 b=1", "a c=1"]);
    let tombstone = bench.rows().remove(2);
    bench.compact(Offset(0), Offset(4), AMPLE).unwrap();
    bench.reopen(false);
    bench.now.0 += 9_999;
    assert_eq!((bench.compact(Offset(4), Offset(4), AMPLE), &bench.rows()[1]), (None, &tombstone));
    bench.now.0 += 1;
    bench.compact(Offset(4), Offset(4), AMPLE).unwrap();
    assert_eq!((bench.compact(Offset(4), Offset(4), AMPLE), contents(&bench).as_str()), (None, "1:b=1 3:c=1"));
}

#[test]
fn a_small_map_gets_there_in_several_passes() {
    let config = LogConfig { min_cleanable_dirty_ratio: 0.0, ..compacted() };
    let mut bench = segments(config, &["a=1 b=1 c=1 a=2 d=1, b=2 e=1 c=2"]);
    let passes = std::iter::successors(Some(Offset(0)), |&first_dirty| bench.compact(first_dirty, Offset(8), 60));
    assert_eq!(passes.map(|offset| offset.0).collect::<Vec<_>>(), [0, 2, 4, 6, 8]);
    assert_eq!(contents(&bench), "3:a=2 4:d=1 5:b=2 6:e=1 7:c=2");
}

#[test]
fn a_new_follower_learns_epochs_and_producers_from_a_compacted_log() {
    let mut leader = Bench::new(compacted());
    for (sent, epoch) in [(None, 0), (None, 2), (producer(1, 0, 0), 2), (producer(1, 0, 2), 2), (None, 2), (None, 2)] {
        leader.write_as(sent, epoch, "a=1 a=2").unwrap();
    }
    leader.log.roll(leader.now).unwrap();
    leader.compact(Offset(0), Offset(12), AMPLE).unwrap();
    assert_eq!((contents(&leader).as_str(), Batches::new(&leader.bytes()).count()), ("11:a=2", 4));

    let mut follower = Bench::new(compacted());
    follower.log.append_replicated(&leader.bytes(), follower.now).unwrap();
    assert_eq!(follower.log.end_of_epoch(LeaderEpoch(1)), Some((LeaderEpoch(0), Offset(2))));
    assert_eq!(follower.write_as(producer(1, 0, 2), 2, "a=1 a=2").unwrap().base_offset, Offset(6));
}

#[test]
fn a_record_displaces_another_only_once_it_is_on_disk() {
    let mut bench = segments(compacted(), &["a=1", "a=2"]);
    assert!(bench.log.compaction_awaits_sync());
    assert!(bench.log.plan_compaction(Offset(0), Offset(2), Offset(2), AMPLE, bench.now).unwrap().is_none());
    bench.compact(Offset(0), Offset(2), AMPLE);
    assert_eq!((contents(&bench).as_str(), bench.log.compaction_awaits_sync()), ("1:a=2", false));
}

#[test]
fn a_stopped_pass_changes_nothing() {
    let mut bench = segments(compacted(), &["a=1", "a=2"]);
    bench.sync(SyncKind::Plain);
    let pass = bench.log.plan_compaction(Offset(0), Offset(2), Offset(2), AMPLE, bench.now).unwrap().unwrap();
    let outcome = bench.log.finish_compaction(pass.run(&AtomicBool::new(true)));
    assert!(matches!(outcome, Ok(Compaction::Done { first_dirty: Offset(0) })));
    assert_eq!(contents(&bench), "0:a=1 1:a=2");
}

#[test]
fn a_damaged_segment_fails_the_pass_and_not_the_log() {
    let mut bench = segments(compacted(), &["a=1", "a=2"]);
    edit(&bench.paths(".log")[0], |bytes| bytes[68] ^= 1);
    bench.sync(SyncKind::Plain);
    let pass = bench.log.plan_compaction(Offset(0), Offset(2), Offset(2), AMPLE, bench.now).unwrap().unwrap();
    assert!(matches!(bench.log.finish_compaction(pass.run(&AtomicBool::new(false))), Err(LogError::Damaged { .. })));
    assert_eq!(bench.write(0, "a=3").base_offset, Offset(2));
}

/// The swap renames three files and removes six. A crash may keep any of those changes, but no removal without the
/// rename of the segment itself.
#[test]
fn a_crash_anywhere_in_the_swap_leaves_the_old_records_or_the_new() {
    for kept in 0..1_u32 << 9 {
        let config = LogConfig { index_interval_bytes: 0, ..compacted() };
        let mut bench = segments(config, &["a=1, b=1", "a=2, c=1", "c=2, d=1"]);
        bench.sync(SyncKind::Checkpoint);
        let before = contents(&bench);
        let old =
            [".log", ".index", ".timeindex"].into_iter().flat_map(|suffix| bench.paths(suffix).into_iter().take(3));
        let old: Vec<_> = old.map(|path| (fs::read(&path).unwrap(), path)).collect();
        bench.compact(Offset(0), Offset(6), AMPLE).unwrap();
        assert_eq!(bench.paths(".log").len(), 2, "the segments are merged");

        let is_committed = kept & 1 != 0;
        for (index, (bytes, path)) in old.iter().enumerate() {
            let is_removal = index % 3 != 0;
            if kept & 1 << index == 0 || (is_removal && !is_committed) {
                fs::write(path, bytes).unwrap();
            }
        }
        bench.reopen(false);
        let expected = if is_committed { ("1:b=1 2:a=2 4:c=2 5:d=1", 2) } else { (before.as_str(), 4) };
        assert_eq!((contents(&bench).as_str(), bench.paths(".log").len()), expected, "{kept:b}");
    }
}

/// A log of 200 segments that has let go of all but the last, and has yet to rename their files.
fn with_deleted_segments() -> (Bench, crate::DeletedSegments) {
    let mut bench = Bench::new(LogConfig { segment_bytes: 100, ..LogConfig::default() });
    (0..200).for_each(|_| _ = bench.write(0, "a=1"));
    let job = bench.log.plan_advance_start(Offset(199), bench.now).unwrap().unwrap();
    let deleted = bench.log.finish_start(job.run()).unwrap();
    (bench, deleted)
}

fn count_files(bench: &Bench, extension: &str) -> usize {
    let paths = fs::read_dir(bench.log.path()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).count()
}

#[test]
fn the_files_of_deleted_segments_go_in_steps_and_a_start_removes_the_rest() {
    let (mut bench, mut deleted) = with_deleted_segments();
    assert_eq!((bench.log.start_offset(), count_files(&bench, "log")), (Offset(199), 200));
    assert!(deleted.rename_some().unwrap());
    assert!((2..200).contains(&count_files(&bench, "log")));

    bench.log.close().unwrap();
    bench.reopen(true);
    assert_eq!((count_files(&bench, "log"), count_files(&bench, "deleted")), (1, 0));
    assert_eq!((bench.log.start_offset(), bench.log.synced_end()), (Offset(199), Offset(200)));
}

#[test]
fn a_late_deletion_spares_new_segments_of_the_same_names() {
    let (mut bench, mut deleted) = with_deleted_segments();
    bench.log.restart_at(Offset(0), bench.now).unwrap();
    (0..3).for_each(|_| _ = bench.write(1, "b=2"));
    assert!(!deleted.rename_some().unwrap());
    assert_eq!(count_files(&bench, "log"), 3);
}
