//! Clients whose requests cost far more than their size: what they are given, and what they are refused.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::ensure;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use raftsman_records::Codec;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, JOIN_AT_ONCE, LATEST, batch, sequenced, text, zeros};
use raftsman_tests::{Client, Cluster, until, until_eq};

use crate::{assert_contains, running};

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn error_of(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

fn with_wide_topic(partitions: i32, settings: &[&str]) -> Cluster {
    let cluster = running(1, settings);
    cluster.run(&format!("topic create wide --partitions {partitions}"));
    cluster.wait_until_replicated("wide");
    cluster
}

fn fetch_from_start(topic: &str, partitions: i32) -> FetchRequest {
    requests::fetch(topic, &Vec::from_iter((0..partitions).map(|index| (index, 0))))
}

#[test]
fn costly_batches_keep_their_place_among_ordinary_ones_and_can_be_looked_up() {
    let cluster = running(1, &[]);
    let mut client = cluster[1].client();
    for codec in CODECS {
        let (topic, producer) = (codec.name(), client.new_producer());
        cluster.create_topic(topic, "1", &[]);
        let batches = [
            zeros(codec, 1, 9 << 20),
            sequenced(producer, 0, "v"),
            zeros(codec, 200, 10_000),
            zeros(codec, 1, 10),
            sequenced(producer, 1, "v"),
        ];
        let sent = batches.map(|batch| client.send(&requests::produce(topic, batch, ALL)));
        assert_eq!(sent.map(|sent| client.produced(&sent).base_offset), [0, 1, 2, 202, 203], "{codec}");
        assert_eq!(client.list_offset(topic, 0).offset, 0, "{codec}");
    }
    cluster[1].see("/topics/zstd/records?offset=0", "zeros");
    assert_contains(&cluster.run("consume zstd --to-end --grep ^v$"), "v\nv\nRead 2 records");
}

#[test]
fn another_client_is_served_in_the_middle_of_a_request_of_costly_batches() {
    const BATCHES: usize = 20_000;
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut request = requests::produce("t", zeros(Codec::Zstd, 1, 30 << 20), ALL);
    let partitions = &mut request.topic_data[0].partition_data;
    partitions.resize(BATCHES, partitions[0].clone());
    let (mut greedy, mut other) = (cluster[1].client(), cluster[1].client());
    greedy.send(&request);
    until("the first batch is in the log", || {
        ensure!(other.list_offset("t", LATEST).offset > 0, "the log is empty");
        Ok(())
    });
    assert!(other.append("t", batch("v")) < BATCHES as i64);
}

#[test]
fn a_batch_is_refused_for_what_it_decompresses_to() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    cluster.create_topic("plain", "1", &["compression.type=uncompressed"]);
    let mut client = cluster[1].client();
    for (topic, batch) in [("t", zeros(Codec::Zstd, 129, 1 << 20)), ("plain", zeros(Codec::Zstd, 2, 1 << 20))] {
        assert_eq!(error_of(client.produce(topic, batch, ALL).error_code), Some(MessageTooLarge));
        assert_eq!(client.append(topic, zeros(Codec::Zstd, 1, 500_000)), 0);
    }
}

#[test]
fn consumers_that_do_not_read_are_closed_once_their_replies_take_too_much() {
    let cluster = running(1, &["queued.max.response.bytes=1000000"]);
    cluster.create_topic("t", "1", &[]);
    let mut reader = cluster[1].client();
    reader.append("t", batch("v"));

    // Each reply has 9 MB of names, which is more than a socket takes.
    let names = (0..300).flat_map(|number| fetch_from_start(&format!("{number:x>30000}"), 1).topics);
    let (request, mut frame) = (FetchRequest::default().with_topics(names.collect()), Vec::new());
    let header = RequestHeader::default().with_request_api_key(ApiKey::Fetch as i16).with_request_api_version(4);
    header.encode(&mut frame, 1).and(request.encode(&mut frame, 4)).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| {
        let (mut deaf, mut length) = (TcpStream::connect(cluster[1].kafka_address()).unwrap(), [0; 4]);
        deaf.write_all(&[&(frame.len() as i32).to_be_bytes(), &frame[..]].concat()).unwrap();
        deaf.read_exact(&mut length).unwrap();
        (deaf, vec![0; i32::from_be_bytes(length) as usize])
    });
    until("one of the two is closed", || {
        ensure!(cluster[1].get("/metrics").body.contains("raftsman_connections_rejected_total 1"), "none is");
        Ok(())
    });
    assert_eq!(reader.fetch("t", 0).high_watermark, 1);
    let are_whole = [&mut first, &mut second].map(|(deaf, reply)| deaf.read_exact(reply).is_ok());
    assert_ne!(are_whole[0], are_whole[1]);
}

