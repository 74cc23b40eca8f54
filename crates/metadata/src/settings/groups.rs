//! The settings that are in force for one group: its own, within the node's bounds, or else the node's.

use std::sync::Arc;
use std::time::Duration;

use super::table::*;
use super::{InvalidSetting, Layers, OffsetReset, Setting, Source};
use crate::{Image, Topic};

/// The settings of one share group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareSettings {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_size: usize,
    pub lock_duration: Duration,
    pub delivery_count_limit: i16,
    pub max_record_locks: usize,
    pub auto_offset_reset: OffsetReset,
    pub read_committed: bool,
    pub may_renew: bool,
    pub dead_letters: Option<DeadLetterSettings>,
}

/// Where a share group sends the records that it gives up (KIP-1191). The topic may not exist, or not take them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterSettings {
    pub topic: String,
    pub copies_records: bool,
}

/// The settings of one group with `group.protocol=consumer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerSettings {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

/// A group's setting, between the two settings of a node that bound it.
struct Bounded(&'static Setting, &'static Setting, &'static Setting);

const CONSUMER_SESSION: Bounded = Bounded(
    GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS,
    GROUP_CONSUMER_SESSION_TIMEOUT_MS,
    GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS,
);
const CONSUMER_HEARTBEAT: Bounded = Bounded(
    GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS,
    GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
    GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS,
);
const SHARE_SESSION: Bounded =
    Bounded(GROUP_SHARE_MIN_SESSION_TIMEOUT_MS, GROUP_SHARE_SESSION_TIMEOUT_MS, GROUP_SHARE_MAX_SESSION_TIMEOUT_MS);
const SHARE_HEARTBEAT: Bounded = Bounded(
    GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS,
    GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
    GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS,
);
const LOCK_DURATION: Bounded = Bounded(
    GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS,
    GROUP_SHARE_RECORD_LOCK_DURATION_MS,
    GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS,
);
const DELIVERY_COUNT: Bounded = Bounded(
    GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT,
    GROUP_SHARE_DELIVERY_COUNT_LIMIT,
    GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT,
);
const RECORD_LOCKS: Bounded = Bounded(
    GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS,
    GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
    GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS,
);

impl ShareSettings {
    /// `layers` are the node's.
    pub fn of(layers: Layers<'_>, image: &Image, group: &str) -> Self {
        let layers = layers.group(image.group_configs(group));
        let topic = Some(layers.text(ERRORS_DEADLETTERQUEUE_TOPIC_NAME)).filter(|topic| !topic.is_empty());
        Self {
            session_timeout: SHARE_SESSION.millis(layers),
            heartbeat_interval: SHARE_HEARTBEAT.millis(layers),
            max_size: layers.size(GROUP_SHARE_MAX_SIZE),
            lock_duration: LOCK_DURATION.millis(layers),
            delivery_count_limit: DELIVERY_COUNT.number(layers).try_into().unwrap_or(i16::MAX),
            max_record_locks: RECORD_LOCKS.number(layers).try_into().unwrap_or(usize::MAX),
            auto_offset_reset: OffsetReset::parse(layers.text(SHARE_AUTO_OFFSET_RESET)).expect("it was validated"),
            read_committed: layers.text(SHARE_ISOLATION_LEVEL) == "read_committed",
            may_renew: layers.flag(SHARE_RENEW_ACKNOWLEDGE_ENABLE),
            dead_letters: topic.map(|topic| DeadLetterSettings {
                topic: topic.to_owned(),
                copies_records: layers.flag(ERRORS_DEADLETTERQUEUE_COPY_RECORD_ENABLE),
            }),
        }
    }
}

impl DeadLetterSettings {
    /// The topic if it may be written to, or else why not. It is `None` if it has yet to be created automatically. `layers`
    /// are the node's.
    pub fn find_topic<'a>(&self, layers: Layers<'_>, image: &'a Image) -> Result<Option<&'a Arc<Topic>>, String> {
        let (name, prefix) = (&self.topic, layers.text(ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX));
        match image.topic_named(name) {
            _ if !name.starts_with(prefix) => Err(format!("the name of topic {name:?} does not begin with {prefix:?}")),
            None if layers.flag(ERRORS_DEADLETTERQUEUE_AUTO_CREATE_TOPICS_ENABLE) => Ok(None),
            None => Err(format!("topic {name:?} does not exist")),
            Some(topic) if layers.topic(&topic.configs).lists(CLEANUP_POLICY, "compact") => {
                Err(format!("topic {name:?} is compacted, and a dead letter has no key of its own"))
            }
            Some(topic) if layers.topic(&topic.configs).flag(ERRORS_DEADLETTERQUEUE_GROUP_ENABLE) => Ok(Some(topic)),
            Some(_) => Err(format!("topic {name:?} does not have {}=true", Self::enabling_config())),
        }
    }

    /// The config that lets a topic take dead letters.
    pub fn enabling_config() -> &'static str {
        ERRORS_DEADLETTERQUEUE_GROUP_ENABLE.topic_name().expect("it is a topic's config")
    }
}

impl ConsumerSettings {
    /// `layers` are the node's.
    pub fn of(layers: Layers<'_>, image: &Image, group: &str) -> Self {
        let layers = layers.group(image.group_configs(group));
        Self { session_timeout: CONSUMER_SESSION.millis(layers), heartbeat_interval: CONSUMER_HEARTBEAT.millis(layers) }
    }
}

