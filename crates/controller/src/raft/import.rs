//! Writes a whole Raft state at once, for a migration from an older format.

use std::io;
use std::path::Path;

use raftsman_codec::pb;
use raftsman_host::fs;
use raftsman_metadata::{Level, LevelRange};

use super::Stored;
use super::log_store::LOG;
use super::tree::{Tree, index_of};
use crate::files::SNAPSHOT;

/// A node's Raft state, in the messages of the current format.
#[derive(Default)]
pub struct RaftImport {
    pub snapshot: Option<pb::Snapshot>,
    pub vote: Option<pb::RaftVote>,
    /// The last entry that was dropped from the log, since a snapshot holds it.
    pub purged: Option<pb::LogId>,
    pub entries: Vec<pb::Entry>,
}

impl RaftImport {
    /// Durably fills an empty directory, and reads it back as a start would. Returns what that finds wrong with the
    /// state, if anything. This blocks.
    pub fn write(self, directory: &Path) -> io::Result<Option<String>> {
        let Self { snapshot, vote, purged, entries } = self;
        snapshot.iter().try_for_each(|snapshot| SNAPSHOT.replace(directory, snapshot))?;
        // sled may hold its lock for a while after it is closed, so the log that the node opens next is a copy.
        let draft = directory.join("log.draft");
        let tree = Tree::open(&draft)?;
        purged.iter().try_for_each(|id| tree.purge(id))?;
        entries.iter().try_for_each(|entry| tree.put_entry(entry))?;
        vote.iter().try_for_each(|vote| tree.put_vote(vote))?;
        tree.sync()?;
        drop(tree);
        fs::copy_tree(&draft, &directory.join(LOG))?;
        fs::remove_tree_if_present(&draft)?;
        fs::sync_file_system(directory)?;

        let stored = Stored::read(directory, LevelRange::supported(Level::LATEST))?;
        let is_whole = stored.last().map(|id| id.index) >= entries.last().map(index_of)
            && stored.vote().map(|vote| vote.leader_id.term) >= vote.map(|vote| vote.term);
        if stored.damage.is_none() && !is_whole {
            return Err(io::Error::other("the new Raft log does not read back as it was written"));
        }
        Ok(stored.damage)
    }
}
