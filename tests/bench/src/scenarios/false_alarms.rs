//! A cluster that is merely busy must take no node for dead, and no follower for slow.

use std::fs::File;
use std::thread;

use rustix::fs::{Advice, fadvise};

use crate::cluster::{Cluster, NODES, TIMEOUT, until};
use crate::load::{self, Load, Pace};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};

pub(super) const PROMPT_RETENTION: &str = "log.retention.check.interval.ms=500";
/// The busy topic's `retention.bytes`. Each of its 18 replicas holds up to twice this, and what has come since the last
/// check of retention.
const RETAINED_BYTES: u64 = 128 << 20;
const MIN_SEGMENT_BYTES: u64 = 1 << 20;
const COLD_BYTES: u64 = 1_000_000_000;
/// Requests that cost CPU, and requests that cost bandwidth. Each has a thread.
const LOADS: [Load; 2] = [Load::SINGLE, Load::LARGE];

pub(super) fn run(cluster: &Cluster, plan: &Plan) -> Vec<Figure> {
    let kept = plan.at_most(RETAINED_BYTES).max(MIN_SEGMENT_BYTES);
    let retention = ["retention.bytes", "segment.bytes"].map(|key| format!("{key}={kept}"));
    let mut busy = Topic::create(cluster, PARTITIONS, &retention.each_ref().map(String::as_str));
    let mut cold = Topic::create(cluster, PARTITIONS, &[]);
    Load::LARGE.run(cluster, &mut cold, Pace::FlatOut { time: TIMEOUT, max_bytes: plan.at_most(COLD_BYTES) });
    [&cold, &busy].into_iter().for_each(|topic| topic.settle(cluster));
    let (before, disk_before) = (Counters::read(cluster, &[&cold, &busy]), cluster.bytes_read_from_disk());

    let pace = Pace::FlatOut { time: plan.seconds(600), max_bytes: u64::MAX / 2 };
    let ((written, read), cost) = cluster.cost_of(|| {
        thread::scope(|scope| {
            let writers =
                LOADS.map(|load| load.connect(cluster, &busy)).map(|load| scope.spawn(move || load.run(pace)));
            let mut read = 0;
            while read == 0 || !writers.iter().all(|writer| writer.is_finished()) {
                evict(cluster, &cold);
                read += load::read_back(cluster, &cold);
            }
            (writers.map(|writer| writer.join().expect("a writer failed")), read)
        })
    });
    let from_disk = cluster.bytes_read_from_disk() - disk_before;
    let after = Counters::read(cluster, &[&cold, &busy]);
    let (elections, changes) = (after.raft_term - before.raft_term, after.partition_epochs - before.partition_epochs);

    // No setting lengthens Raft's election timeout, so a smoke run on a busy machine cannot be held to it.
    assert!(elections == 0 || plan.smoke, "the Raft term rose by {elections}");
    assert!(changes == 0, "leaders or ISRs changed {changes} times");
    assert!(from_disk >= read / 2, "of {read} cold bytes only {from_disk} came from a disk: is --dir on one?");
    busy.records += written.iter().map(|written| written.records).sum::<u64>();
    [&cold, &busy].into_iter().for_each(|topic| topic.verify(cluster));

    let (name, megabytes) = (format!("Flat out for {:.0} s", cost.wall), |bytes: u64| bytes as f64 / 1e6 / cost.wall);
    vec![
        Figure::gain(format!("{name}: MB/s written"), megabytes(written.iter().map(|written| written.bytes).sum())),
        Figure::gain(format!("{name}: MB/s read cold"), megabytes(read)),
        Figure::cost(format!("{name}: Raft elections"), elections as f64),
        Figure::cost(format!("{name}: leader and ISR changes"), changes as f64),
    ]
}

/// Counters of elections and ISR changes. They only rise, so a change that is undone shows too.
struct Counters {
    raft_term: i64,
    /// The sum of the partition epochs, one of which rises with each change of a leader or an ISR.
    partition_epochs: i32,
}

impl Counters {
    fn read(cluster: &Cluster, topics: &[&Topic]) -> Self {
        let of_node = |node| {
            let admin = cluster.admin(node);
            let mut counters = Self { raft_term: admin.cluster()?.raft.unwrap_or_default().term, partition_epochs: 0 };
            for topic in topics {
                counters.partition_epochs +=
                    admin.partitions(&topic.name)?.iter().map(|one| one.partition_epoch).sum::<i32>();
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
