//! A model with the contract of `raftsman-log`. Each batch is one record.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use fastrand::Rng;
use raftsman_ids::{LeaderEpoch, NodeId, Offset};
use raftsman_replication::{LogPosition, LogView};

/// How many of a producer's batches the log remembers, and so how many it may have in flight.
pub(crate) const BATCHES_KEPT: u32 = 5;

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) id: LogId,
    /// The records. Those that retention has dropped stay, and stand for the epochs and producers that outlive them.
    records: Vec<Rc<Record>>,
    /// The offset of `records[0]`.
    base: Offset,
    start: Offset,
    /// The epochs that lie wholly below this are forgotten.
    epochs_from: Offset,
    mark: Option<EpochEntry>,
    synced_end: Offset,
    synced_mark: Option<EpochEntry>,
    /// A count of the truncations, each of which voids the syncs under way.
    generation: u32,
}

/// Names a log. A node's log is another one after a wipe or a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogId(pub(crate) NodeId, pub(crate) u64);

/// A record, which is made by one append on a leader and shared by every copy.
pub(crate) struct Record {
    pub(crate) write: Write,
    pub(crate) epoch: LeaderEpoch,
    /// Every log that has ever held it, and every node that has ever synced it.
    pub(crate) held_by: RefCell<Vec<LogId>>,
    pub(crate) synced_by: RefCell<Vec<NodeId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Write {
    pub(crate) producer: u64,
    pub(crate) sequence: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct EpochEntry {
    epoch: LeaderEpoch,
    start: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SyncJob {
    log: LogId,
    generation: u32,
    mark: Option<EpochEntry>,
    end: Offset,
}

pub(crate) enum Sequence {
    Next,
    Retry(Offset),
    OutOfOrder,
}

impl Log {
    pub(crate) fn new(id: LogId) -> Self {
        let (base, start, epochs_from, synced_end) = Default::default();
        let records = Vec::new();
        Self { id, records, base, start, epochs_from, mark: None, synced_end, synced_mark: None, generation: 0 }
    }

    pub(crate) fn append(&mut self, record: Rc<Record>) {
        record.held_by.borrow_mut().push(self.id);
        self.records.push(record);
    }

    /// The records from `offset` on.
    pub(crate) fn read(&self, offset: Offset) -> &[Rc<Record>] {
        assert!((self.start..=self.end()).contains(&offset), "a read at {offset} lies outside {self:?}");
        &self.records[self.index(offset)..]
    }

    /// Whether the two end alike, and are the same as far back as both go.
    pub(crate) fn has_same_tail(&self, other: &Self) -> bool {
        let from = self.start.max(other.start);
        self.end() == other.end() && self.read(from).iter().zip(other.read(from)).all(|(a, b)| Rc::ptr_eq(a, b))
    }

    pub(crate) fn check_sequence(&self, write: Write) -> Sequence {
        let own = self.records.iter().enumerate().rev().filter(|(_, record)| record.write.producer == write.producer);
        let mut kept = own.take(BATCHES_KEPT as usize).peekable();
        if kept.peek().is_none_or(|(_, last)| last.write.sequence + 1 == write.sequence) {
            return Sequence::Next;
        }
        let original = kept.find(|(_, record)| record.write == write);
        original.map_or(Sequence::OutOfOrder, |(index, _)| Sequence::Retry(self.base + index as i64))
    }

    /// How far the log reaches, which is what a recovery ranks it by.
    pub(crate) fn reach(&self) -> (Option<LeaderEpoch>, Offset) {
        (self.position().reached_epoch, self.end())
    }

    pub(crate) fn reach_epoch(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.mark.is_none_or(|mark| mark.epoch < epoch) {
            self.mark = Some(EpochEntry { epoch, start: start.min(self.end()) });
        }
    }

    /// Moves the log start, durably at once.
    pub(crate) fn advance_start(&mut self, start: Offset) {
        if start > self.start {
            self.start = start;
            let epoch = self.records[self.index(start).min(self.records.len() - 1)].epoch;
            let first = self.records.partition_point(|record| record.epoch < epoch);
            self.epochs_from = self.epochs_from.max(self.base + first as i64);
        }
    }

    /// Truncates the log, durably at once.
    pub(crate) fn truncate(&mut self, end: Offset) {
        if end < self.start {
            self.restart_at(end);
        } else if end < self.end() {
            self.records.truncate(self.index(end));
            self.finish_rewrite();
        }
    }

    /// Empties the log, durably at once.
    pub(crate) fn restart_at(&mut self, offset: Offset) {
        self.clear(offset);
        self.finish_rewrite();
    }

    pub(crate) fn has_unsynced(&self) -> bool {
        (self.synced_end, self.synced_mark) != (self.end(), self.mark)
    }

    pub(crate) fn plan_sync(&self) -> SyncJob {
        SyncJob { log: self.id, generation: self.generation, mark: self.mark, end: self.end() }
    }

    /// A job that a truncation has overtaken changes nothing.
    pub(crate) fn finish_sync(&mut self, job: SyncJob) {
        if (job.log, job.generation) == (self.id, self.generation) && job.end >= self.synced_end {
            for record in &self.records[self.index(self.synced_end.max(self.base))..self.index(job.end)] {
                record.synced_by.borrow_mut().push(self.id.0);
            }
            (self.synced_end, self.synced_mark) = (job.end, job.mark);
        }
    }

    pub(crate) fn sync(&mut self) {
        self.finish_sync(self.plan_sync());
    }

    /// Cuts the power. Any part of what was not synced may have reached the disk, and the mark with or without the
    /// records.
    pub(crate) fn lose_unsynced(&mut self, rng: &mut Rng) {
        let end = if rng.bool() { self.synced_end } else { Offset(rng.i64(self.synced_end.0..=self.end().0)) };
        if end < self.start {
            self.clear(self.start);
        } else {
            self.records.truncate(self.index(end));
        }
        self.mark = if rng.bool() { self.mark } else { self.synced_mark }.filter(|mark| mark.start <= self.end());
        self.finish_rewrite();
    }

    fn clear(&mut self, offset: Offset) {
        self.records.clear();
        (self.base, self.start, self.epochs_from) = (offset, offset, offset);
    }

    fn finish_rewrite(&mut self) {
        let end = self.end();
        self.generation += 1;
        self.mark = self.mark.map(|mark| EpochEntry { start: mark.start.min(end), ..mark });
        self.synced_end = self.synced_end.min(end);
        self.sync();
    }

    fn index(&self, offset: Offset) -> usize {
        usize::try_from(offset - self.base).expect("the offset is in the log")
    }
}

impl LogView for Log {
    fn start(&self) -> Offset {
        self.start
    }

    fn end(&self) -> Offset {
        self.base + self.records.len() as i64
    }

    fn position(&self) -> LogPosition {
        let last_epoch = self.records[self.index(self.epochs_from)..].last().map(|record| record.epoch);
        LogPosition { end: self.end(), last_epoch, reached_epoch: self.mark.map(|mark| mark.epoch).max(last_epoch) }
    }

    fn synced_end(&self) -> Offset {
        self.synced_end
    }

    /// The model is never compacted.
    fn has_removals_from(&self, _: Offset) -> bool {
        false
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let known = &self.records[self.index(self.epochs_from)..];
        let count = known.partition_point(|record| record.epoch <= epoch);
        Some((known[..count].last()?.epoch, self.epochs_from + count as i64))
    }
}

impl Record {
    pub(crate) fn new(write: Write, epoch: LeaderEpoch) -> Rc<Self> {
        Rc::new(Self { write, epoch, held_by: RefCell::default(), synced_by: RefCell::default() })
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}#{}@e{}", self.write.producer, self.write.sequence, self.epoch)
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id: LogId(node, _), start, synced_end, mark, .. } = self;
        write!(f, "node {node}'s log {start}..{}, synced to {synced_end}, {mark:?}, epochs", self.end())?;
        let mut runs = self.read(*start).chunk_by(|a, b| a.epoch == b.epoch);
        runs.try_for_each(|run| write!(f, " {}x{}", run[0].epoch, run.len()))
    }
}
