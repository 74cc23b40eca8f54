//! Transactions, through failures of coordinators and of leaders.

use std::fs;

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeTransactionsRequest, ProduceRequest};
use raftsman_tests::requests::{self, FETCH_BY_NAME, LATEST, batch, keyed, text};
use raftsman_tests::{Client, Cluster, Node, TxnProducer, read_all, until, until_eq};

use crate::{assert_contains, running, with_one_voter};

/// The last versions with which a producer keeps its epoch, and adds its partitions itself.
pub(crate) const OLD_PRODUCE: i16 = 11;
const OLD_END: i16 = 4;

fn committed(cluster: &Cluster, topic: &str) -> Vec<String> {
    read_all(cluster, topic, 0).into_iter().map(|entry| entry.value).collect()
}

/// The last stable offset, as Fetch and ListOffsets both give it.
fn last_stable(cluster: &Cluster, topic: &str) -> Option<i64> {
    let mut leader = cluster.leader(topic).client();
    let fetch = requests::fetch(topic, &[(0, 0)]).with_isolation_level(1);
    let fetched = leader.call_at(FETCH_BY_NAME, &fetch).responses[0].partitions[0].last_stable_offset;
    let listed =
        leader.call(&requests::list_offsets(topic, LATEST).with_isolation_level(1)).topics[0].partitions[0].offset;
    (fetched == listed).then_some(listed)
}

fn state(cluster: &Cluster, id: &str) -> String {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
    cluster.transaction_coordinator(id).client().call(&request).transaction_states[0].transaction_state.to_string()
}

fn write(client: &mut Client, version: i16, request: &ProduceRequest) -> i16 {
    client.call_at(version, request).responses[0].partition_responses[0].error_code
}

/// Writes in a transaction, as a client does that leaves it to the leader to add the partition.
pub(crate) fn append(cluster: &Cluster, producer: &TxnProducer, topic: &str, value: &str) {
    until_eq(|| write(&mut cluster.leader(topic).client(), OLD_PRODUCE + 1, &producer.produce(topic, 0, value)), 0);
}

pub(crate) fn end(cluster: &Cluster, producer: &mut TxnProducer, commits: bool) {
    let attempt = || {
        let reply = cluster.transaction_coordinator(&producer.id).client().call(&producer.end(commits));
        (reply.error_code, reply.producer_epoch)
    };
    until_eq(attempt, (0, producer.epoch + 1));
    producer.epoch += 1;
}

#[test]
fn only_committed_records_are_read_and_a_fenced_producer_writes_none() {
    let cluster = running(1, &[]);
    let features = cluster[1].client().call(&ApiVersionsRequest::default()).finalized_features;
    assert!(features.iter().any(|one| (&*one.name, one.max_version_level) == ("transaction.version", 2)));
    cluster.create_topic("t", "1", &[]);
    let mut zombie = TxnProducer::start(&cluster, "x");
    for (value, commits) in [("kept", true), ("aborted", false)] {
        append(&cluster, &zombie, "t", value);
        end(&cluster, &mut zombie, commits);
    }
    append(&cluster, &zombie, "t", "left open");
    let (mut heir, client) = (TxnProducer::start(&cluster, "x"), &mut cluster[1].client());
    assert_eq!(write(client, OLD_PRODUCE + 1, &zombie.produce("t", 1, "late")), InvalidProducerEpoch.code());
    assert_eq!(client.call(&zombie.end(true)).error_code, ProducerFenced.code());
    append(&cluster, &heir, "t", "heir");
    end(&cluster, &mut heir, true);
    until_eq(|| committed(&cluster, "t"), ["kept", "heir"]);
    assert_eq!(cluster.run("consume t --from-beginning --max-messages 2"), "kept\nheir\nRead 2 records.\n");
    assert_contains(&cluster.run("log dump node1/t-0 --records"), "offset: 3 timestamp");
    assert_contains(&cluster.run("log dump node1/t-0 --records"), "endTxnMarker: \"ABORT\"");
}

