//! What each `acks` waits for, and what an idempotent producer can count on.

use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_tests::requests::{self, ALL, LATEST, LEADER, batch, sequenced};
use raftsman_tests::{Cluster, Gate, entries, until_eq};

use crate::moves::assignment_file;
use crate::{planned, running, with_one_voter};

#[test]
fn acks_all_and_its_duplicate_wait_for_the_isr() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &[]);
    cluster[2].freeze();
    let mut client = cluster[1].client();
    let request = requests::produce("t", sequenced(client.new_producer(), 0, "v"), ALL);
    for _original_then_duplicate in 0..2 {
        let sent = client.send(&request.clone().with_timeout_ms(100));
        assert_eq!(client.produced(&sent).error_code, ResponseError::RequestTimedOut.code());
    }
    assert_eq!(client.produce("t", batch("unsafe"), LEADER).base_offset, 1);
    assert_eq!(entries(&client.fetch("t", 0).records.unwrap_or_default()), []);
    assert_eq!(client.list_offset("t", LATEST).offset, 0);

    let sent = client.send(&request);
    cluster[2].thaw();
    let outcome = client.produced(&sent);
    assert_eq!((outcome.error_code, outcome.base_offset), (0, 0));
    until_eq(|| cluster[2].replica("t-0").values(), ["v", "unsafe"]);
}

#[test]
fn a_distant_follower_is_sent_records_without_a_round_trip_for_each_piece() {
    const BATCHES: usize = 3000;
    let mut cluster = planned(1, &["replica.fetch.max.bytes=1", "broker.session.timeout.ms=60000"]);
    let gate = Gate::before(cluster.add_broker(2).peer_address());
    cluster[2].flag("--peer-advertise", gate.address());
    cluster.start();
    cluster.create_topic("t", "2:1", &[]);
    // A round trip for each batch would take ten minutes.
    gate.delay(Duration::from_millis(100));
    let mut client = cluster[2].client();
    (0..BATCHES).for_each(|_| assert_eq!(client.produce("t", batch("v"), LEADER).error_code, 0));
    until_eq(|| cluster[1].replica("t-0").headers().len(), BATCHES);
}

#[test]
fn a_leader_that_is_replaced_fails_the_writes_that_wait() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    cluster[3].freeze();
    let mut client = cluster[1].client();
    let waiting = client.send(&requests::produce("t", batch("v"), ALL));
    until_eq(|| cluster[1].replica("t-0").values(), ["v"]);

    cluster.run(&format!("reassign execute {}", assignment_file(&cluster, "t", &[2, 1, 3])));
    cluster.run("cluster elect-leaders --topic t");
    assert_eq!(client.produced(&waiting).error_code, ResponseError::NotLeaderOrFollower.code());
}

#[test]
fn a_gap_left_by_a_truncated_batch_is_blamed_on_the_change_of_leader() {
    let mut cluster = with_one_voter(2, &["replica.fetch.max.bytes=1000", "replica.fetch.response.max.bytes=1000"]);
    let elect = |cluster: &Cluster, replicas: &[i32]| {
        cluster.run(&format!("reassign execute {}", assignment_file(cluster, "t", replicas)));
        cluster.run("cluster elect-leaders --topic t");
    };
    cluster.create_topic("t", "1:2", &[]);
    let mut client = cluster[1].client();
    let producer = client.new_producer();
    let large = |sequence| sequenced(producer, sequence, "v".repeat(1000));
    client.append("t", large(0));
    // The window lets one batch at most be on its way to node 2.
    cluster[2].freeze();
    let in_flight = [1, 2].map(|sequence| client.send(&requests::produce("t", large(sequence), ALL)));
    until_eq(|| cluster[1].replica("t-0").headers().len(), 3);
    elect(&cluster, &[2, 1]);
    until_eq(|| cluster[1].client().list_offset("t", LATEST).error_code, ResponseError::NotLeaderOrFollower.code());
    cluster[2].thaw();
    until_eq(|| cluster[2].client().list_offset("t", LATEST).error_code, 0);
    cluster[2].client().append("t", batch("another's"));
    elect(&cluster, &[1, 2]);
    until_eq(|| cluster[1].client().list_offset("t", LATEST).error_code, 0);

    let late = client.send(&requests::produce("t", large(3), ALL));
    for sent in in_flight.iter().chain([&late]) {
        assert_eq!(client.produced(sent).error_code, ResponseError::NotLeaderOrFollower.code());
    }
    (1..=3).for_each(|sequence| _ = client.append("t", large(sequence)));
}

