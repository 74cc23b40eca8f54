//! Clients that cost far more than they send, each against a fresh node under a cap on its memory.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, FetchRequest, InitProducerIdRequest};
use raftsman_records::Codec;
use raftsman_tests::Client;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, text};

use crate::capped::{CAP_BYTES, CappedNode};
use crate::plan::Plan;
use crate::report::Figure;

const CONNECTIONS: u64 = 200;
const WIDE_PARTITIONS: u64 = 1700;
/// A client that waits longer than this for one response counts as not served.
const MAX_WAIT: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(10);

/// What a greedy client works with.
struct Greed<'a> {
    address: SocketAddr,
    plan: &'a Plan,
}

type GreedyClient = (&'static str, fn(&Greed));

const CLIENTS: [GreedyClient; 9] = [
    ("Compressed batches, 1 connection", |greed| compressed_batches(greed, 1)),
    ("Compressed batches, 200 connections", |greed| compressed_batches(greed, CONNECTIONS)),
    ("Consumers of a wide topic", wide_consumers),
    ("Fetch sessions", fetch_sessions),
    ("Members' metadata", members_metadata),
    ("Subscriptions", subscriptions),
    ("Groups", groups),
    ("Offsets", offsets),
    ("Transactional ids", transactional_ids),
];

pub(super) fn run(plan: &Plan) -> Vec<Figure> {
    let is_enforced = CappedNode::is_enforced();
    let condition = if is_enforced { "Capped at 512 MB" } else { "NOT capped (no Docker), only watched" };
    let against_a_fresh_node = |(name, client): GreedyClient| {
        let capped = CappedNode::start(plan, is_enforced);
        for (topic, partitions) in [("other", 1), ("narrow", 1), ("wide", plan.at_most(WIDE_PARTITIONS))] {
            capped.cluster.run(&format!("topic create {topic} --partitions {partitions}"));
            capped.cluster.wait_until_replicated(topic);
        }
        capped.cluster.coordinator("other");
        capped.cluster.transaction_coordinator("other");
        let greed = Greed { address: capped.node().kafka_address(), plan };
        let (wait, peak) = (worst_wait_beside(greed.address, || client(&greed)), capped.peak_bytes());
        eprintln!("  {name}: {} MB, and a wait of {wait:.0?}", peak / 1_000_000);
        assert!(peak < CAP_BYTES, "{name}: the node took {peak} bytes");
        assert!(wait < MAX_WAIT || plan.smoke, "{name}: the other client waited {wait:?}");
        [
            Figure::cost(format!("{name}: peak MB"), peak as f64 / 1e6),
            Figure::cost(format!("{name}: another client's worst wait ms"), wait.as_secs_f64() * 1e3),
        ]
    };
    CLIENTS.into_iter().flat_map(against_a_fresh_node).map(|figure| figure.under(condition)).collect()
}

/// Writes, reads and commits from before `greedy` begins until after it ends. Returns the longest that a request took.
fn worst_wait_beside(address: SocketAddr, greedy: impl FnOnce() + Send) -> Duration {
    let mut client = Client::connect(address);
    let mut round = || {
        let start = Instant::now();
        let offset = client.append("other", requests::batch("v"));
        let written = Instant::now();
        assert!(client.fetch("other", offset).records.is_some_and(|records| !records.is_empty()));
        let read = Instant::now();
        let committed = client.call_at(8, &requests::offset_commit("other", "other", offset));
        assert_eq!(committed.topics[0].partitions[0].error_code, 0);
        (written - start).max(read - written).max(read.elapsed())
    };
    round();
    thread::scope(|scope| {
        let (greedy, mut worst) = (scope.spawn(greedy), Duration::ZERO);
        while !greedy.is_finished() {
            worst = worst.max(round());
            thread::sleep(PAUSE_BETWEEN_ROUNDS);
        }
        worst.max(round())
    })
}

impl Greed<'_> {
    /// Calls `each` with the numbers below `count`, on that many connections at once. Both shrink with a short run.
    fn in_parallel(&self, connections: u64, count: u64, each: impl Fn(&mut Client, u64) + Sync) {
        let (next, count) = (AtomicU64::new(0), self.plan.at_most(count));
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|number| *number < count);
            let mut client = Client::connect(self.address);
            numbers.for_each(|number| each(&mut client, number));
        };
        thread::scope(|scope| (0..self.plan.at_most(connections)).for_each(|_| _ = scope.spawn(work)));
    }

    fn wide_partitions(&self) -> std::ops::Range<i32> {
        0..self.plan.at_most(WIDE_PARTITIONS) as i32
    }
}

fn fetch_from_start(topic: &str, partitions: impl Iterator<Item = i32>) -> FetchRequest {
    requests::fetch(topic, &Vec::from_iter(partitions.map(|index| (index, 0)))).with_max_bytes(50 << 20)
}

