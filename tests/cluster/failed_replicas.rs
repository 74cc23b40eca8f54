//! Replicas whose logs fail, and that come back by themselves (rule 11).

use std::fs;

use kafka_protocol::ResponseError;
use raftsman_tests::requests::{ALL, batch};
use raftsman_tests::{Cluster, Node, read_all, until_eq};
use rustix::process::{Resource, Rlimit, prlimit};

use crate::disks::wait_for_problem;
use crate::{planned, values};

/// A controller, and brokers 2 and 3, on which a write past [`limit_file_size`] fails.
fn cluster() -> Cluster {
    let mut cluster = planned(1, &[]);
    for id in [2, 3] {
        cluster.add_broker(id).wrapper = ["sh", "-c", r#"trap '' XFSZ; exec "$@""#, "sh"].map(String::from).into();
    }
    cluster.start();
    cluster
}

/// The limit is far above what the Raft log comes to.
fn limit_file_size(node: &Node, is_limited: bool) {
    let limit = Rlimit { current: is_limited.then_some(16 << 20), maximum: None };
    prlimit(Some(node.process().pid()), Resource::Fsize, limit).unwrap();
}

/// Writes to the leader of `t` until that fails, and returns how many records were acknowledged.
fn write_until_failure(cluster: &Cluster) -> usize {
    let (mut client, large) = (cluster.leader("t").client(), batch("v".repeat(1_000_000)));
    let mut errors = (0..20).map(|_| client.produce("t", large.clone(), ALL).error_code).enumerate();
    let (acknowledged, error) = errors.find(|(_, error)| *error != 0).expect("the limit has no effect");
    assert_eq!(error, ResponseError::KafkaStorageError.code());
    acknowledged
}

#[test]
fn a_failed_write_takes_one_replica_offline_until_its_disk_works_again() {
    let cluster = cluster();
    cluster.create_topic("t", "2:1", &[]);
    cluster.create_topic("other", "2:1", &[]);
    limit_file_size(&cluster[2], true);
    let acknowledged = write_until_failure(&cluster);

    until_eq(|| cluster.partition("t").leader, 1);
    assert_eq!(cluster.leader("t").client().append("t", batch("v".repeat(1_000_000))), acknowledged as i64);
    assert_eq!(cluster[2].client().append("other", batch("v")), 0);
    wait_for_problem(&cluster, "t-0 on node 2 (cannot write");

    limit_file_size(&cluster[2], false);
    cluster.wait_until_healthy();
    assert!(cluster[2].replica("t-0").bytes() == cluster[1].replica("t-0").bytes());
}

#[test]
fn a_sole_replica_leads_again_with_all_that_it_acknowledged() {
    let cluster = cluster();
    cluster.create_topic("t", "2", &[]);
    limit_file_size(&cluster[2], true);
    let acknowledged = write_until_failure(&cluster);

    limit_file_size(&cluster[2], false);
    until_eq(|| cluster[2].client().produce("t", batch("v"), ALL).error_code, 0);
    assert_eq!(read_all(&cluster, "t", 0).len(), acknowledged + 1);
}

#[test]
fn a_partition_comes_back_after_all_of_its_replicas_have_failed() {
    let cluster = cluster();
    cluster.create_topic("t", "2:3", &["min.insync.replicas=1"]);
    [2, 3].iter().for_each(|id| limit_file_size(&cluster[*id], true));
    let acknowledged = write_until_failure(&cluster);
    until_eq(|| cluster.partition("t").leader, 3);
    assert_eq!(write_until_failure(&cluster), 0);

    [2, 3].iter().for_each(|id| limit_file_size(&cluster[*id], false));
    cluster.wait_until_healthy();
    assert_eq!(read_all(&cluster, "t", 0).len(), acknowledged);
}

#[test]
fn a_replica_that_could_not_be_created_is_created_later() {
    let mut cluster = cluster();
    let obstacle = cluster[2].directory.join("t-0");
    fs::write(&obstacle, "").unwrap();
    cluster.admin().create_topic("t", "2:3", &["min.insync.replicas=1"]);
    wait_for_problem(&cluster, "t-0 on node 2 (cannot");
    until_eq(|| cluster.partition("t").isr, [3]);
    cluster.leader("t").client().append("t", batch("v"));

    fs::remove_file(obstacle).unwrap();
    cluster.wait_until_healthy();
    cluster[3].stop();
    assert_eq!(values(&cluster, "t"), ["v"]);
    cluster[2].stop();
    assert!(cluster[2].directory.join("clean-stop").exists());
}
