//! A group's committed offsets.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use raftsman_coordinator::Response;
use raftsman_coordinator::groups::{
    CommitRequest, CommittedOffset, GroupError, Offsets, PartitionCommit, RequestingMember,
};
use raftsman_ids::Offset;

use super::transactions::verify_offsets;
use crate::caller::Call;
use crate::protocol::{FIRST_BATCHED_OFFSET_FETCH, FIRST_OFFSETS_BY_TOPIC_ID};
use crate::translate::{distinct, existing, flatten, group_code, known_epoch, millis, name_of, text, topic_name};

/// From this version, TxnOffsetCommit knows `TRANSACTION_ABORTABLE`.
const FIRST_COMMIT_WITH_ABORTABLE: i16 = 4;

/// A request's offsets, for the partitions that exist. A macro, since the two kinds of commit share no type.
macro_rules! partition_commits {
    ($image:expr, $request:expr) => {{
        let all = $request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |given| (topic, given)));
        Vec::from_iter(all.filter_map(|(topic, given)| {
            Some(PartitionCommit {
                partition: existing($image, &topic.name, given.partition_index)?,
                offset: Offset(given.committed_offset),
                leader_epoch: known_epoch(given.committed_leader_epoch),
                metadata: given.committed_metadata.as_deref().unwrap_or_default(),
            })
        }))
    }};
}

/// The code for each partition of a request in turn, where the coordinator was given only those that exist.
fn codes(outcomes: Result<Vec<Result<(), GroupError>>, i16>) -> impl FnMut(bool) -> i16 {
    let mut outcomes = outcomes.map(Vec::into_iter);
    move |exists| match &mut outcomes {
        _ if !exists => ResponseError::UnknownTopicOrPartition.code(),
        Ok(outcomes) => group_code(&outcomes.next().expect("there is an outcome for each partition given")),
        Err(code) => *code,
    }
}

pub(super) async fn commit(call: &Call<'_>, mut request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (view, is_by_id) = (call.cluster.view(), call.version >= FIRST_OFFSETS_BY_TOPIC_ID);
    if is_by_id {
        request.topics.iter_mut().for_each(|topic| topic.name = name_of(&view.image, topic.topic_id));
    }
    let commit = CommitRequest {
        requester: RequestingMember {
            group: &request.group_id,
            generation: request.generation_id_or_member_epoch,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        },
        retention: millis(request.retention_time_ms),
        partitions: partition_commits!(&view.image, request),
    };
    let mut next_code = codes(call.broker.groups.commit(&commit, None).await.map_err(|error| error.code()));
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            let code = match is_by_id && topic.name.is_empty() {
                true => ResponseError::UnknownTopicId.code(),
                false => next_code(existing(&view.image, &topic.name, given.partition_index).is_some()),
            };
            OffsetCommitResponsePartition::default().with_partition_index(given.partition_index).with_error_code(code)
        });
        let answer = OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        answer.with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) async fn commit_in_transaction(call: &Call<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let view = call.cluster.view();
    let commit = CommitRequest {
        requester: RequestingMember {
            group: &request.group_id,
            generation: request.generation_id_or_member_epoch,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        },
        retention: None,
        partitions: partition_commits!(&view.image, request),
    };
    let committed = async {
        let verification = verify_offsets(call, &view, &request).await?;
        call.broker.groups.commit(&commit, Some(verification)).await
    };
    let mut next_code = codes(committed.await.map_err(|error| match error {
        ResponseError::TransactionAbortable if call.version < FIRST_COMMIT_WITH_ABORTABLE => {
            ResponseError::InvalidTxnState.code()
        }
        error => error.code(),
    }));
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            let code = next_code(existing(&view.image, &topic.name, given.partition_index).is_some());
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(given.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) async fn delete(call: &Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (view, group) = (call.cluster.view(), &request.group_id);
    let mut partitions = Vec::new();
    for topic in &request.topics {
        partitions.extend(
            topic.partitions.iter().filter_map(|given| existing(&view.image, &topic.name, given.partition_index)),
        );
    }
    let outcomes = flatten(
        call.broker.groups.call(group, |shard, now| shard.handle_delete_offsets(now, group, &partitions)).await,
    );
    if let Err(code) = outcomes {
        return OffsetDeleteResponse::default().with_error_code(code);
    }
    let mut next_code = codes(outcomes);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|given| {
            let code = next_code(existing(&view.image, &topic.name, given.partition_index).is_some());
            OffsetDeleteResponsePartition::default().with_partition_index(given.partition_index).with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}

/// Partitions by topic. `None` asks for all that the group has committed.
type RequestedPartitions = Option<Vec<(TopicName, Vec<i32>)>>;

pub(super) async fn fetch(call: &Call<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version >= FIRST_BATCHED_OFFSET_FETCH {
        let mut response = OffsetFetchResponse::default();
        for group in distinct(request.groups, |group| group.group_id.clone()) {
            let member_id = group.member_id.as_deref().unwrap_or_default();
            let requester = RequestingMember {
                generation: group.member_epoch,
                member_id,
                ..RequestingMember::non_member(&group.group_id)
            };
            let found = if call.version >= FIRST_OFFSETS_BY_TOPIC_ID {
                fetch_group_by_id(call, &requester, group.topics, request.require_stable).await
            } else {
                fetch_group(call, &requester, group.topics.map(by_name), request.require_stable).await
            };
            response.groups.push(found.with_group_id(group.group_id));
        }
        return response;
    }
    let asked: RequestedPartitions =
        request.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
    let mut group =
        fetch_group(call, &RequestingMember::non_member(&request.group_id), asked.clone(), request.require_stable)
            .await;
    // Version 1 has no code for the whole, so each partition carries it.
    if call.version < 2 && group.error_code != 0 {
        group.topics = look_up(None, &BTreeSet::new(), asked);
    }
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|found| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(found.partition_index)
                .with_committed_offset(found.committed_offset)
                .with_committed_leader_epoch(found.committed_leader_epoch)
                .with_metadata(found.metadata)
                .with_error_code(if group.error_code == 0 { found.error_code } else { group.error_code })
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}

fn by_name(topics: Vec<OffsetFetchRequestTopics>) -> Vec<(TopicName, Vec<i32>)> {
    topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
}

/// Fetches for a request that gives topics by id. A group keeps its offsets by name, and drops those of a deleted topic.
async fn fetch_group_by_id(
    call: &Call<'_>,
    requester: &RequestingMember<'_>,
    mut asked: Option<Vec<OffsetFetchRequestTopics>>,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let (view, mut unknown) = (call.cluster.view(), Vec::new());
    if let Some(topics) = &mut asked {
        topics.iter_mut().for_each(|topic| topic.name = name_of(&view.image, topic.topic_id));
        unknown.extend(topics.extract_if(.., |topic| topic.name.is_empty()));
    }
    let mut group = fetch_group(call, requester, asked.map(by_name), require_stable).await;
    if group.error_code != 0 {
        return group;
    }
    group
        .topics
        .retain_mut(|found| view.image.topic_named(&found.name).map(|topic| found.topic_id = topic.id.0).is_some());
    let refusal = OffsetFetchResponsePartitions::default()
        .with_error_code(ResponseError::UnknownTopicId.code())
        .with_committed_offset(-1);
    group.topics.extend(unknown.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|index| refusal.clone().with_partition_index(*index));
        OffsetFetchResponseTopics::default().with_topic_id(topic.topic_id).with_partitions(partitions.collect())
    }));
    group
}

