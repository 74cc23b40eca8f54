//! Calls that find, show and delete records. Each is for the partition's leader.

use raftsman_codec::{oneofs, structs};
use raftsman_ids::{Offset, PartitionId, Timestamp};

use crate::failure::Failure;

/// Looks a record up in each of these partitions. The results are in the same order.
pub struct FindRecords(pub Vec<(PartitionId, RecordQuery)>);

#[derive(Clone, Copy, Debug)]
pub enum RecordQuery {
    /// The first record with this timestamp or a later one.
    Time(Timestamp),
    /// The first record at this offset or after it. [`FindRecords`] passes over aborted ones.
    Offset(Offset),
}

/// A record's offset and timestamp, or `None` if no committed record fits the query.
pub type FoundRecord = Result<Option<(Offset, Timestamp)>, Failure>;

/// Reads up to [`RecordPreview::RECORDS`] committed records, from the one that the query finds, or else the last ones.
pub struct PreviewRecords(pub PartitionId, pub Option<RecordQuery>);

/// A few records, cut to a size that a person can look at.
#[derive(Debug)]
pub struct RecordPreview {
    pub log_start: Offset,
    pub log_end: Offset,
    /// Where the search for records began.
    pub from: Offset,
    pub records: Vec<ClippedRecord>,
}

#[derive(Debug)]
pub struct ClippedRecord {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Clipped>,
    pub value: Option<Clipped>,
    pub headers: Vec<(Clipped, Option<Clipped>)>,
    pub header_count: usize,
}

/// The first bytes of a key, a value or a header, and its whole length.
#[derive(Debug)]
pub struct Clipped {
    pub head: Vec<u8>,
    pub length: usize,
}

/// Moves the log start. The leader replies with the new one, once its ISR has stored it.
pub struct DeleteRecords {
    pub partition: PartitionId,
    /// `None` for the high watermark.
    pub before: Option<Offset>,
}

impl RecordPreview {
    pub const RECORDS: usize = 25;
}

structs! {
    FindRecords(queries);
    PreviewRecords(partition, from);
    RecordPreview { log_start, log_end, from, records };
    ClippedRecord { offset, timestamp, key, value, headers, header_count };
    Clipped { head, length };
    DeleteRecords { partition, before };
}

oneofs! {
    RecordQuery in record_query { Time(time), Offset(offset) }
}
