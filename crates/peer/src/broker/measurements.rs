//! Calls for a broker's counters and gauges.

use std::ops::Add;
use std::time::Duration;

use raftsman_codec::structs;
use raftsman_ids::{Timestamp, TopicId, TopicName};

/// The upper bounds of a [`Distribution`]'s buckets.
pub const BUCKET_BOUNDS_MICROS: [u64; 15] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    10_000_000,
];

/// Asks a broker for its counters and gauges.
pub struct Measure;

/// A broker's counters and gauges. Counts are from when the broker started.
#[derive(Debug)]
pub struct Measurements {
    /// The topics that have a replica on the broker.
    pub topics: Vec<TopicMeasurements>,
    /// Request latencies, by the name of the API.
    pub latencies: Vec<(String, Distribution)>,
    pub errors: Vec<ErrorCount>,
    pub connections: usize,
    pub bad_connections: u64,
    pub fsyncs: Distribution,
    pub disk: Option<DiskSpace>,
    pub cleaner_rounds: u64,
    pub compactions: u64,
}

#[derive(Debug)]
pub struct TopicMeasurements {
    pub name: TopicName,
    pub traffic: Traffic,
    pub size_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub replication_bytes_out: u64,
}

#[derive(Debug)]
pub struct Distribution {
    /// A count for each of [`BUCKET_BOUNDS_MICROS`], and one for the rest. They are not cumulative.
    pub buckets: Vec<u64>,
    pub total: Duration,
}

#[derive(Debug)]
pub struct ErrorCount {
    pub api: String,
    pub error: String,
    pub count: u64,
}

/// The room on the data directory's disk, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub size: u64,
    pub free: u64,
    /// With no more than this free, writes are refused.
    pub reserve: u64,
}

/// Asks a broker for its traffic a second, in each of the latest slots of time.
pub struct RecentTraffic;

/// Asks a broker for the size and the recent traffic of the topics that it holds, or of `only` one.
pub struct MeasureTopics {
    pub only: Option<TopicId>,
    pub first_slot: i64,
}

pub struct TopicActivity {
    pub topic: TopicId,
    /// How many of the topic's partitions the broker leads, and the size of their logs.
    pub led_partitions: usize,
    pub led_bytes: u64,
    /// The traffic a second, in each slot of time that had any.
    pub traffic: Vec<(i64, Traffic)>,
}

impl MeasureTopics {
    /// How many of [`RecentTraffic`]'s slots are kept for one topic. They are fewer, since topics may be thousands.
    pub const SLOTS: usize = 60;
}

impl RecentTraffic {
    pub const SLOT: Duration = Duration::from_secs(2);
    pub const SLOTS: usize = 150;

    pub fn slot_at(time: Timestamp) -> i64 {
        time.0 / Self::SLOT.as_millis() as i64
    }

    pub fn start_of(slot: i64) -> Timestamp {
        Timestamp(slot * Self::SLOT.as_millis() as i64)
    }
}

impl Distribution {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Traffic {
    pub fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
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

structs! {
    Measure;
    Measurements { topics, latencies, errors, connections, bad_connections, fsyncs, disk, cleaner_rounds, compactions };
    TopicMeasurements { name, traffic, size_bytes };
    Traffic { records_in, bytes_in, bytes_out, replication_bytes_out };
    Distribution { buckets, total };
    ErrorCount { api, error, count };
    DiskSpace { size, free, reserve };
    RecentTraffic;
    MeasureTopics { only, first_slot };
    TopicActivity { topic, led_partitions, led_bytes, traffic };
}
