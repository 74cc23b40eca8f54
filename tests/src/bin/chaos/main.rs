//! Chaos on real processes: seeded faults under librdkafka producers, committing groups, a transactional pipeline
//! and a queue, whose history is checked afterwards. The seed fixes the faults, and not how they fall among the
//! requests.

mod disks;
mod faults;
mod lost_tail;
mod many_topics;
mod network;
mod pipeline;
mod progress;
mod queue;
mod queue_worker;
mod shell;
mod worker;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{panic, thread};

use clap::{Parser, value_parser};
use fastrand::Rng;
use raftsman_ids::Timestamp;
use raftsman_tests::{Cluster, Load};

use disks::Disk;
use many_topics::ManyTopics;
use pipeline::Pipeline;
use queue::Queue;

/// The exit status that tells "did not run" from a failure, as in the compose drill.
const NOT_RUN: u8 = 2;
const VOTERS: i32 = 3;
const PRODUCERS: usize = 2;
const MEMBERS: usize = 2;
/// The topics under load. With a minimum ISR of 1 a leader carries on alone, and with 2 it must not.
const TOPICS: [(&str, &str); 2] = [("one", "min.insync.replicas=1"), ("two", "min.insync.replicas=2")];
const SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
    "log.segment.bytes=262144",
    "metadata.log.max.entries.between.snapshots=50",
    "leader.imbalance.check.interval.seconds=3",
    "group.share.min.record.lock.duration.ms=1000",
    "group.share.min.heartbeat.interval.ms=1000",
    "group.share.min.session.timeout.ms=6000",
    // The lag limit is short enough that some faults outlast it.
    "replica.lag.time.max.ms=2000",
];
/// How long a fault is held: from too short to be noticed, to longer than it takes to fence a node and to
/// shrink an ISR.
const HOLD_MS: Range<u64> = 0..4000;

/// Kills, freezes and cuts off the nodes of a cluster under load, hangs their disks and cuts their power. It checks that
/// writes go on meanwhile, and that nothing was lost.
/// It needs root, iproute2, nftables, e2fsprogs and xfsprogs, and exits with 2 if it cannot make network namespaces or
/// loop devices.
#[derive(Parser)]
struct Args {
    /// The `raftsman` to test
    binary: PathBuf,
    /// Chooses the faults [default: at random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long to keep starting faults
    #[arg(long, default_value = "60")]
    seconds: NonZeroU64,
    /// How many nodes. Those past the third are brokers only
    #[arg(long, default_value_t = VOTERS, value_parser = value_parser!(i32).range(3..=9))]
    nodes: i32,
    /// A librdkafka option for the producers. To see the checks fail: -X enable.idempotence=false -X acks=1
    #[arg(short = 'X', value_name = "OPTION=VALUE", value_parser = option)]
    options: Vec<(String, String)>,
    /// A setting for the nodes. To see power cuts lose records: --set log.write.caching=true
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected OPTION=VALUE")
}

