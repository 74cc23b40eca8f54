//! What a seed chooses before its run begins: the nodes, their settings and the topics.

use std::time::Duration;

use raftsman_metadata::Roles;
use raftsman_metadata::settings::Configs;

use crate::bucket::BUCKET_URL;
use crate::chance::{millis, number, percent, pick};

pub(crate) const BOTH: Roles = Roles { broker: true, controller: true };
pub(crate) const BROKER: Roles = Roles { broker: true, controller: false };
const CONTROLLER: Roles = Roles { broker: false, controller: true };

/// A shape that is listed twice is twice as likely.
const SHAPES: &[&[Roles]] = &[
    &[BOTH],
    &[BOTH, BOTH],
    &[CONTROLLER, BROKER, BROKER],
    &[BOTH, BOTH, BOTH],
    &[BOTH, BOTH, BOTH],
    &[BOTH, BOTH, BOTH],
    &[BOTH, BOTH, BOTH],
    &[BOTH, BOTH, BOTH],
    &[BOTH, BOTH, BOTH],
    &[CONTROLLER, BROKER, BROKER, BROKER],
    &[CONTROLLER, BROKER, BROKER, BROKER],
    &[BOTH, BOTH, BOTH, BROKER],
    &[BOTH, BOTH, CONTROLLER, BROKER],
    &[CONTROLLER, CONTROLLER, CONTROLLER, BROKER, BROKER],
    &[BOTH, BOTH, BOTH, BOTH, BOTH],
];

/// How long the topic of [`Purpose::Expiring`] keeps a record.
pub(crate) const SHORT_RETENTION: Duration = Duration::from_secs(3);
pub(crate) const DEAD_LETTER_TOPIC: &str = "dlq.queue";
pub(crate) const DELIVERY_LIMIT: i16 = 3;

#[derive(Debug)]
pub(crate) struct Plan {
    /// A node's host is this and its id.
    pub(crate) host_prefix: char,
    /// The roles of the founders, whose ids count from 1.
    pub(crate) founders: &'static [Roles],
    pub(crate) replicas: usize,
    pub(crate) minimum_isr: usize,
    /// Whether storms change `min.insync.replicas`, so that only one replica is sure to hold a record.
    pub(crate) varies_minimum: bool,
    /// The one node whose disk may be wiped, rot or go back in time. Any more could lose records within the rules.
    pub(crate) doomed_node: Option<i32>,
    /// Whether the nodes support different metadata levels.
    pub(crate) has_mixed_levels: bool,
    pub(crate) link_delay: Duration,
    pub(crate) sync_time: Duration,
    pub(crate) coordinator_shards: i32,
    pub(crate) settings: Configs,
    pub(crate) topics: Vec<Topic>,
    /// How many further topics there are, each with one partition, that only the checks of progress write to.
    pub(crate) idle_topics: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) purpose: Purpose,
    pub(crate) partitions: i32,
    pub(crate) configs: Configs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// No committed record may ever be lost.
    Durable,
    /// `write.caching` is on, or changes as the run goes.
    Cached,
    /// Records go by retention and on request.
    Expiring,
    /// Records move to the bucket, and go only on request.
    Tiered,
    /// Unclean elections are allowed, so the replicas need only agree.
    Unclean,
    Transactions,
    Compacted,
    /// A share group reads the other topics, and copies here what it gives up.
    DeadLetters,
    Idle,
}

impl Plan {
    pub(crate) fn draw() -> Self {
        let founders = pick(SHAPES);
        let count = |has_role: fn(&&Roles) -> bool| founders.iter().filter(has_role).count();
        let (brokers, voters) = (count(|roles| roles.broker), count(|roles| roles.controller));
        let replicas = brokers.min(if percent(90) { 3 } else { 2 });
        let minimum_isr = if percent(if replicas == 3 { 75 } else { 40 }) { replicas.min(2) } else { 1 };
        let node = number(1..=founders.len());
        let can_lose_it = minimum_isr >= 2 && (voters >= 3 || !founders[node - 1].controller);
        let doomed_node = (can_lose_it && percent(65)).then_some(node as i32);
        let coordinator_shards = if percent(2) { 50 } else { number(1..=3) as i32 };
        let optional = [(Purpose::Cached, 60), (Purpose::Expiring, 40), (Purpose::Unclean, 15)];
        let optional = optional.into_iter().chain([(Purpose::Transactions, 50), (Purpose::Compacted, 50)]);
        // The first metadata level has no share groups.
        let has_mixed_levels = percent(20);
        let optional = optional.chain([(Purpose::DeadLetters, if has_mixed_levels { 0 } else { 60 })]);
        let purposes = optional.filter(|(_, chance)| percent(*chance)).map(|(purpose, _)| purpose);
        Self {
            host_prefix: 'n',
            founders,
            replicas,
            minimum_isr,
            varies_minimum: doomed_node.is_none() && percent(25),
            doomed_node,
            has_mixed_levels,
            link_delay: Duration::from_micros(pick(&[100, 100, 1_000, 5_000, 20_000])),
            sync_time: Duration::from_micros(pick(&[200, 2_000, 10_000, 40_000])),
            coordinator_shards,
            settings: settings(replicas, minimum_isr, coordinator_shards),
            topics: [Purpose::Durable].into_iter().chain(purposes).map(Topic::draw).collect(),
            idle_topics: match number(1..=100) {
                1 => number(200..=400),
                2..=6 => number(65..=100),
                _ => 0,
            },
        }
    }

