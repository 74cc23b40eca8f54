//! Answers that tools and clients rely on being as Kafka's are.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{ApiVersionsRequest, DeleteRecordsRequest, DescribeProducersRequest};
use raftsman_ids::Timestamp;
use raftsman_records::{BatchBuilder, Codec};
use raftsman_tests::requests::{ALL, EARLIEST, LATEST, batch, text};
use raftsman_tests::{TxnProducer, until_eq};

use crate::transactions::{self, OLD_PRODUCE};
use crate::{running, with_one_voter};

#[test]
fn a_refused_batch_names_every_bad_record() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &["cleanup.policy=compact", "message.timestamp.before.max.ms=600000"]);
    let (now, old, key) = (Timestamp::now(), Timestamp(5), Some(&b"k"[..]));
    for (codec, records, error, named) in [
        (Codec::None, [(now, None), (now, key), (now, None)], InvalidRecord, [0, 2]),
        (Codec::Zstd, [(now, key), (old, key), (old, key)], InvalidTimestamp, [1, 2]),
        (Codec::None, [(now, None), (old, key), (now, key)], InvalidTimestamp, [0, 1]),
    ] {
        let mut batch = BatchBuilder::new(codec);
        records.into_iter().for_each(|(timestamp, key)| batch.push(timestamp, key, Some(b"v")));
        let refusal = cluster[1].client().produce("t", batch.finish(), ALL);
        let explained = refusal.record_errors.iter().filter(|one| one.batch_index_error_message.is_some());
        assert_eq!(
            (refusal.error_code, Vec::from_iter(explained.map(|one| one.batch_index))),
            (error.code(), named.into())
        );
    }
    assert_eq!(cluster[1].client().list_offset("t", LATEST).offset, 0);
}

#[test]
fn a_transactional_write_is_refused_only_in_the_partition_that_was_not_added() {
    let cluster = running(1, &[]);
    ["added", "other"].into_iter().for_each(|topic| cluster.create_topic(topic, "1", &[]));
    for (version, error) in [(OLD_PRODUCE - 1, InvalidTxnState), (OLD_PRODUCE, TransactionAbortable)] {
        let (producer, mut client) = (TxnProducer::start(&cluster, &version.to_string()), cluster[1].client());
        client.call(&producer.add(&["added"]));
        let mut both = producer.produce("other", 0, "v");
        both.topic_data.extend(producer.produce("added", 0, "v").topic_data);
        let topics = client.call_at(version, &both).responses;
        assert_eq!(
            Vec::from_iter(topics.iter().map(|topic| topic.partition_responses[0].error_code)),
            [error.code(), 0]
        );
    }
    assert_eq!(["added", "other"].map(|topic| cluster[1].client().list_offset(topic, LATEST).offset), [2, 0]);
}

#[test]
fn deleting_records_with_no_time_to_wait_fails_only_if_a_follower_is_behind() {
    let mut cluster = with_one_voter(2, &[]);
    for (topic, replicas) in [("alone", "1"), ("shared", "1:2")] {
        cluster.create_topic(topic, replicas, &[]);
        cluster[1].client().append(topic, batch("v"));
    }
    cluster[2].freeze();
    let outcomes = ["alone", "shared"].map(|topic| {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(1)];
        let topics = vec![DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions)];
        let reply = cluster[1].client().call(&DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(0));
        reply.topics[0].partitions[0].error_code
    });
    assert_eq!(outcomes, [0, RequestTimedOut.code()]);
    assert_eq!(cluster[1].client().list_offset("alone", EARLIEST).offset, 1);
}

#[test]
fn a_follower_describes_producers_and_a_broker_with_no_replica_does_not() {
    let cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "1:2", &[]);
    let mut producer = TxnProducer::start(&cluster, "x");
    transactions::append(&cluster, &producer, "t", "open");
    let topic = TopicRequest::default().with_name(text("t")).with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    let described = |id: i32| {
        let partition = cluster[id].client().call(&request).topics[0].partitions.remove(0);
        let producers = partition.active_producers.iter().map(|one| (one.producer_id, one.current_txn_start_offset));
        (partition.error_code, Vec::from_iter(producers))
    };
    assert_eq!(described(2), (0, vec![(producer.producer_id, 0)]));
    assert_eq!(described(3), (NotLeaderOrFollower.code(), vec![]));
    transactions::end(&cluster, &mut producer, true);
    until_eq(|| described(2), (0, vec![(producer.producer_id, -1)]));
}

#[test]
fn the_metadata_version_is_announced_within_its_supported_range() {
    let reply = running(1, &[])[1].client().call(&ApiVersionsRequest::default());
    let supported = reply.supported_features.iter().find(|one| &*one.name == "metadata.version").unwrap();
    let finalized = reply.finalized_features.iter().find(|one| &*one.name == "metadata.version").unwrap();
    assert!((supported.min_version..=supported.max_version).contains(&finalized.max_version_level), "{reply:?}");
    // Java's admin client takes finalized features only with an epoch, and knows no level below that of Kafka 3.3.
    assert!(reply.finalized_features_epoch >= 0 && finalized.max_version_level >= 7, "{reply:?}");
}
