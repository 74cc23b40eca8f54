//! How a leader tells whether a fetcher's log is a prefix of its own (KIP-101 and KIP-595; rule 4).

use raftsman_ids::{LeaderEpoch, Offset};

use crate::log_view::{LogPosition, LogView};

/// How a fetcher's log compares with the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogMatch {
    /// The follower may fetch from where it is.
    Matches,
    Diverges(DivergingEpoch),
    /// What the follower needs next has been deleted. It must start again from the leader's log start.
    BelowStart,
}

/// The last point at which the two logs may still agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DivergingEpoch {
    /// `None` if the leader cannot place the follower's epoch.
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

impl LogPosition {
    /// Compares a log that ends here with the leader's.
    pub fn compare_with(&self, leader: &impl LogView) -> LogMatch {
        if self.end < leader.start() {
            return LogMatch::BelowStart;
        }
        let Some(last_epoch) = self.last_epoch else {
            // An empty log contradicts nothing, unless it begins past the leader's end.
            return self.matches_up_to(DivergingEpoch { epoch: None, end: leader.end() });
        };
        match leader.end_of_epoch(last_epoch) {
            Some((epoch, end)) if epoch < last_epoch => LogMatch::Diverges(DivergingEpoch { epoch: Some(epoch), end }),
            Some((epoch, end)) => self.matches_up_to(DivergingEpoch { epoch: Some(epoch), end }),
            // All that the leader holds is newer than the follower's last batch, so they cannot overlap.
            None => self.matches_up_to(DivergingEpoch { epoch: None, end: leader.start() }),
        }
    }

    /// Compares more strictly than [`Self::compare_with`], since a follower keeps the records before its position. If
    /// its log ends just where the leader's starts, the leader cannot check them, and they would pass for committed.
    pub(crate) fn compare_as_follower(&self, leader: &impl LogView) -> LogMatch {
        match self.compare_with(leader) {
            LogMatch::Matches if self.last_epoch.is_some_and(|epoch| leader.end_of_epoch(epoch).is_none()) => {
                LogMatch::Diverges(DivergingEpoch { epoch: None, end: leader.start() })
            }
            other => other,
        }
    }

    fn matches_up_to(&self, limit: DivergingEpoch) -> LogMatch {
        if self.end <= limit.end { LogMatch::Matches } else { LogMatch::Diverges(limit) }
    }
}
