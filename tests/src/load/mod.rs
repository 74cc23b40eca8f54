//! librdkafka producers and a committing group that run in the background, and the check of what they were told.

mod member;
mod producer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::history::{History, Resumption, Stamp};
use crate::wait::POLL_PAUSE;
use crate::{Cluster, Entry, requests, until};

/// How many more records each partition must take to count as making progress.
const PROGRESS: usize = 20;

/// The clients of one topic, which nobody else writes to. Their group has the topic's name.
pub struct Load {
    topic: String,
    config: ClientConfig,
    ledger: Ledger,
    producers: Vec<Worker>,
    members: Vec<Worker>,
}

type Ledger = Arc<Mutex<Entries>>;

#[derive(Default)]
struct Entries {
    partitions: Vec<History>,
    /// Records that a producer gave up on.
    failures: Vec<String>,
    longest_wait: Duration,
    /// How often a member has been given partitions.
    assignments: usize,
}

impl Load {
    /// Starts an idempotent producer and `members` consumers. Returns once records flow.
    #[track_caller]
    pub fn start(cluster: &Cluster, topic: &str, members: usize) -> Self {
        let mut load = Self::new(cluster, topic);
        load.add_producer(&[]);
        (0..members).for_each(|_| load.add_member());
        load.wait_for_progress();
        load
    }

    pub fn new(cluster: &Cluster, topic: &str) -> Self {
        let partitions = cluster.wait_until_replicated(topic).iter().map(|_| History::default()).collect();
        let ledger = Arc::new(Mutex::new(Entries { partitions, ..Entries::default() }));
        Self {
            topic: topic.into(),
            config: cluster.client_config(),
            ledger,
            producers: Vec::new(),
            members: Vec::new(),
        }
    }

    pub fn add_producer(&mut self, options: &[(String, String)]) {
        let (mut config, id) = (self.config.clone(), self.producers.len());
        config.set("enable.idempotence", "true").extend(options.iter().cloned());
        self.producers.push(self.worker(move |topic, ledger, stop| producer::run(&config, id, topic, ledger, stop)));
    }

    pub fn add_member(&mut self) {
        let config = self.config.clone();
        self.members.push(self.worker(move |topic, ledger, stop| member::run(config, topic, ledger, stop)));
    }

    /// The oldest member leaves, and a new one joins.
    pub fn replace_member(&mut self) {
        self.members.iter().find(|member| !member.stop.swap(true, Ordering::Relaxed)).expect("there is a member");
        self.add_member();
    }

    fn worker(&self, work: impl FnOnce(&str, Ledger, &AtomicBool) + Send + 'static) -> Worker {
        let (topic, ledger, stop) = (self.topic.clone(), self.ledger.clone(), Arc::new(AtomicBool::new(false)));
        Worker { stop: stop.clone(), thread: Some(thread::spawn(move || work(&topic, ledger, &stop))) }
    }

