//! Metadata and DescribeTopicPartitions: where the partitions are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, MetadataRequest, MetadataResponse,
};
use raftsman_decisions::{Cause, CreateTopic, Layout};
use raftsman_host::time;
use raftsman_ids::{NodeId, TopicId, TopicName};
use raftsman_metadata::settings::{DEFAULT_REPLICATION_FACTOR, Layers, NUM_PARTITIONS};
use raftsman_metadata::{Image, Partition, Topic};

use crate::caller::Call;
use crate::protocol::MAX_PARTITIONS_IN_PAGE;
use crate::translate::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, broker_id, broker_ids, distinct, error_for, operations, text, topic_name,
};
use crate::workarounds::{self, DyingBrokers};

/// From this version, Metadata may ask for a topic by its id, and an answer may lack a name.
const FIRST_VERSION_WITH_IDS: i16 = 12;
/// How long Metadata waits for topics that it creates. It must stay quick without a quorum.
const AUTO_CREATE_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn metadata(call: &Call<'_>, request: MetadataRequest) -> MetadataResponse {
    workarounds::apply_stored_changes(&call.cluster).await;
    // In version 0 an empty list stands for all.
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let may_create = request.allow_auto_topic_creation && call.settings.auto_create_topics;
    let deadline = time::now() + AUTO_CREATE_WAIT;
    let mut found = Vec::new();
    for asked in
        asked.clone().map(|asked| distinct(asked, |topic| (topic.name.clone(), topic.topic_id))).unwrap_or_default()
    {
        found.push((find(call, &asked, may_create, deadline).await, asked));
    }

    // In a large change the replicas lag the image, and a leader that is not ready yet is better than a dead one.
    let (view, image) = (call.cluster.view(), &call.cluster.controller.image());
    let topic_operations = operations(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    let dying = DyingBrokers::find(&call.cluster, image);
    let describe = |topic: &Topic| {
        let latest = image.topic(topic.id).filter(|latest| latest.partitions.len() == topic.partitions.len());
        describe(call, image, &dying, latest.map_or(topic, |latest| latest))
            .with_topic_authorized_operations(topic_operations)
    };
    let describe_asked = |(found, asked): (Result<Arc<Topic>, ResponseError>, MetadataRequestTopic)| match found {
        Ok(topic) => describe(&topic),
        Err(error) => {
            let name = asked.name.or_else(|| (call.version < FIRST_VERSION_WITH_IDS).then(Default::default));
            MetadataResponseTopic::default().with_error_code(error.code()).with_name(name).with_topic_id(asked.topic_id)
        }
    };
    let brokers = view.advertised.listed(image, time::now()).filter_map(|node| {
        let address = call.address_of(node)?;
        let broker = MetadataResponseBroker::default()
            .with_node_id(BrokerId(node.id.0))
            .with_rack(node.rack.as_deref().map(text));
        Some(broker.with_host(text(&address.host)).with_port(address.port.into()))
    });
    MetadataResponse::default()
        .with_cluster_id(Some(text(&call.cluster.cluster_id)))
        .with_controller_id(contact_for_admin(call, image))
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
        .with_brokers(brokers.collect())
        .with_topics(match asked {
            Some(_) => found.into_iter().map(describe_asked).collect(),
            None => view.image.topics().map(|topic| describe(topic)).collect(),
        })
}

/// The broker to name as the controller. Any broker passes admin requests on, so the best is the one that the client
/// has already reached.
pub(super) fn contact_for_admin(call: &Call<'_>, image: &Image) -> BrokerId {
    let active = image.brokers().filter(|node| node.is_active());
    broker_id(active.min_by_key(|node| node.id != call.cluster.id).map(|node| node.id))
}

async fn find(
    call: &Call<'_>,
    asked: &MetadataRequestTopic,
    may_create: bool,
    deadline: Instant,
) -> Result<Arc<Topic>, ResponseError> {
    if call.version < FIRST_VERSION_WITH_IDS && (asked.name.is_none() || !asked.topic_id.is_nil()) {
        return Err(ResponseError::InvalidRequest);
    }
    let Some(name) = asked.name.as_ref().filter(|name| asked.topic_id.is_nil() || !name.is_empty()) else {
        return Ok(call.cluster.view().topic(TopicId(asked.topic_id))?.topic.clone());
    };
    let look_up = || Ok(call.cluster.view().topic_named(name)?.topic.clone());
    name.parse::<TopicName>().map_err(|_| ResponseError::InvalidTopicException)?;
    if look_up().is_ok() || !may_create {
        return look_up();
    }
    if time::now() >= deadline || call.quotas.refuses_mutations() {
        return Err(ResponseError::LeaderNotAvailable);
    }
    let outcome = call.cluster.submit_until(deadline, Some(call.author()), auto_creation(call, name)).await;
    outcome.iter().flatten().for_each(|created| call.quotas.pay_for_mutations(created.partitions));
    match outcome {
        Some(Err(refusal)) if refusal.cause != Cause::TopicExists => Err(error_for(refusal.cause)),
        _ => look_up().map_err(|_: ResponseError| ResponseError::LeaderNotAvailable),
    }
}

/// The creation of a topic that Metadata asked for. As in Kafka, this broker's own defaults hold if it was given any,
/// and the controller's if not.
fn auto_creation(call: &Call<'_>, name: &str) -> CreateTopic {
    let own = Layers::new(call.cluster.controller.settings());
    let given = |setting| own.is_set(setting).then(|| own.number(setting) as i32);
    let layout =
        Layout::Counts { partitions: given(NUM_PARTITIONS), replication_factor: given(DEFAULT_REPLICATION_FACTOR) };
    CreateTopic { layout, ..CreateTopic::named(name) }
}

fn describe(call: &Call<'_>, image: &Image, dying: &DyingBrokers, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions().map(|(id, partition)| {
        let leader = reachable_leader(call, image, partition).filter(|_| !dying.is_failing_over(partition));
        MetadataResponsePartition::default()
            .with_error_code(if leader.is_some() { 0 } else { ResponseError::LeaderNotAvailable.code() })
            .with_partition_index(id.index)
            .with_leader_id(broker_id(leader))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_offline_replicas(offline_replicas(image, partition))
    });
    let described = MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal());
    match topic.restoring_from {
        // Clients wait for it as for a topic that is being created, and no group is assigned its partitions meanwhile.
        Some(_) => described.with_error_code(ResponseError::LeaderNotAvailable.code()),
        None => described.with_partitions(partitions.collect()),
    }
}