    /// The plans of a mirror's source and of its target. Neither may lose a committed record within the rules, and the
    /// source keeps its tombstones, since a mirror stops for good at either loss.
    pub(crate) fn draw_mirrored() -> (Self, Self) {
        let optional = [Purpose::Expiring, Purpose::Compacted].into_iter().filter(|_| percent(40));
        let purposes = [Purpose::Durable, Purpose::Transactions].into_iter().chain(optional);
        let mut topics = Vec::from_iter(purposes.map(Topic::draw));
        for retention in topics.iter_mut().filter_map(|topic| topic.configs.get_mut("delete.retention.ms")) {
            *retention = Duration::from_hours(24 * 1000).as_millis().to_string();
        }
        Self::draw_pair(&topics)
    }

    /// The plans of a cluster with a bucket, and of the one that its backups are restored into, unless that is itself.
    pub(crate) fn draw_backed_up() -> (Self, Option<Self>) {
        let optional = [(Purpose::Compacted, 60), (Purpose::Expiring, 30)].into_iter().filter(|it| percent(it.1));
        let purposes = [Purpose::Durable, Purpose::Tiered, Purpose::Transactions].into_iter();
        let mut topics = Vec::from_iter(purposes.chain(optional.map(|(purpose, _)| purpose)).map(Topic::draw));
        for topic in &mut topics {
            match topic.purpose {
                Purpose::Durable => topic.partitions = 1,
                Purpose::Transactions => topic.partitions = topic.partitions.max(2),
                _ => {}
            }
            if topic.purpose != Purpose::Durable && !topic.is_compacted() {
                topic.make_tiered();
            }
        }
        let ((mut source, mut target), has_target) = (Self::draw_pair(&topics), percent(70));
        source.give_bucket();
        if percent(50) {
            source.set("backup.interval.ms", number(3000..=10_000));
        }
        // A cluster that restores into itself stays up, and would let a backup expire just before its restore.
        if has_target && percent(40) {
            source.set("backup.retention.ms", number(5000..=30_000));
        }
        if percent(50) {
            target.give_bucket();
        }
        (source, has_target.then_some(target))
    }

    fn give_bucket(&mut self) {
        self.has_mixed_levels = false;
        self.set("remote.storage.url", format!("{BUCKET_URL}{}", self.host_prefix));
        self.set("remote.log.manager.task.interval.ms", pick(&[500, 1000, 2500]));
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.settings.insert(key.to_owned(), value.to_string());
    }

    /// A setting in milliseconds, if the plan has it.
    pub(crate) fn duration(&self, key: &str) -> Option<Duration> {
        self.settings.get(key)?.parse().ok().map(Duration::from_millis)
    }

    /// The part of the bucket that is the cluster's own.
    pub(crate) fn bucket_prefix(&self) -> Option<String> {
        self.settings.get("remote.storage.url")?.strip_prefix(BUCKET_URL).map(str::to_owned)
    }

    /// The plans of a cluster with these topics, and of one that gets copies of them.
    fn draw_pair(topics: &[Topic]) -> (Self, Self) {
        let side = || Self { topics: topics.to_vec(), idle_topics: 0, varies_minimum: false, ..Self::draw() };
        let source = side();
        // A copy gets its source's replicas as far as the brokers go, and faults rely on the plan's number.
        let brokers = |plan: &Self| plan.founders.iter().filter(|roles| roles.broker).count();
        let fits = |plan: &Self| plan.replicas >= source.replicas.min(brokers(plan));
        let target = std::iter::repeat_with(side).find(fits).expect("they never end");
        (source, Self { host_prefix: 'm', has_mixed_levels: false, ..target })
    }

    pub(crate) fn topic(&self, purpose: Purpose) -> Option<&Topic> {
        self.topics.iter().find(|topic| topic.purpose == purpose)
    }

    /// The topics that last for the whole run.
    pub(crate) fn all_topics(&self) -> Vec<Topic> {
        let idle = |number| Topic::idle(format!("idle{number}"));
        self.topics.iter().cloned().chain((0..self.idle_topics).map(idle)).collect()
    }

    /// How many replicas hold each committed record, at the least.
    pub(crate) fn sure_copies(&self) -> usize {
        if self.varies_minimum { 1 } else { self.minimum_isr }
    }
}

impl Topic {
    pub(crate) fn idle(name: String) -> Self {
        Self { name, purpose: Purpose::Idle, partitions: 1, configs: Configs::new() }
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.configs.contains_key("cleanup.policy")
    }

