//! The controller's part of a data directory, and the check at each start that it has not gone back (rule 14).

use std::io;
use std::path::{Path, PathBuf};

use raftsman_codec::Proto;
use raftsman_decisions::Registrations;
use raftsman_ids::{BrokerEpoch, IncarnationId};
use tracing::warn;

use crate::files::BROKER_EPOCH;
use crate::raft::{LogId, Stored};

/// The directory of the Raft log and snapshot.
pub const RAFT_DIRECTORY: &str = "raft";

/// The file in which a node notes its registrations, so that the controller can tell its directory from an old copy.
/// Every method blocks.
pub(crate) struct RegistrationFile(PathBuf);

impl RegistrationFile {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self(data_dir.to_owned())
    }

    pub(crate) fn read(&self) -> io::Result<Registrations> {
        Ok(Option::from_proto(BROKER_EPOCH.read_unless_damaged(&self.0)?)?.unwrap_or_default())
    }

    /// Notes a registration before it is requested, whose outcome this process may not live to store.
    pub(crate) fn note_attempt(&self, earlier: &Registrations, incarnation: IncarnationId) -> io::Result<()> {
        let attempts = earlier.attempts.iter().copied().chain([incarnation]).collect();
        BROKER_EPOCH.replace(&self.0, &Registrations { epoch: earlier.epoch, attempts }.to_proto())
    }

    pub(crate) fn note_epoch(&self, epoch: BrokerEpoch) -> io::Result<()> {
        BROKER_EPOCH.replace(&self.0, &Registrations { epoch: Some(epoch), attempts: Vec::new() }.to_proto())
    }
}

/// Refuses a Raft state that has lost entries, unless a leader can safely refill it.
pub(crate) fn check(stored: &Stored, registrations: &Registrations, is_only_listed_voter: bool) -> io::Result<()> {
    // The first node of a cluster that has grown may still list only itself.
    let is_sole_voter = is_only_listed_voter && !stored.has_several_voters();
    // A broker epoch is the version of an image that the node had applied.
    let predates_last_run =
        || registrations.epoch.is_some_and(|epoch| epoch.0.cast_unsigned() > stored.image().version());
    let loss = match &stored.damage {
        Some(damage) if stored.last_usable() < stored.last_synced() || !stored.knows_what_was_synced() => {
            damage.clone()
        }
        _ if stored.last() < stored.last_synced() => {
            let (last, synced) = (index(stored.last()), index(stored.last_synced()));
            format!("the Raft log is damaged: it ends at entry {last}, and was synced up to entry {synced}")
        }
        _ if (is_sole_voter || stored.last().is_none()) && predates_last_run() => {
            format!("{RAFT_DIRECTORY}/ is older than the rest of the data directory")
        }
        _ => return Ok(()),
    };
    let advice = if is_sole_voter {
        "No other voter can refill it, and nothing was changed. Restore the whole data directory from a copy, or go on \
         with what is left by `raftsman cluster recover --data-dir DIR`"
    } else if stored.last_usable() < stored.last_synced() && stored.knows_what_was_synced() {
        warn!("{loss}. This node will not vote until a Raft leader has refilled it");
        return Ok(());
    } else {
        "Nothing tells what this node has voted for, so it cannot rejoin as it is. Move the data directory away, and \
         start the node with an empty one"
    };
    Err(io::Error::other(format!("{loss}. {advice}")))
}

fn index(id: Option<LogId>) -> u64 {
    id.map_or(0, |id| id.index)
}
