//! The differences between a cluster and a file, as people read them.

use raftsman_rpc::admin::{ApplyManifestResponse, ManifestAction, ManifestChange, ValueChange};

use crate::units;

pub(super) fn text(plan: &ApplyManifestResponse) -> String {
    if plan.changes.is_empty() {
        return "There is nothing to change.".into();
    }
    let mut lines = Vec::new();
    // A topic that gets both partitions and configs has two changes.
    for changes in plan.changes.chunk_by(|one, next| (one.action, &one.subject) == (next.action, &next.subject)) {
        lines.push(heading(&changes[0]));
        lines.extend(changes.iter().flat_map(|change| &change.values).map(value_line));
    }
    lines.join("\n")
}

fn heading(change: &ManifestChange) -> String {
    let sign = match change.action() {
        ManifestAction::Create => '+',
        ManifestAction::Delete => '-',
        ManifestAction::Alter | ManifestAction::Unspecified => '~',
    };
    format!("{sign} {}", change.subject)
}

fn value_line(ValueChange { name, before, after }: &ValueChange) -> String {
    let shown = |value: &String| match units::with_unit(name, value) {
        Some(with_unit) => with_unit,
        None if value.is_empty() || value.contains(char::is_whitespace) => format!("{value:?}"),
        None => value.clone(),
    };
    match (before.as_ref().map(shown), after.as_ref().map(shown)) {
        (Some(before), Some(after)) => format!("    ~ {name} = {before} -> {after}"),
        (Some(before), None) => format!("    - {name} = {before}"),
        (None, after) => format!("    + {name} = {}", after.unwrap_or_default()),
    }
}
