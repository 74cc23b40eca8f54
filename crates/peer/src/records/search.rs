//! The calls of a search.
//!
//! A search is a series of short scans, and the leader keeps nothing between them. So it follows a failover, and ends when
//! its caller stops asking.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use raftsman_codec::{enums, oneofs, structs};
use raftsman_ids::{LeaderEpoch, Offset, PartitionId, Timestamp};
use raftsman_records::Criteria;

use super::Requester;

/// Asks which offsets of each partition a consumer could read. The results are in the same order.
pub struct LocateRecords {
    pub partitions: Vec<PartitionId>,
    /// Leaves out the offsets before the first record of this time or later.
    pub since: Option<Timestamp>,
    pub reads_committed: bool,
}

/// Looks for matches among the first few megabytes of `offsets`.
#[derive(Clone)]
pub struct ScanRecords {
    pub requester: Requester,
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub criteria: Criteria,
    pub reads_committed: bool,
    pub limit: MatchLimit,
    /// How many bytes to return of a match's key, of its value, and of its headers together. `None` is all of them.
    pub clip: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum MatchLimit {
    /// The scan stops once it has this many.
    First(usize),
    /// The scan goes on, and keeps only the latest.
    Last(usize),
}

#[derive(Debug, Default)]
pub struct RecordScan {
    pub matches: Vec<MatchedRecord>,
    /// The first offset that has not been scanned.
    pub next: Offset,
    /// How much of the log was scanned.
    pub bytes: usize,
    /// How long the requester is over a quota, if that is why nothing was scanned.
    pub throttle: Duration,
}

impl RecordScan {
    /// The longest that a throttled search waits before it asks again, so that it soon notices a quota that was raised.
    pub const MAX_PAUSE: Duration = Duration::from_secs(1);
}

#[derive(Debug)]
pub struct MatchedRecord {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub has_log_append_time: bool,
    pub leader_epoch: LeaderEpoch,
    pub visibility: Visibility,
    pub key: Option<Clipped>,
    pub value: Option<Clipped>,
    pub headers: Vec<(Clipped, Option<Clipped>)>,
    /// The number of headers before any were left out.
    pub header_count: usize,
}

/// Whether a consumer with `read_committed` sees a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Committed,
    Aborted,
    /// The record is at the last stable offset or beyond, so an open transaction holds it back.
    Unstable,
}

/// The first bytes of a key, a value or a header, and its whole length.
#[derive(Debug)]
pub struct Clipped {
    pub head: Bytes,
    pub length: usize,
}

structs! {
    LocateRecords { partitions, since, reads_committed };
    ScanRecords { requester, partition, offsets, criteria, reads_committed, limit, clip };
    RecordScan { matches, next, bytes, throttle };
    MatchedRecord {
        offset, timestamp, has_log_append_time, leader_epoch, visibility, key, value, headers, header_count
    };
    Clipped { head, length };
}

oneofs! {
    MatchLimit in match_limit { First(count), Last(count) }
}

enums! {
    Visibility { Committed, Aborted, Unstable }
}
