//! What clients ask in order to find their way. Whoever has got in may learn of the brokers.

use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftsman_metadata::acl::AclOperation::Describe;
use raftsman_security::Resource::{self, Cluster, Group, Topic, TransactionalId};

use super::{Gate, Guarded, Screening, TOPIC_DENIED, adding, amended, denial, unamended};
use crate::protocol::{FIRST_BATCHED_FIND_COORDINATOR, MAX_PARTITIONS_IN_PAGE, TRANSACTION_KEY};
use crate::translate::topic_name;

impl Guarded for ApiVersionsRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<ApiVersionsResponse> {
        unamended()
    }
}

impl Guarded for SaslHandshakeRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<SaslHandshakeResponse> {
        unamended()
    }
}

impl Guarded for SaslAuthenticateRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<SaslAuthenticateResponse> {
        unamended()
    }
}

impl Guarded for DescribeClusterRequest {
    fn screen(&mut self, _: &Gate<'_>) -> Screening<DescribeClusterResponse> {
        amended(|response: &mut DescribeClusterResponse, gate| {
            gate.narrow(&mut response.cluster_authorized_operations, Cluster)
        })
    }
}

impl Guarded for MetadataRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<MetadataResponse> {
        let version = gate.call.version;
        let asks_for_all = self.topics.as_ref().is_none_or(|topics| version == 0 && topics.is_empty());
        let creates = self.allow_auto_topic_creation && gate.call.settings.auto_create_topics;
        let would_create = |name: &str| creates && gate.image.topic_named(name).is_none();
        let is_denied = |asked: &mut MetadataRequestTopic| {
            let mut name = asked.name.iter().filter(|name| !name.is_empty());
            name.any(|name| gate.denies(Describe, Topic(name)) || would_create(name) && gate.denies_creation(name))
        };
        let denied = Vec::from_iter(self.topics.iter_mut().flat_map(|topics| topics.extract_if(.., is_denied)));
        // Without this, a topic that is deleted meanwhile would be made again.
        self.allow_auto_topic_creation =
            self.topics.iter().flatten().flat_map(|asked| &asked.name).any(|name| would_create(name));
        // In version 0 the handler takes an emptied list for all.
        let is_emptied = !asks_for_all && self.topics.as_ref().is_some_and(Vec::is_empty);

        amended(move |response: &mut MetadataResponse, gate| {
            let refusal = || MetadataResponseTopic::default().with_error_code(TOPIC_DENIED.code()).with_name(None);
            response.topics.retain_mut(|topic| {
                let name = topic.name.as_ref().filter(|_| topic.error_code == 0);
                match name.map(|name| Topic(name)) {
                    Some(found) if gate.shows(found) => gate.narrow(&mut topic.topic_authorized_operations, found),
                    Some(_) if asks_for_all || version < 12 => return false,
                    Some(_) => *topic = refusal().with_topic_id(topic.topic_id),
                    None => {}
                }
                !is_emptied
            });
            response.topics.extend(denied.into_iter().map(|asked| refusal().with_name(asked.name)));
            gate.narrow(&mut response.cluster_authorized_operations, Cluster);
        })
    }
}

impl Guarded for DescribeTopicPartitionsRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<DescribeTopicPartitionsResponse> {
        // A request for all becomes one for enough to fill a page, so that the next cursor names nothing hidden.
        if self.topics.is_empty() {
            let all = gate.image.topics_from(self.cursor.as_ref().map_or("", |cursor| &cursor.topic_name));
            let shown = all.filter(|topic| gate.shows(Topic(&topic.name))).take(MAX_PARTITIONS_IN_PAGE as usize + 2);
            self.topics = shown.map(|topic| TopicRequest::default().with_name(topic_name(&topic.name))).collect();
        }
        let refusal = DescribeTopicPartitionsResponseTopic::default().with_error_code(TOPIC_DENIED.code());
        let denied = gate.withhold(&mut self.topics, Describe, |topic| Topic(&topic.name));
        let refusals = Vec::from_iter(denied.into_iter().map(|topic| refusal.clone().with_name(Some(topic.name))));
        if self.topics.is_empty() {
            return Err(DescribeTopicPartitionsResponse::default().with_topics(refusals));
        }
        amended(|response: &mut DescribeTopicPartitionsResponse, gate| {
            for topic in &mut response.topics {
                topic.name.iter().for_each(|name| gate.narrow(&mut topic.topic_authorized_operations, Topic(name)));
            }
            response.topics.extend(refusals);
        })
    }
}

impl Guarded for FindCoordinatorRequest {
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<FindCoordinatorResponse> {
        let resource: fn(&_) -> Resource<'_> = match self.key_type {
            TRANSACTION_KEY => |key: &StrBytes| TransactionalId(key),
            _ => |key: &StrBytes| Group(key),
        };
        let nowhere = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
        if gate.call.version < FIRST_BATCHED_FIND_COORDINATOR {
            let refusal = FindCoordinatorResponse::default().with_node_id(nowhere.node_id).with_port(nowhere.port);
            return gate.require(Describe, resource(&self.key), |code| refusal.with_error_code(code));
        }
        let denied = gate.withhold(&mut self.coordinator_keys, Describe, resource).into_iter();
        let refusals = denied.map(|key| nowhere.clone().with_error_code(denial(resource(&key)).code()).with_key(key));
        let refusals = Vec::from_iter(refusals);
        // The handler would create `__transaction_state` even so.
        if self.coordinator_keys.is_empty() {
            return Err(FindCoordinatorResponse::default().with_coordinators(refusals));
        }
        adding(|response| &mut response.coordinators, refusals)
    }
}
