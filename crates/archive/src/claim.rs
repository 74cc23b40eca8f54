//! Making sure that the bucket at this broker's URL is the cluster's own, before anything is written there.
//!
//! That refuses a second cluster at the same prefix. It also refuses a `file://` path that the brokers do not share, or
//! that is not mounted, where uploaded records would be lost at the next failover.

use std::collections::BTreeSet;

use raftsman_bucket::{Bucket, BucketOwner, ClusterDir, Purpose};
use raftsman_decisions::ClaimBucket;
use raftsman_host::random;
use raftsman_ids::{ClaimId, PartitionId};
use raftsman_metadata::{BucketClaim, Image};
use raftsman_peer::archive::CheckClaim;
use tracing::info;

use crate::context::Context;
use crate::error::{Error, Result};

/// How many of the newest manifests must be there, in a directory that has moved or has lost its `owner`.
const OBJECTS_SOUGHT: usize = 8;

impl Context {
    /// The cluster's directory, once its `owner` has been read there. The coordinator claims one if there is none.
    pub(crate) async fn own_dir(&self) -> Result<ClusterDir> {
        let bucket = &self.storage()?.bucket;
        if let Some(dir) = find(bucket, &self.image()).await? {
            return Ok(dir);
        }
        let _claiming = self.claiming.lock().await;
        let image = self.cluster().controller.fresh_image().await?;
        match find(bucket, &image).await? {
            Some(dir) => Ok(dir),
            None if self.is_coordinator(&image) => self.claim(bucket, &image).await,
            None if written_claim(&image).is_none() => Err(Error::Overtaken("the bucket has yet to be claimed".into())),
            None => Err(Error::unavailable(not_ours(bucket))),
        }
    }

    /// Checks that whichever replica leads a partition next can read what this broker has uploaded. Only a directory needs
    /// that, since the same path on each machine may well be another.
    pub(crate) async fn check_shared(&self, partition: PartitionId) -> Result<()> {
        let (image, is_directory) = (self.image(), self.storage()?.bucket.url().s3_bucket.is_none());
        let isr = image.partition(partition).filter(|_| is_directory).map_or(&[][..], |partition| &partition.isr);
        for sharer in Vec::from_iter(isr.iter().filter_map(|node| Some((*node, image.active_epoch(*node)?)))) {
            if !self.sharers.lock().contains(&sharer) {
                // That broker reports the fault itself.
                let checked = self.peers().call(sharer.0, CheckClaim).await;
                checked.map_err(|failure| Error::Overtaken(failure.to_string()))?;
                self.sharers.lock().insert(sharer);
            }
        }
        Ok(())
    }

    async fn claim(&self, bucket: &Bucket, image: &Image) -> Result<ClusterDir> {
        let (earlier, url) = (image.bucket().claim.as_ref(), bucket.url().to_string());
        let is_first = written_claim(image).is_none();
        refuse_others(bucket, earlier.map(|claim| claim.id), is_first).await?;
        if let Some(earlier) = earlier
            && !may_claim(&bucket.cluster(earlier.id), image, earlier.url == url).await?
        {
            return Err(Error::unavailable(not_ours(bucket)));
        }
        let submit = |id, nonce| self.cluster().submit(ClaimBucket(BucketClaim { id, url: url.clone(), nonce }));
        // The id is decided first, so that no directory is ever left which the cluster would take for another's.
        if earlier.is_none() {
            submit(ClaimId::random(), 0).await?;
        }
        let claim = self.image().bucket().claim.as_ref().map(|claim| claim.id);
        let dir = bucket.cluster(claim.ok_or_else(|| Error::Overtaken("the claim was not recorded".into()))?);
        let nonce = random::u64().max(1);
        dir.put_owner(&BucketOwner { cluster_id: self.cluster().cluster_id.clone(), nonce }).await?;
        // Another cluster may have found the prefix empty at the same moment.
        refuse_others(bucket, Some(dir.claim), is_first).await?;
        submit(dir.claim, nonce).await?;
        info!("the cluster keeps its objects in {url}, under cluster-{}", dir.claim);
        Ok(dir)
    }
}

/// Fails if the prefix has another cluster's directory, unless this cluster is established there too.
async fn refuse_others(bucket: &Bucket, own: Option<ClaimId>, is_first_claim: bool) -> Result<()> {
    let (ours, others): (Vec<_>, Vec<_>) = bucket.clusters().await?.into_iter().partition(|dir| Some(dir.claim) == own);
    let Some(other) = others.first().filter(|_| is_first_claim || ours.is_empty()) else { return Ok(()) };
    if let Some(withdrawn) = ours.first() {
        withdrawn.delete_owner().await?;
    }
    let owner = other.owner().await.map_or(String::new(), |owner| format!(", {}", owner.cluster_id));
    let advice = "give this cluster a prefix of its own in remote.storage.url";
    Err(Error::invalid(format!("{} belongs to another cluster{owner}; {advice}", bucket.url())))
}

pub(crate) fn written_claim(image: &Image) -> Option<&BucketClaim> {
    image.bucket().claim.as_ref().filter(|claim| claim.nonce != 0)
}

async fn find(bucket: &Bucket, image: &Image) -> Result<Option<ClusterDir>> {
    // A copy of the directory has the same `owner`, and brokers must not upload to both.
    let Some(claim) = written_claim(image).filter(|claim| claim.url == bucket.url().to_string()) else {
        return Ok(None);
    };
    let dir = bucket.cluster(claim.id);
    match dir.owner().await {
        Err(error) if error.is_loss() => Ok(None),
        owner => Ok((owner?.nonce == claim.nonce).then_some(dir)),
    }
}

/// Whether a directory without the right `owner` may become the cluster's: it has objects that the image names, or else
/// nothing would be lost. Backups alone do not keep a cluster from moving to a new URL.
async fn may_claim(dir: &ClusterDir, image: &Image, is_same_url: bool) -> Result<bool> {
    let tiered = image.partitions().filter_map(|(_, id, partition)| Some((partition.remote.as_ref()?.manifest?, id)));
    let tiered = BTreeSet::from_iter(tiered);
    for (manifest, partition) in tiered.iter().rev().take(OBJECTS_SOUGHT) {
        if !dir.partition(*partition).list(Purpose::Tier).await?.manifests.contains(manifest) {
            return Ok(false);
        }
    }
    match image.bucket().last_backup.as_ref().filter(|_| is_same_url && tiered.is_empty()) {
        Some(backup) => Ok(dir.backups().await?.contains(&backup.id)),
        None => Ok(true),
    }
}

fn not_ours(bucket: &Bucket) -> String {
    format!(
        "{} does not have this cluster's objects; every broker must have the same URL, and a file:// path must be \
         shared and mounted",
        bucket.url()
    )
}
