//! The latest events. Every node makes the same ones as it applies the Raft log.

use std::collections::VecDeque;
use std::sync::Arc;

use raftsman_ids::Timestamp;
use raftsman_metadata::Author;

use super::Event;

/// The history holds several failovers' worth of events, in about half a megabyte.
const MAX_EVENTS: usize = 2000;

/// What one entry of the Raft log did.
#[derive(Clone, Debug)]
pub struct HistoryEntry {
    /// The place in the Raft log, which is the same on every node.
    pub index: u64,
    pub at: Timestamp,
    pub reason: String,
    pub author: Option<Author>,
    pub events: Vec<Event>,
}

#[derive(Default)]
pub struct History {
    entries: VecDeque<Arc<HistoryEntry>>,
    events: usize,
    /// Entries up to this index are gone, or came in a snapshot.
    forgotten: u64,
}

impl History {
    /// The entries after an index, oldest first.
    pub fn after(&self, index: u64) -> impl DoubleEndedIterator<Item = &Arc<HistoryEntry>> + ExactSizeIterator {
        self.entries.range(self.entries.partition_point(|entry| entry.index <= index)..)
    }

    /// The index up to which entries may be missing.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn push(&mut self, entry: HistoryEntry) {
        // An election is dated when it is applied, which is late when a node replays its log.
        let elections = self.entries.iter_mut().rev().take_while(|earlier| earlier.is_election());
        elections.filter(|election| election.at > entry.at).for_each(|election| Arc::make_mut(election).at = entry.at);
        self.events += entry.events.len();
        self.entries.push_back(Arc::new(entry));
        while let Some(oldest) = self.entries.pop_front_if(|_| self.events > MAX_EVENTS) {
            self.events -= oldest.events.len();
            self.forgotten = oldest.index;
        }
    }

    /// Forgets everything, since a snapshot tells how things stand at `index`, and not how they came to.
    pub fn restart_at(&mut self, index: u64) {
        *self = Self { forgotten: index, ..Self::default() };
    }
}

impl HistoryEntry {
    fn is_election(&self) -> bool {
        matches!(self.events[..], [Event::RaftLeader { .. }])
    }
}

#[cfg(test)]
mod tests {
    use raftsman_ids::NodeId;

    use super::*;

    fn entry(index: u64, at: i64, events: Vec<Event>) -> HistoryEntry {
        HistoryEntry { index, at: Timestamp(at), reason: String::new(), author: None, events }
    }

    #[test]
    fn the_oldest_entries_make_room_and_are_known_to_be_gone() {
        let mut history = History::default();
        (1..=5).for_each(|n| history.push(entry(10 * n, 0, vec![Event::NodeRemoved(NodeId(1)); MAX_EVENTS / 3])));
        let after = |index| history.after(index).map(|entry| entry.index).collect::<Vec<_>>();
        assert_eq!((history.forgotten(), after(0), after(40), after(50)), (20, vec![30, 40, 50], vec![50], vec![]));
    }

    #[test]
    fn a_replayed_election_is_no_later_than_what_followed_it() {
        let mut history = History::default();
        history.push(entry(1, 9000, vec![Event::RaftLeader { node: NodeId(1), term: 1 }]));
        history.push(entry(2, 100, vec![Event::NodeRemoved(NodeId(1))]));
        assert!(history.after(0).all(|entry| entry.at == Timestamp(100)));
    }
}
