//! The errors of a log.

use std::io;
use std::path::{Path, PathBuf};

use raftsman_host::fs::DurableError;
use raftsman_ids::TopicId;

use crate::room::Shortage;

/// Why a log, or a job of one, could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// A file could not be opened. Nothing was changed, so the work can be tried again: the process may only be out of
    /// descriptors.
    #[error("cannot open {path:?}: {cause}")]
    Open { path: PathBuf, cause: io::Error },
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    /// A write or a sync failed. What the disk holds is now unknown, so the log is poisoned.
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    /// The work would have taken too much of the disk's reserve. Nothing was changed.
    #[error(transparent)]
    NoRoom(#[from] Shortage),
    #[error("{path:?} is damaged at byte {position}: {reason}")]
    Damaged { path: PathBuf, position: u32, reason: String },
    /// The file is intact, and is left as it is for a release that can read it.
    #[error(
        "a newer release wrote {path:?}: it has version {version}, and this release reads version {supported}; run the \
         newer release"
    )]
    NewerFormat { path: PathBuf, version: u8, supported: u8 },
    #[error("{path:?} is of version {version}, which this release no longer reads")]
    OlderFormat { path: PathBuf, version: u8 },
    /// The directory is left from an earlier topic of the same name, and is to be deleted.
    #[error("{path:?} belongs to another topic, with id {found}")]
    OtherTopic { path: PathBuf, found: TopicId },
    #[error("the log is offline, since a write to it failed")]
    Poisoned,
    #[error("the log is closed")]
    Closed,
    /// A truncation, deletion or compaction overtook a job. That is no fault: plan the job again, if it is still
    /// wanted.
    #[error("the log changed while the job ran")]
    Overtaken,
    /// A batch needs more than the job was allowed to decompress. That is no fault: run the job again with more.
    #[error("a batch decompresses to more than the job allows")]
    OverAllowance,
}

pub(crate) type Result<T, E = LogError> = std::result::Result<T, E>;

/// Turns an I/O error into one that says what was being done to which file.
pub(crate) trait During<T> {
    fn opening(self, path: &Path) -> Result<T>;
    fn reading(self, path: &Path) -> Result<T>;
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn opening(self, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::Open { path: path.into(), cause })
    }

    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::Read { path: path.into(), cause })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::Write { path: path.into(), cause })
    }
}

impl From<DurableError> for LogError {
    fn from(error: DurableError) -> Self {
        match error {
            DurableError::Open { path, cause } => Self::Open { path, cause },
            DurableError::Write { path, cause } => Self::Write { path, cause },
        }
    }
}
