//! What the Raft log has synced, kept outside sled: sled takes damage for a torn tail, and drops it silently (rule 14).

use std::io;
use std::path::Path;

use raftsman_codec::pb;
use raftsman_host::fs::{self, File};

use super::proto::RaftProto;
use super::{LogId, Vote};
use crate::files::SYNCED;

/// The file fills one sector, which a disk writes whole or not at all.
const FILE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Synced {
    pub(super) vote: Option<Vote>,
    pub(super) last: Option<LogId>,
    /// Whether the latest membership has several voters, which a damaged log may no longer show.
    pub(super) has_several_voters: bool,
}

/// The file is written in place, so that it costs one fsync and no room.
pub(super) struct SyncedFile {
    file: File,
    held: Synced,
}

impl Synced {
    pub(super) fn read(directory: &Path) -> io::Result<Option<Self>> {
        let Some(pb::Synced { vote, last, has_several_voters }) = SYNCED.read_unless_damaged(directory)? else {
            return Ok(None);
        };
        Ok(Some(Self { vote: Option::from_message(vote)?, last: Option::from_message(last)?, has_several_voters }))
    }

    fn to_bytes(self) -> Vec<u8> {
        let Self { vote, last, has_several_voters } = self;
        SYNCED.encode(&pb::Synced { vote: vote.to_message(), last: last.to_message(), has_several_voters }, FILE_BYTES)
    }
}

impl SyncedFile {
    pub(super) fn create(directory: &Path, synced: Synced) -> io::Result<Self> {
        let path = SYNCED.path(directory);
        fs::replace(&path, &synced.to_bytes())?;
        Ok(Self { file: File::open_writable(&path)?, held: synced })
    }

    pub(super) fn store(&mut self, synced: Synced) -> io::Result<()> {
        if synced != self.held {
            self.file.write_all_at(&synced.to_bytes(), 0)?;
            self.file.sync_data()?;
            self.held = synced;
        }
        Ok(())
    }
}