#[test]
fn a_write_outside_its_transaction_is_refused_and_pipelined_ones_keep_their_order() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let (producer, client) = (TxnProducer::start(&cluster, "x"), &mut cluster[1].client());
    let first = producer.produce("t", 0, "v");
    assert_eq!(
        [write(client, 10, &first), write(client, 11, &first)],
        [InvalidTxnState.code(), TransactionAbortable.code()]
    );
    assert_eq!(
        write(client, 11, &first.clone().with_transactional_id(None)),
        TransactionalIdAuthorizationFailed.code()
    );

    let sent =
        [first, producer.produce("t", 1, "v"), requests::produce("t", batch("plain"), -1)].map(|one| client.send(&one));
    assert_eq!(sent.map(|sent| client.produced(&sent).base_offset), [0, 1, 2]);
    assert_eq!(client.call_at(OLD_END, &producer.end(false)).error_code, 0);
    // EndTxn may answer before its marker is in. Until then a write is taken, or told to try again.
    until_eq(|| last_stable(&cluster, "t"), Some(4));
    until_eq(|| state(&cluster, "x"), "CompleteAbort");
    assert_eq!(write(client, OLD_PRODUCE, &producer.produce("t", 2, "late")), TransactionAbortable.code());
    assert_eq!((last_stable(&cluster, "t"), committed(&cluster, "t")), (Some(4), vec!["plain".to_owned()]));
}

#[test]
fn a_transaction_that_outlasts_its_timeout_is_aborted_and_holds_no_reader_back() {
    let mut cluster = running(1, &["transaction.abort.timed.out.transaction.cleanup.interval.ms=100"]);
    cluster.create_topic("t", "1", &[]);
    let client = &mut cluster[1].client();
    // On a busy machine the timeout can overtake the write itself.
    let mut slow = until("a transaction has a record", || {
        let producer = TxnProducer::with_timeout(&cluster, "x", 200);
        let error = write(client, OLD_PRODUCE + 1, &producer.produce("t", 0, "timed out"));
        ensure!(error == 0, "the error is {error}");
        Ok(producer)
    });
    client.append("t", batch("plain"));
    until_eq(|| state(&cluster, "x"), "CompleteAbort");
    until_eq(|| committed(&cluster, "t"), ["plain"]);

    // The answers are Kafka 4.3's, and come from a coordinator that has only the stored state.
    cluster[1].kill();
    cluster.start();
    until_eq(|| state(&cluster, "x"), "CompleteAbort");
    let client = &mut cluster.leader("t").client();
    assert_eq!(client.call(&slow.end(true)).error_code, InvalidTxnState.code());
    let added = client.call(&slow.add(&["t"])).results_by_topic_v3_and_below.remove(0).results_by_partition.remove(0);
    let [commit, abort] = [true, false].map(|commits| client.call_at(OLD_END, &slow.end(commits)).error_code);
    let older = [commit, abort, added.partition_error_code, client.call(&slow.add_offsets("g")).error_code];
    assert_eq!(older, [ProducerFenced.code(); 4]);
    for version in [OLD_PRODUCE, OLD_PRODUCE + 1] {
        assert_eq!(write(client, version, &slow.produce("t", 1, "late")), InvalidProducerEpoch.code());
    }
    let offsets = slow.commit_offset("g", "t", 1);
    until_eq(|| client.call(&offsets).topics[0].partitions[0].error_code, InvalidProducerEpoch.code());
    end(&cluster, &mut slow, false);
    append(&cluster, &slow, "t", "next");
}

#[test]
fn a_successor_finishes_the_commit_that_a_dead_coordinator_had_prepared() {
    let settings = [
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.replication.factor=2",
        "transaction.state.log.min.isr=1",
    ];
    let mut cluster = with_one_voter(4, &settings);
    cluster.create_topic("t", "4", &[]);
    let mut producer = TxnProducer::start(&cluster, "x");
    let plan = r#"{"version":1,"partitions":[{"topic":"__transaction_state","partition":0,"replicas":[2,3]}]}"#;
    fs::write(cluster.path("plan.json"), plan).unwrap();
    cluster.run("reassign execute --reassignment-json-file plan.json --wait");
    append(&cluster, &producer, "t", "prepared");

    // With its partition's only replica down, the commit cannot get further than its decision.
    cluster[4].stop();
    end(&cluster, &mut producer, true);
    let coordinator = cluster.transaction_coordinator("x").id;
    cluster[coordinator].kill();
    cluster.transaction_coordinator("x");
    assert_contains(&cluster.run("transaction describe x"), "PrepareCommit");
    cluster[4].start();
    until_eq(|| committed(&cluster, "t"), ["prepared"]);
    until_eq(|| cluster.try_run("transaction list --open").map(|listed| listed.lines().count()), Ok(1));
}

