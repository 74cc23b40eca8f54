//! What a change did to settings or to quotas, in words.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_metadata::quota::Rates;
use raftsman_metadata::settings::{Configs, Scope};

/// Longer values are cut, since every node keeps the events.
const MAX_VALUE_CHARS: usize = 100;

/// The settings that differ. A secret's value is left out.
pub(super) fn of_configs(before: Option<&Configs>, after: &Configs) -> Vec<String> {
    let edits = differences(before, after).map(|(key, value)| match value {
        None => format!("{key} unset"),
        Some(_) if Scope::is_secret(key) => format!("a new {key}"),
        Some(value) => format!("{key}={}", format!("{value:.MAX_VALUE_CHARS$}").escape_debug()),
    });
    edits.collect()
}

pub(super) fn of_quotas(before: Option<&Rates>, after: &Rates) -> Vec<String> {
    let edits = differences(before, after).map(|(kind, rate)| match rate {
        None => format!("no {}", kind.key()),
        Some(rate) => format!("{}={rate}", kind.key()),
    });
    edits.collect()
}

/// Each key whose value differs, with its new value.
fn differences<'a, K: Ord, V: PartialEq>(
    before: Option<&'a BTreeMap<K, V>>,
    after: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    let keys = BTreeSet::from_iter(before.into_iter().flat_map(BTreeMap::keys).chain(after.keys()));
    keys.into_iter()
        .map(|key| (key, after.get(key)))
        .filter(move |(key, new)| before.and_then(|it| it.get(key)) != *new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_told_and_no_secret() {
        let configs =
            |pairs: &[(&str, &str)]| Configs::from_iter(pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())));
        let before = configs(&[("a", "1"), ("b", "2"), ("c", "3")]);
        let after = configs(&[("a", "1"), ("b", "x\ny"), ("listener.name.in.ssl.key.password", "hunter2")]);
        assert_eq!(
            of_configs(Some(&before), &after),
            [r"b=x\ny", "c unset", "a new listener.name.in.ssl.key.password"]
        );
    }
}
