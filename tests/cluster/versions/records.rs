//! The APIs that producers and consumers use.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;
use raftsman_tests::entries;
use raftsman_tests::requests::{self, ALL, EARLIEST, FETCH_BY_NAME, LATEST, PRODUCE_BY_NAME, batch, sequenced, text};

use super::{Check, Trial};

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::ApiVersions, api_versions),
    (ApiKey::Metadata, metadata),
    (ApiKey::Produce, produce),
    (ApiKey::Fetch, fetch),
    (ApiKey::ListOffsets, list_offsets),
    (ApiKey::OffsetForLeaderEpoch, offset_for_leader_epoch),
    (ApiKey::InitProducerId, init_producer_id),
    (ApiKey::DeleteRecords, delete_records),
];

fn api_versions(trial: &mut Trial) {
    let request = ApiVersionsRequest::default().with_client_software_name(text("tests"));
    let reply = trial.call(&request.with_client_software_version(text("1")));
    assert!(reply.error_code == 0 && reply.api_keys.iter().any(|offer| offer.api_key == ApiKey::Fetch as i16));
}

fn metadata(trial: &mut Trial) {
    // Version 0 asks for all topics with an empty list, and later ones with null.
    let all = MetadataRequest::default().with_topics((!trial.since(1)).then(Vec::new));
    for request in [requests::metadata("t"), all] {
        let reply = trial.call(&request);
        assert_eq!(reply.brokers[0].port, i32::from(trial.cluster[1].kafka_address().port()));
        assert_eq!(reply.controller_id.0 == 1, trial.since(1));
        let topic = reply.topics.iter().find(|topic| topic.name == Some(text("t"))).unwrap();
        let partition = &topic.partitions[0];
        assert_eq!((topic.error_code, topic.topic_id.is_nil()), (0, !trial.since(10)));
        assert_eq!((partition.leader_id.0, &partition.isr_nodes[..]), (1, &[BrokerId(1)][..]));
    }
}

fn produce(trial: &mut Trial) {
    trial.cluster.create_topic(&trial.name, "1", &[]);
    let mut request = requests::produce(&trial.name, batch("v"), ALL);
    request.topic_data[0].topic_id = trial.client.topic(&trial.name).topic_id;
    let is_by_id = trial.version > PRODUCE_BY_NAME;
    for offset in 0..2 {
        let topic = trial.call(&request).responses.remove(0);
        assert_eq!(
            (topic.topic_id == request.topic_data[0].topic_id, *topic.name.0 == *trial.name),
            (is_by_id, !is_by_id)
        );
        let outcome = &topic.partition_responses[0];
        assert_eq!((outcome.error_code, outcome.base_offset, outcome.log_append_time_ms), (0, offset, -1));
    }
    // The log would take a new producer at any sequence, but no batch may overtake a refused one (rule 9).
    let producer = trial.client.new_producer();
    let errors = [sequenced(producer, 0, vec![0; 2 << 20]), sequenced(producer, 1, "v")].map(|batch| {
        request.topic_data[0].partition_data[0].records = Some(batch);
        trial.call(&request).responses[0].partition_responses[0].error_code
    });
    assert_eq!(errors, [ResponseError::MessageTooLarge.code(), ResponseError::OutOfOrderSequenceNumber.code()]);

    request.topic_data[0].partition_data[0].index = 9;
    request.topic_data.extend(requests::produce("absent", batch("v"), ALL).topic_data);
    let errors = Vec::from_iter(trial.call(&request).responses.iter().map(|one| one.partition_responses[0].error_code));
    let absent = if is_by_id { ResponseError::UnknownTopicId } else { ResponseError::UnknownTopicOrPartition };
    assert_eq!(errors, [ResponseError::UnknownTopicOrPartition.code(), absent.code()]);
}

fn fetch(trial: &mut Trial) {
    let mut request = requests::fetch("t", &[(0, 0), (9, 0)]);
    request.topics[0].topic_id = trial.client.topic("t").topic_id;
    let topic = trial.call(&request).responses.remove(0);
    match trial.version > FETCH_BY_NAME {
        true => assert_eq!(topic.topic_id, request.topics[0].topic_id),
        false => assert_eq!(&*topic.topic.0, "t"),
    }
    let [found, absent] = &topic.partitions[..] else { panic!("{topic:?}") };
    assert_eq!((found.error_code, found.high_watermark, found.last_stable_offset), (0, 1, 1));
    assert_eq!(entries(found.records.as_ref().unwrap())[0].value, "first");
    assert_eq!(absent.error_code, ResponseError::UnknownTopicOrPartition.code());
}

fn list_offsets(trial: &mut Trial) {
    const MAX_TIMESTAMP: i64 = -3;
    const EARLIEST_LOCAL: i64 = -4;
    let cases =
        [(1, EARLIEST, 0), (1, LATEST, 1), (1, 5, 0), (1, i64::MAX, -1), (7, MAX_TIMESTAMP, 0), (8, EARLIEST_LOCAL, 0)];
    const EARLIEST_PENDING_UPLOAD: i64 = -6;
    for (since, timestamp, offset) in cases.into_iter().chain([(11, EARLIEST_PENDING_UPLOAD, -1)]) {
        if trial.since(since) {
            let found = trial.call(&requests::list_offsets("t", timestamp)).topics[0].partitions.remove(0);
            assert_eq!((found.error_code, found.offset), (0, offset), "timestamp {timestamp}");
        }
    }
}

fn offset_for_leader_epoch(trial: &mut Trial) {
    let topic = OffsetForLeaderTopic::default()
        .with_topic(text("t"))
        .with_partitions(vec![OffsetForLeaderPartition::default()]);
    let end =
        trial.call(&OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).topics[0].partitions.remove(0);
    assert_eq!((end.error_code, end.leader_epoch, end.end_offset), (0, 0, 1));
}

fn init_producer_id(trial: &mut Trial) {
    let [first, second] = [(); 2].map(|()| trial.call(&InitProducerIdRequest::default().with_transactional_id(None)));
    assert_eq!((first.error_code, first.producer_epoch), (0, 0));
    assert_ne!(first.producer_id, second.producer_id);
}

fn delete_records(trial: &mut Trial) {
    trial.cluster.create_topic(&trial.name, "1", &[]);
    trial.client.append(&trial.name, batch("v"));
    let topic = DeleteRecordsTopic::default().with_name(text(&trial.name));
    let topic = topic.with_partitions(vec![DeleteRecordsPartition::default().with_offset(1)]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(i32::MAX);
    let outcome = trial.call(&request).topics[0].partitions.remove(0);
    assert_eq!((outcome.error_code, outcome.low_watermark), (0, 1));
}
