//! Transactions a second and commits a second, by librdkafka's clients. Each client has a thread, and one call at a time.

use std::thread;
use std::time::{Duration, Instant};

use raftsman_tests::client_config;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::cluster::{Cluster, NODES, TIMEOUT};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};

const SECONDS: u64 = 4;
const DELIVERY_POLL: Duration = Duration::from_micros(200);

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let config = client_config(&NODES.map(|node| cluster.address(node).to_string()).join(","));
    let mut topic = Topic::create(cluster, PARTITIONS, &[]);
    let (transactions, mut figures) = transactions(cluster, plan, &config, &topic.name);
    // A transaction leaves a record and a marker in each partition.
    topic.records += 2 * PARTITIONS as u64 * transactions;
    figures.extend(commits(cluster, plan, &config, &topic.name));
    topic.finish(cluster);
    figures
}

/// Runs a producer for each partition. Each of their transactions writes one record of 1,000 B to every partition.
/// Returns how many were committed.
fn transactions(cluster: &Cluster, plan: &Plan, config: &ClientConfig, topic: &str) -> (u64, Vec<Figure>) {
    let producers = Vec::from_iter((0..PARTITIONS).map(|number| {
        let mut config = config.clone();
        config.set("transactional.id", format!("{topic}-{number}")).set("linger.ms", "0");
        let producer: ThreadedProducer<DefaultProducerContext> = config.create().expect("cannot make a producer");
        producer.init_transactions(TIMEOUT).expect("cannot start a transactional producer");
        producer
    }));
    let (counts, figures) = measure(cluster, plan, "transaction", &producers, |producer, _| {
        producer.begin_transaction().expect("cannot begin a transaction");
        for partition in 0..PARTITIONS {
            let record = BaseRecord::<(), _>::to(topic).partition(partition).payload(&[b'v'; 1000]);
            producer.send(record).map_err(|(error, _)| error).expect("cannot queue a record");
        }
        // The Rust binding would otherwise wait for the records in steps of 100 ms.
        while producer.in_flight_count() > 0 {
            thread::sleep(DELIVERY_POLL);
        }
        producer.commit_transaction(TIMEOUT).expect("cannot commit a transaction");
    });
    (counts.iter().sum(), figures)
}

/// Runs a group with a consumer for each partition. Each commits one offset after another.
fn commits(cluster: &Cluster, plan: &Plan, config: &ClientConfig, topic: &str) -> Vec<Figure> {
    let offsets = |partition, offset| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, offset).expect("the offset is valid");
        offsets
    };
    let consumers = Vec::from_iter((0..PARTITIONS).map(|partition| {
        let consumer: BaseConsumer = config.clone().set("group.id", topic).create().expect("cannot make a consumer");
        (partition, consumer)
    }));
    let (counts, figures) = measure(cluster, plan, "commit", &consumers, |(partition, consumer), count| {
        let next = offsets(*partition, Offset::Offset(count as i64 + 1));
        consumer.commit(&next, CommitMode::Sync).expect("cannot commit an offset");
    });
    for ((partition, consumer), count) in consumers.iter().zip(counts) {
        let stored =
            consumer.committed_offsets(offsets(*partition, Offset::Invalid), TIMEOUT).expect("cannot read offsets");
        assert_eq!(stored.elements()[0].offset(), Offset::Offset(count as i64), "the last offset that was committed");
    }
    figures
}

/// Has each client repeat `step`, first to warm up. `step` is told how often its client has run it, which is also returned.
fn measure<C: Sync>(
    cluster: &Cluster,
    plan: &Plan,
    name: &str,
    clients: &[C],
    step: impl Fn(&C, u64) + Sync,
) -> (Vec<u64>, Vec<Figure>) {
    let mut counts = vec![0; clients.len()];
    let mut run_for = |time: Duration| {
        let (end, step) = (Instant::now() + time, &step);
        thread::scope(|scope| {
            for (client, count) in clients.iter().zip(&mut counts) {
                scope.spawn(move || {
                    let first = *count;
                    while *count == first || Instant::now() < end {
                        step(client, *count);
                        *count += 1;
                    }
                });
            }
        });
        counts.iter().sum::<u64>()
    };
    let before = run_for(plan.seconds(if cluster.product.is_kafka() { 12 } else { 2 }));
    let (after, cost) = cluster.cost_of(|| run_for(plan.seconds(SECONDS)));
    let done = (after - before) as f64;
    let figures = vec![
        Figure::gain(format!("librdkafka: {name}s/s"), done / cost.wall),
        Figure::cost(format!("librdkafka: CPU µs/{name}"), cost.cpu * 1e6 / done),
    ];
    (counts, figures)
}