async fn fetch_group(
    call: &Call<'_>,
    requester: &RequestingMember<'_>,
    asked: RequestedPartitions,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let group = requester.group;
    let found = call.broker.groups.call(group, |shard, _| {
        let Response { value, wait_for_commit } = shard.offsets(group);
        let unstable = shard.pending(group).filter(|_| require_stable).map(|one| (&*one.topic, one.index)).collect();
        Response {
            value: shard.validate_offset_fetch(requester).map(|()| look_up(Some(value), &unstable, asked)),
            wait_for_commit,
        }
    });
    match flatten(found.await) {
        Ok(topics) => OffsetFetchResponseGroup::default().with_topics(topics),
        Err(code) => OffsetFetchResponseGroup::default().with_error_code(code),
    }
}

/// Looks up committed offsets. The client asks again for those that are `unstable`, until their transactions have
/// ended.
fn look_up(
    offsets: Option<&Offsets>,
    unstable: &BTreeSet<(&str, i32)>,
    asked: RequestedPartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let all = || {
        offsets
            .into_iter()
            .flat_map(Offsets::topics)
            .map(|(name, held)| (topic_name(name), held.keys().copied().collect()))
    };
    let describe = |index: i32, committed: Option<&CommittedOffset>| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(committed.map_or(-1, |committed| committed.offset.0))
            .with_committed_leader_epoch(
                committed.and_then(|committed| committed.leader_epoch).map_or(-1, |epoch| epoch.0),
            )
            .with_metadata(Some(text(committed.map_or("", |committed| &committed.metadata))))
    };
    let topics = asked.unwrap_or_else(|| all().collect()).into_iter().map(|(name, indexes)| {
        let partitions = distinct(indexes, |index| *index).into_iter().map(|index| {
            match unstable.contains(&(name.as_str(), index)) {
                true => describe(index, None).with_error_code(ResponseError::UnstableOffsetCommit.code()),
                false => describe(index, offsets.and_then(|held| held.get(&name, index))),
            }
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
    });
    topics.collect()
}
