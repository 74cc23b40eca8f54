//! Moving the log start. The new start is stored before any segment goes, so a crash never brings records back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use raftsman_host::fs::{self, if_present};
use raftsman_ids::{Offset, Timestamp};

use crate::directory::{DELETED, Directory};
use crate::error::{LogError, Result};
use crate::file_cache::CachedFile;
use crate::garbage::{FILES_PER_STEP, Garbage};
use crate::{Log, small_file};

/// A job that stores a new log start. Any number may run at once.
pub struct StartJob {
    dir: Arc<Directory>,
    generation: u64,
    start: Offset,
    awaits_checkpoint: bool,
}

#[must_use = "give it to Log::finish_start"]
pub struct StartOutcome {
    job: StartJob,
    /// The directory's deletion epoch, which cannot change within a generation.
    result: Result<u64>,
}

/// Segments that have left their log. Their files are renamed to `*.deleted` without the log's lock, since there may be
/// tens of thousands, and are removed later. The next open removes whatever is left.
#[must_use = "rename the files, and remove them after the delay"]
pub struct DeletedSegments {
    dir: Arc<Directory>,
    deletion_epoch: u64,
    /// The files that have yet to be renamed, oldest first.
    files: VecDeque<Arc<CachedFile>>,
    renamed: Garbage,
    delay: Duration,
}

impl Log {
    /// Plans to move the log start, for DeleteRecords and for a follower that hears of its leader's start. The caller
    /// keeps `start` at or below the high watermark. `None` if the log starts there already.
    pub fn plan_advance_start(&mut self, start: Offset, now: Timestamp) -> Result<Option<StartJob>> {
        self.guarded(|log| {
            let start = start.min(log.end_offset());
            if start <= log.start {
                return Ok(None);
            }
            if start == log.end_offset() && log.active().size() > 0 {
                log.roll(now)?;
            }
            let first_kept = log.segments_from(start).first().map_or(start, |segment| segment.summary.base);
            let awaits_checkpoint = log.durability.checkpoint_end < first_kept;
            Ok(Some(StartJob { dir: log.dir.clone(), generation: log.generation, start, awaits_checkpoint }))
        })
    }

    /// Plans to drop the oldest segments that are past `retention.ms`, or that `retention.bytes` can do without.
    /// Their age counts only if `by_time`.
    pub fn plan_retention(
        &mut self,
        high_watermark: Offset,
        now: Timestamp,
        by_time: bool,
    ) -> Result<Option<StartJob>> {
        let (mut start, mut size) = (self.start, self.size_bytes());
        let committed = self.segments.iter().take_while(|segment| segment.summary.end <= high_watermark);
        for segment in committed.filter(|_| self.config.delete) {
            size -= segment.size();
            let is_old =
                by_time && self.config.retention_age.is_some_and(|limit| now.since(segment.latest_time()) > limit);
            let is_surplus = self.config.retention_bytes.is_some_and(|limit| size >= limit);
            if !is_old && !is_surplus {
                break;
            }
            start = segment.summary.end;
        }
        self.plan_advance_start(start, now)
    }

    /// Moves the start, and takes the segments below it out of the log.
    pub fn finish_start(&mut self, StartOutcome { job, result }: StartOutcome) -> Result<DeletedSegments> {
        self.guarded(|log| {
            let deletion_epoch = result?;
            if job.generation != log.generation {
                return Err(LogError::Overtaken);
            }
            log.start = log.start.max(job.start);
            log.forget_below_start();
            let below = log.segments.len() - log.segments_from(log.start).len().max(1);
            let mut files = VecDeque::new();
            for segment in log.segments.drain(..below) {
                segment.retire();
                files.extend(segment.files().map(Arc::clone));
                log.durability.recovery_point.touch();
            }
            let (dir, delay) = (log.dir.clone(), log.config.file_delete_delay);
            Ok(DeletedSegments { dir, deletion_epoch, files, renamed: Garbage::default(), delay })
        })
    }

    pub(super) fn forget_below_start(&mut self) {
        self.epochs.advance(self.start);
        self.aborted.confine(self.start..self.end_offset());
        self.transactions.forget_below(self.start);
    }
}

impl StartJob {
    /// Whether the job drops batches that no producer snapshot covers. Without a checkpoint first, a crash would lose
    /// their producers, and a retry would be written twice.
    pub fn awaits_checkpoint(&self) -> bool {
        self.awaits_checkpoint
    }

    pub fn run(self) -> StartOutcome {
        let result = self.dir.enter(self.generation).and_then(|mut gate| {
            if gate.start < self.start {
                self.dir.store_start(&mut gate, self.start)?;
            }
            Ok(gate.deletion_epoch)
        });
        StartOutcome { job: self, result }
    }
}

impl DeletedSegments {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.renamed.files.is_empty()
    }

    /// How long to wait before the files are removed, which is `file.delete.delay.ms`.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Renames some of the files, and returns whether any is left. Blocks on the disk.
    pub fn rename_some(&mut self) -> Result<bool> {
        let gate = self.dir.gate();
        if gate.deletion_epoch != self.deletion_epoch {
            self.files.clear();
        }
        for file in self.files.drain(..self.files.len().min(FILES_PER_STEP)) {
            let (path, deleted) = (file.path(), file.path().with_added_extension(DELETED));
            match if_present(fs::rename(path, &deleted)) {
                Ok(renamed) => self.renamed.files.extend(renamed.map(|()| deleted)),
                // A new name may take room that the disk does not have.
                Err(_) => small_file::remove(path)?,
            }
        }
        Ok(!self.files.is_empty())
    }

    /// The files that have been renamed.
    pub fn into_garbage(self) -> Garbage {
        self.renamed
    }
}
