//! Creating, growing and deleting topics.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse,
};
use raftsman_decisions::{AddPartitions, Cause, CreateTopic, CreatedTopic, DeleteTopic, Layout, Refusal};
use raftsman_ids::TopicId;
use raftsman_metadata::Image;
use raftsman_metadata::settings::{NUM_PARTITIONS, Scope};

use super::configs::source_code;
use crate::caller::Call;
use crate::translate::{distinct, node_ids, repeats, status, text, topic_name};

// From these versions, clients know THROTTLING_QUOTA_EXCEEDED.
const FIRST_STRICT_CREATE_TOPICS: i16 = 6;
const FIRST_STRICT_CREATE_PARTITIONS: i16 = 3;
const FIRST_STRICT_DELETE_TOPICS: i16 = 5;

pub(super) async fn create_topics(call: &Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let check_once = repeats(&request.topics, |topic| topic.name.clone());
    let topics = distinct(request.topics.iter().collect(), |topic| topic.name.clone());
    let operations = topics.iter().map(|topic| check_once(topic).and_then(|()| creation(topic, request.validate_only)));
    let view = call.cluster.view();
    let partitions = |creation: &CreateTopic| match &creation.layout {
        _ if view.image.topic_named(&creation.name).is_some() => 0,
        Layout::Counts { partitions: None, .. } => call.cluster.layers(&view.image).size(NUM_PARTITIONS),
        Layout::Counts { partitions: Some(count), .. } | Layout::Adopted { partitions: count, .. } => *count as usize,
        Layout::Assigned(partitions) => partitions.len(),
    };
    let outcomes = call.submit_mutations(FIRST_STRICT_CREATE_TOPICS, operations.collect(), partitions).await;
    let results = topics.iter().zip(outcomes).map(|(topic, outcome)| {
        let (error_code, message) = status(&outcome);
        let result = CreatableTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(error_code)
            .with_error_message(message);
        match outcome {
            Ok(created) => describe_created(call, result, &created, request.validate_only),
            Err(_) => result,
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn creation(topic: &CreatableTopic, validate_only: bool) -> Result<CreateTopic, Refusal> {
    let unless_default = |count: i32| (count != -1).then_some(count);
    let (partitions, replication_factor) =
        (unless_default(topic.num_partitions), unless_default(topic.replication_factor.into()));
    let mut assigned: Vec<_> = topic.assignments.iter().collect();
    assigned.sort_by_key(|assignment| assignment.partition_index);
    let layout = if assigned.is_empty() {
        Layout::Counts { partitions, replication_factor }
    } else if partitions.or(replication_factor).is_some() {
        return Err(Cause::InvalidRequest
            .because("with a replica assignment, the partitions and replication factor must be -1"));
    } else if !(0..).zip(&assigned).all(|(index, assignment)| assignment.partition_index == index) {
        return Err(Cause::InvalidAssignment.because("the assigned partitions must be numbered from 0, each once"));
    } else {
        Layout::Assigned(assigned.iter().map(|assignment| node_ids(&assignment.broker_ids)).collect())
    };
    let configs = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), value.to_string())),
        None => Err(Cause::InvalidConfig.because(format!("{:?} has no value", config.name.as_str()))),
    });
    Ok(CreateTopic {
        layout,
        configs: configs.collect::<Result<_, _>>()?,
        validate_only,
        ..CreateTopic::named(topic.name.as_str())
    })
}

fn describe_created(
    call: &Call<'_>,
    result: CreatableTopicResult,
    created: &CreatedTopic,
    validate_only: bool,
) -> CreatableTopicResult {
    let view = call.cluster.view();
    let layers = call.cluster.layers(&view.image).topic(&created.configs);
    let configs = layers.all(Scope::Topic).map(|(name, source, value)| {
        CreatableTopicConfigs::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(source_code(source))
    });
    result
        .with_topic_id(if validate_only { TopicId::default().0 } else { created.id.0 })
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replication_factor as i16)
        .with_configs(Some(configs.collect()))
}

pub(super) async fn create_partitions(call: &Call<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let check_once = repeats(&request.topics, |topic| topic.name.clone());
    let topics = distinct(request.topics.iter().collect(), |topic| topic.name.clone());
    let operations = topics.iter().map(|topic| {
        check_once(topic).map(|()| AddPartitions {
            topic: topic.name.to_string(),
            total: topic.count,
            assigned: (topic.assignments.as_ref()).map(|all| all.iter().map(|one| node_ids(&one.broker_ids)).collect()),
            validate_only: request.validate_only,
        })
    });
    let view = call.cluster.view();
    let added = |growth: &AddPartitions| {
        let present = view.image.topic_named(&growth.topic).map_or(0, |topic| topic.partitions.len());
        (growth.total.max(0) as usize).saturating_sub(present)
    };
    let outcomes = call.submit_mutations(FIRST_STRICT_CREATE_PARTITIONS, operations.collect(), added).await;
    let results = topics.iter().zip(outcomes).map(|(topic, outcome)| {
        let (error_code, message) = status(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(error_code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(super) async fn delete_topics(call: &Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<DeleteTopicState> = named.chain(request.topics).collect();
    let key = |topic: &DeleteTopicState| (topic.name.clone(), topic.topic_id);
    let (check_once, mut topics) = (repeats(&topics, key), distinct(topics.clone(), key));
    // One that was created through another broker a moment ago must not be taken for absent.
    let image = call.cluster.controller.fresh_image().await;
    let operations = topics.iter_mut().map(|topic| {
        check_once(topic)?;
        identify(image.as_ref().map_err(Clone::clone)?, topic).map(DeleteTopic)
    });
    let partitions = |DeleteTopic(id): &DeleteTopic| {
        image.as_ref().ok().and_then(|image| image.topic(*id)).map_or(0, |topic| topic.partitions.len())
    };
    let outcomes = call.submit_mutations(FIRST_STRICT_DELETE_TOPICS, operations.collect(), partitions).await;
    let results = topics.into_iter().zip(outcomes).map(|(topic, outcome)| {
        let (error_code, message) = status(&outcome);
        let result = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
        result.with_error_code(error_code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Fills in whichever of name and id the request left out.
fn identify(image: &Image, asked: &mut DeleteTopicState) -> Result<TopicId, Refusal> {
    let id = TopicId(asked.topic_id);
    let topic = match &asked.name {
        Some(name) if asked.topic_id.is_nil() => image.topic_named(name).ok_or_else(|| Refusal::unknown_topic(name)),
        None if !asked.topic_id.is_nil() => image.topic(id).ok_or_else(|| Refusal::unknown_topic_id(id)),
        _ => Err(Cause::InvalidRequest.because("give either a topic's name or its id")),
    }?;
    (asked.name, asked.topic_id) = (Some(topic_name(&topic.name)), topic.id.0);
    Ok(topic.id)
}
