//! What a leader gives to consumers and followers.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, Removals, Timestamp};
use raftsman_log::{AbortedIndex, ConsumerRead, Log, LogError, LookupJob, Read, Slice, TimestampAndOffset};
use raftsman_records::{Allowance, Batch, Batches, Malformed, NO_TIMESTAMP, Record};
use raftsman_replication::{DivergingEpoch, FetchGrant, FollowerFetch, LogMatch, LogPosition};
use raftsman_wire::{AbortedTransaction, FileRange};

use super::{Isolation, LogFacts, Replica, State};

/// How much of the log is in memory at a time while the broker reads it for itself.
pub(super) const SCAN_BYTES: usize = 1 << 20;

/// Who is fetching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Consumer,
    Follower {
        node: NodeId,
        broker_epoch: BrokerEpoch,
        /// The earliest that the follower can have sent the fetch.
        sent_after: Instant,
    },
}

/// What a fetch asks of one partition.
#[derive(Clone, Copy)]
pub struct PartitionFetch {
    pub leader_epoch: Option<LeaderEpoch>,
    pub position: LogPosition,
    /// What a follower has on disk.
    pub synced_end: Option<Offset>,
    /// A follower's own log start.
    pub log_start: Offset,
    pub isolation: Isolation,
    /// Whether a consumer may be sent an empty batch, to move it to the end of a log whose last records are gone.
    pub takes_empty_batch: bool,
}

/// What a fetch is told of one partition.
pub struct ReadResult {
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    /// The aborted transactions, if the log has any and the consumer must skip them.
    pub(crate) aborted: Option<Box<AbortedIndex>>,
    pub log_start: Offset,
    pub out_of_range: bool,
    pub divergence: Option<DivergingEpoch>,
    /// The start of the leader's epoch, for a follower that has yet to report that it reached it.
    pub epoch_start: Option<Offset>,
    /// Whether a follower's records count only once they are on its disk (rule 12).
    pub awaits_syncs: bool,
    /// What compaction has removed, for a follower whose log ends below that (rule 15).
    pub removals: Option<Removals>,
    pub records: Option<Slice>,
    /// Whether there are records at the offset, be they in `records` or held back.
    pub has_records: bool,
    /// The records came from further back than the tail, so more probably follow.
    pub is_backlog: bool,
    pub throttled_until: Option<Instant>,
}

impl ReadResult {
    /// The aborted transactions among the records, which were read from `from`.
    pub fn aborted_transactions(&self, from: Offset) -> Vec<AbortedTransaction> {
        let Some((index, records)) = self.aborted.as_ref().zip(self.records.as_ref()) else { return Vec::new() };
        let aborted = index.overlapping(from..records.until).into_iter();
        aborted.map(|one| AbortedTransaction { producer: one.producer, first_offset: one.first_offset }).collect()
    }

    /// Where the records lie, in the form that a response is sent from.
    pub fn into_ranges(self) -> Vec<FileRange> {
        let Some(Slice { file, ranges, .. }) = self.records else { return Vec::new() };
        ranges
            .iter()
            .map(|range| FileRange { file: file.clone(), position: range.start.into(), length: range.len() })
            .collect()
    }
}

impl Replica {
    /// Counts the bytes of records that a fetch response carries.
    pub fn count_sent(&self, reader: Reader, bytes: usize) {
        match reader {
            Reader::Consumer => self.meter.sent_to_consumer(bytes),
            Reader::Follower { .. } => self.meter.sent_to_follower(bytes),
        }
    }

