//! Where `consume` starts and stops, and what it lets through.

use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec};
use raftsman_tests::requests::{batch_at, keyed};
use raftsman_tests::{Cluster, until, until_eq};
use rustix::process::Signal;

use super::{ORDERS, orders_in, sorted, write_ledger, write_orders};
use crate::{assert_contains, running, transactions};

const READS_ALL: &str = "Reading every record";

/// Runs a command with the brokers' help and without, and returns the orders that both print.
#[track_caller]
fn both_ways(cluster: &Cluster, line: &str) -> Vec<i64> {
    let searched = cluster.run(line);
    assert!(!searched.contains(READS_ALL), "{searched}");
    // The port is kept for this cluster, which has no such node.
    let filtered = cluster.run(&format!("{line} --admin {}", cluster.ports().admin(9)));
    let is_search = ["--key", "--header", "--grep", "--until "].iter().any(|flag| line.contains(flag));
    assert!(filtered.contains(READS_ALL) || !is_search || orders_in(&searched).is_empty(), "{filtered}");
    let records = |output: &str| {
        let mut lines = Vec::from_iter(output.lines().filter(|line| line.contains("order ")).map(String::from));
        lines.sort();
        lines
    };
    assert_eq!(records(&searched), records(&filtered), "{line}");
    sorted(orders_in(&searched))
}

#[test]
fn the_brokers_and_the_command_find_the_same_records() {
    let cluster = running(1, &[]);
    write_orders(&cluster, "1,1,1");
    let cases = [
        ("--to-end", (|_| true) as fn(i64) -> bool),
        ("--to-end --key k7 --output json --print epoch", |n| n % 10 == 7),
        ("--to-end --key k", |_| false),
        ("--to-end --header lucky --grep 1$", |n| n % 7 == 0 && n % 10 == 1),
        ("--to-end --header lucky=14 --header lucky", |n| n == 14),
        ("--offset 97 --to-end", |n| n >= 291),
        ("--offset -2 --to-end --grep .", |n| n >= 294),
        ("--offset 500 --to-end --key k1", |_| false),
        ("--partition 1 --offset 3 --until-offset 12 --grep order", |n| n % 3 == 1 && (9..36).contains(&n)),
        ("--since 1970-01-01T01:00:00Z --until 1970-01-01T02:10:00+01:00", |n| (60..70).contains(&n)),
        ("--since 15m --to-end", |_| false),
    ];
    for (flags, is_expected) in cases {
        let expected = Vec::from_iter((0..ORDERS).filter(|number| is_expected(*number)));
        assert_eq!(both_ways(&cluster, &format!("consume orders {flags}")), expected, "{flags}");
    }
    assert_eq!(orders_in(&cluster.run("consume orders --from-beginning --key k3 --max-messages 4")).len(), 4);

    // A producer's clock decides a timestamp, so a late record can lie anywhere.
    cluster[1].client().append("orders", batch_at(Timestamp(1), "order 1000"));
    assert_eq!(both_ways(&cluster, "consume orders --until 1970-01-01T00:01:00Z"), [0, 1000]);
    assert_eq!(both_ways(&cluster, "consume orders --since 1970-01-01T04:57:00Z --to-end"), [297, 298, 299]);

    cluster.run("topic delete-records orders --partition 0 --before-offset 99");
    let clipped = cluster.run("consume orders --partition 0 --offset 5 --to-end --grep order");
    assert_eq!(orders_in(&clipped), [297, 1000]);
    assert_contains(&clipped, "partition 0 starts at offset 99");
    assert_contains(&cluster.try_run("consume orders --grep (").unwrap_err(), "unclosed group");
}

