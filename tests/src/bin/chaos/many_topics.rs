//! Hundreds of small topics and groups, for the faults that show only at that size.
//!
//! A thread for each node offers it a write to every topic and a commit for every group, again and again. Whatever
//! the node acknowledges must last, even if it had been replaced as the leader by then.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::ensure;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{CreateTopicsRequest, OffsetFetchRequest, ProduceRequest};
use parking_lot::Mutex;
use raftsman_tests::requests::{self, ALL, batch, text};
use raftsman_tests::{Client, Cluster, until};

/// How many topics there are, and how many groups. Topic and group number 7 are both named `small-7`.
const COUNT: usize = 300;
/// A thread commits each group's offsets for this many topics in turn, so that no later commit hides a lost one.
const TOPICS_IN_TURN: usize = 10;
/// A step is one write to all topics, and then a commit for this many groups.
const GROUPS_IN_A_STEP: usize = 60;
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_millis(500);
const TIMEOUT_MS: i32 = 20_000;

pub(crate) struct ManyTopics {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    acknowledged: Mutex<Vec<Acknowledged>>,
    stop: AtomicBool,
}

/// What one topic and its group have been promised.
#[derive(Clone, Default)]
struct Acknowledged {
    records: Vec<(i64, String)>,
    /// The group's committed offsets, by topic.
    commits: BTreeMap<String, i64>,
    last_write: Option<Instant>,
}

impl ManyTopics {
    pub(crate) fn start(cluster: &Cluster, nodes: i32) -> Self {
        create_topics(cluster, nodes);
        let acknowledged = Mutex::new(vec![Acknowledged::default(); COUNT]);
        let shared = Arc::new(Shared { acknowledged, stop: AtomicBool::new(false) });
        let spawn = |id: i32| {
            let (shared, address) = (shared.clone(), cluster[id].kafka_address());
            thread::spawn(move || shared.keep_offering(id as usize, address))
        };
        let many = Self { threads: (1..=nodes).map(spawn).collect(), shared };
        until("every small group has committed", || {
            let left = many.shared.acknowledged.lock().iter().filter(|one| one.commits.is_empty()).count();
            ensure!(left == 0, "{left} have not");
            Ok(())
        });
        many
    }

    /// Returns once every topic has taken a write that was sent after `since`.
    pub(crate) fn wait_for_progress(&self, since: Instant) {
        until("every small topic takes writes", || {
            let all = self.shared.acknowledged.lock();
            let is_stuck = |number: &usize| all[*number].last_write < Some(since);
            let stuck: Vec<_> = (0..COUNT).filter(is_stuck).collect();
            ensure!(stuck.is_empty(), "these do not: {stuck:?}");
            Ok(())
        });
    }

    /// Checks every group's offsets. The cluster must be healthy, or a deposed coordinator might answer.
    pub(crate) fn check_offsets(&self, cluster: &Cluster) {
        let acknowledged = self.shared.acknowledged.lock().clone();
        let group = |number| OffsetFetchRequestGroup::default().with_group_id(text(&name(number))).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups((0..COUNT).map(group).collect());
        let stored = until("the small groups' offsets are fetched", || {
            let answers = cluster.live().flat_map(|node| node.client().call_at(8, &request).groups);
            let stored: BTreeMap<_, _> =
                answers.filter(|one| one.error_code == 0).map(|one| (one.group_id.to_string(), one.topics)).collect();
            ensure!(stored.len() == COUNT, "only {} have a coordinator", stored.len());
            Ok(stored)
        });
        for (group, Acknowledged { commits, .. }) in (0..).map(name).zip(acknowledged) {
            for (topic, committed) in commits {
                let found = stored[&group].iter().find(|one| one.name.as_str() == topic);
                let found = found.map(|one| one.partitions[0].committed_offset);
                assert!(found >= Some(committed), "group {group} committed {committed} for {topic}, and has {found:?}");
            }
        }
    }