    /// Returns once each partition has taken records that were sent after this call, and the group has committed them.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let sent = |history: &History| history.sent.values().sum::<u64>() as usize;
        let goals: Vec<usize> = self.ledger.lock().partitions.iter().map(|one| sent(one) + PROGRESS).collect();
        until(&format!("each partition of {} takes writes", self.topic), || {
            let Entries { partitions, failures, .. } = &*self.ledger.lock();
            let counts: Vec<usize> = partitions.iter().map(|one| one.acknowledged.len()).collect();
            let arrived = counts.iter().zip(&goals).all(|(count, goal)| count >= goal);
            ensure!(arrived || !failures.is_empty(), "{counts:?} of {goals:?} are acknowledged");
            Ok(())
        });
        let last = |history: &History| history.acknowledged.last().map_or(0, |(offset, _)| *offset);
        let goals: Vec<i64> = self.ledger.lock().partitions.iter().map(last).collect();
        until(&format!("the group commits what is written to {}", self.topic), || {
            let committed = self.committed();
            let arrived = committed.iter().zip(&goals).all(|(offset, goal)| offset >= goal);
            ensure!(arrived || self.members.is_empty(), "it is at {committed:?} of {goals:?}");
            Ok(())
        });
    }

    fn committed(&self) -> Vec<i64> {
        self.ledger.lock().partitions.iter().map(|history| history.committed).collect()
    }

    /// How often a member has been given partitions.
    pub fn assignments(&self) -> usize {
        self.ledger.lock().assignments
    }

    /// Notes the offsets that the coordinator holds. The cluster must be whole, or a deposed one might answer.
    #[track_caller]
    pub fn look_up_offsets(&self, cluster: &Cluster) {
        let (committed, request) = (self.committed(), requests::offset_fetch(&self.topic));
        let reply = until("the group's offsets are fetched", || {
            let reply = cluster.coordinator(&self.topic).client().call_at(7, &request);
            ensure!(reply.error_code == 0, "the error is {}", reply.error_code);
            Ok(reply)
        });
        for ((index, history), committed) in (0..).zip(&mut self.ledger.lock().partitions).zip(committed) {
            let stored =
                reply.topics.iter().flat_map(|topic| &topic.partitions).find(|one| one.partition_index == index);
            history.resumptions.push(Resumption { committed, found: stored.map_or(0, |one| one.committed_offset) });
        }
    }

    /// Stops the clients, and checks their history against the topic. Every replica must be up. Returns a summary.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) -> String {
        self.wait_for_progress();
        self.producers.drain(..).chain(self.members.drain(..)).for_each(Worker::join);
        self.look_up_offsets(cluster);
        let Entries { partitions, failures, longest_wait, .. } = &*self.ledger.lock();
        let mut faults =
            Vec::from_iter(failures.first().map(|first| format!("{} records failed: {first}", failures.len())));
        for (partition, history) in cluster.wait_until_replicated(&self.topic).iter().zip(partitions) {
            let name = format!("{}-{}", self.topic, partition.index);
            let log = read_all(cluster, &self.topic, partition.index);
            let log = log.iter().map(|entry| (entry.offset, Stamp::decode(entry.value.as_bytes()))).collect();
            for (anomaly, instances) in history.check(&log) {
                faults.push(format!("{name}: {} {anomaly:?}, the first being {}", instances.len(), instances[0]));
            }
            let copies: Vec<_> = partition.replicas.iter().map(|id| cluster[*id].replica(&name).bytes()).collect();
            if copies.iter().any(|copy| *copy != copies[0]) {
                faults.push(format!("{name}: the replicas differ"));
            }
        }
        assert!(faults.is_empty(), "the history is wrong:\n{}", faults.join("\n"));
        let total = |count: fn(&History) -> usize| partitions.iter().map(count).sum::<usize>();
        format!(
            "{} records acknowledged and {} read; {} committed offsets looked up; longest produce wait {longest_wait:.1?}",
            total(|history| history.acknowledged.len()),
            total(|history| history.read.len()),
            total(|history| history.resumptions.len()),
        )
    }
}

/// A client's thread. After a failure it is told to stop, and not waited for.
struct Worker {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn join(mut self) {
        let thread = self.thread.take().unwrap();
        drop(self);
        until("a client stops", || thread.is_finished().then_some(()).context("it is still running"));
        thread.join().expect("a client failed");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// What librdkafka reads of a partition, from its start to its last stable offset.
#[track_caller]
pub fn read_all(cluster: &Cluster, topic: &str, partition: i32) -> Vec<Entry> {
    read_at("read_committed", cluster, topic, partition)
}

/// What librdkafka reads of a partition up to its high watermark, with the records of open and aborted transactions.
#[track_caller]
pub fn read_uncommitted(cluster: &Cluster, topic: &str, partition: i32) -> Vec<Entry> {
    read_at("read_uncommitted", cluster, topic, partition)
}

#[track_caller]
fn read_at(isolation_level: &str, cluster: &Cluster, topic: &str, partition: i32) -> Vec<Entry> {
    let mut config = cluster.client_config();
    config.set("isolation.level", isolation_level);
    config.set("group.id", "unused").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.set("check.crcs", "true").set("fetch.wait.max.ms", "10").create().unwrap();
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    consumer.assign(&start).unwrap();
    let mut entries = Vec::new();
    until("a consumer reaches the end", || {
        loop {
            match consumer.poll(POLL_PAUSE).context("it gets nothing")? {
                Ok(record) => entries.push(Entry::new(record.offset(), record.key(), record.payload())),
                Err(KafkaError::PartitionEOF(_)) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    });
    entries
}