#[test]
fn a_headers_name_is_never_changed() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut batch = BatchBuilder::new(Codec::Lz4);
    batch.push_with_headers(Timestamp::now(), None, Some(b"order 0"), &[(b"a\0b", Some(b"1"))]);
    batch.push_with_headers(Timestamp::now(), None, Some(b"order 1"), &[(b"a", Some(b"1"))]);
    batch.push_with_headers(Timestamp::now(), None, Some(b"order 2"), &[(b"b", Some(b"1")), (b"a\0", None)]);
    cluster[1].client().append("t", batch.finish());
    assert_eq!(both_ways(&cluster, "consume t --to-end --header a"), [1]);
    for flags in ["--to-end", "--to-end --grep order"] {
        let json = cluster.run(&format!("consume t --output json {flags}"));
        assert_contains(&json, r#"[{"key":"a\u0000b","value":"1"}]"#);
        assert_contains(&json, r#"[{"key":"b","value":"1"},{"key":"a\u0000","value":null}]"#);
    }

    let mut batch = BatchBuilder::new(Codec::None);
    batch.push_with_headers(Timestamp::now(), None, Some(b"order 3"), &[(b"\xff", None)]);
    cluster[1].client().append("t", batch.finish());
    assert_contains(&cluster.run("consume t --to-end --output json --grep 3"), r#""key":{"base64":"/w=="}"#);
    let unreadable = cluster.try_run("consume t --to-end --output json").unwrap_err();
    assert_contains(&unreadable, "offset 3 of partition 0 has a header whose name is not UTF-8");
}

#[test]
fn the_end_is_reached_past_markers_and_an_open_transaction_is_named() {
    let cluster = running(1, &[]);
    let mut producer = write_ledger(&cluster);
    assert_contains(&cluster.run("consume ledger --to-end"), "an open transaction hides the newest records");
    assert_eq!(both_ways(&cluster, "consume ledger --to-end --grep order"), [0]);
    let uncommitted = "consume ledger --to-end --grep order -X isolation.level=read_uncommitted";
    assert_eq!(both_ways(&cluster, uncommitted), [0, 1, 2, 3]);
    transactions::end(&cluster, &mut producer, true);
    until_eq(|| orders_in(&cluster.run("consume ledger --to-end")), [0, 2, 3]);
    assert_eq!(both_ways(&cluster, "consume ledger --to-end --grep order"), [0, 2, 3]);
}

#[test]
fn a_search_goes_on_with_new_records_and_a_group_commits_what_it_passed_over() {
    let cluster = running(1, &["group.initial.rebalance.delay.ms=0"]);
    cluster.create_topic("t", "1,1", &[]);
    let write = |key, number: i64| _ = cluster[1].client().append("t", keyed(key, Some(&format!("order {number}"))));
    (0..4).for_each(|number| write(if number % 2 == 0 { "even" } else { "odd" }, number));

    let mut following = cluster.spawn("consume t --from-beginning --key even --max-messages 3");
    let mut waiting = cluster.spawn("consume t --partition 0 --offset 5 --until-offset 6");
    following.wait_for_output("order 2");
    (5..7).for_each(|number| write(if number % 2 == 0 { "even" } else { "odd" }, number));
    assert!(following.wait().success() && waiting.wait().success());
    assert_eq!(following.output(), "order 0\norder 2\norder 6\nRead 3 records.\n");
    assert_eq!(orders_in(&waiting.output()), [6]);

    assert_eq!(orders_in(&cluster.run("consume t --group g --to-end --key odd")), [1, 3, 5]);
    write("odd", 7);
    assert_eq!(orders_in(&cluster.run("consume t --group g --to-end")), [7]);
    assert_eq!(orders_in(&cluster.run("consume t --group g --to-end")), [0; 0]);

    // A time that is still to come is waited for, and is a filter too.
    let mut waiting = cluster.spawn("consume t --key odd --until 9999-01-01 --max-messages 5");
    waiting.wait_for_output("order 7");
    write("odd", 9);
    assert!(waiting.wait().success());
    assert_eq!(orders_in(&waiting.output()), [1, 3, 5, 7, 9]);
    let soon = chrono::DateTime::from_timestamp_millis(Timestamp::now().0 + 1000).unwrap();
    assert_eq!(orders_in(&cluster.run(&format!("consume t --key odd --until {}", soon.to_rfc3339()))), [1, 3, 5, 7, 9]);
    assert!(Timestamp::now().0 >= soon.timestamp_millis(), "the command ended before its time");
}

#[test]
fn another_clusters_admin_port_is_not_searched() {
    let (cluster, other) = (running(1, &[]), running(1, &[]));
    for (cluster, value) in [(&cluster, "order 1"), (&other, "order 2")] {
        cluster.create_topic("t", "1", &[]);
        cluster[1].client().append("t", keyed("k", Some(value)));
    }
    let output = cluster.run(&format!("consume t --to-end --key k --admin {}", other[1].admin_address()));
    assert_eq!(orders_in(&output), [1]);
    assert_contains(&output, "another cluster");
}

#[test]
fn a_search_outlives_its_node_and_one_that_is_interrupted_says_so() {
    let mut cluster = running(3, &["broker.session.timeout.ms=3000"]);
    cluster.create_topic("t", "1:2:3", &[]);
    let padding = " ".repeat(100_000);
    (0..4)
        .for_each(|number| _ = cluster[1].client().append("t", keyed("k", Some(&format!("order {number}{padding}")))));
    // Each search gets its first record, and then waits.
    cluster.run("quota set --default-client-id consumer_byte_rate=100");
    let [mut interrupted, mut outliving] = ["a", "b"].map(|id| {
        let search = cluster
            .spawn(&format!("consume t --to-end --key k -X client.id={id} --admin {}", cluster[1].admin_address()));
        search.wait_for_output("order 0");
        search
    });
    interrupted.signal(Signal::INT);
    assert!(!interrupted.wait().success());
    assert_contains(&interrupted.output(), "interrupted before the end");

    cluster[1].freeze();
    let mut late = cluster.spawn("consume t --offset 3 --to-end");
    until("the quota is lifted", || {
        cluster.try_run("quota delete --default-client-id consumer_byte_rate").map_err(anyhow::Error::msg)
    });
    assert!(outliving.wait().success() && late.wait().success());
    assert_contains(&outliving.output(), READS_ALL);
    assert_eq!([outliving, late].map(|process| orders_in(&process.output())), [&[0, 1, 2, 3][..], &[3]]);
}