    /// Checks every replica of every topic, and returns a summary.
    pub(crate) fn finish(mut self, cluster: &Cluster) -> String {
        self.shared.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a client failed"));
        self.check_offsets(cluster);
        let (all, mut faults) = (self.shared.acknowledged.lock(), Vec::new());
        for (number, acknowledged) in all.iter().enumerate() {
            let (topic, mut first) = (name(number), None);
            for id in cluster.wait_until_replicated(&topic).remove(0).replicas {
                let entries = cluster[id].replica(&format!("{topic}-0")).entries();
                let log: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.offset, entry.value)).collect();
                let lost = acknowledged.records.iter().filter(|(offset, value)| log.get(offset) != Some(value)).count();
                faults.extend((lost > 0).then(|| format!("{topic}: node {id} has lost {lost} acknowledged records")));
                if *first.get_or_insert_with(|| log.clone()) != log {
                    faults.push(format!("{topic}: the replicas differ"));
                }
            }
        }
        assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults[..faults.len().min(20)].join("\n"));
        let total = |count: fn(&Acknowledged) -> usize| all.iter().map(count).sum::<usize>();
        format!(
            "{} records acknowledged in {COUNT} topics; {} offsets of {COUNT} groups looked up",
            total(|one| one.records.len()),
            total(|one| one.commits.len())
        )
    }
}

impl Drop for ManyTopics {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}

impl Shared {
    fn keep_offering(&self, node: usize, address: SocketAddr) {
        for step in (0..).take_while(|_| !self.stop.load(Relaxed)) {
            // A lost connection promises nothing, and the next step makes another.
            let _ = Client::try_connect(address).and_then(|mut client| {
                self.offer_writes(&mut client, &format!("{node}:{step}"))?;
                let mut commits = step * GROUPS_IN_A_STEP..(step + 1) * GROUPS_IN_A_STEP;
                commits.try_for_each(|count| self.offer_commit(&mut client, node, count % COUNT, count / COUNT))
            });
            thread::sleep(PAUSE_BETWEEN_STEPS);
        }
    }

    fn offer_writes(&self, client: &mut Client, value: &str) -> io::Result<()> {
        let topics = (0..COUNT).flat_map(|number| requests::produce(&name(number), batch(value), ALL).topic_data);
        let request =
            ProduceRequest::default().with_acks(ALL).with_timeout_ms(TIMEOUT_MS).with_topic_data(topics.collect());
        let sent_at = Some(Instant::now());
        let answers = client.try_call_at(9, &request)?.responses;
        for (acknowledged, answer) in self.acknowledged.lock().iter_mut().zip(answers) {
            let written = &answer.partition_responses[0];
            if written.error_code == 0 {
                acknowledged.records.push((written.base_offset, value.to_owned()));
                acknowledged.last_write = acknowledged.last_write.max(sent_at);
            }
        }
        Ok(())
    }

    fn offer_commit(&self, client: &mut Client, node: usize, group: usize, turn: usize) -> io::Result<()> {
        let (topic, offset) = (name(node * TOPICS_IN_TURN + turn % TOPICS_IN_TURN), turn as i64);
        let reply = client.try_call_at(7, &requests::offset_commit(&name(group), &topic, offset))?;
        if reply.topics[0].partitions[0].error_code == 0 {
            self.acknowledged.lock()[group].commits.insert(topic, offset);
        }
        Ok(())
    }
}

/// Creates the topics, of one partition each. Half of them have `min.insync.replicas=2`.
fn create_topics(cluster: &Cluster, nodes: i32) {
    let topic = |number: usize| {
        let replicas = crate::replicas(number as i32, nodes).map(Into::into).into();
        let minimum = CreatableTopicConfig::default().with_name(text("min.insync.replicas"));
        CreatableTopic::default()
            .with_name(text(&name(number)))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(replicas)])
            .with_configs(vec![minimum.with_value(Some(text(["1", "2"][number % 2])))])
    };
    let request =
        CreateTopicsRequest::default().with_topics((0..COUNT).map(topic).collect()).with_timeout_ms(TIMEOUT_MS);
    for created in cluster[1].client().call(&request).topics {
        assert_eq!(created.error_code, 0, "{created:?}");
    }
}

fn name(number: usize) -> String {
    format!("small-{number}")
}
