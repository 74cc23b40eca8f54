//! The configs of a topic or a group, as people read them.

use raftsman_rpc::admin::{ConfigEntry, ConfigSource};

use crate::output::table;

pub(crate) fn with_sources(configs: &[ConfigEntry]) -> String {
    table(["CONFIG", "VALUE", "SOURCE"], configs.iter().map(config_row))
}

/// The lines that end a group's description: its own configs if it has any and, with `all`, every one in effect.
pub(crate) fn of_group(configs: &[ConfigEntry], all: bool) -> String {
    let own = configs.iter().filter(|config| config.source() == ConfigSource::Group);
    let own = Vec::from_iter(own.map(|config| format!("{}={}", config.name, config.value.escape_debug())));
    let own = if own.is_empty() { String::new() } else { format!("\nConfigs: {}", own.join(",")) };
    if all && !configs.is_empty() { format!("{own}\n\n{}", with_sources(configs)) } else { own }
}

fn config_row(config: &ConfigEntry) -> [String; 3] {
    let source = match config.source() {
        ConfigSource::Topic => "topic",
        ConfigSource::Group => "group",
        ConfigSource::Cluster => "cluster",
        ConfigSource::Node => "node",
        ConfigSource::Default => "default",
        ConfigSource::Unspecified => "",
    };
    [config.name.clone(), config.value.clone(), source.into()]
}
