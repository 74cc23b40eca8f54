//! A share group whose workers are killed and frozen, and the check that every record ends accepted or as a dead letter.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use fastrand::Rng;
use raftsman_queue_history::{Counts, DeadLetter, Event, History, Log};
use raftsman_records::Batches;
use raftsman_tests::{Cluster, Load, Process, Reaper, read_all, requests, shares, until};
use rustix::process::Signal;

use crate::Args;
use crate::queue_worker::{COMMAND, GROUP, TOPIC};

const DEAD_LETTERS: &str = "dlq.jobs";
const DELIVERY_LIMIT: i16 = 5;
/// More than there are partitions by default, so that workers share them.
const WORKERS: usize = 4;
const CALM_MS: Range<u64> = 200..1500;
/// Longer than a lock.
const FREEZE_MS: Range<u64> = 1500..3500;

pub(crate) struct Queue {
    input: Load,
    journal: PathBuf,
    /// Ends the faults to workers when it is dropped.
    faults: Sender<()>,
    workers: JoinHandle<Workers>,
}

struct Workers {
    processes: Vec<Process>,
    reaper: Reaper,
    servers: String,
    journal: PathBuf,
    kills: usize,
    freezes: usize,
}

impl Queue {
    pub(crate) fn start(cluster: &Cluster, args: &Args, rng: Rng) -> Self {
        // The configs come first, so that a broker which knows the topic knows them too.
        let configs = [
            "share.auto.offset.reset=earliest",
            "share.record.lock.duration.ms=1000",
            "share.heartbeat.interval.ms=1000",
            "share.session.timeout.ms=6000",
            &format!("share.delivery.count.limit={DELIVERY_LIMIT}"),
            &format!("errors.deadletterqueue.topic.name={DEAD_LETTERS}"),
            "errors.deadletterqueue.copy.record.enable=true",
        ];
        let altered = cluster[1].client().call(&requests::alter_configs(requests::GROUP, GROUP, &configs));
        assert_eq!(altered.responses[0].error_code, 0, "{altered:?}");
        crate::create_topic(cluster, DEAD_LETTERS, "errors.deadletterqueue.group.enable=true", args);
        crate::create_topic(cluster, TOPIC, "min.insync.replicas=2", args);
        let mut input = Load::new(cluster, TOPIC);
        input.add_producer(&[]);
        let mut workers = Workers {
            processes: Vec::new(),
            reaper: Reaper::default(),
            servers: cluster.client_config().get("bootstrap.servers").unwrap().to_owned(),
            journal: cluster.path("queue.jsonl"),
            kills: 0,
            freezes: 0,
        };
        workers.processes = (0..WORKERS).map(|number| workers.spawn(number)).collect();
        let (journal, (faults, ended)) = (workers.journal.clone(), mpsc::channel());
        Self { input, journal, faults, workers: thread::spawn(move || workers.disturb(rng, &ended)) }
    }

    pub(crate) fn wait_for_progress(&self, cluster: &Cluster) {
        let finished = || Ok(positions(cluster)?.values().map(|(start, _)| start).sum::<i64>());
        let before = until("the queue is described", finished);
        until("the queue's workers finish records", || {
            ensure!(finished()? > before, "they have finished {before}");
            Ok(())
        });
    }

