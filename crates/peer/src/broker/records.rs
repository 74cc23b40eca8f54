//! Calls that look up and delete records. Each is for the partition's leader.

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

/// Moves the log start. The leader replies with the new one, once its ISR has stored it.
pub struct DeleteRecords {
    pub partition: PartitionId,
    /// `None` for the high watermark.
    pub before: Option<Offset>,
}

structs! {
    FindRecords(queries);
    DeleteRecords { partition, before };
}

oneofs! {
    RecordQuery in record_query { Time(time), Offset(offset) }
}
