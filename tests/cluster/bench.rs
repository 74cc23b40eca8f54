//! `raftsman bench`.

use raftsman_records::Codec;
use raftsman_tests::{Cluster, requests, until_eq};
use rustix::process::Signal;
use serde_json::Value;

use crate::{assert_contains, running};

fn report(output: &str) -> Value {
    serde_json::from_str(&output[output.find("{\n").expect(output)..]).expect(output)
}

fn topics(cluster: &Cluster) -> Vec<String> {
    cluster.run("topic list").lines().skip(1).map(|row| row.split(' ').next().unwrap().into()).collect()
}

#[test]
fn the_figures_are_of_the_records_that_were_stored() {
    let cluster = running(1, &[]);
    let flags = "--count 300 --rate 1000 --warm-up 1 --record-size 500 --compression zstd --round-robin";
    let live = report(&cluster.run(&format!("bench {flags} --topic t --partitions 2 --keep --output json")));
    // The warm-up ends on time, so a writer that is late sends fewer than its 1,000 records.
    let acknowledged = live["acknowledged"].as_u64().unwrap() as usize;
    assert!((301..=1300).contains(&acknowledged), "{live}");
    for side in [&live["produce"], &live["consume"]] {
        let [p50, p99, max] = ["p50", "p99", "max"].map(|name| side["latency_ms"][name].as_f64().unwrap());
        assert!(side["records"] == 300 && 0.0 < p50 && p50 <= p99 && p99 <= max, "{side}");
        assert!(side["records_per_second"].as_f64().unwrap() < 1004.0, "{side}");
    }
    for (name, share) in [("t-0", acknowledged.div_ceil(2)), ("t-1", acknowledged / 2)] {
        let replica = cluster[1].replica(name);
        assert_eq!(replica.entries().len(), share);
        assert!(replica.headers().iter().any(|header| header.codec() == Codec::Zstd));
    }

    let after = cluster.run("bench --count 50 --consume after");
    let row = |side| after.lines().find(|row| row.starts_with(side)).unwrap().split_whitespace().collect::<Vec<_>>();
    assert_eq!((row("produce")[1], row("consume")[1], row("consume")[4]), ("50", "50", "-"), "{after}");
    until_eq(|| topics(&cluster), ["t"]);
}

#[test]
fn it_touches_no_other_topic_and_leaves_none_however_it_ends() {
    let cluster = running(1, &[]);
    cluster.create_topic("orders", "1", &[]);
    cluster[1].client().append("orders", requests::batch("mine"));
    for (flags, cause) in [
        ("--topic orders", "topic orders exists"),
        ("-X no.such=1", "no.such"),
        ("--replication-factor 2", "cannot create topic"),
        ("--record-size 2000000", "too large"),
        ("--record-size 2000 -X queue.buffering.max.kbytes=1", "larger than -X queue.buffering.max.kbytes"),
        ("--duration 1000 -c max.message.bytes=100", "too large"),
    ] {
        assert_contains(&cluster.try_run(&format!("bench {flags}")).unwrap_err(), cause);
    }

    let mut endless = cluster.spawn("bench --topic t --partitions 1 --rate 100 --duration 1000");
    until_eq(|| cluster[1].replica("t-0").entries().is_empty(), false);
    endless.signal(Signal::INT);
    assert!(endless.wait().success(), "{}", endless.output());
    assert_contains(&endless.output(), "P99-MS");

    until_eq(|| topics(&cluster), ["orders"]);
    assert_eq!(cluster[1].replica("orders-0").values(), ["mine"]);
}
