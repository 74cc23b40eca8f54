//! Taking over from the source.

use kafka_protocol::ResponseError::PolicyViolation;
use raftsman_tests::requests::{ALL, batch, sequenced};
use raftsman_tests::{Cluster, Load, TxnProducer, read_uncommitted, until_eq};

use super::{bounds, create, describe, fill, pair, wait_for_status, wait_until_copied, write};
use crate::groups::{commit, committed};
use crate::{assert_contains, running, transactions, values};

fn is_closed(target: &Cluster, topic: &str) -> bool {
    target.leader(topic).client().produce(topic, batch("here"), ALL).error_code == PolicyViolation.code()
}

#[test]
fn topics_are_promoted_one_by_one_and_a_deleted_mirror_leaves_the_rest_open() {
    let (source, target) = pair();
    ["first", "second"].into_iter().for_each(|topic| fill(&source, topic, "a"));
    target.run(&create(&source, "m"));
    assert_contains(&target.try_run("mirror promote m --topics firs").unwrap_err(), "no topic of mirror m matches");
    write(&source, "first", "b");
    commit(&source, "g", "first", 2);
    assert_contains(&target.run("mirror promote m --topics first"), "Promoted 1 topic,");
    assert_eq!(committed(&target, "g"), ["first@2"]);
    assert_eq!(["first", "second"].map(|topic| is_closed(&target, topic)), [false, true]);

    // A client that was overlooked goes on at the source.
    source.run("topic alter first -c flush.ms=5");
    ["first", "second"].into_iter().for_each(|topic| write(&source, topic, "c"));
    ["first", "second"].into_iter().for_each(|topic| commit(&source, "g", topic, 1));
    until_eq(|| committed(&target, "g"), ["first@2", "second@1"]);
    wait_until_copied(&source, &target, "second");
    assert_eq!(values(&target, "first"), ["a", "b", "here"]);
    assert!(!target.run("topic describe first").contains("flush.ms"));
    assert_contains(&target.try_run("mirror verify m").unwrap_err(), "first-0 differs from the source at offset 2");

    assert_contains(&target.run("mirror delete m"), "such as second, had not been promoted");
    assert_eq!(target[1].client().append("second", batch("here")), 2);
    assert!(describe(&target, "m").is_err());
}

#[test]
fn a_consumer_reads_on_through_a_promotion_and_retention_begins_with_it() {
    let (source, target) = (running(1, &[]), running(1, &["group.initial.rebalance.delay.ms=0"]));
    fill(&source, "t", "ab");
    commit(&source, "g", "t", 1);
    target.run(&create(&source, "m"));
    until_eq(|| committed(&target, "g"), ["t@1"]);
    let mut consumer = target.spawn("consume t --group g --max-messages 3 --print offset");
    write(&source, "t", "c");
    consumer.wait_for_output("Offset:2");
    target.run("mirror promote m");
    write(&target, "t", "d");
    assert!(consumer.wait().success());
    assert_contains(&consumer.output(), "Offset:1\tb\nOffset:2\tc\nOffset:3\td\n");
    assert_eq!(committed(&target, "g"), ["t@4"]);
    target.run("topic alter t -c retention.ms=1");
    until_eq(|| bounds(&target, "t"), [(4, 4)]);
}

/// The three cases run at once, since each takes the 30 s that a promotion tries for.
#[test]
fn a_source_that_is_written_or_gone_or_in_a_transaction_is_promoted_only_by_force() {
    let ((source, target), mut doomed) = (pair(), running(1, &[]));
    ["written", "open"].into_iter().for_each(|topic| fill(&source, topic, ""));
    let _load = Load::start(&source, "written", 0);
    transactions::append(&source, &TxnProducer::start(&source, "x"), "open", "undecided");
    fill(&doomed, "gone", "ab");
    let cases = [
        (&source, "written", "written-0: producers still write"),
        (&source, "open", "open-0: 1 offsets have yet to be copied, and a transaction is open"),
        (&doomed, "gone", "the source cannot be read"),
    ];
    let cases = cases.map(|(source, name, cause)| {
        target.run(&create(source, &format!("{name} --topics {name}")));
        (name, cause)
    });
    wait_until_copied(&doomed, &target, "gone");
    doomed[1].kill();

    for flags in ["", " --force"] {
        let promotions = cases.map(|(name, _)| target.spawn(&format!("mirror promote {name}{flags}")));
        for (mut promotion, (name, cause)) in promotions.into_iter().zip(cases) {
            let (is_promoted, output) = (promotion.wait().success(), promotion.output());
            assert_contains(&output, cause);
            assert_contains(&output, if is_promoted { "by force" } else { "--force" });
            assert_eq!((is_promoted, is_closed(&target, name)), (!flags.is_empty(), flags.is_empty()), "{output}");
        }
    }
    assert_eq!(values(&target, "gone"), ["a", "b", "here"]);
}

