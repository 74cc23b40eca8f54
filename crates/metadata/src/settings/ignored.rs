//! The keys of Kafka 3.9 and 4.3 that mean nothing here, and that it is harmless to accept.

use super::LISTENER_PREFIX;
use super::unsupported::Unsupported;

/// Keys that Kafka has retired, or that tune what has no counterpart here. Tools copy them from topic to topic.
const BY_TOPICS: &[&str] = &[
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "message.downconversion.enable",
    "message.format.version",
];

/// Keys for streams groups, and for the pace of assignors, which here run whenever a group changes.
const BY_GROUPS: &[&str] = &[
    "consumer.assignment.interval.ms",
    "consumer.assignor.offload.enable",
    "share.assignment.interval.ms",
    "share.assignor.offload.enable",
    "streams.assignment.interval.ms",
    "streams.assignor.offload.enable",
    "streams.heartbeat.interval.ms",
    "streams.initial.rebalance.delay.ms",
    "streams.num.standby.replicas",
    "streams.session.timeout.ms",
];

/// Keys that size or tune parts of Kafka which have no counterpart here, one on each line.
const BY_NODES: &str = include_str!("ignored-by-nodes.txt");

/// Families of keys that can hold passwords, so that their values are not kept to be read back.
const DISCARDED: &[&str] = &["password.encoder.", "rlmm.config.", "rsm.config.", "zookeeper."];

/// Plugins add keys of their own to the other families.
const SECRET_WORDS: &[&str] = &["credential", "jaas", "key", "password", "secret"];

pub(super) fn by_topics(key: &str) -> bool {
    BY_TOPICS.contains(&key)
}

pub(super) fn by_groups(key: &str) -> bool {
    BY_GROUPS.contains(&key)
}

/// The key may be one listener's. One that is listed by name beats a refusal of its family, and a refusal beats a
/// family that is listed.
pub(super) fn by_nodes(key: &str) -> bool {
    let mut listed = BY_NODES.lines().chain(DISCARDED.iter().copied());
    let is_refused = Unsupported::find(key).is_some();
    listed.any(|known| tails(key).any(|tail| tail == known || !is_refused && covers(known, tail)))
}

/// Whether an ignored key's value is kept to be read back.
pub(super) fn is_kept(key: &str) -> bool {
    let may_be_secret =
        DISCARDED.iter().any(|family| covers(family, key)) || SECRET_WORDS.iter().any(|word| key.contains(word));
    !key.starts_with(LISTENER_PREFIX) && !may_be_secret
}

/// Whether `known` is `key`, or ends in a dot and begins it.
pub(super) fn covers(known: &str, key: &str) -> bool {
    key == known || known.ends_with('.') && key.starts_with(known)
}

/// The names that a key may stand for: itself and, if it is one listener's, what follows each dot of the rest. A
/// mechanism's name can lie between the listener's and the setting's.
pub(super) fn tails(key: &str) -> impl Iterator<Item = &str> {
    let of_listener = key.strip_prefix(LISTENER_PREFIX).unwrap_or_default();
    of_listener.match_indices('.').map(|(dot, _)| &of_listener[dot + 1..]).chain([key])
}
