//! Where each object lies. No name is written twice, but for `owner`.
//!
//! ```text
//! cluster-<claim>/owner
//! cluster-<claim>/backups/<backup>
//! cluster-<claim>/topics/<topic id>/<partition>/<tier or backup>/<object id>.manifest
//! cluster-<claim>/topics/<topic id>/<partition>/<tier or backup>/<base>-<end>-<object id>/index
//! cluster-<claim>/topics/<topic id>/<partition>/<tier or backup>/<base>-<end>-<object id>/<base>.log
//! ```

use std::collections::BTreeMap;

use bytes::Bytes;
use object_store::path::Path;
use raftsman_codec::{Proto, pb, structs};
use raftsman_ids::{ClaimId, Offset, PartitionId, TopicId};
use raftsman_metadata::ObjectId;

use crate::client::Bucket;
use crate::envelope::seal;
use crate::error::{BucketError, Result};
use crate::manifest::Manifest;
use crate::segment::{Block, Purpose, RemoteSegment, SegmentIndex};

/// All of one cluster's objects. A cluster never writes outside its own directory, so it cannot harm another's.
#[derive(Clone)]
pub struct ClusterDir {
    pub bucket: Bucket,
    pub claim: ClaimId,
}

/// The object by which a broker knows that it has reached its cluster's directory.
#[derive(Debug, PartialEq, Eq)]
pub struct BucketOwner {
    pub cluster_id: String,
    pub nonce: u64,
}

#[derive(Clone)]
pub struct PartitionDir {
    bucket: Bucket,
    path: Path,
}

/// What a segment's directory is named for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub purpose: Purpose,
    pub base: Offset,
    pub end: Offset,
    pub id: ObjectId,
}

/// What a partition's directory holds for one purpose, whether or not anything names it.
pub struct PartitionListing {
    pub manifests: Vec<ObjectId>,
    pub segments: Vec<SegmentName>,
}

impl Bucket {
    /// The clusters that have a directory under the prefix.
    pub async fn clusters(&self) -> Result<Vec<ClusterDir>> {
        let claims =
            self.dirs_in(self.url().prefix.clone(), |name| name.strip_prefix("cluster-")?.parse().ok()).await?;
        Ok(claims.into_iter().map(|claim| self.cluster(claim)).collect())
    }

    pub fn cluster(&self, claim: ClaimId) -> ClusterDir {
        ClusterDir { bucket: self.clone(), claim }
    }

    async fn dirs_in<T>(&self, dir: Path, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        Ok(self.list(dir).await?.common_prefixes.iter().filter_map(|dir| parse(dir.filename()?)).collect())
    }
}

impl ClusterDir {
    pub async fn owner(&self) -> Result<BucketOwner> {
        self.bucket.get_message::<pb::BucketOwner, _>(&self.path().join("owner")).await
    }

    pub async fn put_owner(&self, owner: &BucketOwner) -> Result<()> {
        self.bucket.put(self.path().join("owner"), seal::<pb::BucketOwner>(&owner.to_proto())).await
    }

    pub async fn delete_owner(&self) -> Result<()> {
        self.bucket.delete(vec![self.path().join("owner")]).await
    }

    pub async fn backups(&self) -> Result<Vec<String>> {
        let objects = self.bucket.list(self.path().join("backups")).await?.objects;
        Ok(objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)).collect())
    }

    pub async fn backup<T: Proto<pb::Backup>>(&self, id: &str) -> Result<T> {
        self.bucket.get_message(&self.backup_path(id)).await
    }

    pub async fn put_backup(&self, id: &str, backup: &pb::Backup) -> Result<()> {
        self.bucket.put(self.backup_path(id), seal(backup)).await
    }

    pub async fn delete_backup(&self, id: &str) -> Result<()> {
        self.bucket.delete(vec![self.backup_path(id)]).await
    }

    pub async fn topics(&self) -> Result<Vec<TopicId>> {
        self.bucket.dirs_in(self.path().join("topics"), |name| name.parse().ok()).await
    }

    pub async fn partitions(&self, topic: TopicId) -> Result<Vec<PartitionId>> {
        self.bucket.dirs_in(self.topic_path(topic), |name| Some(PartitionId { topic, index: name.parse().ok()? })).await
    }

    pub fn partition(&self, id: PartitionId) -> PartitionDir {
        PartitionDir { bucket: self.bucket.clone(), path: self.topic_path(id.topic).join(id.index.to_string()) }
    }

    fn path(&self) -> Path {
        self.bucket.url().prefix.clone().join(format!("cluster-{}", self.claim))
    }

    fn backup_path(&self, id: &str) -> Path {
        self.path().join("backups").join(id)
    }

    fn topic_path(&self, topic: TopicId) -> Path {
        self.path().join("topics").join(topic.to_string())
    }
}

impl PartitionDir {
    pub async fn manifest(&self, purpose: Purpose, id: ObjectId) -> Result<Manifest> {
        self.bucket.get_message::<pb::Manifest, _>(&self.manifest_path(purpose, id)).await
    }

