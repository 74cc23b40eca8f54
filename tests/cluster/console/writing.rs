//! `WriteRecord`, and the form in front of it.

use std::time::Duration;

use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::{WriteRecordRequest, WriteRecordResponse};
use raftsman_tests::{Credentials, Node, http, read_all, until, until_eq};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tonic::{Code, Status};

use crate::{assert_contains, running, values, with_one_voter};

fn record(topic: &str, value: &str) -> WriteRecordRequest {
    WriteRecordRequest { name: topic.into(), value: Some(value.into()), ..WriteRecordRequest::default() }
}

pub(crate) fn write(node: &Node, topic: &str, value: &str) -> Result<WriteRecordResponse, Status> {
    send(node, record(topic, value))
}

fn send(node: &Node, request: WriteRecordRequest) -> Result<WriteRecordResponse, Status> {
    node.admin().call(async |channel| TopicServiceClient::new(channel).write_record(request).await)
}

#[test]
fn a_key_goes_where_a_producer_sends_it_and_the_topics_rules_hold() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", &["1"; 7].join(","), &[]);
    let producer: BaseProducer = cluster.client_config().set("partitioner", "murmur2").create().unwrap();
    for key in (1..=20).map(|length| "kéy-0123456789abcdefg".chars().take(length).collect::<String>()) {
        send(&cluster[1], WriteRecordRequest { key: Some(key.clone().into()), ..record("t", "ours") }).unwrap();
        producer.send(BaseRecord::to("t").key(&key).payload("theirs")).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
    let mut compared = 0;
    for entries in (0..7).map(|partition| read_all(&cluster, "t", partition)) {
        let keys = |value| Vec::from_iter(entries.iter().filter(|entry| entry.value == value).map(|entry| &entry.key));
        assert_eq!(keys("ours"), keys("theirs"));
        compared += keys("ours").len();
    }
    assert_eq!(compared, 20);

    cluster.create_topic("compacted", "1", &["cleanup.policy=compact"]);
    cluster.create_topic("small", "1", &["max.message.bytes=100"]);
    cluster.create_topic("short", "1", &["segment.bytes=100"]);
    for (request, code, cause) in [
        (record("compacted", "v"), Code::InvalidArgument, "key"),
        (record("small", &"v".repeat(100)), Code::InvalidArgument, "max.message.bytes"),
        (record("short", &"v".repeat(100)), Code::InvalidArgument, "segment.bytes"),
        (record("__consumer_offsets", "v"), Code::InvalidArgument, "only brokers write"),
        (record("missing", "v"), Code::NotFound, "missing"),
        (WriteRecordRequest { partition: Some(-1), ..record("t", "v") }, Code::NotFound, "has no partition -1"),
    ] {
        let refusal = send(&cluster[1], request).unwrap_err();
        assert_eq!(refusal.code(), code, "{refusal}");
        assert_contains(refusal.message(), cause);
    }
}

#[test]
fn a_form_that_is_sent_twice_writes_once_and_exactly_what_was_typed() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let post =
        |form: &str| http::post(cluster[1].admin_address(), &Credentials::default(), "/topics/t/write", form).unwrap();
    let form = "key=AP8%3D&value=&base64=on&headers=a%3D1%0D%0Aa%3D";
    for (once, offset) in [(1, 0), (1, 0), (2, 1)] {
        assert_contains(&post(&format!("{form}&once={once}")).headers, &format!("partition=0&offset={offset}"));
    }
    assert_eq!(post("key=k&tombstone=on").status, 303);
    for (form, cause) in [
        ("tombstone=on", "needs a key"),
        ("key=k&value=v&tombstone=on", "has no value"),
        ("value=!&base64=on", "not base64"),
    ] {
        assert_contains(&post(form).body, cause);
    }

    let consumer: BaseConsumer = cluster.client_config().set("group.id", "g").create().unwrap();
    let mut start = TopicPartitionList::new();
    start.add_partition_offset("t", 0, Offset::Offset(1)).unwrap();
    consumer.assign(&start).unwrap();
    let [binary, tombstone] = [(); 2].map(|()| consumer.poll(Duration::from_secs(60)).unwrap().unwrap().detach());
    let headers = Vec::from_iter(binary.headers().unwrap().iter().map(|header| (header.key, header.value.unwrap())));
    assert_eq!((binary.key(), binary.payload()), (Some(&[0, 255][..]), Some(&[][..])));
    assert_eq!(headers, [("a", &b"1"[..]), ("a", b"")]);
    assert_eq!((tombstone.key(), tombstone.payload()), (Some(&b"k"[..]), None));
    assert_eq!(cluster.partition("t").high_watermark, 3);
}

#[test]
fn a_write_waits_for_every_replica_and_one_in_doubt_is_not_repeated() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &[]);
    assert_eq!(write(&cluster[1], "t", "first").unwrap().offset, 0);

    // The leader appends the record, cannot commit it, and dies. Its follower has the record too once it thaws.
    cluster[3].freeze();
    let admin = cluster[1].admin();
    let writing = std::thread::spawn(move || {
        admin.call(async |channel| TopicServiceClient::new(channel).write_record(record("t", "second")).await)
    });
    until_eq(|| cluster[2].replica("t-0").entries().len(), 2);
    assert!(!writing.is_finished());
    cluster[2].kill();
    assert_contains(writing.join().unwrap().unwrap_err().message(), "may have been written");
    cluster[3].thaw();

    until("the new leader takes a record", || Ok(write(&cluster[1], "t", "third")?));
    let written = values(&cluster, "t");
    assert!(written == ["first", "second", "third"] || written == ["first", "third"], "{written:?}");
    cluster[1].wait_for_log("has had a record written (partition 0, unconfirmed)");
}
