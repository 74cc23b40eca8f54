//! The manual says what the code does. `raftsman-metadata` has the same test of the settings.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::running;

const KAFKA_PAGE: &str = include_str!("../../docs/kafka.md");

/// The last API key that Kafka 4.3 has.
const LAST_OF_KAFKA: i16 = 92;
/// The APIs that only Kafka's controllers serve.
const OF_CONTROLLERS: &[ApiKey] = &[
    ApiKey::Vote,
    ApiKey::BeginQuorumEpoch,
    ApiKey::EndQuorumEpoch,
    ApiKey::AlterPartition,
    ApiKey::Envelope,
    ApiKey::FetchSnapshot,
    ApiKey::BrokerRegistration,
    ApiKey::BrokerHeartbeat,
    ApiKey::AllocateProducerIds,
    ApiKey::ControllerRegistration,
    ApiKey::AssignReplicasToDirs,
    ApiKey::UpdateRaftVoter,
];

/// The rows of the table whose header begins so.
fn rows(header: &str) -> impl Iterator<Item = &'static str> {
    KAFKA_PAGE
        .lines()
        .skip_while(move |line| !line.starts_with(header))
        .skip(2)
        .take_while(|line| line.starts_with('|'))
}

#[test]
fn the_table_of_apis_is_what_a_node_advertises() {
    let cluster = running(1, &[]);
    let offers = cluster[1].client().call_at(0, &ApiVersionsRequest::default()).api_keys;
    let advertised = offers.iter().map(|offer| {
        let api = ApiKey::try_from(offer.api_key).unwrap();
        match (offer.min_version, offer.max_version) {
            (first, last) if first == last => format!("| {api:?} | {first} |"),
            (first, last) => format!("| {api:?} | {first} to {last} |"),
        }
    });
    let mut missing: BTreeSet<String> = advertised.collect();

    let without_note = |row: &str| row.split_inclusive('|').take(3).collect::<String>();
    let rows = rows("| API | Versions |").map(without_note);
    let stale: Vec<String> = rows.filter(|row| !missing.remove(row)).collect();
    assert!(missing.is_empty() && stale.is_empty(), "docs/kafka.md lacks {missing:#?}, and should not have {stale:#?}");
}

#[test]
fn every_other_api_of_kafkas_brokers_is_listed_as_missing_with_a_reason() {
    let of_brokers = ApiKey::iter().filter(|key| *key as i16 <= LAST_OF_KAFKA && !OF_CONTROLLERS.contains(key));
    let unserved = of_brokers.filter(|key| raftsman_wire::served(*key).is_none());
    let mut missing: BTreeSet<String> = unserved.map(|key| format!("{key:?}")).collect();
    let listed = rows("| Missing API | Reason |").flat_map(|row| {
        let (apis, reason) = row.trim_matches(['|', ' ']).split_once(" | ").expect("each row gives a reason");
        assert!(!reason.is_empty(), "{row}");
        apis.split(", ")
    });
    let stale: Vec<&str> = listed.filter(|api| !missing.remove(*api)).collect();
    assert!(missing.is_empty() && stale.is_empty(), "docs/kafka.md lacks {missing:#?}, and should not have {stale:#?}");
}
