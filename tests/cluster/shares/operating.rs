//! Share groups in `raftsman group`, lag health and the metrics.

use anyhow::ensure;
use raftsman_tests::shares::{self, ACCEPT, REJECT};
use raftsman_tests::{Cluster, until, until_eq};
use serde_json::{Value, json};

use super::{append, create_group, receive, receive_whole, session, wait_for_position};
use crate::groups::{commit, committed};
use crate::monitoring::{SHORT_WINDOW, values};
use crate::{assert_contains, running, with_one_voter};

fn join(cluster: &Cluster, member: &str) {
    assert_eq!(cluster.coordinator("g").client().call(&shares::heartbeat("g", member, "t")).error_code, 0);
}

fn leave(cluster: &Cluster, member: &str) {
    let request = shares::heartbeat("g", member, "t").with_member_epoch(-1);
    assert_eq!(cluster.coordinator("g").client().call(&request).error_code, 0);
}

fn described(cluster: &Cluster) -> Value {
    serde_json::from_str::<Value>(&cluster.run("group describe g --output json")).unwrap()["group"].take()
}

/// What a command prints, with one space between its words.
fn words(cluster: &Cluster, line: &str) -> String {
    Vec::from_iter(cluster.run(line).split_whitespace()).join(" ")
}

#[test]
fn a_group_shows_its_members_and_what_is_unfinished_and_is_reset_once_they_have_left() {
    let cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "2", &[]);
    append(&cluster, &["a", "b", "c", "d"]);
    cluster.run("group reset-offsets g --share --topic t --to-earliest --execute");
    ["m", "n"].into_iter().for_each(|member| join(&cluster, member));
    let mut member = session(&cluster, "m");
    receive(&mut member);
    member.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]).unwrap();

    let (text, group) = (words(&cluster, "group describe g"), described(&cluster));
    for part in
        ["START-OFFSET LOG-END-OFFSET LAG DEAD-LETTERS MEMBERS", " g t 0 1 4 2 0 2 ", " t:0 n /", "TotalLag: 2 "]
    {
        assert_contains(&text, part);
    }
    assert_eq!(
        [&group["group_protocol"], &group["partitions"][0]["member_ids"]],
        [&json!("share"), &json!(["m", "n"])]
    );
    assert_contains(&words(&cluster, "group list"), "g Stable share ");
    for (series, value) in [
        (r#"kafka_consumergroup_current_offset{consumergroup="g",partition="0",topic="t"}"#, 1.0),
        (r#"kafka_consumergroup_lag{consumergroup="g",partition="0",topic="t"}"#, 2.0),
        (r#"kafka_consumergroup_members{consumergroup="g"}"#, 2.0),
    ] {
        until_eq(|| (series, values(&cluster, series)), (series, vec![value]));
    }
    for line in ["group reset-offsets g --to-latest", "group delete-offsets g --topic t", "group delete g"] {
        assert_contains(&cluster.try_run(line).unwrap_err(), "has members");
    }

    ["m", "n"].into_iter().for_each(|member| leave(&cluster, member));
    assert_contains(&words(&cluster, "group reset-offsets g --shift-by 1"), "OLD-OFFSET g t 0 2 1");
    wait_for_position(&cluster, (1, 2));
    cluster.run("group reset-offsets g --shift-by 1 --execute");
    assert_eq!(receive(&mut session(&cluster, "o")), ["c 1", "d 1"]);

    cluster.run("group delete-offsets g --topic t");
    assert_eq!(described(&cluster)["partitions"], json!([]));
    assert_contains(&cluster.try_run("group delete-offsets g --topic t").unwrap_err(), "has no offsets in topic");
    cluster.run("group delete g");
    assert_contains(&cluster.try_run("group describe g").unwrap_err(), "does not exist");
}

#[test]
fn a_consumer_group_is_not_reset_as_a_share_group_and_loses_only_one_topics_offsets() {
    let cluster = running(1, &[]);
    for topic in ["t", "u"] {
        cluster.create_topic(topic, "1", &[]);
        commit(&cluster, "g", topic, 0);
    }
    assert_contains(&cluster.try_run("group reset-offsets g --share --to-latest").unwrap_err(), "not a share group");
    cluster.run("group delete-offsets g --topic t");
    assert_eq!(committed(&cluster, "g"), ["u@0"]);
}

#[test]
fn one_slow_record_is_no_stall_while_others_are_finished() {
    let cluster = running(1, &[SHORT_WINDOW]);
    cluster.create_topic("t", "1", &[]);
    create_group(&cluster, &["share.record.lock.duration.ms=60000"]);
    append(&cluster, &["slow"]);
    until_eq(|| described(&cluster)["health"].take(), "STOPPED");
    join(&cluster, "m");
    let (mut slow, mut quick) = (session(&cluster, "m"), session(&cluster, "n"));
    receive(&mut slow);
    until_eq(|| described(&cluster)["health"].take(), "STALLED");

    until("the group is well", || {
        append(&cluster, &["quick"]);
        let offset = receive_whole(&mut quick)[0].offset;
        quick.acknowledge(&[(offset, ACCEPT)])?;
        let group = described(&cluster);
        assert_eq!([&group["partitions"][0]["committed_offset"], &group["total_lag"]], [0, 1]);
        ensure!(group["health"] == "OK", "{group}");
        Ok(())
    });
}

#[test]
fn a_partition_with_no_start_offset_has_no_lag_yet() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, &["older than the group"]);
    until_eq(|| cluster.coordinator("g").client().call(&shares::heartbeat("g", "m", "t")).error_code, 0);
    assert_contains(&words(&cluster, "group describe g"), "TotalLag: 0+ Members: 1 Health: unknown");
}

#[test]
fn dead_letters_that_are_stuck_are_shown_with_the_cause() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    create_group(&cluster, &["errors.deadletterqueue.topic.name=dlq.t"]);
    let gauges = || {
        ["waiting", "stuck"]
            .map(|name| values(&cluster, &format!(r#"raftsman_sharegroup_dead_letters_{name}{{consumergroup="g"}}"#)))
    };
    assert_contains(&cluster.run("group describe g"), r#"DeadLetterProblem: topic "dlq.t" does not exist"#);
    until_eq(gauges, [[0.0], [0.0]]);
    append(&cluster, &["bad", "worse"]);
    let mut member = session(&cluster, "m");
    receive(&mut member);
    member.acknowledge(&[(0, REJECT), (1, REJECT)]).unwrap();
    until_eq(gauges, [[2.0], [1.0]]);
    assert_contains(&cluster.run("group list"), "2 (stuck)");
    assert_contains(&cluster[1].get("/groups").body, "dead letters stuck");

    cluster.create_topic("dlq.t", "1", &[]);
    let cause = "does not have errors.deadletterqueue.group.enable=true";
    [cluster.run("group describe g"), cluster[1].get("/group?id=g").body]
        .iter()
        .for_each(|it| assert_contains(it, cause));
    cluster.run("topic alter dlq.t -c errors.deadletterqueue.group.enable=true");
    until_eq(gauges, [[0.0], [0.0]]);
    assert_eq!(described(&cluster)["dead_letter_problem"], "");
}
