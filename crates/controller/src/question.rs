//! Asking a node about what only it holds.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use raftsman_decisions::{Cause, LogReport, Refusal};
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId};
use raftsman_metadata::Image;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::codec::{decode, encode};
use crate::controller::Controller;
use crate::peer::Method;
use crate::raft::NodeKey;

/// A request to one node, which the part of that node that knows the answer registers for.
pub trait Question: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

/// Asks a broker how its replicas stand.
#[derive(Serialize, Deserialize)]
pub struct AskReplicas {
    /// The broker answers once it has caught up with this image.
    pub image_version: u64,
    pub partitions: Vec<PartitionId>,
}

impl Question for AskReplicas {
    const NAME: &str = "AskReplicas";
    /// One for each replica that it holds and can read.
    type Answer = Vec<ReplicaReport>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub partition: PartitionId,
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub leader_epoch: LeaderEpoch,
    pub reached_epoch: Option<LeaderEpoch>,
    pub start: Offset,
    pub end: Offset,
    pub high_watermark: Offset,
    pub size_bytes: u64,
    /// The log holds an aborted transaction.
    #[serde(default)]
    pub has_aborts: bool,
    /// `None` unless it leads, and its high watermark has reached all that an earlier leader may have committed.
    #[serde(default)]
    pub last_stable_offset: Option<Offset>,
    /// The clients that asked for the latest offset, if it is still the same.
    pub tailers: Vec<ClientKey>,
}

/// A checksum of a client's id and host, which is all that ties a request for offsets to a group's member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientKey(u32);

impl ClientKey {
    /// `client_host` is as DescribeGroups gives it.
    pub fn new(client_id: &str, client_host: &str) -> Self {
        Self(crc32c::crc32c(&encode(&(client_id, client_host))))
    }
}

pub type ReplicaReports = BTreeMap<(PartitionId, NodeId), ReplicaReport>;

impl ReplicaReport {
    pub(crate) fn of_log(&self) -> LogReport {
        let Self { node, broker_epoch, leader_epoch, reached_epoch, end, .. } = *self;
        LogReport { node, broker_epoch, leader_epoch, reached_epoch, end }
    }
}

impl Controller {
    pub async fn ask<Q: Question>(&self, node: NodeId, question: Q) -> Result<Q::Answer, Refusal> {
        let unanswered = |why: &str| Cause::Unavailable.because(format!("node {node} did not answer: {why}"));
        let target = self.image().node(node).cloned().ok_or_else(|| unanswered("it has not registered"))?;
        let call = self.run(async move |this| {
            if node == this.node_id() {
                return tokio::time::timeout(Q::TIMEOUT, this.0.answerers.answer_own(&question)).await;
            }
            let peer = this.0.peers.peer(NodeKey { node, directory: target.directory }, &target.peer_address);
            tokio::time::timeout(Q::TIMEOUT, peer.call(Method::Inquire(Q::NAME), &question)).await
        });
        call.await.map_err(|_| unanswered("it took too long"))?.map_err(|status| unanswered(status.message()))
    }

    /// Stops waiting when the node is fenced: a frozen one neither answers nor hangs up.
    pub async fn ask_while_active<Q: Question>(&self, node: NodeId, question: Q) -> Result<Q::Answer, Refusal> {
        let mut images = self.images();
        tokio::select! {
            answer = self.ask(node, question) => answer,
            _ = images.wait_for(|image| image.active_epoch(node).is_none()) => {
                Err(Cause::Unavailable.because(format!("node {node} is down")))
            }
        }
    }

    /// Makes `answer` this node's way of answering a kind of question, on the runtime that this is called from.
    pub fn answer<Q: Question, F>(&self, answer: impl Fn(Q) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Q::Answer> + Send + 'static,
    {
        let runtime = tokio::runtime::Handle::current();
        let answerer = move |body: &[u8]| {
            let task = runtime.spawn(answer(decode(body)?).map(|answer| encode(&answer)));
            Ok(tokio_util::task::AbortOnDropHandle::new(task).map(|answer| Ok(answer?)).boxed())
        };
        self.0.answerers.0.write().insert(Q::NAME, Arc::new(answerer));
    }

    /// Asks each active node about its replicas among `replicas`, all at once. Those that do not answer are absent.
    pub async fn ask_replicas(
        &self,
        image: &Image,
        replicas: impl IntoIterator<Item = (PartitionId, NodeId)>,
    ) -> ReplicaReports {
        let mut by_node: BTreeMap<NodeId, Vec<PartitionId>> = BTreeMap::new();
        for (partition, node) in replicas.into_iter().filter(|(_, node)| image.active_epoch(*node).is_some()) {
            by_node.entry(node).or_default().push(partition);
        }
        let image_version = image.version();
        let asked =
            by_node.into_iter().map(|(node, partitions)| self.ask(node, AskReplicas { image_version, partitions }));
        let reports = join_all(asked).await.into_iter().flatten().flatten();
        reports.map(|report| ((report.partition, report.node), report)).collect()
    }
}

type Answerer = Arc<dyn Fn(&[u8]) -> io::Result<BoxFuture<'static, io::Result<Vec<u8>>>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Answerers(RwLock<HashMap<&'static str, Answerer>>);

impl Answerers {
    async fn answer_own<Q: Question>(&self, question: &Q) -> Result<Q::Answer, Status> {
        Ok(decode(&self.answer(Q::NAME, &encode(question)).await?)?)
    }

    pub(crate) async fn answer(&self, kind: &str, body: &[u8]) -> Result<Vec<u8>, Status> {
        let answerer = self.0.read().get(kind).cloned();
        let answerer = answerer.ok_or_else(|| Status::unavailable("it is starting, or is not a broker"))?;
        Ok(answerer(body)?.await?)
    }
}
