//! The members of a share group, cheap enough to leave the cores to the nodes: one thread runs them all, and they look
//! only at batch headers. Like Java's, each acknowledges its records in the fetch for the next ones.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::join_all;
use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
use kafka_protocol::messages::{FindCoordinatorRequest, ShareFetchRequest, ShareGroupHeartbeatRequest};
use raftsman_records::Batches;
use raftsman_security::AppProtocol;
use raftsman_tests::requests::{self, text};
use raftsman_tests::shares::{self, ACCEPT, RECORD_LIMIT, outcome};
use raftsman_wire::Connection;
use tokio::runtime::{Builder, Runtime};

use crate::cluster::{Cluster, TIMEOUT, until};
use crate::topic::Topic;

const WORKERS: usize = 16;
const FETCH_VERSION: i16 = 2;
const METADATA_WITH_IDS: i16 = 10;
/// The member epoch that leaves a group, and the session epoch that closes a session.
const FINAL_EPOCH: i32 = -1;

/// What a worker asks for in each fetch.
#[derive(Clone, Copy)]
pub(crate) struct Appetite {
    max_records: i32,
    max_bytes: i32,
    acquire_mode: i8,
}

/// A new share group on a topic's first partition.
pub(crate) struct Workers {
    group: String,
    topic: String,
    coordinator: i32,
    /// How many records may be taken with enough left that no worker waits for more.
    backlog: u64,
    workers: Vec<Worker>,
    runtime: Runtime,
}

struct Worker {
    connection: Connection,
    /// The next fetch, which accepts the records of the last.
    request: ShareFetchRequest,
    acquired: Vec<Range<i64>>,
}

impl Appetite {
    /// That of Java's share consumer, and of librdkafka's.
    pub(crate) const DEFAULT: Self = Self { max_records: 500, max_bytes: 50 << 20, acquire_mode: 0 };
    /// Kafka walks all the batches within `fetch.max.bytes` for each fetch, so it does far better with less.
    pub(crate) const TUNED: Self = Self { max_bytes: 512 << 10, ..Self::DEFAULT };
    pub(crate) const ONE_RECORD: Self = Self { max_records: 1, max_bytes: 16 << 10, acquire_mode: RECORD_LIMIT };
}

impl Workers {
    /// More records than all the workers hold at once, although a broker finishes the batch that it has begun.
    pub(crate) const MAX_HELD: u64 = WORKERS as u64 * 1000;

    /// Returns once the first worker holds records, so the partition's leader has loaded the group's state.
    pub(crate) fn join(cluster: &Cluster, topic: &Topic, appetite: Appetite) -> Self {
        let group = format!("queue{:08x}", fastrand::u32(..));
        let coordinator = create_group(cluster, &group, &topic.name);
        let (leader, topic_id) = until("the leader is known", || {
            let described = cluster.call_any(METADATA_WITH_IDS, &requests::metadata(&topic.name))?;
            Ok((topic.leaders(cluster)?[0], described.topics[0].topic_id))
        });
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let workers = Vec::from_iter(member_ids().map(|member| {
            heartbeat(cluster, coordinator, &shares::heartbeat(&group, &member, &topic.name));
            let socket = runtime.block_on(cluster.credentials.connect(cluster.address(leader), AppProtocol::Kafka));
            let partitions = vec![FetchPartition::default()];
            let request = ShareFetchRequest::default()
                .with_group_id(Some(text(&group)))
                .with_member_id(Some(text(&member)))
                .with_max_wait_ms(500)
                .with_min_bytes(1)
                .with_max_bytes(appetite.max_bytes)
                .with_max_records(appetite.max_records)
                .with_batch_size(appetite.max_records)
                .with_share_acquire_mode(appetite.acquire_mode)
                .with_topics(vec![FetchTopic::default().with_topic_id(topic_id).with_partitions(partitions)]);
            Worker { connection: Connection::new(socket.expect("cannot connect")), request, acquired: Vec::new() }
        }));
        let backlog = topic.records - Self::MAX_HELD;
        let mut joined = Self { group, topic: topic.name.clone(), coordinator, backlog, workers, runtime };
        until("a worker has records", || {
            let count = joined.runtime.block_on(joined.workers[0].fetch());
            (count > 0).then_some(()).context("it has none")
        });
        joined
    }

