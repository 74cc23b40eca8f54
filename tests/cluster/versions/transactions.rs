//! The APIs of transactions.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;
use raftsman_tests::requests::{self, batch, text};
use raftsman_tests::{TxnProducer, until_eq};

use super::{Check, Trial};
use crate::values;

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::AddPartitionsToTxn, add_partitions),
    (ApiKey::AddOffsetsToTxn, add_offsets),
    (ApiKey::TxnOffsetCommit, commit_offsets),
    (ApiKey::EndTxn, end),
    (ApiKey::ListTransactions, list),
    (ApiKey::DescribeTransactions, describe),
    (ApiKey::DescribeProducers, describe_producers),
    (ApiKey::WriteTxnMarkers, write_markers),
];

/// A producer that has been fenced, and the one that fenced it.
fn rivals(trial: &Trial) -> [TxnProducer; 2] {
    [(); 2].map(|()| TxnProducer::start(trial.cluster, &trial.name))
}

fn fenced(trial: &Trial) -> ResponseError {
    if trial.since(2) { ProducerFenced } else { InvalidProducerEpoch }
}

fn ongoing(trial: &mut Trial) -> TxnProducer {
    let producer = TxnProducer::start(trial.cluster, &trial.name);
    trial.client.call(&producer.add(&["t"]));
    producer
}

fn add_partitions(trial: &mut Trial) {
    let ([zombie, heir], fenced) = (rivals(trial), fenced(trial));
    let mut add = |producer: &TxnProducer, topics| -> Vec<i16> {
        let results = trial.call(&producer.add(topics)).results_by_topic_v3_and_below;
        results.iter().map(|topic| topic.results_by_partition[0].partition_error_code).collect()
    };
    assert_eq!(add(&heir, &["t", "absent"]), [OperationNotAttempted.code(), UnknownTopicOrPartition.code()]);
    assert_eq!((add(&heir, &["t"]), add(&zombie, &["t"])), (vec![0], vec![fenced.code()]));
}

fn add_offsets(trial: &mut Trial) {
    let errors = rivals(trial).map(|producer| trial.call(&producer.add_offsets("g")).error_code);
    assert_eq!(errors, [fenced(trial).code(), 0]);
}

fn commit_offsets(trial: &mut Trial) {
    let ([zombie, heir], group) = (rivals(trial), trial.name.clone());
    let commit = |trial: &mut Trial, producer: &TxnProducer| {
        trial.call(&producer.commit_offset(&group, "t", 7)).topics[0].partitions[0].error_code
    };
    let before_it_is_added = match trial.version {
        ..=3 => InvalidTxnState.code(),
        4 => TransactionAbortable.code(),
        _ => 0,
    };
    assert_eq!(commit(trial, &heir), before_it_is_added);
    trial.client.call(&heir.add_offsets(&group));
    assert_eq!([commit(trial, &heir), commit(trial, &zombie)], [0, InvalidProducerEpoch.code()]);
    assert_eq!(trial.client.call(&heir.end(true)).error_code, 0);
    let mut committed = || trial.client.call_at(7, &requests::offset_fetch(&group)).topics;
    until_eq(|| committed().first().map(|topic| topic.partitions[0].committed_offset), Some(7));
}

fn end(trial: &mut Trial) {
    let producer = ongoing(trial);
    for _repeated in 0..2 {
        let reply = trial.call(&producer.end(true));
        assert_eq!((reply.error_code, reply.producer_epoch), (0, if trial.since(5) { producer.epoch + 1 } else { -1 }));
    }
    assert_eq!(trial.call(&producer.end(false)).error_code, InvalidTxnState.code());
}

fn list(trial: &mut Trial) {
    let request = ListTransactionsRequest::default().with_producer_id_filters(vec![ongoing(trial).producer_id]);
    let reply = trial.call(&request.clone().with_state_filters(vec![text("Ongoing"), text("Odd")]));
    assert_eq!((reply.error_code, reply.unknown_state_filters), (0, vec![text("Odd")]));
    assert_eq!(Vec::from_iter(reply.transaction_states.iter().map(|one| one.transactional_id.as_str())), [&trial.name]);
    if trial.since(2) {
        let outcomes = ["List.*-2", "", "List", "("].map(|pattern| {
            let reply = trial.call(&request.clone().with_transactional_id_pattern(Some(text(pattern))));
            (reply.error_code, reply.transaction_states.len())
        });
        assert_eq!(outcomes, [(0, 1), (0, 1), (0, 0), (InvalidRegularExpression.code(), 0)]);
    }
    let none = if trial.since(1) {
        request.with_duration_filter(1 << 30)
    } else {
        request.with_state_filters(vec![text("Empty")])
    };
    assert_eq!(trial.call(&none).transaction_states, []);
}

fn describe(trial: &mut Trial) {
    let producer = ongoing(trial);
    let request =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&producer.id), text("absent")]);
    let [found, absent] = &trial.call(&request).transaction_states[..] else { panic!("there is not one for each") };
    assert_eq!((&*found.transaction_state, found.producer_id), ("Ongoing", producer.producer_id));
    assert_eq!((found.topics[0].topic.as_str(), absent.error_code), ("t", TransactionalIdNotFound.code()));
}

fn describe_producers(trial: &mut Trial) {
    let producer = ongoing(trial);
    let offset = trial.client.call(&producer.produce("t", 0, "open")).responses[0].partition_responses[0].base_offset;
    let topic = TopicRequest::default().with_name(text("t")).with_partition_indexes(vec![0, 9]);
    let partitions =
        trial.call(&DescribeProducersRequest::default().with_topics(vec![topic])).topics.remove(0).partitions;
    let found = partitions[0].active_producers.iter().find(|one| one.producer_id == producer.producer_id).unwrap();
    assert_eq!((found.last_sequence, found.current_txn_start_offset), (0, offset));
    assert_eq!(partitions[1].error_code, UnknownTopicOrPartition.code());
}

fn write_markers(trial: &mut Trial) {
    let ([zombie, heir], topic) = (rivals(trial), trial.name.clone());
    trial.cluster.create_topic(&topic, "1", &[]);
    trial.client.call(&heir.produce(&topic, 0, "hanging"));
    trial.client.append(&topic, batch("held back"));
    let write = |trial: &mut Trial, request: WriteTxnMarkersRequest| {
        trial.call(&request).markers[0].topics[0].partitions[0].error_code
    };
    let refused =
        [heir.write_marker(&topic, true), zombie.write_marker(&topic, false), heir.write_marker("absent", false)];
    let errors = [InvalidRequest, InvalidProducerEpoch, UnknownTopicOrPartition];
    assert_eq!(refused.map(|request| write(trial, request)), errors.map(|error| error.code()));
    let mut abort = heir.write_marker(&topic, false);
    if trial.since(2) {
        abort.markers[0].transaction_version = 2;
        assert_eq!(write(trial, abort.clone()), InvalidProducerEpoch.code());
        abort.markers[0].producer_epoch += 1;
    }
    assert_eq!(values(trial.cluster, &topic), [""; 0]);
    assert_eq!([(); 2].map(|()| write(trial, abort.clone())), [0, 0]);
    assert_eq!(values(trial.cluster, &topic), ["held back"]);
}
