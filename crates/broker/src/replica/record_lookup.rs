//! Finding the record at an offset, on the disk or in the bucket, for lag health.

use std::io;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use raftsman_bucket::CachedBlock;
use raftsman_ids::{Offset, Timestamp};
use raftsman_records::{Allowance, Batch, Batches, Header, Malformed, Record};

use super::{Isolation, Replica};

impl Replica {
    /// The first committed record from `from` on that is neither a control record nor aborted.
    pub(crate) async fn find_by_offset(
        self: &Arc<Self>,
        mut from: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
        let until = self.latest(None, Isolation::ReadUncommitted)?.offset;
        loop {
            let (reader, aborted) = {
                let state = self.state.lock();
                from = from.max(state.log_start());
                (self.remote_reader(&state).filter(|reader| from < reader.offsets.end), state.log.aborted())
            };
            let Some(reader) = reader else {
                let (replica, aborted) = (self.clone(), aborted.unwrap_or_default());
                let local = self.services.decompression.read(move |allowance| {
                    let visit = |batch: Batch<'_>| {
                        (!aborted.covers(batch.header())).then(|| first_record(batch, from, allowance).transpose())?
                    };
                    replica.scan(from, until, 1, visit)?.transpose()
                });
                return local.await.map_err(|_| ResponseError::KafkaStorageError);
            };
            let Some(CachedBlock { block, index, bytes, .. }) = reader.find_block(from, None).await? else {
                from = reader.offsets.end;
                continue;
            };
            let remote = self.services.decompression.read(move |allowance| {
                let is_aborted = |header: &Header| {
                    let producer = header.producer().filter(|_| header.is_transactional());
                    let aborted = || index.aborted_in(header.base_offset()..header.end_offset());
                    producer.is_some_and(|producer| aborted().iter().any(|one| one.producer == producer.id))
                };
                let batches = Batches::new(&bytes).flatten();
                let mut batches =
                    batches.filter(|batch| batch.header().end_offset() > from && !is_aborted(batch.header()));
                batches.find_map(|batch| first_record(batch, from, allowance).transpose()).transpose()
            });
            match remote.await.map_err(|_| ResponseError::KafkaStorageError)? {
                None => from = block.end,
                found => return Ok(found),
            }
        }
    }
}

fn first_record(batch: Batch<'_>, from: Offset, allowance: Allowance) -> io::Result<Option<(Offset, Timestamp)>> {
    let mut found = None;
    if !batch.header().is_control() {
        visit_records(batch, allowance, |Record { offset, timestamp, .. }| {
            found = (offset >= from).then_some((offset, timestamp));
            found.is_some()
        })?;
    }
    Ok(found)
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
