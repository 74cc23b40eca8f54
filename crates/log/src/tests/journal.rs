//! The journal: what it makes durable, what it gives back, and what it must never give back.

use raftsman_ids::PartitionId;
use raftsman_records::Batches;

use super::*;
use crate::format::Format;
use crate::removal_record::RemovalRecord;
use crate::{Journal, JournalJob};

const PARTITION: PartitionId = PartitionId { topic: TOPIC, index: 0 };
/// Each of the 32 files then holds two blocks.
const JOURNAL_BYTES: u64 = 256 << 10;

/// A log that has had its first sync, and a journal beside it.
struct Journaled {
    bench: Bench,
    journal: Journal,
}

impl Journaled {
    fn new(config: LogConfig) -> Self {
        let mut bench = Bench::new(config);
        bench.sync(SyncKind::Plain);
        Self { journal: Journal::open(bench.root.path(), JOURNAL_BYTES, 0).unwrap(), bench }
    }

    /// Appends a batch, and returns whether the journal has made it durable.
    fn commit(&mut self, epoch: i32, words: &str) -> bool {
        self.bench.write(epoch, words);
        self.journal_the_rest()
    }

    fn journal_the_rest(&mut self) -> bool {
        let Some(mut job) = self.bench.log.plan_journal(&self.journal, PARTITION) else { return false };
        while self.journal.add_spare_file().unwrap() {}
        JournalJob::run_all(&self.journal, [&mut job]).unwrap();
        self.bench.log.finish_journal(job)
    }

    /// Cuts the last segment to its first `bytes`, and starts again.
    fn lose_all_but(&mut self, bytes: usize) {
        edit(self.bench.paths(".log").last().unwrap(), |segment| segment.truncate(bytes));
        self.journal = Journal::open(self.bench.root.path(), JOURNAL_BYTES, 0).unwrap();
        self.bench.reopen(false);
        self.bench.log.restore_from(&self.journal, PARTITION, self.bench.now).unwrap();
    }

