//! Appending, as a leader and as a follower.

use std::io::IoSlice;

use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_records::{Batch, Batches, Header, Malformed, Marker, ValidatedBatch};

use super::LogState;
use crate::error::{LogError, Result};
use crate::room::Claim;
use crate::scan::check_order;
use crate::segment::Segment;
use crate::tail::Tail;
use crate::{Log, SequenceError};

/// Where a producer's batch lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub end_offset: Offset,
    /// The batch's greatest timestamp, which under `LogAppendTime` is the time of the append.
    pub max_timestamp: Timestamp,
    /// Whether the batch was a retry. If so, nothing was written, and the other fields describe the original.
    pub duplicate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Log(#[from] LogError),
}

#[derive(Debug, thiserror::Error)]
pub enum ReplicateError {
    /// One of the leader's batches is corrupt or out of order. The batches before it were appended.
    #[error("the leader's batch for offset {offset} is refused: {reason}")]
    BadBatch { offset: Offset, reason: String },
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Log {
    /// Appends a producer's batch as the leader of `epoch`, which must not be below the last batch's.
    pub fn append(
        &mut self,
        batch: &ValidatedBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        self.check_open()?;
        let header = batch.header().placed(self.end_offset(), epoch);
        let appended = |base_offset: Offset, max_timestamp, duplicate| Appended {
            base_offset,
            end_offset: base_offset + header.record_count().into(),
            max_timestamp,
            duplicate,
        };
        if let Some(original) = self.producers.check(&header, self.config.producer_expiry, now)? {
            return Ok(appended(original.base_offset, original.max_timestamp, true));
        }
        if let Some(sent) =
            header.producer().filter(|sent| !header.is_transactional() && self.transactions.is_open(sent.id))
        {
            return Err(SequenceError::OutsideTransaction(sent.id).into());
        }
        self.write_one(&header, batch.body(), now)?;
        self.observe(&header, None, now);
        Ok(appended(header.base_offset(), header.max_timestamp(), false))
    }

    /// Appends a transaction marker as the leader of `epoch`. A marker that comes again is a duplicate, however late:
    /// it must not end the producer's next transaction.
    pub fn append_marker(
        &mut self,
        marker: Marker,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        self.check_open()?;
        let original = self.producers.find_marker(&marker);
        if original.is_none() {
            let batch = ValidatedBatch::from(marker);
            let header = batch.header().placed(self.end_offset(), epoch);
            self.write_one(&header, batch.body(), now)?;
            self.observe(&header, Some(&marker), now);
        }
        let (end_offset, duplicate) = (original.unwrap_or(self.end_offset()), original.is_some());
        Ok(Appended { base_offset: end_offset - 1, end_offset, max_timestamp: marker.decided, duplicate })
    }

    fn write_one(&mut self, header: &Header, body: &[u8], now: Timestamp) -> Result<()> {
        let epoch = header.leader_epoch();
        assert!(self.last_epoch() <= Some(epoch), "the leader of epoch {epoch} has a later epoch in its log");
        self.lead_past_removals(now)?;
        self.guarded(|log| {
            if log.active().must_roll_for(header, 0, &log.config, now) {
                log.roll_if_room(now)?;
            }
            log.write(&mut [IoSlice::new(header.as_bytes()), IoSlice::new(body)])
        })
    }

    /// Readies a leader whose removals reach past its end, as only an unclean election leaves one. Its own records take
    /// the offsets that it never copied.
    pub(super) fn lead_past_removals(&mut self, now: Timestamp) -> Result<()> {
        if self.has_removals_past_end() { self.follow_removals(None, now) } else { Ok(()) }
    }

    /// Appends a run of the leader's batches as they are. A partial batch at the end is ignored.
    pub fn append_replicated(&mut self, run: &[u8], now: Timestamp) -> Result<(), ReplicateError> {
        self.check_open()?;
        if let Ok(first) = Batch::parse(run) {
            self.rebase_for(first, now)?;
        }
        let (headers, outcome) = self.check_run(run);
        let mut queued = 0..0;
        for header in headers {
            if self.active().must_roll_for(&header, queued.len(), &self.config, now) {
                self.write_run(&run[queued.clone()], now)?;
                queued.start = queued.end;
                self.guarded(|log| log.roll_if_room(now))?;
            }
            queued.end += header.size();
        }
        self.write_run(&run[queued], now)?;
        outcome
    }

    /// The headers of the batches to append, and what is wrong with the next, if anything.
    fn check_run(&self, run: &[u8]) -> (Vec<Header>, Result<(), ReplicateError>) {
        let (mut end, mut epoch) = (self.end_offset(), self.last_epoch());
        let (mut headers, mut last_left_gap, mut outcome) = (Vec::new(), false, Ok(()));
        for batch in Batches::new(run).take_while(|batch| !matches!(batch, Err(Malformed::Torn))) {
            match check_follows(batch, end, epoch) {
                Ok(header) => {
                    last_left_gap = header.base_offset() > end;
                    (end, epoch) = (header.end_offset(), Some(header.leader_epoch()));
                    headers.push(header);
                }
                Err(reason) => {
                    outcome = Err(ReplicateError::BadBatch { offset: end, reason });
                    break;
                }
            }
        }
        // No checksum covers the offset, so a gap may be corruption. In a log that is not compacted, a gap is believed
        // once a batch follows it, or when the leader has nothing else to send.
        if last_left_gap && (outcome.is_err() || (headers.len() > 1 && !self.config.compact)) {
            headers.pop();
        }
        (headers, outcome)
    }

    /// Moves an empty log's segment back to the base offset of `batch`, if the log start lies inside that batch. The
    /// log then takes the batch whole, and keeps its start.
    fn rebase_for(&mut self, batch: Batch<'_>, now: Timestamp) -> Result<()> {
        let (base, start) = (batch.header().base_offset(), self.active().summary.base);
        let straddles = (base + 1..batch.header().end_offset()).contains(&start);
        if !straddles || self.segments.len() > 1 || self.active().size() > 0 || batch.check_crc().is_err() {
            return Ok(());
        }
        // With no segment at all, or an empty one below the start, recovery begins again at the start.
        self.void_jobs();
        self.dir.gate().void_deletions();
        self.active().retire();
        let replaced = self.dir.remove_segment(start).and_then(|()| Segment::create(&self.dir, base, now));
        self.segments[0] = replaced.inspect_err(|_| self.state = LogState::Poisoned)?;
        self.tail = Tail::at(base);
        (self.durability.segments_end, self.durability.checkpoint_end) = (base, base);
        self.durability.journaled_end = Offset(0);
        self.durability.directory.touch();
        self.durability.recovery_point.touch();
        Ok(())
    }

    /// Rolls for an append. Small segments can use up the inodes between two of the broker's looks at the disk.
    pub(super) fn roll_if_room(&mut self, now: Timestamp) -> Result<()> {
        self.claim(Claim::Internal, 0)?;
        self.roll(now)
    }

    /// Seals the active segment, which must not be empty, and starts the next.
    pub(crate) fn roll(&mut self, now: Timestamp) -> Result<()> {
        let (end, config) = (self.end_offset(), self.config.clone());
        self.active_mut().seal(&config)?;
        self.segments.push(Segment::create(&self.dir, end, now)?);
        self.tail = Tail::at(end);
        self.durability.directory.touch();
        self.durability.recovery_point.touch();
        Ok(())
    }

    fn write_run(&mut self, run: &[u8], now: Timestamp) -> Result<()> {
        if !run.is_empty() {
            self.guarded(|log| log.write(&mut [IoSlice::new(run)]))?;
            Batches::new(run)
                .flatten()
                .for_each(|batch| self.observe(batch.header(), Marker::of(&batch).as_ref(), now));
        }
        Ok(())
    }

    fn write(&mut self, parts: &mut [IoSlice<'_>]) -> Result<()> {
        if self.config.preallocate {
            let config = self.config.clone();
            self.active_mut().preallocate(&config)?;
        }
        self.active_mut().write(parts)
    }

    /// Updates the indexes, epochs, producers and transactions for a batch that has just been written.
    fn observe(&mut self, batch: &Header, marker: Option<&Marker>, now: Timestamp) {
        let (position, index_interval) = (self.active().summary.size, self.config.index_interval_bytes);
        self.active_mut().observe(batch, index_interval, now);
        if batch.is_sparse() {
            // A consumer's fetch may have to leave this batch out, which only a read job can do.
            self.tail = Tail::at(batch.end_offset());
        } else {
            self.tail.push(batch.end_offset(), position..self.active().summary.size);
        }
        self.epochs.observe(batch);
        self.producers.observe(batch, marker, self.config.producer_expiry, now);
        if batch.is_transactional() {
            self.aborted.extend(self.transactions.observe(batch, marker));
        }
        self.durability.appended(batch.size() as u64);
    }
}

fn check_follows(
    batch: Result<Batch<'_>, Malformed>,
    end: Offset,
    epoch: Option<LeaderEpoch>,
) -> Result<Header, String> {
    let header = *batch.and_then(Batch::checked).map_err(|why| why.to_string())?.header();
    check_order(&header, end, epoch)?;
    Ok(header)
}
