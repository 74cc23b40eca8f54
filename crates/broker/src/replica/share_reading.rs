//! Reading for a share group. Its leader hands out single offsets, so it has to know which of them have records.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_coordinator::shares::{AcquiredRecords, LogRead};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::{Allowance, Batch, Batches, Record};
use raftsman_replication::LogPosition;

use super::record_lookup::visit_records;
use super::{Isolation, PartitionFetch, ReadResult, Records, Replica};

/// Batches that have been read into memory and checked.
#[derive(Clone)]
pub(crate) struct ShareRead {
    pub(crate) found: LogRead,
    bytes: Bytes,
    /// The batches that have records to deliver, each as its offsets and its place in `bytes`.
    batches: Vec<(Range<Offset>, Range<usize>)>,
}

impl PartitionFetch {
    pub(crate) fn for_share_group(from: Offset, epoch: LeaderEpoch, isolation: Isolation, max_bytes: usize) -> Self {
        Self {
            leader_epoch: Some(epoch),
            position: LogPosition { end: from, last_epoch: None, reached_epoch: None },
            isolation,
            takes_empty_batch: true,
            max_remote_bytes: max_bytes,
        }
    }
}

impl Replica {
    /// Loads the records of a read, if it has any. It stops before a damaged batch, and fails if that is the first, since
    /// members that could not read the batch would use up its deliveries.
    pub(crate) async fn load_for_share_group(
        &self,
        wanted: PartitionFetch,
        reading: &ReadResult,
    ) -> Result<Option<ShareRead>, ResponseError> {
        let Some(records) = reading.records.as_ref().filter(|records| records.size() > 0) else { return Ok(None) };
        self.load_checked(wanted, reading, records).await.map(Some).map_err(|_| {
            self.request_scrub();
            ResponseError::KafkaStorageError
        })
    }

    async fn load_checked(
        &self,
        wanted: PartitionFetch,
        reading: &ReadResult,
        records: &Records,
    ) -> io::Result<ShareRead> {
        // The read has brought them into the page cache.
        let mut bytes = Vec::with_capacity(records.size());
        records.read_into(&mut bytes)?;
        let (bytes, from) = (Bytes::from(bytes), wanted.position.end);
        let found = LogRead { offsets: from..from, records: Vec::new() };
        let mut read = ShareRead { found, batches: Vec::new(), bytes: bytes.clone() };
        let (mut has_sparse, mut place) = (false, 0..0);
        for batch in Batches::new(&bytes).map_while(|batch| batch.and_then(Batch::checked).ok()) {
            let (header, reached) = (batch.header(), read.found.offsets.end);
            let offsets = header.base_offset()..header.end_offset();
            // No checksum covers the offset, and one that has rotted would make a gap of the records before it.
            let overlaps = reached > from && offsets.start < reached;
            if overlaps || offsets.end <= reached || offsets.end > reading.high_watermark {
                return Err(io::Error::other("a batch is out of place"));
            }
            (read.found.offsets.end, place) = (offsets.end, place.end..place.end + header.size());
            let is_hidden = wanted.isolation == Isolation::ReadCommitted && reading.is_aborted(header);
            if !(is_hidden || header.is_control() || header.record_count() == 0) {
                has_sparse |= header.is_sparse();
                read.batches.push((offsets, place.clone()));
            }
        }
        if read.found.offsets.is_empty() {
            return Err(io::Error::other("the first batch is damaged"));
        }
        read.found.records = if has_sparse {
            let sparse = read.clone();
            self.decompress(move |allowance| sparse.offsets_of_records(allowance)).await?
        } else {
            read.batches.iter().map(|(offsets, _)| offsets.clone()).collect()
        };
        Ok(read)
    }

    /// Runs a blocking job that decompresses batches.
    pub(crate) async fn decompress<T: Send + 'static>(
        &self,
        job: impl FnMut(Allowance) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.services.decompression.read(job).await
    }
}

impl ShareRead {
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The mean size of the records to deliver, if there are any.
    pub(crate) fn record_bytes(&self) -> Option<usize> {
        let records: i64 = self.found.records.iter().map(|offsets| offsets.end - offsets.start).sum();
        let bytes: usize = self.batches.iter().map(|(_, place)| place.len()).sum();
        (records > 0).then(|| bytes.div_ceil(records as usize))
    }

    /// What was found from an offset on, in as many batches as fit in `max_bytes`, or with `at_least_one` a first of any size.
    pub(crate) fn part(&self, from: Offset, max_bytes: usize, at_least_one: bool) -> LogRead {
        let batches = &self.batches[self.batches.partition_point(|(offsets, _)| offsets.end <= from)..];
        let limit = batches.first().map_or(0, |(_, first)| first.start.saturating_add(max_bytes));
        let fitting = batches.partition_point(|(_, place)| place.end <= limit).max(at_least_one.into());
        let until = batches.get(fitting).map_or(self.found.offsets.end, |(offsets, _)| offsets.start.max(from));
        let records = &self.found.records[self.found.records.partition_point(|offsets| offsets.end <= from)..];
        let records = records.iter().take_while(|offsets| offsets.start < until);
        LogRead { offsets: from..until, records: records.cloned().collect() }
    }

    /// The batches that hold any of the acquired records, one after another.
    pub(crate) fn batches_of(&self, acquired: &[AcquiredRecords]) -> Bytes {
        let holds_any = |offsets: &Range<Offset>| {
            let first = acquired.partition_point(|one| one.offsets.end <= offsets.start);
            acquired.get(first).is_some_and(|one| one.offsets.start < offsets.end)
        };
        let places = Vec::from_iter(self.batches.iter().filter(|(offsets, _)| holds_any(offsets)).map(|(_, at)| at));
        let runs = places.chunk_by(|one, next| one.end == next.start).map(|run| run[0].start..run[run.len() - 1].end);
        match &Vec::from_iter(runs.map(|run| self.bytes.slice(run)))[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        }
    }

    /// Shows `visit` the records until it returns true, and returns whether it did. It blocks.
    pub(crate) fn visit(&self, allowance: Allowance, mut visit: impl FnMut(Record<'_>) -> bool) -> io::Result<bool> {
        for (_, place) in &self.batches {
            if visit_records(self.batch_at(place)?, allowance, &mut visit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn batch_at(&self, place: &Range<usize>) -> io::Result<Batch<'_>> {
        Batch::parse(&self.bytes[place.clone()]).map_err(io::Error::other)
    }

    /// The offsets that compaction has left records at.
    fn offsets_of_records(&self, allowance: Allowance) -> io::Result<Vec<Range<Offset>>> {
        let mut all = Vec::new();
        for (offsets, place) in &self.batches {
            let batch = self.batch_at(place)?;
            if !batch.header().is_sparse() {
                all.push(offsets.clone());
                continue;
            }
            visit_records(batch, allowance, |Record { offset, .. }| {
                match all.last_mut() {
                    Some(Range { end, .. }) if *end == offset && offset > offsets.start => *end = offset + 1,
                    _ => all.push(offset..offset + 1),
                }
                false
            })?;
        }
        Ok(all)
    }
}
