//! The migration from format 1, when it is interrupted or cannot go ahead.

use std::fs;

use anyhow::ensure;
use raftsman_rpc::admin::DescribeClusterRequest;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_tests::{Admin, Cluster, Node, copy_directory, files_below, require, until};
use tokio::runtime::Runtime;
use tonic::service::Routes;
use tonic::transport::Server;

use super::{THIS_BUILD, fixture, timeless};
use crate::{assert_contains, planned, values};

fn on_format_1() -> Cluster {
    let cluster = timeless(THIS_BUILD, 1);
    copy_directory(&fixture("format-1"), &cluster[1].directory);
    cluster
}

fn is_format_1(node: &Node) -> bool {
    fs::read_to_string(node.directory.join("meta.properties")).unwrap().contains("format.version=1")
}

/// Starts a node that is killed as it enters its `count`th system call of one kind. Returns whether it was.
fn start_until_call(node: &mut Node, call: &str, count: usize) -> bool {
    let words = format!("strace -D -f -qq -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={count}");
    node.wrapper = words.split(' ').map(String::from).collect();
    node.spawn();
    node.wrapper.clear();
    until("the node dies or has migrated", || {
        ensure!(node.has_exited() || node.process().output().contains("migrated"), "it is migrating");
        Ok(())
    });
    !node.kill_unless_exited().contains("migrated")
}

#[test]
fn a_crash_at_any_step_leaves_the_old_format_whole_or_is_finished_by_the_next_start() {
    require("strace -e trace=none true");
    let (mut cluster, original) = (on_format_1(), files_below(&fixture("format-1")));
    let (mut before_commit, mut after_commit) = (0, 0);
    for call in ["/^mkdir", "/^rename", "unlinkat", "fsync", "fdatasync", "syncfs"] {
        for count in 1.. {
            fs::remove_dir_all(&cluster[1].directory).unwrap();
            copy_directory(&fixture("format-1"), &cluster[1].directory);
            if !start_until_call(&mut cluster[1], call, count) {
                break;
            }
            if is_format_1(&cluster[1]) {
                let left = files_below(&cluster[1].directory);
                assert!(original.iter().all(|(name, bytes)| left.get(name) == Some(bytes)), "{call} {count}");
                before_commit += 1;
            } else {
                after_commit += 1;
            }
            cluster[1].start();
            assert_eq!(values(&cluster, "orders"), ["plain", "committed"], "{call} {count}");
            assert!(!cluster[1].directory.join("raft/format-2").exists());
            cluster[1].kill();
        }
    }
    assert!(before_commit >= 5 && after_commit >= 5, "{before_commit} crashes before the commit, {after_commit} after");
    assert!(!cluster[1].log().contains("WARN") && !cluster[1].log().contains("unclean"), "something was repaired");
}

#[test]
fn a_damaged_state_is_refused_untouched_until_an_operator_recovers_what_is_left() {
    let mut cluster = timeless(THIS_BUILD, 3);
    let directory = cluster[3].directory.clone();
    // This node's log reaches back to the first entry, so it can do without a snapshot.
    copy_directory(&fixture("format-1-killed/node3"), &directory);
    fs::write(directory.join("raft/snapshot"), "damaged").unwrap();
    let meta = fs::read_to_string(directory.join("meta.properties")).unwrap();
    let (before, recover) = (files_below(&directory), format!("cluster recover --data-dir {}", directory.display()));

    cluster[3].spawn();
    assert_contains(&cluster[3].wait_for_failure(), "nothing was changed: raft/snapshot fails its checksum");
    assert_contains(&cluster.try_run(&recover).unwrap_err(), "It knows of 3 topics");
    assert!(files_below(&directory) == before);

    cluster.run(&format!("{recover} --yes"));
    assert_eq!(fs::read_to_string(directory.join("meta.properties")).unwrap(), meta.replace("version=1", "version=2"));
    cluster[3].start();
    assert_contains(&cluster.run("topic list"), "payments");
}

#[test]
fn a_log_that_sled_would_cut_short_in_silence_is_refused_untouched() {
    let mut cluster = timeless(THIS_BUILD, 3);
    let (directory, log) = (cluster[3].directory.clone(), cluster[3].directory.join("raft/log/db"));
    copy_directory(&fixture("format-1-killed/node3"), &directory);
    let sound = fs::read(&log).unwrap();
    let mut overwritten = sound.clone();
    overwritten[sound.iter().rposition(|byte| *byte != 0).unwrap() * 3 / 4..][..4].copy_from_slice(b"XXXX");
    for (damaged, cause) in [(&overwritten[..], "can be read only to"), (&[], "does not know the topic of")] {
        fs::write(&log, damaged).unwrap();
        let before = files_below(&directory);
        cluster[3].spawn();
        assert_contains(&cluster[3].wait_for_failure(), cause);
        assert!(files_below(&directory) == before);
    }
}

#[test]
fn a_raft_directory_on_another_disk_stays_there() {
    let mut cluster = on_format_1();
    let (link, elsewhere) = (cluster[1].directory.join("raft"), cluster.path("elsewhere"));
    fs::rename(&link, &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &link).unwrap();
    cluster.start();
    assert_eq!((values(&cluster, "prices"), link.is_symlink()), (vec!["3".to_owned()], true));
}

/// Serves a node's peer port until it is dropped. Like a node of format 1, it knows none of today's services.
fn stand_in_for_format_1(node: &Node) -> Runtime {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(node.peer_address())).unwrap();
    let connections = tokio_stream::wrappers::TcpListenerStream::new(listener);
    runtime.spawn(Server::builder().add_routes(Routes::default()).serve_with_incoming(connections));
    runtime
}

#[test]
fn a_node_changes_nothing_while_a_voter_speaks_the_other_format_and_says_so() {
    let mut cluster = planned(3, &[]);
    let directory = cluster[1].directory.clone();
    copy_directory(&fixture("format-1-killed/node1"), &directory);
    let before = files_below(&directory);
    let old_node = stand_in_for_format_1(&cluster[2]);

    cluster[1].spawn();
    cluster[3].spawn();
    cluster[1].process().wait_for_output("waiting for node 2");
    cluster[3].process().wait_for_output("it does not speak format 2");
    assert!(files_below(&directory) == before);

    let call = async |channel| ClusterServiceClient::new(channel).describe_cluster(DescribeClusterRequest {}).await;
    Admin::at(cluster[3].peer_address()).call(call).unwrap_err();
    cluster[3].process().wait_for_output("If a node still runs release 0.1.0");

    // A voter that was stopped when the wait began counts again once it is back.
    cluster[3].kill();
    let second = stand_in_for_format_1(&cluster[3]);
    cluster[1].process().wait_for_output("waiting for node 3");
    drop(old_node);
    assert!(files_below(&directory) == before);

    drop(second);
    cluster[1].process().wait_for_output("migrated");
}
