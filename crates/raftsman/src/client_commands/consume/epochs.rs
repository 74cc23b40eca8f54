//! Finds the leader epoch of a record. rdkafka's safe API does not give it, so the batch headers are fetched again.

use std::collections::{HashMap, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use raftsman_ids::LeaderEpoch;
use raftsman_metadata::Address;
use raftsman_records::Batches;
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

pub(super) struct Epochs<'a> {
    consumer: &'a Consumer,
    topic: &'a str,
    runtime: Runtime,
    direct: DirectConnector,
    /// The open connections, by node id.
    connections: HashMap<i32, Connection>,
    /// By partition, the batches ahead of the reader. A committed record's epoch never changes.
    ahead: HashMap<i32, VecDeque<BatchEpoch>>,
}

struct BatchEpoch {
    last_offset: i64,
    epoch: LeaderEpoch,
}

impl<'a> Epochs<'a> {
    pub(super) fn new(brokers: &Brokers, consumer: &'a Consumer, topic: &'a str) -> anyhow::Result<Self> {
        let direct = brokers.direct_connector().context("--print epoch makes connections of its own")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { consumer, topic, runtime, direct, connections: HashMap::new(), ahead: HashMap::new() })
    }

    /// A record's leader epoch, or a warning and `None` if the leader does not give it. Offsets within a partition must
    /// not go back.
    pub(super) fn of(&mut self, partition: i32, offset: i64, interrupt: &Interrupt) -> Option<LeaderEpoch> {
        let ahead = self.ahead.entry(partition).or_default();
        while ahead.pop_front_if(|batch| batch.last_offset < offset).is_some() {}
        if let Some(batch) = ahead.front() {
            return Some(batch.epoch);
        }
        let start = Instant::now();
        loop {
            match self.fetch(partition, offset) {
                Ok(batches) => return Some(self.ahead.entry(partition).insert_entry(batches).get().front()?.epoch),
                Err(error) if start.elapsed() > RETRY_TIMEOUT || interrupt.is_raised() => {
                    self.consumer.context().once(&format!("cannot learn an epoch of partition {partition}: {error}"));
                    return None;
                }
                Err(_) => thread::sleep(CHECK_INTERVAL),
            }
        }
    }

    fn fetch(&mut self, partition: i32, offset: i64) -> anyhow::Result<VecDeque<BatchEpoch>> {
        let metadata = self.consumer.fetch_metadata(Some(self.topic), REQUEST_TIMEOUT)?;
        let state = metadata.topics().iter().flat_map(|topic| topic.partitions()).find(|state| state.id() == partition);
        let leader = state.and_then(|state| metadata.brokers().iter().find(|broker| broker.id() == state.leader()));
        let leader = leader.context("it has no leader")?;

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
            let mut connection = match self.connections.remove(&leader.id()) {
                Some(connection) => connection,
                None => {
                    self.direct
                        .connect(&Address { host: leader.host().into(), port: leader.port().try_into()? })
                        .await?
                }
            };
            let response = connection.call(FETCH_VERSION, &request).await?;
            self.connections.insert(leader.id(), connection);
            anyhow::Ok(response)
        };
        let response = self.runtime.block_on(async { timeout(REQUEST_TIMEOUT, call).await })??;

        let records = response.responses.into_iter().flat_map(|topic| topic.partitions).find_map(|data| data.records);
        let batches = batch_epochs(&records.unwrap_or_default());
        ensure!(!batches.is_empty(), "its leader did not return the record");
        Ok(batches)
    }
}

/// The epoch of each whole batch. A fetch may end within a batch, which the next one starts with.
fn batch_epochs(records: &[u8]) -> VecDeque<BatchEpoch> {
    let headers = Batches::new(records).map_while(Result::ok).map(|batch| *batch.header());
    headers.map(|header| BatchEpoch { last_offset: header.last_offset().0, epoch: header.leader_epoch() }).collect()
}
