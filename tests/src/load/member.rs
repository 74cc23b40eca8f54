//! A group member that notes what it reads, and commits synchronously.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::Ledger;
use crate::history::{Resumption, Stamp};
use crate::wait::POLL_PAUSE;

pub(super) fn run(mut config: ClientConfig, topic: &str, ledger: Ledger, stop: &AtomicBool) {
    config.set("group.id", topic).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    config.set("heartbeat.interval.ms", "200").set("session.timeout.ms", "20000").set("check.crcs", "true");
    let consumer: BaseConsumer<_> = config.create_with_context(Member { ledger, share: Mutex::default() }).unwrap();
    consumer.subscribe(&[topic]).unwrap();
    while !stop.load(Ordering::Relaxed) {
        let started = Instant::now();
        while started.elapsed() < POLL_PAUSE {
            // An error here is news of a lost connection, which the client deals with by itself.
            if let Some(Ok(record)) = consumer.poll(POLL_PAUSE) {
                consumer.context().note(&record);
            }
        }
        commit(&consumer, topic);
    }
}

fn commit(consumer: &BaseConsumer<Member>, topic: &str) {
    let Member { ledger, share } = &**consumer.context();
    let positions = std::mem::take(&mut share.lock().uncommitted);
    let mut offsets = TopicPartitionList::new();
    for (&partition, &offset) in &positions {
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
    }
    // A commit that fails, as one does during a rebalance, promises nothing.
    if !positions.is_empty() && consumer.commit(&offsets, CommitMode::Sync).is_ok() {
        for (partition, offset) in positions {
            let committed = &mut ledger.lock().partitions[partition as usize].committed;
            *committed = offset.max(*committed);
        }
    }
}

struct Member {
    ledger: Ledger,
    share: Mutex<Share>,
}

/// What a member keeps for as long as one assignment lasts.
#[derive(Default)]
struct Share {
    /// For each partition that it has yet to read from, what had been committed when it was assigned.
    resuming: HashMap<i32, i64>,
    uncommitted: BTreeMap<i32, i64>,
}

impl Member {
    fn note(&self, record: &impl Message) {
        let (mut share, partition) = (self.share.lock(), record.partition());
        let history = &mut self.ledger.lock().partitions[partition as usize];
        history.read.push((record.offset(), record.payload().and_then(Stamp::decode)));
        let resumed = share.resuming.remove(&partition);
        history.resumptions.extend(resumed.map(|committed| Resumption { committed, found: record.offset() }));
        share.uncommitted.insert(partition, record.offset() + 1);
    }
}

impl ClientContext for Member {}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let mut share = self.share.lock();
        *share = Share::default();
        if let Rebalance::Assign(_) = rebalance {
            let mut entries = self.ledger.lock();
            entries.assignments += 1;
            share.resuming =
                (0..).zip(&entries.partitions).map(|(index, history)| (index, history.committed)).collect();
        }
    }
}
