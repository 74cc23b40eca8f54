//! The work that fills a log before it is damaged.

use std::sync::atomic::AtomicBool;

use raftsman_ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use raftsman_log::{Compaction, Log, SyncKind};
use raftsman_records::{BatchBuilder, Codec, Producer, ValidatedBatch, ValidationRules, validate};

use super::NOW;
use super::damage::{Files, files};
use crate::input::Input;

/// The most steps in a history: enough for several segments, and few enough for hundreds of inputs a second.
const MAX_STEPS: u8 = 32;

/// Plays a history on the log, and returns the log's files as they were at some moment on the way.
pub(super) fn play(log: &mut Log, input: &mut Input<'_>) -> Files {
    let (mut epoch, mut stale) = (LeaderEpoch(0), Files::new());
    for step in 0..input.byte() % MAX_STEPS {
        let somewhere = |input: &mut Input<'_>| {
            log.start_offset() + input.up_to((log.end_offset() - log.start_offset()) as usize) as i64
        };
        match input.byte() % 20 {
            0..10 => _ = log.append(&batch(None, input), epoch, NOW).unwrap(),
            10..12 => {
                let producer = Producer { id: ProducerId(step.into()), epoch: ProducerEpoch(0), base_sequence: 0 };
                log.append(&batch(Some(producer), input), epoch, NOW).unwrap();
            }
            12..14 => {
                epoch = epoch.next();
                log.reach_epoch(epoch, log.end_offset()).unwrap();
            }
            14..16 => checkpoint(log),
            16 => {
                let offset = somewhere(input);
                log.truncate(offset, NOW).unwrap();
                // Whatever takes the place of truncated records comes from a later leader.
                epoch = epoch.next();
                // A truncation is durable, so no crash brings back a file from before it.
                stale.clear();
            }
            17 => {
                let offset = somewhere(input);
                advance_start(log, offset);
            }
            18 => compact(log),
            _ => stale = files(log.path()),
        }
    }
    stale
}

/// One to three records, with few enough keys that compaction has work.
pub(super) fn batch(producer: Option<Producer>, input: &mut Input<'_>) -> ValidatedBatch {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(Codec::None), BatchBuilder::producer);
    for _ in 0..=input.byte() % 3 {
        let choice = input.byte();
        builder.push(Timestamp(NOW.0 + i64::from(choice)), Some(&[choice % 4]), Some(&[choice; 8]));
    }
    validate(builder.finish(), &ValidationRules::default(), NOW).unwrap()
}

fn checkpoint(log: &mut Log) {
    if let Some(job) = log.plan_sync(SyncKind::Checkpoint).unwrap() {
        log.finish_sync(job.run()).unwrap();
    }
}

/// Advances the log start. The segments below it stay behind under their own names, for recovery to find.
fn advance_start(log: &mut Log, start: Offset) {
    if let Some(job) = log.plan_advance_start(start, NOW).unwrap() {
        let _garbage = log.finish_start(job.run()).unwrap();
    }
}

fn compact(log: &mut Log) {
    if let Some(job) = log.plan_sync(SyncKind::Plain).unwrap() {
        log.finish_sync(job.run()).unwrap();
    }
    let mut next = log.plan_compaction(Offset(0), log.end_offset(), log.end_offset(), 4096, NOW).unwrap();
    while let Some(job) = next.take() {
        if let Compaction::Continue(job) = log.finish_compaction(job.run(&AtomicBool::new(false))).unwrap() {
            next = Some(job);
        }
    }
}
