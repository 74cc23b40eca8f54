//! The audit trail: who changed what, and from where.

use kafka_protocol::ResponseError::RequestTimedOut;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteRecordsRequest};
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, TOPIC, batch, text};
use raftsman_tests::{TxnProducer, until_eq};

use super::alter_quota;
use crate::groups::commit;
use crate::security::{add_acls, add_user, secured};
use crate::{running, with_one_voter};

fn delete_records(topic: &str) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_offset(1);
    let topic = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)
}

#[test]
fn each_change_names_its_author_in_the_events_and_the_log_whichever_node_and_protocol_took_it() {
    let (cluster, _) = secured(2, SecurityProtocol::SaslPlaintext, &[]);
    let ann = add_user(&cluster, "ann");
    add_acls(
        &cluster,
        &["allow ann All cluster", "allow ann All topic *", "allow ann All group *", "allow ann All transaction *"],
    );
    let (leader, run) = (cluster.raft_leader(), |line| cluster.try_run_as(&ann, line).unwrap());
    let follower = &cluster[3 - leader.id];
    let mut kafka = follower.client_as(&ann).unwrap();

    cluster.create_topic("t", &follower.id.to_string(), &[]);
    (0..2).for_each(|_| _ = kafka.append("t", batch("x")));
    ["g", "h", "i"].into_iter().for_each(|group| commit(&cluster, group, "t", 1));
    kafka.call(&requests::metadata("automatic").with_allow_auto_topic_creation(true));
    kafka.call(&requests::alter_configs(TOPIC, "t", &["retention.ms=9000000"]));
    kafka.call(&alter_quota("user=bob", "producer_byte_rate", Some(5.0)));
    (0..2).for_each(|_| _ = kafka.call(&delete_records("t")));
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
    cluster.coordinator("g").client_as(&ann).unwrap().call(&deletion);
    kafka.call(&TxnProducer::start(&cluster, "x").produce("t", 0, "open"));
    for line in [
        "transaction abort x",
        "topic delete-records t --partition 0 --before-offset 2",
        "group reset-offsets h --to-offset 2 --execute",
        "group delete h",
        "group delete-offsets i --topic t",
        "group reset-offsets s --share --topic t --to-latest --execute",
        "config set log.retention.ms=90d",
        "topic delete t",
    ] {
        run(line);
    }

    let watcher = cluster.spawn("cluster watch --recent 100");
    for change in [
        "topic automatic has 1 partition",
        "topic t has retention.ms=9000000",
        r#"user "bob" has producer_byte_rate=5"#,
        "topic t has had records deleted (partition 0 starts at 1)",
        r#"group "g" is gone"#,
        r#"transaction "x" is aborted"#,
        "topic t has had records deleted (partition 0 starts at 2)",
        r#"group "h" has had offsets reset (t-0 to 2)"#,
        r#"group "h" is gone"#,
        r#"group "i" has had offsets deleted (t)"#,
        r#"group "s" has had offsets reset (t-0 to "#,
        "all nodes have log.retention.ms=7776000000",
        "topic t is gone",
    ] {
        let told = |text: String, author| text.lines().filter(|it| it.contains(change) && it.ends_with(author)).count();
        until_eq(|| (change, told(watcher.output(), r#"by "User:ann" from 127.0.0.1"#)), (change, 1));
        until_eq(
            || (change, told(leader.log() + &follower.log(), r#"principal="User:ann" address=127.0.0.1"#)),
            (change, 1),
        );
    }
    assert!(watcher.output().lines().any(|line| line.contains("node 1 is up") && !line.contains(", by ")));
}

#[test]
fn a_deletion_of_records_that_times_out_is_in_the_trail_all_the_same() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &[]);
    cluster[1].client().append("t", batch("x"));
    cluster[2].freeze();
    let response = cluster[1].client().call(&delete_records("t").with_timeout_ms(0));
    assert_eq!(response.topics[0].partitions[0].error_code, RequestTimedOut.code());
    cluster[1].wait_for_log("audit: topic t has had records deleted (partition 0 starts at 1)");
}

#[test]
fn below_the_level_of_the_audit_trail_the_log_still_names_the_author() {
    let cluster = running(1, &["max.metadata.level=1"]);
    cluster.create_topic("t", "1", &[]);
    cluster[1].client().append("t", batch("x"));
    cluster[1].client().call(&delete_records("t"));
    cluster[1].wait_for_log(r#"a topic was created principal="User:ANONYMOUS" address=127.0.0.1"#);
    cluster[1].wait_for_log(r#"(partition 0 starts at 1) principal="User:ANONYMOUS" address=127.0.0.1"#);
}
