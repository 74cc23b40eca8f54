//! Reading for a share group. Its leader hands out single offsets, so it has to know which of them have records.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_coordinator::shares::{AcquiredRecords, LogRead};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::{Allowance, Batch, Batches, Record};
use raftsman_replication::LogPosition;

use super::record_search::visit_records;
use super::{Isolation, PartitionFetch, ReadResult, Records, Replica};

/// Batches that have been read into memory and checked.
pub(crate) struct ShareRead {
    pub(crate) found: LogRead,
    /// The batches that have records to deliver, each with its offsets.
    batches: Vec<(Range<Offset>, Bytes)>,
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
    /// Loads the records of a read, if it has any. Damage is an error here, since members that could not read a batch would
    /// use up its deliveries.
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
        let mut read = ShareRead { found: LogRead { offsets: from..from, records: Vec::new() }, batches: Vec::new() };
        let mut has_sparse = false;
        for batch in Batches::new(&bytes) {
            let batch = batch.and_then(Batch::checked).map_err(io::Error::other)?;
            let (header, reached) = (batch.header(), read.found.offsets.end);
            let offsets = header.base_offset()..header.end_offset();
            // No checksum covers the offset, and one that has rotted would make a gap of the records before it.
            let overlaps = reached > from && offsets.start < reached;
            if overlaps || offsets.end <= reached || offsets.end > reading.high_watermark {
                return Err(io::Error::other("a batch is out of place"));
            }
            read.found.offsets.end = offsets.end;
            let is_hidden = wanted.isolation == Isolation::ReadCommitted && reading.is_aborted(header);
            if !(is_hidden || header.is_control() || header.record_count() == 0) {
                has_sparse |= header.is_sparse();
                read.batches.push((offsets, bytes.slice_ref(batch.as_bytes())));
            }
        }
        read.found.records = if has_sparse {
            let batches = read.batches.clone();
            self.services.decompression.read(move |allowance| offsets_of_records(&batches, allowance)).await?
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
        self.batches.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// The batches that hold any of the acquired records, one after another.
    pub(crate) fn batches_of(&self, acquired: &[AcquiredRecords]) -> Bytes {
        let holds_any = |offsets: &Range<Offset>| {
            let first = acquired.partition_point(|one| one.offsets.end <= offsets.start);
            acquired.get(first).is_some_and(|one| one.offsets.start < offsets.end)
        };
        match &Vec::from_iter(self.batches.iter().filter(|(offsets, _)| holds_any(offsets)))[..] {
            [(_, only)] => only.clone(),
            several => Vec::from_iter(several.iter().map(|(_, bytes)| &bytes[..])).concat().into(),
        }
    }

    /// Shows `visit` the records until it returns true, and returns whether it did. It blocks.
    pub(crate) fn visit(&self, allowance: Allowance, mut visit: impl FnMut(Record<'_>) -> bool) -> io::Result<bool> {
        for (_, bytes) in &self.batches {
            if visit_records(Batch::parse(bytes).map_err(io::Error::other)?, allowance, &mut visit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The offsets that compaction has left records at.
fn offsets_of_records(batches: &[(Range<Offset>, Bytes)], allowance: Allowance) -> io::Result<Vec<Range<Offset>>> {
    let mut all = Vec::new();
    for (offsets, bytes) in batches {
        let batch = Batch::parse(bytes).map_err(io::Error::other)?;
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
