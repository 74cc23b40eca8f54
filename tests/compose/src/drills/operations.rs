//! Planned work, which clients must not notice.

use anyhow::ensure;

use super::{AVAILABLE, DURABLE};
use crate::cluster::{BROKERS, Cluster};
use crate::group::Group;
use crate::traffic::Traffic;
use crate::wait;

const TOPIC: &str = "roleplay";

pub(super) fn restart_each_node(cluster: &Cluster) -> anyhow::Result<()> {
    let traffic = Traffic::on_new_topic(cluster, TOPIC, DURABLE)?;
    let group = Group::join(cluster, "billing", TOPIC)?;
    for node in BROKERS {
        cluster.stop(&[node])?;
        traffic.wait_for_progress()?;
        group.wait_for_progress()?;
        cluster.restore(&[node])?;
        traffic.report(&format!("restarted node {node}"));
    }
    group.finish()?;
    traffic.finish()
}

pub(super) fn stop_two_nodes(cluster: &Cluster) -> anyhow::Result<()> {
    let [stopped @ .., last] = BROKERS;
    let traffic = Traffic::on_new_topic(cluster, TOPIC, AVAILABLE)?;
    let group = Group::join(cluster, "billing", TOPIC)?;

    cluster.stop(&stopped)?;
    cluster.admin.wait_until_all(TOPIC, "is led by the last node", |partition| partition.leader == last)?;
    traffic.wait_for_progress()?;
    group.wait_for_progress()?;
    cluster.restore(&stopped)?;
    traffic.report(&format!("stopped nodes {stopped:?} at once, and node {last} served alone"));
    group.finish()?;
    traffic.finish()
}

pub(super) fn move_a_partition(cluster: &Cluster) -> anyhow::Result<()> {
    let plan = format!(r#"{{"version":1,"partitions":[{{"topic":"{TOPIC}","partition":0,"replicas":[2,1]}}]}}"#);
    let traffic = Traffic::on_new_topic(cluster, TOPIC, "--replica-assignment 3:2 -c min.insync.replicas=2")?;

    cluster.raftsman_given(1, "reassign execute --reassignment-json-file -", &plan)?;
    wait::until("the move is complete", || {
        cluster.raftsman_given(1, "reassign verify --reassignment-json-file -", &plan)
    })?;
    cluster.admin.wait_until_all(TOPIC, "is on brokers 2,1", |partition| partition.replicas == [2, 1])?;
    traffic.wait_for_progress()?;
    wait::until("broker 3 deletes its files", || {
        ensure!(cluster.dump(3, TOPIC, 0).is_err_and(|error| error.to_string().contains("No such file")));
        Ok(())
    })?;
    traffic.report("moved a partition from brokers 3,2 to 2,1");
    traffic.finish()
}
