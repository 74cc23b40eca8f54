//! The configs that a copy takes from its source's topic.

use raftsman_metadata::settings::{
    Configs, KEPT_IN_COPIES, Layers, MIN_INSYNC_REPLICAS, NEVER_COPIED, REMOTE_STORAGE_ENABLE, REMOTE_STORAGE_URL,
    Scope, Setting,
};

use crate::source::SourceConfig;

/// The configs that a copy gets, and those that it cannot have.
pub(crate) fn configs_of_copy(source: Vec<SourceConfig>, defaults: Layers<'_>) -> (Configs, Vec<String>) {
    let (mut configs, mut dropped) = (Configs::new(), Vec::new());
    for SourceConfig { key, value, is_own } in source {
        let among = |settings: &[&'static Setting]| settings.iter().copied().find(|one| one.topic_name() == Some(&key));
        let is_kept = match among(&[MIN_INSYNC_REPLICAS]) {
            Some(minimum) => value.parse().is_ok_and(|theirs: u64| theirs > defaults.number(minimum)),
            None => among(&KEPT_IN_COPIES).is_some_and(|setting| value != defaults.text(setting)),
        };
        if among(&NEVER_COPIED).is_some() || !is_own && !is_kept {
            continue;
        }
        if among(&[REMOTE_STORAGE_ENABLE]).is_some() && value == "true" && defaults.text(REMOTE_STORAGE_URL).is_empty()
        {
            dropped.push(format!("{key}={value}"));
            continue;
        }
        match Scope::Topic.validate([(&*key, &*value)]) {
            Ok(valid) => {
                dropped.extend(valid.ignored.iter().map(|key| format!("{key}={value}")));
                configs.extend(valid.configs);
            }
            Err(_) => dropped.push(format!("{key}={value}")),
        }
    }
    (configs, dropped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gets_a_topics_own_configs_and_the_inherited_ones_that_would_change_what_it_keeps() {
        let source = [
            ("segment.bytes", "5000000", true),
            ("segment.ms", "1000", false),
            ("retention.ms", "-1", false),
            ("retention.bytes", "-1", false),
            ("min.insync.replicas", "1", false),
            ("leader.replication.throttled.replicas", "0:7", true),
            ("confluent.tier.enable", "true", true),
            ("remote.storage.enable", "true", true),
        ];
        let source = source.map(|(key, value, is_own)| SourceConfig { key: key.into(), value: value.into(), is_own });
        let here = Configs::from([("min.insync.replicas".into(), "2".into())]);
        let (configs, dropped) = configs_of_copy(source.into(), Layers::new(&here));
        assert_eq!(format!("{configs:?}"), r#"{"retention.ms": "-1", "segment.bytes": "5000000"}"#);
        assert_eq!(dropped, ["confluent.tier.enable=true", "remote.storage.enable=true"]);
    }
}
