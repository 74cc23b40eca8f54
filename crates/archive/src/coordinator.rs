//! What one broker does for the whole cluster: backups on request and on a schedule, their expiry, and the sweep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_bucket::ClusterDir;
use raftsman_decisions::{RecordBackup, TakeBucketTurn};
use raftsman_host::time;
use raftsman_metadata::settings::{BACKUP_INTERVAL_MS, BACKUP_RETENTION_MS};
use raftsman_metadata::{Author, Image, LastBackup};
use raftsman_peer::Failure;
use raftsman_peer::archive::{BackupCheck, BackupSummary, VerifyBackup};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tracing::info;

use crate::backup::{self, catalog};
use crate::context::{Context, Job};
use crate::error::{Error, Result};
use crate::sweep::Sweeper;

/// The longest pause after a scheduled backup that failed.
const RETRY_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct Coordinator {
    cx: Arc<Context>,
    /// Held through each backup, deletion and sweep, since they must not overlap.
    sweeper: Mutex<Sweeper>,
}

impl Coordinator {
    pub(crate) fn new(cx: Arc<Context>) -> Self {
        Self { cx, sweeper: Mutex::default() }
    }

    /// Does the periodic work whenever this broker is the coordinator.
    pub(crate) async fn run(self: Arc<Self>) {
        let (cx, mut not_before) = (&self.cx, time::now());
        let mut images = cx.cluster().controller.images();
        loop {
            if !cx.is_coordinator(&cx.image()) {
                [Job::Backup, Job::Sweep].into_iter().for_each(|job| cx.set_problem(job, None));
                *self.sweeper.lock().await = Sweeper::default();
                let _ = images.wait_for(|image| cx.is_coordinator(image)).await.map(drop);
                continue;
            }
            if self.until_backup(not_before).is_some_and(|wait| wait.is_zero()) {
                let failure = self
                    .create(None)
                    .await
                    .err()
                    .filter(|error| !error.is_overtaken() || cx.is_coordinator(&cx.image()));
                if let Some(error) = failure {
                    cx.set_problem(Job::Backup, Some(format!("the scheduled backup has failed: {error}")));
                    not_before = time::now() + RETRY_PAUSE.min(cx.settings().millis(BACKUP_INTERVAL_MS));
                }
            }
            let swept = self.expire_and_sweep().await.err().filter(|error| !error.is_overtaken());
            cx.set_problem(Job::Sweep, swept.map(|error| format!("unused objects cannot be deleted: {error}")));
            sleep(self.until_backup(not_before).map_or(cx.interval, |wait| wait.min(cx.interval))).await;
        }
    }

    pub(crate) async fn create(&self, author: Option<Author>) -> Result<BackupSummary> {
        let mut sweeper = self.sweeper.lock().await;
        let taken = backup::take(&self.cx, author).await.inspect_err(|_| sweeper.want_full());
        taken.inspect(|_| self.cx.set_problem(Job::Backup, None))
    }

    pub(crate) async fn list(&self, url: Option<&str>) -> Result<Vec<BackupSummary>> {
        catalog::list(&self.dir(url).await?).await
    }

    pub(crate) async fn verify(&self, VerifyBackup { url, id }: VerifyBackup) -> Result<BackupCheck> {
        let dir = self.dir(url.as_deref()).await?;
        let ids = self.ids(&dir).await?;
        let check = backup::verify(&self.cx, &dir, catalog::choose(&ids, id.as_deref())?).await?;
        if url.is_none() {
            self.note_check(&check).await?;
        }
        Ok(check)
    }

