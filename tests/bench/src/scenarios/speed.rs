//! Throughput and latency of a healthy, warm cluster.

use std::time::Instant;

use raftsman_tests::requests::{self, ALL};
use raftsman_tests::{Client, Credentials};

use crate::cluster::{Cluster, NODES, until};
use crate::librdkafka::Clients;
use crate::load::{self, Load, Pace};
use crate::plan::Plan;
use crate::product::Product;
use crate::report::{Figure, median};
use crate::topic::{PARTITIONS, PRODUCE_VERSION, Topic};

const SHAPES: [(&str, Load); 4] = [
    ("100 B single", Load::SINGLE),
    ("16 KB batches", Load::SMALL),
    ("16 KB, 60 connections", Load { connections: 10, in_flight: 1, ..Load::SMALL }),
    ("512 KB batches", Load::LARGE),
];
const NEVER_FLUSH: &str = "flush.messages=9223372036854775807";
const KAFKA_WARM_UP_PASSES: u64 = 8;
const ROUNDS: usize = 3;
const ROUND_SECONDS: u64 = 2;
/// The most that is written to a topic flat out. The disk holds three times as much.
const MAX_TOPIC_BYTES: u64 = 1_000_000_000;
const MAX_READ_PASSES: u64 = 10;

pub(super) fn flat_out(plan: &Plan, seconds: u64) -> Pace {
    Pace::FlatOut { time: plan.seconds(seconds), max_bytes: plan.at_most(MAX_TOPIC_BYTES) }
}

/// Runs each shape of load unmeasured. A JVM is several times slower until it has compiled its hot paths, and compiles
/// them again whenever a new topic, a read or a deletion takes a path that is new to it. So Kafka gets many whole rounds,
/// most of them on topics that do not flush, which would take too long.
pub(super) fn warm_up(cluster: &Cluster, plan: &Plan) {
    let passes = if cluster.product.is_kafka() { plan.at_most(KAFKA_WARM_UP_PASSES) } else { 1 };
    for pass in 1..=passes {
        let configs = Vec::from_iter((pass % 3 != 1 && pass < passes).then_some(NEVER_FLUSH));
        for ((name, load), seconds) in SHAPES.into_iter().zip(if passes > 1 { [14, 4, 1, 1] } else { [1; 4] }) {
            let figures = round(cluster, &configs, name, load, flat_out(plan, seconds));
            eprintln!("  warming up, {}", figures[0]);
        }
    }
}

pub(super) fn throughput(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let pace = flat_out(plan, ROUND_SECONDS);
    let medians = |(name, load)| Figure::medians([(); ROUNDS].map(|()| round(cluster, &[], name, load, pace)));
    let mut figures: Vec<_> = SHAPES.into_iter().flat_map(medians).collect();
    figures.push(Figure::cost("Memory after load: MB a node", cluster.memory_mb()));
    figures
}

pub(super) fn tls(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let mut figures = throughput(cluster, plan);
    figures.extend(percentiles(cluster, "1 in flight", Load::LONE, flat_out(plan, 8)).into_iter().take(2));
    figures.into_iter().map(|figure| figure.under("TLS")).collect()
}

/// The node is alone, since three would leave no core for a second thread.
pub(super) fn threads(settings: &[&str], plan: &Plan) -> Vec<Figure> {
    let measure = |(threads, name)| {
        let product = Product::Raftsman { binary: plan.binary.clone(), threads: Some(threads), variables: Vec::new() };
        let cluster = Cluster::start(&product, &NODES[..1], &plan.directory, settings, Credentials::default());
        warm_up(&cluster, plan);
        throughput(&cluster, plan).into_iter().map(move |figure| figure.under(name))
    };
    [(1, "One thread"), (2, "Two threads")].into_iter().flat_map(measure).collect()
}

/// Writes to a new topic, and reads it back.
fn round(cluster: &Cluster, configs: &[&str], name: &str, load: Load, pace: Pace) -> Vec<Figure> {
    let mut topic = Topic::create(cluster, PARTITIONS, configs);
    let connected = load.connect(cluster, &topic);
    let (written, writing) = cluster.cost_of(|| connected.run(pace));
    topic.records += written.records;
    // CPU is counted in ticks, so the slower product must not be judged by less data.
    let passes = if load.records == 1 { 1 } else { (MAX_TOPIC_BYTES / written.bytes).clamp(1, MAX_READ_PASSES) };
    let ((), reading) = cluster.cost_of(|| (0..passes).for_each(|_| _ = load::read_back(cluster, &topic)));
    topic.finish(cluster);

    let (requests, gigabytes) = (written.requests as f64, written.bytes as f64 / 1e9);
    match load.records {
        1 => vec![
            Figure::gain(format!("{name}: requests/s"), requests / writing.wall),
            Figure::cost(format!("{name}: CPU µs/request"), writing.cpu * 1e6 / requests),
        ],
        _ => vec![
            Figure::gain(format!("{name}: MB/s"), gigabytes * 1e3 / writing.wall),
            Figure::cost(format!("{name}: CPU s/GB"), writing.cpu / gigabytes),
            Figure::cost(format!("{name}: consume CPU s/GB"), reading.cpu / gigabytes / passes as f64),
        ],
    }
}