#[test]
fn open_and_aborted_transactions_and_pending_offsets_survive_a_failover_and_a_restart() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &["min.insync.replicas=2"]);
    let mut producer = TxnProducer::start(&cluster, "x");
    append(&cluster, &producer, "t", "aborted");
    end(&cluster, &mut producer, false);
    append(&cluster, &producer, "t", "open");
    cluster.leader("t").client().append("t", batch("plain"));
    let plain = requests::offset_commit("g", "t", 1);
    until_eq(|| cluster.coordinator("g").client().call(&plain).topics[0].partitions[0].error_code, 0);
    let pending = producer.commit_offset("g", "t", 9);
    until_eq(|| cluster.coordinator("g").client().call(&pending).topics[0].partitions[0].error_code, 0);
    let offsets = |cluster: &Cluster| {
        [false, true].map(|stable| {
            let request = requests::offset_fetch("g").with_require_stable(stable);
            let found = cluster.coordinator("g").client().call_at(7, &request).topics.remove(0).partitions.remove(0);
            (found.committed_offset, found.error_code)
        })
    };

    // Each round's victims are looked up in its turn, since a kill moves the others' roles too.
    let rounds: [fn(&Cluster) -> Vec<i32>; 4] = [
        |cluster| vec![cluster.leader("t").id],
        |cluster| vec![cluster.coordinator("g").id],
        |cluster| vec![cluster.transaction_coordinator("x").id],
        |_| vec![1, 2, 3],
    ];
    for victims in rounds {
        victims(&cluster).into_iter().for_each(|id| cluster[id].kill());
        if cluster.live().count() == 0 {
            cluster.start();
        }
        until_eq(|| last_stable(&cluster, "t"), Some(2));
        assert_eq!(committed(&cluster, "t"), [""; 0]);
        assert_eq!(offsets(&cluster), [(1, 0), (-1, UnstableOffsetCommit.code())]);
        until_eq(|| state(&cluster, "x"), "Ongoing");
        cluster.start();
    }
    end(&cluster, &mut producer, true);
    until_eq(|| committed(&cluster, "t"), ["open", "plain"]);
    until_eq(|| offsets(&cluster), [(9, 0); 2]);
}

#[test]
fn an_operator_aborts_a_transaction_by_its_id_and_in_one_partition_only_if_it_hangs() {
    let mut cluster = running(1, &["transaction.state.log.num.partitions=1"]);
    assert_contains(&cluster.try_run("transaction describe x").unwrap_err(), "no transactional producer");
    cluster.create_topic("t", "1", &[]);
    let [known, forgotten] = ["x", "y"].map(|id| TxnProducer::start(&cluster, id));
    append(&cluster, &known, "t", "known");
    append(&cluster, &forgotten, "t", "forgotten");
    assert_contains(&cluster.run("transaction describe x"), "Partitions: t-0");
    assert_contains(
        &cluster.try_run("transaction abort --topic t -p 0 --start-offset 0").unwrap_err(),
        "does not hang",
    );
    cluster.run("transaction abort x");
    until_eq(|| last_stable(&cluster, "t"), Some(1));
    assert_eq!(cluster[1].client().call(&known.end(true)).error_code, ProducerFenced.code());

    cluster[1].kill();
    fs::remove_dir_all(cluster[1].replica("__transaction_state-0").directory).unwrap();
    cluster.start();
    cluster.leader("t");
    cluster.transaction_coordinator("y");
    assert!(cluster.run("transaction describe --topic t -p 0").ends_with(" 1\n"));
    cluster.run("transaction abort --topic t -p 0 --start-offset 1");
    until_eq(|| last_stable(&cluster, "t"), Some(4));
    assert_eq!(committed(&cluster, "t"), [""; 0]);
}

