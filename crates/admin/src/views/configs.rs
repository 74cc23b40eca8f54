//! The configs of a topic or a node, each with its source.

use raftsman_ids::NodeId;
use raftsman_metadata::settings::{Layers, Scope, Source};
use raftsman_metadata::{Image, Topic};
use raftsman_peer::settings::StartupSettings;
use raftsman_rpc::admin::{ConfigEntry, ConfigSource, NodeConfig, NodeConfigSource};

use crate::admin::Admin;

/// A topic's configs, as they apply on this node.
pub(crate) fn of_topic(admin: &Admin, image: &Image, topic: &Topic) -> Vec<ConfigEntry> {
    let node = Layers::new(admin.controller.settings()).running(image, Some(admin.controller.node_id()));
    let entries = node.topic(&topic.configs).of_topic().map(|(name, source, value)| {
        let source = match source {
            Source::Topic | Source::Group => ConfigSource::Topic,
            Source::Cluster => ConfigSource::Cluster,
            Source::Broker | Source::Startup => ConfigSource::Node,
            Source::Default => ConfigSource::Default,
        };
        ConfigEntry { name: name.into(), value: value.into(), source: source.into() }
    });
    let mut entries: Vec<ConfigEntry> = entries.collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries
}

pub(crate) fn of_node(image: &Image, node: NodeId, startup: &StartupSettings) -> Vec<NodeConfig> {
    let layers = Layers::new(&startup.values).running(image, Some(node));
    let settings = Scope::Broker.settings().map(|(name, setting)| (name, layers.resolve(setting)));
    let settings = settings.map(|(name, (source, value))| (name, source, value)).chain(layers.others(Scope::Broker));
    let configs = settings.map(|(name, source, value)| {
        let (origin, is_secret) = (startup.origins.get(name), Scope::is_secret(name));
        let (source, origin) = match source {
            Source::Topic | Source::Group | Source::Broker => (NodeConfigSource::Node, None),
            Source::Cluster => (NodeConfigSource::Cluster, None),
            Source::Startup if origin.is_some() => (NodeConfigSource::Startup, origin),
            Source::Startup | Source::Default => (NodeConfigSource::Default, None),
        };
        NodeConfig {
            name: name.into(),
            value: if is_secret { String::new() } else { value.into() },
            source: source.into(),
            origin: origin.cloned().unwrap_or_default(),
            is_secret,
            is_dynamic: [Scope::Broker, Scope::Cluster].iter().any(|scope| scope.names_set_by(name).is_ok()),
        }
    });
    let mut configs = Vec::from_iter(configs);
    configs.sort_by(|a, b| a.name.cmp(&b.name));
    configs
}
