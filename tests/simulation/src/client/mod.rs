//! A small Kafka client. It asks any broker for metadata, and believes all but a leader epoch that goes back (KIP-320).

pub(crate) mod admin;
mod consuming;
mod offsets;
mod producing;
mod transacting;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, Connector};
use raftsman_wire::Connection;
use tokio::time::timeout;

pub(crate) use self::consuming::{Consumer, Isolation, Record, records_of};
pub(crate) use self::offsets::Membership;
pub(crate) use self::producing::{Acks, batch_of, produce_request};
use crate::chance::{pause, pick};
use crate::cluster::{Cluster, KAFKA_PORT};

/// Short, so that clients soon try elsewhere, and yet longer than a group waits for its members.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Metadata needs no disk and no other node.
const METADATA_TIMEOUT: Duration = Duration::from_millis(1500);

/// A broken connection and a timeout are errors of Kafka's too.
pub(crate) type Outcome<T> = Result<T, ResponseError>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub(crate) topic: String,
    pub(crate) index: i32,
}

/// What a coordinator is found by.
#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

pub(crate) struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) id: &'static str,
    request_timeout: Duration,
    turn: Option<usize>,
    connections: BTreeMap<i32, Connection>,
    leaders: BTreeMap<Partition, i32>,
    leader_epochs: BTreeMap<Partition, i32>,
    coordinators: BTreeMap<(i8, String), i32>,
}

impl Client {
    pub(crate) fn new(cluster: &Arc<Cluster>) -> Self {
        Self {
            cluster: cluster.clone(),
            id: "raftsman",
            request_timeout: REQUEST_TIMEOUT,
            turn: None,
            connections: BTreeMap::new(),
            leaders: BTreeMap::new(),
            leader_epochs: BTreeMap::new(),
            coordinators: BTreeMap::new(),
        }
    }

    /// A client that waits as long as Java's does. Each `turn` asks the next broker, since chance alone could choose a
    /// dead one every time.
    pub(crate) fn patient(cluster: &Arc<Cluster>, turn: usize) -> Self {
        Self { request_timeout: Duration::from_secs(30), turn: Some(turn), ..Self::new(cluster) }
    }

    pub(crate) fn any_broker(&self) -> i32 {
        let brokers = self.cluster.brokers();
        self.turn.map_or_else(|| pick(&brokers).id, |turn| brokers[turn % brokers.len()].id)
    }

    pub(crate) async fn call<R: Request>(&mut self, node: i32, version: i16, request: &R) -> Outcome<R::Response> {
        let mut responses = self.pipeline(node, version, std::slice::from_ref(request)).await;
        responses.remove(0)
    }

    pub(crate) async fn call_any<R: Request>(&mut self, version: i16, request: &R) -> Outcome<R::Response> {
        self.call(self.any_broker(), version, request).await
    }

    /// Sends all the requests on one connection before it reads a response. Safe to cancel.
    pub(crate) async fn pipeline<R: Request>(
        &mut self,
        node: i32,
        version: i16,
        requests: &[R],
    ) -> Vec<Outcome<R::Response>> {
        let (mut responses, open) = (Vec::new(), self.connections.remove(&node));
        let exchange = async {
            let mut connection = match open {
                Some(connection) => connection,
                None => connect(&self.cluster.address_of(node, KAFKA_PORT)).await?.with_client_id(self.id),
            };
            let mut sent = Vec::new();
            for request in requests {
                sent.push(connection.send(version, request).await?);
            }
            for sent in sent {
                responses.push(Ok(connection.receive(&sent).await?));
            }
            std::io::Result::Ok(connection)
        };
        match timeout(self.request_timeout, exchange).await {
            Ok(Ok(connection)) => _ = self.connections.insert(node, connection),
            Ok(Err(error)) => {
                assert_ne!(error.kind(), std::io::ErrorKind::InvalidData, "node {node} sent a bad response: {error}");
                responses.resize_with(requests.len(), || Err(ResponseError::NetworkException));
            }
            Err(_) => responses.resize_with(requests.len(), || Err(ResponseError::RequestTimedOut)),
        }
        responses
    }

    /// One node's account of a topic, or of all.
    pub(crate) async fn metadata(&mut self, node: i32, topic: Option<&str>) -> Outcome<MetadataResponse> {
        let topics = topic.map(|topic| vec![MetadataRequestTopic::default().with_name(Some(topic_name(topic)))]);
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        timeout(METADATA_TIMEOUT, self.call(node, 12, &request)).await.unwrap_or(Err(ResponseError::RequestTimedOut))
    }

    pub(crate) async fn leader_of(&mut self, partition: &Partition) -> Outcome<i32> {
        if !self.leaders.contains_key(partition) {
            let metadata = self.metadata(self.any_broker(), Some(&partition.topic)).await?;
            for (partition, state) in partitions_in(&metadata).filter(|(_, state)| state.leader_id.0 >= 0) {
                if self.leader_epochs.get(&partition) <= Some(&state.leader_epoch) {
                    self.leader_epochs.insert(partition.clone(), state.leader_epoch);
                    self.leaders.insert(partition, state.leader_id.0);
                }
            }
        }
        self.leaders.get(partition).copied().ok_or(ResponseError::LeaderNotAvailable)
    }

    /// Takes a node for a partition's leader until the next error, whatever the metadata says.
    pub(crate) fn assume_leader(&mut self, partition: &Partition, node: i32) {
        self.leaders.insert(partition.clone(), node);
    }

    pub(crate) async fn call_coordinator<R: Request>(
        &mut self,
        key: Key<'_>,
        version: i16,
        request: &R,
    ) -> Outcome<R::Response> {
        let key = match key {
            Key::Group(id) => (0, id.to_owned()),
            Key::Transaction(id) => (1, id.to_owned()),
        };
        if !self.coordinators.contains_key(&key) {
            let find = FindCoordinatorRequest::default().with_key_type(key.0).with_coordinator_keys(vec![text(&key.1)]);
            let found = timeout(METADATA_TIMEOUT, self.call_any(4, &find))
                .await
                .unwrap_or(Err(ResponseError::RequestTimedOut))?;
            check(found.coordinators[0].error_code)?;
            self.coordinators.insert(key.clone(), found.coordinators[0].node_id.0);
        }
        self.call(self.coordinators[&key], version, request).await
    }

    /// After an error: forgets where everything is, and waits a little.
    pub(crate) async fn back_off(&mut self) {
        (self.leaders, self.coordinators) = Default::default();
        pause(50..=400).await;
    }
}

impl Partition {
    pub(crate) fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.to_owned(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

async fn connect(address: &Address) -> std::io::Result<Connection> {
    let connector = Connector::default();
    Ok(Connection::new(timeout(CONNECT_TIMEOUT, connector.connect(address, AppProtocol::Kafka)).await??))
}

pub(crate) fn partitions_in(
    metadata: &MetadataResponse,
) -> impl Iterator<Item = (Partition, &kafka_protocol::messages::metadata_response::MetadataResponsePartition)> {
    metadata.topics.iter().flat_map(|topic| {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        topic.partitions.iter().map(move |partition| (Partition::new(name, partition.partition_index), partition))
    })
}

pub(crate) fn leaders_in(metadata: &MetadataResponse) -> impl Iterator<Item = (Partition, i32)> {
    partitions_in(metadata).map(|(partition, state)| (partition, state.leader_id.0)).filter(|(_, leader)| *leader >= 0)
}

pub(crate) fn check(error_code: i16) -> Outcome<()> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    text(name).into()
}
