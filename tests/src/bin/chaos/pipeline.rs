//! A consume-transform-produce pipeline whose workers are killed too, and the check that it is exactly-once.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use parking_lot::Mutex;
use raftsman_tests::requests::text;
use raftsman_tests::{Cluster, Entry, Load, Process, Reaper, read_all, read_uncommitted, until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};
use rustix::process::Signal;

use crate::worker::{self, DOOMED};
use crate::{Args, time_of_day};

pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";
const WORKERS: usize = 2;

/// A partition and an offset.
type Place = (i32, i64);

pub(crate) struct Pipeline {
    input: Option<Load>,
    servers: String,
    workers: Vec<Process>,
    reaper: Reaper,
    restarts: usize,
    /// What a `read_committed` consumer has been given as it followed the output. Two values from one place are
    /// both kept.
    seen: Arc<Mutex<BTreeSet<(Place, String)>>>,
    reader: Option<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
}

impl Pipeline {
    pub(crate) fn start(cluster: &Cluster, args: &Args) -> Self {
        [INPUT, OUTPUT]
            .into_iter()
            .for_each(|topic| crate::create_topic(cluster, topic, "min.insync.replicas=2", args));
        let (config, mut input) = (cluster.client_config(), Load::new(cluster, INPUT));
        input.add_producer(&[]);
        let mut pipeline = Self {
            input: Some(input),
            servers: config.get("bootstrap.servers").unwrap().to_owned(),
            workers: Vec::new(),
            reaper: Reaper::default(),
            restarts: 0,
            seen: Arc::default(),
            reader: None,
            stop: Arc::default(),
        };
        pipeline.workers = (0..WORKERS).map(|number| pipeline.spawn(cluster, number)).collect();
        let (seen, stop) = (pipeline.seen.clone(), pipeline.stop.clone());
        pipeline.reader = Some(thread::spawn(move || follow(config, &seen, &stop)));
        pipeline.wait_for_progress(cluster);
        pipeline
    }