    fn make_tiered(&mut self) {
        let mut set = |key: &str, value: &dyn ToString| self.configs.insert(key.to_owned(), value.to_string());
        set("remote.storage.enable", &true);
        set("segment.ms", &number(1000..=4000));
        if percent(70) {
            set("local.retention.ms", &pick(&[1, 500, 2000]));
        } else {
            set("local.retention.bytes", &pick(&[1, 1000]));
        }
    }

    fn draw(purpose: Purpose) -> Self {
        let compaction =
            [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.01"), ("delete.retention.ms", "500")];
        let mut configs = configs(match purpose {
            Purpose::Cached => &[("write.caching", "true")],
            Purpose::Unclean => &[("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")],
            Purpose::DeadLetters => &[("errors.deadletterqueue.group.enable", "true")],
            Purpose::Compacted => &compaction,
            Purpose::Transactions if percent(50) => &compaction,
            _ => &[],
        });
        let is_cleaned = purpose == Purpose::Expiring || configs.contains_key("cleanup.policy");
        let mut set = |key: &str, value: &dyn ToString| configs.insert(key.to_owned(), value.to_string());
        if is_cleaned {
            set("segment.ms", &number(500..=3000));
        } else if percent(50) {
            set("segment.bytes", &number(2000..=20_000));
        }
        if purpose == Purpose::Expiring {
            set("retention.ms", &SHORT_RETENTION.as_millis());
        }
        if percent(10) {
            set("compression.type", &pick(&["gzip", "snappy", "lz4", "zstd", "uncompressed"]));
        }
        if percent(5) && purpose != Purpose::Cached {
            set("flush.messages", &1);
        }
        let partitions = match purpose {
            Purpose::Durable | Purpose::Transactions => number(1..=3) as i32,
            Purpose::Tiered | Purpose::DeadLetters => number(1..=2) as i32,
            _ => 1,
        };
        let name = match purpose {
            Purpose::DeadLetters => DEAD_LETTER_TOPIC.to_owned(),
            _ => format!("{purpose:?}").to_lowercase(),
        };
        Self { name, purpose, partitions, configs }
    }
}

/// The timeouts of failover are the defaults. Housekeeping is hurried, so that it happens within a run.
fn settings(replicas: usize, minimum_isr: usize, shards: i32) -> Configs {
    let numbers = [
        ("default.replication.factor", replicas),
        ("offsets.topic.replication.factor", replicas),
        ("transaction.state.log.replication.factor", replicas),
        ("min.insync.replicas", minimum_isr),
        ("transaction.state.log.min.isr", minimum_isr),
        ("offsets.topic.num.partitions", shards as usize),
        ("transaction.state.log.num.partitions", shards as usize),
        ("offsets.topic.segment.bytes", pick(&[2_000, 1 << 20])),
        ("transaction.state.log.segment.bytes", pick(&[4_000, 1 << 20])),
        ("metadata.log.max.entries.between.snapshots", pick(&[10, 50, 1000])),
        ("leader.imbalance.check.interval.seconds", pick(&[3, 15])),
        ("replica.high.watermark.checkpoint.interval.ms", pick(&[500, 5000])),
        ("replica.fetch.max.bytes", pick(&[300, 1 << 20, 1 << 20])),
        ("replica.fetch.response.max.bytes", pick(&[1000, 10 << 20])),
        // A journal's files hold one, four and sixteen blocks.
        ("log.journal.bytes", pick(&[0, 128 << 10, 128 << 10, 512 << 10, 512 << 10, 2 << 20])),
        ("log.index.interval.bytes", pick(&[100, 4096])),
        ("log.retention.check.interval.ms", pick(&[2000, 2000, 7000])),
        ("log.segment.delete.delay.ms", pick(&[0, 1000])),
        ("log.cleaner.backoff.ms", 1500),
        ("log.cleaner.delete.retention.ms", 1000),
        ("log.cleaner.dedupe.buffer.size", 1 << 20),
        ("log.scrub.interval.ms", millis(8_000..=15_000).as_millis() as usize),
        ("offsets.retention.check.interval.ms", 5000),
        ("transaction.abort.timed.out.transaction.cleanup.interval.ms", 2000),
        ("transaction.remove.expired.transaction.cleanup.interval.ms", 5000),
        ("group.consumer.min.heartbeat.interval.ms", 1000),
        ("group.consumer.heartbeat.interval.ms", 1000),
        ("group.consumer.min.session.timeout.ms", 6000),
        ("group.consumer.session.timeout.ms", 6000),
        ("group.share.min.heartbeat.interval.ms", 1000),
        ("group.share.heartbeat.interval.ms", 1000),
        ("group.share.min.session.timeout.ms", 6000),
        ("group.share.session.timeout.ms", 6000),
        ("group.share.min.record.lock.duration.ms", 1000),
        ("group.share.record.lock.duration.ms", pick(&[1000, 2000, 8000])),
        ("group.share.partition.max.record.locks", pick(&[100, 2000])),
        ("group.share.delivery.count.limit", DELIVERY_LIMIT as usize),
    ];
    numbers.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
}

fn configs(pairs: &[(&str, &str)]) -> Configs {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}
