//! One partition on disk: segments, indexes, leader epochs, producer state, recovery, retention and compaction.
//!
//! A [`Log`] is a plain value, meant to be kept under a mutex and called from threads that serve sockets. So its
//! methods neither fsync nor read cold data. Slow work is a job: planned under the lock, run on a blocking thread
//! without it, and finished under the lock again. A job that a truncation or deletion overtakes does no harm.
//! The few methods that block say so.

mod aborted;
mod append;
mod checkpoint;
mod compaction;
mod config;
mod directory;
mod epochs;
mod error;
mod file_cache;
mod index;
mod log;
mod log_dir;
mod lookup;
mod producers;
mod read;
mod recovery;
mod recovery_point;
mod removals;
mod replay;
mod retention;
mod scan;
mod scrub;
mod segment;
mod small_file;
mod sync;
mod tail;
#[cfg(test)]
mod tests;
mod transactions;
mod truncate;

pub use aborted::{AbortedIndex, AbortedTxn};
pub use append::{AppendError, Appended, ReplicateError};
pub use checkpoint::OffsetCheckpoint;
pub use compaction::{Compaction, CompactionJob, CompactionOutcome};
pub use config::LogConfig;
pub use error::LogError;
pub use file_cache::FileCache;
pub use log::Log;
pub use log_dir::{LogDir, Stray};
pub use lookup::{LookupJob, TimestampAndOffset};
pub use producers::{ProducerState, SequenceError};
pub use read::{ConsumerRead, Read, ReadJob, Slice};
pub use removals::{Continuity, GapScanJob, GapScanOutcome};
pub use retention::{DeletedSegments, StartJob, StartOutcome};
pub use scrub::{Damage, ScrubJob};
pub use sync::{SyncJob, SyncKind, SyncOutcome};
