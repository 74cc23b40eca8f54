//! `raftsman dev`, and the commands that it suggests.

use raftsman_tests::{Admin, until, until_eq};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::{assert_contains, planned, running};

/// The pids in the table that `dev` prints.
fn node_pids(output: &str) -> Vec<Pid> {
    let rows = output.lines().skip_while(|line| !line.starts_with("NODE")).skip(1).take(3);
    rows.map(|row| Pid::from_raw(row.split_whitespace().nth(1).unwrap().parse().unwrap()).unwrap()).collect()
}

#[test]
fn dev_survives_the_drill_that_it_suggests() {
    let shell = planned(0, &[]);
    let ports = shell.ports();
    let mut dev = shell.spawn(&format!("dev --port-offset {}", ports.offset()));
    dev.wait_for_output("Ctrl-C stops all");
    let (admin, pids) = (Admin::at(ports.admin(2)), node_pids(&dev.output()));
    let bootstrap = format!("--bootstrap-server {},{}", ports.kafka(1), ports.kafka(2));
    until_eq(|| admin.cluster().unwrap().nodes.len(), 3);

    shell
        .run(&format!("topic create t --replica-assignment 1:2:3 -c min.insync.replicas=2 --admin {}", ports.admin(1)));
    let mut producer = shell.spawn(&format!("produce t --count 100 --rate 100 {bootstrap}"));
    producer.wait_for_output("Record: 1 ");
    kill_process(pids[0], Signal::KILL).unwrap();
    dev.wait_for_output("To start it again");
    assert!(producer.wait().success(), "{}", producer.output());
    assert_contains(&producer.output(), "Acknowledged: 100  Failed: 0");

    dev.signal(Signal::USR1);
    dev.wait_for_output("Node 1 is ready.");
    until("the cluster is healthy", || {
        shell.try_run(&format!("cluster health --admin {}", ports.admin(1))).map_err(anyhow::Error::msg)
    });
    let numbers: String = (1..=100).map(|number| format!("{number}\n")).collect();
    assert_contains(&shell.run(&format!("consume t --from-beginning --max-messages 100 {bootstrap}")), &numbers);

    dev.signal(Signal::INT);
    assert!(dev.wait().success(), "{}", dev.output());
    assert!(!dev.output().contains("is killed") && pids.iter().all(|pid| test_kill_process(*pid).is_err()));
}

#[test]
fn a_topics_life_on_the_command_line() {
    let cluster = running(1, &[]);
    cluster.run("topic create t -c retention.ms=9000000");
    assert_contains(&cluster.try_run("topic create t").unwrap_err(), "already exists");
    cluster.run("topic alter t --partitions 2");
    let described = cluster.run("topic describe t");
    assert_contains(&described, "Topic: t  PartitionCount: 2  ReplicationFactor: 1  Configs: retention.ms=9000000");
    assert_contains(&described, "Partition: 1  Leader: 1  Replicas: 1  Isr: 1");

    cluster.run("produce t --partition 1 --count 2 -X compression.codec=zstd");
    let read = cluster.run("consume t --from-beginning --max-messages 2 --output json");
    assert_eq!(read.lines().filter(|line| line.contains(r#""partition":1"#)).count(), 2, "{read}");
    cluster.run("log dump node1/t-1");

    cluster.run("topic delete t");
    until_eq(|| cluster[1].replica("t-1").directory.exists(), false);
    assert_contains(&cluster.try_run("topic describe t").unwrap_err(), "topic list");
}
