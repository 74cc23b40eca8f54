//! Clients that ask for too much, or do too little, harm only themselves.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Node, until, until_eq};

use crate::{planned, running};

fn connect(node: &Node) -> TcpStream {
    let stream = TcpStream::connect(node.kafka_address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

#[track_caller]
fn assert_closed(mut stream: TcpStream) {
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn an_idle_connection_is_closed() {
    let cluster = running(1, &["connections.max.idle.ms=100"]);
    assert_closed(connect(&cluster[1]));
}

#[test]
fn an_oversized_frame_is_refused_by_its_length_alone() {
    let cluster = running(1, &["socket.request.max.bytes=1000"]);
    let mut oversized = connect(&cluster[1]);
    oversized.write_all(&1001_i32.to_be_bytes()).unwrap();
    assert_closed(oversized);
}

#[test]
fn slow_senders_deaf_readers_and_memory_hogs_hold_up_no_one() {
    let cluster = running(1, &["queued.max.request.bytes=8000000"]);
    cluster.create_topic("t", "1", &[]);
    let (mut client, large) = (cluster[1].client(), batch("v".repeat(1_000_000)));
    client.append("t", large.clone());

    let (mut slow, mut deaf, mut hog) = (connect(&cluster[1]), cluster[1].client(), connect(&cluster[1]));
    let mut fetch_all = requests::fetch("t", &[(0, 0)]);
    fetch_all.topics[0].topic_id = client.topic("t").topic_id;
    slow.write_all(&[0, 0, 1, 0, 0]).unwrap();
    (0..100).for_each(|_| _ = deaf.send(&fetch_all));
    hog.write_all(&50_000_000_i32.to_be_bytes()).unwrap();
    assert!(hog.write_all(&vec![0; 49_000_000]).is_err(), "the node took more than its memory for requests");
    assert_eq!(client.append("t", large), 1);
}

#[test]
fn a_flood_of_connections_leaves_the_node_its_descriptors() {
    let mut cluster = planned(1, &[]);
    cluster[1].wrapper = ["sh", "-c", r#"ulimit -n 256; exec "$@""#, "sh"].map(String::from).into();
    cluster.start();
    let mut client = cluster[1].client();
    let mut flood: Vec<TcpStream> = (0..300).map(|_| connect(&cluster[1])).collect();
    assert_closed(flood.pop().unwrap());

    // More files than the node may have open, so its cache of them must make room too.
    cluster.run("topic create wide --partitions 300");
    cluster.wait_until_replicated("wide");
    for partition in 0..300 {
        let sent = client.send(&requests::produce_to("wide", partition, batch("v"), requests::ALL));
        assert_eq!(client.produced(&sent).error_code, 0);
    }
    drop(flood);
    until("room for a connection", || Ok(cluster[1].client().try_call_at(12, &requests::metadata("wide"))?));
    until_eq(|| cluster[1].log().matches("refusing connections").count(), 1);
}
