//! Seeded runs of every operation, with crashes between them, against a model that is two plain lists.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use raftsman_records::Header;

use super::*;
use crate::{CompactionOutcome, LogError, SyncJob, TimestampAndOffset};

const SEEDS: u64 = 60;
const STEPS: usize = 160;

#[test]
fn the_log_agrees_with_its_model() {
    // RAFTSMAN_SEEDS allows a longer search.
    let seeds = std::env::var("RAFTSMAN_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut run = Run::new(seed);
        for step in 0..STEPS {
            let passed = catch_unwind(AssertUnwindSafe(|| run.step())).is_ok();
            assert!(passed, "seed {seed} fails at step {step}");
        }
    }
}

struct Run {
    bench: Bench,
    rng: Rng,
    epoch: LeaderEpoch,
    rows: Vec<Row>,
    batches: Vec<(Header, ValidatedBatch)>,
    /// A sync that is planned, and left to run after whatever comes next.
    sync_job: Option<SyncJob>,
    /// A compaction step that is left likewise, so that anything can come between two steps of a pass, or between a
    /// step and its swap.
    compaction: Option<CompactionOutcome>,
    high_watermark: Offset,
    /// The highest offset that was synced. The log's own figure can fall when it reopens, though the disk keeps what it
    /// had.
    synced: Offset,
    first_dirty: Offset,
    /// No pass has reached beyond this.
    compacted: Offset,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            segment_bytes: rng.u32(200..3000),
            segment_age: Duration::from_millis(rng.u64(100..3000)),
            index_interval_bytes: rng.u32(0..400),
            preallocate: rng.bool(),
            retention_bytes: Some(rng.u64(1000..8000)),
            compact: rng.u8(0..3) > 0,
            min_cleanable_dirty_ratio: 0.1,
            delete_retention: Duration::from_millis(200),
            ..LogConfig::default()
        };
        let bench = Bench::new(config);
        Self {
            bench,
            rng,
            epoch: LeaderEpoch(0),
            rows: Vec::new(),
            batches: Vec::new(),
            sync_job: None,
            compaction: None,
            high_watermark: Offset(0),
            synced: Offset(0),
            first_dirty: Offset(0),
            compacted: Offset(0),
        }
    }

    fn step(&mut self) {
        self.bench.now.0 += self.rng.i64(0..30);
        match self.rng.u8(0..100) {
            0..4 => self.epoch.0 += self.rng.i32(1..3),
            4..9 => self.truncate(),
            9..19 => self.sync(),
            19..24 => self.crash(),
            24..26 => self.restart(),
            26..29 => self.advance_start(),
            29..34 => self.high_watermark = self.high_watermark.max(self.boundary()),
            34..50 => self.compact(),
            _ => self.append(),
        }
        self.synced = self.synced.max(self.bench.log.synced_end());
        self.check_reads();
        self.check_lookups();
        self.check_epochs();
        self.check_retries();
    }

    fn append(&mut self) {
        let (rng, now) = (&mut self.rng, self.bench.now);
        let id = rng.i64(0..3);
        let last = self.batches.iter().rev().find(|(header, _)| header.producer().is_some_and(|sent| sent.id.0 == id));
        let sequence = last.map_or(0, |(header, _)| header.producer().unwrap().base_sequence + header.record_count());
        let records: Vec<_> = (0..rng.usize(1..4))
            .map(|_| (Timestamp(now.0 - rng.i64(0..60)), [rng.u8(0..12)], (rng.u8(0..8) > 0).then(|| rng.usize(0..60))))
            .collect();
        let records =
            records.iter().map(|(time, key, length)| (*time, &key[..], length.map(|length| &[7; 60][..length])));
        let codec = if rng.u8(0..8) == 0 { Codec::Snappy } else { Codec::None };
        let sent = batch(codec, producer(id, 0, sequence).filter(|_| rng.bool()), records);

        let (log, as_leader) = (&mut self.bench.log, rng.bool());
        let gap = if as_leader { 0 } else { rng.i64(-6..3).max(0) };
        let header = sent.header().placed(log.end_offset() + gap, self.epoch);
        let bytes = [header.as_bytes(), sent.body()].concat();
        if as_leader {
            let appended = log.append(&sent, self.epoch, now).unwrap();
            assert_eq!((appended.base_offset, appended.duplicate), (header.base_offset(), false));
        } else {
            log.append_replicated(&[&bytes[..], &bytes[..rng.usize(..bytes.len())]].concat(), now).unwrap();
        }
        assert_eq!(log.end_offset(), header.end_offset());
        self.rows.extend(rows(&bytes));
        self.batches.push((header, sent));
    }

    fn truncate(&mut self) {
        let (start, end) = (self.bench.log.start_offset(), self.bench.log.end_offset());
        let offset = (end + -self.rng.i64(0..20)).max(self.high_watermark);
        let reader = self.bench.log.read(start, end, 1000, true).unwrap();
        let before = self.bench.read(start, end, 1000, true);
        self.bench.log.truncate(offset, self.bench.now).unwrap();
        self.forget_from(offset);
        assert_eq!(self.bench.log.end_offset(), self.batches.last().map_or(Offset(0), |(last, _)| last.end_offset()));
        assert!(offset == end || self.bench.log.synced_end() == self.bench.log.end_offset());

        // A read in flight gives what it would have given, or nothing.
        self.append();
        let slice = match reader {
            Read::Empty => None,
            Read::Ready(slice) => Some(slice),
            Read::Cold(job) => {
                job.run().inspect_err(|error| assert!(matches!(error, LogError::Overtaken))).ok().flatten()
            }
        };
        let mut after = Vec::new();
        assert!(slice.is_none_or(|slice| slice.read_into(&mut after).is_err() || after == before));
    }

    fn sync(&mut self) {
        if let Some(job) = self.sync_job.take() {
            return self.bench.log.finish_sync(job.run()).unwrap();
        }
        let kind = if self.rng.bool() { SyncKind::Plain } else { SyncKind::Checkpoint };
        if self.rng.bool() {
            self.sync_job = self.bench.log.plan_sync(kind).unwrap();
        } else {
            self.bench.sync(kind);
            assert_eq!(self.bench.log.synced_end(), self.bench.log.end_offset());
            assert!(!self.bench.log.has_unsynced());
        }
    }

    fn restart(&mut self) {
        let end = self.bench.log.end_offset();
        self.bench.log.close().unwrap();
        self.synced = end;
        self.reopen(true);
        assert_eq!((self.bench.log.end_offset(), self.bench.log.has_unsynced()), (end, false));
    }

    /// Cuts the power. Each segment may lose any of its unsynced bytes, and each hint may be lost or garbled.
    fn crash(&mut self) {
        // Compaction syncs what it reads and what it writes.
        let (synced, rng) = (self.synced.max(self.compacted), &mut self.rng);
        for path in self.bench.paths(".log") {
            edit(&path, |bytes| {
                let sizes = Batches::new(bytes).flatten().filter(|batch| batch.header().end_offset() <= synced);
                let safe: usize = sizes.map(|batch| batch.header().size()).sum();
                if safe < bytes.len() && rng.bool() {
                    bytes.truncate(rng.usize(safe..bytes.len()));
                    bytes.extend(vec![rng.u8(..); rng.usize(0..100)]);
                }
            });
        }
        for path in ["index", ".producers", "recovery-point"].iter().flat_map(|hint| self.bench.paths(hint)) {
            match rng.u8(0..16) {
                0 => fs::remove_file(path).unwrap(),
                1 => edit(&path, |bytes| bytes.truncate(rng.usize(..=bytes.len()))),
                2 => edit(&path, |bytes| bytes.iter_mut().take(12).for_each(|byte| *byte ^= rng.u8(..))),
                _ => {}
            }
        }
        self.reopen(false);
        let end = self.bench.log.end_offset();
        assert!(end >= synced);
        self.forget_from(end);
        self.high_watermark = self.high_watermark.min(end);
    }

    fn reopen(&mut self, clean: bool) {
        let start = self.bench.log.start_offset();
        self.bench.reopen(clean);
        assert_eq!(self.bench.log.start_offset(), start);
        assert!(self.bench.paths(".cleaned").is_empty() && self.bench.paths(".deleted").is_empty());
        (self.sync_job, self.compaction) = (None, None);
    }

    fn advance_start(&mut self) {
        let (log, now) = (&mut self.bench.log, self.bench.now);
        let asked = self.batches.get(self.rng.usize(..=self.batches.len())).map(|(header, _)| header.end_offset());
        let job = match asked.filter(|asked| *asked <= self.high_watermark && self.rng.bool()) {
            Some(asked) => log.plan_advance_start(asked, now),
            None => log.plan_retention(self.high_watermark, now, true),
        };
        drop(self.bench.move_start(job.unwrap()));
        let start = self.bench.log.start_offset();
        assert!(start <= self.high_watermark);
        self.rows.retain(|row| row.offset >= start);
    }

    /// Starts a pass, or swaps in one step and perhaps runs the next.
    fn compact(&mut self) {
        let (log, go_on) = (&mut self.bench.log, AtomicBool::new(false));
        let Some(outcome) = self.compaction.take() else {
            let (committed, map_bytes) = (self.high_watermark, self.rng.usize(0..600));
            let job = log.plan_compaction(self.first_dirty, committed, committed, map_bytes, self.bench.now);
            self.compaction = job.unwrap().map(|job| job.run(&go_on));
            if self.compaction.is_some() {
                let ends = self.bench.log.segments.iter().rev().skip(1).map(|segment| segment.summary.end);
                self.compacted = ends.filter(|end| *end <= self.high_watermark).fold(self.compacted, Offset::max);
            }
            return;
        };
        match log.finish_compaction(outcome) {
            Ok(Compaction::Continue(_)) if self.rng.u8(0..4) == 0 => {
                self.adopt_compacted_rows();
                return self.crash();
            }
            Ok(Compaction::Continue(job)) => self.compaction = Some(job.run(&go_on)),
            Ok(Compaction::Done { first_dirty }) => {
                assert!(first_dirty <= self.high_watermark);
                self.first_dirty = first_dirty;
                let mut keys = HashSet::new();
                assert!(self.rows.iter().filter(|row| row.offset < first_dirty).all(|row| keys.insert(&row.key)));
            }
            Err(error) => assert!(matches!(error, LogError::Overtaken), "{error}"),
        }
        self.adopt_compacted_rows();
    }

    /// Compaction may only remove committed records, and only so that every key keeps its committed value.
    fn adopt_compacted_rows(&mut self) {
        let left = self.bench.rows();
        assert!(left.iter().all(|row| self.rows.contains(row)));
        let view = |rows: &[Row]| {
            let (committed, rest): (Vec<_>, Vec<_>) =
                rows.iter().cloned().partition(|row| row.offset < self.high_watermark);
            let mut latest: BTreeMap<_, _> = committed.into_iter().map(|row| (row.key.clone(), row)).collect();
            latest.retain(|_, row| row.value.is_some());
            (latest, rest)
        };
        assert_eq!(view(&left), view(&self.rows));
        self.rows = left;
    }

    fn forget_from(&mut self, offset: Offset) {
        self.batches.retain(|(header, _)| header.end_offset() <= offset);
        let end = self.batches.last().map_or(Offset(0), |(last, _)| last.end_offset());
        self.rows.retain(|row| row.offset < end);
        self.synced = self.synced.min(end);
    }

    /// A batch boundary, as a high watermark is.
    fn boundary(&mut self) -> Offset {
        let end = self.bench.log.end_offset();
        self.batches.get(self.rng.usize(..=self.batches.len() * 2)).map_or(end, |(header, _)| header.end_offset())
    }

    fn check_reads(&mut self) {
        assert_eq!(self.bench.rows(), self.rows);
        let from = Offset(self.rng.i64(self.bench.log.start_offset().0..=self.bench.log.end_offset().0));
        let (until, max_bytes, at_least_one) = (self.boundary(), self.rng.usize(0..800), self.rng.bool());
        let all = self.bench.bytes();
        let wanted = Batches::new(&all).flatten().filter(|batch| (from..until).contains(&batch.header().last_offset()));
        let wanted: Vec<_> = wanted.map(|batch| batch.as_bytes()).collect();
        let first = wanted.first().map_or(0, |first| first.len());

        let read = self.bench.read(from, until, max_bytes, at_least_one);
        assert_eq!(read, wanted[..Batches::new(&read).count()].concat());
        assert_eq!(read.is_empty(), first == 0 || (first > max_bytes && !at_least_one));
        assert!(read.len() <= max_bytes.max(first));
    }

    fn check_lookups(&mut self) {
        let (until, target) = (self.boundary(), Timestamp(self.rng.i64(999_900..=self.bench.now.0)));
        let visible = self.rows.iter().filter(|row| row.offset < until);
        let visible =
            visible.map(|row| TimestampAndOffset { offset: row.offset, timestamp: row.timestamp, epoch: row.epoch });
        let first = visible.clone().find(|row| row.timestamp >= target);
        assert_eq!(self.bench.log.plan_lookup(target, until).unwrap().run().unwrap(), first);
        let greatest = visible.max_by_key(|row| (row.timestamp, Reverse(row.offset)));
        assert_eq!(self.bench.log.plan_max_timestamp(until).unwrap().run().unwrap(), greatest);
    }

    fn check_epochs(&mut self) {
        let (log, asked) = (&self.bench.log, LeaderEpoch(self.rng.i32(0..=self.epoch.0)));
        let headers = || self.batches.iter().map(|(header, _)| header);
        let epoch = headers().map(Header::leader_epoch).filter(|epoch| *epoch <= asked).max();
        let end = headers().find(|header| header.leader_epoch() > asked).map_or(log.end_offset(), Header::base_offset);
        // An epoch with no records left may be forgotten, but is never misplaced.
        let start = log.start_offset();
        let holds_none = self.rows.iter().all(|row| row.epoch > asked);
        let found = log.end_of_epoch(asked);
        assert!(found == epoch.map(|epoch| (epoch, end)) || (found.is_none() && holds_none), "{found:?}");
        if log.end_offset() > start || log.last_epoch().is_some() {
            assert_eq!(log.last_epoch(), headers().map(Header::leader_epoch).max());
        }
        assert!(self.rows.iter().all(|row| log.epoch_at(row.offset) == Some(row.epoch)));
    }

    /// A retry of any of a producer's last five batches finds its first offset, and an older one is refused.
    fn check_retries(&mut self) {
        let id = ProducerId(self.rng.i64(0..3));
        let own = self.batches.iter().rev().filter(|(header, _)| header.producer().is_some_and(|sent| sent.id == id));
        let (start, last) = (self.bench.log.start_offset(), own.clone().next());
        assert!(last.is_some() || !self.bench.log.knows_producer(id, self.bench.now));
        // State that was rebuilt by a scan lacks the batches that retention and compaction took.
        let own = own.take(6).enumerate().filter(|(_, (header, _))| header.base_offset() >= start.max(self.compacted));
        for (age, (header, sent)) in own {
            let retried = self.bench.log.append(sent, self.epoch, self.bench.now).ok();
            let expected = (age < 5).then(|| (header.base_offset(), true));
            assert_eq!(retried.map(|retried| (retried.base_offset, retried.duplicate)), expected);
        }
    }
}
