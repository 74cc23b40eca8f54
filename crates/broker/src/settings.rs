//! The table of settings, read once into the types that the broker works with.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use raftsman_coordinator::Budget;
use raftsman_coordinator::groups::{Assignor, ConsumerConfig, MigrationPolicy};
use raftsman_ids::NodeId;
use raftsman_log::LogConfig;
use raftsman_metadata::Topic;
use raftsman_metadata::settings::*;
use raftsman_records::{Codec, TimestampType, ValidationRules};
use raftsman_replication::ReplicaSettings;

/// The most members that a group may have, since its leader is sent them all in one response.
const MAX_GROUP_MEMBERS: usize = 50_000;

/// A topic's settings on this broker.
pub struct TopicSettings {
    pub log: Arc<LogConfig>,
    pub rules: ValidationRules,
    /// `remote.storage.enable`, unless the topic is compacted.
    pub is_tiered: bool,
    /// What stays on the disks, if closed segments are uploaded.
    pub local_retention: Option<Retention>,
    /// `write.caching`, unless `flush.messages=1` overrides it.
    pub(crate) write_caching: bool,
    flush_messages: Option<u64>,
    flush_after: Option<Duration>,
    leader_throttle: ThrottleSetting,
    follower_throttle: ThrottleSetting,
}

/// How much of a log is kept. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

