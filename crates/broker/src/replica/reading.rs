//! What a leader gives to consumers, and to the broker's own readers.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_log::{AbortedIndex, ConsumerRead, Log, LogError, LookupJob, Read, Slice, TimestampAndOffset};
use raftsman_records::{Allowance, Batch, Batches, Malformed, NO_TIMESTAMP, Record};
use raftsman_replication::{DivergingEpoch, LogMatch, LogPosition};
use raftsman_wire::{AbortedTransaction, FileRange};

use super::{Isolation, LogFacts, Replica};

/// How much of the log is in memory at a time while the broker reads it for itself.
pub(super) const SCAN_BYTES: usize = 1 << 20;

/// What a fetch asks of one partition.
#[derive(Clone, Copy)]
pub struct PartitionFetch {
    pub leader_epoch: Option<LeaderEpoch>,
    pub position: LogPosition,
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
    pub records: Option<Slice>,
    /// Whether there are records at the offset, be they in `records` or held back.
    pub has_records: bool,
    /// The records came from further back than the tail, so more probably follow.
    is_backlog: bool,
}

impl ReadResult {
    /// The aborted transactions among the records, which were read from `from`.
    pub fn aborted_transactions(&self, from: Offset) -> Vec<AbortedTransaction> {
        let Some((index, records)) = self.aborted.as_ref().zip(self.records.as_ref()) else { return Vec::new() };
        let aborted = index.overlapping(from..records.until).into_iter();
        aborted.map(|one| AbortedTransaction { producer: one.producer, first_offset: one.first_offset }).collect()
    }

    /// Whether the consumer must hear of this at once, however few the bytes.
    pub fn is_urgent(&self) -> bool {
        self.out_of_range || self.divergence.is_some() || (self.is_backlog && self.records.is_some())
    }

    pub fn into_ranges(self) -> Vec<FileRange> {
        self.records.into_iter().flat_map(file_ranges).collect()
    }
}

/// Where records lie, in the form that they are sent from.
pub(crate) fn file_ranges(Slice { file, ranges, .. }: Slice) -> impl Iterator<Item = FileRange> {
    ranges.into_iter().map(move |range| FileRange {
        file: file.clone(),
        position: range.start.into(),
        length: range.len(),
    })
}

impl Replica {
    /// Counts the bytes of records that a fetch response carries.
    pub fn count_consumed(&self, bytes: usize) {
        self.meter.sent_to_consumer(bytes);
    }

    /// Serves one partition of a fetch: at most `max_bytes`, or with `at_least_one` a first batch of any size.
    pub async fn read(
        self: &Arc<Self>,
        wanted: PartitionFetch,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<ReadResult, ResponseError> {
        let mut from = wanted.position.end;
        loop {
            let (mut reading, read) = self.plan_read(wanted, from, max_bytes, at_least_one)?;
            reading.is_backlog = matches!(read, Read::Cold(_));
            reading.records = match read {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => {
                    let run = move |allowance| job.run_for_consumer(wanted.takes_empty_batch, allowance);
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
            return Ok(reading);
        }
    }

    /// The part of a read that holds the lock.
    fn plan_read(
        self: &Arc<Self>,
        wanted: PartitionFetch,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(ReadResult, Read), ResponseError> {
        let state = &mut *self.state.lock();
        let high_watermark = state.machine.leader(wanted.leader_epoch)?.high_watermark();
        let last_stable_offset = state.log.last_stable_offset(high_watermark);
        let reads_committed = wanted.isolation == Isolation::ReadCommitted;
        // Consumers see only what is committed (rule 3).
        let until = if reads_committed { last_stable_offset } else { high_watermark };
        let log_match = wanted.position.compare_with(&LogFacts(&state.log));
        let divergence = match log_match {
            LogMatch::Diverges(divergence) if divergence.epoch.is_some() => Some(divergence),
            _ => None,
        };
        let has_records = log_match == LogMatch::Matches && from < until;
        let read = match has_records {
            true => state
                .log
                .read(from, until, max_bytes, at_least_one)
                .map_err(|error| self.handle_error(state, &error))?,
            false => Read::Empty,
        };
        let reading = ReadResult {
            high_watermark,
            last_stable_offset,
            aborted: (reads_committed && has_records).then(|| state.log.aborted()).flatten().map(Box::new),
            log_start: state.log.start_offset(),
            out_of_range: log_match != LogMatch::Matches && divergence.is_none(),
            divergence,
            records: None,
            has_records,
            is_backlog: false,
        };
        Ok((reading, read))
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
            // A consumer that has moved here from a mirror's source may ask about one of that cluster's epochs.
            false if epoch < LeaderEpoch::FIRST_MIRRORED && current >= LeaderEpoch::FIRST_MIRRORED => {
                (epoch, log.mirrored_end())
            }
            false => log.end_of_epoch(epoch).unwrap_or((epoch, log.start_offset())),
        }))
    }
}