pub(super) fn latency(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let steady = Pace::Steady { time: plan.seconds(40), bytes_per_second: 40_000_000 };
    let mut figures = percentiles(cluster, "1 in flight", Load::LONE, flat_out(plan, 8));
    figures.extend(percentiles(cluster, "Steady 40 MB/s", Load { records: 128, ..Load::SMALL }, steady));
    figures
}

fn percentiles(cluster: &Cluster, name: &str, load: Load, pace: Pace) -> Vec<Figure> {
    let mut topic = Topic::create(cluster, PARTITIONS, &[]);
    let written = load.run(cluster, &mut topic, pace);
    topic.finish(cluster);
    [50.0, 99.0, 99.9].map(|at| Figure::cost(format!("{name}: p{at} ms"), written.latency_ms(at))).into()
}

/// Keyed traffic: one request to each leader holds a record for each of its partitions, again and again.
pub(super) fn wide(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    const WIDTH: i32 = 600;
    let mut topic = Topic::create(cluster, if plan.smoke { plan.partitions } else { WIDTH }, &[]);
    let leaders = until("the leaders are known", || topic.leaders(cluster));
    let template = requests::produce(&topic.name, requests::batch("v".repeat(1000)), ALL);
    let mut calls = NODES.map(|node| {
        let (mut request, write) = (template.clone(), &template.topic_data[0].partition_data[0]);
        let led = (0..).zip(&leaders).filter(|(_, leader)| **leader == node);
        request.topic_data[0].partition_data = led.map(|(index, _)| write.clone().with_index(index)).collect();
        (Client::try_connect_as(cluster.address(node), &cluster.credentials).expect("cannot connect"), request)
    });
    let mut rounds_for = |seconds| {
        let (end, mut rounds) = (Instant::now() + plan.seconds(seconds), Vec::new());
        while rounds.is_empty() || Instant::now() < end {
            let began = Instant::now();
            let sent = calls.each_mut().map(|(client, request)| client.send_at(PRODUCE_VERSION, &*request));
            for ((client, _), sent) in calls.iter_mut().zip(&sent) {
                let answers = client.receive(sent).responses.into_iter().flat_map(|topic| topic.partition_responses);
                answers.for_each(|answer| assert_eq!(answer.error_code, 0, "a write was refused"));
            }
            rounds.push(began.elapsed().as_secs_f64() * 1e3);
        }
        rounds
    };
    let (warm_up, rounds) = (rounds_for(if cluster.product.is_kafka() { 8 } else { 1 }), rounds_for(4));
    topic.records += (warm_up.len() + rounds.len()) as u64 * topic.partitions as u64;
    let name = format!("1 KB to each of {} partitions: p50 ms", topic.partitions);
    topic.finish(cluster);
    vec![Figure::cost(name, median(&rounds))]
}

pub(super) fn librdkafka(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    const RECORD_BYTES: u64 = 1000;
    let flat_out = format!("--count {}", plan.at_most(MAX_TOPIC_BYTES / RECORD_BYTES));
    let steady = format!("--rate 10000 --count {}", plan.at_most(40_000));
    // librdkafka can take most of a second to get going. Flat out, nothing but its shortness bounds what this writes.
    let warm_up = plan.at_most(1500) as f64 / 1e3;
    let mut figures = Vec::new();
    for (name, codec) in [("librdkafka", "none"), ("librdkafka, lz4", "lz4")] {
        // The first pass only warms the codec's path, and that of idempotent writes.
        let [_, flat_out, steady] = [&flat_out, &flat_out, &steady].map(|pace| {
            let flags = format!("--record-size {RECORD_BYTES} --compression {codec} --warm-up {warm_up} {pace}");
            let mut clients = Clients::start(cluster, plan, &flags);
            let results = clients.wait();
            clients.topic.finish(cluster);
            results
        });
        figures.push(Figure::gain(format!("{name}: MB/s written and read"), flat_out.get("/consume/mb_per_second")));
        for at in ["p50", "p99"] {
            let latency = steady.get(&format!("/consume/latency_ms/{at}"));
            figures.push(Figure::cost(format!("{name}, 10 MB/s: end-to-end {at} ms"), latency));
        }
    }
    figures
}
