//! Checks the settings that a user gives.

use super::unsupported::Unsupported;
use super::{Configs, Kind, LISTENER_PREFIX, PER_LISTENER, Reach, Setting, TABLE};

/// Where a setting is being given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    /// A node's file, flags or environment.
    Startup,
    /// One broker, while it runs.
    Broker,
    /// All brokers, while they run.
    Cluster,
}

#[derive(Debug, Default, PartialEq)]
pub struct Validated {
    pub configs: Configs,
    /// Keys that Kafka knows and that mean nothing here. The caller names them, once.
    pub ignored: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidSetting {
    #[error("unknown setting {key:?}; the nearest known one is {nearest}")]
    Unknown { key: String, nearest: &'static str },
    #[error("{key} is not supported: {instead}")]
    Unsupported { key: String, instead: &'static str },
    #[error("invalid value {value:?} for {key}: expected {expected}")]
    Value { key: String, value: String, expected: &'static Kind },
    #[error("{0} cannot be changed while running: set it in each node's configuration, and restart")]
    OnlyAtStartup(String),
    #[error("{0} cannot differ between brokers: set it as the default for all, or on a topic")]
    OnlyForAll(String),
    #[error("the value of {0} is longer than {MAX_VALUE_BYTES} bytes")]
    TooLong(String),
    #[error("a request gives at most {MAX_SETTINGS} settings for one topic or broker")]
    TooMany,
}

/// Older keys, the settings that they stand for, and by how much their unit is larger.
const ALIASES: &[(&str, &[&str], i64)] = &[
    ("broker.id", &["node.id"], 1),
    ("log.dir", &["log.dirs"], 1),
    // Where several are given the finest unit wins, as in Kafka, so it comes first.
    ("log.retention.minutes", &["log.retention.ms"], 60_000),
    ("log.retention.hours", &["log.retention.ms"], 3_600_000),
    ("log.roll.hours", &["log.roll.ms"], 3_600_000),
    ("log.roll.jitter.hours", &["log.roll.jitter.ms"], 3_600_000),
    ("message.timestamp.difference.max.ms", &["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"], 1),
    (
        "log.message.timestamp.difference.max.ms",
        &["log.message.timestamp.before.max.ms", "log.message.timestamp.after.max.ms"],
        1,
    ),
];

/// Keys that Kafka has retired, or that tune what has no counterpart here. Tools copy them from topic to topic.
const FOREIGN_TOPIC_KEYS: &[&str] = &[
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "local.retention.bytes",
    "local.retention.ms",
    "message.downconversion.enable",
    "message.format.version",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
];

/// Keys that size or tune parts of Kafka which have no counterpart here.
const FOREIGN_NODE_KEYS: &[&str] = &[
    "background.threads",
    "inter.broker.protocol.version",
    "kafka.metrics.polling.interval.secs",
    "kafka.metrics.reporters",
    "log.cleaner.io.buffer.load.factor",
    "log.cleaner.io.buffer.size",
    "log.message.downconversion.enable",
    "log.message.format.version",
    "metric.reporters",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "queued.max.requests",
    "replica.alter.log.dirs.io.max.bytes.per.second",
    "share.coordinator.state.topic.min.isr",
    "share.coordinator.state.topic.replication.factor",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "transaction.state.log.load.buffer.size",
];

/// Longer keys are cut before they are compared or quoted. No real key comes near.
const MAX_KEY_CHARS: usize = 100;
/// The longest value that the metadata holds. Older versions of DescribeConfigs cannot carry a longer string.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// There are far fewer settings than this, so a longer request only repeats them.
const MAX_SETTINGS: usize = 256;

impl Scope {
    /// Checks keys and values, whatever their letter case and the spaces around them. A later pair beats an
    /// earlier one.
    pub fn validate<'a>(
        self,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Validated, InvalidSetting> {
        let mut validated = Validated::default();
        let mut aliased = Vec::new();
        for (earlier, (key, value)) in pairs.into_iter().enumerate() {
            self.check_size(earlier, key, value)?;
            let key = canonical(key);
            let is_harmless = self == Self::Startup && Unsupported::find(&key).is_some_and(|it| it.is_harmless(value));
            if is_harmless || self.ignores(&key) {
                validated.ignored.push(key);
            } else if let Some(rank) = self.alias(&key) {
                aliased.push((rank, value));
            } else {
                let setting = self.of_listener(&key).map_or_else(|| self.setting(&key), Ok)?;
                let value = normalize(setting, &key, value)?;
                validated.configs.insert(key, value);
            }
        }
        aliased.reverse();
        aliased.sort_by_key(|(rank, _)| *rank);
        for (rank, value) in aliased {
            let (alias, names, unit) = ALIASES[rank];
            let scaled = value.trim().parse::<i64>().ok().filter(|_| unit > 1);
            let scaled = scaled.map(|number| number.saturating_mul(unit).max(-1).to_string());
            for name in names {
                let value = normalize(self.setting(name)?, alias, scaled.as_deref().unwrap_or(value))?;
                validated.configs.entry((*name).to_owned()).or_insert(value);
            }
        }
        Ok(validated)
    }

    /// Bounds a request's work, for which every decision waits. `earlier` counts the settings that come before this one.
    pub fn check_size(self, earlier: usize, key: &str, value: &str) -> Result<(), InvalidSetting> {
        match self {
            Self::Startup => Ok(()),
            _ if earlier >= MAX_SETTINGS => Err(InvalidSetting::TooMany),
            _ if value.len() > MAX_VALUE_BYTES => Err(InvalidSetting::TooLong(canonical(key))),
            _ => Ok(()),
        }
    }

    /// The names of the settings that giving `key` sets, and so that deleting it unsets.
    pub fn names_set_by(self, key: &str) -> Result<Vec<&'static str>, InvalidSetting> {
        let key = canonical(key);
        match self.alias(&key) {
            Some(rank) => Ok(ALIASES[rank].1.to_vec()),
            None if self.ignores(&key) => Ok(Vec::new()),
            None => Ok(self.name_of(self.setting(&key)?).into_iter().collect()),
        }
    }

    /// The setting that `key` names, if it can be given here.
    pub fn setting(self, key: &str) -> Result<&'static Setting, InvalidSetting> {
        let key = canonical(key);
        let Some((_, setting)) = self.settings().find(|(name, _)| *name == key) else {
            if let Some(Unsupported { instead, .. }) = Unsupported::find(&key) {
                return Err(InvalidSetting::Unsupported { key, instead });
            }
            let names = self.settings().map(|(name, _)| name);
            let nearest = names.min_by_key(|name| strsim::damerau_levenshtein(name, &key)).unwrap_or_default();
            return Err(InvalidSetting::Unknown { key, nearest });
        };
        match (self, &setting.reach) {
            (Self::Broker | Self::Cluster, Reach::Startup(_)) => Err(InvalidSetting::OnlyAtStartup(key)),
            (Self::Broker, Reach::Controlled(..)) => Err(InvalidSetting::OnlyForAll(key)),
            _ => Ok(setting),
        }
    }

    /// The settings that a topic, or else a node, has, by the names that they go by there.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, &'static Setting)> {
        TABLE.iter().filter_map(move |setting| Some((self.name_of(setting)?, *setting)))
    }

    fn name_of(self, setting: &Setting) -> Option<&'static str> {
        if self == Self::Topic { setting.topic_name() } else { setting.node_name() }
    }

    fn of_listener(self, key: &str) -> Option<&'static Setting> {
        let (_, name) = key.strip_prefix(LISTENER_PREFIX).filter(|_| self == Self::Startup)?.split_once('.')?;
        PER_LISTENER.iter().copied().find(|setting| setting.node_name() == Some(name))
    }

    fn alias(self, key: &str) -> Option<usize> {
        let belongs_here = |wanted| self.settings().any(|(name, _)| name == wanted);
        ALIASES.iter().position(|(alias, names, _)| *alias == key && belongs_here(names[0]))
    }

    fn ignores(self, key: &str) -> bool {
        if self == Self::Topic { FOREIGN_TOPIC_KEYS.contains(&key) } else { FOREIGN_NODE_KEYS.contains(&key) }
    }
}

fn canonical(key: &str) -> String {
    key.trim().chars().take(MAX_KEY_CHARS).map(|c| c.to_ascii_lowercase()).collect()
}

fn normalize(setting: &'static Setting, key: &str, value: &str) -> Result<String, InvalidSetting> {
    setting.kind.normalize(value).ok_or_else(|| InvalidSetting::Value {
        key: key.to_owned(),
        value: value.chars().take(MAX_KEY_CHARS).collect(),
        expected: &setting.kind,
    })
}
