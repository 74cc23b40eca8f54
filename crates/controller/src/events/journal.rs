//! The Raft leader logs and counts what it commits. No other node does, so sums over the nodes are right.

use parking_lot::Mutex;
use raftsman_metadata::{Image, NodeState};
use tracing::{info, warn};

use super::Event;
use crate::raft::Proposal;

/// A decision that draws more warnings has the rest counted.
const MAX_WARNINGS: usize = 200;

#[derive(Default)]
pub(crate) struct Journal(Mutex<Tally>);

/// What a node has done as the Raft leader, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub raft_elections_won: u64,
    pub fencings: u64,
    pub leader_elections: u64,
    pub isr_shrinks: u64,
    pub isr_expansions: u64,
    /// Completed or cancelled.
    pub moves_ended: u64,
}

impl Journal {
    pub(crate) fn tally(&self) -> Tally {
        *self.0.lock()
    }

    pub(crate) fn record_election(&self, won: &Event) {
        info!("{won}");
        self.0.lock().raft_elections_won += 1;
    }

    pub(crate) fn record(&self, image: &Image, Proposal { reason, changes, .. }: &Proposal, warnings: &[String]) {
        let events = super::of(image, changes);
        events.iter().for_each(|event| info!("{event}, because {reason}"));
        warnings.iter().take(MAX_WARNINGS).for_each(|warning| warn!("{warning}"));
        if warnings.len() > MAX_WARNINGS {
            warn!("and {} more of the same", warnings.len() - MAX_WARNINGS);
        }

        let is_fencing = |event: &&Event| matches!(event, Event::Node { state: NodeState::Fenced, .. });
        let mut tally = self.0.lock();
        tally.fencings += events.iter().filter(is_fencing).count() as u64;
        for (_, before, after) in super::edits(image, changes) {
            tally.leader_elections += u64::from(after.leader.is_some() && after.leader != before.leader);
            tally.isr_shrinks += u64::from(before.isr.iter().any(|node| !after.isr.contains(node)));
            tally.isr_expansions += u64::from(after.isr.iter().any(|node| !before.isr.contains(node)));
            tally.moves_ended += u64::from(before.reassignment.is_some() && after.reassignment.is_none());
        }
    }
}
