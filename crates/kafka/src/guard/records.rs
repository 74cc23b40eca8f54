//! Writing, reading and trimming partitions. Produce and Fetch have paths of their own, which ask here.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;
use raftsman_broker::{LocalTopic, View};
use raftsman_ids::TopicId;
use raftsman_metadata::acl::AclOperation::{self, Delete, Describe, Read, Write};
use raftsman_security::Resource::{self, Topic, TransactionalId};

use super::{Gate, Guarded, Screening, TOPIC_DENIED, adding, denial, is_unrestricted};
use crate::caller::Caller;

pub(crate) fn topic_to_write<'a>(caller: &Caller, view: &'a View, name: &str) -> Result<&'a LocalTopic, ResponseError> {
    check(caller, view, Write, Topic(name))?;
    Ok(view.topic_named(name)?)
}

pub(crate) fn topic_to_write_by_id<'a>(
    caller: &Caller,
    view: &'a View,
    id: TopicId,
) -> Result<&'a LocalTopic, ResponseError> {
    let topic = view.topic(id)?;
    check(caller, view, Write, Topic(&topic.topic.name))?;
    Ok(topic)
}

pub(crate) fn may_transact(caller: &Caller, view: &View, id: &str) -> bool {
    check(caller, view, Write, TransactionalId(id)).is_ok()
}

/// Checks the right to read a topic. It is asked before every read, so that a session ends no later than its right. The
/// name is empty if the topic goes by its id.
pub(crate) fn check_fetch(caller: &Caller, name: &str, id: TopicId) -> Result<(), ResponseError> {
    if is_unrestricted(caller) {
        return Ok(());
    }
    let view = caller.cluster.peek_view();
    check(caller, &view, Read, Topic(if name.is_empty() { &view.topic(id)?.topic.name } else { name }))
}

fn check(caller: &Caller, view: &View, operation: AclOperation, resource: Resource<'_>) -> Result<(), ResponseError> {
    let access = caller.authorizer.access(view.image.acls(), &caller.identity);
    access.check(operation, resource).map_err(|_| denial(resource))
}

impl Guarded for ListOffsetsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ListOffsetsResponse> {
        let refusals = gate.withhold(&mut self.topics, Describe, |topic| Topic(&topic.name)).into_iter().map(|topic| {
            let refusal = ListOffsetsPartitionResponse::default().with_error_code(TOPIC_DENIED.code());
            let partitions =
                topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        adding(|response| &mut response.topics, refusals)
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<OffsetForLeaderEpochResponse> {
        let refusals =
            gate.withhold(&mut self.topics, Describe, |topic| Topic(&topic.topic)).into_iter().map(|topic| {
                let refusal = EpochEndOffset::default().with_error_code(TOPIC_DENIED.code());
                let partitions = topic.partitions.iter().map(|one| refusal.clone().with_partition(one.partition));
                OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions.collect())
            });
        adding(|response| &mut response.topics, refusals)
    }
}

impl Guarded for DeleteRecordsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DeleteRecordsResponse> {
        let refusals = gate.withhold(&mut self.topics, Delete, |topic| Topic(&topic.name)).into_iter().map(|topic| {
            let refusal =
                DeleteRecordsPartitionResult::default().with_error_code(TOPIC_DENIED.code()).with_low_watermark(-1);
            let partitions =
                topic.partitions.iter().map(|one| refusal.clone().with_partition_index(one.partition_index));
            DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        adding(|response| &mut response.topics, refusals)
    }
}
