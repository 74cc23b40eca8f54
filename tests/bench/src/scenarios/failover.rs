//! How long writes stop when a node does. Each is hit in turn, so the worst case includes the Raft leader.

use std::thread;
use std::time::Instant;

use anyhow::ensure;

use crate::cluster::{Cluster, NODES, until};
use crate::librdkafka::Clients;
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};

/// A producer that writes to every partition all the time, and gives up on nothing. Its first second is left out.
const PRODUCER: &str = "--rate 500 --warm-up 1 --duration 3600 --record-size 100 --round-robin --consume never \
                        -X linger.ms=1 -X delivery.timeout.ms=200000";
/// How many records each partition has once the producer's first second is well over.
const WARM_RECORDS: i64 = 100;
/// How many more records each partition must take to count as making progress.
const PROGRESS: i64 = 10;

type Fault = fn(&mut Cluster, i32);

pub(super) fn run(cluster: &mut Cluster, plan: &Plan) -> Vec<Figure> {
    let mut producer = start_producer(cluster, plan);
    let killed = worst_outage(cluster, plan, |cluster, node| cluster.kill(&[node]), Some(&mut producer));
    let killed_wait = longest_wait(producer, cluster);

    // librdkafka would wait for a frozen leader until its own timeout, whatever the cluster does.
    let frozen = worst_outage(cluster, plan, Cluster::freeze, None);

    let mut producer = start_producer(cluster, plan);
    worst_outage(cluster, plan, Cluster::terminate, Some(&mut producer));
    vec![
        Figure::cost("kill -9: worst outage s", killed),
        Figure::cost("Frozen node: worst outage s", frozen),
        Figure::cost("kill -9: librdkafka's longest wait s", killed_wait),
        Figure::cost("SIGTERM: librdkafka's longest wait s", longest_wait(producer, cluster)),
    ]
}

/// Seconds from a fault until every partition has taken a write.
fn worst_outage(cluster: &mut Cluster, plan: &Plan, fault: Fault, mut producer: Option<&mut Clients>) -> f64 {
    let (mut probed, mut worst) = (Topic::create(cluster, PARTITIONS, &[]), 0f64);
    for node in NODES.into_iter().take(plan.at_most(NODES.len() as u64) as usize) {
        let start = Instant::now();
        fault(cluster, node);
        probed.write_everywhere(cluster);
        worst = worst.max(start.elapsed().as_secs_f64());

        producer.iter_mut().for_each(|producer| wait_for_progress(producer, cluster, PROGRESS));
        cluster.revive(node);
        probed.settle(cluster);
        producer.iter().for_each(|producer| producer.topic.settle(cluster));
        thread::sleep(plan.seconds(2));
    }
    // The topic is not deleted: it is small, and a Kafka that has just started removes no files for 30 s.
    probed.verify(cluster);
    worst
}

fn start_producer(cluster: &Cluster, plan: &Plan) -> Clients {
    let mut producer = Clients::start(cluster, plan, PRODUCER);
    wait_for_progress(&mut producer, cluster, WARM_RECORDS);
    producer
}

/// Waits until each partition has committed this many more of the producer's records.
fn wait_for_progress(producer: &mut Clients, cluster: &Cluster, records: i64) {
    let mut first = None;
    until("librdkafka writes to every partition", || {
        producer.assert_running();
        let ends = producer.topic.ends(cluster)?;
        let before = first.get_or_insert_with(|| ends.clone());
        ensure!(ends.iter().zip(&*before).all(|(end, was)| end - was >= records), "{before:?} has become {ends:?}");
        Ok(())
    });
}

/// The producer's longest wait in seconds, from when a record was due to its acknowledgement.
fn longest_wait(mut producer: Clients, cluster: &Cluster) -> f64 {
    wait_for_progress(&mut producer, cluster, PROGRESS);
    producer.interrupt();
    let results = producer.wait();
    // Kafka can lose the first batch of a new partition, and librdkafka then counts it as written.
    if !cluster.product.is_kafka() {
        producer.topic.verify(cluster);
    }
    results.get("/produce/latency_ms/max") / 1e3
}
