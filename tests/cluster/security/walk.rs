//! What the walks over every API and every route share: things to guard, and callers to keep from them.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use raftsman_tests::requests::{self, TOPIC, batch, text};
use raftsman_tests::{Cluster, Credentials, TestCa, TxnProducer, read_uncommitted};

use super::{add_acls, all_acls};

/// The name of the topic, the group and the transactional id that are guarded.
pub(super) const HIDDEN: &str = "hidden";

/// Rights, each as an operation and a kind of resource.
pub(super) type Rights = &'static [&'static str];

/// Makes a topic with a record, a group with an offset, and an open transaction.
pub(super) fn hide_things(cluster: &Cluster) -> TxnProducer {
    cluster.create_topic(HIDDEN, "1", &["flush.ms=5"]);
    cluster.coordinator(HIDDEN).client().call(&requests::offset_commit(HIDDEN, HIDDEN, 7));
    let (producer, mut client) = (TxnProducer::start(cluster, HIDDEN), cluster[1].client());
    client.append(HIDDEN, batch("first"));
    assert_eq!(client.call(&producer.produce(HIDDEN, 0, "open")).responses[0].partition_responses[0].error_code, 0);
    producer
}

/// All that a request which slipped through could have changed.
pub(super) fn state(cluster: &Cluster) -> String {
    let mut client = cluster[1].client();
    let configs = DescribeConfigsResource::default().with_resource_type(TOPIC);
    let configs = vec![configs.with_resource_name(text(HIDDEN)).with_configuration_keys(None)];
    let state = (
        client.call(&MetadataRequest::default().with_topics(None)),
        client.call(&DescribeConfigsRequest::default().with_resources(configs)),
        client.call_at(7, &requests::offset_fetch(HIDDEN).with_require_stable(true)),
        client.call(&DescribeTransactionsRequest::default().with_transactional_ids(vec![text(HIDDEN)])),
        client.call(&DescribeUserScramCredentialsRequest::default().with_users(None)),
        client.call(&all_acls()),
        client.call(&DescribeClientQuotasRequest::default()),
        read_uncommitted(cluster, HIDDEN, 0),
    );
    format!("{state:#?}")
}

/// For each probe, a caller for each of its rights who lacks only that one, and then a caller who has them all.
pub(super) fn callers_short_of_a_right<'a, P>(
    cluster: &Cluster,
    ca: &TestCa,
    probes: &'a [P],
    needs: fn(&P) -> Rights,
) -> Vec<(&'a P, Option<&'static str>, Credentials)> {
    let (mut callers, mut acls) = (Vec::new(), Vec::new());
    for probe in probes {
        for lacking in needs(probe).iter().copied().map(Some).chain([None]) {
            let name = callers.len().to_string();
            for right in needs(probe).iter().filter(|right| Some(**right) != lacking) {
                let resource = if right.ends_with("cluster") { "kafka-cluster" } else { "hidden…" };
                acls.push(format!("allow CN={name} {right} {resource}"));
            }
            callers.push((probe, lacking, cluster.credentials().anonymous().with_certificate(ca.issue(&name, &[]))));
        }
    }
    add_acls(cluster, &Vec::from_iter(acls.iter().map(String::as_str)));
    callers
}
