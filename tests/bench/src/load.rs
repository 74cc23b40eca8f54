//! Load that is cheap enough to leave the cores to the nodes: one prepared `acks=all` request, sent again and
//! again from
//! one thread, and a reader that looks only at batch headers.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use hdrhistogram::Histogram;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Encodable;
use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Batches, Codec};
use raftsman_security::{AppProtocol, Socket};
use raftsman_tests::Client;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME};
use raftsman_wire::FrameReader;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, TIMEOUT, until};
use crate::topic::{PARTITIONS, PRODUCE_VERSION, Topic};

/// The precision of the latency histogram, which puts a percentile within 0.1%.
const SIGNIFICANT_DIGITS: u8 = 3;
const MAX_REPLY_BYTES: usize = 1 << 10;
/// What Java's consumer asks of a partition.
const FETCH_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// How many records are in a batch, and so in a request.
    pub(crate) records: u64,
    pub(crate) record_bytes: u64,
    /// How many of the topic's partitions are written to.
    pub(crate) partitions: i32,
    /// How many connections write to each of those partitions.
    pub(crate) connections: u32,
    /// How many requests are in flight on each connection.
    pub(crate) in_flight: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// As fast as possible, until the time is up or the bytes are written. Each connection sends at least one request.
    FlatOut { time: Duration, max_bytes: u64 },
    /// At a fixed rate. Latency counts from when a request was due, so a stall shows in all that it held back.
    Steady { time: Duration, bytes_per_second: u64 },
}

/// A load whose connections are open, and which no longer needs its cluster.
pub(crate) struct Connected {
    load: Load,
    /// Each socket, and the request that it sends.
    streams: Vec<(Socket, Bytes)>,
    runtime: Runtime,
    /// Where a reply has its error code.
    error_at: usize,
}

pub(crate) struct Written {
    pub(crate) requests: u64,
    pub(crate) records: u64,
    /// The size of the records' values.
    pub(crate) bytes: u64,
    latency_nanos: Histogram<u64>,
}

impl Load {
    pub(crate) const SINGLE: Self =
        Self { records: 1, record_bytes: 100, partitions: PARTITIONS, connections: 1, in_flight: 5 };
    /// The Java client's default batch.
    pub(crate) const SMALL: Self = Self { records: 16, record_bytes: 1000, ..Self::SINGLE };
    pub(crate) const LARGE: Self = Self { records: 512, ..Self::SMALL };
    pub(crate) const LONE: Self = Self { records: 1, partitions: 1, in_flight: 1, ..Self::SMALL };

    pub(crate) fn run(self, cluster: &Cluster, topic: &mut Topic, pace: Pace) -> Written {
        let written = self.connect(cluster, topic).run(pace);
        topic.records += written.records;
        written
    }

    pub(crate) fn connect(self, cluster: &Cluster, topic: &Topic) -> Connected {
        let mut batch = BatchBuilder::new(Codec::None);
        let mut value = vec![0; self.record_bytes as usize];
        for _ in 0..self.records {
            fastrand::fill(&mut value);
            batch.push(Timestamp::now(), None, Some(&value));
        }
        let batch = batch.finish();
        let (mut streams, runtime) = (Vec::new(), Builder::new_current_thread().enable_all().build().unwrap());
        for (partition, leader) in (0..self.partitions).zip(leader_addresses(cluster, topic)) {
            let frame = frame(&topic.name, partition, batch.clone());
            let connect =
                |_| runtime.block_on(cluster.credentials.connect(leader, AppProtocol::Kafka)).expect("cannot connect");
            streams.extend((0..self.connections).map(connect).map(|socket| (socket, frame.clone())));
        }
        // The error code follows the correlation id, the topic count, the name, the partition count and the index.
        Connected { load: self, streams, runtime, error_at: 4 + 4 + (2 + topic.name.len()) + 4 + 4 }
    }

    fn bytes(self) -> u64 {
        self.records * self.record_bytes
    }
}

fn leader_addresses(cluster: &Cluster, topic: &Topic) -> Vec<SocketAddr> {
    until("the leaders are known", || topic.leaders(cluster)).into_iter().map(|node| cluster.address(node)).collect()
}

fn frame(topic: &str, partition: i32, batch: Bytes) -> Bytes {
    let key = ApiKey::Produce;
    let header = RequestHeader::default().with_request_api_key(key as i16).with_request_api_version(PRODUCE_VERSION);
    let (mut body, mut frame) = (Vec::new(), Vec::new());
    header.encode(&mut body, key.request_header_version(PRODUCE_VERSION)).unwrap();
    requests::produce_to(topic, partition, batch, ALL).encode(&mut body, PRODUCE_VERSION).unwrap();
    frame.put_u32(body.len() as u32);
    frame.put_slice(&body);
    frame.into()
}

