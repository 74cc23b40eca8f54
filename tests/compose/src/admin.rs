//! The cluster as its admin API shows it to the host.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::{CheckHealthRequest, DescribeClusterRequest, DescribeTopicRequest, Partition};
use raftsman_tests::{Channel, Credentials};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tonic::{Response, Status};

use crate::wait;

/// A node that describes a topic waits a while for the replicas that are down.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Admin {
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) credentials: Credentials,
    runtime: Runtime,
}

impl Admin {
    pub(crate) fn new(addresses: Vec<SocketAddr>, credentials: Credentials) -> anyhow::Result<Self> {
        Ok(Self { addresses, credentials, runtime: Builder::new_current_thread().enable_all().build()? })
    }

    pub(crate) fn raft_leader(&self) -> anyhow::Result<i32> {
        let call = async |channel| ClusterServiceClient::new(channel).describe_cluster(DescribeClusterRequest {}).await;
        wait::until("there is a Raft leader", || {
            let cluster = self.call_any(call)?;
            ensure!(cluster.has_quorum, "node {} sees no quorum", cluster.answering_node);
            Ok(cluster.raft_leader)
        })
    }

    pub(crate) fn partitions(&self, topic: &str) -> anyhow::Result<Vec<Partition>> {
        let request = DescribeTopicRequest { name: topic.to_owned(), ..Default::default() };
        let reply =
            self.call_any(async |channel| TopicServiceClient::new(channel).describe_topic(request.clone()).await);
        Ok(reply?.topic.context("the reply holds no topic")?.partitions)
    }

    pub(crate) fn wait_until_all(
        &self,
        topic: &str,
        what: &str,
        holds: impl Fn(&Partition) -> bool,
    ) -> anyhow::Result<Vec<Partition>> {
        wait::until(&format!("each partition of {topic} {what}"), || {
            let partitions = self.partitions(topic)?;
            let exception = partitions.iter().find(|partition| !holds(partition));
            ensure!(exception.is_none(), "{exception:?}");
            Ok(partitions)
        })
    }

    /// Asks every node, since one that has just come back may be the last to know.
    pub(crate) fn wait_until_healthy(&self) -> anyhow::Result<()> {
        let call = async |channel| ClusterServiceClient::new(channel).check_health(CheckHealthRequest {}).await;
        wait::until("the cluster is healthy", || {
            self.addresses.iter().try_for_each(|address| {
                let health = self.call(*address, &call)?;
                ensure!(health.healthy, "{address} reports {:?}", health.problems);
                Ok(())
            })
        })
    }

    fn call_any<T>(&self, call: impl AsyncFn(Channel) -> Result<Response<T>, Status>) -> anyhow::Result<T> {
        let none = Err(anyhow!("there are no nodes"));
        self.addresses.iter().fold(none, |answer, address| answer.or_else(|_| self.call(*address, &call)))
    }

    fn call<T>(
        &self,
        address: SocketAddr,
        call: &impl AsyncFn(Channel) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let answer = async {
            let channel = raftsman_tests::Admin::at_as(address, &self.credentials).channel();
            anyhow::Ok(call(channel).await?.into_inner())
        };
        self.runtime.block_on(async { timeout(CALL_TIMEOUT, answer).await? }).context(address)
    }
}
