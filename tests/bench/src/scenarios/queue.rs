//! A share group whose 16 workers take a backlog from one partition, and accept every record.

use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::load::{Load, Pace};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::Topic;
use crate::workers::{Appetite, Workers};

/// Each shape's name, the size of its records, and what a worker asks for.
const SHAPES: [(&str, u64, Appetite); 4] = [
    ("1 KB, stock workers", 1000, Appetite::DEFAULT),
    ("1 KB", 1000, Appetite::TUNED),
    ("100 B", 100, Appetite::TUNED),
    ("1 KB, one at a time", 1000, Appetite::ONE_RECORD),
];
const BATCH_BYTES: u64 = 16_000;
const BACKLOG_BYTES: u64 = 500_000_000;
const ROUNDS: usize = 3;
const ROUND_SECONDS: u64 = 3;

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let measure = |(name, record_bytes, appetite)| {
        let mut topic = Topic::create(cluster, 1, &[]);
        let load = Load { records: BATCH_BYTES / record_bytes, record_bytes, partitions: 1, ..Load::SMALL };
        let max_bytes = plan.at_most(BACKLOG_BYTES) + Workers::MAX_HELD * record_bytes;
        load.run(cluster, &mut topic, Pace::FlatOut { time: Duration::from_secs(60), max_bytes });

        let warm = Instant::now() + plan.seconds(if cluster.product.is_kafka() { 40 } else { 1 });
        while Instant::now() < warm {
            eprintln!("  warming up, {}", round(cluster, plan, &topic, name, appetite)[0]);
        }
        let figures = Figure::medians([(); ROUNDS].map(|()| round(cluster, plan, &topic, name, appetite)));
        topic.finish(cluster);
        figures
    };
    SHAPES.into_iter().flat_map(measure).collect()
}

/// Has a new group work from the start of the topic.
fn round(cluster: &Cluster, plan: &Plan, topic: &Topic, name: &str, appetite: Appetite) -> Vec<Figure> {
    let mut workers = Workers::join(cluster, topic, appetite);
    let (accepted, cost) = cluster.cost_of(|| workers.work(plan.seconds(ROUND_SECONDS)));
    workers.leave(cluster);
    vec![
        Figure::gain(format!("Queue, {name}: records/s"), accepted as f64 / cost.wall),
        Figure::cost(format!("Queue, {name}: CPU µs/record"), cost.cpu * 1e6 / accepted as f64),
    ]
}