impl Connected {
    /// Returns once every request is acknowledged. No connection closes before that.
    pub(crate) fn run(self, pace: Pace) -> Written {
        let Self { load, streams, runtime, error_at } = self;
        let latencies = Arc::new(Mutex::new(Histogram::new(SIGNIFICANT_DIGITS).unwrap()));
        let (Pace::FlatOut { time, .. } | Pace::Steady { time, .. }) = pace;
        runtime.block_on(async {
            let (turns, mut tasks) = (Turns::for_each_of(streams.len(), load, pace), JoinSet::new());
            for ((socket, frame), turns) in streams.into_iter().zip(turns) {
                let stream = Stream { socket, frame, error_at };
                tasks.spawn(stream.run(turns, load.in_flight, latencies.clone()));
            }
            tokio::time::timeout(time + TIMEOUT, tasks.join_all()).await.expect("requests are still unanswered");
        });
        let latency_nanos = Arc::into_inner(latencies).unwrap().into_inner().unwrap();
        let requests = latency_nanos.len();
        Written { requests, records: requests * load.records, bytes: requests * load.bytes(), latency_nanos }
    }
}

impl Written {
    pub(crate) fn latency_ms(&self, percentile: f64) -> f64 {
        self.latency_nanos.value_at_percentile(percentile) as f64 / 1e6
    }
}

struct Stream {
    socket: Socket,
    frame: Bytes,
    error_at: usize,
}

impl Stream {
    async fn run(mut self, mut turns: Turns, in_flight: usize, latencies: Arc<Mutex<Histogram<u64>>>) -> Self {
        let (mut replies, mut unanswered, mut is_sending) = (FrameReader::new(MAX_REPLY_BYTES), VecDeque::new(), true);
        loop {
            tokio::select! {
                biased;
                turn = turns.next(), if is_sending && unanswered.len() < in_flight => match turn {
                    Some(due) => {
                        unanswered.push_back(due);
                        self.socket.write_all(&self.frame).await.expect("cannot send a request");
                        self.socket.flush().await.expect("cannot send a request");
                    }
                    None => is_sending = false,
                },
                read = replies.fill(&mut self.socket), if !unanswered.is_empty() => {
                    assert!(read.expect("cannot read a reply") > 0, "a node closed its connection");
                    while let Some(reply) = replies.next_frame().unwrap() {
                        let code = i16::from_be_bytes([reply[self.error_at], reply[self.error_at + 1]]);
                        assert_eq!(ResponseError::try_from_code(code), None, "a write was refused");
                        let due: Instant = unanswered.pop_front().expect("a reply has no request");
                        latencies.lock().unwrap().record(due.elapsed().as_nanos() as u64).unwrap();
                    }
                }
                else => return self,
            }
        }
    }
}

/// When one connection's requests are due.
enum Turns {
    FlatOut { is_first: bool, deadline: Instant, requests_left: Arc<AtomicI64> },
    Steady(mpsc::UnboundedReceiver<Instant>),
}

impl Turns {
    fn for_each_of(connections: usize, load: Load, pace: Pace) -> Vec<Self> {
        let start = Instant::now();
        match pace {
            Pace::FlatOut { time, max_bytes } => {
                let (deadline, left) = (start + time, Arc::new(AtomicI64::new((max_bytes / load.bytes()) as i64)));
                let turns = |_| Self::FlatOut { is_first: true, deadline, requests_left: left.clone() };
                (0..connections).map(turns).collect()
            }
            Pace::Steady { time, bytes_per_second } => {
                let (senders, receivers): (Vec<_>, Vec<_>) =
                    (0..connections).map(|_| mpsc::unbounded_channel()).unzip();
                let interval = Duration::from_secs_f64(load.bytes() as f64 / bytes_per_second as f64);
                // tokio's timers are late by up to a millisecond, which is as long as a write takes.
                thread::spawn(move || {
                    let schedule = (0..).map(|turn| start + interval * turn).take_while(|due| *due <= start + time);
                    schedule.zip(senders.iter().cycle()).try_for_each(|(due, connection)| {
                        thread::sleep(due.saturating_duration_since(Instant::now()));
                        connection.send(due)
                    })
                });
                receivers.into_iter().map(Self::Steady).collect()
            }
        }
    }

    /// Waits for the next request to be due. It is safe to cancel.
    async fn next(&mut self) -> Option<Instant> {
        match self {
            Self::Steady(schedule) => schedule.recv().await,
            Self::FlatOut { is_first, deadline, requests_left } => {
                let now = Instant::now();
                let has_more = requests_left.fetch_sub(1, Relaxed) > 0 && now < *deadline;
                (std::mem::take(is_first) || has_more).then_some(now)
            }
        }
    }
}

/// Fetches a whole topic, a partition at a time, checks that it gets every record, and returns how many bytes came.
pub(crate) fn read_back(cluster: &Cluster, topic: &Topic) -> u64 {
    let (mut records, mut bytes) = (0, 0);
    for (partition, leader) in (0..).zip(leader_addresses(cluster, topic)) {
        let (mut client, mut offset, mut end) = (Client::try_connect_as(leader, &cluster.credentials).unwrap(), 0, 1);
        while offset < end {
            let mut request = requests::fetch(&topic.name, &[(partition, offset)]);
            request.topics[0].partitions[0].partition_max_bytes = FETCH_BYTES;
            let reply = client.call_at(FETCH_BY_NAME, &request).responses.remove(0).partitions.remove(0);
            assert_eq!(ResponseError::try_from_code(reply.error_code), None, "a read was refused");
            for batch in Batches::new(&reply.records.unwrap_or_default()).flatten() {
                offset = batch.header().end_offset().0;
                records += batch.header().record_count() as u64;
                bytes += batch.header().size() as u64;
            }
            end = reply.high_watermark;
        }
    }
    assert_eq!(records, topic.records, "records read, and records acknowledged");
    bytes
}
