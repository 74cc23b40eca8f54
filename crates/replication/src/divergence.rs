//! How a leader tells whether a follower's log is a prefix of its own (rule 4).

use raftsman_ids::{LeaderEpoch, Offset};

/// What replication needs to know of a log.
pub trait History {
    fn start(&self) -> Offset;
    fn end(&self) -> Offset;
    /// The largest epoch among the log's batches that is not above `epoch`, and where its batches end.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
}

/// Where a follower's log ends, as its fetch says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub end: Offset,
    /// The epoch of its last batch.
    pub last_epoch: Option<LeaderEpoch>,
    /// The latest epoch whose start it has reached, even one without batches.
    pub reached_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The follower may fetch from where it is.
    Agrees,
    Diverges(Divergence),
    /// What the follower needs next has been deleted. It must start again from the leader's log start.
    LeftBehind,
}

/// The last point at which the two logs may still agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Divergence {
    /// `None` if the leader cannot place the follower's epoch.
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

impl Position {
    pub fn judge(&self, leader: &impl History) -> Verdict {
        if self.end < leader.start() {
            return Verdict::LeftBehind;
        }
        let Some(last_epoch) = self.last_epoch else {
            // An empty log contradicts nothing, unless it begins past the leader's end.
            return self.agrees_up_to(Divergence { epoch: None, end: leader.end() });
        };
        match leader.end_of_epoch(last_epoch) {
            Some((epoch, end)) if epoch < last_epoch => Verdict::Diverges(Divergence { epoch: Some(epoch), end }),
            Some((epoch, end)) => self.agrees_up_to(Divergence { epoch: Some(epoch), end }),
            // All that the leader holds is newer than the follower's last batch, so they cannot overlap.
            None => self.agrees_up_to(Divergence { epoch: None, end: leader.start() }),
        }
    }

    /// Stricter than [`Self::judge`], since a replica keeps what lies before its position. If it ends just where
    /// the leader starts, nothing vouches for that, and it would come to lie below the high watermark.
    pub(crate) fn judge_replica(&self, leader: &impl History) -> Verdict {
        match self.judge(leader) {
            Verdict::Agrees if self.last_epoch.is_some_and(|epoch| leader.end_of_epoch(epoch).is_none()) => {
                Verdict::Diverges(Divergence { epoch: None, end: leader.start() })
            }
            verdict => verdict,
        }
    }

    fn agrees_up_to(&self, limit: Divergence) -> Verdict {
        if self.end <= limit.end { Verdict::Agrees } else { Verdict::Diverges(limit) }
    }
}