#[test]
fn a_wide_fetch_that_waits_for_records_makes_way_for_the_next() {
    let cluster = with_wide_topic(130, &["queued.max.fetch.partitions=200"]);
    let mut fetch = fetch_from_start("wide", 130).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    fetch.topics[0].topic_id = cluster[1].client().topic("wide").topic_id;
    let mut patient = cluster[1].client();
    let sent = patient.send(&fetch);
    std::thread::scope(|scope| {
        let (answered, mut next) = (scope.spawn(|| patient.receive(&sent)), cluster[1].client());
        while !answered.is_finished() {
            assert_eq!(next.call(&fetch.clone().with_max_wait_ms(0)).responses[0].partitions.len(), 130);
        }
    });
}

#[test]
fn a_session_that_holds_too_much_is_answered_and_not_kept() {
    let cluster = with_wide_topic(3, &["max.incremental.fetch.session.cache.partitions=250"]);
    let mut client = cluster[1].client();
    let mut ask = |id, epoch, topic: &str, partitions| {
        let request = fetch_from_start(topic, partitions).with_session_id(id).with_session_epoch(epoch);
        let reply = client.call_at(FETCH_BY_NAME, &request);
        let answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let unknown = answers.filter(|answer| error_of(answer.error_code) == Some(UnknownTopicOrPartition)).count();
        error_of(reply.error_code).map_or(Ok((reply.session_id, unknown)), Err)
    };
    assert_eq!(ask(0, 0, &"x".repeat(250), 2), Ok((0, 2)));
    assert_eq!(ask(0, 0, "wide", 104), Ok((0, 101)));

    let [first, second, third] = [(); 3].map(|()| ask(0, 0, "wide", 103).unwrap().0);
    assert!(first != 0 && second != 0 && third == 0, "two fit in the cache");
    assert_eq!(ask(first, 1, "missing", 1), Ok((first, 101)));
    assert_eq!(ask(first, 2, "wide", 1), Err(FetchSessionIdNotFound));
    assert_eq!(ask(second, 1, "wide", 1), Ok((second, 100)));
    assert_ne!(ask(0, 0, "wide", 103).unwrap().0, 0);
}

#[test]
fn a_full_coordinator_refuses_newcomers_and_loads_all_that_it_had_under_a_lower_limit() {
    let limits = ["group.offsets.max.bytes", "group.members.max.bytes", "transactional.ids.max.bytes"];
    let mut cluster = running(1, &limits.map(|limit| format!("{limit}=200000")).each_ref().map(String::as_str));
    cluster.create_topic("t", "1", &[]);
    let commit = |client: &mut Client, group: &str| {
        error_of(client.call_at(8, &requests::offset_commit(group, "t", 5)).topics[0].partitions[0].error_code)
    };
    let init = |client: &mut Client, id: &str| {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(id)));
        error_of(client.call(&request.with_transaction_timeout_ms(60_000)).error_code)
    };
    let join = |client: &mut Client, group: &str, bytes| {
        error_of(client.call_at(JOIN_AT_ONCE, &requests::join(group, &vec![0; bytes])).error_code)
    };
    let id = |number: usize| format!("{number:x>5000}");
    wait_for_coordinators(&cluster);

    let mut client = cluster[1].client();
    assert_eq!(join(&mut client, "huge", 2 << 20), Some(InvalidRequest));
    assert_eq!(join(&mut client, "large", 100_000), Some(GroupMaxSizeReached));
    assert_eq!((0..100).find_map(|number| commit(&mut client, &number.to_string())), Some(InvalidCommitOffsetSize));
    assert_eq!((0..100).find_map(|number| init(&mut client, &id(number))), Some(PolicyViolation));
    assert_eq!((join(&mut client, "new", 10), join(&mut client, "1", 10)), (Some(GroupMaxSizeReached), None));
    limits.iter().for_each(|limit| cluster[1].process().wait_for_output(&format!("do not fit in {limit}")));

    cluster[1].stop();
    limits.iter().for_each(|limit| _ = cluster[1].flag("--set", format!("{limit}=1")));
    cluster.start();
    wait_for_coordinators(&cluster);
    let mut client = cluster[1].client();
    assert_eq!(client.call_at(7, &requests::offset_fetch("0")).topics[0].partitions[0].committed_offset, 5);
    assert_eq!((commit(&mut client, "0"), join(&mut client, "0", 10), init(&mut client, &id(0))), (None, None, None));
}

#[test]
fn groups_beyond_those_whose_lag_is_followed_are_left_out_of_the_metrics_and_can_still_be_described() {
    let cluster = running(1, &["group.lag.max.partitions=5"]);
    cluster.create_topic("t", "1", &[]);
    wait_for_coordinators(&cluster);
    let (mut client, groups) = (cluster[1].client(), Vec::from_iter((0..8).map(|number| format!("group-{number}"))));
    client.append("t", batch("v"));
    groups.iter().for_each(|group| _ = client.call_at(8, &requests::offset_commit(group, "t", 0)));
    until_eq(|| cluster[1].get("/metrics").body.matches("kafka_consumergroup_members{").count(), 5);
    until_eq(|| cluster.run("group list").matches("stopped").count(), groups.len());
}

/// Waits until every shard of both coordinators has loaded. These three names fall in three different ones.
fn wait_for_coordinators(cluster: &Cluster) {
    for name in ["0", "1", "2"] {
        cluster.coordinator(name);
        cluster.transaction_coordinator(name);
    }
}
