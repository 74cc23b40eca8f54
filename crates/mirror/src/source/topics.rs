//! The source's brokers and topics, and the topics' configs and sizes.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeLogDirsRequest, MetadataRequest};
use raftsman_ids::{TopicId, TopicName};
use raftsman_metadata::Address;
use raftsman_metadata::acl::AclOperation;
use raftsman_wire::acl_codes::{OPERATIONS, code_of};

use super::{Leader, Result, Source, SourceError, check, text};

const TOPIC_RESOURCE: i8 = 2;
const FROM_TOPIC: i8 = 1;
/// How many topics' configs one request asks for. Each has about 35.
const TOPICS_AT_ONCE: usize = 500;

pub(crate) struct SourceMetadata {
    pub(crate) cluster_id: String,
    pub(crate) brokers: Vec<Address>,
    pub(crate) topics: BTreeMap<TopicName, Result<TopicMetadata, ResponseError>>,
}

#[derive(Clone)]
pub(crate) struct TopicMetadata {
    pub(crate) id: Option<TopicId>,
    pub(crate) is_internal: bool,
    pub(crate) replication_factor: usize,
    /// Each partition's leader, if it has one.
    pub(crate) leaders: Vec<Option<Leader>>,
    /// False if the source was asked, and its ACLs do not let the mirror read the topic.
    pub(crate) is_readable: bool,
}

pub(crate) struct SourceConfig {
    pub(crate) key: String,
    pub(crate) value: String,
    /// Whether the topic has it set, and does not inherit it from the brokers.
    pub(crate) is_own: bool,
}

impl Source {
    /// Describes these topics, or all that the mirror may see.
    pub(crate) async fn metadata(&self, topics: Option<Vec<&TopicName>>) -> Result<SourceMetadata> {
        let named = |name: &TopicName| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        self.describe(
            MetadataRequest::default().with_topics(topics.map(|names| names.into_iter().map(named).collect())),
        )
        .await
    }

    /// Describes all topics, and has the source say which may be read.
    pub(crate) async fn metadata_with_rights(&self) -> Result<SourceMetadata> {
        self.describe(MetadataRequest::default().with_topics(None).with_include_topic_authorized_operations(true)).await
    }

    async fn describe(&self, request: MetadataRequest) -> Result<SourceMetadata> {
        let response = self.call_any(&request.with_allow_auto_topic_creation(false)).await?;
        let brokers = BTreeMap::from_iter(response.brokers.iter().filter_map(|broker| {
            Some((broker.node_id.0, Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? }))
        }));
        let topics = response.topics.iter().filter_map(|topic| {
            Some((
                topic.name.as_ref()?.parse().ok()?,
                check(topic.error_code).and_then(|()| topic_metadata(topic, &brokers)),
            ))
        });
        let (topics, brokers) = (topics.collect(), Vec::from_iter(brokers.into_values()));
        self.note_brokers(brokers.clone());
        Ok(SourceMetadata { cluster_id: response.cluster_id.unwrap_or_default().to_string(), brokers, topics })
    }

    /// The configs in force for each of these topics, by its name.
    pub(crate) async fn configs(&self, topics: &[&TopicName]) -> Result<BTreeMap<String, Result<Vec<SourceConfig>>>> {
        let resource = |name: &&TopicName| {
            let resource = DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE);
            resource.with_resource_name(text(name)).with_configuration_keys(None)
        };
        let mut all = BTreeMap::new();
        for some in topics.chunks(TOPICS_AT_ONCE) {
            let request = DescribeConfigsRequest::default().with_resources(some.iter().map(resource).collect());
            for result in self.call_any(&request).await?.results {
                let configs = result.configs.iter().filter_map(|config| {
                    let (key, value) = (config.name.to_string(), config.value.as_ref()?.to_string());
                    Some(SourceConfig { key, value, is_own: config.config_source == FROM_TOPIC })
                });
                let allowed =
                    check(result.error_code).map_err(|error| SourceError::refusal(error, "DescribeConfigs on it"));
                all.insert(result.resource_name.to_string(), allowed.map(|()| configs.collect()));
            }
        }
        Ok(all)
    }

    /// The bytes of each topic, by its name, counting the largest replica of each partition.
    pub(crate) async fn sizes(&self, brokers: &[Address]) -> Result<BTreeMap<String, u64>> {
        let (request, mut largest) = (DescribeLogDirsRequest::default().with_topics(None), BTreeMap::new());
        let responses = try_join_all(brokers.iter().map(|broker| self.call(broker, &request))).await?;
        for topic in responses.iter().flat_map(|response| &response.results).flat_map(|directory| &directory.topics) {
            for partition in &topic.partitions {
                let size: &mut i64 = largest.entry((topic.name.as_str(), partition.partition_index)).or_default();
                *size = partition.partition_size.max(*size);
            }
        }
        let mut sizes = BTreeMap::<String, u64>::new();
        for ((topic, _), size) in largest {
            let total = sizes.entry(topic.to_owned()).or_default();
            *total = total.saturating_add(size.unsigned_abs());
        }
        Ok(sizes)
    }
}

impl TopicMetadata {
    pub(crate) fn leader(&self, index: i32) -> Option<&Leader> {
        self.leaders.get(usize::try_from(index).ok()?)?.as_ref()
    }

    /// Whether this is another topic than the one with that id, which had the same name.
    pub(crate) fn replaces(&self, copied: Option<TopicId>) -> bool {
        self.id.zip(copied).is_some_and(|(now, copied)| now != copied)
    }
}

fn topic_metadata(
    topic: &MetadataResponseTopic,
    brokers: &BTreeMap<i32, Address>,
) -> Result<TopicMetadata, ResponseError> {
    let mut leaders = vec![None; topic.partitions.len()];
    for partition in &topic.partitions {
        let slot = usize::try_from(partition.partition_index).ok().and_then(|index| leaders.get_mut(index));
        let address = brokers.get(&partition.leader_id.0).cloned();
        *slot.ok_or(ResponseError::LeaderNotAvailable)? =
            address.map(|address| Leader { address, epoch: partition.leader_epoch });
    }
    let rights = topic.topic_authorized_operations;
    Ok(TopicMetadata {
        id: (!topic.topic_id.is_nil()).then_some(TopicId(topic.topic_id)),
        is_internal: topic.is_internal,
        // A partition that is being moved has both its old replicas and its new.
        replication_factor: topic.partitions.iter().map(|partition| partition.replica_nodes.len()).min().unwrap_or(1),
        leaders,
        is_readable: rights < 0 || rights & 1 << code_of(OPERATIONS, AclOperation::Read) != 0,
    })
}
