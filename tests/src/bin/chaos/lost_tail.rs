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

/// A replica at a moment when its ISR was full.
struct Mark {
    replica: Replica,
    partition_epoch: i32,
    recovery_point: Option<Vec<u8>>,
    last_segment: PathBuf,
    length: u64,
}

pub(crate) fn inflict(cluster: &mut Cluster, id: i32, mut rng: Rng) {
    let before = marks(cluster, id);
    thread::sleep(Duration::from_millis(rng.u64(GROWTH_MS)));
    let after = marks(cluster, id);
    cluster[id].kill();

    let mut lost = 0;
    for mark in before.iter().filter(|mark| after.iter().any(|later| mark.is_in_the_same_epoch_as(later))) {
        if recovery_point(&mark.replica) == mark.recovery_point
            && mark.replica.segments().last() == Some(&mark.last_segment)
        {
            let segment = File::options().write(true).open(&mark.last_segment).unwrap();
            let length = segment.metadata().unwrap().len();
            // Most often in the middle of a batch.
            let kept = rng.u64(mark.length.min(length)..=length);
            segment.set_len(kept).unwrap();
            lost += length - kept;
        }
    }
    println!("{}   {lost} bytes are lost", time_of_day());
}

fn marks(cluster: &Cluster, id: i32) -> Vec<Mark> {
    let topics = TOPICS.iter().map(|(topic, _)| *topic).chain([OUTPUT, "__consumer_offsets", "__transaction_state"]);
    let partitions = topics
        .flat_map(|topic| cluster[id].admin().partitions(topic).unwrap().into_iter().map(move |one| (topic, one)));
    let whole = partitions.filter(|(_, one)| one.isr.contains(&id) && one.isr.len() == one.replicas.len());
    let mark = |(topic, partition): (&str, Partition)| {
        let replica = cluster[id].replica(&format!("{topic}-{}", partition.index));
        let (recovery_point, last_segment) = (recovery_point(&replica), replica.segments().pop()?);
        let length = last_segment.metadata().ok()?.len();
        Some(Mark { replica, partition_epoch: partition.partition_epoch, recovery_point, last_segment, length })
    };
    whole.filter_map(mark).collect()
}

fn recovery_point(replica: &Replica) -> Option<Vec<u8>> {
    fs::read(replica.directory.join("recovery-point")).ok()
}

impl Mark {
    fn is_in_the_same_epoch_as(&self, other: &Self) -> bool {
        (&self.replica.directory, self.partition_epoch) == (&other.replica.directory, other.partition_epoch)
    }
}
