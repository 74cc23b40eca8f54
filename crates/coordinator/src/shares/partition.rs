//! One share partition, and what happens to its records unasked: locks that run out, retention, and dead letters.

use std::ops::Range;
use std::time::Instant;

use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::settings::ShareSettings;

use super::runs::{ArchiveCause, RecordState, Run, Runs};
use super::state::ShareState;

/// The records of one partition that a share group has in flight. It runs ahead of what is stored, so its shell confirms
/// an acknowledgement only once the [`Self::version`] that followed it is stored.
#[derive(Debug)]
pub struct SharePartition {
    pub(super) runs: Runs,
    version: u64,
}

/// Consecutive records that wait to be copied to the dead-letter topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetters {
    pub offsets: Range<Offset>,
    pub deliveries: i16,
    pub cause: ArchiveCause,
}

impl SharePartition {
    pub fn new(state: ShareState) -> Self {
        Self { runs: state.runs, version: 0 }
    }

    /// Rises with each change that must be stored. Acquiring records is none.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What to store. Locks end with their leader, and a delivery that a failover cuts short is not counted.
    pub fn state(&self, leader_epoch: LeaderEpoch) -> ShareState {
        let mut runs = Runs::starting_at(self.runs.start());
        for (offsets, state) in self.runs.iter() {
            let stored = match state {
                RecordState::Acquired { deliveries, .. } => RecordState::Available { deliveries: deliveries - 1 },
                other => other.clone(),
            };
            runs.push(offsets.end, stored);
        }
        ShareState { leader_epoch: Some(leader_epoch), runs }
    }

    /// Releases the records whose locks have run out.
    pub fn handle_timeout(&mut self, now: Instant, settings: &ShareSettings) {
        self.release(settings, |_, expires| expires <= now);
    }

    /// Releases the records of a member whose share session has ended.
    pub fn handle_departure(&mut self, member: &str, settings: &ShareSettings) {
        self.release(settings, |holder, _| holder == member);
    }

    /// Forgets the records that retention has deleted. It spares those that a member holds or that wait for the
    /// dead-letter topic, which must hear of a rejection even so.
    pub fn handle_log_start(&mut self, log_start: Offset) {
        if log_start > self.runs.start() {
            let deleted = self.runs.within(self.runs.start()..log_start).filter(|(_, state)| !state.is_busy());
            let mut changes = Vec::from_iter(deleted.map(|(offsets, _)| (offsets, RecordState::Gap)));
            changes.extend((log_start > self.runs.end()).then(|| (self.runs.end()..log_start, RecordState::Gap)));
            let before = self.runs.clone();
            self.runs.update(changes);
            self.version += u64::from(self.runs != before);
        }
    }

    /// Forgets what was known from `end` on. After an unclean election other records take those offsets.
    pub fn handle_truncation(&mut self, end: Offset) {
        if end < self.runs.end() {
            self.runs.truncate(end);
            self.version += 1;
        }
    }

    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetters> {
        self.runs.iter().filter_map(|(offsets, state)| match *state {
            RecordState::Archiving { deliveries, cause } => Some(DeadLetters { offsets, deliveries, cause }),
            _ => None,
        })
    }

    /// Gives up some of [`Self::dead_letters`], which are in the dead-letter topic now.
    pub fn handle_archived(&mut self, copied: &[DeadLetters]) {
        let copied = copied.iter().flat_map(|letters| self.runs.within(letters.offsets.clone()));
        self.apply(copied.map(|(offsets, _)| (offsets, RecordState::Complete)).collect());
    }

    /// Whether no record is locked, or waits for the dead-letter topic.
    pub fn is_at_rest(&self) -> bool {
        !self.runs.iter().any(|(_, state)| state.is_busy())
    }

    fn release(&mut self, settings: &ShareSettings, is_over: impl Fn(&str, Instant) -> bool) {
        let changes = self.runs.iter().filter_map(|(offsets, state)| match state {
            RecordState::Acquired { deliveries, member, expires } if is_over(member, *expires) => {
                Some((offsets, released(*deliveries, settings)))
            }
            _ => None,
        });
        self.apply(changes.collect());
    }

    /// Makes changes that must be stored.
    pub(super) fn apply(&mut self, changes: Vec<Run>) {
        if !changes.is_empty() {
            self.runs.update(changes);
            self.version += 1;
        }
    }
}

/// The state of a record whose delivery has ended with no verdict.
pub(super) fn released(deliveries: i16, settings: &ShareSettings) -> RecordState {
    match deliveries < settings.delivery_count_limit {
        true => RecordState::Available { deliveries },
        false => given_up(deliveries, ArchiveCause::OutOfDeliveries, settings),
    }
}

pub(super) fn given_up(deliveries: i16, cause: ArchiveCause, settings: &ShareSettings) -> RecordState {
    match settings.dead_letters {
        Some(_) => RecordState::Archiving { deliveries, cause },
        None => RecordState::Complete,
    }
}
