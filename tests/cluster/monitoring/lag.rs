//! Lag health, as users see it.

use std::time::Duration;

use anyhow::ensure;
use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Cluster, until, until_eq};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::metrics::values;
use super::{SHORT_WINDOW, append, commit, member_from, stuck_member};
use crate::{assert_contains, running, with_one_voter};

/// The LAG and HEALTH of the only group.
fn listed(cluster: &Cluster) -> String {
    let list = cluster.try_run("group list").unwrap_or_default();
    let rows: Vec<Vec<&str>> = list.lines().map(|line| line.split_whitespace().collect()).collect();
    let [header, row] = &rows[..] else { return list };
    ["LAG", "HEALTH"].map(|name| row[header.iter().position(|column| *column == name).unwrap()]).join(" ")
}

#[test]
fn a_group_is_ok_then_stopped_then_stalled() {
    let cluster = with_one_voter(2, &[SHORT_WINDOW]);
    cluster.create_topic("t", "2", &[]);
    append(&cluster, "t", 2);
    commit(&cluster, "g", "t", 2);
    until_eq(|| listed(&cluster), "0 ok");
    let watcher = cluster.spawn("group describe g --watch");
    watcher.wait_for_output("Health: ok  CatchUp: 0s");

    append(&cluster, "t", 3);
    until_eq(|| listed(&cluster), "3 stopped");
    let member = stuck_member(&cluster, "g", "t");
    watcher.wait_for_output("Health: stalled  CatchUp: -");
    assert_contains(&cluster.run("group list --output json"), r#""health": "STALLED""#);
    until_eq(|| values(&cluster, r#"raftsman_consumergroup_health{consumergroup="g",health="stalled"}"#), [1.0]);
    let age = r#"raftsman_consumergroup_lag_seconds{consumergroup="g",partition="0",topic="t"}"#;
    until_eq(|| values(&cluster, age).iter().any(|seconds| *seconds >= 2.0), true);

    // The member does not subscribe to this topic.
    cluster.create_topic("former", "1", &[]);
    append(&cluster, "former", 1);
    drop(member);
    until_eq(|| listed(&cluster), "3 stopped");
    commit(&cluster, "g", "former", 0);
    let _member = stuck_member(&cluster, "g", "t");
    let health = |topic, health| {
        let labels = format!(r#"consumergroup="g",partition="0",topic="{topic}",health="{health}""#);
        values(&cluster, &format!("raftsman_consumergroup_partition_health{{{labels}}}"))
    };
    until_eq(|| [health("t", "stalled"), health("former", "stopped")], [[1.0], [1.0]]);
}

#[test]
fn a_member_that_starts_at_the_end_is_not_stalled_by_older_records() {
    let cluster = with_one_voter(1, &[SHORT_WINDOW]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, "t", 2);
    let health = |group: &str| {
        let described = cluster.try_run(&format!("group describe {group}")).unwrap_or_default();
        described.split_whitespace().skip_while(|word| *word != "Health:").nth(1).unwrap_or_default().to_owned()
    };
    let _tailing = member_from(&cluster, "tailing", "t", "latest");
    until_eq(|| health("tailing"), "unknown");
    // A later group shows that a whole window has passed.
    cluster.create_topic("other", "1", &[]);
    append(&cluster, "other", 1);
    let _stuck = stuck_member(&cluster, "stuck", "other");
    until_eq(|| health("stuck"), "stalled");
    assert_eq!(health("tailing"), "unknown");

    append(&cluster, "t", 1);
    until_eq(|| health("tailing"), "stalled");
}

#[test]
fn a_reset_shows_as_a_rewind_and_deleted_records_are_no_lag() {
    let cluster = with_one_voter(1, &["group.lag.window.ms=600000"]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, "t", 4);
    commit(&cluster, "g", "t", 4);
    until_eq(|| listed(&cluster), "0 ok");
    cluster.run("group reset-offsets g --to-earliest --execute");
    until_eq(|| listed(&cluster), "4 rewound");
    cluster.run("topic delete-records t --all");
    until_eq(|| listed(&cluster), "4 ok");
}

#[test]
fn markers_and_aborted_records_are_nothing_to_read() {
    let (cluster, max_wait) = (with_one_voter(1, &["transaction.state.log.num.partitions=1"]), Duration::from_secs(60));
    cluster.create_topic("t", "1", &[]);
    let producer: BaseProducer = cluster.client_config().set("transactional.id", "p").create().unwrap();
    producer.init_transactions(max_wait).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::<str, str>::to("t").payload("v")).unwrap();
    producer.commit_transaction(max_wait).unwrap();
    commit(&cluster, "g", "t", 1);
    until_eq(|| listed(&cluster), "1 ok");

    let begin_and_write = || {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<str, str>::to("t").payload("v")).unwrap();
        producer.flush(max_wait).unwrap();
    };
    begin_and_write();
    until_eq(|| listed(&cluster), "2 stopped");
    producer.abort_transaction(max_wait).unwrap();
    until_eq(|| listed(&cluster), "3 ok");
    begin_and_write();
    producer.commit_transaction(max_wait).unwrap();
    until_eq(|| listed(&cluster), "5 stopped");
}

#[test]
fn the_age_is_that_of_the_first_record_that_is_left() {
    let cluster = with_one_voter(1, &[]);
    cluster.create_topic("t", "1", &["retention.ms=-1"]);
    let producer: BaseProducer = cluster.client_config().create().unwrap();
    let old = BaseRecord::<str, str>::to("t").payload("old").timestamp(1);
    [old, BaseRecord::to("t").payload("new")].into_iter().for_each(|record| producer.send(record).unwrap());
    producer.flush(Duration::from_secs(60)).unwrap();
    commit(&cluster, "g", "t", 0);
    let age = r#"raftsman_consumergroup_lag_seconds{consumergroup="g",partition="0",topic="t"}"#;
    let is_ancient = || values(&cluster, age).first().map(|seconds| *seconds > 1e9);
    until_eq(is_ancient, Some(true));
    cluster.run("topic delete-records t --before-offset 1");
    until_eq(is_ancient, Some(false));
}

/// Waits for the only group to be listed as `wanted`, and holds that it is never `ok` until then.
#[track_caller]
fn never_ok_until(cluster: &Cluster, wanted: &str) {
    let look = || {
        let seen = listed(cluster);
        assert!(!seen.ends_with(" ok"), "{seen}");
        seen
    };
    until_eq(look, wanted);
}

#[test]
fn a_group_that_is_stuck_on_its_first_record_is_stalled_and_a_failover_does_not_make_it_ok() {
    let mut cluster = running(3, &[SHORT_WINDOW]);
    cluster.create_topic("t", "1:2:3", &[]);
    append(&cluster, "t", 2);
    let _member = stuck_member(&cluster, "g", "t");
    never_ok_until(&cluster, "2 stalled");
    assert_contains(&cluster.run("group describe g"), "Uncommitted: 1 partition");
    until_eq(|| values(&cluster, r#"kafka_consumergroup_lag_sum{consumergroup="g",topic="t"}"#), [2.0]);

    let coordinator = cluster.coordinator("g").id;
    cluster[coordinator].kill();
    never_ok_until(&cluster, "2 stalled");
}

#[test]
fn a_group_that_keeps_crashing_on_its_first_record_is_stalled_between_its_members_too() {
    let cluster = with_one_voter(1, &[SHORT_WINDOW]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, "t", 2);
    let after_a_crash = || {
        let member = stuck_member(&cluster, "g", "t");
        assert!(!listed(&cluster).ends_with(" ok"));
        drop(member);
        listed(&cluster)
    };
    until_eq(after_a_crash, "2 stalled");
    (0..3).for_each(|_| assert_eq!(after_a_crash(), "2 stalled"));
}

#[test]
fn a_member_that_waits_for_an_open_transaction_is_not_stalled() {
    let cluster = with_one_voter(1, &[SHORT_WINDOW, "transaction.state.log.num.partitions=1"]);
    ["t", "clock"].into_iter().for_each(|topic| cluster.create_topic(topic, "1", &[]));
    let max_wait = Duration::from_secs(60);
    let producer: BaseProducer = cluster.client_config().set("transactional.id", "p").create().unwrap();
    producer.init_transactions(max_wait).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::<str, str>::to("t").payload("v")).unwrap();
    producer.flush(max_wait).unwrap();
    commit(&cluster, "g", "t", 0);
    let _waiting = stuck_member(&cluster, "g", "t");
    // A group that gets stuck later shows that a whole window has passed.
    append(&cluster, "clock", 1);
    let _stuck = stuck_member(&cluster, "later", "clock");
    let is_stalled = |group| cluster.run(&format!("group describe {group}")).contains("Health: stalled");
    until_eq(|| is_stalled("later"), true);
    assert_contains(&cluster.run("group describe g"), "TotalLag: 1  Members: 1  Health: ok  CatchUp: -");

    producer.commit_transaction(max_wait).unwrap();
    until_eq(|| is_stalled("g"), true);
}

#[test]
fn a_total_says_that_it_leaves_partitions_out() {
    let cluster = with_one_voter(1, &[]);
    cluster.run("topic create t --partitions 3");
    let mut elsewhere = requests::produce("t", batch("v"), requests::ALL);
    elsewhere.topic_data[0].partition_data[0].index = 1;
    until("partition 1 takes a record", || {
        let reply = cluster[1].client().call(&elsewhere);
        ensure!(reply.responses[0].partition_responses[0].error_code == 0, "{reply:?}");
        Ok(())
    });
    commit(&cluster, "g", "t", 0);
    until_eq(|| listed(&cluster), "0+ unknown");
    assert_contains(&cluster.run("group describe g"), "CatchUp: -  Uncounted: 1 partition");
    assert_contains(&cluster[1].get("/group?id=g").body, "(1 not counted)");
}
