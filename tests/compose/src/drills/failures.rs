//! Nodes that go without warning.

use anyhow::{Context, bail, ensure};
use raftsman_rpc::admin::Partition;

use super::{DURABLE, THIRD_IS_NEXT};
use crate::cluster::{BROKERS, Cluster};
use crate::group::Group;
use crate::traffic::Traffic;
use crate::wait;
use crate::writer::{Writer, read_all};

const RETRIED: &str = "retried";
const TOPIC: &str = "orders";

pub(super) fn lose_leaders(cluster: &Cluster) -> anyhow::Result<()> {
    let traffic = Traffic::on_new_topic(cluster, TOPIC, DURABLE)?;
    traffic.report("at the start");

    let raft_leader = cluster.admin.raft_leader()?;
    let partitions = cluster.admin.partitions(TOPIC)?;
    let other = partitions.iter().find(|partition| partition.leader != raft_leader).context("one node leads all")?;
    kill_and_restore(cluster, &traffic, other.leader, "a partition's leader")?;

    let raft_leader = cluster.admin.raft_leader()?;
    cluster.admin.wait_until_all(TOPIC, "is back with its first leader", is_with_preferred_leader)?;
    kill_and_restore(cluster, &traffic, raft_leader, "the Raft leader")?;

    let partitions = cluster.admin.wait_until_all(TOPIC, "is back with its first leader", is_with_preferred_leader)?;
    cut_off_the_leader(cluster, &traffic, &partitions[0])?;
    traffic.finish()
}

fn is_with_preferred_leader(partition: &Partition) -> bool {
    partition.replicas.first() == Some(&partition.leader)
}

fn kill_and_restore(cluster: &Cluster, traffic: &Traffic, node: i32, role: &str) -> anyhow::Result<()> {
    cluster.kill(&[node])?;
    traffic.wait_for_progress()?;
    cluster.restore(&[node])?;
    traffic.report(&format!("killed node {node}, {role}"));
    Ok(())
}

fn cut_off_the_leader(cluster: &Cluster, traffic: &Traffic, partition: &Partition) -> anyhow::Result<()> {
    const DOOMED: &str = "only-the-cut-off-leader-has-this";
    let Partition { index, leader, .. } = *partition;
    let holds_it = || anyhow::Ok(cluster.dump(leader, TOPIC, index)?.iter().any(|line| line.contains(DOOMED)));

    cluster.cut_off(leader)?;
    // The leader cannot learn that it has been replaced. It takes writes that need no follower, for a few seconds.
    let options = "-X acks=1 -X enable.idempotence=false -X message.timeout.ms=3000 --bootstrap-server 127.0.0.1:9092";
    let produce = format!("produce {TOPIC} --partition {index} {options}");
    let mut taken = 0;
    wait::until("the cut-off leader refuses writes", || {
        let is_taken = cluster.raftsman_given(leader, &produce, DOOMED).is_ok();
        taken += usize::from(is_taken);
        ensure!(!is_taken, "it has taken {taken}");
        Ok(())
    })?;
    ensure!(taken == 0 || holds_it()?, "the cut-off leader acknowledged a record that is not in its log");
    traffic.wait_for_progress()?;

    cluster.reconnect(leader)?;
    ensure!(!holds_it()?, "node {leader} is in the ISR again, and has not truncated what only it had");
    traffic.wait_for_progress()?;
    traffic.report(&format!("cut off node {leader}, which took {taken} writes, refused more, and then truncated them"));
    Ok(())
}

pub(super) fn fall_below_the_minimum(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.raftsman(1, &format!("topic create {TOPIC} --replica-assignment 1:2:3 -c min.insync.replicas=3"))?;
    cluster.raftsman(1, &format!("topic create {RETRIED} --replica-assignment 1:2:3 -c min.insync.replicas=3"))?;
    let produce = |options: &str, value: &str| cluster.raftsman_given(1, &format!("produce {TOPIC} {options}"), value);
    let expect_readable = |expected: &[&str]| {
        let readable = read_all(cluster.client_config(), TOPIC, 0)?;
        ensure!(readable == expected, "a consumer reads {readable:?}, and should read {expected:?}");
        Ok(())
    };
    produce("-X acks=all", "before")?;

    cluster.kill(&[3])?;
    cluster.admin.wait_until_all(TOPIC, "has two replicas in sync", |partition| partition.isr.len() == 2)?;
    match produce("-X acks=all -X enable.idempotence=false -X retries=0", "refused") {
        Ok(_) => bail!("acks=all was taken below the minimum"),
        Err(error) => ensure!(error.to_string().contains("fewer replicas are in sync"), error),
    }
    // Other drills rely on a writer to count the refusals that it retries.
    cluster.admin.wait_until_all(RETRIED, "has two replicas in sync", |partition| partition.isr.len() == 2)?;
    let writer = Writer::spawn(cluster.client_config(), RETRIED, vec![0])?;
    wait::until("a writer that retries is refused", || {
        ensure!(writer.refusals() > 0);
        Ok(())
    })?;
    produce("-X acks=1", "taken")?;
    cluster.admin.wait_until_all(TOPIC, "has the record on both live replicas", |partition| {
        partition.replica_states.iter().filter(|replica| replica.log_end_offset == 2).count() == 2
    })?;
    expect_readable(&["before"])?;
    println!("  with two replicas of three, acks=all is refused, and acks=1 is taken and not yet readable");

    cluster.restore(&[3])?;
    wait::until("the record is readable", || expect_readable(&["before", "taken"]))?;
    writer.finish()
}

pub(super) fn kill_the_coordinator(cluster: &Cluster) -> anyhow::Result<()> {
    let traffic = Traffic::on_new_topic(cluster, TOPIC, DURABLE)?;
    let victim = cluster.admin.raft_leader()?;
    let offsets =
        cluster.admin.wait_until_all("__consumer_offsets", "has its first leader", is_with_preferred_leader)?;
    // Kafka's choice of partition, for a name of one letter: Java's hash of such a string is the letter's code.
    let is_victims = |letter: &u8| offsets[usize::from(*letter) % offsets.len()].leader == victim;
    let name = char::from((b'a'..=b'z').find(is_victims).context("the Raft leader coordinates no group")?);
    let group = Group::join(cluster, &name.to_string(), TOPIC)?;
    ensure!(cluster.admin.raft_leader()? == victim, "the Raft leader changed with no failure");

    cluster.kill(&[victim])?;
    traffic.wait_for_progress()?;
    group.wait_for_progress()?;
    cluster.restore(&[victim])?;
    group.wait_for_progress()?;
    traffic.report(&format!("killed node {victim}, the coordinator and the Raft leader"));
    group.finish()?;
    traffic.finish()
}

pub(super) fn kill_two_brokers(cluster: &Cluster) -> anyhow::Result<()> {
    let [victims @ .., survivor] = BROKERS;
    let traffic = Traffic::on_new_topic(cluster, TOPIC, THIRD_IS_NEXT)?;
    let group = Group::join(cluster, "billing", TOPIC)?;

    cluster.kill(&victims)?;
    cluster.admin.wait_until_all(TOPIC, "is led by the survivor", |partition| partition.leader == survivor)?;
    traffic.wait_for_progress()?;
    group.wait_for_progress()?;
    cluster.restore(&victims)?;
    traffic.report(&format!("killed brokers {victims:?}, and broker {survivor} took over"));
    group.finish()?;
    traffic.finish()
}
