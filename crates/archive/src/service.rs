//! The bucket's tasks on one broker, and the calls that it answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use raftsman_broker::Broker;
use raftsman_bucket::Stores;
use raftsman_ids::LeaderEpoch;
use raftsman_peer::archive::*;
use raftsman_peer::{Failure, Handler};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::backup::Cuts;
use crate::context::Context;
use crate::coordinator::Coordinator;
use crate::restore;
use crate::tier::{self, UploadLag};

const HANDOVER_WAIT: Duration = Duration::from_secs(5);

pub struct Archive {
    cx: Arc<Context>,
    coordinator: Arc<Coordinator>,
    cuts: Arc<Cuts>,
    lag: Arc<UploadLag>,
    /// Held while this broker drives a restore.
    restoring: Mutex<()>,
}

impl Archive {
    /// Runs the tasks on the current runtime, until the broker stops. A broker with no bucket can still restore from one.
    pub fn start(broker: Arc<Broker>, stores: Stores) {
        let cx = Arc::new(Context::new(broker.clone(), stores));
        let (coordinator, lag) = (Arc::new(Coordinator::new(cx.clone())), Arc::<UploadLag>::default());
        broker.spawn(tier::apply_retention_periodically(cx.clone(), lag.clone()));
        if broker.remote_storage().is_some() {
            broker.spawn(tier::upload_periodically(cx.clone()));
            broker.spawn(coordinator.clone().run());
        }
        let archive = Self { cx, coordinator, cuts: Arc::default(), lag, restoring: Mutex::default() };
        Arc::new(archive).provide(broker.cluster.controller.peers());
    }
}

impl Handler<ReportBucket> for Archive {
    async fn handle(self: Arc<Self>, _: ReportBucket) -> Result<BucketReport, Failure> {
        let (cx, storage) = (&self.cx, self.cx.broker.remote_storage());
        let ((upload_lag_bytes, upload_lag), meters) = (self.lag.measure(&tier::led_partitions(cx)), &cx.stores.meters);
        Ok(BucketReport {
            url: storage.map(|storage| storage.bucket.url().to_string()),
            problems: cx.problems().into_iter().chain(storage.and_then(|storage| storage.recent_loss())).collect(),
            upload_lag_bytes,
            upload_lag,
            uploaded_bytes: meters.uploaded_bytes.load(Relaxed),
            downloaded_bytes: meters.downloaded_bytes.load(Relaxed),
            failed_requests: meters.failed_requests.load(Relaxed),
            oldest_upload: cx.oldest_upload(),
        })
    }
}

impl Handler<CheckClaim> for Archive {
    async fn handle(self: Arc<Self>, _: CheckClaim) -> Result<(), Failure> {
        Ok(self.cx.own_dir().await.map(drop)?)
    }
}

impl Handler<CreateBackup> for Archive {
    async fn handle(self: Arc<Self>, CreateBackup(author): CreateBackup) -> Result<BackupSummary, Failure> {
        Ok(self.coordinator.create(author).await?)
    }
}

impl Handler<ListBackups> for Archive {
    async fn handle(self: Arc<Self>, ListBackups(url): ListBackups) -> Result<Vec<BackupSummary>, Failure> {
        Ok(self.coordinator.list(url.as_deref()).await?)
    }
}

impl Handler<VerifyBackup> for Archive {
    async fn handle(self: Arc<Self>, request: VerifyBackup) -> Result<BackupCheck, Failure> {
        Ok(self.coordinator.verify(request).await?)
    }
}

impl Handler<DeleteBackup> for Archive {
    async fn handle(self: Arc<Self>, DeleteBackup(id): DeleteBackup) -> Result<(), Failure> {
        Ok(self.coordinator.delete(&id).await?)
    }
}

impl Handler<RestoreBackup> for Archive {
    async fn handle(self: Arc<Self>, request: RestoreBackup) -> Result<Restored, Failure> {
        // The restore that this one resumes may be a moment from noticing that its caller has gone.
        let turn = timeout(HANDOVER_WAIT, self.restoring.lock()).await;
        let _turn = turn.map_err(|_| Failure::InUse("another restore is under way; wait for it to end".into()))?;
        Ok(restore::restore(&self.cx, request).await?)
    }
}

impl Handler<RestorePartition> for Archive {
    async fn handle(self: Arc<Self>, request: RestorePartition) -> Result<LeaderEpoch, Failure> {
        Ok(restore::fill(&self.cx, request).await?)
    }
}

impl Handler<HoldCommits> for Archive {
    async fn handle(self: Arc<Self>, request: HoldCommits) -> Result<LeaderEpochs, Failure> {
        Ok(self.cuts.hold(&self.cx, request).await?)
    }
}

impl Handler<ReadGroupOffsets> for Archive {
    async fn handle(self: Arc<Self>, _: ReadGroupOffsets) -> Result<OffsetsAtCut, Failure> {
        let offsets = self.cx.broker.groups.all_offsets().await;
        offsets.map_err(|error| Failure::Unavailable(format!("the groups' offsets cannot be read: {error}")))
    }
}

impl Handler<NoteEnds> for Archive {
    async fn handle(self: Arc<Self>, request: NoteEnds) -> Result<LeaderEpochs, Failure> {
        Ok(self.cuts.note_ends(&self.cx, request).await?)
    }
}

impl Handler<ReleaseCommits> for Archive {
    async fn handle(self: Arc<Self>, ReleaseCommits(cut): ReleaseCommits) -> Result<bool, Failure> {
        Ok(self.cuts.release(cut))
    }
}

impl Handler<UploadCut> for Archive {
    async fn handle(self: Arc<Self>, request: UploadCut) -> Result<UploadedCut, Failure> {
        Ok(self.cuts.upload(&self.cx, request).await?)
    }
}
