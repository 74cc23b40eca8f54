//! Compacts a log of distinct keys, and prints the time and the memory that it took.
//!
//! `cargo run --release -p raftsman-log --example compaction -- KEYS [MAP_BYTES]`

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId};
use raftsman_log::{Compaction, FileCache, Log, LogConfig, SyncKind};
use raftsman_records::{BatchBuilder, Codec, ValidationRules, validate};

const USAGE: &str = "usage: compaction KEYS [MAP_BYTES]";

/// The default of `log.cleaner.dedupe.buffer.size`.
const MAP_BYTES: usize = 128 << 20;
const RECORDS_PER_BATCH: usize = 500;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.parse::<usize>().map_err(|_| USAGE));
    let keys = arguments.next().ok_or(USAGE)??;
    let map_bytes = arguments.next().transpose()?.unwrap_or(MAP_BYTES);

    let (root, now) = (tempfile::tempdir()?, Timestamp::now());
    let config = LogConfig {
        segment_bytes: 16 << 20,
        compact: true,
        max_compaction_lag: Duration::ZERO,
        ..LogConfig::default()
    };
    let mut log =
        Log::open(&root.path().join("keys-0"), TopicId::random(), config.into(), &FileCache::new(256), false, now)?;
    fill(&mut log, keys, now)?;
    let size = log.size_bytes();

    let (started, later) = (Instant::now(), now + Duration::from_secs(1));
    let (mut first_dirty, mut passes) = (Offset(0), 0);
    while let Some(mut job) = log.plan_compaction(first_dirty, log.end_offset(), log.end_offset(), map_bytes, later)? {
        first_dirty = loop {
            match log.finish_compaction(job.run(&AtomicBool::new(false)))? {
                Compaction::Continue(next) => job = next,
                Compaction::Done { first_dirty } => break first_dirty,
            }
        };
        passes += 1;
    }
    let (elapsed, status) = (started.elapsed(), std::fs::read_to_string("/proc/self/status")?);
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the kernel reports no peak memory")?;
    println!("keys: {keys}\npasses: {passes}\ntime: {elapsed:.2?}");
    println!("log: {size} bytes before, {} after", log.size_bytes());
    println!("peak memory: {}, with a bound of {} kB on the map", peak.trim(), map_bytes >> 10);
    Ok(())
}

/// Writes each key twice running, so that every batch has to be rewritten.
fn fill(log: &mut Log, keys: usize, now: Timestamp) -> Result<(), Box<dyn Error>> {
    for first in (0..2 * keys).step_by(RECORDS_PER_BATCH) {
        let mut batch = BatchBuilder::new(Codec::None);
        for record in first..(first + RECORDS_PER_BATCH).min(2 * keys) {
            batch.push(now, Some(format!("key-{:012}", record / 2).as_bytes()), Some(&record.to_be_bytes()));
        }
        log.append(&validate(batch.finish(), &ValidationRules::default(), now)?, LeaderEpoch(0), now)?;
    }
    if let Some(job) = log.plan_sync(SyncKind::Checkpoint)? {
        log.finish_sync(job.run())?;
    }
    Ok(())
}
