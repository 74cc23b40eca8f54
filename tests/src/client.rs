//! Single Kafka requests, with no retries in between.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_records::Producer;
use raftsman_security::AppProtocol;
use raftsman_wire::{Connection, Sent};

use crate::requests::{self, ALL, FETCH_BY_NAME, OFFSETS_BY_NAME, PRODUCE_BY_NAME};
use crate::wait::block_on;
use crate::{Credentials, Login};

/// One connection. Methods that take a topic are about its first partition.
pub struct Client {
    connection: Connection,
    /// How long a call may take before it is an error. Without a limit, one that gets no answer panics.
    patience: Option<Duration>,
}

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).expect("cannot connect")
    }

    #[track_caller]
    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        Self::try_connect_as(address, &Credentials::default())
    }

    #[track_caller]
    pub fn try_connect_as(address: SocketAddr, credentials: &Credentials) -> io::Result<Self> {
        block_on(async {
            let mut connection = Connection::new(credentials.connect(address, AppProtocol::Kafka).await?);
            if let Some(Login { mechanism, user, password }) = &credentials.login {
                connection.log_in(*mechanism, user, password).await?;
            }
            Ok(Self { connection, patience: None })
        })
    }

    /// A client for which it is an error if connecting, or any call, takes longer than `patience`.
    pub fn try_connect_within(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        let socket = block_on(within(Some(patience), Credentials::default().connect(address, AppProtocol::Kafka)))?;
        Ok(Self { connection: Connection::new(socket), patience: Some(patience) })
    }

    /// Makes a call at the latest version that a node serves. For Produce and offsets, it is the last that names topics.
    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(latest::<R>(), request)
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        match self.try_call_at(version, request) {
            Ok(response) => response,
            Err(error) => panic!("API {} version {version}: {error}", R::KEY),
        }
    }

    #[track_caller]
    pub fn try_call_at<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        block_on(within(self.patience, self.connection.call(version, request)))
    }

    /// Sends a request, and does not wait for the reply.
    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) -> Sent<R> {
        self.send_at(latest::<R>(), request)
    }

    #[track_caller]
    pub fn send_at<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        block_on(self.connection.send(version, request)).unwrap()
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, sent: &Sent<R>) -> R::Response {
        block_on(self.connection.receive(sent)).unwrap()
    }

    #[track_caller]
    pub fn produced(&mut self, sent: &Sent<ProduceRequest>) -> PartitionProduceResponse {
        self.receive(sent).responses.remove(0).partition_responses.remove(0)
    }

    #[track_caller]
    pub fn produce(&mut self, topic: &str, batch: Bytes, acks: i16) -> PartitionProduceResponse {
        let sent = self.send(&requests::produce(topic, batch, acks));
        self.produced(&sent)
    }

    /// A write with `acks=all` that must succeed. Returns its offset.
    #[track_caller]
    pub fn append(&mut self, topic: &str, batch: Bytes) -> i64 {
        let outcome = self.produce(topic, batch, ALL);
        assert_eq!(outcome.error_code, 0, "{outcome:?}");
        outcome.base_offset
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, offset: i64) -> PartitionData {
        self.call_at(FETCH_BY_NAME, &requests::fetch(topic, &[(0, offset)])).responses.remove(0).partitions.remove(0)
    }

    #[track_caller]
    pub fn list_offset(&mut self, topic: &str, timestamp: i64) -> ListOffsetsPartitionResponse {
        self.call(&requests::list_offsets(topic, timestamp)).topics.remove(0).partitions.remove(0)
    }

    #[track_caller]
    pub fn topic(&mut self, topic: &str) -> MetadataResponseTopic {
        self.call(&requests::metadata(topic).with_allow_auto_topic_creation(false)).topics.remove(0)
    }

    /// The partition's leader, or -1 if this broker knows of none.
    pub fn leader(&mut self, topic: &str) -> i32 {
        self.topic(topic).partitions.first().map_or(-1, |partition| partition.leader_id.0)
    }

    /// An idempotent producer, at its first sequence number.
    #[track_caller]
    pub fn new_producer(&mut self) -> Producer {
        let granted = self.call(&InitProducerIdRequest::default().with_transactional_id(None));
        assert_eq!(granted.error_code, 0);
        Producer {
            id: ProducerId(granted.producer_id.0),
            epoch: ProducerEpoch(granted.producer_epoch),
            base_sequence: 0,
        }
    }
}

async fn within<T>(patience: Option<Duration>, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match patience {
        Some(patience) => tokio::time::timeout(patience, call).await?,
        None => call.await,
    }
}

fn latest<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY).unwrap() {
        ApiKey::Produce => PRODUCE_BY_NAME,
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => OFFSETS_BY_NAME,
        key => *raftsman_wire::served(key).unwrap().end(),
    }
}