    /// Serves one partition of a fetch: at most `max_bytes`, or with `at_least_one` a first batch of any size.
    pub async fn read(
        self: &Arc<Self>,
        reader: Reader,
        wanted: PartitionFetch,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<ReadResult, ResponseError> {
        let mut from = wanted.position.end;
        loop {
            let Some((mut reading, read, rate)) = self.plan_read(reader, wanted, from, max_bytes, at_least_one)? else {
                let replica = self.clone();
                match blocking(move || replica.scan_for_gaps()).await {
                    Ok(()) | Err(LogError::Overtaken) => continue,
                    Err(error) => return Err(self.handle_error(&mut self.state.lock(), &error)),
                }
            };
            reading.is_backlog = matches!(read, Read::Cold(_));
            reading.records = match read {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => {
                    let run = move |allowance| match reader {
                        Reader::Consumer => job.run_for_consumer(wanted.takes_empty_batch, allowance),
                        Reader::Follower { .. } => job.run().map(ConsumerRead::Done),
                    };
                    match self.services.decompression.read(run).await {
                        Ok(ConsumerRead::Done(slice)) => slice,
                        Ok(ConsumerRead::Skipped(offset)) => {
                            from = offset;
                            continue;
                        }
                        Err(LogError::Overtaken) => continue,
                        Err(error) => return Err(self.handle_error(&mut self.state.lock(), &error)),
                    }
                }
            };
            if let Some((slice, rate)) = reading.records.as_ref().zip(rate) {
                self.services.sending.charge(time::now(), slice.len, rate);
            }
            return Ok(reading);
        }
    }

    /// The part of a read that holds the lock. It also returns the rate to charge the bytes at, if they are throttled.
    /// `None` if the log's removals must be found first.
    fn plan_read(
        self: &Arc<Self>,
        reader: Reader,
        wanted: PartitionFetch,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(ReadResult, Read, Option<u64>)>, ResponseError> {
        let state = &mut *self.state.lock();
        let leader = state.machine.leader(wanted.leader_epoch)?;
        // Nothing is removed until the earlier removals are known, so no follower can have missed what this leader
        // wrote.
        if reader != Reader::Consumer && from < leader.epoch_start() && state.log.needs_gap_scan() {
            return Ok(None);
        }
        let (log_start, log_end) = (state.log.start_offset(), state.log.end_offset());
        let last_stable_offset = state.log.last_stable_offset(state.machine.high_watermark());
        let reads_committed = wanted.isolation == Isolation::ReadCommitted;
        let (FetchGrant { log_match, epoch_start, awaits_syncs, throttle: rate }, until) = match reader {
            Reader::Follower { node, broker_epoch, sent_after } => {
                let PartitionFetch { position, synced_end, log_start, .. } = wanted;
                let fetch = FollowerFetch { node, broker_epoch, position, synced_end, log_start, sent_after };
                (self.handle_follower(state, wanted.leader_epoch, fetch)?, log_end)
            }
            Reader::Consumer => {
                let log_match = wanted.position.compare_with(&LogFacts(&state.log));
                // Consumers see only what is committed (rule 3).
                let visible = if reads_committed { last_stable_offset } else { state.machine.high_watermark() };
                (FetchGrant { log_match, epoch_start: None, awaits_syncs: false, throttle: None }, visible)
            }
        };
        let divergence = match log_match {
            LogMatch::Diverges(divergence) if reader != Reader::Consumer || divergence.epoch.is_some() => {
                Some(divergence)
            }
            _ => None,
        };
        let has_records = log_match == LogMatch::Matches && from < until;
        let throttled_until =
            rate.filter(|_| has_records).and_then(|rate| self.services.sending.blocked_until(time::now(), rate));
        let read = match has_records && throttled_until.is_none() {
            true => state
                .log
                .read(from, until, max_bytes, at_least_one)
                .map_err(|error| self.handle_error(state, &error))?,
            false => Read::Empty,
        };
        let reading = ReadResult {
            high_watermark: state.machine.high_watermark(),
            last_stable_offset,
            aborted: (reads_committed && has_records).then(|| state.log.aborted()).flatten().map(Box::new),
            log_start,
            out_of_range: log_match != LogMatch::Matches && divergence.is_none(),
            divergence,
            epoch_start,
            awaits_syncs,
            removals: state.log.removals_from(from).filter(|_| reader != Reader::Consumer),
            records: None,
            has_records,
            is_backlog: false,
            throttled_until,
        };
        Ok(Some((reading, read, rate)))
    }

    fn handle_follower(
        self: &Arc<Self>,
        state: &mut State,
        leader_epoch: Option<LeaderEpoch>,
        fetch: FollowerFetch,
    ) -> Result<FetchGrant, ResponseError> {
        let (now, active) = (time::now(), self.services.active_epoch());
        let grant = state.machine.handle_follower_fetch(now, &LogFacts(&state.log), leader_epoch, fetch, active);
        self.run_effects(state, now);
        grant
    }

    /// The log start, for ListOffsets.
    pub fn earliest(&self, known_epoch: Option<LeaderEpoch>) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let (current, offset) = (state.machine.leader(known_epoch)?.epoch(), state.log.start_offset());
        Ok(TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, epoch: state.log.epoch_at(offset).unwrap_or(current) })
    }

