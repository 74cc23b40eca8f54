//! The gRPC admin API of one node.

use std::fs;
use std::net::SocketAddr;

use anyhow::Context;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::reassignment_service_client::ReassignmentServiceClient;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::{
    CheckHealthRequest, CreateTopicRequest, DescribeClusterRequest, DescribeClusterResponse, DescribeTopicRequest,
    ListReassignmentsRequest, Partition, Reassignment, ReplicaAssignment,
};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Response, Status};

use crate::Credentials;
use crate::wait::{block_on, until};

pub struct Admin {
    endpoint: Endpoint,
    authorization: Authorization,
}

pub type Channel = InterceptedService<tonic::transport::Channel, Authorization>;

/// HTTP's `authorization` header, if there is a login.
#[derive(Clone)]
pub struct Authorization(Option<AsciiMetadataValue>);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.iter().for_each(|header| _ = request.metadata_mut().insert("authorization", header.clone()));
        Ok(request)
    }
}

impl Admin {
    pub fn at(address: SocketAddr) -> Self {
        Self::at_as(address, &Credentials::default())
    }

    /// A client that shows `credentials`. It uses tonic's own TLS, and not that of `raftsman`.
    pub fn at_as(address: SocketAddr, credentials: &Credentials) -> Self {
        let scheme = if credentials.authorities.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).unwrap();
        if let Some(authorities) = &credentials.authorities {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(authorities).unwrap()));
            if let Some(own) = credentials.certificate.as_ref().map(|path| fs::read(path).unwrap()) {
                tls = tls.identity(Identity::from_pem(&own, &own));
            }
            endpoint = endpoint.tls_config(tls).unwrap();
        }
        Self {
            endpoint,
            authorization: Authorization(credentials.authorization().map(|header| header.parse().unwrap())),
        }
    }

    /// Opens a new connection, which needs a runtime.
    pub fn channel(&self) -> Channel {
        Channel::new(self.endpoint.connect_lazy(), self.authorization.clone())
    }

    #[track_caller]
    pub fn call<T>(&self, call: impl AsyncFnOnce(Channel) -> Result<Response<T>, Status>) -> Result<T, Status> {
        block_on(async { call(self.channel()).await.map(Response::into_inner) })
    }

    pub fn cluster(&self) -> Result<DescribeClusterResponse, Status> {
        self.call(async |channel| ClusterServiceClient::new(channel).describe_cluster(DescribeClusterRequest {}).await)
    }

    pub fn problems(&self) -> Result<Vec<String>, Status> {
        let health =
            self.call(async |channel| ClusterServiceClient::new(channel).check_health(CheckHealthRequest {}).await)?;
        Ok(health.problems.into_iter().map(|problem| problem.message).collect())
    }

    pub fn partitions(&self, topic: &str) -> anyhow::Result<Vec<Partition>> {
        let request = DescribeTopicRequest { name: topic.into(), ..DescribeTopicRequest::default() };
        let described = self.call(async |channel| TopicServiceClient::new(channel).describe_topic(request).await)?;
        Ok(described.topic.context("the reply is empty")?.partitions)
    }

    pub fn reassignments(&self) -> Vec<Reassignment> {
        let list = async |channel| {
            ReassignmentServiceClient::new(channel).list_reassignments(ListReassignmentsRequest {}).await
        };
        self.call(list).unwrap().reassignments
    }

    /// Creates a topic. `replicas` is as `--replica-assignment` takes it: `1:2,2:3` is two partitions.
    ///
    /// An election can hide whether an attempt took effect, so a topic that exists counts as created.
    #[track_caller]
    pub fn create_topic(&self, name: &str, replicas: &str, configs: &[&str]) {
        let assignment =
            |one: &str| ReplicaAssignment { replicas: one.split(':').map(|id| id.parse().unwrap()).collect() };
        let config = |pair: &&str| pair.split_once('=').map(|(key, value)| (key.into(), value.into())).unwrap();
        let request = CreateTopicRequest {
            name: name.into(),
            replica_assignment: replicas.split(',').map(assignment).collect(),
            configs: configs.iter().map(config).collect(),
            ..CreateTopicRequest::default()
        };
        until("a topic is created", || {
            match self.call(async |channel| TopicServiceClient::new(channel).create_topic(request.clone()).await) {
                Err(status) if status.code() == Code::Unavailable => Err(status.into()),
                Err(status) if status.code() != Code::AlreadyExists => panic!("cannot create {name}: {status}"),
                _ => Ok(()),
            }
        });
    }
}