/// Checks the configs that a group is to have, which are among `layers`, against the node's bounds and each other.
pub fn check_group_bounds(layers: Layers<'_>) -> Result<(), InvalidSetting> {
    let all = [
        CONSUMER_SESSION,
        CONSUMER_HEARTBEAT,
        SHARE_SESSION,
        SHARE_HEARTBEAT,
        LOCK_DURATION,
        DELIVERY_COUNT,
        RECORD_LOCKS,
    ];
    all.iter().try_for_each(|bounded| bounded.check(layers))?;
    for pair in [[CONSUMER_SESSION, CONSUMER_HEARTBEAT], [SHARE_SESSION, SHARE_HEARTBEAT]] {
        let [session, heartbeat] = pair.map(|bounded| (bounded.name(), bounded.number(layers)));
        if session.1 <= heartbeat.1 {
            return Err(InvalidSetting::SessionTooShort { session, heartbeat });
        }
    }
    Ok(())
}

impl Bounded {
    fn name(&self) -> &'static str {
        self.1.group_name().unwrap_or_default()
    }

    /// A group's own value is clamped, since the bounds may have changed since it was set. A node checks its default
    /// when it starts.
    fn number(&self, layers: Layers<'_>) -> u64 {
        let Self(least, setting, most) = self;
        match layers.resolve(setting).0 {
            Source::Group => layers.number(setting).max(layers.number(least)).min(layers.number(most)),
            _ => layers.number(setting),
        }
    }

    fn millis(&self, layers: Layers<'_>) -> Duration {
        Duration::from_millis(self.number(layers))
    }

    fn check(&self, layers: Layers<'_>) -> Result<(), InvalidSetting> {
        let value = layers.number(self.1);
        if value == self.number(layers) {
            return Ok(());
        }
        let [least, most] = [self.0, self.2].map(|bound| (bound.node_name().unwrap_or_default(), layers.number(bound)));
        Err(InvalidSetting::OutOfBounds { key: self.name(), value, least, most })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Change;
    use crate::settings::{Configs, Scope};

    fn configs(scope: Scope, pairs: &str) -> Configs {
        scope.validate(pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap())).unwrap().configs
    }

    #[test]
    fn a_groups_own_values_win_within_the_nodes_bounds() {
        let startup =
            configs(Scope::Startup, "group.share.session.timeout.ms=50000 group.share.delivery.count.limit=7");
        let own = "share.delivery.count.limit=3 share.record.lock.duration.ms=1000 share.partition.max.record.locks=9000 \
                   share.auto.offset.reset=by_duration:PT1M share.isolation.level=read_committed \
                   share.renew.acknowledge.enable=false errors.deadletterqueue.topic.name=dlq.jobs";
        let mut image = Image::default();
        image.apply(&Change::ConfigureGroup("jobs".into(), configs(Scope::Group, own)));
        let inherited = ShareSettings {
            session_timeout: Duration::from_secs(50),
            heartbeat_interval: Duration::from_secs(5),
            max_size: 200,
            lock_duration: Duration::from_secs(30),
            delivery_count_limit: 7,
            max_record_locks: 2000,
            auto_offset_reset: OffsetReset::Latest,
            read_committed: false,
            may_renew: true,
            dead_letters: None,
        };
        assert_eq!(ShareSettings::of(Layers::new(&startup), &image, "other"), inherited);
        let expected = ShareSettings {
            lock_duration: Duration::from_secs(15),
            delivery_count_limit: 3,
            max_record_locks: 4000,
            auto_offset_reset: OffsetReset::ByDuration(Duration::from_mins(1)),
            read_committed: true,
            may_renew: false,
            dead_letters: Some(DeadLetterSettings { topic: "dlq.jobs".into(), copies_records: false }),
            ..inherited
        };
        assert_eq!(ShareSettings::of(Layers::new(&startup), &image, "jobs"), expected);
    }

    #[test]
    fn a_value_that_was_stored_while_its_key_was_ignored_has_no_effect() {
        let (startup, mut image) = (Configs::new(), Image::default());
        image.apply(&Change::ConfigureBrokers(None, Configs::from([("group.share.max.size".into(), "many".into())])));
        assert_eq!(ShareSettings::of(Layers::new(&startup).running(&image, None), &image, "jobs").max_size, 200);
    }

    #[test]
    fn a_refusal_names_the_bounds() {
        let startup = configs(Scope::Startup, "group.consumer.min.session.timeout.ms=1000");
        let check = |own| {
            check_group_bounds(Layers::new(&startup).group(&configs(Scope::Group, own))).map_err(|why| why.to_string())
        };
        assert_eq!(check("consumer.session.timeout.ms=5001 share.delivery.count.limit=10"), Ok(()));
        assert_eq!(
            check("share.delivery.count.limit=11").unwrap_err(),
            "share.delivery.count.limit is 11, but must be from group.share.min.delivery.count.limit (2) to \
             group.share.max.delivery.count.limit (10)"
        );
        assert_eq!(
            check("consumer.session.timeout.ms=5000").unwrap_err(),
            "consumer.session.timeout.ms (5000) must be above consumer.heartbeat.interval.ms (5000)"
        );
    }
}
