//! The fields for a topic's configs, when it is created and when it is changed.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use raftsman_metadata::settings::{
    CLEANUP_POLICY, COMPRESSION_TYPE, Configs, Kind, Layers, MAX_MESSAGE_BYTES, MIN_INSYNC_REPLICAS, RETENTION_BYTES,
    RETENTION_MS, Scope, Setting,
};
use raftsman_units::Measure;
use tonic::Status;

use super::form::Form;
use crate::views::config_values::{editable, in_words};

const FIELD: &str = "config.";
/// Holds what a field had when the form was opened. Only the fields that differ from that are sent to the cluster, so a
/// form does not undo what someone else has changed meanwhile.
const ORIGINAL: &str = "original.";

/// The configs that are in view from the start, besides those that the topic has.
const COMMON: [&Setting; 6] =
    [RETENTION_MS, RETENTION_BYTES, CLEANUP_POLICY, MIN_INSYNC_REPLICAS, MAX_MESSAGE_BYTES, COMPRESSION_TYPE];

/// The configs that a form changes, with values in Kafka's units.
#[derive(Default)]
pub(super) struct Edits {
    pub(super) set: BTreeMap<String, String>,
    pub(super) deleted: Vec<String>,
}

pub(super) fn fill(form: &mut Form, configs: &Configs) {
    for (key, value) in configs {
        [FIELD, ORIGINAL].iter().for_each(|prefix| form.set(format!("{prefix}{key}"), editable(key, value)));
    }
}

pub(super) fn edits(form: &Form) -> Result<Edits, Status> {
    let mut edits = Edits::default();
    for (key, typed) in form.with_prefix(FIELD).filter(|(key, typed)| *typed != form.text(&format!("{ORIGINAL}{key}")))
    {
        match typed {
            "" => edits.deleted.push(key.into()),
            _ => _ = edits.set.insert(key.into(), in_kafkas_unit(key, typed)?),
        }
    }
    Ok(edits)
}

/// The cluster would refuse a mistyped unit by asking for an integer, so that is caught here.
fn in_kafkas_unit(key: &str, typed: &str) -> Result<String, Status> {
    let value = raftsman_units::in_unit_of(key, typed);
    let expected = match Measure::of(key) {
        _ if value.parse::<i128>().is_ok() => return Ok(value),
        Some(Measure::Millis) => "a duration such as 30min, 12h or 90d, or milliseconds",
        Some(Measure::Bytes) => "a size such as 500MB or 1GiB, or bytes",
        _ => return Ok(value),
    };
    Err(Status::invalid_argument(format!("{typed:?} cannot be {key}: give {expected}")))
}

/// `inherited` gives the value of each config that the topic does not set.
pub(super) fn card(form: &Form, inherited: Layers<'_>) -> Markup {
    let given = form.with_prefix(FIELD).chain(form.with_prefix(ORIGINAL)).filter(|(_, value)| !value.is_empty());
    let common = Vec::from_iter(COMMON.iter().filter_map(|setting| setting.topic_name()));
    let own = BTreeSet::from_iter(given.map(|(key, _)| key).filter(|key| !common.contains(key)));
    let others = Scope::Topic.settings().map(|(key, _)| key).filter(|key| !common.contains(key) && !own.contains(key));
    html! {
        section.card {
            h2 { "Configs" }
            p.quiet { "A field that is left empty takes the cluster's value. Durations and sizes take units, as in 90d or 1GiB." }
            div.fields { @for key in common.iter().chain(&own) { (field(form, key, inherited)) } }
            details {
                summary { "All other configs" }
                div.fields { @for key in others { (field(form, key, inherited)) } }
            }
            @for (key, _) in form.with_prefix(ORIGINAL) { (form.hidden(&format!("{ORIGINAL}{key}"))) }
        }
    }
}

fn field(form: &Form, key: &str, inherited: Layers<'_>) -> Markup {
    let name = format!("{FIELD}{key}");
    let Ok(setting) = Scope::Topic.setting(key) else {
        return form.field(&name, key).hint("It is kept, and has no effect here.").line();
    };
    let default = format!("Default: {}", in_words(key, inherited.text(setting)));
    let hint = setting.doc().replace('`', "");
    let field = form.field(&name, key).if_empty(&default).hint(&hint);
    let values: &[&str] = match setting.kind {
        Kind::Flag => &["true", "false"],
        Kind::OneOf(values) => values,
        _ if setting == CLEANUP_POLICY => &["delete", "compact", "compact,delete"],
        _ => return field.line(),
    };
    field.choice(&Vec::from_iter(values.iter().map(|value| (*value, *value))))
}
