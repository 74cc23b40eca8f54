//! A partition's directory that is damaged while its node is down.
//!
//! An input is the log's settings, a history of real work that fills the directory, and then the damage.

mod damage;
mod history;

use std::collections::BTreeSet;

use fastrand::Rng;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId};
use raftsman_log::{FileCache, Log, LogConfig, LogError, Read};
use raftsman_records::{Batch, Batches, Header};

use self::damage::{Files, Harm};
use crate::input::Input;
use crate::scratch_directory;

/// Checks that the log opens, takes an append, and opens again the same. It holds only batches that were written, or
/// else a scrub says so. Damage to hints alone loses nothing.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let root = scratch_directory();
    let path = root.path().join("orders-0");
    let config = LogConfig {
        segment_bytes: input.pick(&[600, 200, 1 << 20]),
        index_interval_bytes: input.pick(&[0, 150, 4096]),
        compact: true,
        min_cleanable_dirty_ratio: 0.0,
        ..LogConfig::default()
    };
    let open = |clean| Log::open(&path, TOPIC, config.clone().into(), &FileCache::new(8), clean, NOW);
    let (first_stop_is_clean, second_stop_is_clean) = (input.flag(), input.flag());

    let mut log = open(false).unwrap();
    let stale = history::play(&mut log, &mut input);
    let before = View::of(&log).unwrap();
    stop(log, first_stop_is_clean);
    let written = batches_in(&[damage::files(&path), stale.clone()].concat());
    let harm = damage::inflict(&path, &stale, &mut input);

    let mut log = match open(first_stop_is_clean) {
        Err(LogError::OtherTopic { .. }) if harm > Harm::Hints => return,
        opened => opened.expect("a damaged log opens"),
    };
    let (recovered, is_sound) = (View::of(&log), scrubs_clean(&log));
    let epoch = log.reached_epoch().unwrap_or_default();
    let appended = log.append(&history::batch(None, &mut Input(&[])), epoch, NOW).expect("the log takes an append");
    assert_eq!(appended.end_offset, log.end_offset());
    if !is_sound {
        // Recovery does not read what the recovery point vouches for, so only a scrub can find damage there.
        assert_eq!(harm, Harm::Segments, "a scrub finds damage that was not done");
        stop(log, second_stop_is_clean);
        open(second_stop_is_clean).expect("a damaged log opens again");
        return;
    }

    let recovered = recovered.expect("a log that scrubs clean can be read");
    recovered.assert_made_of(&written);
    recovered.assert_epochs_known(&log, harm);
    if harm == Harm::Hints {
        assert_eq!(recovered, before);
    }
    let extended = View::of(&log).unwrap();
    assert_eq!(extended.batches.split_last().map(|(_, earlier)| earlier), Some(&recovered.batches[..]));
    let holds_deleted_batches = log.size_bytes() > extended.batches.concat().len() as u64;
    stop(log, second_stop_is_clean);
    let log = open(second_stop_is_clean).unwrap();
    // A scrub passes over rot below the log start, and a recovery that has to scan the segment cuts it there.
    if !(holds_deleted_batches && harm == Harm::Segments) {
        assert_eq!(View::of(&log).unwrap(), extended);
        extended.assert_epochs_known(&log, harm);
    }
}

const TOPIC: TopicId = TopicId::from_u128(7);
const NOW: Timestamp = Timestamp(1_000_000);

/// What consumers and followers can learn from a log.
#[derive(Debug, PartialEq)]
struct View {
    start: Offset,
    end: Offset,
    batches: Vec<Vec<u8>>,
    /// The first record at or after a time in the middle of those that were written.
    found_by_time: Option<Offset>,
}

impl View {
    fn of(log: &Log) -> Result<Self, String> {
        let (start, end) = (log.start_offset(), log.end_offset());
        let (mut batches, mut next) = (Vec::new(), start);
        while next < end {
            let fetched = fetch(log, next).map_err(|error| error.to_string())?;
            let from = next;
            for batch in Batches::new(&fetched) {
                let batch = batch.map_err(|error| error.to_string())?;
                batches.push(batch.as_bytes().to_vec());
                next = batch.header().end_offset();
            }
            if next <= from {
                return Err(format!("a fetch from {from} does not move on"));
            }
        }
        let found = log.plan_lookup(Timestamp(NOW.0 + 128), end).and_then(|job| job.run());
        let found_by_time = found.map_err(|error| error.to_string())?.map(|found| found.offset);
        Ok(Self { start, end, batches, found_by_time })
    }

    fn assert_made_of(&self, written: &BTreeSet<Vec<u8>>) {
        let mut end = Offset(0);
        for bytes in &self.batches {
            let batch = Batch::parse(bytes).unwrap();
            let header = batch.header();
            assert!(written.contains(&unplaced(&batch)), "{header:?} was never written");
            assert!(end <= header.base_offset() && header.end_offset() <= self.end, "{header:?} is out of order");
            end = header.end_offset();
        }
    }

    fn assert_epochs_known(&self, log: &Log, harm: Harm) {
        for header in self.batches.iter().map(|bytes| Header::parse(bytes).unwrap()) {
            match log.epoch_at(header.last_offset()) {
                Some(epoch) => assert_eq!(epoch, header.leader_epoch(), "{header:?}"),
                // A log that loses its start gets deleted batches back, and not their epochs.
                None => assert!(harm > Harm::Hints, "{header:?} has no epoch"),
            }
        }
    }
}

/// Reads only a few batches, so that most fetches go through the index.
fn fetch(log: &Log, from: Offset) -> Result<Vec<u8>, LogError> {
    let slice = match log.read(from, log.end_offset(), 300, true)? {
        Read::Empty => None,
        Read::Ready(slice) => Some(slice),
        Read::Cold(job) => job.run()?,
    };
    let mut bytes = Vec::new();
    if let Some(slice) = slice {
        slice.read_into(&mut bytes).expect("a slice lies within its file");
    }
    Ok(bytes)
}

fn scrubs_clean(log: &Log) -> bool {
    let (mut next, mut is_clean) = (log.start_offset(), true);
    while let Some(job) = log.plan_scrub(next).unwrap() {
        next = job.end();
        is_clean &= job.run(|_| true).unwrap().is_empty();
    }
    is_clean
}

fn stop(mut log: Log, clean: bool) {
    if clean {
        log.close().unwrap();
    }
}

fn batches_in(files: &Files) -> BTreeSet<Vec<u8>> {
    let mut batches = BTreeSet::new();
    for (_, bytes) in files.iter().filter(|(path, _)| Harm::to(path) == Harm::Segments) {
        batches.extend(Batches::new(bytes).map(|batch| unplaced(&batch.unwrap())));
    }
    batches
}

/// A batch without its offset and epoch, which no checksum covers.
fn unplaced(batch: &Batch<'_>) -> Vec<u8> {
    let header = batch.header().placed(Offset(0), LeaderEpoch(0));
    [header.as_bytes(), &batch.as_bytes()[Header::SIZE..]].concat()
}

/// Any bytes are a history and some damage, so the seeds are random.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(1);
    (0..200).map(|_| (0..200).map(|_| random.u8(..)).collect()).collect()
}
