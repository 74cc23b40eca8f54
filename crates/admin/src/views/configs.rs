//! A topic's configs as they apply on this node, each with its source.

use raftsman_metadata::settings::{Layers, Source};
use raftsman_metadata::{Image, Topic};
use raftsman_rpc::admin::{ConfigEntry, ConfigSource};

use crate::admin::Admin;

pub(crate) fn of_topic(admin: &Admin, image: &Image, topic: &Topic) -> Vec<ConfigEntry> {
    let node = Layers::new(admin.controller.settings()).running(image, Some(admin.controller.node_id()));
    let entries = node.topic(&topic.configs).of_topic().map(|(name, source, value)| {
        let source = match source {
            Source::Topic => ConfigSource::Topic,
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
