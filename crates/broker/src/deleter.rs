//! Removes the files of deleted segments and partitions, at a pace that leaves the disk to writes.

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_log::{DeletedSegments, Garbage, LogDir, LogError};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::warn;

use crate::space::Space;

/// How often files that wait out `file.delete.delay.ms` look whether the disk has filled, which ends the wait.
const FULL_DISK_POLL: Duration = Duration::from_secs(1);
/// The longest rest between two steps. It lets the syncs that waited through, and a busy machine still gets its room back.
const MAX_REST: Duration = Duration::from_millis(10);

/// Works in short steps, one at a time, and rests between them for as long as they took. Every rename and removal goes
/// through the file system's journal, for which each sync waits. What it fails to remove, the next start does.
pub(crate) struct Deleter {
    space: Arc<Space>,
    turn: Semaphore,
}

impl Deleter {
    pub(crate) fn new(space: Arc<Space>) -> Self {
        Self { space, turn: Semaphore::new(1) }
    }

    pub(crate) async fn delete_segments(&self, segments: DeletedSegments) {
        let due = time::now() + segments.delay();
        let renamed = self.run_steps(segments, DeletedSegments::rename_some).await;
        while time::now() < due && !self.space.is_full() {
            sleep(FULL_DISK_POLL.min(due.saturating_duration_since(time::now()))).await;
        }
        drop(self.run_steps(renamed.into_garbage(), Garbage::remove_some).await);
    }

    pub(crate) async fn empty_trash(&self, logs: LogDir) {
        match blocking(move || logs.trash()).await {
            Ok(trash) => drop(self.run_steps(trash, Garbage::remove_some).await),
            Err(error) => warn!("cannot free deleted partitions: {error}"),
        }
    }

    /// Repeats `step` for as long as it says that work is left.
    async fn run_steps<T: Send + 'static>(&self, mut work: T, step: fn(&mut T) -> Result<bool, LogError>) -> T {
        loop {
            let _turn = self.turn.acquire().await;
            let (began, outcome) = (time::now(), blocking(move || (step(&mut work), work)).await);
            work = outcome.1;
            match outcome.0 {
                Ok(true) if self.space.is_full() => {}
                Ok(true) => sleep(time::since(began).min(MAX_REST)).await,
                Ok(false) => return work,
                Err(error) => {
                    warn!("cannot remove deleted files: {error}");
                    return work;
                }
            }
        }
    }
}
