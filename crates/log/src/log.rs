//! The log of one partition. This file has its state, and each child module has its methods on one subject.

pub(crate) mod append;
mod checkpoint;
pub(crate) mod compaction;
mod epochs;
pub(crate) mod journaling;
pub(crate) mod lookup;
mod mirroring;
pub(crate) mod read;
mod recovery;
pub(crate) mod removals;
mod replay;
pub(crate) mod retention;
pub(crate) mod scrub;
pub(crate) mod sync;
pub(crate) mod tiering;
mod transactions;
mod truncate;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use raftsman_ids::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};

use crate::LogConfig;
use crate::aborted::AbortedIndex;
use crate::directory::{Directory, JournalKey};
use crate::durability::Durability;
use crate::epochs::{EpochEntry, LeaderEpochCache};
use crate::error::{LogError, Result};
use crate::producers::Producers;
use crate::recovery_point::ProducerSnapshot;
use crate::removal_record::RemovalRecord;
use crate::room::{Claim, Room};
use crate::segment::Segment;
use crate::tail::Tail;
use crate::transactions::Transactions;

/// One partition's records, and all that is derived from them.
pub struct Log {
    dir: Arc<Directory>,
    topic_id: TopicId,
    config: Arc<LogConfig>,
    /// The segments, of which there is at least one. Each begins at the offset where the last batch of the one before
    /// it ends, which is how recovery tells a lost tail from a gap that compaction made. The last takes the appends.
    pub(crate) segments: Vec<Segment>,
    start: Offset,
    tail: Tail,
    epochs: LeaderEpochCache,
    /// The contents of `reached-epoch`, rising. The last is the latest epoch whose start the log has reached.
    reached: Vec<EpochEntry>,
    producers: Producers,
    transactions: Transactions,
    aborted: AbortedIndex,
    snapshots: Vec<ProducerSnapshot>,
    /// The record of which tombstones and markers are gone, or `None` if that is not known.
    removals: Option<RemovalRecord>,
    durability: Durability,
    journal_key: JournalKey,
    /// Whether the journal may hold entries with that key.
    is_in_journal: bool,
    /// A copy of the directory's generation, which can be read without waiting for a job.
    generation: u64,
    state: LogState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LogState {
    Open,
    Poisoned,
    Closed,
}

/// After this long the last batches may have left the page cache, so reading them is a job again.
const TAIL_LIFETIME: Duration = Duration::from_secs(60);

impl Log {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn config(&self) -> &Arc<LogConfig> {
        &self.config
    }

    pub fn set_config(&mut self, config: Arc<LogConfig>) {
        self.config = config;
    }

    pub fn start_offset(&self) -> Offset {
        self.start
    }

    pub fn end_offset(&self) -> Offset {
        self.active().summary.end
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(Segment::size).sum()
    }

    /// Whether a write or an fsync has failed. Only opening the log again tells what the disk holds.
    pub fn is_poisoned(&self) -> bool {
        self.state == LogState::Poisoned
    }

    /// Whether the producer's next sequence number is known. If not, it may start at any.
    pub fn knows_producer(&self, id: ProducerId, now: Timestamp) -> bool {
        self.producers.is_known(id, self.config.producer_expiry, now)
    }

    pub fn producer_count(&self) -> usize {
        self.producers.count()
    }

    /// Frees the memory of expired producers, and of a tail that has gone idle. Call it every minute or so.
    pub fn expire(&mut self, now: Timestamp) {
        self.producers.expire(self.config.producer_expiry, now);
        if now.since(self.active().summary.modified) > TAIL_LIFETIME {
            self.tail = Tail::at(self.end_offset());
        }
    }

    /// Closes the log without a sync, so that its directory can be deleted or set aside. It works on a poisoned log
    /// too, and returns the leader epoch that the log had reached. Blocks on the disk.
    pub fn abandon(&mut self) -> Option<LeaderEpoch> {
        self.shut();
        self.reached_epoch()
    }

    pub(crate) fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    /// The segments that hold `offset` or anything after it.
    fn segments_from(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.summary.end <= offset)..]
    }

    /// Checks that the disk has room for `claim` to take `bytes`, and a few files.
    fn claim(&self, claim: Claim, bytes: u64) -> Result<()> {
        Ok(Room::claim(self.path(), self.config.reserve_bytes, claim, bytes)?)
    }

    fn check_open(&self) -> Result<()> {
        match self.state {
            LogState::Open => Ok(()),
            LogState::Poisoned => Err(LogError::Poisoned),
            LogState::Closed => Err(LogError::Closed),
        }
    }

    /// Runs `work` on an open log, and poisons the log if a write fails.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_open()?;
        work(self).inspect_err(|error| {
            if matches!(error, LogError::Write { .. }) {
                self.state = LogState::Poisoned;
            }
        })
    }

    /// Waits for any job that is changing the directory, and voids the rest.
    fn void_jobs(&mut self) {
        self.generation += 1;
        self.dir.gate().generation = self.generation;
    }

    /// Closes the log without a sync.
    fn shut(&mut self) {
        self.void_jobs();
        self.dir.gate().void_deletions();
        self.segments.iter().for_each(Segment::retire);
        self.state = LogState::Closed;
    }
}
