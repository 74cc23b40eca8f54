//! What a cluster costs at rest, and how it bears much data, many partitions and many clients.

use std::thread;
use std::time::Instant;

use super::speed::flat_out;
use crate::cluster::{Cluster, NODES, TIMEOUT};
use crate::load::{Load, Pace};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};

pub(super) fn footprint(cluster: &mut Cluster, plan: &Plan) -> Vec<Figure> {
    let mut topic = Topic::create(cluster, PARTITIONS, &[]);
    let mut figures = idle(cluster, plan, "Idle:");

    Load::SMALL.run(cluster, &mut topic, Pace::FlatOut { time: TIMEOUT, max_bytes: plan.at_most(1_000_000_000) });
    cluster.kill(&NODES);
    let restart = timed(|| {
        NODES.into_iter().for_each(|node| cluster.launch(node));
        topic.write_everywhere(cluster);
    });
    topic.settle(cluster);
    topic.verify(cluster);
    figures.push(Figure::cost("kill -9 of all, 1 GB a node: first write s", restart));
    figures
}

pub(super) fn scale(cluster: &mut Cluster, plan: &Plan) -> Vec<Figure> {
    let (name, start) = (format!("{} partitions:", plan.partitions), Instant::now());
    let mut topic = Topic::create(cluster, plan.partitions, &[]);
    let mut figures = vec![Figure::cost(format!("{name} create and write s"), start.elapsed().as_secs_f64())];
    topic.settle(cluster);
    figures.extend(idle(cluster, plan, &format!("{name} idle,")));

    Load::LONE.run(cluster, &mut topic, flat_out(plan, if cluster.product.is_kafka() { 15 } else { 1 }));
    let written = Load::LONE.run(cluster, &mut topic, flat_out(plan, 4));
    figures.push(Figure::cost(format!("{name} 1 in flight, p50 ms"), written.latency_ms(50.0)));
    topic.verify(cluster);

    let leader = cluster.raft_leader();
    let outage = timed(|| {
        cluster.kill(&[leader]);
        topic.write_everywhere(cluster);
    });
    figures.push(Figure::cost(format!("{name} kill -9 outage s"), outage));
    figures
}

/// Opens all connections to one node before the first request. Each must have its writes acknowledged.
pub(super) fn connections(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let mut topic = Topic::create(cluster, 1, &[]);
    let connected = Load { connections: plan.connections, ..Load::LONE }.connect(cluster, &topic);
    let (written, cost) = cluster.cost_of(|| connected.run(flat_out(plan, 5)));
    let memory = cluster.memory_mb();
    topic.records += written.records;
    topic.verify(cluster);

    let name = format!("{} connections, all served", plan.connections);
    vec![
        Figure::gain(format!("{name}: requests/s"), written.requests as f64 / cost.wall),
        Figure::cost(format!("{name}: p99 ms"), written.latency_ms(99.0)),
        Figure::cost(format!("{name}: MB a node"), memory),
    ]
}

fn idle(cluster: &Cluster, plan: &Plan, name: &str) -> Vec<Figure> {
    let rest = plan.seconds(8);
    thread::sleep(rest);
    let ((), cost) = cluster.cost_of(|| thread::sleep(rest));
    vec![
        Figure::cost(format!("{name} MB a node"), cluster.memory_mb()),
        Figure::cost(format!("{name} % of a core, all nodes"), cost.cpu / cost.wall * 100.0),
    ]
}

pub(super) fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
