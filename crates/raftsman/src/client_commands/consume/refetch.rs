//! Fetches a record's batch again, for what librdkafka does not tell of it.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use raftsman_metadata::Address;
use raftsman_wire::Connection;
use rdkafka::consumer::Consumer as _;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::Consumer;
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_commands::kafka_client::{Brokers, DirectConnector};

/// The last version of Fetch that names a topic, and so needs no topic id.
const FETCH_VERSION: i16 = 11;
/// A fetch takes as much as one of librdkafka, so that each of its fetches costs about one more.
const FETCH_BYTES: i32 = 1 << 20;
/// How long one request may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to keep asking: enough for a failover.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Refetcher<'a> {
    consumer: &'a Consumer,
    topic: &'a str,
    interrupt: &'a Interrupt,
    runtime: Runtime,
    direct: DirectConnector,
    /// By partition, kept until a fetch fails. A request for metadata waits behind librdkafka's own long fetches.
    leaders: HashMap<i32, Address>,
    connections: HashMap<Address, Connection>,
    /// Whether the last fetch failed. Then the next is tried only once, so that an outage holds up no further record.
    is_failing: bool,
}

impl<'a> Refetcher<'a> {
    pub(super) fn new(
        brokers: &Brokers,
        consumer: &'a Consumer,
        topic: &'a str,
        interrupt: &'a Interrupt,
    ) -> anyhow::Result<Self> {
        let direct = brokers.direct_connector()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            consumer,
            topic,
            interrupt,
            runtime,
            direct,
            leaders: HashMap::new(),
            connections: HashMap::new(),
            is_failing: false,
        })
    }

    /// The batches from the one that holds `offset`. The last may be cut short.
    pub(super) fn fetch(&mut self, partition: i32, offset: i64) -> anyhow::Result<Bytes> {
        let start = Instant::now();
        loop {
            let outcome = self.fetch_once(partition, offset);
            if outcome.is_err() {
                self.leaders.clear();
            }
            if outcome.is_ok() || self.is_failing || start.elapsed() > RETRY_TIMEOUT || self.interrupt.is_raised() {
                self.is_failing = outcome.is_err();
                return outcome;
            }
            thread::sleep(CHECK_INTERVAL);
        }
    }

    fn find_leaders(&self) -> anyhow::Result<HashMap<i32, Address>> {
        let metadata = self.consumer.fetch_metadata(Some(self.topic), REQUEST_TIMEOUT)?;
        let leaders = metadata.topics().iter().flat_map(|topic| topic.partitions()).filter_map(|state| {
            let leader = metadata.brokers().iter().find(|broker| broker.id() == state.leader())?;
            Some((state.id(), Address { host: leader.host().into(), port: leader.port().try_into().ok()? }))
        });
        Ok(leaders.collect())
    }

    fn fetch_once(&mut self, partition: i32, offset: i64) -> anyhow::Result<Bytes> {
        if !self.leaders.contains_key(&partition) {
            self.leaders = self.find_leaders()?;
        }
        let leader = self.leaders.get(&partition).context("it has no leader")?;

        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES);
        let name = TopicName(StrBytes::from_string(self.topic.into()));
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![FetchTopic::default().with_topic(name).with_partitions(vec![wanted])]);
        let call = async {
            // A connection goes back only after a whole exchange.
            let mut connection = match self.connections.remove(leader) {
                Some(connection) => connection,
                None => self.direct.connect(leader).await?,
            };
            let response = connection.call(FETCH_VERSION, &request).await?;
            self.connections.insert(leader.clone(), connection);
            anyhow::Ok(response)
        };
        let response = self.runtime.block_on(async { timeout(REQUEST_TIMEOUT, call).await })??;

        let records = response.responses.into_iter().flat_map(|topic| topic.partitions).find_map(|data| data.records);
        records.filter(|records| !records.is_empty()).context("its leader did not return the record")
    }
}