    /// Lets the workers finish the queue, checks what became of each record, and returns a summary.
    pub(crate) fn finish(self, cluster: &Cluster) -> String {
        drop(self.faults);
        let mut workers = self.workers.join().expect("the faults to the workers failed");
        self.input.finish(cluster);
        let partitions = cluster.wait_until_replicated(TOPIC);
        until("the queue has no lag", || {
            let expected = BTreeMap::from_iter(partitions.iter().map(|one| (one.index, (one.high_watermark, 0))));
            let found = positions(cluster)?;
            ensure!(found == expected, "its start offsets and lags are {found:?}, and not {expected:?}");
            Ok(())
        });
        (0..WORKERS).for_each(|number| workers.assert_alive(number));
        workers.processes.clear();

        let mut history = History::default();
        let lines = fs::read_to_string(&self.journal).unwrap();
        // A kill may cut a line short. Its worker then never acted on it.
        for (member, event) in lines.lines().filter_map(|line| serde_json::from_str::<(String, Event)>(line).ok()) {
            history.note(&member, event);
        }
        let logs = Vec::from_iter(partitions.iter().map(|one| Log {
            partition: format!("{TOPIC}-{}", one.index),
            values: read_all(cluster, TOPIC, one.index).into_iter().map(|entry| (entry.offset, entry.value)).collect(),
            is_whole: true,
            may_have_lost: false,
            start_offset: one.high_watermark,
        }));
        let Counts {
            records,
            accepted,
            accepted_unconfirmed,
            dead_letters,
            repeated_dead_letters,
            redeliveries,
            renewals,
            refusals,
        } = history
            .check(&logs, &dead_letters(cluster), DELIVERY_LIMIT)
            .unwrap_or_else(|anomalies| panic!("the history in {:?} is wrong:\n{anomalies}", self.journal));
        assert!(accepted > 0 && dead_letters > 0, "{accepted} records were accepted, and {dead_letters} given up");
        format!(
            "{records} records: {accepted} accepted, {accepted_unconfirmed} accepted with no confirmation and \
             {dead_letters} dead letters, with {repeated_dead_letters} copied again; {redeliveries} redeliveries, \
             {renewals} renewals and {refusals} refused acknowledgements; {} workers were killed and {} frozen",
            workers.kills, workers.freezes
        )
    }
}

impl Workers {
    fn spawn(&self, number: usize) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([COMMAND, &self.servers, &format!("worker-{number}-{}", self.kills)]).arg(&self.journal);
        self.reaper.spawn(&mut command, &self.journal.with_file_name(format!("queue-worker{number}.log")))
    }

    /// Kills and freezes workers in turn. It keeps its own time, so that many of those faults meet a cluster that serves.
    fn disturb(mut self, mut rng: Rng, ended: &Receiver<()>) -> Self {
        while ended.recv_timeout(Duration::from_millis(rng.u64(CALM_MS))) == Err(RecvTimeoutError::Timeout) {
            let number = rng.usize(..WORKERS);
            self.assert_alive(number);
            if self.kills <= self.freezes {
                self.kills += 1;
                self.processes[number] = self.spawn(number);
            } else {
                self.freezes += 1;
                self.processes[number].signal(Signal::STOP);
                let _ = ended.recv_timeout(Duration::from_millis(rng.u64(FREEZE_MS)));
                self.processes[number].signal(Signal::CONT);
            }
        }
        self
    }

    fn assert_alive(&mut self, number: usize) {
        let worker = &mut self.processes[number];
        assert!(worker.status().is_none(), "a queue worker has exited: {}", worker.output());
    }
}

/// Each partition's start offset and lag.
fn positions(cluster: &Cluster) -> anyhow::Result<BTreeMap<i32, (i64, i64)>> {
    let mut answers = cluster.live().flat_map(|node| node.client().call(&shares::describe_offsets(GROUP)).groups);
    let group = answers.find(|group| group.error_code == 0).context("it has no coordinator")?;
    let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|one| Ok(shares::outcome(one.error_code).map(|()| (one.partition_index, (one.start_offset, one.lag)))?))
        .collect()
}

fn dead_letters(cluster: &Cluster) -> Vec<DeadLetter> {
    let (mut letters, text) = (Vec::new(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    for partition in cluster.wait_until_replicated(DEAD_LETTERS) {
        let stored = cluster[partition.leader].replica(&format!("{DEAD_LETTERS}-{}", partition.index)).bytes();
        for batch in Batches::new(&stored).flatten() {
            let mut records = batch.records();
            while let Some(record) = records.next_record().unwrap() {
                let headers = record.headers.map(|(name, value)| (text(name), text(value.unwrap_or_default())));
                let letter = DeadLetter::read(&headers.collect(), text(record.value.unwrap_or_default()));
                letters.push(letter.expect("a dead letter lacks a header"));
            }
        }
    }
    letters
}
