//! What a power cut does to a disk that lies about fsync: it takes some of a log's tail, committed or not.
//!
//! Only what the log gained while its ISR was full is taken, so other replicas have it. The tail also lies past the
//! log's `recovery-point`, or its loss would count as damage.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use raftsman_rpc::admin::Partition;
use raftsman_tests::{Cluster, Replica};

use crate::pipeline::OUTPUT;
use crate::{TOPICS, time_of_day};

/// How long the tail grows.
const GROWTH_MS: Range<u64> = 200..2000;

/// Where a replica's log ended at a moment when its ISR was full.
struct LogEnd {
    replica: Replica,
    partition_epoch: i32,
    recovery_point: Option<Vec<u8>>,
    last_segment: PathBuf,
    length: u64,
}

pub(crate) fn inflict(cluster: &mut Cluster, id: i32, mut rng: Rng) {
    let before = log_ends(cluster, id);
    thread::sleep(Duration::from_millis(rng.u64(GROWTH_MS)));
    let after = log_ends(cluster, id);
    cluster[id].kill();
    // The journal would give the tails back. Whatever else it stands in for is synced, so that no later fault takes that.
    rustix::fs::syncfs(File::open(&cluster[id].directory).unwrap()).unwrap();
    let _ = fs::remove_dir_all(cluster[id].directory.join("journal"));

    let mut lost = 0;
    for end in before.iter().filter(|end| after.iter().any(|later| end.is_in_the_same_epoch_as(later))) {
        if recovery_point(&end.replica) == end.recovery_point
            && end.replica.segments().last() == Some(&end.last_segment)
        {
            let segment = File::options().write(true).open(&end.last_segment).unwrap();
            let length = segment.metadata().unwrap().len();
            // The cut most often falls in the middle of a batch.
            let kept = rng.u64(end.length.min(length)..=length);
            segment.set_len(kept).unwrap();
            lost += length - kept;
        }
    }
    println!("{}   {lost} bytes are lost", time_of_day());
}

fn log_ends(cluster: &Cluster, id: i32) -> Vec<LogEnd> {
    let topics = TOPICS.iter().map(|(topic, _)| *topic).chain([OUTPUT, "__consumer_offsets", "__transaction_state"]);
    let partitions = topics
        .flat_map(|topic| cluster[id].admin().partitions(topic).unwrap().into_iter().map(move |one| (topic, one)));
    let whole = partitions.filter(|(_, one)| one.isr.contains(&id) && one.isr.len() == one.replicas.len());
    let end = |(topic, partition): (&str, Partition)| {
        let replica = cluster[id].replica(&format!("{topic}-{}", partition.index));
        let (recovery_point, last_segment) = (recovery_point(&replica), replica.segments().pop()?);
        let length = last_segment.metadata().ok()?.len();
        Some(LogEnd { replica, partition_epoch: partition.partition_epoch, recovery_point, last_segment, length })
    };
    whole.filter_map(end).collect()
}

fn recovery_point(replica: &Replica) -> Option<Vec<u8>> {
    fs::read(replica.directory.join("recovery-point")).ok()
}

impl LogEnd {
    fn is_in_the_same_epoch_as(&self, other: &Self) -> bool {
        (&self.replica.directory, self.partition_epoch) == (&other.replica.directory, other.partition_epoch)
    }
}