#[test]
fn below_the_minimum_acks_all_is_refused_before_the_append() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &["min.insync.replicas=2"]);
    cluster[2].freeze();
    let (mut early, mut client) = (cluster[1].client(), cluster[1].client());
    let waiting = early.send(&requests::produce("t", batch("waiting"), ALL));
    until_eq(|| cluster[1].replica("t-0").values(), ["waiting"]);
    cluster[2].kill();
    until_eq(|| client.topic("t").partitions[0].isr_nodes.len(), 1);

    assert_eq!(client.produce("t", batch("refused"), ALL).error_code, ResponseError::NotEnoughReplicas.code());
    assert_eq!(client.produce("t", batch("taken"), LEADER).error_code, 0);
    assert_eq!(client.list_offset("t", LATEST).offset, 0);
    cluster.start();
    assert_eq!(early.produced(&waiting).error_code, 0);
    until_eq(|| client.list_offset("t", LATEST).offset, 2);
    assert_eq!(cluster[2].replica("t-0").values(), ["waiting", "taken"]);
}

#[test]
fn a_follower_that_lags_leaves_the_isr_and_returns() {
    let mut cluster = with_one_voter(2, &["replica.lag.time.max.ms=1000"]);
    cluster.create_topic("t", "1:2", &[]);
    cluster[2].freeze();
    cluster[1].client().append("t", batch("v"));
    assert_eq!(cluster.partition("t").isr, [1]);
    cluster[2].thaw();
    until_eq(|| cluster.partition("t").isr, [1, 2]);
}

#[test]
fn an_unknown_producer_cannot_pipeline_past_a_refused_batch() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &["max.message.bytes=1000"]);
    let mut client = cluster[1].client();
    let producer = client.new_producer();
    let sent = [(7, "v".repeat(1000)), (8, "second".into()), (9, "third".into())]
        .map(|(sequence, value)| client.send(&requests::produce("t", sequenced(producer, sequence, value), ALL)));
    let errors = sent.map(|sent| ResponseError::try_from_code(client.produced(&sent).error_code));
    let out_of_order = Some(ResponseError::OutOfOrderSequenceNumber);
    assert_eq!(errors, [Some(ResponseError::MessageTooLarge), out_of_order, out_of_order]);

    let stranger = client.new_producer();
    assert_eq!(client.append("t", sequenced(stranger, 8, "any sequence may come first")), 0);
    assert_eq!(client.append("t", sequenced(producer, 7, "first")), 1);
    assert_eq!(client.append("t", sequenced(producer, 8, "second")), 2);
}

#[test]
fn a_producers_last_five_batches_are_known_after_a_failover_and_a_crash() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &[]);
    let producer = cluster[2].client().new_producer();
    (0..6).for_each(|sequence| _ = cluster[2].client().append("t", sequenced(producer, sequence, "v")));

    cluster[2].kill();
    for restart in [false, true] {
        if restart {
            cluster[3].kill();
            cluster.start();
        }
        let mut client = cluster.leader("t").client();
        for sequence in 1..6 {
            assert_eq!(client.append("t", sequenced(producer, sequence, "v")), i64::from(sequence));
        }
        let gap = client.produce("t", sequenced(producer, 7, "v"), ALL);
        assert_eq!(gap.error_code, ResponseError::OutOfOrderSequenceNumber.code());
        assert_eq!(client.list_offset("t", LATEST).offset, 6);
    }
}

#[test]
fn a_gap_that_a_passing_refusal_left_is_blamed_on_that_refusal() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &["min.insync.replicas=2"]);
    let mut client = cluster[1].client();
    let producer = client.new_producer();
    client.append("t", sequenced(producer, 0, "v"));
    cluster[2].kill();
    until_eq(|| cluster.partition("t").isr, [1]);
    let mut produce = |sequence| client.produce("t", sequenced(producer, sequence, "v"), ALL).error_code;
    assert_eq!(produce(1), ResponseError::NotEnoughReplicas.code());

    cluster.start();
    until_eq(|| cluster.partition("t").isr, [1, 2]);
    let (blamed, gap) = (ResponseError::NotEnoughReplicas.code(), ResponseError::OutOfOrderSequenceNumber.code());
    assert_eq!([2, 2, 1, 2].map(produce), [blamed, gap, 0, 0]);
}
