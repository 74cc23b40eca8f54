//! A Raft log that is damaged, and a data directory that is put back from an old copy (rule 14).

use std::fs;

use raftsman_tests::requests::batch;
use raftsman_tests::{Cluster, Node, copy_directory, files_below, until_eq};

use crate::{assert_contains, running, values, with_one_voter};

/// Flips a bit in the first entry of the Raft log that has `text`.
fn damage_raft_log(node: &Node, text: &str) {
    let path = node.directory.join("raft/log/db");
    let mut bytes = fs::read(&path).unwrap();
    let position = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn restore(cluster: &Cluster, id: i32, part: &str) {
    let target = cluster[id].directory.join(part);
    fs::remove_dir_all(&target).unwrap();
    copy_directory(&cluster.path("copy").join(part), &target);
}

#[test]
fn a_sole_voter_with_a_damaged_log_stops_untouched_and_can_be_recovered() {
    let mut cluster = running(1, &[]);
    for topic in ["earlier", "payments"] {
        cluster.create_topic(topic, "1", &[]);
        cluster[1].client().append(topic, batch(topic));
    }
    cluster[1].stop();
    damage_raft_log(&cluster[1], "payments");
    let before = files_below(&cluster[1].directory);
    cluster[1].spawn();
    assert_contains(&cluster[1].wait_for_failure(), "the Raft log is damaged");
    assert!(files_below(&cluster[1].directory) == before);

    assert_contains(&cluster.run("cluster recover --data-dir node1 --yes"), "Its log is damaged");
    cluster[1].start();
    cluster.run("topic adopt payments");
    cluster.wait_until_healthy();
    for topic in ["earlier", "payments"] {
        assert_eq!(values(&cluster, topic), [topic]);
    }
}

#[test]
fn a_sole_voter_notices_that_its_raft_state_alone_was_restored_or_emptied() {
    let mut cluster = running(1, &[]);
    cluster[1].stop();
    copy_directory(&cluster[1].directory, &cluster.path("copy"));
    cluster.start();
    cluster[1].stop();
    restore(&cluster, 1, "raft");
    for _ in ["restored", "emptied"] {
        cluster[1].spawn();
        assert_contains(&cluster[1].wait_for_failure(), "raft/ is older than the rest");
        fs::remove_dir_all(cluster[1].directory.join("raft")).unwrap();
        fs::create_dir(cluster[1].directory.join("raft")).unwrap();
    }
}

#[test]
fn a_voter_with_a_damaged_log_elects_nobody_until_it_is_refilled() {
    let mut cluster = running(3, &[]);
    cluster[3].stop();
    cluster.create_topic("payments", "1:2", &[]);
    cluster.leader("payments").client().append("payments", batch("kept"));
    (1..=2).for_each(|id| cluster[id].kill());
    damage_raft_log(&cluster[2], "payments");

    // These two are a majority, and neither has the topic. A restart must not make node 2 forget why it waits.
    cluster[2].spawn();
    until_eq(|| cluster[2].admin().cluster().is_ok(), true);
    cluster[2].kill();
    (2..=3).for_each(|id| cluster[id].spawn());
    until_eq(|| cluster[2].process().output().contains("not counting this one"), true);
    assert_contains(&cluster[2].admin().problems().unwrap().join("\n"), "does not vote until");
    assert!(!cluster[3].admin().cluster().unwrap().has_quorum);

    cluster.start();
    assert_eq!(values(&cluster, "payments"), ["kept"]);
    cluster[1].kill();
    cluster.admin().create_topic("voted-again", "2", &[]);
}

#[test]
fn the_first_node_of_a_grown_cluster_is_refilled_though_it_lists_only_itself() {
    let mut cluster = running(1, &[]);
    cluster.create_topic("payments", "1", &[]);
    cluster[1].client().append("payments", batch("kept"));
    (2..=3).for_each(|id| _ = cluster.add(id));
    cluster.start();
    cluster[1].stop();
    damage_raft_log(&cluster[1], "payments");
    cluster.start();
    assert_eq!(values(&cluster, "payments"), ["kept"]);
}

#[test]
fn a_node_whose_snapshot_or_log_is_unreadable_is_refilled() {
    let mut cluster = running(3, &["metadata.log.max.entries.between.snapshots=10"]);
    (0..15).for_each(|number| cluster.admin().create_topic(&format!("t{number}"), "3", &[]));
    cluster.leader("t0").client().append("t0", batch("kept"));
    for (file, is_removed) in [("snapshot", false), ("snapshot", true), ("log/conf", false), ("log/db", true)] {
        let path = cluster[3].directory.join("raft").join(file);
        until_eq(|| path.exists(), true);
        cluster[3].stop();
        if is_removed { fs::remove_file(path) } else { fs::write(path, [b'x'; 100]) }.unwrap();
        cluster.start();
        assert_eq!(values(&cluster, "t0"), ["kept"], "{file}");
    }
}

#[test]
fn a_voter_that_is_restored_from_a_copy_rejoins_and_serves() {
    let mut cluster = running(3, &[]);
    let id = cluster.raft_leader().id % 3 + 1;
    cluster[id].stop();
    copy_directory(&cluster[id].directory, &cluster.path("copy"));
    cluster.start();
    cluster.create_topic("payments", "1:2:3", &[]);
    cluster.leader("payments").client().append("payments", batch("kept"));
    cluster[id].stop();
    restore(&cluster, id, "");

    cluster.start();
    assert_eq!(cluster[id].replica("payments-0").values(), ["kept"]);
    cluster.create_topic("later", &id.to_string(), &[]);
}

#[test]
fn a_broker_notices_that_its_only_controller_was_restored_and_can_be_recovered_instead() {
    let mut cluster = with_one_voter(2, &[]);
    cluster[1].stop();
    copy_directory(&cluster[1].directory, &cluster.path("copy"));
    cluster.start();
    cluster.create_topic("later", "2", &[]);
    cluster[2].client().append("later", batch("kept"));
    cluster[1].kill();
    restore(&cluster, 1, "");
    cluster[1].spawn();
    assert_contains(&cluster[2].wait_for_failure(), "the Raft leader lacks decisions that this node has applied");

    cluster[1].kill();
    assert_contains(&cluster.run("cluster recover --data-dir node2 --yes"), "with the controller role");
    let voters = [1, 2].map(|id| format!("{id}@{}", cluster[id].peer_address())).join(",");
    cluster[2].flags = cluster[1].flags.clone();
    (1..=2).for_each(|id| cluster[id].flags[1].clone_from(&voters));
    cluster[2].start();
    cluster.start();
    assert_eq!(values(&cluster, "later"), ["kept"]);
}

#[test]
fn a_broker_that_is_restored_from_a_copy_is_not_taken_to_have_everything() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "2", &[]);
    cluster[2].client().append("t", batch("copied"));
    cluster[2].stop();
    copy_directory(&cluster[2].directory, &cluster.path("copy"));
    cluster.start();
    cluster.leader("t").client().append("t", batch("later"));
    cluster[2].stop();
    restore(&cluster, 2, "");

    cluster[2].start();
    assert_contains(&cluster[1].log(), "node 2 was started on an old copy");
    assert_contains(&cluster.run("cluster elect-leaders --unclean --topic t"), "t");
    until_eq(|| cluster[1].log().contains("t-0: unclean election of node 2"), true);
    assert_eq!(values(&cluster, "t"), ["copied"]);
}
