//! What a change of a topic's configs destroys, which must be confirmed.

use raftsman_metadata::settings::{
    CLEANUP_POLICY, DELETE_RETENTION_MS, Layers, MIN_COMPACTION_LAG_MS, REMOTE_LOG_DELETE_ON_DISABLE,
    REMOTE_STORAGE_ENABLE, RETENTION_BYTES, RETENTION_MS, Setting, UNCLEAN_LEADER_ELECTION_ENABLE, WRITE_CACHING,
};

use super::config_values::in_words;

/// A sentence for each way in which a topic loses records under `after` that it kept under `before`.
pub(crate) fn losses(before: Layers<'_>, after: Layers<'_>) -> Vec<String> {
    // The limit that a policy enforces. Without the policy there is none.
    let limit = |layers: Layers<'_>, policy, setting| {
        layers.limit(setting).filter(|_| layers.lists(CLEANUP_POLICY, policy)).unwrap_or(u64::MAX)
    };
    let tightens = |policy, setting| limit(after, policy, setting) < limit(before, policy, setting);
    let begins = |holds: &dyn Fn(Layers<'_>) -> bool| holds(after) && !holds(before);
    let new = |setting: &Setting| in_words(setting.topic_name().unwrap_or_default(), after.text(setting));
    let losses = [
        (tightens("delete", RETENTION_MS), format!("Records older than {} will be deleted.", new(RETENTION_MS))),
        (
            tightens("delete", RETENTION_BYTES),
            format!("Each partition's oldest records will be deleted, down to {}.", new(RETENTION_BYTES)),
        ),
        (
            tightens("compact", MIN_COMPACTION_LAG_MS),
            "Compaction will delete records for which there is a later one with the same key.".into(),
        ),
        (
            tightens("compact", DELETE_RETENTION_MS),
            format!("Compaction will delete tombstones after {}.", new(DELETE_RETENTION_MS)),
        ),
        (
            begins(&|layers| layers.flag(REMOTE_LOG_DELETE_ON_DISABLE) && !layers.flag(REMOTE_STORAGE_ENABLE)),
            "Any records that are only in the bucket will be deleted.".into(),
        ),
        (
            begins(&|layers| layers.flag(UNCLEAN_LEADER_ELECTION_ENABLE)),
            "A replica that is behind may become the leader, and the records that it lacks are then lost.".into(),
        ),
        (
            begins(&|layers| layers.flag(WRITE_CACHING)),
            "Records will be acknowledged from memory, so a power cut can lose them.".into(),
        ),
    ];
    losses.into_iter().filter(|(happens, _)| *happens).map(|(_, loss)| loss).collect()
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::settings::Configs;

    use super::*;

    #[test]
    fn only_a_change_that_loses_records_is_named() {
        let configs = |text: &str| -> Configs {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.map(|(key, value)| (key.into(), value.into())).collect()
        };
        for (before, after, named) in [
            ("", "retention.ms=3600000", "older than 1 hour"),
            ("retention.ms=-1", "", "older than 7 days"),
            ("", "retention.bytes=1073741824", "down to 1 GiB"),
            ("cleanup.policy=compact", "cleanup.policy=compact,delete", "older than 7 days"),
            ("", "cleanup.policy=compact", "a later one with the same key"),
            ("cleanup.policy=compact", "cleanup.policy=compact delete.retention.ms=1000", "tombstones after 1 second"),
            ("remote.storage.enable=true", "remote.log.delete.on.disable=true", "only in the bucket"),
            ("", "unclean.leader.election.enable=true", "are then lost"),
            ("", "retention.ms=-1", ""),
            ("retention.ms=1000", "retention.ms=2000 max.message.bytes=5", ""),
            ("cleanup.policy=compact", "cleanup.policy=compact retention.ms=1", ""),
        ] {
            let (startup, before, after) = (Configs::new(), configs(before), configs(after));
            let found = losses(Layers::new(&startup).topic(&before), Layers::new(&startup).topic(&after)).join(" ");
            assert!(found.contains(named) && found.is_empty() == named.is_empty(), "{after:?}: {found}");
        }
    }
}