    fn keys(&self) -> String {
        String::from_utf8(self.bench.rows().into_iter().flat_map(|row| row.key).collect()).unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.bench.root.path().join("journal")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn wherever_a_power_cut_ends_the_segment_the_journal_has_the_rest() {
    for kept in (0..300).step_by(23) {
        let mut run = Journaled::new(LogConfig::default());
        run.bench.write_as(producer(5, 0, 0), 0, "a=1").unwrap();
        assert!(run.commit(0, "b=1 c=1") && run.commit(1, "d=1"));
        run.bench.log.reach_epoch(LeaderEpoch(3), Offset(4)).unwrap();
        assert!(run.journal_the_rest());
        assert_eq!((run.bench.log.synced_end(), run.bench.log.unsynced_bytes()), (Offset(4), 0));
        let before = run.bench.bytes();

        edit(&run.bench.paths("reached-epoch")[0], Vec::clear);
        run.lose_all_but(kept);
        assert_eq!(run.bench.bytes(), before, "with {kept} bytes kept");
        assert_eq!(run.bench.log.reached_epoch(), Some(LeaderEpoch(3)));
        assert!(run.bench.write_as(producer(5, 0, 0), 3, "a=1").unwrap().duplicate);
    }
}

#[test]
fn a_new_log_a_large_append_and_a_roll_need_a_sync_of_the_segments() {
    let mut run = Journaled::new(LogConfig { segment_bytes: 10_000, ..LogConfig::default() });
    assert!(!run.commit(0, &format!("a={}", "x".repeat(9000))));
    run.bench.sync(SyncKind::Plain);
    run.bench.write(0, "b=1");
    assert!(!run.commit(0, &format!("c={}", "x".repeat(2000))));
    run.bench.sync(SyncKind::Plain);
    assert!(run.commit(0, "d=1"));

    assert!(!Bench::new(LogConfig::default()).log.fits_in(&run.journal));
    run.lose_all_but(usize::MAX);
    assert!(!run.bench.log.fits_in(&run.journal));
}

#[test]
fn what_was_truncated_does_not_come_back_and_what_was_kept_does() {
    let mut run = Journaled::new(LogConfig::default());
    assert!(["a=1", "b=1", "c=1"].into_iter().all(|words| run.commit(0, words)));
    run.bench.log.truncate(Offset(1), run.bench.now).unwrap();
    assert!(run.commit(1, "x=1"));
    run.lose_all_but(0);
    assert_eq!(run.keys(), "ax");

    run.bench.log.discard_all(run.bench.now).unwrap();
    run.lose_all_but(0);
    assert_eq!(run.keys(), "");
}

#[test]
fn a_log_made_again_under_the_same_name_takes_nothing_of_the_old_one() {
    let mut run = Journaled::new(LogConfig::default());
    assert!(run.commit(0, "a=1"));
    fs::remove_dir_all(run.bench.log.path()).unwrap();
    run.bench.reopen(false);
    run.lose_all_but(0);
    assert_eq!(run.keys(), "");
}

#[test]
fn entries_beyond_a_loss_never_continue_the_records_that_take_its_place() {
    let mut run = Journaled::new(LogConfig::default());
    run.bench.write(0, "a=1");
    run.bench.sync(SyncKind::Plain);
    assert!(run.commit(0, "b=1"));
    run.lose_all_but(0);
    assert_eq!(run.keys(), "");

    run.bench.write(0, "x=1");
    run.lose_all_but(usize::MAX);
    assert_eq!(run.keys(), "x");
}

#[test]
fn a_torn_or_rotten_entry_ends_what_is_restored() {
    // The second entry begins at the second block, and its first 73 bytes come before its batch.
    for position in (4096..4096 + 140).step_by(3) {
        let mut run = Journaled::new(LogConfig::default());
        assert!(["a=1", "b=1", "c=1"].into_iter().all(|words| run.commit(0, words)));
        edit(&run.bench.root.path().join("journal/0"), |file| file[position] ^= 0x40);
        run.lose_all_but(0);
        assert_eq!(run.keys(), "a", "with byte {position} changed");
        let kept = fs::read(&run.bench.paths(".orphaned")[0]).unwrap();
        assert_eq!(Vec::from_iter(Batches::new(&kept).map(|batch| batch.unwrap().header().end_offset())), [Offset(3)]);
    }
}

#[test]
fn damage_to_a_files_first_entry_costs_no_other() {
    for position in 0..80 {
        let mut run = Journaled::new(LogConfig::default());
        assert!(run.commit(0, "a=1"));
        let first = run.bench.bytes().len();
        assert!(run.commit(0, "b=1"));
        edit(&run.bench.root.path().join("journal/0"), |file| file[position] ^= 2);
        run.lose_all_but(first);
        assert_eq!(run.keys(), "ab", "with byte {position} changed");
    }
}

#[test]
fn damage_to_another_logs_entry_in_the_same_write_costs_nothing() {
    for (position, bit) in (0..80).flat_map(|position| [(position, 1), (position, 0x10)]) {
        let (mut run, mut other) = (Journaled::new(LogConfig::default()), Journaled::new(LogConfig::default()));
        other.bench.write(0, "x=1");
        run.bench.write(0, "a=1");
        let mut jobs = [(&mut other, PartitionId { index: 7, ..PARTITION }), (&mut run, PARTITION)]
            .map(|(one, partition)| one.bench.log.plan_journal(&one.journal, partition).unwrap());
        run.journal.add_spare_file().unwrap();
        JournalJob::run_all(&run.journal, &mut jobs).unwrap();
        edit(&run.bench.root.path().join("journal/0"), |file| file[position] ^= bit);
        run.lose_all_but(0);
        assert_eq!(run.keys(), "a", "with byte {position} changed");
    }
}

#[test]
fn a_damaged_key_brings_back_nothing_that_was_truncated_and_is_replaced() {
    for from_end in 1..30 {
        let mut run = Journaled::new(LogConfig::default());
        let identity = run.bench.paths("partition.metadata").remove(0);
        fs::write(&identity, format!("version: 0\ntopic_id: {TOPIC}")).unwrap();
        run.bench.reopen(true);
        assert!(run.commit(0, "a=1"));
        run.bench.log.truncate(Offset(0), run.bench.now).unwrap();
        edit(&identity, |file| *file.iter_mut().nth_back(from_end).unwrap() ^= 0x40);
        run.lose_all_but(0);
        assert_eq!(run.keys(), "");

        run.bench.sync(SyncKind::Plain);
        assert!(run.commit(1, "b=1"));
        run.lose_all_but(0);
        assert_eq!(run.keys(), "b");
    }
}

#[test]
fn what_the_journal_brings_back_does_not_count_as_compacted() {
    let mut run = Journaled::new(LogConfig { compact: true, ..LogConfig::default() });
    assert!(run.commit(0, "a=1"));
    let first = run.bench.bytes().len();
    assert!(run.commit(0, "b=1") && run.commit(0, "b=2"));
    let record = RemovalRecord::default().compacted_to(Offset(3)).unwrap();
    fs::write(&run.bench.paths("removals")[0], Format::REMOVALS.encode(&record)).unwrap();
    run.lose_all_but(first);
    assert_eq!((run.keys(), run.bench.log.compacted_end()), ("abb".to_owned(), Offset(1)));
}

#[test]
fn a_full_journal_takes_nothing_until_its_logs_have_synced() {
    let mut run = Journaled::new(LogConfig::default());
    assert_eq!((0..100).take_while(|_| run.commit(0, "a=1")).count(), 64);

    let mut held_back = run.journal.seal(false);
    assert!(held_back.partitions.remove(&PARTITION));
    run.journal.release(held_back);
    assert!(!run.journal_the_rest());

    let sealed = run.journal.seal(false);
    run.bench.sync(SyncKind::Plain);
    run.journal.release(sealed);
    let synced = run.bench.bytes().len();
    assert!(run.commit(0, "b=1"));
    assert_eq!(run.files().len(), 32);
    run.lose_all_but(synced);
    assert_eq!(run.keys(), "a".repeat(65) + "b");

    run.journal.remove_unneeded().unwrap();
    assert_eq!(run.files().len(), 32, "a start cannot know which of them are needed");
    run.bench.log.close().unwrap();
    run.journal.remove_all().unwrap();
    assert!(run.files().is_empty());
}

#[test]
fn a_commit_makes_no_file_and_restarts_pile_up_none() {
    let mut run = Journaled::new(LogConfig::default());
    run.bench.write(0, "a=1");
    let mut job = run.bench.log.plan_journal(&run.journal, PARTITION).unwrap();
    assert!(JournalJob::run_all(&run.journal, [&mut job]).unwrap().spare_file);
    assert!(!run.bench.log.finish_journal(job));

    for _ in 0..3 {
        while run.journal.add_spare_file().unwrap() {}
        run.journal.remove_unneeded().unwrap();
        assert_eq!(run.files().len(), 2);
        run.lose_all_but(usize::MAX);
    }
}

#[test]
fn a_log_start_beyond_what_the_segments_kept_does_not_lose_the_rest() {
    let mut run = Journaled::new(LogConfig::default());
    assert!(run.commit(0, "a=1") && run.commit(0, "b=1 c=1") && run.commit(0, "d=1"));
    let job = run.bench.log.plan_advance_start(Offset(2), run.bench.now).unwrap();
    drop(run.bench.move_start(job));
    run.lose_all_but(0);
    assert_eq!(run.keys(), "cd");
}

#[test]
fn a_log_whose_identity_has_only_kafkas_lines_uses_the_journal_too() {
    let mut run = Journaled::new(LogConfig::default());
    fs::write(&run.bench.paths("partition.metadata")[0], format!("version: 0\ntopic_id: {TOPIC}")).unwrap();
    run.bench.reopen(true);
    assert!(run.commit(0, "a=1"));
    run.lose_all_but(0);
    assert_eq!(run.keys(), "a");
}