    fn spawn(&self, cluster: &Cluster, number: usize) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([worker::COMMAND, &self.servers, &format!("worker-{number}")]);
        self.reaper.spawn(&mut command, &cluster.path(&format!("worker{number}.log")))
    }

    /// Kills a worker and starts another with its id, or freezes one until the round ends. A frozen one keeps its id,
    /// but may lose its partitions and have its transaction time out.
    pub(crate) fn disturb(&mut self, cluster: &Cluster, rng: &mut Rng) {
        let (number, kills) = (rng.usize(..WORKERS), rng.u8(..3) > 0);
        println!("{} {}Worker({number})", time_of_day(), if kills { "Kill" } else { "Freeze" });
        if kills {
            self.replace(cluster, number);
        } else if self.workers[number].status().is_none() {
            self.workers[number].signal(Signal::STOP);
        }
    }

    fn replace(&mut self, cluster: &Cluster, number: usize) {
        self.workers[number] = self.spawn(cluster, number);
        self.restarts += 1;
    }

    /// Thaws the workers, and replaces those that have given up.
    fn revive(&mut self, cluster: &Cluster) {
        for number in 0..WORKERS {
            match self.workers[number].status() {
                None => self.workers[number].signal(Signal::CONT),
                Some(_) => self.replace(cluster, number),
            }
        }
    }

    pub(crate) fn wait_for_progress(&mut self, cluster: &Cluster) {
        let before = self.seen.lock().len();
        until("the pipeline commits", || {
            self.revive(cluster);
            ensure!(self.seen.lock().len() > before, "its output has {before} records");
            Ok(())
        });
    }

    /// Stops the pipeline, checks that it was exactly-once, and returns a summary.
    pub(crate) fn finish(mut self, cluster: &Cluster) -> String {
        self.input.take().unwrap().finish(cluster);
        let inputs = read_topic(cluster, INPUT, read_all);
        until("the pipeline catches up", || {
            self.revive(cluster);
            let seen = self.seen.lock();
            let seen: BTreeSet<&String> = seen.iter().map(|(_, value)| value).collect();
            let missing = inputs.iter().filter(|(place, value)| !seen.contains(&worker::transform(**place, value)));
            let missing: Vec<_> = missing.map(|(place, _)| place).collect();
            ensure!(missing.is_empty(), "{} inputs are not in the output, from {:?}", missing.len(), missing[0]);
            Ok(())
        });
        self.workers.clear();
        wait_until_none_is_open(cluster);
        self.stop.store(true, Relaxed);
        self.reader.take().unwrap().join().expect("the reader failed");

        let outputs = read_topic(cluster, OUTPUT, read_all);
        let mut copies: BTreeMap<_, usize> =
            inputs.iter().map(|(place, value)| (worker::transform(*place, value), 0)).collect();
        let mut faults = Vec::new();
        for (place, value) in &outputs {
            match copies.get_mut(value) {
                Some(count) => *count += 1,
                None => {
                    faults.push(format!("{place:?} {}", if value == DOOMED { "was aborted" } else { "has no input" }))
                }
            }
        }
        faults.extend(
            copies
                .iter()
                .filter(|(_, count)| **count != 1)
                .map(|(value, count)| format!("{value:?} is there {count} times")),
        );
        let seen = self.seen.lock();
        let taken_back = seen.iter().filter(|(place, value)| outputs.get(place) != Some(value));
        faults.extend(taken_back.map(|(place, _)| format!("{place:?} was read, and is not committed")));
        assert!(
            faults.is_empty(),
            "the output has {} faults:\n{}",
            faults.len(),
            faults[..faults.len().min(20)].join("\n")
        );
        let doomed = read_topic(cluster, OUTPUT, read_uncommitted).values().filter(|value| *value == DOOMED).count();
        assert!(doomed > 0, "the output has no aborted record, so nothing shows that readers skip them");
        format!(
            "{} inputs are output once each; {doomed} doomed records are hidden; {} workers were killed or gave up",
            inputs.len(),
            self.restarts
        )
    }
}

fn follow(mut config: ClientConfig, seen: &Mutex<BTreeSet<(Place, String)>>, stop: &AtomicBool) {
    config.set("group.id", OUTPUT).set("isolation.level", "read_committed").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.set("heartbeat.interval.ms", "200").create().unwrap();
    consumer.subscribe(&[OUTPUT]).unwrap();
    while !stop.load(Relaxed) {
        if let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) {
            let value = String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned();
            seen.lock().insert(((record.partition(), record.offset()), value));
        }
    }
}

fn read_topic(cluster: &Cluster, topic: &str, read: fn(&Cluster, &str, i32) -> Vec<Entry>) -> BTreeMap<Place, String> {
    let read = |index| read(cluster, topic, index).into_iter().map(move |entry| ((index, entry.offset), entry.value));
    cluster.wait_until_replicated(topic).iter().flat_map(|partition| read(partition.index)).collect()
}

/// Waits until no transaction is open at the coordinators, or in any partition that one may have written to.
fn wait_until_none_is_open(cluster: &Cluster) {
    until("no transaction is open", || {
        let listed = cluster.try_run("transaction list --open").map_err(anyhow::Error::msg)?;
        ensure!(listed.lines().count() == 1, "{listed}");
        for topic in [OUTPUT, "__consumer_offsets"] {
            for partition in cluster.wait_until_replicated(topic) {
                let asked =
                    TopicRequest::default().with_name(text(topic)).with_partition_indexes(vec![partition.index]);
                let request = DescribeProducersRequest::default().with_topics(vec![asked]);
                let found = cluster[partition.leader].client().call(&request).topics.remove(0).partitions.remove(0);
                let is_open = found.active_producers.iter().any(|producer| producer.current_txn_start_offset >= 0);
                ensure!(found.error_code == 0 && !is_open, "{topic} has {found:?}");
            }
        }
        Ok(())
    });
}
