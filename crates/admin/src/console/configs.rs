//! The configs of a topic or a node, with their units, and with what differs from the default first.

use maud::{Markup, html};
use raftsman_metadata::settings::Scope;
use raftsman_rpc::admin::{ConfigEntry, ConfigSource, NodeConfig, NodeConfigSource};

use super::frame::{Tone, badge};
use super::table::Table;
use crate::figures::visible;
use crate::views::config_values::in_words;

/// One config's value in force.
pub(super) struct Config {
    name: String,
    /// `None` for a secret.
    value: Option<String>,
    /// `None` for a key that is not in the table of settings.
    default: Option<&'static str>,
    /// Who has given the value, if anyone has.
    source: Option<String>,
}

impl From<ConfigEntry> for Config {
    fn from(entry: ConfigEntry) -> Self {
        let source = match entry.source() {
            ConfigSource::Topic | ConfigSource::Group => Some("this topic"),
            ConfigSource::Cluster => Some("the cluster"),
            ConfigSource::Node => Some("the node"),
            ConfigSource::Default | ConfigSource::Unspecified => None,
        };
        let default = default_of(Scope::Topic, &entry.name);
        Self { name: entry.name, value: Some(entry.value), default, source: source.map(String::from) }
    }
}

impl From<NodeConfig> for Config {
    fn from(config: NodeConfig) -> Self {
        let source = match config.source() {
            NodeConfigSource::Node => Some("this node, while running".into()),
            NodeConfigSource::Cluster => Some("the cluster".into()),
            NodeConfigSource::Startup => Some(config.origin),
            NodeConfigSource::Default | NodeConfigSource::Unspecified => None,
        };
        let default = default_of(Scope::Startup, &config.name);
        Self { name: config.name, value: Some(config.value).filter(|_| !config.is_secret), default, source }
    }
}

impl Config {
    fn differs(&self) -> bool {
        self.source.is_some() && (self.value.is_none() || self.value.as_deref() != self.default)
    }

    fn shown(&self) -> Markup {
        self.value.as_ref().map_or(html! { span.quiet { "hidden" } }, |value| shown(&self.name, value))
    }
}

fn default_of(scope: Scope, name: &str) -> Option<&'static str> {
    scope.settings().find(|(known, _)| *known == name).map(|(_, setting)| setting.default)
}

pub(super) fn card(configs: impl IntoIterator<Item = impl Into<Config>>) -> Markup {
    let (changed, rest): (Vec<Config>, _) = configs.into_iter().map(Into::into).partition(Config::differs);
    html! {
        section.card #configs {
            h2 { "Configs" }
            h3 { @if changed.is_empty() { "None differs from its default" } @else { "Different from the default" } }
            @if !changed.is_empty() {
                div.changed { (table(&changed)) }
                h3 { "At the default" }
            }
            dl.configs {
                @for config in &rest {
                    div {
                        dt { (visible(&config.name)) }
                        dd {
                            @if let Some(source) = &config.source { span title={ "By " (source) } { (badge(Tone::Plain, "set")) } }
                            (config.shown())
                        }
                    }
                }
            }
        }
    }
}

fn table(changed: &[Config]) -> Table<&Config> {
    let quiet = |text: Option<String>| html! { span.text.quiet { (text.unwrap_or_default()) } };
    Table::of("Configs that differ from the default", changed)
        .long("Config", |config| html! { span.name { (visible(&config.name)) } })
        .long("Value", |config| html! { span.text { (config.shown()) } })
        .long("Default", |config| quiet(config.default.map(|default| in_words(&config.name, default))))
        .long("Set by", |config| quiet(config.source.as_deref().map(visible)))
}

/// A value in words, and beside it as Kafka writes it.
pub(super) fn shown(key: &str, value: &str) -> Markup {
    let words = in_words(key, value);
    let is_exact_already = words.replace(',', "").starts_with(value) || value.parse() == Ok(i64::MAX);
    html! { span.value { (words) } @if !is_exact_already && words != value { " " code.quiet.raw { (visible(value)) } } }
}
