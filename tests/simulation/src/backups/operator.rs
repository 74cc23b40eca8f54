//! Asking a cluster for backups, and checking which it keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;
use raftsman_rpc::admin::backup_service_client::BackupServiceClient;
use raftsman_rpc::admin::{CreateBackupRequest, DeleteBackupRequest, ListBackupsRequest, VerifyBackupRequest};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tracing::info;

use super::contents::Contents;
use crate::bucket::BUCKET_URL;
use crate::chance::{pause, percent, pick};
use crate::client::admin::channel;
use crate::cluster::Cluster;
use crate::progress::{RECOVERY_TIME, within};
use crate::trace::tally;
use crate::workloads::Context;
use crate::workloads::restored::Backup;

/// Longer than a request to the bucket may hang.
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
/// How far a clock that counts as right may be ahead, and the second to which a backup's id rounds its time.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(3);

pub(super) struct Operator {
    cluster: Arc<Cluster>,
    /// The backups that were reported done and were not asked to be deleted, from the request to the answer.
    done: Mutex<BTreeMap<String, Range<Duration>>>,
}

impl Operator {
    pub(super) fn new(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: cluster.clone(), done: Mutex::default() }
    }

    pub(super) fn url(&self) -> String {
        format!("{BUCKET_URL}{}", self.cluster.plan.bucket_prefix().expect("the cluster has a bucket"))
    }

    /// Asks for backups, and now and then deletes one, for as long as `trouble` takes.
    pub(super) async fn back_up_during(&self, clients: &Context, trouble: impl Future<Output = ()>) {
        let over = CancellationToken::new();
        let asking = async {
            while over.run_until_cancelled(pause(0..=5000)).await.is_some() {
                clients.hurry(Duration::from_millis(1600));
                pause(800..=1200).await;
                let Ok(id) = self.create().await else { continue };
                tally("backups taken among faults");
                if percent(15) {
                    _ = self.verify(&id).await;
                }
                if percent(10) {
                    let doomed = pick(&Vec::from_iter(self.done.lock().keys().cloned()));
                    _ = self.delete(&doomed).await;
                }
            }
        };
        tokio::join!(asking, async {
            trouble.await;
            over.cancel();
        });
    }

    /// Takes a few backups while transactions follow each other closely.
    pub(super) async fn back_up_among_commits(&self, clients: &Context) {
        for wait in [1200, 100, 100] {
            clients.hurry(Duration::from_secs(3));
            pause(wait..=wait + 200).await;
            self.back_up().await;
        }
    }

    /// Takes a backup on a cluster that is sound again.
    async fn back_up(&self) -> String {
        let began = elapsed();
        loop {
            match self.create().await {
                Ok(id) => return id,
                Err(failure) => assert!(elapsed() - began < RECOVERY_TIME, "no backup can be taken: {failure}"),
            }
            pause(200..=1000).await;
        }
    }

    /// The schedule has outlived the faults.
    pub(super) async fn check_schedule(&self) {
        if self.cluster.plan.duration("backup.interval.ms").is_some() {
            let before = self.contents().await.ids();
            let has_more = || async {
                let is_same = self.contents().await.ids().is_subset(&before);
                if is_same { Err("none is taken".to_owned()) } else { Ok(()) }
            };
            within(RECOVERY_TIME, "a scheduled backup", has_more).await;
            tally("schedules checked");
        }
    }

    /// Once no one writes, the bucket comes to hold what the tiers and the kept backups name, and nothing else. A segment
    /// that an older backup nearly names goes only with that backup, so `deletes_older` makes the check exact.
    pub(super) async fn check_sweep(&self, deletes_older: bool) {
        let interval = self.cluster.plan.duration("remote.log.manager.task.interval.ms").expect("it has a bucket");
        let began = elapsed();
        loop {
            self.cluster.bucket.settle().await;
            // A backup shows what the image names. After a deletion the sweep looks everywhere, as it does each hour.
            let (doomed, last) = (self.back_up().await, self.back_up().await);
            self.done.lock().remove(&last);
            let listed = self.contents().await.ids();
            for id in listed.iter().filter(|id| **id == doomed || deletes_older && **id != last) {
                _ = self.delete(id).await;
            }
            sleep(2 * interval + Duration::from_secs(1)).await;
            let Err(fault) = self.contents().await.check_names(!deletes_older).await else {
                return tally("sweeps checked");
            };
            info!("the sweep is not done: {fault}");
            assert!(elapsed() - began < RECOVERY_TIME, "the bucket is quiet, and {fault}");
        }
    }

    /// Each backup that was reported done is kept until it expires, and each that is listed is sound.
    pub(super) async fn check_backups(&self) {
        let list = || async { long_answer(service(&self.cluster).list_backups(ListBackupsRequest::default())).await };
        let listed = within(RECOVERY_TIME, "the list of backups", list).await.backups;
        let listed = BTreeSet::from_iter(listed.into_iter().map(|backup| backup.id));
        let retention = self.cluster.plan.duration("backup.retention.ms");
        for (id, taken) in self.done.lock().iter().filter(|(id, _)| !listed.contains(*id)) {
            let has_expired = retention.is_some_and(|limit| taken.start + limit <= elapsed() + CLOCK_TOLERANCE);
            assert!(has_expired, "backup {id} was taken at {taken:.1?}, and is gone");
            tally("backups that expired");
        }
        for id in &listed {
            within(RECOVERY_TIME, &format!("backup {id} to be verified"), || self.verify(id)).await;
        }
    }

    /// The backups in the bucket that have all of the plan's topics.
    pub(super) async fn restorable(&self) -> Vec<Backup> {
        let (contents, topics) = (self.contents().await, &self.cluster.plan.topics);
        let backups = contents.ids().into_iter().map(|id| {
            let taken = self.done.lock().get(&id).cloned().unwrap_or(Duration::ZERO..Duration::MAX);
            Backup { extents: contents.extents(&id), id, taken }
        });
        let has_all = |backup: &Backup| {
            let has_all = topics.iter().all(|topic| backup.extents.keys().any(|held| held.topic == topic.name));
            assert!(has_all || backup.taken.start.is_zero(), "backup {} lacks a topic", backup.id);
            has_all
        };
        backups.filter(has_all).collect()
    }

    async fn create(&self) -> Result<String, String> {
        info!("a backup is asked for");
        let (asked, outcome) =
            (elapsed(), long_answer(service(&self.cluster).create_backup(CreateBackupRequest {})).await);
        let outcome = outcome.map(|created| created.backup.expect("the answer names it").id);
        info!("the backup ends: {outcome:?}");
        outcome.inspect(|id| _ = self.done.lock().insert(id.clone(), asked..elapsed()))
    }

    async fn delete(&self, id: &str) -> Result<(), String> {
        self.done.lock().remove(id);
        long_answer(service(&self.cluster).delete_backup(DeleteBackupRequest { id: id.to_owned() })).await.map(drop)
    }

    /// Panics if the backup is damaged, unless it has expired meanwhile.
    async fn verify(&self, id: &str) -> Result<(), String> {
        let request = VerifyBackupRequest { id: id.to_owned(), ..Default::default() };
        let outcome = long_answer(service(&self.cluster).verify_backup(request)).await;
        if self.contents().await.ids().contains(id) {
            let faults = outcome?.faults;
            assert!(faults.is_empty(), "backup {id} is damaged: {faults:?}");
            tally("backups verified");
        }
        Ok(())
    }

    async fn contents(&self) -> Contents {
        Contents::read(&self.cluster.bucket, &self.url()).await
    }
}

pub(super) fn service(cluster: &Cluster) -> BackupServiceClient<Channel> {
    BackupServiceClient::new(channel(cluster, pick(&cluster.nodes()).id))
}

/// The answer to a call that waits for the bucket, or why there is none.
pub(super) async fn long_answer<T>(call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> Result<T, String> {
    let outcome = timeout(CALL_TIMEOUT, call).await.map_err(|_| "no answer".to_owned())?;
    outcome.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned())
}
