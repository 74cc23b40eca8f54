//! One partition on disk: segments, indexes, leader epochs, producer state, recovery, retention and compaction. Also
//! the [`Journal`], in which a node's logs share their syncs.
//!
//! A [`Log`] is a plain value, meant to be kept under a mutex and called from threads that serve sockets. So its
//! methods neither fsync nor read cold data. Slow work is a job: planned under the lock, run on a blocking thread
//! without it, and finished under the lock again. A job that a truncation or deletion overtakes does no harm.
//! The few methods that block say so.
//!
//! The `log` module has the `Log` and its operations. The other modules are the parts that it is made of, and none of
//! them knows the `Log`.

mod aborted;
mod config;
mod directory;
mod durability;
mod epochs;
mod error;
mod file_cache;
mod format;
mod garbage;
mod index;
mod journal;
mod log;
mod log_dir;
mod offset_checkpoint;
mod producers;
mod recovery_point;
mod removal_record;
mod room;
mod scan;
mod segment;
mod small_file;
mod tail;
#[cfg(test)]
mod tests;
mod transactions;

pub use aborted::{AbortedIndex, AbortedTxn};
pub use config::LogConfig;
pub use error::LogError;
pub use file_cache::FileCache;
pub use garbage::Garbage;
pub use journal::{Journal, JournalNeeds, SealedFiles};
pub use log::Log;
pub use log::append::{AppendError, Appended, ReplicateError};
pub use log::compaction::{Compaction, CompactionJob, CompactionOutcome};
pub use log::journaling::JournalJob;
pub use log::lookup::{LookupJob, TimestampAndOffset};
pub use log::read::{ConsumerRead, Read, ReadJob, Slice};
pub use log::removals::{Continuity, GapScanJob, GapScanOutcome};
pub use log::retention::{DeletedSegments, StartJob, StartOutcome};
pub use log::scrub::{Damage, ScrubJob};
pub use log::sync::{FirstSync, SyncJob, SyncKind, SyncOutcome};
pub use log::tiering::LocalSegment;
pub use log_dir::{LogDir, Stray};
pub use offset_checkpoint::OffsetCheckpoint;
pub use producers::{ProducerState, SequenceError};
pub use room::{Claim, FreeAndReserved, Room, Shortage};
