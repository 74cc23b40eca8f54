//! Reading single records, on the disk or in the bucket, for the console and for lag health.

use std::io;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_bucket::CachedBlock;
use raftsman_ids::Offset;
use raftsman_records::{Allowance, Batch, Batches, Header, Malformed, Record};

use super::{Isolation, Replica};

impl Replica {
    /// What `show` makes of the first `count` committed records from `from` on. Control records are left out, and under
    /// `ReadCommitted` the aborted ones too.
    pub(crate) async fn find_records<T: Send + 'static>(
        self: &Arc<Self>,
        mut from: Offset,
        count: usize,
        isolation: Isolation,
        show: fn(Record<'_>) -> T,
    ) -> Result<Vec<T>, ResponseError> {
        let (until, mut found) = (self.latest(None, Isolation::ReadUncommitted)?.offset, Vec::new());
        let skips_aborted = isolation == Isolation::ReadCommitted;
        while found.len() < count {
            let (reader, aborted) = {
                let state = self.state.lock();
                from = from.max(state.log_start());
                (self.remote_reader(&state).filter(|reader| from < reader.offsets.end), state.log.aborted())
            };
            let (wanted, replica) = (RecordSearch { from, count: count - found.len(), show }, self.clone());
            let Some(reader) = reader else {
                let aborted = aborted.filter(|_| skips_aborted).unwrap_or_default();
                let local = self.services.decompression.read(move |allowance| {
                    let mut found = Vec::new();
                    let mut take = |batch: Batch<'_>| {
                        wanted.take(batch, allowance, &mut found).map(|is_full| is_full.then_some(()))
                    };
                    let visit =
                        |batch: Batch<'_>| (!aborted.covers(batch.header())).then(|| take(batch).transpose())?;
                    replica.scan(from, until, 1, visit)?.transpose().map(|_| found)
                });
                found.extend(local.await.map_err(|_| ResponseError::KafkaStorageError)?);
                break;
            };
            let Some(CachedBlock { block, index, bytes, .. }) = reader.find_block(from, None).await? else {
                from = reader.offsets.end;
                continue;
            };
            let remote = self.services.decompression.read(move |allowance| {
                let is_aborted = |header: &Header| {
                    let producer = header.producer().filter(|_| skips_aborted && header.is_transactional());
                    let aborted = || index.aborted_in(header.base_offset()..header.end_offset());
                    producer.is_some_and(|producer| aborted().iter().any(|one| one.producer == producer.id))
                };
                let mut found = Vec::new();
                for batch in Batches::new(&bytes).flatten().filter(|batch| batch.header().end_offset() > from) {
                    if !is_aborted(batch.header()) && wanted.take(batch, allowance, &mut found)? {
                        break;
                    }
                }
                io::Result::Ok(found)
            });
            found.extend(remote.await.map_err(|_| ResponseError::KafkaStorageError)?);
            from = block.end;
        }
        Ok(found)
    }
}

/// The records that a search has yet to find.
struct RecordSearch<T> {
    from: Offset,
    count: usize,
    show: fn(Record<'_>) -> T,
}

impl<T> RecordSearch<T> {
    /// Adds a batch's records to `found`, and returns whether those are enough.
    fn take(&self, batch: Batch<'_>, allowance: Allowance, found: &mut Vec<T>) -> io::Result<bool> {
        if batch.header().is_control() {
            return Ok(false);
        }
        visit_records(batch, allowance, |record| {
            found.extend((record.offset >= self.from).then(|| (self.show)(record)));
            found.len() == self.count
        })
    }
}

/// Shows `visit` a batch's records until it returns true, and returns whether it did.
pub(super) fn visit_records(
    batch: Batch<'_>,
    allowance: Allowance,
    mut visit: impl FnMut(Record<'_>) -> bool,
) -> io::Result<bool> {
    let mut records = batch.records_within(allowance);
    loop {
        match records.next_record() {
            Ok(Some(record)) => {
                if visit(record) {
                    return Ok(true);
                }
            }
            Err(error @ Malformed::OverAllowance) => return Err(io::Error::other(error)),
            Ok(None) | Err(_) => return Ok(false),
        }
    }
}
