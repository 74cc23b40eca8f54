//! The end of the Raft log, in memory. Raft writes and reads it here, so a hung disk blocks none of its threads (rule 19).

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use prost::Message;
use raftsman_codec::pb;

use super::proto::RaftProto;
use super::synced::Synced;
use super::tree::{Tree, index_of};
use super::{Entry, LogId, Vote};

pub(super) struct Tail {
    /// What the next sync makes durable.
    pub(super) written: Synced,
    pub(super) purged: Option<LogId>,
    /// The last entry of the log, which may have been purged.
    pub(super) last: Option<LogId>,
    /// The entries that are not synced, and those of the latest sync. The tree has all that come before them.
    entries: BTreeMap<u64, Entry>,
    unsaved: Vec<Write>,
}

/// A change that the tree has yet to be given.
pub(super) enum Write {
    Vote(Vote),
    Entry(Box<pb::Entry>),
    /// Removes the entries from this index on.
    Truncate(u64),
    Purge(LogId),
}

impl Tail {
    /// Reads where the tree begins and ends. This blocks.
    pub(super) fn of(tree: &Tree, written: Synced) -> io::Result<Self> {
        let (purged, last) = (tree.purged()?, tree.entries(..).next_back().transpose()?);
        let last = last.map(|entry| entry.log_id).or(purged);
        Ok(Self { written, purged, last, entries: BTreeMap::new(), unsaved: Vec::new() })
    }

    pub(super) fn save_vote(&mut self, vote: Vote) {
        self.written.vote = Some(vote);
        self.unsaved.push(Write::Vote(vote));
    }

    pub(super) fn append(&mut self, entry: Entry) {
        self.reach(entry.log_id);
        self.unsaved.push(Write::Entry(Box::new(entry.to_message())));
        self.entries.insert(entry.log_id.index, entry);
    }

    pub(super) fn truncate_after(&mut self, last_kept: Option<LogId>) {
        let first_removed = last_kept.map_or(0, |id| id.index + 1);
        self.last = self.last.min(last_kept).max(self.purged);
        self.entries.split_off(&first_removed);
        self.unsaved.push(Write::Truncate(first_removed));
    }

    pub(super) fn purge(&mut self, last_purged: LogId) {
        self.reach(last_purged);
        self.purged = Some(last_purged);
        self.entries = self.entries.split_off(&(last_purged.index + 1));
        self.unsaved.push(Write::Purge(last_purged));
    }

    /// Splits a read into the indexes that only the tree has, and the entries that follow them.
    pub(super) fn read(&self, Range { start, end }: Range<u64>) -> (Range<u64>, Vec<Entry>) {
        let start = start.max(self.purged.map_or(0, |id| id.index + 1)).min(end);
        let first_held = self.entries.keys().next().copied().unwrap_or(self.last.map_or(0, |id| id.index + 1)).min(end);
        (start..first_held, self.entries.range(start..end).map(|(_, entry)| entry.clone()).collect())
    }

    /// The changes for the tree, and the state that they bring it to.
    pub(super) fn take_unsaved(&mut self) -> (Vec<Write>, Synced) {
        (std::mem::take(&mut self.unsaved), self.written)
    }

    /// The tree has synced `writes`.
    pub(super) fn handle_synced(&mut self, writes: &[Write]) {
        let index = |write: &Write| if let Write::Entry(entry) = write { Some(index_of(entry)) } else { None };
        if let Some(first) = writes.iter().find_map(index) {
            self.entries = self.entries.split_off(&first);
        }
    }

    fn reach(&mut self, id: LogId) {
        self.last = self.last.max(Some(id));
        self.written.last = self.written.last.max(Some(id));
    }
}

impl Write {
    /// The bytes that the change adds to the tree, but for a few.
    pub(super) fn size(&self) -> u64 {
        if let Self::Entry(entry) = self { entry.encoded_len() as u64 } else { 0 }
    }

    /// This blocks.
    pub(super) fn apply(&self, tree: &Tree) -> io::Result<()> {
        match self {
            Self::Vote(vote) => tree.put_vote(&vote.to_message()),
            Self::Entry(entry) => tree.put_entry(entry),
            Self::Truncate(first) => tree.truncate(*first),
            Self::Purge(last) => tree.purge(&last.to_message()),
        }
    }
}
