//! The configs of a topic or a node, with their units, and with what differs from the default first.

use maud::{Markup, html};
use raftsman_metadata::settings::Scope;
use raftsman_rpc::admin::{ConfigEntry, ConfigSource, NodeConfig, NodeConfigSource};
use raftsman_units::Measure;

use super::figures::{count, counted, visible};
use super::frame::{Tone, badge};
use super::table::Table;

const DURATIONS: [(u64, &str); 5] =
    [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second"), (1, "millisecond")];
const SIZES: [(u64, &str); 4] = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
const DECIMAL_SIZES: [(u64, &str); 3] = [(1_000_000_000_000, "TB"), (1_000_000_000, "GB"), (1_000_000, "MB")];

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

/// A value as a person would say it, such as `7 days`.
pub(super) fn in_words(key: &str, value: &str) -> String {
    let unit = key.rsplit('.').next().unwrap_or_default();
    match value.parse::<i64>() {
        _ if value.is_empty() => "none".into(),
        Ok(i64::MAX) => "no limit".into(),
        Ok(-1) if key.contains("retention") => "no limit".into(),
        Ok(-2) if key.contains("local.retention") => format!("as retention.{unit}"),
        Ok(number @ 0..) => match (Measure::of(key), unit, number.unsigned_abs()) {
            (Some(Measure::Millis), _, millis) => duration(millis),
            (Some(Measure::Bytes), _, bytes) => size(bytes),
            (Some(Measure::ByteRate), _, rate) => size(rate) + "/s",
            (None, "seconds", seconds) => duration(seconds.saturating_mul(1000)),
            (None, "minutes", minutes) => duration(minutes.saturating_mul(60_000)),
            (None, "hours", hours) => duration(hours.saturating_mul(3_600_000)),
            _ => value.into(),
        },
        _ => visible(value),
    }
}

/// A value for a form's field: in words if those are read back as the same value.
pub(super) fn editable(key: &str, value: &str) -> String {
    let words = in_words(key, value);
    if raftsman_units::in_unit_of(key, &words) == value { words } else { value.into() }
}

fn duration(millis: u64) -> String {
    match DURATIONS.iter().find(|(length, _)| millis.is_multiple_of(*length)) {
        Some((length, unit)) if millis > 0 && *length > 1 => counted(millis / length, unit),
        _ => format!("{} ms", count(millis)),
    }
}

fn size(bytes: u64) -> String {
    let exact = SIZES.iter().chain(&DECIMAL_SIZES).filter(|(length, _)| bytes.is_multiple_of(*length)).max();
    match (exact, SIZES.iter().find(|(length, _)| bytes >= *length)) {
        (_, None) => counted(bytes, "byte"),
        (Some((length, unit)), _) => format!("{} {unit}", count(bytes / length)),
        (None, Some((length, unit))) => format!("about {:.1} {unit}", bytes as f64 / *length as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_its_unit_and_a_field_reads_back_as_it_was() {
        for (key, value, words, typed) in [
            ("retention.ms", "604800000", "7 days", "7 days"),
            ("retention.ms", "9000000", "150 minutes", "150 minutes"),
            ("retention.ms", "1500", "1,500 ms", "1500"),
            ("retention.ms", "-1", "no limit", "-1"),
            ("flush.ms", "0", "0 ms", "0 ms"),
            ("local.retention.bytes", "-2", "as retention.bytes", "-2"),
            ("segment.bytes", "1073741824", "1 GiB", "1 GiB"),
            ("retention.bytes", "5000000000", "5 GB", "5 GB"),
            ("max.message.bytes", "1048588", "about 1.0 MiB", "1048588"),
            ("offsets.retention.minutes", "10080", "7 days", "10080"),
            ("min.insync.replicas", "2", "2", "2"),
        ] {
            assert_eq!((&*in_words(key, value), &*editable(key, value)), (words, typed));
        }
    }
}