    pub async fn put_manifest(&self, purpose: Purpose, id: ObjectId, manifest: &Manifest) -> Result<()> {
        self.bucket.put(self.manifest_path(purpose, id), seal::<pb::Manifest>(&manifest.to_proto())).await
    }

    pub async fn index(&self, segment: SegmentName) -> Result<SegmentIndex> {
        self.bucket.get_message::<pb::SegmentIndex, _>(&self.index_path(segment)).await
    }

    /// Completes a segment whose blocks are all there, and returns its entry for a manifest.
    pub async fn put_index(&self, segment: SegmentName, index: &SegmentIndex) -> Result<RemoteSegment> {
        self.bucket.put(self.index_path(segment), seal::<pb::SegmentIndex>(&index.to_proto())).await?;
        self.entry(segment, index)
    }

    /// A segment's entry for a manifest.
    pub fn entry(&self, segment: SegmentName, index: &SegmentIndex) -> Result<RemoteSegment> {
        let index_bytes = seal::<pb::SegmentIndex>(&index.to_proto()).len() as u64;
        let entry = index.entry(segment.id, segment.purpose, index_bytes).filter(|entry| entry.name() == segment);
        entry.ok_or_else(|| BucketError::damaged(&self.index_path(segment), "it is of another segment"))
    }

    pub async fn block(&self, segment: SegmentName, block: Block) -> Result<Bytes> {
        let path = self.block_path(segment, block);
        let bytes = self.bucket.get(&path, Some(block.bytes as u64)).await?;
        let is_sound = (bytes.len(), crc32c::crc32c(&bytes)) == (block.bytes, block.crc);
        if is_sound { Ok(bytes) } else { Err(BucketError::damaged(&path, "it fails its checksum")) }
    }

    pub async fn put_block(&self, segment: SegmentName, block: Block, batches: Bytes) -> Result<()> {
        self.bucket.put(self.block_path(segment, block), batches).await
    }

    pub async fn list(&self, purpose: Purpose) -> Result<PartitionListing> {
        let listed = self.bucket.list(self.dir(purpose)).await?;
        let manifests = listed.objects.iter().filter_map(|it| it.location.filename()?.strip_suffix(".manifest"));
        let segments = listed.common_prefixes.iter().filter_map(|dir| SegmentName::parse(purpose, dir.filename()?));
        Ok(PartitionListing { manifests: manifests.filter_map(parse_id).collect(), segments: segments.collect() })
    }

    /// How many bytes each segment's objects hold, its index included.
    pub async fn segment_sizes(&self, purpose: Purpose) -> Result<BTreeMap<SegmentName, u64>> {
        let mut sizes = BTreeMap::new();
        for object in self.bucket.list_all(self.dir(purpose)).await? {
            let segment = object.location.parent().and_then(|dir| SegmentName::parse(purpose, dir.filename()?));
            segment.into_iter().for_each(|segment| *sizes.entry(segment).or_default() += object.size);
        }
        Ok(sizes)
    }

    pub async fn delete_manifests(&self, purpose: Purpose, ids: &[ObjectId]) -> Result<()> {
        self.bucket.delete(ids.iter().map(|id| self.manifest_path(purpose, *id)).collect()).await
    }

    pub async fn delete_segment(&self, segment: SegmentName) -> Result<()> {
        let objects = self.bucket.list_all(self.segment_path(segment)).await?;
        self.bucket.delete(objects.into_iter().map(|object| object.location).collect()).await
    }

    fn dir(&self, purpose: Purpose) -> Path {
        self.path.clone().join(if purpose == Purpose::Tier { "tier" } else { "backup" })
    }

    fn manifest_path(&self, purpose: Purpose, id: ObjectId) -> Path {
        self.dir(purpose).join(format!("{}.manifest", format_id(id)))
    }

    fn segment_path(&self, SegmentName { purpose, base, end, id }: SegmentName) -> Path {
        self.dir(purpose).join(format!("{:020}-{:020}-{}", base.0, end.0, format_id(id)))
    }

    fn index_path(&self, segment: SegmentName) -> Path {
        self.segment_path(segment).join("index")
    }

    fn block_path(&self, segment: SegmentName, block: Block) -> Path {
        self.segment_path(segment).join(format!("{:020}.log", block.base.0))
    }
}

impl RemoteSegment {
    pub fn name(&self) -> SegmentName {
        SegmentName { purpose: self.purpose, base: self.base, end: self.end, id: self.id }
    }
}

impl SegmentName {
    fn parse(purpose: Purpose, name: &str) -> Option<Self> {
        let (base, rest) = name.split_once('-')?;
        let (end, id) = rest.split_once('-')?;
        Some(Self { purpose, base: base.parse().ok()?, end: end.parse().ok()?, id: parse_id(id)? })
    }
}

fn format_id(ObjectId { version, nonce }: ObjectId) -> String {
    format!("{version}-{nonce:016x}")
}

fn parse_id(text: &str) -> Option<ObjectId> {
    let (version, nonce) = text.split_once('-')?;
    Some(ObjectId { version: version.parse().ok()?, nonce: u64::from_str_radix(nonce, 16).ok()? })
}

structs! {
    BucketOwner { cluster_id, nonce };
}