#[test]
fn an_end_that_was_given_up_on_does_not_end_the_next_transaction() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let producer = TxnProducer::start(&cluster, "x");
    let begin = |client: &mut Client, sequence, value| {
        until_eq(
            || {
                client.call_at(3, &producer.add(&["t"])).results_by_topic_v3_and_below[0].results_by_partition[0]
                    .partition_error_code
            },
            0,
        );
        assert_eq!(write(client, OLD_PRODUCE, &producer.produce("t", sequence, value)), 0);
    };
    let finish = |client: &mut Client, commits| client.call_at(OLD_END, &producer.end(commits)).error_code;
    let mut older = cluster[1].client();
    begin(&mut older, 0, "kept");
    let mut newer = cluster[1].client();
    assert_eq!(finish(&mut newer, true), 0);
    begin(&mut newer, 1, "aborted");
    assert_eq!(finish(&mut older, true), CoordinatorLoadInProgress.code());
    assert_eq!(finish(&mut newer, false), 0);

    // A producer that does use its older connection tries again.
    begin(&mut newer, 2, "pooled");
    assert_eq!([(); 2].map(|()| finish(&mut older, true)), [CoordinatorLoadInProgress.code(), 0]);
    until_eq(|| committed(&cluster, "t"), ["kept", "pooled"]);
}

/// Writes an aborted record at offset 0, its marker at 1, and a plain record at 2.
fn abort_and_append(cluster: &Cluster, replicas: &str) {
    cluster.create_topic("t", replicas, &[]);
    let mut producer = TxnProducer::start(cluster, "x");
    append(cluster, &producer, "t", "aborted");
    end(cluster, &mut producer, false);
    until_eq(|| last_stable(cluster, "t"), Some(2));
    cluster.leader("t").client().append("t", batch("plain"));
}

/// Spoils the format version of these batches on a stopped node, and makes its next start replay them.
fn damage_for_replay(node: &Node, batches: &[usize]) {
    let replica = node.replica("t-0");
    let mut bytes = replica.bytes();
    for &nth in batches {
        bytes[replica.headers()[..nth].iter().map(|header| header.size()).sum::<usize>() + 16] ^= 1;
    }
    fs::write(&replica.segments()[0], bytes).unwrap();
    replica.files("producers").iter().for_each(|snapshot| fs::remove_file(snapshot).unwrap());
}

#[test]
fn damage_that_hid_a_whole_transaction_is_mended_unasked_after_a_second_restart() {
    let mut cluster = with_one_voter(3, &[]);
    abort_and_append(&cluster, "2:3");
    [2, 3].into_iter().for_each(|node| cluster[node].stop());
    damage_for_replay(&cluster[2], &[0, 1]);
    cluster[2].start();
    cluster[2].stop();

    cluster.start();
    until_eq(|| cluster[2].replica("t-0").bytes() == cluster[3].replica("t-0").bytes(), true);
    cluster.wait_until_healthy();
    cluster[3].stop();
    assert_eq!((committed(&cluster, "t"), last_stable(&cluster, "t")), (vec!["plain".to_owned()], Some(3)));
}

#[test]
fn deleting_past_a_damaged_marker_in_the_only_copy_frees_readers() {
    let mut cluster = running(1, &[]);
    abort_and_append(&cluster, "1");
    cluster[1].stop();
    damage_for_replay(&cluster[1], &[1]);
    cluster[1].start();
    until_eq(|| cluster.admin().problems().unwrap().concat().contains("damaged: t-0"), true);
    cluster.run("topic delete-records t --partition 0 --before-offset 2");
    assert_eq!(committed(&cluster, "t"), ["plain"]);
    cluster.wait_until_healthy();
}

#[test]
fn a_replica_that_missed_a_marker_shows_no_aborted_record() {
    let mut cluster = with_one_voter(3, &[]);
    let compacted = ["cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0"];
    cluster.create_topic("t", "2:3", &["segment.bytes=600"]);
    cluster[2].client().append("t", keyed("first", Some("first")));
    let mut producer = TxnProducer::start(&cluster, "x");
    append(&cluster, &producer, "t", "aborted");
    cluster[3].stop();
    end(&cluster, &mut producer, false);
    // A producer's last batch stays, and would keep its marker.
    append(&cluster, &producer, "t", "no key");
    end(&cluster, &mut producer, true);
    cluster.run(&format!("topic alter t -c {}", compacted.join(" -c ")));
    let has_marker = || {
        cluster[2].client().append("t", keyed("roll", Some("roll")));
        cluster[2].replica("t-0").entries().iter().any(|entry| entry.offset == 2)
    };
    until_eq(has_marker, false);

    cluster[3].flag("--set", "log.cleaner.enable=false");
    cluster.start();
    cluster.wait_until_healthy();
    cluster[2].stop();
    assert_eq!(committed(&cluster, "t").into_iter().filter(|value| value != "roll").collect::<Vec<_>>(), ["first"]);
}
