//! A few records, cut to a size that a person can look at.

use std::sync::Arc;

use raftsman_peer::broker::{Clipped, ClippedRecord, PreviewRecords, RecordPreview, RecordQuery};
use raftsman_peer::{Failure, Handler};
use raftsman_records::Record;

use super::unavailable;
use crate::broker::Broker;
use crate::replica::Isolation;

/// How much of a key or a value is shown.
const MAX_FIELD_BYTES: usize = 2048;
/// How much of a header's name or value is shown.
const MAX_HEADER_BYTES: usize = 256;
const MAX_HEADERS: usize = 16;

impl Handler<PreviewRecords> for Broker {
    async fn handle(
        self: Arc<Self>,
        PreviewRecords(partition, sought): PreviewRecords,
    ) -> Result<RecordPreview, Failure> {
        let replica = self.cluster.view().replica(partition).map_err(unavailable)?.clone();
        let (log_start, log_end) = (
            replica.earliest(None).map_err(unavailable)?.offset,
            replica.latest(None, Isolation::ReadUncommitted).map_err(unavailable)?.offset,
        );
        let from = match sought {
            None => log_end - RecordPreview::RECORDS as i64,
            Some(RecordQuery::Offset(offset)) => offset,
            Some(RecordQuery::Time(time)) => replica
                .find_by_time(None, Some(time), Isolation::ReadUncommitted)
                .await
                .map_err(unavailable)?
                .map_or(log_end, |found| found.offset),
        };
        let from = from.min(log_end).max(log_start);
        let records = replica.find_records(from, RecordPreview::RECORDS, Isolation::ReadUncommitted, clip_record);
        Ok(RecordPreview { log_start, log_end, from, records: records.await.map_err(unavailable)? })
    }
}

fn clip_record(Record { offset, timestamp, key, value, headers }: Record<'_>) -> ClippedRecord {
    let clip = |limit: usize| {
        move |bytes: &[u8]| Clipped { head: bytes[..bytes.len().min(limit)].into(), length: bytes.len() }
    };
    let (field, header) = (clip(MAX_FIELD_BYTES), clip(MAX_HEADER_BYTES));
    ClippedRecord {
        offset,
        timestamp,
        key: key.map(field),
        value: value.map(field),
        header_count: headers.clone().count(),
        headers: headers.take(MAX_HEADERS).map(|(name, value)| (header(name), value.map(header))).collect(),
    }
}
