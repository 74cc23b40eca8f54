//! A log's own record of the tombstones and markers that are gone from it (rule 15).

use raftsman_host::random;
use raftsman_ids::{Offset, Removals};
use serde::{Deserialize, Serialize};

use crate::directory::{Directory, REMOVALS};
use crate::error::Result;
use crate::format::Format;
use crate::small_file;

/// The contents of the `removals` file.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RemovalRecord {
    /// This field and the next two are those of [`Removals`]. They cover what was gone before this log copied it, and
    /// so survive failover.
    pub(crate) end: Offset,
    pub(crate) id: u64,
    pub(crate) compacted_end: Offset,
    /// The leader's removals while this log was copied. They count until the log reaches their `end`.
    pub(crate) source: Option<Removals>,
}

impl RemovalRecord {
    /// A record by which any tombstone or marker below `end` may be gone.
    pub(crate) fn up_to(end: Offset) -> Self {
        Self { end, id: random::u64(), ..Self::default() }
    }

    /// The record once tombstones or markers below `end` are gone too.
    pub(crate) fn extended(self, end: Offset) -> Self {
        Self { end: self.end.max(end), id: random::u64(), ..self }
    }

    /// The record once a pass has got to `end`, if that is further.
    pub(crate) fn compacted_to(self, end: Offset) -> Option<Self> {
        (end > self.compacted_end).then_some(Self { compacted_end: end, ..self })
    }

    pub(crate) fn store(&self, dir: &Directory) -> Result<()> {
        small_file::replace(&dir.named(REMOVALS), &Format::REMOVALS.encode(self))
    }
}
