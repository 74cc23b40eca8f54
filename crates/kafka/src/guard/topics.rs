//! Administering topics, and the settings of topics, groups and brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::*;
use raftsman_ids::TopicId;
use raftsman_metadata::acl::AclOperation::{Alter, AlterConfigs, Create, Delete, DescribeConfigs};
use raftsman_security::Resource::{self, Cluster, Group, Topic};

use super::{Gate, Guarded, Screening, TOPIC_DENIED, adding, amended, denial, needs};
use crate::protocol::{GROUP_RESOURCE, TOPIC_RESOURCE};
use crate::translate::topic_name;

impl Gate<'_> {
    pub(super) fn denies_creation(&self, topic: &str) -> bool {
        !self.access.allows(Create, Cluster) && self.denies(Create, Topic(topic))
    }

    /// The refusal to delete a topic, if any. The name of one that was asked for by its id is told only to those who
    /// may see it.
    fn refuse_deletion(&self, asked: &DeleteTopicState) -> Option<DeletableTopicResult> {
        let refusal = DeletableTopicResult::default().with_name(asked.name.clone()).with_topic_id(asked.topic_id);
        let name = match (&asked.name, self.image.topic(TopicId(asked.topic_id))) {
            (Some(name), _) => name.as_str(),
            (None, Some(topic)) => &*topic.name,
            // The handler would look again, and might find it.
            (None, None) => return Some(refusal.with_error_code(ResponseError::UnknownTopicId.code())),
        };
        if self.access.allows(Delete, Cluster) || !self.denies(Delete, Topic(name)) {
            return None;
        }
        let refusal = if self.shows(Topic(name)) { refusal.with_name(Some(topic_name(name))) } else { refusal };
        Some(refusal.with_error_code(TOPIC_DENIED.code()).with_error_message(needs("Delete on the topic")))
    }
}

impl Guarded for CreateTopicsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<CreateTopicsResponse> {
        let denied = Vec::from_iter(self.topics.extract_if(.., |topic| gate.denies_creation(&topic.name)));
        amended(|response: &mut CreateTopicsResponse, gate| {
            let created = response.topics.iter_mut().filter(|topic| topic.error_code == 0);
            let hidden = created.filter(|topic| !gate.access.allows(DescribeConfigs, Topic(&topic.name)));
            // Versions before 5 carry neither the configs nor their error.
            for topic in hidden.filter(|_| gate.call.version >= 5) {
                (topic.configs, topic.topic_config_error_code) = (Some(Vec::new()), TOPIC_DENIED.code());
            }
            let refusal = CreatableTopicResult::default()
                .with_error_code(TOPIC_DENIED.code())
                .with_error_message(needs("Create on the topic or the cluster"));
            response.topics.extend(denied.into_iter().map(|topic| refusal.clone().with_name(topic.name)));
        })
    }
}

impl Guarded for CreatePartitionsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<CreatePartitionsResponse> {
        let refusals = gate.withhold(&mut self.topics, Alter, |topic| Topic(&topic.name)).into_iter().map(|topic| {
            let refusal = CreatePartitionsTopicResult::default().with_name(topic.name);
            refusal.with_error_code(TOPIC_DENIED.code()).with_error_message(needs("Alter on the topic"))
        });
        adding(|response| &mut response.results, refusals)
    }
}

impl Guarded for DeleteTopicsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DeleteTopicsResponse> {
        self.topics.extend(self.topic_names.drain(..).map(|name| DeleteTopicState::default().with_name(Some(name))));
        let mut refusals = Vec::new();
        self.topics.retain(|asked| gate.refuse_deletion(asked).map(|refusal| refusals.push(refusal)).is_none());
        adding(|response| &mut response.responses, refusals)
    }
}

impl Guarded for ListConfigResourcesRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<ListConfigResourcesResponse> {
        gate.require(DescribeConfigs, Cluster, |code| ListConfigResourcesResponse::default().with_error_code(code))
    }
}

fn configured(resource_type: i8, name: &str) -> Resource<'_> {
    match resource_type {
        TOPIC_RESOURCE => Topic(name),
        GROUP_RESOURCE => Group(name),
        _ => Cluster,
    }
}

/// Guards a config API. The three differ only in their types.
macro_rules! guard_configs {
    ($request:ty, $operation:ident, $list:ident: $result:ty) => {
        impl Guarded for $request {
            fn screen(&mut self, gate: &Gate<'_>) -> Screening<Self::Response> {
                let denied = gate
                    .withhold(&mut self.resources, $operation, |one| configured(one.resource_type, &one.resource_name));
                let refusals = denied.into_iter().map(|one| {
                    <$result>::default()
                        .with_error_code(denial(configured(one.resource_type, &one.resource_name)).code())
                        .with_error_message(needs(stringify!($operation)))
                        .with_resource_type(one.resource_type)
                        .with_resource_name(one.resource_name)
                });
                adding(|response: &mut Self::Response| &mut response.$list, refusals)
            }
        }
    };
}

guard_configs!(DescribeConfigsRequest, DescribeConfigs, results: DescribeConfigsResult);
guard_configs!(AlterConfigsRequest, AlterConfigs, responses: alter_configs_response::AlterConfigsResourceResponse);
guard_configs!(
    IncrementalAlterConfigsRequest,
    AlterConfigs,
    responses: incremental_alter_configs_response::AlterConfigsResourceResponse
);
