//! `/transactions` and `/topics/{name}/producers`: transactions as their coordinators know them, and as a partition does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::extract::Path;
use maud::{Markup, html};
use raftsman_ids::Timestamp;
use raftsman_rpc::admin::{DescribeProducersRequest, ListTransactionsRequest, Transaction};
use serde::Deserialize;

use super::Query;
use super::api::Api;
use super::frame::{Page, PageResult, Section, Tone, badge, missing, no_quorum, nothing, topic_link};
use super::paging::Paging;
use super::table::Table;
use super::topic::heading;
use crate::figures::{ago, count, counted, span, visible};

const TOPICS_AT_MOST: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionQuery {
    partition: i32,
}

/// Lists the transactional ids, the one that has been open longest first.
pub(crate) async fn list(api: Api, Query(paging): Query<Paging>) -> PageResult {
    let listed = api.services.list_transactions(api.request(ListTransactionsRequest::default()));
    let (listed, no_quorum) = tokio::join!(listed, no_quorum(&api.caller.admin));
    let mut listed = listed?.into_inner();
    listed.transactions.retain(|transaction| paging.matches(&transaction.id));
    listed
        .transactions
        .sort_by_key(|transaction| Reverse(open_ms(transaction).map(|_| -transaction.start_timestamp_ms)));
    let (transactions, links) = paging.cut(&listed.transactions, "transactional id", &[]);
    let live = html! {
        (no_quorum)
        (missing("transactions", &listed.warnings))
        section.card #transactions {
            @if transactions.is_empty() { (nothing("No transactional id matches.")) } @else {
                (table(transactions))
            }
            (links)
        }
    };
    let head = html! { h1 { "Transactions" } (paging.search("Find a transactional id", &[])) };
    Ok(Page { section: Section::Transactions, title: "Transactions".into(), head, live })
}

fn open_ms(transaction: &Transaction) -> Option<i64> {
    (transaction.start_timestamp_ms >= 0).then(|| (Timestamp::now().0 - transaction.start_timestamp_ms).max(0))
}

fn table(transactions: &[Transaction]) -> Table<&Transaction> {
    Table::of("Transactions", transactions)
        .long("Transactional id", |transaction| html! { span.name { (visible(&transaction.id)) } })
        .long("State", |transaction| badge(tone(transaction), &transaction.state))
        .number("Open for", |transaction| span(open_ms(transaction).unwrap_or(-1)))
        .number("Timeout", |transaction| span(transaction.timeout_ms))
        .number("Coordinator", |transaction| format!("Node {}", transaction.coordinator))
        .long("Writes to", topics)
        .long("Producer id", |transaction| {
            html! {
                (transaction.producer_id) span.quiet { " epoch " (transaction.producer_epoch) }
            }
        })
}

fn tone(transaction: &Transaction) -> Tone {
    match open_ms(transaction) {
        Some(open) if open > transaction.timeout_ms => Tone::Warning,
        Some(_) => Tone::Notice,
        None if transaction.state == "CompleteCommit" => Tone::Good,
        None => Tone::Plain,
    }
}

fn topics(transaction: &Transaction) -> Markup {
    let mut topics = BTreeMap::<&str, usize>::new();
    transaction.partitions.iter().for_each(|partition| *topics.entry(&partition.topic).or_default() += 1);
    html! {
        @for (topic, partitions) in topics.iter().take(TOPICS_AT_MOST) {
            div { (topic_link(topic)) span.quiet { " " (counted(*partitions, "partition")) } }
        }
        @if topics.len() > TOPICS_AT_MOST { div.quiet { "and " (count(topics.len() - TOPICS_AT_MOST)) " more" } }
    }
}

/// Lists the producer ids that a partition knows, those with an open transaction first.
pub(crate) async fn of_partition(
    api: Api,
    Path(name): Path<String>,
    Query(PartitionQuery { partition }): Query<PartitionQuery>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let request = api.request(DescribeProducersRequest { topic: name.clone(), partition });
    let mut all = api.services.describe_producers(request).await?.into_inner().producers;
    all.sort_by_key(|producer| (producer.transaction_start_offset < 0, producer.transaction_start_offset));
    let (producers, links) = paging.cut(&all, "producer id", &[("partition", &partition.to_string())]);
    let table = Table::of("Producer ids", producers)
        .long("Producer id", |producer| html! { span.name { (producer.producer_id) } })
        .long("Transaction", |producer| match producer.transaction_start_offset {
            ..0 => html! { span.quiet { "none" } },
            start => html! { (badge(Tone::Notice, "open")) " from offset " (count(start)) },
        })
        .number("Epoch", |producer| producer.producer_epoch)
        .number("Last sequence", |producer| count(producer.last_sequence))
        .number("Last timestamp", |producer| match producer.last_timestamp_ms {
            ..0 => span(-1),
            time => ago(Timestamp(time)),
        });
    let live = html! {
        section.card {
            @if producers.is_empty() { (nothing("The partition knows no idempotent or transactional producer.")) } @else {
                (table)
            }
            (links)
        }
    };
    let head = heading(&name, &format!("Producer ids of partition {partition}"));
    Ok(Page { section: Section::Topics, title: format!("{name} producers"), head, live })
}
