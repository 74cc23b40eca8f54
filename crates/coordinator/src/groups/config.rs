//! The broker's settings for groups.

use std::sync::Arc;
use std::time::Duration;

use raftsman_metadata::settings::Configs;

use crate::Budget;
use crate::groups::Assignor;

/// The settings of classic groups and of offsets, and those of consumer groups.
#[derive(Clone, Debug)]
pub struct Config {
    /// `group.min.session.timeout.ms`
    pub min_session_timeout: Duration,
    /// `group.max.session.timeout.ms`
    pub max_session_timeout: Duration,
    /// `group.initial.rebalance.delay.ms`
    pub initial_rebalance_delay: Duration,
    /// `group.max.size`
    pub max_group_size: usize,
    /// `offset.metadata.max.bytes`
    pub max_offset_metadata: usize,
    /// `offsets.retention.minutes`
    pub offsets_retention: Duration,
    /// `offsets.retention.check.interval.ms`
    pub offsets_retention_check_interval: Duration,
    /// The largest batch that the log accepts. A request that needs more is refused here, and harms no other group.
    pub max_batch_bytes: usize,
    /// `group.offsets.max.bytes`
    pub offsets_budget: Budget,
    /// `group.members.max.bytes`
    pub members_budget: Budget,
    pub consumer: ConsumerConfig,
    /// What the node started with, which has the defaults and the bounds of a group's own configs.
    pub startup: Arc<Configs>,
}

/// The settings of groups with `group.protocol=consumer`.
#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    /// `group.consumer.max.size`
    pub max_group_size: usize,
    /// `group.consumer.assignors`. The first is the default.
    pub assignors: Vec<Assignor>,
    /// `group.consumer.migration.policy`
    pub migration_policy: MigrationPolicy,
    /// Whether `authorizer.class.name` is set, so that a member may be denied a topic.
    pub has_acls: bool,
}

/// The ways in which a group that has members may change protocol. An upgrade is from `classic` to `consumer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigrationPolicy {
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

impl MigrationPolicy {
    pub fn named(name: &str) -> Self {
        Self {
            may_upgrade: matches!(name, "bidirectional" | "upgrade"),
            may_downgrade: matches!(name, "bidirectional" | "downgrade"),
        }
    }
}

impl ConsumerConfig {
    pub(crate) fn offers(&self, assignor: &str) -> bool {
        self.assignors.iter().any(|offered| offered.name() == assignor)
    }
}
