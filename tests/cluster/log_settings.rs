//! Each setting of a log has its effect.

use std::os::unix::fs::MetadataExt;

use kafka_protocol::ResponseError;
use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec, TimestampType};
use raftsman_tests::requests::{ALL, batch, batch_at};
use raftsman_tests::{Cluster, read_all};

use crate::{running, with_one_voter};

const HOUR_MS: i64 = 3_600_000;

/// Makes a topic on node 1, and writes records of about 1 KiB whose timestamps lie a second apart.
fn fill(cluster: &Cluster, topic: &str, configs: &[&str], records: i64) {
    cluster.create_topic(topic, "1", configs);
    let (mut client, start) = (cluster[1].client(), Timestamp::now().0);
    (0..records).for_each(|second| _ = client.append(topic, batch_at(Timestamp(start + 1000 * second), [b'v'; 1000])));
}

/// How many records each closed segment holds.
fn segment_lengths(cluster: &Cluster, topic: &str) -> Vec<i64> {
    let segments = cluster[1].replica(&format!("{topic}-0")).segments();
    let bases: Vec<i64> =
        segments.iter().map(|path| path.file_stem().unwrap().to_str().unwrap().parse().unwrap()).collect();
    bases.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn segments_roll_by_size_by_age_and_by_index() {
    let cluster = running(1, &[]);
    fill(&cluster, "plain", &[], 30);
    assert_eq!(segment_lengths(&cluster, "plain"), [0; 0]);
    fill(&cluster, "size", &["segment.bytes=11000"], 30);
    assert_eq!(segment_lengths(&cluster, "size"), [10, 10]);
    fill(&cluster, "age", &["segment.ms=9500"], 30);
    assert_eq!(segment_lengths(&cluster, "age"), [10, 10]);

    fill(&cluster, "index", &["segment.index.bytes=120", "index.interval.bytes=1"], 30);
    let lengths = segment_lengths(&cluster, "index");
    assert!(lengths.len() == 2 && lengths.iter().all(|length| (10..=12).contains(length)), "{lengths:?}");

    // At least twenty segments, each of which has one chance in ten of its full length.
    fill(&cluster, "jitter", &["segment.ms=9999", "segment.jitter.ms=9999"], 201);
    let lengths = segment_lengths(&cluster, "jitter");
    assert!(lengths.iter().max() <= Some(&10) && lengths.iter().min() < lengths.iter().max(), "{lengths:?}");
}

#[test]
fn index_interval_bytes_spaces_the_index_entries() {
    const ENTRY_BYTES: u64 = 8;
    let mut cluster = running(1, &[]);
    fill(&cluster, "dense", &["index.interval.bytes=2000"], 101);
    fill(&cluster, "sparse", &["index.interval.bytes=10000"], 101);
    cluster[1].stop();
    let entries = |partition| cluster[1].replica(partition).files("index")[0].metadata().unwrap().len() / ENTRY_BYTES;
    assert_eq!((entries("dense-0"), entries("sparse-0")), (50, 10));
}

#[test]
fn preallocate_reserves_blocks_and_a_crash_leaves_no_padding() {
    const SEGMENT_BYTES: u64 = 8 << 20;
    let mut cluster = running(1, &[&format!("log.segment.bytes={SEGMENT_BYTES}")]);
    fill(&cluster, "reserved", &["preallocate=true"], 3);
    fill(&cluster, "plain", &[], 3);
    let allocated = |partition| cluster[1].replica(partition).segments()[0].metadata().unwrap().blocks() * 512;
    assert!(allocated("reserved-0") >= SEGMENT_BYTES && allocated("plain-0") < SEGMENT_BYTES);

    cluster[1].kill();
    cluster.start();
    assert_eq!(cluster.leader("reserved").client().append("reserved", batch("v")), 3);
}

#[test]
fn compression_type_decides_what_every_replica_stores() {
    let cluster = with_one_voter(2, &[]);
    let stored_as = Codec::ALL.map(|codec| (if codec == Codec::None { "uncompressed" } else { codec.name() }, codec));
    for (setting, codec) in stored_as.into_iter().chain([("producer", Codec::Lz4)]) {
        cluster.create_topic(setting, "1:2", &[&format!("compression.type={setting}")]);
        let (mut sent, value) = (BatchBuilder::new(Codec::Lz4), "v".repeat(1000));
        sent.push(Timestamp::now(), None, Some(value.as_bytes()));
        cluster[1].client().append(setting, sent.finish());
        for id in [1, 2] {
            assert_eq!(cluster[id].replica(&format!("{setting}-0")).headers()[0].codec(), codec);
        }
        assert_eq!(read_all(&cluster, setting, 0)[0].value, value);
    }
}

#[test]
fn log_append_time_is_answered_stored_and_looked_up() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &["message.timestamp.type=LogAppendTime"]);
    let (mut client, before) = (cluster[1].client(), Timestamp::now().0);
    let stamped = client.produce("t", batch_at(Timestamp(5), "v"), ALL).log_append_time_ms;
    assert!((before..=Timestamp::now().0).contains(&stamped));
    let stored = cluster[1].replica("t-0").headers()[0];
    assert_eq!((stored.timestamp_type(), stored.max_timestamp().0), (TimestampType::LogAppendTime, stamped));
    let found = client.list_offset("t", before);
    assert_eq!((found.offset, found.timestamp), (0, stamped));
}

#[test]
fn limits_on_size_and_time_refuse_a_batch() {
    let cluster = running(1, &[]);
    let [before, after] = ["before", "after"].map(|side| format!("message.timestamp.{side}.max.ms={HOUR_MS}"));
    cluster.create_topic("t", "1", &["max.message.bytes=1000", &before, &after]);
    let now = Timestamp::now().0;
    for (batch, error) in [
        (batch([0; 1000]), ResponseError::MessageTooLarge),
        (batch_at(Timestamp(now - 2 * HOUR_MS), "v"), ResponseError::InvalidTimestamp),
        (batch_at(Timestamp(now + 2 * HOUR_MS), "v"), ResponseError::InvalidTimestamp),
    ] {
        assert_eq!(cluster[1].client().produce("t", batch, ALL).error_code, error.code());
    }
    assert_eq!(cluster[1].client().append("t", batch([0; 900])), 0);
}
