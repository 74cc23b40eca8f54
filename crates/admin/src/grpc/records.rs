//! `RecordService`.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_metadata::Topic;
use raftsman_peer::Failure;
use raftsman_peer::records::{Clipped, MatchLimit, MatchedRecord, Visibility};
use raftsman_records::Criteria;
use raftsman_rpc::admin::record_service_server::RecordService;
use raftsman_rpc::admin::{Record, RecordHeader, SearchRange, SearchRecordsRequest, SearchRecordsResponse};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, RetryDeadline};
use crate::grpc::Reply;
use crate::lookup::partition_of;
use crate::search::{Scanned, Scans, Search, SearchOptions, SearchProgress, overlap};
use crate::status::failed;

pub(crate) type SearchSteps = BoxStream<'static, Result<SearchRecordsResponse, Status>>;

/// A search that goes through each partition in order, and passes on every match.
struct FullSearch {
    scans: Scans,
    progress: SearchProgress,
    wanted: usize,
    /// Why a partition could not be searched. It is reported last, so that the others' matches are not lost.
    failure: Option<Failure>,
}

#[tonic::async_trait]
impl RecordService for Admin {
    type SearchRecordsStream = SearchSteps;

    async fn search_records(&self, request: Request<SearchRecordsRequest>) -> Reply<SearchSteps> {
        let request = request.into_inner();
        let ranges = requested_ranges(&*self.topic(&request.topic).await?, &request.partitions)?;
        let criteria = Criteria {
            key: request.key,
            headers: request.headers.into_iter().map(|header| (header.name, header.value)).collect(),
            pattern: request.pattern,
            since: request.since.map(Timestamp),
            until: request.until.map(Timestamp),
        };
        let options =
            SearchOptions { client_id: &request.client_id, reads_committed: !request.read_uncommitted, clip: None };
        let search = Search::new(self, criteria, options).await?;
        let wanted = usize::try_from(request.max_records).ok().filter(|max| *max > 0).unwrap_or(usize::MAX);

        let mut full =
            FullSearch { scans: search.begin()?, progress: SearchProgress::default(), wanted, failure: None };
        for (located, (id, requested)) in
            locate(&search, ranges.keys().copied().collect()).await.into_iter().zip(ranges)
        {
            match located.map(|offsets| overlap(offsets, requested)) {
                Ok(offsets) => {
                    full.progress.total_offsets += offsets.end - offsets.start;
                    full.scans.push(id, offsets, MatchLimit::First(wanted));
                }
                Err(failure) => full.failure = full.failure.or(Some(failure)),
            }
        }
        Ok(Response::new(stream::try_unfold(full, FullSearch::step).boxed()))
    }
}

impl FullSearch {
    async fn step(mut self) -> Result<Option<(SearchRecordsResponse, Self)>, Status> {
        while self.wanted > 0 {
            let Some(Scanned { partition, offsets, outcome }) = self.scans.next().await else {
                return self.failure.map_or(Ok(None), |failure| Err(failed(failure)));
            };
            let mut scan = match outcome {
                Ok(scan) => scan,
                Err(failure) => {
                    self.failure = self.failure.or(Some(failure));
                    continue;
                }
            };
            if let Some(unwanted) = scan.matches.get(self.wanted) {
                scan.next = unwanted.offset;
                scan.matches.truncate(self.wanted);
            }
            self.wanted -= scan.matches.len();
            self.progress.count(&offsets, &scan);
            self.scans.push(partition, scan.next..offsets.end, MatchLimit::First(self.wanted));
            let response = SearchRecordsResponse {
                partition: partition.index,
                records: scan.matches.into_iter().map(record).collect(),
                next_offset: scan.next.0,
                searched_offsets: self.progress.searched_offsets,
                total_offsets: self.progress.total_offsets,
                searched_bytes: self.progress.bytes as i64,
                throttle_time_ms: scan.throttle.as_millis() as i64,
            };
            return Ok(Some((response, self)));
        }
        Ok(None)
    }
}

fn requested_ranges(topic: &Topic, requested: &[SearchRange]) -> Result<BTreeMap<PartitionId, Range<Offset>>, Status> {
    if requested.is_empty() {
        return Ok(topic.partitions().map(|(id, _)| (id, Offset(0)..Offset(i64::MAX))).collect());
    }
    let mut ranges = BTreeMap::new();
    for &SearchRange { partition, start_offset, end_offset } in requested {
        let offsets = Offset(start_offset)..Offset(end_offset.unwrap_or(i64::MAX));
        if offsets.start.min(offsets.end) < Offset(0) {
            return Err(Status::invalid_argument(format!("an offset of partition {partition} is negative")));
        } else if ranges.insert(partition_of(topic, partition)?.0, offsets).is_some() {
            return Err(Status::invalid_argument(format!("partition {partition} is given twice")));
        }
    }
    Ok(ranges)
}

/// Finds each partition's offsets, and waits out a failover.
async fn locate(search: &Search, partitions: Vec<PartitionId>) -> Vec<Result<Range<Offset>, Failure>> {
    let retry = RetryDeadline::new();
    loop {
        let located = search.locate(partitions.clone()).await;
        if !located.iter().any(|one| matches!(one, Err(Failure::Unavailable(_)))) || !retry.pause().await {
            return located;
        }
    }
}

fn record(matched: MatchedRecord) -> Record {
    let whole = |field: Clipped| Vec::from(field.head);
    let header =
        |(name, value): (Clipped, Option<Clipped>)| RecordHeader { name: whole(name), value: value.map(whole) };
    Record {
        offset: matched.offset.0,
        timestamp: matched.timestamp.0,
        has_log_append_time: matched.has_log_append_time,
        leader_epoch: matched.leader_epoch.0,
        key: matched.key.map(whole),
        value: matched.value.map(whole),
        headers: matched.headers.into_iter().map(header).collect(),
        is_aborted: matched.visibility == Visibility::Aborted,
    }
}
