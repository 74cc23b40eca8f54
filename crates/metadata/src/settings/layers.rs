//! Finds the value of a setting that is in force.

use std::collections::BTreeMap;
use std::time::Duration;

use raftsman_ids::NodeId;

use super::{Configs, LISTENER_PREFIX, Scope, Setting};
use crate::Image;

/// The places where a setting may have been given. The most particular one that has it wins.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    topic: Option<&'a Configs>,
    group: Option<&'a Configs>,
    broker: Option<&'a Configs>,
    cluster: Option<&'a Configs>,
    startup: &'a Configs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Group,
    /// Set while running, for this broker.
    Broker,
    /// Set while running, for all brokers.
    Cluster,
    /// A node's file, flags or environment.
    Startup,
    Default,
}

impl<'a> Layers<'a> {
    pub fn new(startup: &'a Configs) -> Self {
        Self { topic: None, group: None, broker: None, cluster: None, startup }
    }

    /// Adds what was set while running: for all brokers and, if given, for `node`.
    pub fn running(self, image: &'a Image, node: Option<NodeId>) -> Self {
        Self { broker: node.and(image.broker_configs(node)), cluster: image.broker_configs(None), ..self }
    }

    pub fn topic(self, configs: &'a Configs) -> Self {
        Self { topic: Some(configs), ..self }
    }

    pub fn group(self, configs: &'a Configs) -> Self {
        Self { group: Some(configs), ..self }
    }

    /// What the node started with.
    pub fn startup(&self) -> &'a Configs {
        self.startup
    }

    /// Each value that the setting has, with the name it was given under. The first is in force.
    pub fn values(&self, setting: &Setting) -> impl Iterator<Item = (Source, &'static str, &'a str)> + use<'a> {
        let (topic_name, group_name, node_name) = (setting.topic_name(), setting.group_name(), setting.node_name());
        // The image can hold any text under such a name, from a release that ignored it.
        let running_name = node_name.filter(|_| !setting.is_read_at_startup());
        let given = [
            (Source::Topic, topic_name, self.topic),
            (Source::Group, group_name, self.group),
            (Source::Broker, running_name, self.broker),
            (Source::Cluster, running_name, self.cluster),
            (Source::Startup, node_name, Some(self.startup)),
        ];
        given
            .into_iter()
            .filter_map(|(source, name, configs)| Some((source, name?, configs?.get(name?)?.as_str())))
            .chain(node_name.or(topic_name).or(group_name).map(|name| (Source::Default, name, setting.default)))
    }

    pub fn resolve(&self, setting: &Setting) -> (Source, &'a str) {
        let (source, _, value) = self.values(setting).next().expect("every setting has a name and a default");
        (source, value)
    }

    pub fn text(&self, setting: &Setting) -> &'a str {
        self.resolve(setting).1
    }

    /// The value that was given for this listener alone.
    pub fn of_listener(&self, listener: &str, setting: &Setting) -> Option<&'a str> {
        let key = format!("{LISTENER_PREFIX}{}.{}", listener.to_ascii_lowercase(), setting.node_name()?);
        self.broker.and_then(|running| running.get(&key)).or(self.startup.get(&key)).map(String::as_str)
    }

    /// Every config of a topic, a group or a node, with the source of its value.
    pub fn all(self, scope: Scope) -> impl Iterator<Item = (&'a str, Source, &'a str)> {
        let settings = scope.settings().map(move |(name, setting)| (name, self.resolve(setting)));
        settings.map(|(name, (source, value))| (name, source, value)).chain(self.others(scope))
    }

    /// What was given under a name that the table lacks: an alias, one listener's setting, or a key that is ignored. Tools
    /// compare it with what they set, so it is read back. Each key comes once, with the value of its most particular layer.
    pub fn others(&self, scope: Scope) -> impl Iterator<Item = (&'a str, Source, &'a str)> + use<'a> {
        let layers = match scope {
            Scope::Topic => vec![(Source::Topic, self.topic)],
            Scope::Group => vec![(Source::Group, self.group)],
            Scope::Cluster => vec![(Source::Cluster, self.cluster)],
            Scope::Broker | Scope::Startup => {
                vec![
                    (Source::Startup, Some(self.startup)),
                    (Source::Cluster, self.cluster),
                    (Source::Broker, self.broker),
                ]
            }
        };
        let given = layers.into_iter().flat_map(|(source, configs)| {
            configs.into_iter().flatten().map(move |(key, value)| (key.as_str(), (source, value.as_str())))
        });
        let mut others = BTreeMap::from_iter(given);
        scope.settings().for_each(|(name, _)| _ = others.remove(name));
        others.into_iter().map(|(key, (source, value))| (key, source, value))
    }

    /// Whether anyone chose the value, rather than leaving the default.
    pub fn is_set(&self, setting: &Setting) -> bool {
        self.resolve(setting).0 != Source::Default
    }

    pub fn flag(&self, setting: &Setting) -> bool {
        self.text(setting) == "true"
    }

    pub fn lists(&self, setting: &Setting, item: &str) -> bool {
        self.text(setting).split(',').any(|listed| listed == item)
    }

    pub fn ratio(&self, setting: &Setting) -> f64 {
        self.text(setting).parse().expect("a ratio was validated")
    }

    /// A limit, or `None` for -1 and the largest integer, Kafka's two ways to say "no limit".
    pub fn limit(&self, setting: &Setting) -> Option<u64> {
        self.text(setting).parse().ok().filter(|limit| *limit < i64::MAX.unsigned_abs())
    }

    pub fn number(&self, setting: &Setting) -> u64 {
        self.text(setting).parse().expect("a number that cannot be negative was validated")
    }

    pub fn size(&self, setting: &Setting) -> usize {
        usize::try_from(self.number(setting)).unwrap_or(usize::MAX)
    }

    pub fn millis(&self, setting: &Setting) -> Duration {
        Duration::from_millis(self.number(setting))
    }

    pub fn millis_limit(&self, setting: &Setting) -> Option<Duration> {
        self.limit(setting).map(Duration::from_millis)
    }
}
