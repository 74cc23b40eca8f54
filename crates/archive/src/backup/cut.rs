//! One broker's part of a backup's cut.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use raftsman_broker::{BackupPin, CommitHold, Isolation};
use raftsman_bucket::BucketError;
use raftsman_host::time;
use raftsman_peer::archive::{HoldCommits, LeaderEpochs, NoteEnds, UploadCut, UploadedCut};
use tokio::time::sleep;

use super::partition::{PartitionCut, upload};
use crate::context::Context;
use crate::error::{Error, Result};

/// How long a cut waits for the call to upload it, in case its coordinator has died.
const CUT_LIFETIME: Duration = Duration::from_secs(20);
const PARTITIONS_AT_ONCE: usize = 16;

/// The cut that is being made on this broker, if any.
#[derive(Default)]
pub(crate) struct Cuts(Mutex<Option<BrokerCut>>);

struct BrokerCut {
    id: u64,
    hold: Option<CommitHold>,
    /// The pins of all replicas, from before the groups' offsets are read until the ends are noted.
    pins: Vec<BackupPin>,
    partitions: Vec<PartitionCut>,
}

impl Cuts {
    pub(crate) async fn hold(
        self: &Arc<Self>,
        cx: &Context,
        HoldCommits { cut: id, limit }: HoldCommits,
    ) -> Result<LeaderEpochs> {
        let pins = cx.cluster().view().replicas().map(|replica| replica.pin_for_backup()).collect();
        let held = cx.broker.transactions.hold_commits(time::now() + limit).await;
        let (hold, shards) =
            held.map_err(|error| Error::Overtaken(format!("earlier commits are still under way: {error}")))?;
        let earlier = self.0.lock().replace(BrokerCut { id, hold: Some(hold), pins, partitions: Vec::new() });
        drop(earlier);
        let this = self.clone();
        cx.broker.spawn(async move {
            sleep(CUT_LIFETIME).await;
            this.take(id);
        });
        Ok(shards)
    }

    pub(crate) async fn note_ends(
        &self,
        cx: &Context,
        NoteEnds { cut: id, image_version }: NoteEnds,
    ) -> Result<LeaderEpochs> {
        let view = cx.cluster().view_since(image_version).await;
        let mut topics = Vec::from_iter(view.topics().filter(|local| !local.topic.is_internal()));
        // Compaction waits for the upload, so those topics go first.
        topics.sort_by_key(|local| (!local.settings.log.compact, local.topic.id));
        let noted = topics.into_iter().flat_map(|local| local.replicas.iter().flatten()).filter_map(|replica| {
            let (pin, end) = (replica.pin_for_backup(), replica.latest(None, Isolation::ReadUncommitted).ok()?);
            Some(PartitionCut { replica: replica.clone(), epoch: end.epoch, end: end.offset, pin })
        });
        let noted = Vec::from_iter(noted);
        let epochs = noted.iter().map(|cut| (cut.replica.id, cut.epoch)).collect();
        let mut current = self.0.lock();
        let cut = current.as_mut().filter(|cut| cut.id == id && cut.hold.is_some()).ok_or_else(lapsed)?;
        (cut.partitions, cut.pins) = (noted, Vec::new());
        Ok(epochs)
    }

    /// Lets commits be decided again, and returns whether none has been since the hold began.
    pub(crate) fn release(&self, id: u64) -> bool {
        let mut current = self.0.lock();
        let Some(cut) = current.as_mut().filter(|cut| cut.id == id) else { return false };
        cut.pins.clear();
        cut.hold.take().is_some_and(|hold| hold.is_in_force())
    }

    pub(crate) async fn upload(
        &self,
        cx: &Context,
        UploadCut { cut: id, turn, earlier, reads_tier_back }: UploadCut,
    ) -> Result<UploadedCut> {
        let (cut, dir) = (self.take(id).ok_or_else(lapsed)?, cx.own_dir().await?);
        let earlier = BTreeMap::from_iter(earlier.into_iter().map(|earlier| (earlier.partition, earlier)));
        let uploads = cut.partitions.into_iter().map(async |cut| {
            let id = cut.replica.id;
            let outcome = upload(cx, &dir, turn, &cut, earlier.get(&id), reads_tier_back).await;
            (id, outcome, cut.pin.is_broken())
        });
        let mut uploads = stream::iter(Vec::from_iter(uploads)).buffer_unordered(PARTITIONS_AT_ONCE);
        let mut all = UploadedCut::default();
        while let Some((id, outcome, lost_records)) = uploads.next().await {
            match outcome {
                Ok((partition, bytes)) => {
                    all.partitions.push(partition);
                    all.uploaded_bytes += bytes;
                    all.failed.extend(lost_records.then(|| (id, "records were deleted during the upload".to_owned())));
                }
                Err(error) => {
                    all.failed.push((id, error.to_string()));
                    // Each of the others would wait out its own deadline, with its records pinned.
                    if matches!(error, Error::Bucket(BucketError::Unavailable { .. })) {
                        break;
                    }
                }
            }
        }
        // An upload that is no longer polled may hold the lock that the check below needs.
        drop(uploads);
        // The path may have come to lead elsewhere during the upload.
        cx.own_dir().await.map(|_| all)
    }

    fn take(&self, id: u64) -> Option<BrokerCut> {
        self.0.lock().take_if(|cut| cut.id == id)
    }
}

fn lapsed() -> Error {
    Error::Overtaken("the cut took too long".into())
}
