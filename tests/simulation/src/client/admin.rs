//! Administering a cluster, by Kafka's requests and by the gRPC API.

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreateTopicsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest,
};
use raftsman_peer::transport::raft_channel;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_security::Connector;
use tonic::transport::Channel;

use super::{Client, Outcome, Partition, REQUEST_TIMEOUT, check, text, topic_name};
use crate::cluster::{ADMIN_PORT, Cluster};
use crate::plan::Topic;

pub(crate) const TOPIC_RESOURCE: i8 = 2;
pub(crate) const GROUP_RESOURCE: i8 = 32;
pub(crate) const TIMEOUT_MS: i32 = 8000;

impl Client {
    /// Returns the outcome of each topic.
    pub(crate) async fn create_topics(&mut self, topics: &[Topic]) -> Outcome<Vec<Outcome<()>>> {
        let topics = topics.iter().map(|topic| {
            let configs = topic
                .configs
                .iter()
                .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
            CreatableTopic::default()
                .with_name(topic_name(&topic.name))
                .with_num_partitions(topic.partitions)
                .with_replication_factor(self.cluster.plan.replicas as i16)
                .with_configs(configs.collect())
        });
        let request = CreateTopicsRequest::default().with_topics(topics.collect()).with_timeout_ms(TIMEOUT_MS);
        Ok(self.call_any(7, &request).await?.topics.iter().map(|topic| check(topic.error_code)).collect())
    }

    pub(crate) async fn delete_topic(&mut self, name: &str) -> Outcome<()> {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]).with_timeout_ms(TIMEOUT_MS);
        check(self.call_any(5, &request).await?.responses[0].error_code)
    }

    pub(crate) async fn configure(&mut self, topic: &str, key: &str, value: impl ToString) -> Outcome<()> {
        self.alter_configs(TOPIC_RESOURCE, topic, &[(key, &value.to_string())]).await
    }

    pub(crate) async fn alter_configs(&mut self, kind: i8, name: &str, configs: &[(&str, &str)]) -> Outcome<()> {
        let configs = configs
            .iter()
            .map(|(key, value)| AlterableConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())]);
        check(self.call_any(1, &request).await?.responses[0].error_code)
    }

    /// Begins a move or, with no target, cancels one.
    pub(crate) async fn reassign(&mut self, partition: &Partition, to: Option<Vec<i32>>) -> Outcome<()> {
        let replicas = to.map(|nodes| nodes.into_iter().map(Into::into).collect());
        let target = ReassignablePartition::default().with_partition_index(partition.index).with_replicas(replicas);
        let topic = ReassignableTopic::default().with_name(topic_name(&partition.topic)).with_partitions(vec![target]);
        let request =
            AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]);
        check(self.call_any(0, &request).await?.error_code)
    }
}

/// A new connection to a node's admin port.
pub(crate) fn channel(cluster: &Cluster, node: i32) -> Channel {
    raft_channel(&Connector::default(), &cluster.address_of(node, ADMIN_PORT))
}

pub(crate) fn cluster_service(cluster: &Cluster, node: i32) -> ClusterServiceClient<Channel> {
    ClusterServiceClient::new(channel(cluster, node))
}

/// The answer to a gRPC call, or why there is none.
pub(crate) async fn answer<T>(call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> Result<T, String> {
    let outcome = tokio::time::timeout(REQUEST_TIMEOUT, call).await.map_err(|_| "no answer".to_owned())?;
    outcome.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned())
}
