//! A table in a compacted partition. Most keys are written once and deleted once, so a missed deletion stays visible.

use std::collections::BTreeMap;

use super::Context;
use crate::chance::{number, percent};
use crate::client::{Isolation, Partition, Record, batch_of};
use crate::progress::PROBE_KEY;
use crate::trace::tally;

type Table = BTreeMap<String, String>;

pub(super) async fn run(cx: Context, partition: Partition) {
    let (mut client, mut table, mut writes) = (cx.client(), Table::new(), 0);
    let mut producer = client.new_idempotent_producer().await;
    while cx.goes_on_after(0..=600).await {
        writes += 1;
        let (key, value) = match table.keys().nth(number(0..=table.len())) {
            Some(key) if percent(35) => (key.clone(), None),
            _ if percent(30) => (format!("hot{}", number(0..=2)), Some(writes.to_string())),
            _ => (format!("cold{writes}"), Some(writes.to_string())),
        };
        let batch = [batch_of([(&*key, value.as_deref())]).producer(producer).finish()];
        let offset = loop {
            match client.produce_all(&partition, &batch).await[0] {
                Ok(offset) => break offset,
                Err(error) => assert!(error.is_retriable(), "{partition}: a write gets {error:?}"),
            }
            client.back_off().await;
        };
        cx.promises.lock().note_record(&partition, Record::new(offset, key.clone(), value.clone()));
        producer.base_sequence += 1;
        tally(if value.is_some() { "keys written" } else { "keys deleted" });
        apply(&mut table, key, value);
    }
    let agrees = |records: &[Record]| {
        let mut found = Table::new();
        records.iter().for_each(|record| apply(&mut found, record.key.clone(), record.value.clone()));
        match found.keys().chain(table.keys()).find(|key| *key != PROBE_KEY && found.get(*key) != table.get(*key)) {
            Some(key) => Err(format!("{key} is {:?} and was last made {:?}", found.get(key), table.get(key))),
            None => Ok(()),
        }
    };
    let (_, log) = cx.read_all(&partition, Isolation::Uncommitted).await;
    agrees(&log).unwrap_or_else(|fault| panic!("{partition}: {fault}"));
    cx.check_replicas(&partition, 0, agrees).await;
}

fn apply(table: &mut Table, key: String, value: Option<String>) {
    match value {
        Some(value) => table.insert(key, value),
        None => table.remove(&key),
    };
}
