//! Searching a topic. The leaders scan their logs a little at a time, and this node keeps each partition's place.

mod page;

use std::collections::VecDeque;
use std::ops::Range;

use raftsman_host::task::in_background;
use raftsman_ids::{Offset, PartitionId};
use raftsman_peer::Failure;
use raftsman_peer::records::{LocateRecords, MatchLimit, RecordScan, Requester, ScanRecords};
use raftsman_records::Criteria;
use tokio::task::JoinSet;
use tonic::Status;

pub(crate) use self::page::{Order, PAGE_RECORDS, PageSearch};
use crate::admin::{Admin, Place};

/// How many of a search's partitions are being scanned at once.
const SCANS_AT_ONCE: usize = 8;
/// The longest client id that Kafka's protocol can carry.
const MAX_CLIENT_ID_BYTES: usize = i16::MAX as usize;

/// What is searched for, and by whom.
#[derive(Clone)]
pub(crate) struct Search {
    admin: Admin,
    requester: Requester,
    criteria: Criteria,
    reads_committed: bool,
    clip: Option<usize>,
}

pub(crate) struct SearchOptions<'a> {
    pub(crate) client_id: &'a str,
    pub(crate) reads_committed: bool,
    /// How many bytes of each field the leaders return, if not all.
    pub(crate) clip: Option<usize>,
}

/// The scans of one search, which run side by side. Dropping it cancels them.
pub(crate) struct Scans {
    search: Search,
    waiting: VecDeque<(PartitionId, Range<Offset>, MatchLimit)>,
    /// Each scan is a task, so that its reply leaves the connection between the nodes however slowly the caller reads.
    running: JoinSet<Scanned>,
    _place: Place,
}

pub(crate) struct Scanned {
    pub(crate) partition: PartitionId,
    /// The offsets that were asked for, of which the scan covers the first.
    pub(crate) offsets: Range<Offset>,
    pub(crate) outcome: Result<RecordScan, Failure>,
}

/// How far a search has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct SearchProgress {
    pub(crate) searched_offsets: i64,
    pub(crate) total_offsets: i64,
    pub(crate) bytes: usize,
}

impl Search {
    /// A search for the author of `admin`. It fails if the criteria are wrong.
    pub(crate) async fn new(admin: &Admin, criteria: Criteria, options: SearchOptions<'_>) -> Result<Self, Status> {
        let SearchOptions { client_id, reads_committed, clip } = options;
        if client_id.len() > MAX_CLIENT_ID_BYTES {
            return Err(Status::invalid_argument(format!("the client id is longer than {MAX_CLIENT_ID_BYTES} bytes")));
        }
        let requester = admin.requester(client_id)?;
        let (place, unchecked) = (admin.searches.take(&requester.user)?, criteria.clone());
        let check = in_background(move || {
            let _place = place;
            unchecked.compile().map(drop)
        });
        check.await?.map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self { admin: admin.clone(), requester, criteria, reads_committed, clip })
    }

    /// The offsets of each partition in which there may be matches, in the order of `partitions`.
    pub(crate) async fn locate(&self, partitions: Vec<PartitionId>) -> Vec<Result<Range<Offset>, Failure>> {
        let (since, reads_committed) = (self.criteria.since, self.reads_committed);
        let request = |partitions| LocateRecords { partitions, since, reads_committed };
        self.admin.call_leaders(&self.admin.controller.image(), partitions, |id| *id, request).await
    }

    pub(crate) fn begin(&self) -> Result<Scans, Status> {
        let place = self.admin.searches.take(&self.requester.user)?;
        Ok(Scans { search: self.clone(), waiting: VecDeque::new(), running: JoinSet::new(), _place: place })
    }
}

impl Scans {
    /// Queues a scan from the start of `offsets`, unless there are none.
    pub(crate) fn push(&mut self, partition: PartitionId, offsets: Range<Offset>, limit: MatchLimit) {
        if !offsets.is_empty() {
            self.waiting.push_back((partition, offsets, limit));
        }
    }

    /// Waits for any scan to end, or returns `None` if there is none.
    pub(crate) async fn next(&mut self) -> Option<Scanned> {
        while self.running.len() < SCANS_AT_ONCE
            && let Some((partition, offsets, limit)) = self.waiting.pop_front()
        {
            let Search { admin, requester, criteria, reads_committed, clip } = self.search.clone();
            let request = ScanRecords { requester, partition, offsets, criteria, reads_committed, limit, clip };
            self.running.spawn(scan(admin, request));
        }
        Some(self.running.join_next().await?.expect("a scan is cancelled only with its search"))
    }
}

async fn scan(admin: Admin, request: ScanRecords) -> Scanned {
    let outcome = admin.call_leader_patiently(request.partition, || request.clone()).await;
    if let Ok(RecordScan { throttle, .. }) = outcome
        && !throttle.is_zero()
    {
        tokio::time::sleep(throttle.min(RecordScan::MAX_PAUSE)).await;
    }
    Scanned { partition: request.partition, offsets: request.offsets, outcome }
}

impl SearchProgress {
    pub(crate) fn count(&mut self, offsets: &Range<Offset>, scan: &RecordScan) {
        self.searched_offsets += scan.next - offsets.start;
        self.bytes += scan.bytes;
    }
}

/// The offsets that are in both ranges.
pub(crate) fn overlap(one: Range<Offset>, other: Range<Offset>) -> Range<Offset> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}
