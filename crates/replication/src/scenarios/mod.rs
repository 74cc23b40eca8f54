//! Tests that read as scripts. `isr` runs a leader against its followers, `replica` runs one whole machine, and
//! `refusals` runs a producer's pipeline.

mod isr;
mod refusals;
mod replica;

use std::time::Duration;

use raftsman_ids::{LeaderEpoch, NodeId, Offset};

use crate::{LogPosition, LogView};

const MAX_LAG: Duration = Duration::from_secs(5);

/// A log in which each record is only its epoch.
#[derive(Clone, Debug, Default)]
struct Log {
    start: i64,
    epochs: Vec<i32>,
    reached: Option<LeaderEpoch>,
    synced_end: i64,
    /// Compaction has removed tombstones below this offset.
    removals_end: i64,
}

impl LogView for Log {
    fn start(&self) -> Offset {
        Offset(self.start)
    }

    fn end(&self) -> Offset {
        Offset(self.start + self.epochs.len() as i64)
    }

    fn position(&self) -> LogPosition {
        let last_epoch = self.epochs.last().copied().map(LeaderEpoch);
        LogPosition { end: self.end(), last_epoch, reached_epoch: self.reached.max(last_epoch) }
    }

    fn synced_end(&self) -> Offset {
        Offset(self.synced_end)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let last = self.epochs.iter().rposition(|held| *held <= epoch.0)?;
        Some((LeaderEpoch(self.epochs[last]), Offset(self.start + last as i64 + 1)))
    }

    fn has_removals_from(&self, offset: Offset) -> bool {
        offset.0 < self.removals_end
    }
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}