#[test]
fn a_transaction_that_is_open_in_the_copy_is_aborted_and_stays_so_on_the_way_back() {
    let (source, mut target) = pair();
    fill(&source, "t", "a");
    let [mut early, late] = ["early", "late"].map(|id| TxnProducer::start(&source, id));
    transactions::append(&source, &early, "t", "early");
    transactions::append(&source, &late, "t", "late");
    // Its marker lies past the last stable offset, so the copy has the record and not the outcome.
    transactions::end(&source, &mut early, true);
    target.run(&create(&source, "m"));
    wait_for_status(&target, &["a transaction is open at the source, from offset 2"]);
    assert_eq!((bounds(&target, "t"), values(&target, "t")), (vec![(0, 2)], vec!["a".to_owned()]));

    target.run("mirror promote m --force");
    write(&target, "t", "b");
    assert_eq!(values(&target, "t"), ["a", "b"]);
    let mut moved = TxnProducer::start(&target, "early");
    transactions::append(&target, &moved, "t", "c");
    transactions::end(&target, &mut moved, true);
    until_eq(|| values(&target, "t"), ["a", "b", "c"]);
    target[1].kill();
    target.start();
    assert_eq!(values(&target, "t"), ["a", "b", "c"]);
    assert_eq!(read_uncommitted(&target, "t", 0)[1].value, "early");

    source.run("topic delete t");
    source.run(&create(&target, "back"));
    source.run("mirror promote back");
    write(&source, "t", "d");
    assert_eq!(values(&source, "t"), ["a", "b", "c", "d"]);
}

#[test]
fn a_producer_with_an_id_of_the_sources_is_no_duplicate_after_a_failover_or_a_restart() {
    let (source, mut target) = (running(1, &[]), running(3, &[]));
    // Ids begin at a random number, so the test makes two collide by using one on both sides.
    let producer = source[1].client().new_producer();
    let topics = ["at-once", "failover", "killed", "stopped"];
    for topic in topics {
        source.create_topic(topic, "1", &[]);
        source[1].client().append(topic, sequenced(producer, 0, "theirs"));
    }
    target.run(&create(&source, "m"));
    topics.into_iter().for_each(|topic| wait_until_copied(&source, &target, topic));
    // A clean stop stores the producers that each log knows.
    (1..=3).for_each(|id| target[id].terminate());
    (1..=3).for_each(|id| target[id].wait_until_stopped());
    target.start();
    target.run("mirror promote m");

    // The second write is a retry, which must still be known for one.
    let write_twice = |target: &Cluster, topic| {
        for _ in 0..2 {
            let attempt = || target.leader(topic).client().produce(topic, sequenced(producer, 0, "ours"), ALL);
            until_eq(|| Some(attempt()).filter(|reply| reply.error_code == 0).map(|reply| reply.base_offset), Some(1));
        }
    };
    write_twice(&target, "at-once");
    let leader = target.leader("failover").id;
    target[leader].kill();
    write_twice(&target, "failover");
    (1..=3).filter(|id| *id != leader).for_each(|id| target[id].kill());
    target.start();
    write_twice(&target, "killed");
    (1..=3).for_each(|id| target[id].terminate());
    (1..=3).for_each(|id| target[id].wait_until_stopped());
    target.start();
    for topic in topics {
        write_twice(&target, topic);
        assert_eq!(bounds(&target, topic), [(0, 2)], "{topic}");
    }
}