    /// Works until the time is up or the backlog is done, and returns how many records were accepted. Each must have been
    /// delivered once, with none left out.
    pub(crate) fn work(&mut self, time: Duration) -> u64 {
        let (deadline, taken, backlog) = (Instant::now() + time, &Cell::new(0), self.backlog);
        let working = join_all(self.workers.iter_mut().map(async |worker| {
            while worker.request.share_session_epoch == 0 || Instant::now() < deadline && taken.get() < backlog {
                let count = worker.fetch().await;
                taken.set(taken.get() + count);
            }
            worker.request.share_session_epoch = FINAL_EPOCH;
            worker.fetch().await;
        }));
        let patiently = async { tokio::time::timeout(time + TIMEOUT, working).await };
        self.runtime.block_on(patiently).expect("fetches are still unanswered");

        let mut acquired = Vec::from_iter(self.workers.iter().flat_map(|worker| worker.acquired.clone()));
        acquired.sort_by_key(|offsets| offsets.start);
        let accepted = acquired.into_iter().fold(0, |end, offsets| {
            assert_eq!(offsets.start, end, "a record was delivered twice, or left out");
            offsets.end
        });
        accepted as u64
    }

    pub(crate) fn leave(self, cluster: &Cluster) {
        for member in member_ids() {
            let request = shares::heartbeat(&self.group, &member, &self.topic).with_member_epoch(FINAL_EPOCH);
            heartbeat(cluster, self.coordinator, &request.with_subscribed_topic_names(None));
        }
    }
}

impl Worker {
    /// Accepts the records that the worker holds, and returns how many it has acquired in their place.
    async fn fetch(&mut self) -> u64 {
        let response = self.connection.call(FETCH_VERSION, &self.request).await.expect("cannot fetch");
        outcome(response.error_code).expect("a fetch was refused");
        self.request.share_session_epoch += 1;
        let verdicts = &mut self.request.topics[0].partitions[0].acknowledgement_batches;
        let Some(partition) = response.responses.first().and_then(|topic| topic.partitions.first()) else {
            assert!(verdicts.is_empty(), "acknowledgements got no answer");
            return 0;
        };
        outcome(partition.error_code).expect("a partition was refused");
        outcome(partition.acknowledge_error_code).expect("acknowledgements were refused");
        verdicts.clear();

        let batches = Batches::new(partition.records.as_deref().unwrap_or_default()).flatten();
        let sent = batches.map(|batch| batch.header().base_offset().0..batch.header().end_offset().0);
        let sent = sent.reduce(|so_far, batch| so_far.start..batch.end).unwrap_or_default();
        let mut count = 0;
        for records in &partition.acquired_records {
            let (first, last) = (records.first_offset, records.last_offset);
            assert!(sent.contains(&first) && sent.contains(&last), "acquired records were not sent");
            let verdict = AcknowledgementBatch::default().with_first_offset(first).with_last_offset(last);
            verdicts.push(verdict.with_acknowledge_types(vec![ACCEPT]));
            self.acquired.push(first..last + 1);
            count += (last + 1 - first) as u64;
        }
        count
    }
}

/// Makes a group start at the topic's first record, and returns its coordinator.
fn create_group(cluster: &Cluster, group: &str, topic: &str) -> i32 {
    until("a share group is created", || {
        let found = cluster.call_any(3, &FindCoordinatorRequest::default().with_key(text(group)))?;
        outcome(found.error_code)?;
        let altered = cluster.call(found.node_id.0, 0, &shares::alter_offsets(group, topic, 0))?;
        outcome(altered.error_code)?;
        outcome(altered.responses[0].partitions[0].error_code)?;
        Ok(found.node_id.0)
    })
}

fn heartbeat(cluster: &Cluster, coordinator: i32, request: &ShareGroupHeartbeatRequest) {
    until("a heartbeat is taken", || Ok(outcome(cluster.call(coordinator, 1, request)?.error_code)?));
}

/// Ids of the form that Kafka wants, which is 16 bytes in base64.
fn member_ids() -> impl Iterator<Item = String> {
    (0..WORKERS).map(|number| format!("worker{number:015}A"))
}
