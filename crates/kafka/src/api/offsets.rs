//! A partition's offsets: looking them up, and moving its start.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use raftsman_broker::{Isolation, TimestampAndOffset, View};
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_peer::broker::ClientKey;

use crate::caller::Call;
use crate::translate::{code, known_epoch, millis, repeats};

const FIRST_LIST_WITH_EPOCH: i16 = 4;
const FIRST_LIST_WITH_NOT_AVAILABLE: i16 = 5;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

const LOOKUPS_AT_ONCE: usize = 16;

pub(super) async fn list_offsets(call: &Call<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (view, isolation) = (&call.cluster.view(), Isolation::of_level(request.isolation_level));
    let mut lookups = Vec::new();
    for topic in &request.topics {
        let check_once = repeats(&topic.partitions, |asked| asked.partition_index);
        lookups.extend(topic.partitions.iter().map(|asked| (&topic.name, asked, check_once(asked).is_ok())));
    }
    let answers = side_by_side(lookups.len(), async |place| {
        let (topic, asked, is_named_once) = lookups[place];
        let outcome = match is_named_once {
            true => look_up(view, topic, asked, call, isolation).await,
            false => Err(ResponseError::InvalidRequest),
        };
        offset_response(call, asked, outcome)
    });
    let mut answers = answers.await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = answers.by_ref().take(topic.partitions.len()).collect();
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// Runs a request's lookups a few at a time, since each may wait for the bucket.
fn side_by_side<F: Future>(count: usize, look_up: impl Fn(usize) -> F) -> impl Future<Output = Vec<F::Output>> {
    stream::iter(0..count).map(look_up).buffered(LOOKUPS_AT_ONCE).collect()
}

fn offset_response(
    call: &Call<'_>,
    asked: &ListOffsetsPartition,
    outcome: Result<Option<TimestampAndOffset>, ResponseError>,
) -> ListOffsetsPartitionResponse {
    let outcome = outcome.map_err(|error| match error {
        ResponseError::OffsetNotAvailable if call.version < FIRST_LIST_WITH_NOT_AVAILABLE => {
            ResponseError::LeaderNotAvailable
        }
        error => error,
    });
    let answer = ListOffsetsPartitionResponse::default()
        .with_partition_index(asked.partition_index)
        .with_error_code(code(&outcome));
    match outcome {
        Ok(Some(TimestampAndOffset { offset, timestamp, epoch })) => answer
            .with_offset(offset.0)
            .with_timestamp(timestamp.0)
            .with_leader_epoch(if call.version < FIRST_LIST_WITH_EPOCH { -1 } else { epoch.0 }),
        _ => answer,
    }
}

async fn look_up(
    view: &View,
    topic: &str,
    asked: &ListOffsetsPartition,
    call: &Call<'_>,
    isolation: Isolation,
) -> Result<Option<TimestampAndOffset>, ResponseError> {
    let (replica, epoch) = (view.replica_named(topic, asked.partition_index)?, known_epoch(asked.current_leader_epoch));
    match (asked.timestamp, call.version) {
        (LATEST, _) => {
            let latest = replica.latest(epoch, isolation)?;
            replica.note_latest_offset_client(ClientKey::new(&call.client_id, &call.client_host()), latest.offset);
            Ok(Some(latest))
        }
        (EARLIEST, _) => replica.earliest(epoch).map(Some),
        (EARLIEST_LOCAL, 8..) => replica.earliest_local(epoch).map(Some),
        (LATEST_TIERED, 9..) => replica.latest_tiered(epoch),
        (EARLIEST_PENDING_UPLOAD, 11..) => {
            let pending = replica.earliest_pending_upload(epoch)?;
            Ok(view.topic_named(topic)?.settings.is_tiered.then_some(pending))
        }
        (MAX_TIMESTAMP, 7..) => replica.find_by_time(epoch, None, isolation).await,
        (time @ 0.., _) => replica.find_by_time(epoch, Some(Timestamp(time)), isolation).await,
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

pub(super) async fn offset_for_leader_epoch(
    call: &Call<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let view = &call.cluster.view();
    let asked = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |asked| (&topic.topic, asked)));
    let lookups = Vec::from_iter(asked);
    let answers = side_by_side(lookups.len(), async |place| {
        let (topic, asked) = lookups[place];
        let (known, epoch) = (known_epoch(asked.current_leader_epoch), LeaderEpoch(asked.leader_epoch));
        let outcome = async { view.replica_named(topic, asked.partition)?.end_of_epoch(known, epoch).await }.await;
        let answer = EpochEndOffset::default().with_partition(asked.partition).with_error_code(code(&outcome));
        match outcome {
            Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
            _ => answer,
        }
    });
    let mut answers = answers.await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = answers.by_ref().take(topic.partitions.len()).collect();
        OffsetForLeaderTopicResult::default().with_partitions(partitions).with_topic(topic.topic.clone())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

pub(super) async fn delete_records(call: &Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (view, timeout) = (&call.cluster.view(), millis(request.timeout_ms).unwrap_or_default());
    let topics = request.topics.iter().map(|topic| async move {
        let partitions = topic.partitions.iter().map(|asked| async move {
            let deletion = async {
                if view.topic_named(&topic.name)?.topic.is_internal() {
                    return Err(ResponseError::InvalidTopicException);
                }
                let before = (asked.offset != LATEST).then_some(Offset(asked.offset));
                view.replica_named(&topic.name, asked.partition_index)?.delete_records(before, timeout).await
            };
            let outcome = deletion.await;
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code(&outcome)).with_low_watermark(outcome.map_or(-1, |start| start.0))
        });
        DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(join_all(partitions).await)
    });
    DeleteRecordsResponse::default().with_topics(join_all(topics).await)
}