    /// The offset at which a consumer must stop, for ListOffsets.
    pub fn latest(
        &self,
        known_epoch: Option<LeaderEpoch>,
        isolation: Isolation,
    ) -> Result<TimestampAndOffset, ResponseError> {
        let state = self.state.lock();
        let leader = state.machine.leader(known_epoch)?;
        let offset = leader.latest_offset().ok_or(ResponseError::OffsetNotAvailable)?;
        let offset = isolation.end(&state.log, offset);
        Ok(TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, epoch: leader.epoch() })
    }

    /// The first committed record at `time` or later or, for `None`, the one with the greatest timestamp.
    pub async fn find_by_time(
        self: &Arc<Self>,
        known_epoch: Option<LeaderEpoch>,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<TimestampAndOffset>, ResponseError> {
        let plan =
            |log: &Log, until| time.map_or_else(|| log.plan_max_timestamp(until), |time| log.plan_lookup(time, until));
        loop {
            let (job, is_current): (Result<LookupJob, LogError>, bool) = {
                let state = self.state.lock();
                let leader = state.machine.leader(known_epoch)?;
                let until = isolation.end(&state.log, leader.high_watermark());
                (plan(&state.log, until), leader.latest_offset().is_some())
            };
            let found = match job {
                Ok(mut job) => self.services.decompression.read(move |allowance| job.run_within(allowance)).await,
                Err(error) => Err(error),
            };
            return match found {
                Err(LogError::Overtaken) => continue,
                Err(error) => Err(self.handle_error(&mut self.state.lock(), &error)),
                // An earlier leader may have shown a record that this one has yet to commit (rule 3).
                Ok(found) if !is_current && (found.is_none() || time.is_none()) => {
                    Err(ResponseError::OffsetNotAvailable)
                }
                Ok(found) => Ok(found),
            };
        }
    }

    /// The first committed record at `offset` or after it that has not been aborted.
    pub(crate) async fn find_by_offset(
        self: &Arc<Self>,
        offset: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
        let (replica, until) = (self.clone(), self.latest(None, Isolation::ReadUncommitted)?.offset);
        let aborted = self.state.lock().log.aborted().unwrap_or_default();
        let first = self.services.decompression.read(move |allowance| {
            replica.find_record(offset, until, &aborted, allowance, |record| Some((record.offset, record.timestamp)))
        });
        first.await.map_err(|_| ResponseError::KafkaStorageError)
    }

    /// Shows `find` each record that is neither a control record nor among `skipped`, until it finds something. It
    /// blocks.
    pub(crate) fn find_record<T>(
        &self,
        from: Offset,
        until: Offset,
        skipped: &AbortedIndex,
        allowance: Allowance,
        mut find: impl FnMut(Record<'_>) -> Option<T>,
    ) -> std::io::Result<Option<T>> {
        let from = from.max(self.state.lock().log.start_offset());
        let found = self.scan(from, until, 1, |batch| {
            let is_shown = !batch.header().is_control() && !skipped.covers(batch.header());
            let mut records = is_shown.then(|| batch.records_within(allowance))?;
            loop {
                match records.next_record() {
                    Ok(Some(record)) if record.offset < from => {}
                    Ok(Some(record)) => {
                        if let Some(found) = find(record) {
                            return Some(Ok(found));
                        }
                    }
                    Err(error @ Malformed::OverAllowance) => return Some(Err(std::io::Error::other(error))),
                    Ok(None) | Err(_) => return None,
                }
            }
        });
        found?.transpose()
    }

    /// Builds a state from every batch in the log, and returns it with where the log ended. It blocks.
    pub(crate) fn replay<T: Default>(&self, mut each: impl FnMut(&mut T, Batch<'_>)) -> std::io::Result<(T, Offset)> {
        let last_removal = || self.state.lock().log.removals_from(Offset(0)).map(|removals| removals.id);
        loop {
            let (removal, mut built, mut reached) = (last_removal(), T::default(), Offset(0));
            let end = self.state.lock().log.end_offset();
            self.scan(Offset(0), end, SCAN_BYTES, |batch| {
                reached = batch.header().end_offset();
                each(&mut built, batch);
                None::<()>
            })?;
            if reached.max(self.state.lock().log.start_offset()) < end {
                return Err(std::io::Error::other(format!("the batch after offset {reached} is out of place")));
            }
            // A pass may have removed a tombstone or a marker after this had read what it ends (rule 15).
            if last_removal() == removal {
                return Ok((built, end));
            }
        }
    }

    /// Shows `find` each batch until it finds something. It blocks.
    pub(super) fn scan<T>(
        &self,
        mut from: Offset,
        until: Offset,
        step_bytes: usize,
        mut find: impl FnMut(Batch<'_>) -> Option<T>,
    ) -> std::io::Result<Option<T>> {
        let mut buffer = Vec::new();
        loop {
            let read = self.state.lock().log.read(from, until, step_bytes, true);
            let slice = match read.map_err(std::io::Error::other)? {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => match job.run() {
                    Err(LogError::Overtaken) => continue,
                    outcome => outcome.map_err(std::io::Error::other)?,
                },
            };
            let Some(slice) = slice else { return Ok(None) };
            buffer.clear();
            slice.read_into(&mut buffer)?;
            for batch in Batches::new(&buffer) {
                let batch = batch.and_then(Batch::checked).map_err(std::io::Error::other)?;
                // No checksum covers the offset, and one that has rotted would make the scan skip or repeat batches.
                let end = batch.header().end_offset();
                if end <= from || end > slice.until {
                    return Err(std::io::Error::other(format!("the batch after offset {from} is out of place")));
                }
                from = end;
                if let Some(found) = find(batch) {
                    return Ok(Some(found));
                }
            }
        }
    }

    /// The largest epoch not above `epoch`, and where it ends. `None` for one that is yet to come.
    pub fn end_of_epoch(
        &self,
        known_epoch: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let state = self.state.lock();
        let (current, log) = (state.machine.leader(known_epoch)?.epoch(), &state.log);
        Ok((LeaderEpoch(0)..=current).contains(&epoch).then(|| match epoch == current {
            true => (current, log.end_offset()),
            false => log.end_of_epoch(epoch).unwrap_or((epoch, log.start_offset())),
        }))
    }
}
