//! Ids, offsets, epochs and timestamps that are plain numbers.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use raftsman_host::time;
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $raw);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

number! {
    /// A node, whatever its roles. The operator chooses it.
    NodeId(i32)
}

number! {
    /// A record's place in its partition. An "end offset" is one past the last record.
    Offset(i64)
}

number! {
    /// A partition's leader epoch, which rises each time its leader changes. One epoch never has two leaders.
    LeaderEpoch(i32)
}

number! {
    /// A partition's epoch, which rises with every change to its replicas, leader or ISR.
    PartitionEpoch(i32)
}

number! {
    /// The epoch of one registration of a broker. A restarted broker gets a higher one.
    BrokerEpoch(i64)
}

number! {
    /// An idempotent producer.
    ProducerId(i64)
}

number! {
    /// A producer id's epoch. A higher one fences the lower.
    ProducerEpoch(i16)
}

number! {
    /// Wall-clock milliseconds since 1970, as records carry them.
    Timestamp(i64)
}

impl LeaderEpoch {
    /// How many epochs `cluster recover` skips: far more than the lost voters can have begun.
    pub const SKIPPED_BY_RECOVERY: i32 = 100_000;

    /// The first epoch of a mirrored partition. Such epochs have a range of their own, so that a batch's header alone
    /// tells whether it was copied from another cluster.
    pub const FIRST_MIRRORED: Self = Self(2 * Self::MIRRORED_SPAN);
    pub const LAST_MIRRORED: Self = Self(3 * Self::MIRRORED_SPAN - 1);
    const MIRRORED_SPAN: i32 = 500_000_000;

    /// Whether a mirror writes this epoch's batches, and no producer may.
    pub fn is_mirrored(self) -> bool {
        (Self::FIRST_MIRRORED..=Self::LAST_MIRRORED).contains(&self)
    }

    /// The epoch that follows this mirrored one when its topic is promoted.
    pub fn promoted(self) -> Self {
        Self(self.0 + Self::MIRRORED_SPAN)
    }

    /// Whether the cluster seems to have been recovered between this epoch and `later`. A promotion's leap does not count.
    pub fn predates_recovery(self, later: Self) -> bool {
        later.0 % Self::MIRRORED_SPAN - self.0 % Self::MIRRORED_SPAN > Self::SKIPPED_BY_RECOVERY / 2
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl PartitionEpoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub<i64> for Offset {
    type Output = Self;

    fn sub(self, records: i64) -> Self {
        Self(self.0 - records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl Timestamp {
    /// Reads the wall clock. The state machines never call this: they take the time as an argument.
    pub fn now() -> Self {
        let elapsed = time::wall_clock().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(0) + elapsed
    }

    /// The time from `earlier` to this one, or zero if that is negative: wall clocks step back, and producers choose
    /// their own timestamps.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(span.as_millis()).unwrap_or(i64::MAX)))
    }
}
