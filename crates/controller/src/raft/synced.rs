//! What the Raft log has synced, kept outside sled: sled takes damage for a torn tail, and drops it silently (rule 14).

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{LogId, Vote};
use crate::codec::encode;
use crate::files;

const NAME: &str = "synced";
/// With its checksum the file fills one sector, which a disk writes whole or not at all.
const BODY_BYTES: usize = 508;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Synced {
    pub(super) vote: Option<Vote>,
    pub(super) last: Option<LogId>,
    /// Whether the latest membership has several voters, which a damaged log may no longer show.
    pub(super) has_several_voters: bool,
}

/// Written in place, so that it costs one fsync and no room.
pub(super) struct SyncedFile {
    file: File,
    held: Synced,
}

impl Synced {
    pub(super) fn read(directory: &Path) -> io::Result<Option<Self>> {
        files::read_unless_damaged(&directory.join(NAME))
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut body = encode(&self);
        body.resize(BODY_BYTES, 0);
        files::with_checksum(&body)
    }
}

impl SyncedFile {
    pub(super) fn create(directory: &Path, synced: Synced) -> io::Result<Self> {
        let path = directory.join(NAME);
        files::replace_bytes(&path, &synced.to_bytes())?;
        Ok(Self { file: File::options().write(true).open(path)?, held: synced })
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
