//! A broker's counters and gauges, as questions that the admin API asks.

use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use raftsman_controller::Question;
use raftsman_ids::{Timestamp, TopicName};
use serde::{Deserialize, Serialize};

use crate::blocking;
use crate::node::Node;
use crate::view::LocalTopic;

/// The upper bounds of a [`Distribution`]'s buckets.
pub const BUCKET_BOUNDS_MICROS: [u64; 15] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    10_000_000,
];

#[derive(Serialize, Deserialize)]
pub struct Measure;

impl Question for Measure {
    const NAME: &str = "Measure";
    type Answer = Measurements;
}

/// Counts are from when the broker started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measurements {
    /// Those with a replica here.
    pub topics: Vec<TopicMeasurements>,
    /// By the name of the API.
    pub latencies: Vec<(String, Distribution)>,
    pub errors: Vec<ErrorCount>,
    pub connections: usize,
    pub bad_connections: u64,
    pub fsyncs: Distribution,
    pub disk: Option<DiskSpace>,
    pub cleaner_rounds: u64,
    pub compactions: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicMeasurements {
    pub name: TopicName,
    pub traffic: Traffic,
    pub size_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub replication_bytes_out: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Distribution {
    /// One for each of [`BUCKET_BOUNDS_MICROS`], and one for the rest. They are not cumulative.
    pub buckets: Vec<u64>,
    pub total: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorCount {
    pub api: String,
    pub error: String,
    pub count: u64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DiskSpace {
    pub size: u64,
    pub free: u64,
    /// With no more than this free, writes are refused.
    pub reserve: u64,
}

/// The broker's traffic a second, in each of the latest slots of time.
#[derive(Serialize, Deserialize)]
pub struct RecentTraffic;

impl Question for RecentTraffic {
    const NAME: &str = "RecentTraffic";
    type Answer = Vec<(i64, Traffic)>;
}

impl RecentTraffic {
    pub const SLOT: Duration = Duration::from_secs(2);
    pub const SLOTS: usize = 150;

    pub fn slot_at(time: Timestamp) -> i64 {
        time.0 / Self::SLOT.as_millis() as i64
    }

    pub(crate) fn start_of(slot: i64) -> Timestamp {
        Timestamp(slot * Self::SLOT.as_millis() as i64)
    }
}

pub(crate) async fn measure(node: Arc<Node>, _: Measure) -> Measurements {
    blocking(move || {
        let meters = &node.services.meters;
        Measurements {
            topics: node.view().topics().filter_map(|topic| measure_topic(topic)).collect(),
            latencies: meters.latencies(),
            errors: meters.errors(),
            connections: node.limits.open_connections(),
            bad_connections: meters.bad_connections.get(),
            fsyncs: meters.fsyncs.read(),
            disk: node.services.space.look(),
            cleaner_rounds: meters.cleaner_rounds.get(),
            compactions: meters.compactions.get(),
        }
    })
    .await
}

fn measure_topic(topic: &LocalTopic) -> Option<TopicMeasurements> {
    let replicas = || topic.replicas.iter().flatten();
    let (traffic, size_bytes) = (replicas().next()?.meter.read(), replicas().map(|replica| replica.size_bytes()).sum());
    Some(TopicMeasurements { name: topic.topic.name.clone(), traffic, size_bytes })
}

pub(crate) async fn recent_traffic(node: Arc<Node>, _: RecentTraffic) -> Vec<(i64, Traffic)> {
    node.services.meters.topics.recent()
}

impl Distribution {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Traffic {
    pub(crate) fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            records_in: each(self.records_in, other.records_in),
            bytes_in: each(self.bytes_in, other.bytes_in),
            bytes_out: each(self.bytes_out, other.bytes_out),
            replication_bytes_out: each(self.replication_bytes_out, other.replication_bytes_out),
        }
    }
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }
}
