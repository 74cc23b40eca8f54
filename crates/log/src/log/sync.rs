//! Making the log durable.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use raftsman_host::fs;
use raftsman_ids::Offset;

use super::checkpoint::PendingCheckpoint;
use crate::directory::{Directory, REACHED_EPOCH, TOPIC_ID};
use crate::durability::{ChangeCounter, Durability};
use crate::error::{LogError, Result};
use crate::file_cache::CachedFile;
use crate::room::Claim;
use crate::{Log, LogDir, small_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    /// Syncs only the data that is dirty.
    Plain,
    /// Also stores the indexes, epochs and producers, so that recovery scans only what comes after.
    Checkpoint,
}

/// A job that syncs a log. While it runs, nothing else may sync, truncate or repair the log: Linux reports a failed
/// write to only one sync of an open file, and the others would succeed.
pub struct SyncJob {
    dir: Arc<Directory>,
    generation: u64,
    /// The changes that the job makes durable.
    goal: Durability,
    end: Offset,
    files: Vec<Arc<CachedFile>>,
    paths: Vec<PathBuf>,
    checkpoint: Option<PendingCheckpoint>,
}

#[must_use = "give it to Log::finish_first_sync"]
pub struct FirstSync(ChangeCounter);

#[must_use = "give it to Log::finish_sync"]
pub struct SyncOutcome {
    job: SyncJob,
    result: Result<()>,
}

impl Log {
    /// Everything below this offset is on disk, in the segments or in the journal.
    pub fn synced_end(&self) -> Offset {
        self.durability.segments_end.max(self.durability.journaled_end)
    }

    /// The bytes from [`synced_end`](Self::synced_end) on.
    pub fn unsynced_bytes(&self) -> u64 {
        self.durability.unsynced_bytes()
    }

    /// The bytes that a sync of the segments would write, whether or not the journal has them.
    pub fn dirty_bytes(&self) -> u64 {
        self.durability.records.unsynced()
    }

    /// Whether a power cut might take the log's directory, since it has had no sync since it was made or recovered.
    pub fn awaits_first_sync(&self) -> bool {
        self.durability.identity.is_dirty()
    }

    /// Plans to have [`LogDir::sync_file_system`] stand in for the log's first sync, if it awaits that.
    pub fn plan_first_sync(&self) -> Option<FirstSync> {
        self.awaits_first_sync().then_some(FirstSync(self.durability.identity))
    }

    /// Records that the file system was synced. Only the directory counts as durable for it, and no record does.
    pub fn finish_first_sync(&mut self, FirstSync(goal): FirstSync) {
        self.durability.identity.reach(goal);
    }

    /// Whether a plain sync has work: records, the reached epoch, or a new log's directory.
    pub fn has_unsynced(&self) -> bool {
        let Durability { records, directory, reached_epoch, identity, .. } = self.durability;
        [records, directory, reached_epoch, identity].into_iter().any(ChangeCounter::is_dirty)
    }

    /// About how much recovery would scan. It is zero only if a checkpoint would store nothing new.
    pub fn uncheckpointed_bytes(&self) -> u64 {
        self.durability.recovery_point.unsynced()
    }

    /// Plans a sync, or returns `None` if there is nothing to do. A checkpoint only saves work, so a plain sync takes its
    /// place on a disk that has no room for it.
    pub fn plan_sync(&mut self, kind: SyncKind) -> Result<Option<SyncJob>> {
        let lacks_room = kind == SyncKind::Checkpoint && self.claim(Claim::Internal, 0).is_err();
        self.plan(if lacks_room { SyncKind::Plain } else { kind })
    }