fn reachable_leader(call: &Call<'_>, image: &Image, partition: &Partition) -> Option<NodeId> {
    partition.leader.filter(|leader| image.node(*leader).is_some_and(|leader| call.address_of(leader).is_some()))
}

fn offline_replicas(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    broker_ids(
        partition
            .replicas
            .iter()
            .filter(|node| image.active_epoch(**node).is_none() || partition.failed.contains(node)),
    )
}

pub(super) async fn describe_topic_partitions(
    call: &Call<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let view = call.cluster.view();
    let (image, cursor) = (&view.image, request.cursor.unwrap_or_default());
    let mut names: Vec<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let all = image.topics_from(&cursor.topic_name).map(|topic| &*topic.name).take_while(|_| request.topics.is_empty());
    let mut room = request.response_partition_limit.clamp(1, MAX_PARTITIONS_IN_PAGE) as usize;
    let mut response = DescribeTopicPartitionsResponse::default();

    for name in names.into_iter().filter(|name| *name >= cursor.topic_name.as_str()).chain(all) {
        let entry = DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic_name(name)));
        let Some(topic) = image.topic_named(name) else {
            let is_legal = name.parse::<TopicName>().is_ok();
            let error =
                if is_legal { ResponseError::UnknownTopicOrPartition } else { ResponseError::InvalidTopicException };
            response.topics.push(entry.with_error_code(error.code()));
            continue;
        };
        let first = if name == cursor.topic_name.as_str() { cursor.partition_index.max(0) as usize } else { 0 };
        let page = topic.partitions().skip(first).take(room);
        let page: Vec<_> = page.map(|(id, partition)| describe_partition(call, image, id.index, partition)).collect();
        let next = first + page.len();
        if room > 0 {
            room -= page.len();
            let entry = entry.with_topic_id(topic.id.0).with_is_internal(topic.is_internal());
            response.topics.push(entry.with_topic_authorized_operations(TOPIC_OPERATIONS).with_partitions(page));
        }
        if next < topic.partitions.len() {
            response.next_cursor =
                Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(next as i32));
            break;
        }
    }
    response
}

fn describe_partition(
    call: &Call<'_>,
    image: &Image,
    index: i32,
    partition: &Partition,
) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(broker_id(reachable_leader(call, image, partition)))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
        .with_last_known_elr(Some(broker_ids(&partition.last_known_elr)))
        .with_offline_replicas(offline_replicas(image, partition))
}
