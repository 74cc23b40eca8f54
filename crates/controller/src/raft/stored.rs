//! Reading a node's Raft state without changing it, to find out whether it is whole (rule 14).

use std::io::{self, ErrorKind};
use std::path::Path;

use openraft::{EntryPayload, LogIdOptionExt};
use raftsman_host::fs;
use raftsman_ids::Timestamp;
use raftsman_metadata::{Image, LevelRange};

use super::ballast::{Ballast, PART, Usage};
use super::log_store::LOG;
use super::proto::{RaftProto, Unreadable, check_level};
use super::synced::Synced;
use super::tree::Tree;
use super::{Entry, LogId, Membership, Proposal, Snapshot, Vote};
use crate::files::SNAPSHOT;

/// A copy of the log, made while a start reads it, since sled repairs what it opens.
const LOG_COPY: &str = "log.copy";
/// The extension of a log or snapshot that could not be read. The latest of each is kept for an operator.
const DAMAGED: &str = "damaged";

/// What can be read of a node's `raft/`.
pub(crate) struct Stored {
    snapshot: Option<Snapshot>,
    /// The entries that follow the snapshot without a gap.
    entries: Vec<Entry>,
    vote: Option<Vote>,
    /// What `raft/synced` holds. `None` if that file is missing or damaged.
    synced: Option<Synced>,
    /// Why the log or the snapshot cannot be used as it is.
    pub(crate) damage: Option<String>,
}

impl Stored {
    /// Fails if the state is above the `supported` levels, which is no damage. This blocks.
    pub(crate) fn read(directory: &Path, supported: LevelRange) -> io::Result<Self> {
        let synced = Synced::read(directory)?;
        let mut stored = Self { snapshot: None, entries: Vec::new(), vote: None, synced, damage: None };
        match read_snapshot(directory, supported) {
            Err(error) if error.kind() == ErrorKind::InvalidData => stored.damage = Some(error.to_string()),
            outcome => stored.snapshot = outcome?,
        }
        let (log, copy) = (directory.join(LOG), directory.join(LOG_COPY));
        if fs::exists(&log)? {
            remove(&copy)?;
            // sled writes to what it opens, which is the copy and then the log.
            Ballast::new(directory).make_room(Usage::of(&log)? + PART)?;
            let outcome = fs::copy_tree(&log, &copy).and_then(|()| stored.read_log(&copy, supported));
            remove(&copy)?;
            match outcome {
                // An error from the system, such as a full disk, says nothing about the log.
                Err(error) if error.raw_os_error().is_none() && !is_above_level(&error) => {
                    stored.damage.get_or_insert(format!("the Raft log cannot be read: {error}"));
                }
                outcome => outcome?,
            }
        }
        Ok(stored)
    }

    fn read_log(&mut self, path: &Path, supported: LevelRange) -> io::Result<()> {
        let tree = Tree::open(path)?;
        self.vote = tree.vote()?;
        let (mut next, covered) = (tree.purged()?.next_index(), self.snapshot_end().next_index());
        if next > covered {
            return Err(io::Error::other(format!("it begins at entry {next}, and no snapshot holds those before")));
        }
        for message in tree.messages(..) {
            let message = message?;
            check_level(message.level.as_ref(), supported)?;
            let entry = Entry::from_message(message)?;
            if entry.log_id.index != next {
                return Err(io::Error::other(format!("entry {next} is missing")));
            }
            self.entries.extend((next >= covered).then_some(entry));
            next += 1;
        }
        Ok(())
    }

    fn snapshot_end(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    /// The last entry that can be read.
    pub(crate) fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.log_id).or(self.snapshot_end())
    }

    /// The last entry that is known to have been synced here.
    pub(crate) fn last_synced(&self) -> Option<LogId> {
        self.synced.and_then(|synced| synced.last).max(self.last())
    }

    /// The last entry that Raft would start with. A damaged log is not used at all.
    pub(crate) fn last_usable(&self) -> Option<LogId> {
        if self.damage.is_some() { self.snapshot_end() } else { self.last() }
    }

    /// Whether there is a record of all that this node has promised to others, however much of it is left.
    pub(crate) fn knows_what_was_synced(&self) -> bool {
        self.synced.is_some()
    }

    pub(crate) fn has_several_voters(&self) -> bool {
        if let Some(synced) = self.synced.filter(|synced| self.last_usable() < synced.last) {
            return synced.has_several_voters;
        }
        let of_snapshot = self.snapshot.as_ref().map(|snapshot| snapshot.meta.last_membership.membership());
        let latest = self.entries.iter().rev().find_map(membership_in).or(of_snapshot);
        latest.is_some_and(|membership| membership.voter_ids().count() > 1)
    }

    /// The latest vote of which there is any trace. `cluster recover` leaves its own only in the snapshot.
    pub(crate) fn vote(&self) -> Option<Vote> {
        let of_snapshot = self.snapshot_end().map(|id| Vote { leader_id: id.leader_id, committed: false });
        let votes = [self.vote, self.synced.and_then(|synced| synced.vote), of_snapshot];
        votes.into_iter().flatten().max_by_key(|vote| (vote.leader_id, vote.committed))
    }

    pub(crate) fn last_decided_at(&self) -> Option<Timestamp> {
        self.proposals().next_back().map(|proposal| proposal.decided_at)
    }

    fn proposals(&self) -> impl DoubleEndedIterator<Item = &Proposal> {
        self.entries.iter().filter_map(|entry| match &entry.payload {
            EntryPayload::Normal(proposal) => Some(proposal),
            EntryPayload::Blank | EntryPayload::Membership(_) => None,
        })
    }

    /// The image after every entry, committed or not.
    pub(crate) fn image(&self) -> Image {
        let mut image = self.snapshot.as_ref().map(|snapshot| snapshot.snapshot.clone()).unwrap_or_default();
        for proposal in self.proposals() {
            if proposal.based_on == image.version() {
                proposal.changes.iter().for_each(|change| image.apply(change));
            }
        }
        image
    }

    /// Moves a damaged log out of Raft's way, and then the snapshot if that is damaged too. This blocks.
    pub(super) fn set_damage_aside(&self, directory: &Path) -> io::Result<()> {
        let paths = [Some(directory.join(LOG)), self.snapshot.is_none().then(|| SNAPSHOT.path(directory))];
        for path in paths.into_iter().flatten() {
            if self.damage.is_some() && fs::exists(&path)? {
                remove(&path.with_extension(DAMAGED))?;
                fs::rename(&path, &path.with_extension(DAMAGED))?;
            }
        }
        Ok(())
    }
}

fn is_above_level(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Unreadable>())
}

fn read_snapshot(directory: &Path, supported: LevelRange) -> io::Result<Option<Snapshot>> {
    let Some(message) = SNAPSHOT.read(directory)? else { return Ok(None) };
    check_level(message.level.as_ref(), supported)?;
    Ok(Some(Snapshot::from_message(message)?))
}

pub(super) fn membership_in(entry: &Entry) -> Option<&Membership> {
    if let EntryPayload::Membership(membership) = &entry.payload { Some(membership) } else { None }
}

fn remove(path: &Path) -> io::Result<()> {
    if fs::is_dir(path) { fs::remove_tree_if_present(path) } else { fs::remove_if_present(path) }
}
