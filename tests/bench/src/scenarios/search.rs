//! `raftsman consume --key`, from the command's start to its end, and what searching costs a producer.

use std::process::Command;
use std::thread;
use std::time::Instant;

use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec};
use raftsman_tests::Client;
use raftsman_tests::requests::{self, ALL};

use super::tenants::p99_beside;
use crate::cluster::{Cluster, NODES, until};
use crate::plan::Plan;
use crate::report::{Figure, median};
use crate::topic::{PARTITIONS, Topic};

const BATCH_RECORDS: u64 = 1000;
const VALUE_BYTES: usize = 100;
const ROUNDS: u64 = 3;

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (name, records, partitions) in [
        ("1 million", 1_000_000, PARTITIONS),
        ("10 million", 10_000_000, PARTITIONS),
        ("10 million in 1 partition", 10_000_000, 1),
    ] {
        let (mut topic, records) = (Topic::create(cluster, partitions, &[]), plan.at_most(records));
        fill(cluster, &mut topic, records);
        let line = |flags: &str| {
            let (kafka, admin) = (cluster.address(NODES[0]), cluster.admin_address(NODES[0]));
            format!("consume {} --to-end -b {kafka} --admin {admin} {flags}", topic.name)
        };
        let (by_key, by_pattern) =
            (line(&format!("--key key-{}", records / 2)), line(&format!("--grep id.:{}[,}}]", records / 2)));
        let seconds = |line: &str| median(&Vec::from_iter((0..plan.at_most(ROUNDS)).map(|_| find_one(plan, line))));
        figures.push(Figure::cost(format!("One key among {name}: s"), seconds(&by_key)));
        figures.push(Figure::cost(format!("One pattern among {name}: s"), seconds(&by_pattern)));
        if name == "10 million" {
            figures.extend(cost_to_a_producer(cluster, plan, &by_key));
        }
        topic.finish(cluster);
    }
    figures
}

/// Writes records of JSON, each with a key of its own.
fn fill(cluster: &Cluster, topic: &mut Topic, records: u64) {
    let leaders = until("the leaders are known", || topic.leaders(cluster));
    let mut clients = Vec::from_iter(leaders.iter().map(|leader| Client::connect(cluster.address(*leader))));
    for (first, partition) in (0..records).step_by(BATCH_RECORDS as usize).zip((0..topic.partitions).cycle()) {
        let (mut batch, now) = (BatchBuilder::new(Codec::None), Timestamp::now());
        for number in first..records.min(first + BATCH_RECORDS) {
            let value = format!("{:VALUE_BYTES$}", format!(r#"{{"id":{number},"state":"paid"}}"#));
            batch.push(now, Some(format!("key-{number}").as_bytes()), Some(value.as_bytes()));
        }
        let client = &mut clients[partition as usize];
        let sent = client.send(&requests::produce_to(&topic.name, partition, batch.finish(), ALL));
        assert_eq!(client.produced(&sent).error_code, 0, "a write was refused");
    }
    topic.records += records;
}

/// Returns how many seconds a command took to print its one record.
fn find_one(plan: &Plan, line: &str) -> f64 {
    let began = Instant::now();
    let output = Command::new(&plan.binary).args(line.split(' ')).output().expect("cannot run raftsman");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "Read 1 record.\n", "{line}");
    began.elapsed().as_secs_f64()
}

fn cost_to_a_producer(cluster: &Cluster, plan: &Plan, search: &str) -> [Figure; 2] {
    let (topic, time) = (Topic::create(cluster, 1, &[]), plan.seconds(10));
    let mut client = Client::connect(cluster.address(until("the leader is known", || topic.leaders(cluster))[0]));
    let (alone, ..) = p99_beside(&mut client, &topic.name, || (thread::sleep(time), 0).1);
    let (beside, ..) = p99_beside(&mut client, &topic.name, || {
        let began = Instant::now();
        while began.elapsed() < time {
            find_one(plan, search);
        }
        0
    });
    [Figure::cost("A producer's p99 ms, alone", alone), Figure::cost("A producer's p99 ms, beside searches", beside)]
}
