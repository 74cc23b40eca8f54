//! What a replica gives to consumers, and to the broker's own readers.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use kafka_protocol::ResponseError;
use raftsman_bucket::{AbortedRange, RemoteRead};
use raftsman_ids::{LeaderEpoch, NodeId, Offset};
use raftsman_log::{AbortedIndex, ConsumerRead, LogError, Read, Slice};
use raftsman_records::{Batch, Batches, Header};
use raftsman_replication::{ConsumerFetch, DivergingEpoch, LogMatch, LogPosition};
use raftsman_wire::{AbortedTransaction, RecordRange, RecordSource};

use super::remote_reading::RemoteLogReader;
use super::{Isolation, LogFacts, ReadScope, Replica};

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
    /// The most bytes to take from the bucket, which are in memory until they are sent.
    pub max_remote_bytes: usize,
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
    /// The follower that the consumer should read from instead (KIP-392). There are no records then.
    pub preferred_replica: Option<NodeId>,
    pub records: Option<Records>,
    /// Whether there are records at the offset, be they in `records` or held back.
    pub has_records: bool,
    /// The records came from further back than the tail, so more probably follow.
    is_backlog: bool,
    /// The records are on their way from the bucket. The replica's watchers are told when they are here.
    pub is_downloading: bool,
}

pub enum Records {
    Local(Slice),
    Remote(RemoteRead),
}

/// Where a read finds its records.
enum Source {
    Disk(Read),
    Bucket(RemoteLogReader),
}

impl Records {
    pub fn size(&self) -> usize {
        match self {
            Self::Local(slice) => slice.len,
            Self::Remote(read) => read.batches.len(),
        }
    }

    /// Copies the batches onto the end of `output`. It blocks.
    pub fn read_into(&self, output: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Local(slice) => slice.read_into(output),
            Self::Remote(read) => std::io::Write::write_all(output, &read.batches),
        }
    }
}

