//! Metadata levels, which let nodes of two releases share a cluster. They do the job of Kafka's `metadata.version`.
//!
//! Whatever an older release could not read or carry out belongs to a [`Feature`] of a new level. A cluster uses no
//! feature above the level in its image, and only `cluster upgrade` raises that.

use std::fmt;

/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub u32);

/// The levels that this release supports, each with the first release that did.
const LEVELS: &[(Level, &str)] = &[(Level(1), "0.2.0"), (Level(2), "0.2.0")];

/// Something that a cluster can do only from some level on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    /// What a refusal calls it, as the subject of a sentence.
    pub name: &'static str,
    pub level: Level,
}

/// The levels that a node supports, both ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LevelRange {
    pub lowest: Level,
    pub highest: Level,
}

/// The software that a node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: String,
    pub levels: LevelRange,
}

impl Level {
    /// The level of an image that no change has given one, such as an image that was migrated from format 1.
    pub const FIRST: Self = Self(1);
    pub const LATEST: Self = LEVELS[LEVELS.len() - 1].0;
    /// Stands in for the next release in the tests of upgrades. Only a debug build supports it, and only when asked to.
    pub const TEST: Self = Self(1000);

    pub fn first_release(self) -> &'static str {
        LEVELS.iter().find(|(level, _)| *level == self).map_or(VERSION, |(_, release)| release)
    }
}

impl Feature {
    /// A release that knows no journal would lose the records that only the journal has.
    pub const JOURNAL: Self = Self { name: "the journal", level: Level(2) };
    pub const MIRRORS: Self = Self { name: "a mirror", level: Level(2) };
    pub const BUCKET: Self = Self { name: "a bucket", level: Level(2) };
    pub const QUOTAS: Self = Self { name: "a quota", level: Level(2) };
    /// A release that knows no classic member in a consumer group would take it for one of the other protocol.
    pub const MIXED_GROUPS: Self = Self { name: "a group with members of both protocols", level: Level(2) };
    pub const LOG_LEVEL: Self = Self { name: "log.level", level: Level(2) };
    pub const AUDIT_TRAIL: Self = Self { name: "the audit trail", level: Level(2) };
    pub const GROUP_CONFIGS: Self = Self { name: "a group's own config", level: Level(2) };
    pub const SHARE_GROUPS: Self = Self { name: "a share group", level: Level(2) };
    pub const DEAD_LETTERS: Self = Self { name: "a dead-letter topic", level: Level(2) };

    /// The topic whose creation is the one feature of [`Level::TEST`].
    pub const TEST_TOPIC: &str = "__test_level";

    /// The feature that it takes to create a topic of this name.
    pub fn of_topic_name(name: &str) -> Option<Self> {
        (cfg!(debug_assertions) && name == Self::TEST_TOPIC).then_some(Self { name: "this topic", level: Level::TEST })
    }
}

impl LevelRange {
    /// The levels of this build, up to `cap`, which is the setting `max.metadata.level`.
    pub fn supported(cap: Level) -> Self {
        let highest = if cfg!(debug_assertions) && cap == Level::TEST { cap } else { cap.min(Level::LATEST) };
        Self { lowest: LEVELS[0].0, highest }
    }

    pub fn contains(self, level: Level) -> bool {
        (self.lowest..=self.highest).contains(&level)
    }
}

impl Release {
    pub fn this(cap: Level) -> Self {
        Self { version: VERSION.to_owned(), levels: LevelRange::supported(cap) }
    }
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for LevelRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lowest, highest } = self;
        if lowest == highest { write!(f, "level {lowest}") } else { write!(f, "levels {lowest} to {highest}") }
    }
}
