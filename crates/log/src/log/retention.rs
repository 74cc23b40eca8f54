//! Moving the log start. The new start is stored before any segment goes, so a crash never brings records back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use raftsman_host::fs::{self, if_present};
use raftsman_ids::{Offset, Timestamp};

use crate::directory::{DELETED, Directory, SEGMENT_FILES};
use crate::error::{During, LogError, Result};
use crate::{Log, small_file};

/// A job that stores a new log start. Any number may run at once.
pub struct StartJob {
    dir: Arc<Directory>,
    generation: u64,
    start: Offset,
}

#[must_use = "give it to Log::finish_start"]
pub struct StartOutcome {
    job: StartJob,
    result: Result<()>,
}

/// The files of deleted segments, renamed to `*.deleted`. If they are never removed, the next open removes them.
#[must_use = "remove the files after the delay"]
pub struct DeletedSegments {
    paths: Vec<PathBuf>,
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
            Ok(Some(StartJob { dir: log.dir.clone(), generation: log.generation, start }))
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

    /// Moves the start, and renames the segments below it to `*.deleted`.
    pub fn finish_start(&mut self, StartOutcome { job, result }: StartOutcome) -> Result<DeletedSegments> {
        self.guarded(|log| {
            result?;
            if job.generation != log.generation {
                return Err(LogError::Overtaken);
            }
            log.start = log.start.max(job.start);
            log.forget_below_start();
            let below = log.segments.len() - log.segments_from(log.start).len().max(1);
            let mut paths = Vec::new();
            for segment in log.segments.drain(..below) {
                segment.retire();
                for extension in SEGMENT_FILES {
                    let path = log.dir.numbered(segment.summary.base, extension);
                    let deleted = path.with_added_extension(DELETED);
                    paths.extend(if_present(fs::rename(&path, &deleted)).writing(&path)?.map(|()| deleted));
                }
                log.durability.recovery_point.touch();
            }
            Ok(DeletedSegments { paths, delay: log.config.file_delete_delay })
        })
    }

    pub(super) fn forget_below_start(&mut self) {
        self.epochs.advance(self.start);
        self.aborted.confine(self.start..self.end_offset());
        self.transactions.forget_damage_below(self.start);
    }
}

impl StartJob {
    pub fn run(self) -> StartOutcome {
        let result = self.dir.enter(self.generation).and_then(|mut gate| match gate.start < self.start {
            true => self.dir.store_start(&mut gate, self.start),
            false => Ok(()),
        });
        StartOutcome { job: self, result }
    }
}

impl DeletedSegments {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// How long to wait before the files are removed, which is `file.delete.delay.ms`.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Removes the files. Blocks on the disk.
    pub fn remove(self) -> Result<()> {
        self.paths.iter().try_for_each(|path| small_file::remove(path))
    }
}
