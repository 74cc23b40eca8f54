//! The settings of a log.

use std::time::Duration;

/// A log's settings. The defaults are Kafka's.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// `segment.bytes`
    pub segment_bytes: u32,
    /// `segment.ms`
    pub segment_age: Duration,
    /// `segment.jitter.ms`
    pub segment_jitter: Duration,
    /// `segment.index.bytes`
    pub segment_index_bytes: u32,
    /// `index.interval.bytes`
    pub index_interval_bytes: u32,
    /// `preallocate`
    pub preallocate: bool,
    /// `producer.id.expiration.ms`
    pub producer_expiry: Duration,
    /// Whether `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// `retention.ms`, where `None` is no limit.
    pub retention_age: Option<Duration>,
    /// `retention.bytes`, where `None` is no limit.
    pub retention_bytes: Option<u64>,
    /// `file.delete.delay.ms`
    pub file_delete_delay: Duration,
    /// Whether `cleanup.policy` includes `compact`.
    pub compact: bool,
    /// `min.cleanable.dirty.ratio`
    pub min_cleanable_dirty_ratio: f64,
    /// `min.compaction.lag.ms`
    pub min_compaction_lag: Duration,
    /// `max.compaction.lag.ms`
    pub max_compaction_lag: Duration,
    /// `delete.retention.ms`
    pub delete_retention: Duration,
    /// `log.dir.reserve.bytes`
    pub reserve_bytes: u64,
}

const DAY: Duration = Duration::from_hours(24);

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_age: 7 * DAY,
            segment_jitter: Duration::ZERO,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            preallocate: false,
            producer_expiry: DAY,
            delete: true,
            retention_age: Some(7 * DAY),
            retention_bytes: None,
            file_delete_delay: Duration::from_secs(60),
            compact: false,
            min_cleanable_dirty_ratio: 0.5,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: Duration::MAX,
            delete_retention: DAY,
            reserve_bytes: 1 << 30,
        }
    }
}
