//! Checks the settings that a user gives.

use super::unsupported::Unsupported;
use super::{
    CONNECTIONS_MAX_REAUTH_MS, Configs, Kind, LISTENER_PREFIX, LISTENER_STORES, MECHANISMS, OAUTHBEARER_JAAS_CONFIG,
    OF_TOKENS, PER_LISTENER, Reach, Setting, TABLE, ignored,
};

/// Where a setting is being given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Group,
    /// A node's file, flags or environment.
    Startup,
    /// One broker, while it runs.
    Broker,
    /// All brokers, while they run.
    Cluster,
}

#[derive(Debug, Default, PartialEq)]
pub struct Validated {
    /// All that was given, with aliases and ignored keys, and the settings that the aliases stand for.
    pub configs: Configs,
    /// Keys that Kafka knows and that mean nothing here. The caller names them, once.
    pub ignored: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidSetting {
    #[error("unknown setting {key:?}; the nearest known one is {nearest}")]
    Unknown { key: String, nearest: &'static str },
    #[error("a line is no setting, and may be part of a key; end each line of PEM in a value with a backslash")]
    StrayLine,
    #[error("{key} is not supported: {instead}")]
    Unsupported { key: String, instead: &'static str },
    #[error("invalid value {value:?} for {key}: expected {expected}")]
    Value { key: String, value: String, expected: &'static Kind },
    #[error("{0} cannot be changed while running: set it in each node's configuration, and restart")]
    OnlyAtStartup(String),
    #[error("{0} cannot differ between brokers: set it as the default for all, or on a topic")]
    OnlyForAll(String),
    #[error("{0} is about one broker's files: set it for that broker")]
    OnlyForOne(String),
    #[error("{key} is {value}, but must be from {} ({}) to {} ({})", least.0, least.1, most.0, most.1)]
    OutOfBounds { key: &'static str, value: u64, least: (&'static str, u64), most: (&'static str, u64) },
    #[error("{} ({}) must be above {} ({})", session.0, session.1, heartbeat.0, heartbeat.1)]
    SessionTooShort { session: (&'static str, u64), heartbeat: (&'static str, u64) },
    #[error("the value of {0} is longer than {1} bytes")]
    TooLong(String, usize),
    #[error("a topic, a group or a broker is given at most {MAX_SETTINGS} settings")]
    TooMany,
}

/// Older keys, the setting that each stands for, and by how much its unit is larger.
const ALIASES: &[(&str, &str, i64)] = &[
    ("broker.id", "node.id", 1),
    ("log.dir", "log.dirs", 1),
    // Where several are given the finest unit wins, as in Kafka, so it comes first.
    ("log.retention.minutes", "log.retention.ms", 60_000),
    ("log.retention.hours", "log.retention.ms", 3_600_000),
    ("log.roll.hours", "log.roll.ms", 3_600_000),
    ("log.roll.jitter.hours", "log.roll.jitter.ms", 3_600_000),
];

/// Longer keys are cut before they are compared or quoted. No real key comes near.
const MAX_KEY_CHARS: usize = 150;
/// A key that is this long and has no dot is not quoted, since it may be a line of a private key.
const PEM_LINE_CHARS: usize = 32;
/// The longest value that the metadata holds. Older versions of DescribeConfigs cannot carry a longer string.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// The longest value of a group's config, of which the longest in use is a topic's name.
const MAX_GROUP_VALUE_BYTES: usize = 255;
/// There are far fewer settings than this, so a longer request only repeats them.
const MAX_SETTINGS: usize = 256;

impl Scope {
    /// Checks keys and values, whatever their letter case and the spaces around them. A later pair beats an
    /// earlier one.
    pub fn validate<'a>(
        self,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Validated, InvalidSetting> {
        let (validated, faults) = self.validate_all(pairs);
        faults.into_iter().next().map_or(Ok(validated), Err)
    }

    /// As [`Self::validate`], but it goes on past faults. It returns all of them, and what is valid besides.
    pub fn validate_all<'a>(
        self,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> (Validated, Vec<InvalidSetting>) {
        let (mut validated, mut faults) = (Validated::default(), Vec::new());
        for (earlier, (key, value)) in pairs.into_iter().enumerate() {
            if let Err(fault) = self.check_size(earlier, key, value) {
                return (validated, vec![fault]);
            }
            faults.extend(self.add(&mut validated, canonical(key), value).err());
        }
        faults.extend(ALIASES.iter().filter_map(|alias| self.resolve_alias(&mut validated.configs, alias).err()));
        (validated, faults)
    }

    fn add(self, validated: &mut Validated, key: String, value: &str) -> Result<(), InvalidSetting> {
        match self.of_listener(&key).map_or_else(|| self.named(&key), Some) {
            Some(setting) => {
                let setting = if key.starts_with(LISTENER_PREFIX) { setting } else { self.setting(&key)? };
                let value = normalize(setting, &key, value)?;
                validated.configs.insert(key, value);
            }
            None if self.alias(&key).is_some() => _ = validated.configs.insert(key, value.trim().to_owned()),
            None if self.ignores(&key) => {
                validated.configs.extend(ignored::is_kept(&key).then(|| (key.clone(), value.trim().to_owned())));
                validated.ignored.push(key);
            }
            None if self == Self::Startup && Unsupported::find(&key).is_some_and(|it| it.is_harmless(value)) => {
                validated.ignored.push(key);
            }
            None => return Err(self.refusal(key)),
        }
        Ok(())
    }

    /// Gives the setting that an alias stands for its value, unless it has one.
    fn resolve_alias(
        self,
        configs: &mut Configs,
        &(alias, name, unit): &(&str, &str, i64),
    ) -> Result<(), InvalidSetting> {
        let Some(value) = configs.get(alias).filter(|_| !configs.contains_key(name)) else { return Ok(()) };
        let scaled = value.parse::<i64>().ok().filter(|_| unit > 1);
        let scaled = scaled.map(|number| number.saturating_mul(unit).max(-1).to_string());
        let value = normalize(self.setting(name)?, alias, scaled.as_deref().unwrap_or(value))?;
        configs.insert(name.to_owned(), value);
        Ok(())
    }

    /// Whether `configs` give `key` this value already, however the two are spelt.
    pub fn is_already_set(self, configs: &Configs, key: &str, value: &str) -> bool {
        let key = canonical(key);
        configs.get(&key).is_some_and(|stored| match self.named(&key) {
            Some(Setting { kind, .. }) => kind.normalize(value).is_some_and(|value| kind.equates(&value, stored)),
            None => stored == value.trim(),
        })
    }

    /// Bounds what one topic, group or broker holds after an edit.
    pub fn check_count(self, configs: &Configs) -> Result<(), InvalidSetting> {
        self.check_size(configs.len().saturating_sub(1), "", "")
    }

    /// Bounds a request's work, for which every decision waits. `earlier` counts the settings that come before this one.
    pub fn check_size(self, earlier: usize, key: &str, value: &str) -> Result<(), InvalidSetting> {
        let longest = if self == Self::Group { MAX_GROUP_VALUE_BYTES } else { MAX_VALUE_BYTES };
        match self {
            Self::Startup => Ok(()),
            _ if earlier >= MAX_SETTINGS => Err(InvalidSetting::TooMany),
            _ if value.len() > longest => Err(InvalidSetting::TooLong(canonical(key), longest)),
            _ => Ok(()),
        }
    }

    /// Takes back what giving `key` has set. An alias takes its setting with it only if that has its value from the alias.
    pub fn unset(self, configs: &mut Configs, key: &str) -> Result<(), InvalidSetting> {
        let key = canonical(key);
        if self.alias(&key).is_none() {
            self.names_set_by(&key)?.iter().for_each(|name| drop(configs.remove(name)));
        } else if let Some(value) = configs.remove(&key) {
            let given = self.validate([(key.as_str(), value.as_str())]).unwrap_or_default().configs;
            configs.retain(|name, value| given.get(name) != Some(value));
        }
        Ok(())
    }

    /// The names under which the value of `key` may be stored.
    pub fn names_set_by(self, key: &str) -> Result<Vec<String>, InvalidSetting> {
        let key = canonical(key);
        match self.alias(&key) {
            Some(name) => Ok(vec![key, name.to_owned()]),
            None if self.of_listener(&key).is_some() || self.named(&key).is_none() && self.ignores(&key) => {
                Ok(vec![key])
            }
            None => {
                self.setting(&key)?;
                let aliases = ALIASES.iter().filter(|(_, name, _)| *name == key).map(|(alias, ..)| (*alias).to_owned());
                Ok(aliases.chain([key.clone()]).collect())
            }
        }
    }

    /// The setting that `key` names, if it can be given here.
    pub fn setting(self, key: &str) -> Result<&'static Setting, InvalidSetting> {
        let key = canonical(key);
        let Some(setting) = self.named(&key) else { return Err(self.refusal(key)) };
        match (self, &setting.reach) {
            (Self::Broker | Self::Cluster, _) if setting.is_read_at_startup() => {
                Err(InvalidSetting::OnlyAtStartup(key))
            }
            (Self::Broker, Reach::Controlled(..)) => Err(InvalidSetting::OnlyForAll(key)),
            _ => Ok(setting),
        }
    }

    /// Whether the value of a node's key, which may be one listener's, is never to be shown.
    pub fn is_secret(key: &str) -> bool {
        let setting = Self::Startup.of_listener(key).or_else(|| Self::Startup.named(key));
        setting.is_some_and(|setting| setting.kind == Kind::Secret)
    }

    /// Why a key that names no setting here is refused.
    fn refusal(self, key: String) -> InvalidSetting {
        if self.is_of_nodes() && Self::Startup.of_listener(&key).is_some() {
            return match Self::Broker.of_listener(&key) {
                Some(_) => InvalidSetting::OnlyForOne(key),
                None => InvalidSetting::OnlyAtStartup(key),
            };
        }
        if let Some(Unsupported { instead, .. }) = Unsupported::find(&key).filter(|_| self.is_of_nodes()) {
            return InvalidSetting::Unsupported { key, instead };
        }
        if self == Self::Startup && key.len() >= PEM_LINE_CHARS && !key.contains(['.', '_']) {
            return InvalidSetting::StrayLine;
        }
        let names = self.settings().map(|(name, _)| name);
        let nearest = names.min_by_key(|name| strsim::damerau_levenshtein(name, &key)).unwrap_or_default();
        InvalidSetting::Unknown { key, nearest }
    }

    fn named(self, key: &str) -> Option<&'static Setting> {
        self.settings().find(|(name, _)| *name == key).map(|(_, setting)| setting)
    }

    /// The settings that a topic, a group or a node has, by the names that they go by there.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, &'static Setting)> {
        TABLE.iter().filter_map(move |setting| Some((self.name_of(setting)?, *setting)))
    }

    fn name_of(self, setting: &Setting) -> Option<&'static str> {
        match self {
            Self::Topic => setting.topic_name(),
            Self::Group => setting.group_name(),
            Self::Startup | Self::Broker | Self::Cluster => setting.node_name(),
        }
    }

    fn is_of_nodes(self) -> bool {
        !matches!(self, Self::Topic | Self::Group)
    }

    fn of_listener(self, key: &str) -> Option<&'static Setting> {
        let (_, name) = key.strip_prefix(LISTENER_PREFIX)?.split_once('.')?;
        // A mechanism's name can lie between the listener's and the setting's.
        let is_mechanism = |first: &str| MECHANISMS.iter().any(|mechanism| mechanism.eq_ignore_ascii_case(first));
        let (mechanism, name) = name.split_once('.').filter(|(first, _)| is_mechanism(first)).unwrap_or(("", name));
        let allowed: &[&[&Setting]] = match (self, mechanism) {
            (Self::Startup, "") => &[LISTENER_STORES, PER_LISTENER, OF_TOKENS],
            (Self::Startup, "oauthbearer") => &[OF_TOKENS, &[CONNECTIONS_MAX_REAUTH_MS, OAUTHBEARER_JAAS_CONFIG]],
            (Self::Startup, _) => &[&[CONNECTIONS_MAX_REAUTH_MS]],
            (Self::Broker, "") => &[LISTENER_STORES],
            (Self::Broker | Self::Topic | Self::Group | Self::Cluster, _) => &[],
        };
        allowed.iter().copied().flatten().copied().find(|setting| setting.node_name() == Some(name))
    }

    /// The name of the setting that `key` is an alias of.
    fn alias(self, key: &str) -> Option<&'static str> {
        ALIASES.iter().find(|(alias, ..)| *alias == key && self.is_of_nodes()).map(|(_, name, _)| *name)
    }

    fn ignores(self, key: &str) -> bool {
        match self {
            Self::Topic => ignored::by_topics(key),
            Self::Group => ignored::by_groups(key),
            Self::Startup | Self::Broker | Self::Cluster => ignored::by_nodes(key),
        }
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
