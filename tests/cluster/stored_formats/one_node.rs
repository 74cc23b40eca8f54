//! One node that was stopped cleanly, with records, offsets, transactions, users and ACLs.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeTransactionsRequest};
use raftsman_security::sasl::Mechanism;
use raftsman_tests::requests::{self, ALL, TOPIC, batch, keyed, text};
use raftsman_tests::{
    Cluster, Credentials, TxnProducer, copy_directory, files_below, read_all, read_uncommitted, until_eq,
};

use super::{THIS_BUILD, fixture, keep_if_asked, timeless, writer};
use crate::assert_contains;
use crate::security::{add_acls, add_user, all_acls};

/// Gives a node all that [`check_whole`] looks for, and stops it.
fn write() -> Cluster {
    let mut cluster = timeless(writer(), 1);
    cluster.start();
    add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann Read topic ord…", "deny ann Write topic orders"]);
    cluster.create_topic("orders", "1,1", &["max.message.bytes=54321"]);
    cluster.create_topic("prices", "1", &["cleanup.policy=compact"]);
    let mut client = cluster[1].client();
    client.append("orders", batch("plain"));
    client.append("prices", keyed("tea", Some("3")));
    cluster.coordinator("billing").client().call(&requests::offset_commit("billing", "orders", 1));
    for (id, is_committed) in [("committed", Some(true)), ("aborted", Some(false)), ("open", None)] {
        let producer = TxnProducer::start(&cluster, id);
        assert_eq!(client.call(&producer.produce("orders", 0, id)).responses[0].partition_responses[0].error_code, 0);
        match is_committed {
            Some(committed) => assert_eq!(client.call(&producer.end(committed)).error_code, 0),
            None => assert_eq!(
                client.call(&producer.commit_offset("billing", "orders", 4)).topics[0].partitions[0].error_code,
                0
            ),
        }
    }
    until_eq(|| read_all(&cluster, "orders", 0).len(), 2);
    cluster[1].stop();
    cluster
}

fn check_whole(stored: &Path) {
    let mut cluster = timeless(THIS_BUILD, 1);
    copy_directory(stored, &cluster[1].directory);
    cluster.start();
    let mut client = cluster.leader("orders").client();
    let values = |entries: Vec<raftsman_tests::Entry>| Vec::from_iter(entries.into_iter().map(|entry| entry.value));
    let offset = || {
        cluster.coordinator("billing").client().call_at(7, &requests::offset_fetch("billing")).topics[0].partitions[0]
            .committed_offset
    };

    let orders = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("orders"));
    let orders = orders.with_configuration_keys(Some(vec![text("max.message.bytes")]));
    let config =
        client.call(&DescribeConfigsRequest::default().with_resources(vec![orders])).results[0].configs.remove(0);
    assert_eq!((client.topic("orders").partitions.len(), config.value), (2, Some(text("54321"))));
    assert_eq!(values(read_all(&cluster, "prices", 0)), ["3"]);
    assert_eq!(values(read_uncommitted(&cluster, "orders", 0)), ["plain", "committed", "aborted", "open"]);
    assert_eq!((values(read_all(&cluster, "orders", 0)), offset()), (vec!["plain".into(), "committed".into()], 1));

    assert_eq!(client.call(&all_acls()).resources.len(), 2);
    for mechanism in Mechanism::WITH_PASSWORD {
        let mut ann = cluster[1].client_as(&Credentials::default().with_login(mechanism, "ann", "ann-secret")).unwrap();
        let errors = (ann.fetch("orders", 0).error_code, ann.produce("orders", batch("v"), ALL).error_code);
        assert_eq!(errors, (0, TopicAuthorizationFailed.code()));
    }

    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("open")]);
    let open = cluster.transaction_coordinator("open").client().call(&request).transaction_states.remove(0);
    assert_eq!(&*open.transaction_state, "Ongoing");
    let producer = TxnProducer { id: "open".into(), producer_id: open.producer_id, epoch: open.producer_epoch };
    assert_eq!(client.call(&producer.end(true)).error_code, 0);
    until_eq(|| values(read_all(&cluster, "orders", 0)), ["plain", "committed", "open"]);
    until_eq(offset, 4);
    assert!(!cluster[1].log().contains("WARN"), "something was repaired");
    assert!(!cluster[1].log().contains("unclean"), "the clean stop was forgotten");
}

#[test]
fn format_1_opens_whole() {
    check_whole(&fixture("format-1"));
}

#[test]
fn format_2_opens_whole() {
    check_whole(&fixture("format-2"));
}

#[test]
fn what_this_build_writes_opens_whole() {
    let written = write();
    keep_if_asked(&written[1].directory, "");
    check_whole(&written[1].directory);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut cluster = timeless(THIS_BUILD, 1);
    let (directory, meta) = (cluster[1].directory.clone(), cluster[1].directory.join("meta.properties"));
    copy_directory(&fixture("format-1"), &directory);
    fs::write(&meta, fs::read_to_string(&meta).unwrap().replace("format.version=1", "format.version=99")).unwrap();
    let before = files_below(&directory);
    cluster[1].spawn();
    assert_contains(&cluster[1].wait_for_failure(), "its format is version 99");
    assert!(files_below(&directory) == before);
}
