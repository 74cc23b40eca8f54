//! Finding records: from the command line, over gRPC, and in the console.

mod browser;
mod consume;
mod grpc;
mod pages;

use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec};
use raftsman_tests::requests::{self, ALL};
use raftsman_tests::{Cluster, TxnProducer};

use crate::transactions;

const PARTITIONS: i64 = 3;
const ORDERS: i64 = 300;

/// Writes `orders`. Order N is in partition N % 3 at offset N / 3, with the key `kM` for M = N % 10, the value `order N`, and
/// the time of N minutes after 1970. Every seventh has the header `lucky=N`. Each partition has a codec of its own.
fn write_orders(cluster: &Cluster, replicas: &str) {
    cluster.create_topic(
        "orders",
        replicas,
        &["retention.ms=-1", "message.timestamp.before.max.ms=9223372036854775807"],
    );
    let leaders = cluster.wait_until_replicated("orders");
    for (partition, codec) in (0..PARTITIONS).zip([Codec::None, Codec::Lz4, Codec::Zstd]) {
        let mut client = cluster[leaders[partition as usize].leader].client();
        for numbers in Vec::from_iter((partition..ORDERS).step_by(PARTITIONS as usize)).chunks(8) {
            let mut batch = BatchBuilder::new(codec);
            for number in numbers {
                let (key, value, lucky) = (format!("k{}", number % 10), format!("order {number}"), number.to_string());
                let headers = Vec::from_iter((number % 7 == 0).then_some((&b"lucky"[..], Some(lucky.as_bytes()))));
                batch.push_with_headers(
                    Timestamp(number * 60_000),
                    Some(key.as_bytes()),
                    Some(value.as_bytes()),
                    &headers,
                );
            }
            let sent = client.send(&requests::produce_to("orders", partition as i32, batch.finish(), ALL));
            assert_eq!(client.produced(&sent).error_code, 0);
        }
    }
}

/// Writes `ledger`: `order 0` committed, `order 1` aborted, `order 2` in an open transaction, and `order 3` behind it.
fn write_ledger(cluster: &Cluster) -> TxnProducer {
    cluster.create_topic("ledger", "1", &[]);
    let mut producer = TxnProducer::start(cluster, "clerk");
    for (value, commits) in [("order 0", true), ("order 1", false)] {
        transactions::append(cluster, &producer, "ledger", value);
        transactions::end(cluster, &mut producer, commits);
    }
    transactions::append(cluster, &producer, "ledger", "order 2");
    cluster[1].client().append("ledger", requests::batch("order 3"));
    producer
}

/// The N of each `order N` in a text, in the order in which they appear.
fn orders_in(text: &str) -> Vec<i64> {
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    text.split("order ").skip(1).filter_map(number).collect()
}

fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}
