//! The stream of events, and the check of health.

use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::{EventKind, WatchClusterRequest, WatchClusterResponse};
use raftsman_tests::{Node, until_eq};
use tonic::{Code, Response, Status};

use crate::{assert_contains, running, with_one_voter};

/// The first response with an event of this kind.
fn first(node: &Node, after_index: i64, kind: EventKind) -> Result<WatchClusterResponse, Status> {
    node.admin().call(async |channel| {
        let request = WatchClusterRequest { after_index: Some(after_index), recent: 0 };
        let mut stream = ClusterServiceClient::new(channel).watch_cluster(request).await?.into_inner();
        loop {
            let response = stream.message().await?.expect("the stream has no end");
            if response.events.iter().any(|event| event.kind() == kind) {
                return Ok(Response::new(response));
            }
        }
    })
}

#[test]
fn a_watcher_outlives_its_node_and_is_told_of_each_change_once_with_its_reason() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    let watcher = cluster.spawn("cluster watch --recent 100");
    watcher.wait_for_output("topic t has 1 partition of 3 replicas, because a topic was created");

    cluster[1].kill();
    watcher.wait_for_output("t-0: leader 1 -> 2 in epoch 1, ISR [1,2,3] -> [2,3], because the heartbeats of node 1");
    assert_contains(&watcher.output(), "node 1 is fenced, because the heartbeats of node 1 stopped");
    assert_contains(&watcher.output(), "leads the Raft group in term");
    let [on_2, on_3] = [2, 3].map(|node| first(&cluster[node], 0, EventKind::NodeFenced).unwrap());
    assert_eq!(on_2, on_3);
    let failover = on_2.events.iter().find(|event| event.topic == "t").unwrap();
    assert_eq!((failover.kind(), failover.after.as_ref().unwrap().leader), (EventKind::LeaderChanged, 2));

    cluster[3].kill();
    watcher.wait_for_output("node 2 sees no Raft quorum");
    cluster.start();
    watcher.wait_for_output("node 2 sees a Raft quorum again");
    watcher.wait_for_output("-> [1,2,3], because a follower caught up");
    assert_eq!(watcher.output().matches("topic t has").count(), 1);
}

#[test]
fn a_watcher_is_told_of_what_a_snapshot_has_replaced() {
    let mut cluster = running(1, &["metadata.log.max.entries.between.snapshots=1"]);
    ["a", "b", "c"].into_iter().for_each(|topic| cluster.create_topic(topic, "1", &[]));
    let snapshot = cluster[1].directory.join("raft/snapshot");
    until_eq(|| snapshot.exists(), true);
    cluster[1].stop();
    cluster.start();
    assert!(first(&cluster[1], 0, EventKind::EventsMissed).unwrap().index > 0);
    assert_eq!(first(&cluster[1], -1, EventKind::NodeUp).unwrap_err().code(), Code::InvalidArgument);
}

#[test]
fn health_names_a_frozen_node_and_does_not_doubt_the_quorum_for_it() {
    let mut cluster = with_one_voter(2, &[]);
    cluster[2].freeze();
    let problems = cluster[1].admin().problems().unwrap();
    assert_eq!(problems[0], "node 2 is down", "{problems:?}");
    cluster[2].thaw();
    cluster.wait_until_healthy();
}
