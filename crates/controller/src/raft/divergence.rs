//! Noticing a Raft leader that lacks what this node has applied (rule 14).
//!
//! Raft rules that out, unless the leader was elected by voters that were restored from old copies. openraft takes such
//! a leader's entries to be the ones that it has, so the node would go on with an image of its own.

use openraft::raft::AppendEntriesRequest;
use parking_lot::Mutex;
use raftsman_ids::IncarnationId;

use super::{Metrics, Types, Vote};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the Raft leader lacks decisions that this node has applied, so controllers were put back from old copies. To keep \
     those decisions, stop every node and run `raftsman cluster recover` on this one. To give them up, start this node \
     again, with an empty directory if it still cannot join"
)]
pub struct Diverged;

/// The latest leader that has sent entries, and which of its processes did.
#[derive(Default)]
pub(crate) struct LeaderCheck(Mutex<Option<(Vote, IncarnationId)>>);

impl LeaderCheck {
    pub(crate) fn check(
        &self,
        own: &Metrics,
        request: &AppendEntriesRequest<Types>,
        sender: IncarnationId,
    ) -> Result<(), Diverged> {
        // A deposed leader may hold anything, and Raft refuses it.
        if request.vote.leader_id < own.vote.leader_id || request.vote.leader_id.term < own.current_term {
            return Ok(());
        }
        // A node that restarts leads only in a later term, unless it has forgotten this one.
        let earlier = self.0.lock().replace((request.vote, sender));
        let reuses_term = earlier.is_some_and(|(vote, process)| vote == request.vote && process != sender);
        let mut ids = request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        let overwrites =
            own.last_applied.is_some_and(|applied| ids.any(|id| id.index <= applied.index && id > applied));
        if reuses_term || overwrites { Err(Diverged) } else { Ok(()) }
    }
}
