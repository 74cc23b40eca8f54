//! What a leader says of the tombstones and markers that compaction has removed from its log (rule 15).

use serde::{Deserialize, Serialize};

use crate::Offset;

/// The tombstones and markers that a leader lacks. It is sent to a follower whose log ends below `end`, which stores
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removals {
    /// The leader lacks no tombstone or marker from this offset on.
    pub end: Offset,
    /// A random number that changes with each removal, and differs between replicas. `end` alone cannot show a
    /// removal, since a marker waits for its records and so may go long after later ones.
    pub id: u64,
    /// The leader holds no value that a tombstone below this offset deleted.
    pub compacted_end: Offset,
}
