//! The states of consecutive offsets, kept as runs of offsets that are alike.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::Offset;

/// The offsets from a share partition's start offset to its end offset. The record at the start offset is never finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Runs {
    start: Offset,
    /// Each run's end and state. It begins where the one before it ends.
    runs: Vec<(Offset, RecordState)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RecordState {
    Available {
        deliveries: i16,
    },
    Acquired {
        deliveries: i16,
        member: Arc<str>,
        expires: Instant,
    },
    /// Given up, and yet to be copied to the dead-letter topic.
    Archiving {
        deliveries: i16,
        cause: ArchiveCause,
    },
    /// Kafka's Acknowledged and Archived, which nothing tells apart.
    Complete,
    /// No record to deliver: one that compaction removed, a transaction's marker, or an aborted record.
    Gap,
}

/// Why a record was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveCause {
    Rejected,
    OutOfDeliveries,
}

pub(super) type Run = (Range<Offset>, RecordState);

impl RecordState {
    /// Whether the record is locked, or waits for the dead-letter topic.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self, Self::Acquired { .. } | Self::Archiving { .. })
    }
}

impl Runs {
    pub(super) fn starting_at(start: Offset) -> Self {
        Self { start, runs: Vec::new() }
    }

    pub(super) fn start(&self) -> Offset {
        self.start
    }

    pub(super) fn end(&self) -> Offset {
        self.runs.last().map_or(self.start, |(end, _)| *end)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Range<Offset>, &RecordState)> {
        self.within(self.start..self.end())
    }

    /// The runs, cut to `offsets`.
    pub(super) fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, &RecordState)> {
        let mut from = offsets.start.max(self.start);
        let first = self.runs.partition_point(|(end, _)| *end <= from);
        self.runs[first..].iter().map_while(move |(end, state)| {
            let run = std::mem::replace(&mut from, *end)..offsets.end.min(*end);
            (!run.is_empty()).then_some((run, state))
        })
    }

    /// Gives offsets new states, and moves the start past those that are finished. The changes are in order and do not
    /// overlap, and those beyond the end leave no hole.
    pub(super) fn update(&mut self, changes: impl IntoIterator<Item = Run>) {
        let mut updated = Self { start: self.start, runs: Vec::with_capacity(self.runs.len() + 2) };
        for (offsets, state) in changes {
            updated.copy(self, offsets.start);
            assert_eq!(updated.end(), offsets.start, "a change follows the one before it, and leaves no hole");
            updated.push(offsets.end, state);
        }
        updated.copy(self, self.end());
        *self = updated;
    }

    /// Forgets the offsets from `end` on, which may move the start back.
    pub(super) fn truncate(&mut self, end: Offset) {
        let mut truncated = Self::starting_at(self.start.min(end));
        truncated.copy(self, end);
        *self = truncated;
    }

    /// Adds a run at the end.
    pub(super) fn push(&mut self, end: Offset, state: RecordState) {
        match self.runs.last_mut() {
            None if matches!(state, RecordState::Complete | RecordState::Gap) => self.start = end,
            Some((last_end, last)) if *last == state => *last_end = end,
            _ => self.runs.push((end, state)),
        }
    }

    /// Adds the runs of `other` from this one's end on.
    fn copy(&mut self, other: &Self, until: Offset) {
        for (offsets, state) in other.within(self.end()..until) {
            self.push(offsets.end, state.clone());
        }
    }
}

pub(super) fn count(offsets: &Range<Offset>) -> usize {
    usize::try_from(offsets.end - offsets.start).unwrap_or(0)
}
