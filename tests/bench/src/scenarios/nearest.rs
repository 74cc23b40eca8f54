//! How much later a consumer gets a record from a follower than from the leader (KIP-392).

use std::time::Instant;

use anyhow::ensure;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME};
use raftsman_tests::{Client, entries};

use crate::cluster::{Cluster, NODES, until};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PRODUCE_VERSION, Topic};

/// The two replicas take turns, so that a change in the machine's load falls on both.
const TURNS: u64 = 5;
const TURN_SECONDS: u64 = 1;
const MAX_WAIT_MS: i32 = 10_000;

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..plan.at_most(TURNS) {
        for (is_follower, times) in [false, true].into_iter().zip(&mut times) {
            // A new topic each time, since a follower goes on asking for prompt news after its last consumer.
            let mut topic = Topic::create(cluster, 1, &[]);
            times.extend(time_deliveries(cluster, &mut topic, is_follower, plan));
            topic.finish(cluster);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let percentiles = |(name, times): (&'static str, Vec<f64>)| {
        [50, 99].map(|at| Figure::cost(format!("Write to read at {name}: p{at} ms"), times[times.len() * at / 100]))
    };
    ["the leader", "a follower"].into_iter().zip(times).flat_map(percentiles).collect()
}

/// Writes one record at a time, and returns the milliseconds from each write until a waiting consumer had it.
fn time_deliveries(cluster: &Cluster, topic: &mut Topic, is_follower: bool, plan: &Plan) -> Vec<f64> {
    let leader = until("the leader is known", || topic.leaders(cluster))[0];
    let source = NODES.into_iter().find(|node| (*node != leader) == is_follower).expect("each node has a replica");
    let [mut producer, mut consumer] = [leader, source]
        .map(|node| Client::try_connect_as(cluster.address(node), &cluster.credentials).expect("cannot connect"));
    let write = requests::produce(&topic.name, requests::batch("v".repeat(100)), ALL);
    until("the replica serves all that is committed", || {
        let reply = consumer.try_call_at(FETCH_BY_NAME, &requests::fetch(&topic.name, &[(0, 0)]))?;
        let data = &reply.responses[0].partitions[0];
        ensure!(data.high_watermark == topic.records as i64, "it answers {data:?}");
        Ok(())
    });
    let (end, mut times) = (Instant::now() + plan.seconds(TURN_SECONDS), Vec::new());
    while times.is_empty() || Instant::now() < end {
        let fetch = requests::fetch(&topic.name, &[(0, topic.records as i64)]);
        let waiting = consumer.send_at(FETCH_BY_NAME, &fetch.with_min_bytes(1).with_max_wait_ms(MAX_WAIT_MS));
        let began = Instant::now();
        let written = producer.send_at(PRODUCE_VERSION, &write);
        let data = consumer.receive(&waiting).responses.remove(0).partitions.remove(0);
        times.push(began.elapsed().as_secs_f64() * 1e3);
        let offsets = Vec::from_iter(entries(&data.records.unwrap_or_default()).iter().map(|entry| entry.offset));
        assert_eq!((data.error_code, offsets), (0, vec![topic.records as i64]), "the consumer got no record");
        assert_eq!(producer.produced(&written).error_code, 0, "a write was refused");
        topic.records += 1;
    }
    times
}
