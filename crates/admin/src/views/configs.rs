//! The configs of a topic, a group or a node, each with its source.

use raftsman_ids::NodeId;
use raftsman_metadata::settings::{Layers, Scope, Source};
use raftsman_metadata::{Image, Topic};
use raftsman_peer::settings::StartupSettings;
use raftsman_rpc::admin::{ConfigEntry, ConfigSource, NodeConfig, NodeConfigSource};

use crate::admin::Admin;

/// A topic's configs, as they apply on this node.
pub(crate) fn of_topic(admin: &Admin, image: &Image, topic: &Topic) -> Vec<ConfigEntry> {
    entries(own_layers(admin, image).topic(&topic.configs), Scope::Topic)
}

/// A group's configs, as they apply on this node.
pub(crate) fn of_group(admin: &Admin, image: &Image, group: &str) -> Vec<ConfigEntry> {
    entries(own_layers(admin, image).group(image.group_configs(group)), Scope::Group)
}

/// The settings in force on this node.
pub(crate) fn own_layers<'a>(admin: &'a Admin, image: &'a Image) -> Layers<'a> {
    Layers::new(admin.controller.settings()).running(image, Some(admin.controller.node_id()))
}

fn entries(layers: Layers<'_>, scope: Scope) -> Vec<ConfigEntry> {
    let entries = layers.all(scope).map(|(name, source, value)| {
        let source = match source {
            Source::Topic => ConfigSource::Topic,
            Source::Group => ConfigSource::Group,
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
    let configs = layers.all(Scope::Broker).map(|(name, source, value)| {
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