    fn plan(&mut self, kind: SyncKind) -> Result<Option<SyncJob>> {
        self.guarded(|log| {
            let checkpointing = kind == SyncKind::Checkpoint && log.uncheckpointed_bytes() > 0;
            if !checkpointing && !log.has_unsynced() {
                return Ok(None);
            }
            let goal = log.durability;
            let mut files: Vec<_> =
                log.segments_from(goal.segments_end).iter().map(|dirty| dirty.file.clone()).collect();
            if checkpointing {
                for segment in log.segments.iter_mut().filter(|segment| segment.summary.end > goal.checkpoint_end) {
                    segment.write_indexes()?;
                    files.extend(segment.index_files());
                }
            }
            let (dir, mut paths) = (log.dir.clone(), Vec::new());
            paths.extend(goal.reached_epoch.is_dirty().then(|| dir.named(REACHED_EPOCH)));
            paths.extend(goal.identity.is_dirty().then(|| dir.named(TOPIC_ID)));
            paths.extend(goal.directory.is_dirty().then(|| dir.path().into()));
            paths.extend(goal.identity.is_dirty().then(|| fs::parent(dir.path()).into()));
            let checkpoint = checkpointing.then(|| log.prepare_checkpoint());
            Ok(Some(SyncJob { dir, generation: log.generation, goal, end: log.end_offset(), files, paths, checkpoint }))
        })
    }

    /// Records what a job has made durable. One that was overtaken changes nothing and is no error: whatever overtook
    /// it synced the log.
    pub fn finish_sync(&mut self, SyncOutcome { job, result }: SyncOutcome) -> Result<()> {
        match self.guarded(|_| result) {
            Ok(()) if job.generation == self.generation => {}
            Ok(()) | Err(LogError::Overtaken | LogError::Closed) => return Ok(()),
            Err(error) => return Err(error),
        }
        let state = &mut self.durability;
        state.segments_end = state.segments_end.max(job.end);
        state.records.reach(job.goal.records);
        state.directory.reach(job.goal.directory);
        state.reached_epoch.reach(job.goal.reached_epoch);
        state.identity.reach(job.goal.identity);
        if let Some(checkpoint) = job.checkpoint {
            state.checkpoint_end = job.end;
            state.recovery_point.reach(job.goal.recovery_point);
            self.snapshots = checkpoint.snapshots;
        }
        Ok(())
    }

    /// Syncs and checkpoints, so that the next open scans nothing. The log then refuses all work. Blocks on the disk.
    pub fn close(&mut self) -> Result<()> {
        if let Some(job) = self.plan_close()? {
            self.finish_sync(job.run())?;
        }
        self.shut();
        Ok(())
    }

    /// Closes the logs of one directory with two syncs of its file system, where [`close`](Self::close) takes several
    /// fsyncs for each. After an error, none counts as closed cleanly. Blocks on the disk.
    pub fn close_all<'a>(dir: &LogDir, logs: impl IntoIterator<Item = &'a mut Self>) -> Result<()> {
        let mut jobs = Vec::new();
        for log in logs {
            let job = log.plan_close()?;
            log.shut();
            jobs.extend(job.map(|job| (&*log, job)));
        }
        dir.sync_file_system()?;
        for (_, job) in jobs.iter().filter(|(log, _)| log.claim(Claim::Internal, 0).is_ok()) {
            // A crash before the second sync may garble these, which costs only a scan.
            job.checkpoint.iter().try_for_each(|pending| pending.store(&job.dir, small_file::overwrite))?;
        }
        dir.sync_file_system()
    }

    fn plan_close(&mut self) -> Result<Option<SyncJob>> {
        self.check_open()?;
        self.void_jobs();
        if self.segments.iter().any(|segment| segment.misindexed.load(Relaxed)) {
            self.durability.recovery_point.touch();
        }
        self.plan_sync(SyncKind::Checkpoint)
    }

    pub(super) fn sync_now(&mut self, kind: SyncKind) -> Result<()> {
        self.plan(kind)?.map_or(Ok(()), |job| self.finish_sync(job.run()))
    }
}

impl SyncJob {
    pub fn run(self) -> SyncOutcome {
        SyncOutcome { result: self.sync(), job: self }
    }

    fn sync(&self) -> Result<()> {
        self.files.iter().try_for_each(CachedFile::sync)?;
        self.paths.iter().try_for_each(|path| small_file::sync_path(path))?;
        if let Some(checkpoint) = &self.checkpoint {
            let _gate = self.dir.enter(self.generation)?;
            checkpoint.store(&self.dir, small_file::replace)?;
        }
        Ok(())
    }
}
