//! The manual says what the code does. `raftsman-metadata` has the same test of the settings.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::running;

const KAFKA_PAGE: &str = include_str!("../../docs/kafka.md");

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

    let rows = KAFKA_PAGE.lines().skip_while(|line| !line.starts_with("| API | Versions |")).skip(2);
    let without_note = |row: &str| row.split_inclusive('|').take(3).collect::<String>();
    let rows = rows.take_while(|line| line.starts_with('|')).map(without_note);
    let stale: Vec<String> = rows.filter(|row| !missing.remove(row)).collect();
    assert!(missing.is_empty() && stale.is_empty(), "docs/kafka.md lacks {missing:#?}, and should not have {stale:#?}");
}
