//! A cluster that is merely busy must take no node for dead, and no follower for slow.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::fs::{Advice, fadvise};

use crate::cluster::{Cluster, NODES, TIMEOUT, until};
use crate::load::{self, Load, Pace};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};
use crate::transactions::Transactions;

/// The busy topic's `retention.bytes`. Each of its 18 replicas holds up to twice this, and what has come since the last
/// check of retention.
const RETAINED_BYTES: u64 = 128 << 20;
const MIN_SEGMENT_BYTES: u64 = 1 << 20;
const COLD_BYTES: u64 = 1_000_000_000;
/// The size of the topic whose replicas are damaged. Each repair copies a whole partition's batches.
const DAMAGED_BYTES: u64 = 100_000_000;
const MIN_SCRUB_INTERVAL: Duration = Duration::from_secs(1);
const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Requests that cost CPU, and requests that cost bandwidth. Each has a thread.
const LOADS: [Load; 2] = [Load::SINGLE, Load::LARGE];

/// Retention must keep up with the writes, and the nodes must find damage many times in a run.
pub(super) fn settings(plan: &Plan) -> [String; 2] {
    let scrub_interval = plan.seconds(30).max(MIN_SCRUB_INTERVAL).as_millis();
    ["log.retention.check.interval.ms=500".to_owned(), format!("log.scrub.interval.ms={scrub_interval}")]
}

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let kept = plan.at_most(RETAINED_BYTES).max(MIN_SEGMENT_BYTES);
    let retention = ["retention.bytes", "segment.bytes"].map(|key| format!("{key}={kept}"));
    let mut busy = Topic::create(cluster, PARTITIONS, &retention.each_ref().map(String::as_str));
    let mut cold = Topic::create(cluster, PARTITIONS, &[]);
    Load::LARGE.run(cluster, &mut cold, Pace::FlatOut { time: TIMEOUT, max_bytes: plan.at_most(COLD_BYTES) });
    let mut damaged = Topic::create(cluster, PARTITIONS, &[]);
    Load::LARGE.run(cluster, &mut damaged, Pace::FlatOut { time: TIMEOUT, max_bytes: plan.at_most(DAMAGED_BYTES) });
    let mut transacted = NODES.map(|_| Topic::create(cluster, 1, &[]));
    let transactions = Transactions::connect(cluster, &transacted);
    let sound = Vec::from_iter(transacted.iter().chain([&cold, &busy]));
    sound.iter().chain([&&damaged]).for_each(|topic| topic.settle(cluster));
    // A damaged replica leaves its ISR on purpose, so that topic is not counted.
    let counted = Vec::from_iter(sound.iter().map(|topic| topic.name.as_str()).chain([TRANSACTIONS_TOPIC]));
    let (before, disk_before) = (Counters::read(cluster, &counted), cluster.bytes_read_from_disk());

    let (time, began) = (plan.seconds(600), Instant::now());
    let (pace, is_done) = (Pace::FlatOut { time, max_bytes: u64::MAX / 2 }, || began.elapsed() >= time);
    let (written, read, wall, commits, repairs) = thread::scope(|scope| {
        let writers = LOADS.map(|load| load.connect(cluster, &busy)).map(|load| scope.spawn(move || load.run(pace)));
        let commits = scope.spawn(|| transactions.run(is_done));
        let repairs = scope.spawn(|| damage_again_and_again(cluster, &damaged, is_done));
        let mut read = 0;
        while read == 0 || !writers.iter().all(|writer| writer.is_finished()) {
            evict(cluster, &cold);
            read += load::read_back(cluster, &cold);
        }
        let written = writers.map(|writer| writer.join().expect("a writer failed"));
        // The last repair may end well after the load.
        let wall = began.elapsed().as_secs_f64();
        (written, read, wall, commits.join().expect("a transaction failed"), repairs.join().expect("a repair failed"))
    });
    let from_disk = cluster.bytes_read_from_disk() - disk_before;
    let after = Counters::read(cluster, &counted);
    let (elections, changes) = (after.raft_term - before.raft_term, after.partition_epochs - before.partition_epochs);

    // No setting lengthens Raft's election timeout, so a smoke run on a busy machine cannot be held to it.
    assert!(elections == 0 || plan.smoke, "the Raft term rose by {elections}");
    assert!(changes == 0, "leaders or ISRs changed {changes} times");
    assert!(from_disk >= read / 2, "of {read} cold bytes only {from_disk} came from a disk: is --dir on one?");
    busy.records += written.iter().map(|written| written.records).sum::<u64>();
    // Each transaction leaves a record and a marker.
    transacted.iter_mut().for_each(|topic| topic.records += 2 * commits);
    transacted.iter().chain([&cold, &busy, &damaged]).for_each(|topic| topic.verify(cluster));

    let (name, megabytes) = (format!("Flat out for {wall:.0} s"), |bytes: u64| bytes as f64 / 1e6 / wall);
    vec![
        Figure::gain(format!("{name}: MB/s written"), megabytes(written.iter().map(|written| written.bytes).sum())),
        Figure::gain(format!("{name}: MB/s read cold"), megabytes(read)),
        Figure::gain(format!("{name}: transactions committed"), commits as f64),
        Figure::gain(format!("{name}: replicas repaired"), repairs.into()),
        Figure::cost(format!("{name}: Raft elections"), elections as f64),
        Figure::cost(format!("{name}: leader and ISR changes"), changes as f64),
    ]
}

