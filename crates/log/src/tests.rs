//! The log's tests, and the harness that they share.

mod cleanup;
mod consumers;
mod damage;
mod formats;
mod journal;
mod model;
mod removals;
mod scenarios;
mod tiering;
mod transactions;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use raftsman_ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp, TopicId};
use raftsman_records::{BatchBuilder, Batches, Codec, Producer, ValidatedBatch, ValidationRules, validate};
use tempfile::TempDir;

use crate::{
    AppendError, Appended, Compaction, CompactionJob, ConsumerRead, Continuity, FileCache, Garbage, Log, LogConfig,
    Read, Slice, StartJob, SyncKind,
};

const TOPIC: TopicId = TopicId::from_u128(7);

/// A log in a directory of its own, with a clock that moves only when told.
struct Bench {
    log: Log,
    files: Arc<FileCache>,
    now: Timestamp,
    root: TempDir,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    offset: Offset,
    timestamp: Timestamp,
    epoch: LeaderEpoch,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

impl Bench {
    fn new(config: LogConfig) -> Self {
        // The tests make their own crashes, so a disk's fsync would only slow them.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (files, now) = (FileCache::new(4), Timestamp(1_000_000));
        let log = Log::open(&root.path().join("orders-0"), TOPIC, config.into(), &files, false, now).unwrap();
        Self { log, files, now, root }
    }

    /// Opens the log again. Unless it was closed first, this is a kill of the process.
    fn reopen(&mut self, clean: bool) {
        self.log = Log::open(self.log.path(), TOPIC, self.log.config().clone(), &self.files, clean, self.now).unwrap();
    }

    /// Appends a batch of `key=value` words. A bare key is a tombstone.
    fn write(&mut self, epoch: i32, words: &str) -> Appended {
        self.write_as(None, epoch, words).unwrap()
    }

    fn write_as(&mut self, producer: Option<Producer>, epoch: i32, words: &str) -> Result<Appended, AppendError> {
        let records = words.split(' ').map(|word| match word.split_once('=') {
            Some((key, value)) => (self.now, key.as_bytes(), Some(value.as_bytes())),
            None => (self.now, word.as_bytes(), None),
        });
        self.log.append(&batch(Codec::None, producer, records), LeaderEpoch(epoch), self.now)
    }

    fn sync(&mut self, kind: SyncKind) {
        if let Some(job) = self.log.plan_sync(kind).unwrap() {
            self.log.finish_sync(job.run()).unwrap();
        }
    }

    fn move_start(&mut self, job: Option<StartJob>) -> Option<Garbage> {
        let mut deleted = self.log.finish_start(job?.run()).unwrap();
        while deleted.rename_some().unwrap() {}
        Some(deleted.into_garbage())
    }

    /// Runs a whole pass, if one is due.
    fn compact(&mut self, first_dirty: Offset, high_watermark: Offset, map_bytes: usize) -> Option<Offset> {
        self.sync(SyncKind::Plain);
        let job = self.log.plan_compaction(first_dirty, high_watermark, high_watermark, map_bytes, self.now);
        job.unwrap().map(|job| self.run_pass(job))
    }

    fn run_pass(&mut self, mut job: CompactionJob) -> Offset {
        loop {
            match self.log.finish_compaction(job.run(&AtomicBool::new(false))).unwrap() {
                Compaction::Continue(next) => job = next,
                Compaction::Done { first_dirty } => return first_dirty,
            }
        }
    }

    fn slice(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Option<Slice> {
        match self.log.read(from, until, max_bytes, at_least_one).unwrap() {
            Read::Empty => None,
            Read::Ready(slice) => Some(slice),
            Read::Cold(job) => job.run().unwrap(),
        }
    }

    /// What a consumer's fetch is given.
    fn consume(&self, mut from: Offset, until: Offset, max_bytes: usize, takes_empty: bool) -> Option<Slice> {
        loop {
            match self.log.read(from, until, max_bytes, true).unwrap() {
                Read::Empty => return None,
                Read::Ready(slice) => return Some(slice),
                Read::Cold(job) => {
                    match job.run_for_consumer(takes_empty, raftsman_records::Allowance::FULL).unwrap() {
                        ConsumerRead::Done(slice) => return slice,
                        ConsumerRead::Skipped(offset) => from = offset,
                    }
                }
            }
        }
    }

    /// Copies one fetch of `leader`'s batches, as a follower does. Returns whether it had to start over.
    fn copy(&mut self, leader: &Self, max_bytes: usize) -> bool {
        let removals = leader.log.removals_from(self.log.end_offset());
        let continuity = self.log.continuity(removals);
        let starts_over = continuity == Continuity::Broken && self.log.size_bytes() > 0;
        if continuity != Continuity::Unbroken {
            self.log.follow_removals(removals, self.now).unwrap();
        }
        let batches = leader.read(self.log.end_offset(), leader.log.end_offset(), max_bytes, true);
        self.log.append_replicated(&batches, self.now).unwrap();
        starts_over
    }

    fn read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(slice) = self.slice(from, until, max_bytes, at_least_one) {
            slice.read_into(&mut bytes).unwrap();
        }
        bytes
    }

    /// Every batch, fetched as a consumer would.
    fn bytes(&self) -> Vec<u8> {
        let (mut bytes, mut next) = (Vec::new(), self.log.start_offset());
        while next < self.log.end_offset() {
            let fetched = self.read(next, self.log.end_offset(), 1000, true);
            next =
                Batches::new(&fetched).last().expect("a fetch below the end moves on").unwrap().header().end_offset();
            bytes.extend(fetched);
        }
        bytes
    }

    fn rows(&self) -> Vec<Row> {
        rows(&self.bytes()).into_iter().filter(|row| row.offset >= self.log.start_offset()).collect()
    }

    fn paths(&self, suffix: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.log.path()).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect();
        paths.sort();
        paths
    }
}

fn batch<'a>(
    codec: Codec,
    producer: Option<Producer>,
    records: impl IntoIterator<Item = (Timestamp, &'a [u8], Option<&'a [u8]>)>,
) -> ValidatedBatch {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(codec), BatchBuilder::producer);
    records.into_iter().for_each(|(timestamp, key, value)| builder.push(timestamp, Some(key), value));
    let bytes: Bytes = builder.finish();
    validate(bytes, &ValidationRules::default(), Timestamp(0)).unwrap()
}

fn producer(id: i64, epoch: i16, base_sequence: i32) -> Option<Producer> {
    Some(Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch), base_sequence })
}

fn rows(bytes: &[u8]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in Batches::new(bytes).map(Result::unwrap) {
        batch.check_crc().unwrap();
        let mut records = batch.records();
        while let Some(record) = records.next_record().unwrap() {
            rows.push(Row {
                offset: record.offset,
                timestamp: record.timestamp,
                epoch: batch.header().leader_epoch(),
                key: record.key.unwrap().to_vec(),
                value: record.value.map(<[u8]>::to_vec),
            });
        }
    }
    rows
}

fn edit(path: &PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}
