//! Deleting the objects that neither a partition's tier nor a kept backup names.
//!
//! No clock takes part. Each object is named for the image version at which its upload began. A sweep first has the
//! controller void all uploads that began before some version, and takes only objects from before that. So what it finds
//! unnamed can never be named again, however long it takes to delete it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use raftsman_bucket::{BucketError, ClusterDir, PartitionDir, Purpose, SegmentName};
use raftsman_decisions::TakeBucketTurn;
use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId, TopicId};
use raftsman_metadata::settings::REMOTE_STORAGE_ENABLE;
use raftsman_metadata::{BackedUpPartition, Image, ObjectId};

use crate::backup::catalog::{self, Backup};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::transfer::AT_ONCE;

/// How often every directory is looked at. In between, only those of the partitions that have changed are.
const FULL_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(crate) struct Sweeper {
    /// What each kept backup names. A backup never changes, so it is read once.
    backups: BTreeMap<String, KeptBackup>,
    /// The image when changes were last looked for.
    seen: Image,
    /// The deleted topics that had a directory then. What is left in one goes with a backup.
    deleted: BTreeSet<TopicId>,
    /// The directories that were left with objects that may yet have to go.
    unfinished: BTreeSet<(PartitionId, Purpose)>,
    last_full: Option<Instant>,
}

struct KeptBackup {
    turn: u64,
    builds_on: Option<String>,
    partitions: BTreeMap<PartitionId, BackedUpPartition>,
}

impl Sweeper {
    /// Has the next sweep look everywhere, since a backup has gone or failed.
    pub(crate) fn want_full(&mut self) {
        self.last_full = None;
    }

    pub(crate) async fn sweep(&mut self, cx: &Context) -> Result<()> {
        let is_full = self.last_full.is_none_or(|last| time::since(last) >= FULL_INTERVAL);
        let before = cx.image();
        if !is_full && self.unfinished.is_empty() && before.version() == self.seen.version() {
            return Ok(());
        }
        let dir = &cx.own_dir().await?;
        self.find_changes(dir, before, is_full).await?;
        if self.unfinished.is_empty() {
            return Ok(());
        }
        let image = &take_turn(cx).await?;
        self.read_backups(dir, image).await?;

        let this = &*self;
        let sweeps = this.unfinished.iter().map(async |&(id, purpose)| match purpose {
            Purpose::Tier if awaits_search(cx, image, id) => ((id, purpose), Ok(false)),
            _ => ((id, purpose), this.sweep_dir(&dir.partition(id), image, id, purpose).await),
        });
        let outcomes: Vec<_> = stream::iter(Vec::from_iter(sweeps)).buffer_unordered(AT_ONCE).collect().await;
        self.unfinished = outcomes.iter().filter(|(_, is_done)| *is_done != Ok(true)).map(|(dir, _)| *dir).collect();
        Ok(outcomes.into_iter().try_for_each(|(_, outcome)| outcome.map(drop))?)
    }

    /// Adds the directories that may have gained unnamed objects. A manifest, or a whole topic, may have come and gone since
    /// the last look, so this goes by the topics in the bucket.
    async fn find_changes(&mut self, dir: &ClusterDir, image: Image, is_full: bool) -> Result<()> {
        let (mut deleted, mut unknown) = (BTreeSet::new(), Vec::new());
        for id in dir.topics().await? {
            let topic = image.topic(id);
            deleted.extend(topic.is_none().then_some(id));
            if is_full || (topic.is_none() && !self.deleted.contains(&id)) {
                unknown.push(dir.partitions(id));
            }
            let partitions = topic.into_iter().flat_map(|topic| topic.partitions());
            let changed =
                partitions.filter(|(id, now)| self.seen.partition(*id).is_none_or(|then| !Arc::ptr_eq(then, now)));
            self.unfinished.extend(changed.map(|(id, _)| (id, Purpose::Tier)));
        }
        let partitions: Vec<_> = stream::iter(unknown).buffer_unordered(AT_ONCE).try_concat().await?;
        self.unfinished.extend(partitions.into_iter().flat_map(|id| [(id, Purpose::Tier), (id, Purpose::Backup)]));
        (self.seen, self.deleted) = (image, deleted);
        self.last_full = if is_full { Some(time::now()) } else { self.last_full };
        Ok(())
    }