impl ReadResult {
    /// The aborted transactions among the records, which were read from `from`.
    pub fn aborted_transactions(&self, from: Offset) -> Vec<AbortedTransaction> {
        let shown = |producer, first_offset| AbortedTransaction { producer, first_offset };
        match (&self.records, &self.aborted) {
            (Some(Records::Remote(read)), _) => {
                read.aborted.iter().map(|one| shown(one.producer, one.first_offset)).collect()
            }
            (Some(Records::Local(slice)), Some(index)) => {
                index.overlapping(from..slice.until).iter().map(|one| shown(one.producer, one.first_offset)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether one of the batches belongs to an aborted transaction. Only a read of committed records can tell.
    pub(super) fn is_aborted(&self, batch: &Header) -> bool {
        let Some(Records::Remote(read)) = &self.records else {
            return self.aborted.as_ref().is_some_and(|index| index.covers(batch));
        };
        let producer = batch.producer().filter(|_| batch.is_transactional()).map(|producer| producer.id);
        let covers = |one: &AbortedRange| (one.first_offset..one.marker).contains(&batch.base_offset());
        read.aborted.iter().any(|one| Some(one.producer) == producer && covers(one))
    }

    /// Whether the consumer must hear of this at once, however few the bytes.
    pub fn is_urgent(&self) -> bool {
        let must_move = self.out_of_range || self.divergence.is_some() || self.preferred_replica.is_some();
        must_move || (self.is_backlog && self.records.is_some())
    }

    pub fn into_ranges(self) -> Vec<RecordRange> {
        match self.records {
            None => Vec::new(),
            Some(Records::Local(slice)) => file_ranges(slice).collect(),
            Some(Records::Remote(RemoteRead { batches, .. })) => {
                vec![RecordRange { position: 0, length: batches.len(), source: RecordSource::Memory(batches) }]
            }
        }
    }
}

/// Where records lie, in the form that they are sent from.
pub(crate) fn file_ranges(Slice { file, ranges, .. }: Slice) -> impl Iterator<Item = RecordRange> {
    ranges.into_iter().map(move |range| RecordRange {
        source: RecordSource::File(file.clone()),
        position: range.start.into(),
        length: range.len(),
    })
}

impl Replica {
    /// Counts the bytes of records that a fetch response carries.
    pub fn count_consumed(&self, bytes: usize) {
        self.meter.sent_to_consumer(bytes);
    }

    /// Serves one partition of a fetch: at most `max_bytes`, or with `at_least_one` a first batch of any size. It
    /// never waits for the bucket, so that the fetch's other partitions do not.
    pub async fn read(
        self: &Arc<Self>,
        wanted: PartitionFetch,
        scope: &ReadScope,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<ReadResult, ResponseError> {
        let mut from = wanted.position.end;
        loop {
            let (mut reading, source) = self.plan_read(wanted, scope, from, max_bytes, at_least_one)?;
            reading.is_backlog = matches!(source, Source::Disk(Read::Cold(_)) | Source::Bucket(_));
            reading.records = match source {
                Source::Bucket(reader) => {
                    match reader.poll_read(from, max_bytes.min(wanted.max_remote_bytes), at_least_one)? {
                        Poll::Ready(Some(read)) => (!read.batches.is_empty()).then_some(Records::Remote(read)),
                        Poll::Ready(None) => {
                            from = reader.offsets.end;
                            continue;
                        }
                        Poll::Pending => {
                            (reading.has_records, reading.is_downloading) = (false, true);
                            None
                        }
                    }
                }
                Source::Disk(Read::Empty) => None,
                Source::Disk(Read::Ready(slice)) => Some(Records::Local(slice)),
                Source::Disk(Read::Cold(job)) => {
                    let run = move |allowance| job.run_for_consumer(wanted.takes_empty_batch, allowance);
                    match self.services.decompression.read(run).await {
                        Ok(ConsumerRead::Done(slice)) => slice.map(Records::Local),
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

    /// As [`Self::read`], from the leader and for one batch at least, but it waits for the bucket.
    pub async fn read_patiently(
        self: &Arc<Self>,
        wanted: PartitionFetch,
        max_bytes: usize,
    ) -> Result<ReadResult, ResponseError> {
        loop {
            let reading = self.read(wanted, &ReadScope::default(), max_bytes, true).await?;
            if !reading.is_downloading {
                return Ok(reading);
            }
            let reader = self.remote_reader(&self.state.lock());
            if let Some(reader) = reader {
                reader.download(wanted.position.end).await;
            }
            tokio::task::yield_now().await;
        }
    }

    /// The part of a read that holds the lock.
    fn plan_read(
        self: &Arc<Self>,
        wanted: PartitionFetch,
        scope: &ReadScope,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(ReadResult, Source), ResponseError> {
        let state = &mut *self.state.lock();
        let (leads, high_watermark) = match state.serving_leader(wanted.leader_epoch) {
            Ok(leader) => (true, leader.high_watermark()),
            Err(ResponseError::NotLeaderOrFollower) if scope.allows_follower && state.is_whole() => {
                (false, state.machine.high_watermark())
            }
            Err(error) => return Err(error),
        };
        let last_stable_offset = state.log.last_stable_offset(high_watermark);
        let reads_committed = wanted.isolation == Isolation::ReadCommitted;
        // Consumers see only what is committed (rule 3).
        let until = if reads_committed { last_stable_offset } else { high_watermark };
        let log_start = state.log_start();
        let log_match = match wanted.position.compare_with(&LogFacts(&state.log)) {
            _ if wanted.position.end < log_start => LogMatch::BelowStart,
            // No record in the bucket is ever truncated.
            LogMatch::BelowStart => LogMatch::Matches,
            local => local,
        };
        let divergence = match log_match {
            LogMatch::Diverges(divergence) if divergence.epoch.is_some() => Some(divergence),
            _ => None,
        };
        let matches = log_match == LogMatch::Matches;
        let preferred_replica =
            (leads && matches).then(|| self.redirect(state, wanted.position, &scope.nearer)).flatten();
        let has_records = matches && from < until && preferred_replica.is_none();
        if !leads {
            self.admit_consumer(state, ConsumerFetch { offset: wanted.position.end, log_match, has_records })?;
        }
        let source = match (from < state.log.start_offset()).then(|| self.remote_reader(state)).flatten() {
            _ if !has_records => Source::Disk(Read::Empty),
            Some(reader) => Source::Bucket(reader),
            None => {
                let read = state.log.read(from, until, max_bytes, at_least_one);
                Source::Disk(read.map_err(|error| self.handle_error(state, &error))?)
            }
        };
        let reading = ReadResult {
            high_watermark,
            last_stable_offset,
            aborted: (reads_committed && has_records).then(|| state.log.aborted()).flatten().map(Box::new),
            log_start,
            out_of_range: !matches && divergence.is_none(),
            divergence,
            preferred_replica,
            records: None,
            has_records,
            is_backlog: false,
            is_downloading: false,
        };
        Ok((reading, source))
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
        while let Some(end) = self.read_checked(from..until, step_bytes, &mut buffer)? {
            if let Some(found) = Batches::new(&buffer).flatten().find_map(&mut find) {
                return Ok(Some(found));
            }
            from = end;
        }
        Ok(None)
    }

    /// Fills `buffer` with the first batches of `offsets`, up to `max_bytes` but at least one, and checks them. Returns
    /// where they end, if there is any. It blocks.
    pub(super) fn read_checked(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        buffer: &mut Vec<u8>,
    ) -> std::io::Result<Option<Offset>> {
        buffer.clear();
        let slice = loop {
            let read = self.state.lock().log.read(offsets.start, offsets.end, max_bytes, true);
            break match read.map_err(std::io::Error::other)? {
                Read::Empty => None,
                Read::Ready(slice) => Some(slice),
                Read::Cold(job) => match job.run() {
                    Err(LogError::Overtaken) => continue,
                    outcome => outcome.map_err(std::io::Error::other)?,
                },
            };
        };
        let Some(slice) = slice else { return Ok(None) };
        slice.read_into(buffer)?;
        let mut from = offsets.start;
        for batch in Batches::new(buffer) {
            // No checksum covers the offset, and one that has rotted would make a reader skip or repeat batches.
            let end = batch.and_then(Batch::checked).map_err(std::io::Error::other)?.header().end_offset();
            if end <= from || end > slice.until {
                return Err(std::io::Error::other(format!("the batch after offset {from} is out of place")));
            }
            from = end;
        }
        Ok(Some(from))
    }
}
