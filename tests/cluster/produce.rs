//! `raftsman produce`, with records on its standard input.

use std::fs;
use std::process::Command;

use raftsman_tests::Cluster;
use serde_json::{Value, json};

use crate::{assert_contains, running};

fn produce(cluster: &Cluster, flags: &str, input: impl AsRef<[u8]>) -> Result<String, String> {
    fs::write(cluster.path("input"), input).unwrap();
    let line = format!("exec \"$0\" produce {flags} --bootstrap-server {} <input", cluster[1].kafka_address());
    let mut process = cluster.spawn_program(Command::new("sh").args(["-c", &line, env!("CARGO_BIN_EXE_raftsman")]));
    if process.wait().success() { Ok(process.output()) } else { Err(process.output()) }
}

fn printed(cluster: &Cluster, topic: &str, count: usize) -> String {
    let output = cluster.run(&format!("consume {topic} --from-beginning --max-messages {count} --output json"));
    output.split_inclusive('\n').filter(|line| line.starts_with('{')).collect()
}

/// Some fields of a topic's records, by partition and then by offset.
fn fields(cluster: &Cluster, topic: &str, count: usize, names: &[&str]) -> Value {
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let mut records = Vec::from_iter(printed(cluster, topic, count).lines().map(parse));
    records.sort_by_key(|record| record["partition"].as_i64());
    records.iter().map(|record| Value::from_iter(names.iter().map(|name| record[name].clone()))).collect()
}

#[test]
fn records_keep_every_part_through_a_copy() {
    let cluster = running(1, &["log.retention.ms=-1"]);
    for (topic, replicas) in [("t", "1,1,1"), ("same", "1,1,1"), ("fewer", "1")] {
        cluster.create_topic(topic, replicas, &[]);
    }
    let stamped = "t -p 2 --timestamp 1970-01-01T00:00:01Z";
    let text = Vec::from_iter("\u{feff}é:1\r\n\r\né:\r\n\r\n".encode_utf16().flat_map(u16::to_be_bytes));
    produce(&cluster, &format!("{stamped} -k : --null-marker= -H h=1 -H h="), text).unwrap();
    produce(&cluster, &format!("{stamped} --input binary --key logo"), b"\xff\xfe\r\n").unwrap();
    produce(&cluster, "t --input json", r#"{"partition":1,"timestamp":7,"value":""}"#).unwrap();

    let (all, headers) = (
        ["partition", "timestamp", "headers", "key", "value"],
        json!([{"key": "h", "value": "1"}, {"key": "h", "value": null}]),
    );
    let expected = json!([
        [1, 7, [], null, ""],
        [2, 1000, headers, "é", "1"],
        [2, 1000, headers, "é", null],
        [2, 1000, [], "logo", {"base64": "//4NCg=="}],
    ]);
    assert_eq!(fields(&cluster, "t", 4, &all), expected);

    let lines = printed(&cluster, "t", 4);
    produce(&cluster, "same --input json", &lines).unwrap();
    assert_eq!(fields(&cluster, "same", 4, &all), expected);
    assert_contains(&produce(&cluster, "fewer --input json", &lines).unwrap(), "lacks some of the records' partitions");
    let values = lines.lines().map(|line| json!([serde_json::from_str::<Value>(line).unwrap()["value"]]));
    assert_eq!(fields(&cluster, "fewer", 4, &["value"]), Value::from_iter(values));

    produce(&cluster, "t --input json --repartition", r#"{"partition":0,"key":"é","value":"a"}"#).unwrap();
    produce(&cluster, "t --input json --repartition", r#"{"partition":1,"key":"é","value":"b"}"#).unwrap();
    let placed = fields(&cluster, "t", 6, &["value", "partition"]);
    let partition_of = |value| &placed.as_array().unwrap().iter().find(|record| record[0] == value).unwrap()[1];
    assert_eq!(partition_of("a"), partition_of("b"));
}

#[test]
fn a_mistyped_topic_and_a_bad_line_are_named() {
    let cluster = running(1, &[]);
    assert_contains(&produce(&cluster, "orders --create", "first").unwrap(), "Created topic orders");
    let refusal = produce(&cluster, "ordres", "lost").unwrap_err();
    assert_contains(&refusal, "topic ordres does not exist; did you mean orders?");
    assert_contains(&refusal, "--create");
    assert!(!cluster.run("topic list").contains("ordres"));

    let input = format!("a:1\n\nno key\nb:{}\nc:2\nnone\n", "x".repeat(2 << 20));
    let refusal = produce(&cluster, "orders --create -k :", input).unwrap_err();
    assert_contains(
        &refusal,
        "3 records failed, and 2 were written\n  lines 3, 6: the line has no key separator\n  line 4: too large",
    );
    assert_eq!(fields(&cluster, "orders", 3, &["value"]), json!([["first"], ["1"], ["2"]]));
}