fn main() -> ExitCode {
    if let [_, command, servers, id] = &Vec::from_iter(std::env::args())[..]
        && command == worker::COMMAND
    {
        let Err(error) = worker::run(servers, id);
        eprintln!("{} {id} gives up: {error:#}", time_of_day());
        return ExitCode::FAILURE;
    }
    if let [_, command, servers, id, journal] = &Vec::from_iter(std::env::args())[..]
        && command == queue_worker::COMMAND
    {
        queue_worker::run(servers, id, journal);
    }
    let mut args = Args::parse();
    args.binary = match args.binary.canonicalize() {
        Ok(binary) => binary,
        Err(error) => {
            eprintln!("cannot find {}: {error}", args.binary.display());
            return ExitCode::FAILURE;
        }
    };
    if let Err(error) = network::leave_the_hosts() {
        eprintln!("Chaos did not run: it needs root, iproute2 and nftables to make network namespaces: {error:#}");
        return NOT_RUN.into();
    }
    if let Err(error) = disks::prepare(args.nodes) {
        eprintln!("Chaos did not run: it needs loop devices, e2fsprogs and xfsprogs to cut a disk's power: {error:#}");
        return NOT_RUN.into();
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let passed = panic::catch_unwind(|| run(&args, seed)).is_ok();
    println!("chaos {} with --seed {seed} --nodes {}", if passed { "passed" } else { "FAILED" }, args.nodes);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(args: &Args, seed: u64) {
    println!("chaos for {} s with --seed {seed}", args.seconds);
    let mut cluster = plan_cluster(args);
    let _disks: Vec<_> = (1..=args.nodes).map(|id| Disk::create(&cluster[id].directory).unwrap()).collect();
    cluster.start();
    println!("the nodes log to {}", cluster.path("node*.log").display());
    progress::create_topics(&cluster, args.nodes);
    let many_topics = ManyTopics::start(&cluster, args.nodes);
    let mut loads = TOPICS.map(|(topic, config)| start_load(&cluster, topic, config, args));
    let queue = Queue::start(&cluster, args, Rng::with_seed(seed));
    let mut pipeline = Pipeline::start(&cluster, args);
    let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
    let mut rounds = faults::rounds(rng.fork(), args.nodes);
    while started.elapsed().as_secs() < args.seconds.get() {
        let (faults, mut hung_disks) = (rounds.next().expect("they never end"), BTreeMap::new());
        for (earlier, fault) in faults.iter().enumerate() {
            println!("{} {fault:?}", time_of_day());
            disturb_clients(&cluster, &mut loads, &mut pipeline, &mut rng);
            fault.inflict(&mut cluster, args.nodes, &mut hung_disks, rng.fork());
            // A third of the faults are only held for a random time, so that some end before they are noticed.
            let (is_checked, hold) = (rng.u8(..3) > 0, Duration::from_millis(rng.u64(HOLD_MS)));
            match is_checked.then(|| progress::check(&cluster, &faults[..=earlier], args.nodes)).flatten() {
                Some(took) => println!("{}   writes go on after {took:.1?}", time_of_day()),
                None => thread::sleep(hold),
            }
        }
        drop(hung_disks);
        network::heal(args.nodes);
        (1..=args.nodes).for_each(|id| cluster[id].thaw());
        let healed = Instant::now();
        cluster.start();
        many_topics.check_offsets(&cluster);
        for load in &loads {
            load.look_up_offsets(&cluster);
            load.wait_for_progress();
        }
        pipeline.wait_for_progress(&cluster);
        queue.wait_for_progress(&cluster);
        many_topics.wait_for_progress(healed);
        println!("{}   whole again after {:.1?}", time_of_day(), healed.elapsed());
    }
    // Each load is checked even if another fails.
    let results = loads.map(|load| panic::catch_unwind(panic::AssertUnwindSafe(|| load.finish(&cluster))));
    let exactly_once = panic::catch_unwind(panic::AssertUnwindSafe(|| pipeline.finish(&cluster)));
    let small = panic::catch_unwind(panic::AssertUnwindSafe(|| many_topics.finish(&cluster)));
    // The queue comes last. Its suspect records go one to a commit, and commits are quickest with no other load.
    let queued = panic::catch_unwind(panic::AssertUnwindSafe(|| queue.finish(&cluster)));
    let names = TOPICS.iter().map(|(topic, _)| *topic).chain(["pipeline", "small topics", "queue"]);
    let results: Vec<_> = results.into_iter().chain([exactly_once, small, queued]).collect();
    for (name, result) in names.zip(&results) {
        println!("{name}: {}", result.as_deref().unwrap_or("FAILED, as its panic above says"));
    }
    if let Some(failure) = results.into_iter().find_map(Result::err) {
        panic::resume_unwind(failure);
    }
}

fn disturb_clients(cluster: &Cluster, loads: &mut [Load], pipeline: &mut Pipeline, rng: &mut Rng) {
    if rng.u8(..4) == 0 {
        loads[rng.usize(..loads.len())].replace_member();
    }
    if rng.u8(..3) == 0 {
        pipeline.disturb(cluster, rng);
    }
}

fn plan_cluster(args: &Args) -> Cluster {
    network::build(args.nodes);
    let settings: Vec<&str> = SETTINGS.iter().copied().chain(args.settings.iter().map(String::as_str)).collect();
    let mut cluster = Cluster::on_hosts(&args.binary, VOTERS, &settings, network::host);
    (VOTERS + 1..=args.nodes).for_each(|id| _ = cluster.add_broker(id));
    (1..=args.nodes).for_each(|id| cluster[id].wrapper = network::on_host(id));
    cluster
}

/// Creates a topic in which each node is the preferred leader of one partition.
fn create_topic(cluster: &Cluster, topic: &str, config: &str, args: &Args) {
    let partitions: Vec<_> =
        (0..args.nodes).map(|index| replicas(index, args.nodes).map(|id| id.to_string()).join(":")).collect();
    cluster.create_topic(topic, &partitions.join(","), &[config]);
}

/// A partition's replicas: three nodes in a row. Each `index` begins one node further on.
fn replicas(index: i32, nodes: i32) -> [i32; 3] {
    [0, 1, 2].map(|step| (index + step) % nodes + 1)
}

fn start_load(cluster: &Cluster, topic: &str, config: &str, args: &Args) -> Load {
    create_topic(cluster, topic, config, args);
    let mut load = Load::new(cluster, topic);
    (0..PRODUCERS).for_each(|_| load.add_producer(&args.options));
    (0..MEMBERS).for_each(|_| load.add_member());
    load.wait_for_progress();
    load
}

/// The time in UTC, as the nodes log it.
fn time_of_day() -> String {
    let ms = Timestamp::now().0;
    format!("{:02}:{:02}:{:02}.{:03}", ms / 3_600_000 % 24, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
}