/// Damages every batch of one follower's replica, waits for the repair, and goes on to the next until `is_done`. Returns
/// how many were repaired.
fn damage_again_and_again(cluster: &Cluster, topic: &Topic, is_done: impl Fn() -> bool) -> i32 {
    let leaders = until("the leaders are known", || topic.leaders(cluster));
    let mut repairs = 0;
    while repairs == 0 || !is_done() {
        let partition = repairs % topic.partitions;
        let follower = leaders[partition as usize] % NODES.len() as i32 + 1;
        let replica = topic.replica(cluster, follower, partition);
        let (sound, file) = (replica.bytes(), File::options().write(true).open(&replica.segments()[0]).unwrap());
        let mut end = 0;
        for header in replica.headers() {
            end += header.size();
            file.write_all_at(&[!sound[end - 1]], end as u64 - 1).unwrap();
        }
        until("a damaged replica is repaired", || {
            ensure!(replica.bytes() == sound, "node {follower} has not repaired partition {partition}");
            Ok(())
        });
        repairs += 1;
    }
    assert_eq!(until("the leaders are known", || topic.leaders(cluster)), leaders, "a repair moved a leader");
    repairs
}

/// Counters of elections and ISR changes. They only rise, so a change that is undone shows too.
struct Counters {
    raft_term: i64,
    /// The sum of the partition epochs, one of which rises with each change of a leader or an ISR.
    partition_epochs: i32,
}

impl Counters {
    fn read(cluster: &Cluster, topics: &[&str]) -> Self {
        let of_node = |node| {
            let admin = cluster.admin(node);
            let mut counters = Self { raft_term: admin.cluster()?.raft.unwrap_or_default().term, partition_epochs: 0 };
            for topic in topics {
                counters.partition_epochs +=
                    admin.partitions(topic)?.iter().map(|one| one.partition_epoch).sum::<i32>();
            }
            Ok(counters)
        };
        let all = NODES.map(|node| until("a node describes the cluster", || of_node(node)));
        Self {
            raft_term: all.iter().map(|one| one.raft_term).max().unwrap(),
            partition_epochs: all.iter().map(|one| one.partition_epochs).max().unwrap(),
        }
    }
}

/// Drops a topic's records from the page cache, which gives up only pages that are clean.
fn evict(cluster: &Cluster, topic: &Topic) {
    let replicas = NODES.into_iter().flat_map(|node| (0..topic.partitions).map(move |index| (node, index)));
    for segment in replicas.flat_map(|(node, index)| topic.replica(cluster, node, index).segments()) {
        let file = File::open(segment).unwrap();
        file.sync_data().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
}
