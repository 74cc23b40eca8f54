//! What the bucket holds of one cluster at one moment, read behind the nodes' backs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftsman_bucket::{ClusterDir, Purpose, SegmentName, Stores};
use raftsman_codec::structs;
use raftsman_ids::{PartitionId, Timestamp};
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{BackedUpPartition, Image};
use raftsman_peer::mirror::GroupOffsets;
use tokio::runtime::Handle;

use crate::bucket::Bucket;
use crate::client::Partition;

const SOUND: &str = "memory never fails";

pub(super) struct Contents {
    dir: ClusterDir,
    backups: BTreeMap<String, Backup>,
}

struct Backup {
    image: Image,
    taken_at: Timestamp,
    topic_defaults: Configs,
    partitions: Vec<BackedUpPartition>,
    groups: Vec<GroupOffsets>,
    uploaded_bytes: u64,
    commit_pause: Duration,
    builds_on: Option<String>,
}

structs! {
    Backup { image, taken_at, topic_defaults, partitions, groups, uploaded_bytes, commit_pause, builds_on };
}

impl Contents {
    pub(super) async fn read(bucket: &Bucket, url: &str) -> Self {
        let stores = Stores::only(Arc::new(bucket.snapshot()), Handle::current());
        let bucket = raftsman_bucket::Bucket::new(&stores, url.parse().expect("the nodes have taken it"));
        let dirs = <[_; 1]>::try_from(bucket.clusters().await.expect(SOUND));
        let [dir] = dirs.unwrap_or_else(|dirs| panic!("{url} has the directories of {} clusters", dirs.len()));
        let mut backups = BTreeMap::new();
        for id in dir.backups().await.expect(SOUND) {
            backups.insert(id.clone(), dir.backup(&id).await.expect(SOUND));
        }
        Self { dir, backups }
    }

    pub(super) fn ids(&self) -> BTreeSet<String> {
        self.backups.keys().cloned().collect()
    }

    /// The offsets that a backup says it has.
    pub(super) fn extents(&self, id: &str) -> BTreeMap<Partition, Range<i64>> {
        let Backup { image, partitions, .. } = &self.backups[id];
        let extent = |held: &BackedUpPartition| {
            let topic = image.topic(held.partition.topic).expect("a backup's image has its topics");
            (Partition::new(&topic.name, held.partition.index), held.start.0..held.end.0)
        };
        partitions.iter().map(extent).collect()
    }

    /// Checks that the objects are exactly those that the backups name, and the tiers in the newest backup's image.
    /// With `spares_near_misses`, what [`Self::is_near_miss`] may stay too.
    pub(super) async fn check_names(&self, spares_near_misses: bool) -> Result<(), String> {
        let newest = self.backups.values().map(|backup| &backup.image).max_by_key(|image| image.version());
        let tiers = newest.expect("the newest backup is always kept").partitions();
        let tiers = tiers.filter_map(|(_, id, it)| Some((id, Purpose::Tier, it.remote.as_ref()?.manifest?)));
        let kept = self.backups.values().flat_map(|backup| &backup.partitions);
        let kept = kept.filter_map(|held| Some((held.partition, Purpose::Backup, held.manifest?)));
        let (manifests, mut segments) = (BTreeSet::from_iter(tiers.chain(kept)), BTreeMap::new());
        for &(partition, purpose, id) in &manifests {
            let manifest = self.dir.partition(partition).manifest(purpose, id).await;
            let named = manifest.map_err(|error| format!("what is named is lost: {error}"))?.segments;
            segments.extend(named.iter().map(|segment| ((partition, segment.name()), segment.stored_bytes())));
        }
        for (partition, purpose) in
            self.partitions().await.into_iter().flat_map(|id| [(id, Purpose::Tier), (id, Purpose::Backup)])
        {
            let dir = self.dir.partition(partition);
            let listed = dir.list(purpose).await.expect(SOUND).manifests;
            if let Some(id) = listed.into_iter().find(|id| !manifests.contains(&(partition, purpose, *id))) {
                return Err(format!("nothing names the {purpose:?} manifest {id:?} of {partition:?}"));
            }
            for (name, size) in dir.segment_sizes(purpose).await.expect(SOUND) {
                match segments.remove(&(partition, name)) {
                    None if spares_near_misses && self.is_near_miss(partition, name) => {}
                    None => return Err(format!("nothing names {name:?} of {partition:?}")),
                    Some(named) if named != size => return Err(format!("{name:?} of {partition:?} is not whole")),
                    Some(_) => {}
                }
            }
        }
        segments.keys().next().map_or(Ok(()), |lost| Err(format!("what is named is lost: {lost:?}")))
    }

    /// Whether the sweep keeps a segment for a backup without reading its manifest: one of the tier's that has some of the
    /// backup's offsets, or one that was uploaded in the backup's turn.
    fn is_near_miss(&self, partition: PartitionId, segment: SegmentName) -> bool {
        self.backups.iter().any(|(id, backup)| {
            let held = backup.partitions.iter().find(|held| held.partition == partition);
            held.is_some_and(|held| match segment.purpose {
                Purpose::Tier => segment.base < held.end && held.start < segment.end,
                Purpose::Backup => id.ends_with(&format!("-{}", segment.id.version)),
            })
        })
    }

    async fn partitions(&self) -> Vec<PartitionId> {
        let mut partitions = Vec::new();
        for topic in self.dir.topics().await.expect(SOUND) {
            partitions.extend(self.dir.partitions(topic).await.expect(SOUND));
        }
        partitions
    }
}
