//! Three nodes that were killed together, in the middle of a move and of a transaction.

use std::path::Path;

use kafka_protocol::messages::DescribeTransactionsRequest;
use raftsman_tests::requests::{self, BROKER, batch, text};
use raftsman_tests::{Cluster, TxnProducer, copy_directory, read_uncommitted, until_eq};

use super::{THIS_BUILD, fixture, keep_if_asked, timeless, writer};
use crate::configs::alter;
use crate::moves::assignment_file;
use crate::security::{add_acls, add_user};
use crate::{assert_contains, values};

const MOVED_RECORDS: usize = 30;

fn planned(binary: impl AsRef<Path>) -> Cluster {
    let mut cluster = timeless(binary, 3);
    for id in 1..=3 {
        // Small fetches let a throttle stop a move halfway.
        cluster[id].flag("--set", "replica.fetch.max.bytes=100").flag("--rack", format!("rack-{id}"));
    }
    // One node has every kind of change in its log, and the others have the outcome in a snapshot.
    cluster[3].flag("--set", "metadata.log.max.entries.between.snapshots=1000");
    cluster
}

fn moved_values() -> Vec<String> {
    (0..MOVED_RECORDS).map(|number| format!("{number:0100}")).collect()
}

/// Gives a cluster all that [`check_whole`] looks for, and kills it.
fn write() -> Cluster {
    let mut cluster = planned(writer());
    cluster.start();
    _ = ["ann", "bob"].map(|user| add_user(&cluster, user));
    add_acls(&cluster, &["allow ann Read topic ord…", "allow bob All group g"]);
    cluster.run("acl add --deny ann --host 10.0.0.1 --operation Write --topic orders");
    cluster.run("acl remove --allow bob --operation All --group g");
    cluster.run("user delete bob");
    alter(&cluster[1], BROKER, "", &["message.max.bytes=123456"]);
    cluster.create_topic("gone", "1:2:3", &[]);
    cluster.run("topic delete gone");
    cluster.add_broker(4).start();
    cluster.run("node decommission 4");
    cluster[4].wait_until_stopped();

    cluster.create_topic("orders", "1:2:3", &[]);
    cluster.run("topic alter orders --partitions 2 --config segment.bytes=7654321");
    cluster.create_topic("payments", "3:1:2", &[]);
    cluster.coordinator("billing").client().call(&requests::offset_commit("billing", "orders", 1));
    for (id, is_committed) in [("committed", Some(true)), ("aborted", Some(false)), ("open", None)] {
        let producer = TxnProducer::start(&cluster, id);
        for topic in ["orders", "payments"] {
            let produce = || cluster.leader(topic).client().call(&producer.produce(topic, 0, id));
            until_eq(|| produce().responses[0].partition_responses[0].error_code, 0);
        }
        let error = match is_committed {
            Some(committed) => cluster.transaction_coordinator(id).client().call(&producer.end(committed)).error_code,
            None => {
                let commit = producer.commit_offset("billing", "orders", 4);
                cluster.coordinator("billing").client().call(&commit).topics[0].partitions[0].error_code
            }
        };
        assert_eq!(error, 0);
    }

    cluster.create_topic("moving", "1:2", &[]);
    let mut client = cluster.leader("moving").client();
    moved_values().iter().for_each(|value| _ = client.append("moving", batch(value)));
    cluster.run(&format!("reassign execute {} --throttle 1", assignment_file(&cluster, "moving", &[3, 2])));
    until_eq(|| cluster[3].replica("moving-0").values().is_empty(), false);
    (1..=3).for_each(|id| cluster[id].freeze());
    (1..=3).for_each(|id| cluster[id].kill());
    assert!(cluster[3].replica("moving-0").values().len() < MOVED_RECORDS, "the move is over");
    cluster
}

fn check_whole(stored: &Path) {
    let mut cluster = planned(THIS_BUILD);
    (1..=3).for_each(|id| copy_directory(&stored.join(format!("node{id}")), &cluster[id].directory));
    cluster.start();
    for node in cluster.live() {
        let run = |command: &str| cluster.run(&format!("{command} --admin {}", node.admin_address()));
        let (topics, acls, users) = (run("topic describe"), run("acl list"), run("user list"));
        assert!(topics.contains("segment.bytes=7654321") && !topics.contains("gone"), "{topics}");
        assert!(acls.contains("10.0.0.1") && acls.contains("ord") && !acls.contains("bob"), "{acls}");
        assert!(users.contains("ann") && !users.contains("bob"), "{users}");
        assert_eq!(node.admin().partitions("orders").unwrap().len(), 2);
        assert_contains(&run("topic describe orders --all-configs"), "123456");
    }

    let offset = || {
        let reply = cluster.coordinator("billing").client().call_at(7, &requests::offset_fetch("billing"));
        reply.topics[0].partitions[0].committed_offset
    };
    for topic in ["orders", "payments"] {
        until_eq(|| values(&cluster, topic), ["committed"]);
        assert_eq!(read_uncommitted(&cluster, topic, 0).len(), 3);
    }
    assert_eq!(offset(), 1);
    let mut coordinator = cluster.transaction_coordinator("open").client();
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("open")]);
    let open = coordinator.call(&request).transaction_states.remove(0);
    let producer = TxnProducer { id: "open".into(), producer_id: open.producer_id, epoch: open.producer_epoch };
    assert_eq!((&*open.transaction_state, coordinator.call(&producer.end(true)).error_code), ("Ongoing", 0));
    for topic in ["orders", "payments"] {
        until_eq(|| values(&cluster, topic), ["committed", "open"]);
    }
    until_eq(offset, 4);

    assert_eq!(Vec::from_iter(cluster.admin().reassignments().iter().map(|moving| moving.throttle)), [1]);
    cluster.run(&format!("reassign execute {} --wait", assignment_file(&cluster, "moving", &[3, 2])));
    until_eq(|| cluster[1].replica("moving-0").directory.exists(), false);
    assert_eq!((values(&cluster, "moving"), cluster[3].replica("moving-0").values()), (moved_values(), moved_values()));
    cluster.wait_until_healthy();
}

#[test]
fn format_1_opens_whole() {
    check_whole(&fixture("format-1-killed"));
}

#[test]
fn format_2_opens_whole() {
    check_whole(&fixture("format-2-killed"));
}

#[test]
fn what_this_build_writes_opens_whole() {
    let written = write();
    (1..=3).for_each(|id| keep_if_asked(&written[id].directory, &format!("node{id}")));
    check_whole(&written.path(""));
}