    /// Records whether the last backup is damaged, if the check was of that one and found otherwise than is recorded.
    async fn note_check(&self, check: &BackupCheck) -> Result<()> {
        let is_damaged = !check.faults.is_empty();
        let last = || self.cx.image().bucket().last_backup.clone();
        if last().is_none_or(|last| last.id != check.backup.id || last.is_damaged == is_damaged) {
            return Ok(());
        }
        let _sweeper = self.sweeper.lock().await;
        match last() {
            // A backup that was taken meanwhile names the same segments, and so has the same fault.
            Some(last) if is_damaged || last.id == check.backup.id => {
                self.record(Some(LastBackup { is_damaged, ..last })).await
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn delete(&self, id: &str) -> Result<()> {
        let (mut sweeper, dir) = (self.sweeper.lock().await, self.cx.own_dir().await?);
        let (ids, image) = (self.ids(&dir).await?, self.cx.image());
        let id = catalog::choose(&ids, Some(id))?;
        if is_being_restored(&image, id) {
            return Err(
                Failure::InUse(format!("backup {id} is being restored; finish that, or delete its topics")).into()
            );
        }
        if let Some(last) = image.bucket().last_backup.as_ref().filter(|last| last.id == *id) {
            let before = ids.iter().rfind(|other| *other != id);
            let before = before.and_then(|id| Some((id.clone(), catalog::parse_id(id)?.1)));
            self.record(before.map(|(id, taken_at)| LastBackup { id, taken_at, ..*last })).await?;
        }
        sweeper.want_full();
        dir.delete_backup(id).await?;
        info!("backup {id} was deleted");
        Ok(())
    }

    /// How long it is until the next scheduled backup, if there is a schedule.
    fn until_backup(&self, not_before: Instant) -> Option<Duration> {
        let interval = self.cx.settings().millis_limit(BACKUP_INTERVAL_MS).filter(|interval| !interval.is_zero())?;
        let age = self.cx.image().bucket().last_backup.as_ref().map(|last| self.cx.now().since(last.taken_at));
        Some(interval.saturating_sub(age.unwrap_or(interval)).max(not_before.saturating_duration_since(time::now())))
    }

    async fn expire_and_sweep(&self) -> Result<()> {
        let (mut sweeper, image) = (self.sweeper.lock().await, self.cx.image());
        // Nothing is stored before the claim, and the uploads report what keeps the cluster from one.
        if image.bucket().claim.is_none() {
            return Ok(());
        }
        let expiry = self.cx.settings().millis_limit(BACKUP_RETENTION_MS).zip(self.cx.expiry_time());
        if let Some(((retention, now), last)) = expiry.zip(image.bucket().last_backup.as_ref()) {
            let dir = self.cx.own_dir().await?;
            let ids = catalog::ids(&dir).await?;
            // Only a sound successor that is still there lets a backup go.
            let older =
                ids.iter().position(|id| *id == last.id && !last.is_damaged).map_or(&[][..], |place| &ids[..place]);
            for id in older.iter().filter(|id| !is_being_restored(&image, id)) {
                if catalog::parse_id(id).is_some_and(|(_, taken_at)| now.since(taken_at) > retention) {
                    sweeper.want_full();
                    dir.delete_backup(id).await?;
                    info!("backup {id} was deleted, because it has passed backup.retention.ms");
                }
            }
        }
        sweeper.sweep(&self.cx).await
    }

    async fn dir(&self, url: Option<&str>) -> Result<ClusterDir> {
        match url {
            Some(url) => catalog::find_dir(&self.cx.bucket_at(url)?).await,
            None => self.cx.own_dir().await,
        }
    }

    /// The ids of a directory's backups, with the cluster's last even if its object is lost.
    async fn ids(&self, dir: &ClusterDir) -> Result<Vec<String>> {
        let (mut ids, image) = (catalog::ids(dir).await?, self.cx.image());
        let is_own = image.bucket().claim.as_ref().is_some_and(|claim| claim.id == dir.claim);
        let lost = image.bucket().last_backup.as_ref().filter(|last| is_own && !ids.contains(&last.id));
        ids.extend(lost.map(|last| last.id.clone()));
        Ok(ids)
    }

    async fn record(&self, backup: Option<LastBackup>) -> Result<()> {
        let turn = self.cx.cluster().submit(TakeBucketTurn { horizon: 0 }).await?;
        self.cx.cluster().submit(RecordBackup { turn, backup }).await.map_err(Error::from)
    }
}

fn is_being_restored(image: &Image, backup: &str) -> bool {
    image.topics().any(|topic| topic.restoring_from.as_deref() == Some(backup))
}
