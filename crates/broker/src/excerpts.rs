//! A few records, cut to a size that a person can look at.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_controller::Question;
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_log::AbortedIndex;
use raftsman_records::Record;
use serde::{Deserialize, Serialize};

use crate::blocking;
use crate::node::Node;
use crate::questions::{Failure, Sought};
use crate::replica::Isolation;

/// Of a key or a value.
const MAX_FIELD_BYTES: usize = 2048;
/// Of a header's name or value.
const MAX_HEADER_BYTES: usize = 256;
const MAX_HEADERS: usize = 16;

/// For the partition's leader: up to [`Excerpt::RECORDS`] committed records, from the one that is sought. With `None`,
/// those of the last offsets.
#[derive(Serialize, Deserialize)]
pub struct ReadExcerpt(pub PartitionId, pub Option<Sought>);

impl Question for ReadExcerpt {
    const NAME: &str = "ReadExcerpt";
    const TIMEOUT: Duration = Duration::from_secs(10);
    type Answer = Result<Excerpt, Failure>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub log_start: Offset,
    pub log_end: Offset,
    /// Where the search for records began.
    pub from: Offset,
    pub records: Vec<ClippedRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClippedRecord {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Clipped>,
    pub value: Option<Clipped>,
    pub headers: Vec<(Clipped, Option<Clipped>)>,
    pub header_count: usize,
}

/// The beginning of some bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Clipped {
    #[serde(with = "serde_bytes")]
    pub head: Vec<u8>,
    pub length: usize,
}

impl Excerpt {
    pub const RECORDS: usize = 25;
}

pub(crate) async fn read(node: Arc<Node>, ReadExcerpt(partition, sought): ReadExcerpt) -> Result<Excerpt, Failure> {
    let replica = node.view().replica(partition)?.clone();
    let (log_start, log_end) =
        (replica.earliest(None)?.offset, replica.latest(None, Isolation::ReadUncommitted)?.offset);
    let from = match sought {
        None => log_end - Excerpt::RECORDS as i64,
        Some(Sought::Offset(offset)) => offset,
        Some(Sought::Time(time)) => replica
            .find_by_time(None, Some(time), Isolation::ReadUncommitted)
            .await?
            .map_or(log_end, |found| found.offset),
    };
    let from = from.min(log_end).max(log_start);
    let records = blocking(move || {
        let mut records = Vec::new();
        let search = replica.find_record(from, log_end, &AbortedIndex::default(), |record| {
            records.push(clip_record(record));
            (records.len() == Excerpt::RECORDS).then_some(())
        });
        search.map(|_| records)
    });
    Ok(Excerpt { log_start, log_end, from, records: records.await.map_err(|_| ResponseError::KafkaStorageError)? })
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
