//! Replies travel from an outbox to a connection over loopback, and the library decodes them.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, FetchRequest, FetchResponse};
use raftsman_host::fs::File;
use raftsman_host::net::{BoundPort, TcpStream};
use raftsman_security::Socket;

use super::*;
use crate::{Connection, FrameReader, Request, served};

async fn connected() -> (Connection, Socket) {
    let listener = BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(1).unwrap();
    let port = listener.local_addr().unwrap().port();
    let client = Connection::new(TcpStream::connect("127.0.0.1", port).await.unwrap().into());
    (client, listener.accept().await.unwrap().0.into())
}

/// A range in the middle of a new file, and the bytes in it.
fn records(length: usize) -> (RecordRange, Bytes) {
    let mut contents = vec![0; length + 20];
    fastrand::Rng::with_seed(length as u64).fill(&mut contents);
    let file = File::create(tempfile::NamedTempFile::new().unwrap().path()).unwrap();
    file.write_all_at(&contents, 0).unwrap();
    (
        RecordRange { source: crate::RecordSource::File(Arc::new(file)), position: 10, length },
        Bytes::from(contents).slice(10..10 + length),
    )
}

fn reply_of(partitions: Vec<FetchedPartition>) -> FetchReply {
    let topic = FetchedTopic { name: "orders".into(), id: Uuid::from_u128(9), partitions };
    FetchReply { topics: vec![topic], ..FetchReply::default() }
}

fn holding(range: &RecordRange) -> FetchedPartition {
    FetchedPartition { records: vec![range.clone()], ..FetchedPartition::new(0) }
}

async fn delivered(version: i16, reply: &FetchReply) -> FetchResponse {
    let ((mut client, mut server), mut outbox, request) =
        (connected().await, Outbox::default(), FetchRequest::default());
    outbox.push_fetch(1, version, reply).unwrap();
    let (flushed, response) = tokio::join!(outbox.flush(&mut server), client.call(version, &request));
    flushed.and(response).unwrap()
}

#[tokio::test]
async fn every_version_carries_the_fields_that_it_has() {
    let (range, bytes) = records(300);
    let full = FetchedPartition {
        index: 3,
        error: Some(ResponseError::NotLeaderOrFollower),
        high_watermark: Offset(30),
        last_stable_offset: Offset(20),
        log_start_offset: Offset(10),
        aborted_transactions: Some(vec![AbortedTransaction { producer: ProducerId(5), first_offset: Offset(15) }]),
        diverging_epoch: Some(EpochEnd { epoch: LeaderEpoch(6), end_offset: Offset(25) }),
        current_leader: Some(CurrentLeader { id: NodeId(1), epoch: LeaderEpoch(7) }),
        preferred_read_replica: Some(NodeId(2)),
        records: vec![
            RecordRange { length: 100, ..range.clone() },
            RecordRange { position: 110, length: 200, ..range },
        ],
    };
    let reply = FetchReply {
        error: Some(ResponseError::FetchSessionIdNotFound),
        throttle_time_ms: 33,
        session_id: 44,
        node_endpoints: vec![NodeEndpoint { id: NodeId(1), host: "node1".into(), port: 9092, rack: None }],
        ..reply_of(vec![full, FetchedPartition::new(4)])
    };
    for version in served(ApiKey::Fetch).unwrap() {
        let response = delivered(version, &reply).await;
        let topic = &response.responses[0];
        let [full, bare] = &topic.partitions[..] else { panic!("version {version}: {topic:?}") };
        let aborted = &full.aborted_transactions.as_ref().unwrap()[0];
        let endpoint = response.node_endpoints.first().map(|node| (node.node_id.0, &*node.host, node.port));
        let fields = [
            (4, response.throttle_time_ms == 33 && (full.partition_index, full.error_code) == (3, 6)),
            (4, (full.high_watermark, full.last_stable_offset) == (30, 20) && full.records.as_ref() == Some(&bytes)),
            (4, (aborted.producer_id.0, aborted.first_offset) == (5, 15)),
            (4, bare.aborted_transactions.is_none() && bare.records == Some(Bytes::new())),
            (4, bare.preferred_read_replica.0 == -1),
            (5, full.log_start_offset == 10),
            (7, (response.error_code, response.session_id) == (70, 44)),
            (11, full.preferred_read_replica.0 == 2),
            (12, (full.diverging_epoch.epoch, full.diverging_epoch.end_offset) == (6, 25)),
            (12, (full.current_leader.leader_id.0, full.current_leader.leader_epoch) == (1, 7)),
            (13, topic.topic_id == Uuid::from_u128(9)),
            (13, topic.topic.as_str() != "orders"),
            (16, endpoint == Some((1, "node1", 9092))),
        ];
        for (row, (since, arrived)) in fields.into_iter().enumerate() {
            assert_eq!(arrived, version >= since, "version {version}, row {row}: {response:?}");
        }
    }
}

