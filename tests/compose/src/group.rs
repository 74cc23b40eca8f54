//! A consumer group whose members read and commit synchronously, without pause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext};

use crate::cluster::Cluster;
use crate::wait::{self, POLL_PAUSE};

/// The group's size. The topic needs as many partitions, so that each member has something to commit.
const MEMBERS: usize = 3;
/// What the project promises for a commit whose coordinator dies.
const COMMIT_LIMIT: Duration = Duration::from_secs(5);
/// How many more commits each member must make to count as making progress.
const PROGRESS: usize = 10;
/// How much of a stuck member's log is shown: enough for its way into a loop, and a few turns of it.
const LOG_LINES: usize = 400;

pub(crate) struct Group {
    members: Vec<Arc<BaseConsumer<Member>>>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Member(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    partitions: usize,
    commits: usize,
    longest_commit: Duration,
    /// The first failed commit or rebalance.
    disruption: Option<String>,
    /// What librdkafka has said since the last commit.
    log: Vec<String>,
}

impl Group {
    /// Starts the members, and returns once each has one partition and commits. What came before is not counted.
    pub(crate) fn join(cluster: &Cluster, name: &str, topic: &str) -> anyhow::Result<Self> {
        let mut config = cluster.client_config();
        config.set("group.id", name).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.set("debug", "cgrp,broker,metadata").set_log_level(RDKafkaLogLevel::Debug);
        let mut group = Self { members: Vec::new(), stopping: Arc::default(), threads: Vec::new() };
        (0..MEMBERS).try_for_each(|_| group.add_member(&config, topic))?;
        wait::until("each member has one partition", || {
            let shares: Vec<_> = group.members.iter().map(|member| member.context().tally().partitions).collect();
            ensure!(shares == [1; MEMBERS], "they have {shares:?}");
            Ok(())
        })?;
        group.wait_for_progress()?;
        for member in &group.members {
            *member.context().tally() = Tally::default();
        }
        Ok(group)
    }

    fn add_member(&mut self, config: &ClientConfig, topic: &str) -> anyhow::Result<()> {
        let consumer: Arc<BaseConsumer<_>> = Arc::new(config.create_with_context(Member::default())?);
        consumer.subscribe(&[topic])?;
        self.members.push(consumer.clone());
        let stopping = self.stopping.clone();
        self.threads.push(thread::spawn(move || {
            while !stopping.load(Ordering::Relaxed) {
                read_and_commit(&consumer);
            }
        }));
        Ok(())
    }

    pub(crate) fn wait_for_progress(&self) -> anyhow::Result<()> {
        self.members.iter().try_for_each(|member| {
            let goal = member.context().tally().commits + PROGRESS;
            wait::until("each member commits", || {
                let Tally { commits, disruption, .. } = &*member.context().tally();
                ensure!(*commits >= goal, "one is stuck; its first disruption was {disruption:?}");
                Ok(())
            })
            .inspect_err(|_| print_log(member))
        })
    }

    /// Fails if any commit failed or was slow, or if the group rebalanced.
    pub(crate) fn finish(mut self) -> anyhow::Result<()> {
        let (mut commits, mut longest) = (0, Duration::ZERO);
        for member in &self.members {
            let tally = member.context().tally();
            if let Some(disruption) = &tally.disruption {
                bail!("a member met {disruption}");
            }
            commits += tally.commits;
            longest = longest.max(tally.longest_commit);
        }
        println!("  {commits} commits, with no failure and no rebalance: longest commit {longest:.2?}");
        ensure!(longest <= COMMIT_LIMIT, "a commit took {longest:.2?}, and the limit is {COMMIT_LIMIT:?}");
        self.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a member does not panic"));
        Ok(())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

fn read_and_commit(consumer: &BaseConsumer<Member>) {
    // An error here is news of a lost connection, which the client deals with by itself.
    let Some(Ok(record)) = consumer.poll(POLL_PAUSE) else { return };
    let started = Instant::now();
    let outcome = consumer.commit_message(&record, CommitMode::Sync);
    let mut tally = consumer.context().tally();
    tally.longest_commit = tally.longest_commit.max(started.elapsed());
    match outcome {
        Ok(()) => {
            tally.commits += 1;
            tally.log.clear();
        }
        Err(error) => {
            tally.disruption.get_or_insert(error.to_string());
        }
    }
}

fn print_log(consumer: &BaseConsumer<Member>) {
    // The lines arrive only through a poll, which a member that hangs in a commit no longer makes.
    let deadline = Instant::now() + COMMIT_LIMIT;
    while consumer.context().tally().log.len() < LOG_LINES && Instant::now() < deadline {
        consumer.poll(POLL_PAUSE);
    }
    eprintln!("The stuck member's log since its last commit:\n{}", consumer.context().tally().log.join("\n"));
}

impl Member {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("no holder panics")
    }
}

impl ClientContext for Member {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        let log = &mut self.tally().log;
        if log.len() < LOG_LINES {
            log.push(format!("{facility} {message}"));
        }
    }
}

impl ConsumerContext for Member {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let mut tally = self.tally();
        tally.partitions = if let Rebalance::Assign(partitions) = rebalance { partitions.count() } else { 0 };
        tally.disruption.get_or_insert("a rebalance".into());
    }
}
