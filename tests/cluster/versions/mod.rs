//! Every version of every API that a broker advertises gets a reply that decodes and makes sense.

mod administration;
mod groups;
mod records;
mod security;
mod shares;
mod transactions;

use std::collections::BTreeSet;

use kafka_protocol::messages::{AddPartitionsToTxnRequest, ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::Request;
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::batch;
use raftsman_tests::{Client, Cluster};

use crate::security::secured;
use crate::{running, with_one_voter};

/// One API at one version, on a cluster whose topic `t` holds the record "first" on node 1.
struct Trial<'a> {
    cluster: &'a Cluster,
    client: Client,
    version: i16,
    /// A name for a topic or group that is this trial's alone.
    name: String,
}

type Check = (ApiKey, fn(&mut Trial));

impl Trial<'_> {
    #[track_caller]
    fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.client.call_at(self.version, request)
    }

    fn since(&self, version: i16) -> bool {
        self.version >= version
    }
}

fn run(checks: &[Check], nodes: i32) {
    let cluster = with_one_voter(nodes, &["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"]);
    cluster.create_topic("t", "1", &["retention.ms=9000000"]);
    cluster[1].client().append("t", batch("first"));
    cluster.coordinator("any");
    run_on(&cluster, checks);
}

fn run_on(cluster: &Cluster, checks: &[Check]) {
    for offer in cluster[1].client().call_at(0, &ApiVersionsRequest::default()).api_keys {
        let Some((key, check)) = checks.iter().find(|(key, _)| *key as i16 == offer.api_key) else { continue };
        let first = if *key == ApiKey::Produce { FIRST_PRODUCE } else { offer.min_version };
        // `drop_in::old_clients` sends the legacy versions.
        for version in (first..=offer.max_version).filter(|version| !raftsman_wire::is_legacy(*key, *version)) {
            let name = format!("{key:?}-{version}");
            println!("{name}");
            check(&mut Trial { cluster, client: cluster[1].client(), version, name });
        }
    }
}

/// The first version of Produce that is served. As in Kafka 4, earlier ones are advertised only for old librdkafka.
const FIRST_PRODUCE: i16 = 3;

#[test]
fn of_records() {
    run(records::CHECKS, 1);
}

#[test]
fn of_groups() {
    run(groups::CHECKS, 1);
}

#[test]
fn of_share_groups() {
    run(shares::CHECKS, 1);
}

#[test]
fn of_transactions() {
    run(transactions::CHECKS, 1);
}

#[test]
fn of_administration() {
    run(administration::CHECKS, 2);
}

#[test]
fn of_security() {
    run_on(&secured(1, SecurityProtocol::SaslPlaintext, &[]).0, security::CHECKS);
}

#[test]
fn every_advertised_api_is_checked_and_other_versions_close_the_connection() {
    let cluster = running(1, &[]);
    let offers = cluster[1].client().call_at(0, &ApiVersionsRequest::default()).api_keys;
    let checked = [
        records::CHECKS,
        groups::CHECKS,
        shares::CHECKS,
        transactions::CHECKS,
        administration::CHECKS,
        security::CHECKS,
    ]
    .concat();
    let checked: BTreeSet<i16> = checked.iter().map(|(key, _)| *key as i16).collect();
    assert_eq!(checked, offers.iter().map(|offer| offer.api_key).collect());

    let too_new = offers.iter().find(|offer| offer.api_key == AddPartitionsToTxnRequest::KEY).unwrap().max_version + 1;
    let refusal = cluster[1].client().try_call_at(too_new, &AddPartitionsToTxnRequest::default()).unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::UnexpectedEof);
}
