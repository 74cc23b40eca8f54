//! Versions that `kafka-protocol` cannot encode, sent as bytes.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use raftsman_tests::Node;
use raftsman_tests::requests::{self, BROKER, EARLIEST, LATEST, TOPIC, batch, text};

use crate::{assert_contains, running};

/// Joins big-endian numbers into a message. A string goes through [`string`] first.
macro_rules! message {
    ($($field:expr),*) => { [$(&$field.to_be_bytes()[..]),*].concat() };
}

struct Text(Vec<u8>);

impl Text {
    fn to_be_bytes(&self) -> Vec<u8> {
        [&(self.0.len() as i16).to_be_bytes()[..], &self.0].concat()
    }
}

fn string(bytes: impl AsRef<[u8]>) -> Text {
    Text(bytes.as_ref().into())
}

/// Sends a request's body on a new connection, and returns that of the response.
fn exchange(node: &Node, client_id: &[u8], key: ApiKey, version: i16, body: &[u8]) -> io::Result<Vec<u8>> {
    let frame = [&message![key as i16, version, 7_i32, string(client_id)], body].concat();
    let mut stream = TcpStream::connect(node.kafka_address())?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(&[message![frame.len() as i32], frame].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut response = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut response)?;
    assert_eq!(response[..4], message![7_i32]);
    Ok(response.split_off(4))
}

/// Also checks that the request is refused, and kills no node, wherever it is cut short.
#[track_caller]
fn call(node: &Node, key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    assert!(raftsman_wire::is_legacy(key, version));
    for length in 0..body.len() {
        let refusal = exchange(node, b"cut", key, version, &body[..length]).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::UnexpectedEof, "{length} bytes");
    }
    exchange(node, b"caf\xe9", key, version, body).unwrap()
}

#[test]
fn version_1_of_offset_commit_commits() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let partition = |index: i32| message![index, 42_i64, 1234_i64, string("note")];
    let head = message![string("g"), -1_i32, string(""), 1_i32, string("t"), 2_i32];
    let response =
        call(cluster.coordinator("g"), ApiKey::OffsetCommit, 1, &[head, partition(9), partition(0)].concat());
    let outcomes = [message![9_i32, 3_i16], message![0_i32, 0_i16]];
    let expected =
        |first: usize| [&message![1_i32, string("t"), 2_i32][..], &outcomes[first], &outcomes[1 - first]].concat();
    assert!([expected(0), expected(1)].contains(&response), "{response:?}");
    let stored = cluster[1].client().call_at(7, &requests::offset_fetch("g")).topics[0].partitions.remove(0);
    assert_eq!((stored.committed_offset, stored.metadata), (42, Some(text("note"))));
}

#[test]
fn version_0_of_list_offsets_gives_a_list() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    cluster[1].client().append("t", batch("v"));
    for (partition, timestamp, found) in [
        (0_i32, LATEST, message![0_i16, 1_i32, 1_i64]),
        (0, EARLIEST, message![0_i16, 1_i32, 0_i64]),
        (9, LATEST, message![3_i16, 0_i32]),
    ] {
        let named = message![1_i32, string("t"), 1_i32, partition];
        let request = [&message![-1_i32][..], &named, &message![timestamp, 1_i32]].concat();
        assert_eq!(call(&cluster[1], ApiKey::ListOffsets, 0, &request), [named, found].concat());
    }
}

#[test]
fn version_0_of_describe_configs_says_what_is_a_default() {
    let cluster = running(1, &["log.flush.interval.ms=8"]);
    cluster.create_topic("t", "1", &["retention.ms=9000000"]);
    for (kind, name, key, value, is_default) in [
        (TOPIC, "t", "retention.ms", "9000000", 0_u8),
        (TOPIC, "t", "flush.ms", "8", 1),
        (BROKER, "1", "log.flush.interval.ms", "8", 0),
        (BROKER, "1", "log.retention.bytes", "-1", 1),
    ] {
        let named = message![kind, string(name), 1_i32, string(key)];
        let response = call(&cluster[1], ApiKey::DescribeConfigs, 0, &[&message![1_i32][..], &named].concat());
        // The last three say whether it is read-only, a default, and sensitive.
        let expected = [named, message![string(value), 0_u8, is_default, 0_u8]].concat();
        assert!(
            response.starts_with(&message![0_i32, 1_i32, 0_i16]) && response.ends_with(&expected),
            "{key}: {response:?}"
        );
    }
}

#[test]
fn a_refused_version_gets_one_warning_for_each_client() {
    let cluster = running(1, &[]);
    for client_id in [&b"ancient"[..], b"ancient", b"two\nlines\xff", b"ancient"] {
        exchange(&cluster[1], client_id, ApiKey::Fetch, 1, &[]).unwrap_err();
    }
    // Lines are written in order, so this one comes after any that was repeated.
    exchange(&cluster[1], b"last", ApiKey::Fetch, 2, &[]).unwrap_err();
    cluster[1].wait_for_log("version 2 of Fetch");
    let log = cluster[1].log();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("version 1 of Fetch")));
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_contains(warnings[0], r#"client "ancient" at 127.0.0.1: it sent version 1 of Fetch, and 4 to"#);
    assert_contains(warnings[1], r#"client "two\nlines"#);
}