/// Pipelines 4 MB of batches in each codec, each of which holds 30 MiB of zeros, and then looks one up by time.
fn compressed_batches(greed: &Greed, connections: u64) {
    for codec in [Codec::Zstd, Codec::Gzip, Codec::Lz4, Codec::Snappy] {
        // More than that would not fit in `max.message.bytes` with snappy.
        let zeros = if codec == Codec::Snappy { 20 << 20 } else { 30 << 20 };
        let batch = requests::zeros(codec, 1, greed.plan.at_most(zeros) as usize);
        let each = greed.plan.at_most(4_000_000 / connections).div_ceil(batch.len() as u64);
        let request = requests::produce("narrow", batch, ALL);
        greed.in_parallel(connections, connections, |client, _| {
            let sent = Vec::from_iter((0..each).map(|_| client.send(&request)));
            sent.iter().for_each(|sent| assert_eq!(client.produced(sent).error_code, 0));
        });
    }
    greed.in_parallel(connections, connections, |client, _| assert_eq!(client.list_offset("narrow", 0).offset, 0));
}

/// Has 200 consumers ask for 50 MB each, in ranges of 30 KB. None reads its reply until all have asked.
fn wide_consumers(greed: &Greed) {
    let (mut producer, batch) = (Client::connect(greed.address), requests::batch([1; 30_000]));
    for index in greed.wide_partitions() {
        let sent = producer.send(&requests::produce_to("wide", index, batch.clone(), ALL));
        assert_eq!(producer.produced(&sent).error_code, 0);
    }
    let mut fetch = fetch_from_start("wide", greed.wide_partitions());
    fetch.topics[0].topic_id = producer.topic("wide").topic_id;
    let ask = |_| {
        let mut consumer = Client::connect(greed.address);
        (consumer.send(&fetch), consumer)
    };
    let consumers = Vec::from_iter((0..greed.plan.at_most(CONNECTIONS)).map(ask));
    thread::sleep(greed.plan.seconds(10));
    for (sent, mut consumer) in consumers {
        let partitions = consumer.receive(&sent).responses.remove(0).partitions;
        assert!(partitions.iter().all(|one| one.records.as_ref().is_some_and(|records| records.len() == batch.len())));
    }
}

/// Opens sessions with 3 MB of topic names each, with 100,000 partitions that do not exist, and of the wide topic.
fn fetch_sessions(greed: &Greed) {
    let long_names = (0..100).flat_map(|number| fetch_from_start(&format!("{number:x>30000}"), 0..1).topics);
    for (connections, count, request) in [
        (20, 1000, FetchRequest::default().with_topics(long_names.collect())),
        (8, 40, fetch_from_start("narrow", 0..100_000)),
        (CONNECTIONS, 2000, fetch_from_start("wide", greed.wide_partitions()).with_min_bytes(1).with_max_wait_ms(500)),
    ] {
        let request = request.with_session_epoch(0);
        greed.in_parallel(connections, count, |client, _| {
            assert_eq!(client.call_at(FETCH_BY_NAME, &request).error_code, 0);
        });
    }
}

/// Has 2,000 members join groups of their own, each with 1 MB of metadata.
fn members_metadata(greed: &Greed) {
    let metadata = vec![1; 1_000_000];
    greed.in_parallel(CONNECTIONS, 2000, |client, number| {
        client.call_at(requests::JOIN_AT_ONCE, &requests::join(&format!("group-{number}"), &metadata));
    });
}

/// Has 10,000 members of `group.protocol=consumer` each be assigned the whole wide topic.
fn subscriptions(greed: &Greed) {
    let heartbeat = ConsumerGroupHeartbeatRequest::default()
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(text("wide.*")));
    greed.in_parallel(20, 10_000, |client, number| {
        client.call(&heartbeat.clone().with_group_id(text(&format!("group-{number}"))));
    });
}

/// Commits one offset for each of 300,000 groups.
fn groups(greed: &Greed) {
    greed.in_parallel(CONNECTIONS, 300_000, |client, number| {
        client.call_at(8, &requests::offset_commit(&format!("group-{number}"), "narrow", 0));
    });
}

/// Commits every partition of the wide topic for each of 5,000 groups.
fn offsets(greed: &Greed) {
    let mut commit = requests::offset_commit("", "wide", 0);
    let first = commit.topics[0].partitions.remove(0);
    commit.topics[0].partitions.extend(greed.wide_partitions().map(|index| first.clone().with_partition_index(index)));
    greed.in_parallel(20, 5000, |client, number| {
        client.call_at(8, &commit.clone().with_group_id(text(&format!("group-{number}"))));
    });
}

/// Starts 30,000 producers, each with a transactional id of 30 KB.
fn transactional_ids(greed: &Greed) {
    let init = InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
    greed.in_parallel(CONNECTIONS, 30_000, |client, number| {
        client.call(&init.clone().with_transactional_id(Some(text(&format!("{number:x>30000}")))));
    });
}