#[tokio::test]
async fn copied_and_spliced_ranges_arrive_in_order() {
    let (ranges, expected): (Vec<_>, Vec<_>) =
        [100, 8 << 20, 32 << 10, 0, 5000, 1 << 20].map(records).into_iter().unzip();
    for version in [11, 17] {
        let mut response = delivered(version, &reply_of(ranges.iter().map(holding).collect())).await;
        let arrived = response.responses.remove(0).partitions.into_iter().map(|partition| partition.records.unwrap());
        assert!(arrived.eq(expected.iter().cloned()), "version {version}");
    }
}

#[tokio::test]
async fn many_small_ranges_take_little_memory_and_arrive_whole() {
    let kinds = [30_000, 1, 0, 40_000, 9000, 31_000].map(records);
    let (ranges, expected): (Vec<_>, Vec<_>) = kinds.into_iter().cycle().take(1200).unzip();
    let (reply, mut outbox) = (reply_of(ranges.iter().map(holding).collect()), Outbox::default());
    outbox.push_fetch(1, 17, &reply).unwrap();
    assert!(outbox.len() > 20 << 20 && outbox.memory() < 256 << 10, "{} bytes", outbox.memory());

    let ((mut client, mut server), request) = (connected().await, FetchRequest::default());
    let (flushed, response) = tokio::join!(outbox.flush(&mut server), client.call(17, &request));
    let partitions = flushed.and(response).unwrap().responses.remove(0).partitions;
    assert!(partitions.into_iter().map(|partition| partition.records.unwrap()).eq(expected));
    outbox.trim();
    assert!(outbox.memory() <= 128 << 10);
}

#[tokio::test]
async fn a_file_that_turns_out_short_is_an_error() {
    let ((_client, mut server), mut outbox) = (connected().await, Outbox::default());
    let [small, large] = [100, 40_000].map(|length| records(length).0);
    for range in [&small, &large] {
        let crate::RecordSource::File(file) = &range.source else { unreachable!("it was made from a file") };
        file.set_len(50).unwrap();
    }

    let refused = outbox.push_fetch(1, 17, &reply_of(vec![holding(&large), holding(&small)]));
    assert_eq!((refused.unwrap_err().kind(), outbox.len()), (io::ErrorKind::UnexpectedEof, 0));
    outbox.push_fetch(1, 17, &reply_of(vec![holding(&large)])).unwrap();
    assert_eq!(outbox.flush(&mut server).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let (mut client, mut server) = connected().await;
    let partition = FetchPartition::default().with_fetch_offset(4);
    let fetch = FetchRequest::default().with_topics(vec![FetchTopic::default().with_partitions(vec![partition])]);
    let first = client.send(17, &fetch).await.unwrap();
    let second = client.send(3, &ApiVersionsRequest::default()).await.unwrap();

    let (mut reader, mut outbox, mut requests) = (FrameReader::new(1000), Outbox::default(), Vec::new());
    while requests.len() < 2 {
        match reader.next_frame().unwrap() {
            Some(frame) => requests.push(Request::parse(frame).unwrap()),
            None => assert_ne!(reader.fill(&mut server).await.unwrap(), 0),
        }
    }
    let fetched = requests[0].decode::<FetchRequest>().unwrap();
    assert_eq!(fetched.topics[0].partitions[0].fetch_offset, 4);
    let versions = ApiVersionsResponse::default().with_throttle_time_ms(9);
    outbox.push_fetch(requests[0].correlation_id, 17, &reply_of(Vec::new())).unwrap();
    outbox.push_response(requests[1].correlation_id, 3, &versions).unwrap();
    outbox.flush(&mut server).await.unwrap();

    assert_eq!(client.receive(&first).await.unwrap().responses.len(), 1);
    assert_eq!(client.receive(&second).await.unwrap(), versions);
}

#[tokio::test]
async fn records_in_memory_are_sent_as_those_in_a_file_are() {
    for length in [100, 5_000_000] {
        let (_, bytes) = records(length);
        let source = crate::RecordSource::Memory(bytes.clone());
        let reply = reply_of(vec![holding(&RecordRange { source, position: 10, length: length - 20 })]);
        let sent = delivered(17, &reply).await.responses.remove(0).partitions.remove(0).records;
        assert!(sent == Some(bytes.slice(10..length - 10)));
    }
}