    /// Learns what the kept backups name. One that cannot be read might name anything, so then nothing is swept.
    async fn read_backups(&mut self, dir: &ClusterDir, image: &Image) -> Result<()> {
        let last = image.bucket().last_backup.as_ref().map(|last| last.id.clone());
        let kept = BTreeSet::from_iter(catalog::ids(dir).await?.into_iter().chain(last));
        self.backups.retain(|id, _| kept.contains(id));
        for id in Vec::from_iter(kept.into_iter().filter(|id| !self.backups.contains_key(id))) {
            let backup = Backup::read(dir, &id).await.map_err(|error| match error.is_loss() {
                true => Error::invalid(format!("{error}; put it back, or run `raftsman backup delete {id}`")),
                false => error.into(),
            })?;
            let (turn, _) = catalog::parse_id(&id).unwrap_or_default();
            let partitions = backup.partitions.into_iter().map(|one| (one.partition, one)).collect();
            self.backups.insert(id, KeptBackup { turn, builds_on: backup.builds_on, partitions });
        }
        Ok(())
    }

    /// Sweeps one directory, and returns whether it left only what is named.
    async fn sweep_dir(
        &self,
        dir: &PartitionDir,
        image: &Image,
        id: PartitionId,
        purpose: Purpose,
    ) -> Result<bool, BucketError> {
        let (listed, horizon) = (dir.list(purpose).await?, image.bucket().horizon);
        let (mut manifests, mut segments) =
            (BTreeSet::from_iter(listed.manifests), BTreeSet::from_iter(listed.segments));
        let remote = image.partition(id).and_then(|partition| partition.remote.as_deref());
        if let Some(tier) = remote.and_then(|remote| remote.manifest).filter(|_| purpose == Purpose::Tier) {
            manifests.remove(&tier);
            strike_named(&mut segments, dir, Purpose::Tier, tier).await?;
        }

        // A week of backups has too many manifests to read, so a segment that a backup very likely names is kept unread.
        // If that is wrong, it goes when that backup does.
        let kept = || self.backups.values().filter_map(|backup| Some((backup, backup.partitions.get(&id)?)));
        let overlaps =
            |segment: &SegmentName, held: &BackedUpPartition| segment.base < held.end && held.start < segment.end;
        let tier_start = remote.map_or(Offset(i64::MAX), |remote| remote.start);
        let turns = BTreeSet::from_iter(kept().map(|(backup, _)| backup.turn));
        segments.retain(|segment| match purpose {
            Purpose::Tier => segment.end > tier_start || !kept().any(|(_, held)| overlaps(segment, held)),
            Purpose::Backup => !turns.contains(&segment.id.version),
        });
        for (backup, held) in kept() {
            let Some(manifest) = held.manifest else { continue };
            manifests.remove(&manifest);
            // Of the backups' own segments, it can name no older one than the backup that it builds on does.
            let adds_none =
                purpose == Purpose::Backup && backup.builds_on.as_ref().is_none_or(|id| self.backups.contains_key(id));
            if !adds_none && segments.iter().any(|segment| overlaps(segment, held)) {
                strike_named(&mut segments, dir, Purpose::Backup, manifest).await?;
            }
        }

        let (manifests, young_manifests): (Vec<_>, Vec<_>) = manifests.into_iter().partition(|id| id.version < horizon);
        let (segments, young_segments): (Vec<_>, Vec<_>) = segments.into_iter().partition(|it| it.id.version < horizon);
        if !manifests.is_empty() {
            dir.delete_manifests(purpose, &manifests).await?;
        }
        let deletions = Vec::from_iter(segments.into_iter().map(|segment| dir.delete_segment(segment)));
        stream::iter(deletions).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(young_manifests.is_empty() && young_segments.is_empty())
    }
}

async fn strike_named(
    segments: &mut BTreeSet<SegmentName>,
    dir: &PartitionDir,
    purpose: Purpose,
    manifest: ObjectId,
) -> Result<(), BucketError> {
    dir.manifest(purpose, manifest).await?.segments.iter().for_each(|named| _ = segments.remove(&named.name()));
    Ok(())
}

/// Whether a tiered partition's leader has yet to look for the segments that a `cluster recover` made the image forget.
fn awaits_search(cx: &Context, image: &Image, id: PartitionId) -> bool {
    image.topic(id.topic).zip(image.partition(id)).is_some_and(|(topic, partition)| {
        let uses_bucket = partition.remote.is_some() || cx.settings().topic(&topic.configs).flag(REMOTE_STORAGE_ENABLE);
        uses_bucket && image.bucket().may_have_missed_uploads(partition.remote.as_deref())
    })
}

/// Voids the uploads that no broker still runs, and returns an image in which no backup has begun since.
async fn take_turn(cx: &Context) -> Result<Image> {
    let before = cx.image();
    let reports = cx.peers().report_bucket(&before).await.into_values().flatten();
    let horizon = reports.map(|report| report.oldest_upload).fold(before.version(), u64::min);
    let turn = cx.cluster().submit(TakeBucketTurn { horizon }).await?;
    Some(cx.image()).filter(|image| image.bucket().turn == turn).ok_or(Error::Overtaken("another broker sweeps".into()))
}