impl TopicSettings {
    pub(crate) fn new(layers: Layers<'_>, node: NodeId) -> Self {
        let log = log_config(layers);
        let codecs = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
        let difference = layers.millis_limit(MESSAGE_TIMESTAMP_DIFFERENCE_MAX_MS);
        let timestamp_bound = |side| layers.millis_limit(side).or(difference).unwrap_or(Duration::MAX);
        let rules = ValidationRules {
            max_batch_bytes: layers.size(MAX_MESSAGE_BYTES),
            codec: match layers.text(COMPRESSION_TYPE) {
                "uncompressed" => Some(Codec::None),
                name => codecs.into_iter().find(|codec| codec.name() == name),
            },
            timestamp_type: match layers.text(MESSAGE_TIMESTAMP_TYPE) {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max: timestamp_bound(MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max: timestamp_bound(MESSAGE_TIMESTAMP_AFTER_MAX_MS),
            compacted: log.compact,
        };
        let flush_messages = layers.limit(FLUSH_MESSAGES);
        let throttle = |rate, replicas| ThrottleSetting::new(layers.limit(rate), layers.text(replicas), node);
        let is_tiered = layers.flag(REMOTE_STORAGE_ENABLE) && !log.compact;
        let or_whole = |local: &'static Setting, whole| if layers.text(local) == local.default { whole } else { local };
        let local_retention = Retention {
            age: layers.millis_limit(or_whole(LOCAL_RETENTION_MS, RETENTION_MS)),
            bytes: layers.limit(or_whole(LOCAL_RETENTION_BYTES, RETENTION_BYTES)),
        };
        Self {
            is_tiered,
            local_retention: (is_tiered && !layers.flag(REMOTE_LOG_COPY_DISABLE)).then_some(local_retention),
            log: Arc::new(log),
            rules,
            write_caching: layers.flag(WRITE_CACHING) && flush_messages != Some(1),
            flush_messages,
            flush_after: layers.millis_limit(FLUSH_MS),
            leader_throttle: throttle(LEADER_REPLICATION_THROTTLED_RATE, LEADER_REPLICATION_THROTTLED_REPLICAS),
            follower_throttle: throttle(FOLLOWER_REPLICATION_THROTTLED_RATE, FOLLOWER_REPLICATION_THROTTLED_REPLICAS),
        }
    }

    /// How much of the whole log is kept, on the disks and in the bucket.
    pub fn retention(&self) -> Retention {
        let (age, bytes) = (self.log.retention_age, self.log.retention_bytes);
        if self.log.delete { Retention { age, bytes } } else { Retention::default() }
    }

    /// The settings of one of the topic's replicas.
    pub(crate) fn of_replica(&self, topic: &Topic, index: i32) -> ReplicaSettings {
        ReplicaSettings {
            min_insync_replicas: topic.min_insync_replicas,
            write_caching: self.write_caching,
            flush_messages: self.flush_messages,
            flush_after: self.flush_after,
            leader_throttle: self.leader_throttle.rate_for(index),
            follower_throttle: self.follower_throttle.rate_for(index),
        }
    }
}

/// A broker's throttled rate, and which of its replicas of one topic it holds for.
struct ThrottleSetting {
    rate: Option<u64>,
    /// The throttled partitions, or `None` for all.
    partitions: Option<HashSet<i32>>,
}

impl ThrottleSetting {
    fn new(rate: Option<u64>, replicas: &str, node: NodeId) -> Self {
        let suffix = format!(":{node}");
        let listed = replicas.split(',').filter_map(|pair| pair.strip_suffix(&suffix)?.parse().ok());
        Self { rate, partitions: (replicas != "*").then(|| listed.collect()) }
    }

    fn rate_for(&self, index: i32) -> Option<u64> {
        self.rate.filter(|_| self.partitions.as_ref().is_none_or(|listed| listed.contains(&index)))
    }
}

pub(crate) fn log_config(layers: Layers<'_>) -> LogConfig {
    LogConfig {
        segment_bytes: int(layers, SEGMENT_BYTES),
        segment_age: layers.millis(SEGMENT_MS),
        segment_jitter: layers.millis(SEGMENT_JITTER_MS),
        segment_index_bytes: int(layers, SEGMENT_INDEX_BYTES),
        index_interval_bytes: int(layers, INDEX_INTERVAL_BYTES),
        preallocate: layers.flag(PREALLOCATE),
        producer_expiry: layers.millis(PRODUCER_ID_EXPIRATION_MS),
        delete: layers.lists(CLEANUP_POLICY, "delete"),
        retention_age: layers.millis_limit(RETENTION_MS),
        retention_bytes: layers.limit(RETENTION_BYTES),
        file_delete_delay: layers.millis(FILE_DELETE_DELAY_MS),
        compact: layers.lists(CLEANUP_POLICY, "compact"),
        min_cleanable_dirty_ratio: layers.ratio(MIN_CLEANABLE_DIRTY_RATIO),
        min_compaction_lag: layers.millis(MIN_COMPACTION_LAG_MS),
        max_compaction_lag: layers.millis_limit(MAX_COMPACTION_LAG_MS).unwrap_or(Duration::MAX),
        delete_retention: layers.millis(DELETE_RETENTION_MS),
        reserve_bytes: layers.number(LOG_DIR_RESERVE_BYTES),
    }
}

pub(crate) fn group_config(
    layers: Layers<'_>,
    offsets_budget: Budget,
    members_budget: Budget,
) -> raftsman_coordinator::groups::Config {
    raftsman_coordinator::groups::Config {
        min_session_timeout: layers.millis(GROUP_MIN_SESSION_TIMEOUT_MS),
        max_session_timeout: layers.millis(GROUP_MAX_SESSION_TIMEOUT_MS),
        initial_rebalance_delay: layers.millis(GROUP_INITIAL_REBALANCE_DELAY_MS),
        max_group_size: layers.size(GROUP_MAX_SIZE).min(MAX_GROUP_MEMBERS),
        max_offset_metadata: layers.size(OFFSET_METADATA_MAX_BYTES),
        offsets_retention: Duration::from_mins(layers.number(OFFSETS_RETENTION_MINUTES)),
        offsets_retention_check_interval: layers.millis(OFFSETS_RETENTION_CHECK_INTERVAL_MS),
        max_batch_bytes: layers.size(MAX_MESSAGE_BYTES),
        offsets_budget,
        members_budget,
        consumer: ConsumerConfig {
            max_group_size: layers.size(GROUP_CONSUMER_MAX_SIZE).min(MAX_GROUP_MEMBERS),
            assignors: layers.text(GROUP_CONSUMER_ASSIGNORS).split(',').filter_map(Assignor::named).collect(),
            migration_policy: MigrationPolicy::named(layers.text(GROUP_CONSUMER_MIGRATION_POLICY)),
            has_acls: !layers.text(AUTHORIZER_CLASS_NAME).is_empty(),
        },
        startup: Arc::new(layers.startup().clone()),
    }
}

pub(crate) fn transaction_config(
    layers: Layers<'_>,
    ids_budget: Budget,
    partitions_budget: Budget,
) -> raftsman_coordinator::transactions::Config {
    raftsman_coordinator::transactions::Config {
        max_timeout: layers.millis(TRANSACTION_MAX_TIMEOUT_MS),
        timeout_check_interval: layers.millis(TRANSACTION_TIMEOUT_CHECK_INTERVAL_MS),
        id_expiry: layers.millis(TRANSACTIONAL_ID_EXPIRATION_MS),
        expiry_check_interval: layers.millis(TRANSACTION_EXPIRY_CHECK_INTERVAL_MS),
        max_record_bytes: layers.size(MAX_MESSAGE_BYTES),
        ids_budget,
        partitions_budget,
    }
}

pub(crate) fn int<T: TryFrom<u64>>(layers: Layers<'_>, setting: &Setting) -> T {
    T::try_from(layers.number(setting)).ok().expect("a 32-bit integer was validated")
}
