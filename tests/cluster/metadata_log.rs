//! The Raft log: what is synced before it is acknowledged, and snapshots.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::{Duration, Instant};

use anyhow::ensure;
use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use raftsman_codec::{Proto, pb};
use raftsman_decisions::AddPartitions;
use raftsman_ids::{ClusterId, IncarnationId, NodeId, RequestId};
use raftsman_metadata::{Image, NodeKey};
use raftsman_peer::operations::{Decide, Submission};
use raftsman_peer::{Peers, PeersConfig};
use raftsman_rpc::internal::raft_service_client::RaftServiceClient;
use raftsman_security::Connector;
use raftsman_tests::requests::{batch, text};
use raftsman_tests::{Admin, Cluster, Node, until, until_eq};

use crate::strace::{Disk, Syncs};
use crate::{planned, running};

const STORE: &str = "raft/log/db";

/// A cluster that needs every voter for a quorum, and whose last voter has a slow disk.
fn with_slow_voter(voters: i32) -> (Cluster, Syncs) {
    let mut cluster = planned(voters, &[]);
    let syncs = Syncs::trace(&mut cluster[voters], &[STORE], Disk::Slow(Duration::from_millis(60)));
    cluster.start();
    (cluster, syncs)
}

fn identity(node: &Node) -> (ClusterId, NodeKey) {
    let meta = fs::read_to_string(node.directory.join("meta.properties")).unwrap();
    let meta: HashMap<_, _> = meta.lines().filter_map(|line| line.split_once('=')).collect();
    (
        meta["cluster.id"].parse().unwrap(),
        NodeKey { node: NodeId(node.id), directory: meta["directory.id"].parse().unwrap() },
    )
}

#[test]
fn a_change_is_answered_only_once_a_quorum_has_synced_it() {
    for voters in [1, 2] {
        let (cluster, syncs) = with_slow_voter(voters);
        for round in 0..5 {
            let before = syncs.count(STORE);
            cluster.admin().create_topic(&format!("t{round}"), "1", &[]);
            assert!(syncs.count(STORE) > before, "of {voters} voters, the last has not synced");
        }
    }
}

#[test]
fn a_vote_is_granted_only_once_it_is_synced() {
    let (mut cluster, syncs) = with_slow_voter(2);
    cluster[1].kill();
    cluster[2].kill();
    cluster[2].spawn();

    // The test stands in for node 1.
    let ((cluster_id, voter), (_, candidate)) = (identity(&cluster[2]), identity(&cluster[1]));
    let request = pb::VoteRequest {
        header: Some(pb::RaftHeader {
            recipient: Some(pb::Recipient { cluster: cluster_id.to_proto(), key: voter.to_proto() }),
            recovery: Some(pb::ClusterRecovery::default()),
            incarnation: IncarnationId::random().to_proto(),
        }),
        vote: Some(pb::RaftVote { term: 1000, candidate: candidate.to_proto(), committed: false }),
        last: Some(pb::LogId { term: 999, leader: candidate.to_proto(), index: 1000 }),
        leadership_transfer: false,
    };
    let peer = Admin::at(cluster[2].peer_address());
    until("node 2 is up", || Ok(cluster[2].admin().cluster()?));
    let before = until("node 2 votes", || {
        let before = syncs.count(STORE);
        let response = peer.call(async |channel| RaftServiceClient::new(channel).vote(request.clone()).await)?;
        ensure!(response.granted, "it refuses");
        Ok(before)
    });
    assert!(syncs.count(STORE) > before);
}

#[test]
fn a_change_that_is_resent_after_an_election_gets_its_first_reply() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    // The test stands in for a node that forwards AddPartitions, and whose first reply is lost.
    let succeeds = |leader: &Node, request: RequestId| {
        let ((cluster_id, key), runtime) = (identity(leader), tokio::runtime::Runtime::new()?);
        let peers = Peers::new(PeersConfig {
            own_key: NodeKey::from(9),
            configured_voters: BTreeMap::new(),
            connector: Connector::default(),
            images: tokio::sync::watch::channel(Image::default()).1,
            runtime: runtime.handle().clone(),
        });
        peers.enter_cluster(cluster_id);
        let operation = AddPartitions { topic: "t".into(), total: 2, assigned: None, validate_only: false };
        let address = leader.peer_address().to_string().parse()?;
        let call = Decide::new(&Submission { id: request, author: None }, &operation);
        anyhow::Ok(runtime.block_on(peers.call_at(key, &address, call))?.outcome.is_ok())
    };
    let request = RequestId::random();
    assert!(until("it is decided", || succeeds(cluster.raft_leader(), request)));
    let former = cluster.raft_leader().id;
    cluster[former].kill();
    assert!(until("it is decided again", || succeeds(cluster.raft_leader(), request)));
    assert!(!until("another like it is decided", || succeeds(cluster.raft_leader(), RequestId::random())));
}

#[test]
fn a_restarted_and_a_wiped_node_catch_up_from_a_snapshot() {
    let mut cluster = running(3, &["metadata.log.max.entries.between.snapshots=10"]);
    cluster.create_topic("first", "3:2:1", &[]);
    cluster[3].client().append("first", batch("kept"));
    cluster[3].kill();
    let snapshot = |node: &Node| fs::read(node.directory.join("raft/snapshot")).unwrap_or_default();
    let holds = |node: &Node, topic: &str| snapshot(node).windows(topic.len()).any(|bytes| bytes == topic.as_bytes());
    (0..40).for_each(|number| cluster.admin().create_topic(&format!("topic-{number}"), "1:2", &[]));
    until_eq(|| [1, 2].map(|id| holds(&cluster[id], "topic-25")), [true; 2]);

    // Node 3 now takes no snapshot of its own, so it has one only if the entries that it lacks were purged.
    cluster[3].flag("--set", "metadata.log.max.entries.between.snapshots=1000000");
    cluster.start();
    assert!(holds(&cluster[3], "topic-15"));

    cluster[2].wipe();
    cluster.start();
    assert_eq!(cluster[2].replica("first-0").values(), ["kept"]);

    // Only the two that caught up are left to say what the cluster holds.
    (1..=3).for_each(|id| cluster[id].kill());
    [2, 3].into_iter().for_each(|id| cluster[id].spawn());
    [2, 3].into_iter().for_each(|id| cluster[id].wait_until_ready());
    cluster.admin().create_topic("last", "2:3", &[]);
    assert_eq!(cluster.run("topic list").matches("topic-").count(), 40);
}

#[test]
fn a_voter_that_was_needed_for_a_change_gives_no_metadata_from_before_it() {
    let cluster = running(2, &[]);
    let (leader, follower) = (cluster.raft_leader().id, 3 - cluster.raft_leader().id);
    let (mut at_leader, mut at_follower) = (cluster[leader].client(), cluster[follower].client());
    cluster.create_topic("t", &leader.to_string(), &[]);
    for partitions in 2..20 {
        let started = Instant::now();
        let grown = CreatePartitionsTopic::default().with_name(text("t")).with_count(partitions).with_assignments(None);
        at_leader.call(&CreatePartitionsRequest::default().with_topics(vec![grown]).with_timeout_ms(60_000));
        let is_current = at_follower.topic("t").partitions.len() == partitions as usize;
        let may_have_given_up = started.elapsed() >= Duration::from_millis(500);
        assert!(is_current || may_have_given_up, "the follower has not heard of {partitions} partitions");
    }
}
