//! `cluster recover`: makes a stopped node the only voter of its cluster, when most voters are lost for good.
//!
//! The whole recovery is one new snapshot, far ahead of anything that the former voters can hold. So a crash leaves it
//! done or undone, and Raft itself replaces the state of every node that returns.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use openraft::StoredMembership;
use openraft::type_config::alias::SnapshotMetaOf;
use raftsman_codec::pb;
use raftsman_decisions::{BeginRecovery, Facts, decide};
use raftsman_ids::Timestamp;
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{Image, Level, LevelRange, NodeKey};

use crate::files::RECOVERY;
use crate::raft::{LogId, Membership, Snapshot, SnapshotFile, Stored, Types, Vote};

/// A recovery skips more terms and entries than the lost voters can have had beyond the survivor's.
const SKIPPED_TERMS: u64 = 1_000_000;
const SKIPPED_ENTRIES: u64 = 1_000_000_000;

/// What a stopped node knows of its cluster.
pub struct Survivor {
    id: NodeKey,
    directory: PathBuf,
    stored: Stored,
    image: Image,
}

impl Survivor {
    /// Reads a node's Raft directory, and changes nothing. The caller holds the data directory's lock. This blocks.
    pub fn read(directory: &Path, id: NodeKey) -> io::Result<Self> {
        let stored = Stored::read(directory, LevelRange::supported(Level::LATEST))?;
        Ok(Self { id, directory: directory.to_owned(), image: stored.image(), stored })
    }

    /// The metadata that the cluster would go on with.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The term and the index of its last Raft entry. Of several survivors, the one with the highest knows most.
    pub fn last_entry(&self) -> (u64, u64) {
        self.stored.last().map_or((0, 0), |id| (id.leader_id.term, id.index))
    }

    /// When the last decision in its log was made, if the log has any after its snapshot.
    pub fn last_decided_at(&self) -> Option<Timestamp> {
        self.stored.last_decided_at()
    }

    /// How many entries it had synced that can no longer be read.
    pub fn unreadable_entries(&self) -> u64 {
        self.stored.last_synced().map_or(0, |id| id.index).saturating_sub(self.last_entry().1)
    }

    /// Writes the recovery. This blocks.
    pub fn become_sole_voter(self) -> io::Result<()> {
        let facts = Facts {
            settings: &Configs::new(),
            heartbeating: &BTreeSet::new(),
            health: &Default::default(),
            founding_level: None,
        };
        let decision =
            decide(&self.image, facts, &BeginRecovery { survivor: self.id.node }).map_err(io::Error::other)?;
        let mut image = self.image;
        decision.changes.iter().for_each(|change| image.apply(change));

        let term = self.stored.vote().map_or(0, |vote| vote.leader_id.term) + SKIPPED_TERMS;
        let index = self.stored.last_synced().map_or(0, |id| id.index) + SKIPPED_ENTRIES;
        let last_log_id = Some(LogId::new(Vote::new(term, self.id).leader_id, index));
        // The other nodes become members again as they do in any cluster: because the image has them.
        let address = image.node(self.id.node).map(|node| node.peer_address.clone()).unwrap_or_default();
        let membership = Membership::new(vec![[self.id].into()], BTreeMap::from([(self.id, address)]));
        let last_membership = StoredMembership::new(last_log_id, membership.map_err(io::Error::other)?);
        let meta = SnapshotMetaOf::<Types> { last_log_id, last_membership };
        SnapshotFile::write(&self.directory, &Snapshot { meta, snapshot: image })?;
        // The survivor of an earlier recovery that this node never joined is given up too.
        RECOVERY.replace(&self.directory, &pb::ClusterRecovery::default())
    }
}
