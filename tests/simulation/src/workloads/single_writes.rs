//! An operator who writes records one at a time by `WriteRecord`, which has no producer id to tell a retry by.

use std::collections::BTreeSet;

use raftsman_rpc::admin::WriteRecordRequest;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;

use super::Context;
use crate::chance::{percent, pick};
use crate::client::Record;
use crate::client::admin::{answer, channel};
use crate::ledger::Ledger;
use crate::plan::Purpose;
use crate::progress::PROBE_KEY;
use crate::trace::tally;

const PREFIX: &str = "single-";

/// Returns the values that the cluster said it had not written.
pub(super) async fn run(cx: &Context, ledger: &Ledger) -> BTreeSet<String> {
    let (partition, mut refused) = (&ledger.partition, BTreeSet::new());
    let mut values = (0..).map(|number| format!("{PREFIX}{number}"));
    let takes_part = ledger.purpose == Purpose::Durable && percent(30);
    while takes_part && cx.goes_on_after(200..=2000).await {
        let value = values.next().expect("the numbers do not end");
        // The key is a probe's, since a write that was given up on may arrive late, as a probe may.
        let request = WriteRecordRequest {
            name: partition.topic.clone(),
            partition: Some(partition.index),
            key: Some(PROBE_KEY.into()),
            value: Some(value.clone().into()),
            headers: Vec::new(),
        };
        let mut topics = TopicServiceClient::new(channel(&cx.cluster, pick(&cx.cluster.nodes()).id));
        match answer(topics.write_record(request)).await {
            Ok(written) => {
                ledger.note_committed(Record::new(written.offset, PROBE_KEY.to_owned(), Some(value)));
                tally("single records written");
            }
            Err(cause) if cause.contains("was not written") => _ = refused.insert(value),
            Err(_) => tally("single records in doubt"),
        }
    }
    refused
}

/// Checks that no record is in the log twice, and none that was refused is in it at all.
pub(super) fn check(ledger: &Ledger, log: &[Record], mut forbidden: BTreeSet<String>) {
    for value in log.iter().filter_map(|record| record.value.as_ref()).filter(|value| value.starts_with(PREFIX)) {
        assert!(forbidden.insert(value.clone()), "{}: {value} was refused, or is written twice", ledger.partition);
    }
}
