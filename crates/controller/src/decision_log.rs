//! The Raft leader logs and counts what it commits. No other node does, so sums over the nodes are right.

use std::fmt::Display;

use parking_lot::Mutex;
use raftsman_decisions::events::{self, Event};
use raftsman_metadata::{Author, INTERNAL_TOPICS, Image, NodeState};
use tracing::{info, warn};

use crate::raft::Proposal;

/// A decision that draws more warnings has the rest counted.
const MAX_WARNINGS: usize = 200;
/// More lines than this about an internal topic are summarised. Every failover changes dozens of its partitions, which
/// would bury the lines about users' own.
const MAX_INTERNAL_LINES: usize = 3;

#[derive(Default)]
pub(crate) struct DecisionLog(Mutex<ControllerCounters>);

/// What a node has done as the Raft leader, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct ControllerCounters {
    pub raft_elections_won: u64,
    pub fencings: u64,
    pub leader_elections: u64,
    pub isr_shrinks: u64,
    pub isr_expansions: u64,
    /// The moves that were completed or cancelled.
    pub moves_ended: u64,
}

impl DecisionLog {
    pub(crate) fn counters(&self) -> ControllerCounters {
        *self.0.lock()
    }

    pub(crate) fn record_election(&self, won: &Event) {
        info!("{won}");
        self.0.lock().raft_elections_won += 1;
    }

    pub(crate) fn record(&self, image: &Image, proposal: &Proposal, author: Option<&Author>, warnings: &[String]) {
        let Proposal { reason, changes, .. } = proposal;
        let events = events::of(image, changes, author.is_some());
        for line in lines(&events) {
            match author {
                Some(author) => log_requested(author, format_args!("{line}, because {reason}")),
                None => info!("{line}, because {reason}"),
            }
        }
        warnings.iter().take(MAX_WARNINGS).for_each(|warning| warn!("{warning}"));
        if warnings.len() > MAX_WARNINGS {
            warn!("and {} more of the same", warnings.len() - MAX_WARNINGS);
        }

        let is_fencing = |event: &&Event| matches!(event, Event::Node { state: NodeState::Fenced, .. });
        let mut counters = self.0.lock();
        counters.fencings += events.iter().filter(is_fencing).count() as u64;
        for (_, before, after) in events::changed_partitions(image, changes) {
            counters.leader_elections += u64::from(after.leader.is_some() && after.leader != before.leader);
            counters.isr_shrinks += u64::from(before.isr.iter().any(|node| !after.isr.contains(node)));
            counters.isr_expansions += u64::from(after.isr.iter().any(|node| !before.isr.contains(node)));
            counters.moves_ended += u64::from(before.reassignment.is_some() && after.reassignment.is_none());
        }
    }
}

/// A proposal on its way to a commit. If its sender leaves or the lead is lost, it may still take effect with no one there
/// to log it, so it is logged when this is dropped.
pub(crate) struct InDoubt<'a> {
    pub(crate) image: &'a Image,
    pub(crate) proposal: &'a Proposal,
    pub(crate) author: Option<&'a Author>,
}

impl InDoubt<'_> {
    pub(crate) fn settle(mut self) {
        self.author = None;
    }
}

impl Drop for InDoubt<'_> {
    fn drop(&mut self) {
        let (Some(author), Proposal { reason, changes, .. }) = (self.author, self.proposal) else { return };
        for line in lines(&events::of(self.image, changes, true)) {
            log_requested(author, format_args!("unconfirmed: {line}, because {reason}"));
        }
    }
}

/// Writes a line of the audit trail.
pub(crate) fn log_requested(author: &Author, change: impl Display) {
    info!(target: "audit", principal = author.principal, address = %author.host, "{change}");
}

fn lines(events: &[Event]) -> Vec<String> {
    let (mut events, mut summaries) = (Vec::from_iter(events), Vec::new());
    for topic in INTERNAL_TOPICS {
        let leaders_of = |event: &Event| match event {
            Event::Partition { name, before, after } if *name.topic == *topic => Some((before.leader, after.leader)),
            _ => None,
        };
        let leaders: Vec<_> = events.iter().copied().filter_map(leaders_of).collect();
        if leaders.len() > MAX_INTERNAL_LINES {
            let summary = Event::ManyPartitions {
                changed: leaders.len(),
                new_leaders: leaders.iter().filter(|(before, after)| before != after).count(),
                offline: leaders.iter().filter(|(_, after)| after.is_none()).count(),
            };
            summaries.push(format!("{topic}: {summary}"));
            events.retain(|event| leaders_of(event).is_none());
        }
    }
    events.into_iter().map(Event::to_string).chain(summaries).collect()
}

#[cfg(test)]
mod tests {
    use raftsman_ids::{NodeId, TopicPartition};
    use raftsman_metadata::Partition;

    use super::*;

    #[test]
    fn a_failover_of_an_internal_topic_is_one_line() {
        let led = Partition { leader: Some(NodeId(1)), isr: vec![NodeId(1)], ..Partition::default() };
        let event = |topic: &str, index| Event::Partition {
            name: TopicPartition { topic: topic.parse().unwrap(), index },
            before: (&Partition::default()).into(),
            after: (&led).into(),
        };
        for topic in ["__consumer_offsets", "__transaction_state"] {
            let events: Vec<_> = (0..50).map(|index| event(topic, index)).chain([event("t", 0)]).collect();
            let summary = format!("{topic}: 50 partitions changed, 50 of them their leader, and 0 have none");
            assert_eq!(lines(&events), ["t-0: ISR [] -> [1]", &summary]);
            assert_eq!(lines(&events[49..]), [&format!("{topic}-49: ISR [] -> [1]"), "t-0: ISR [] -> [1]"]);
        }
    }
}
