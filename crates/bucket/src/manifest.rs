//! A manifest: the segments that make up one partition, in its tier or in a backup.

use raftsman_codec::structs;
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::{ObjectId, RemoteLog};

use crate::segment::{RemoteEpoch, RemoteSegment, SegmentIndex};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The segments, with rising ends. A backup's may overlap, since replicas cut their segments at different offsets.
    pub segments: Vec<RemoteSegment>,
    /// Where each leader epoch begins (KIP-101). A backup has none, since a restore stamps its own.
    pub epochs: Vec<RemoteEpoch>,
}

impl Manifest {
    pub fn push(&mut self, segment: RemoteSegment, index: &SegmentIndex) {
        self.segments.push(segment);
        index.epochs.iter().for_each(|epoch| epoch.add_to(&mut self.epochs));
    }

    /// The segments that hold `offset` or anything after it.
    pub fn segments_from(&self, offset: Offset) -> &[RemoteSegment] {
        &self.segments[self.segments.partition_point(|segment| segment.end <= offset)..]
    }

    /// The manifest without what lies wholly below `start`.
    pub fn trimmed(&self, start: Offset) -> Self {
        let first_epoch = self.epochs.partition_point(|epoch| epoch.start <= start).saturating_sub(1);
        Self { segments: self.segments_from(start).to_vec(), epochs: self.epochs[first_epoch..].to_vec() }
    }

    /// The largest epoch not above `epoch`, and where the next begins if that is in the bucket.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Option<Offset>)> {
        let (until, after) = self.epochs.split_at(self.epochs.partition_point(|entry| entry.epoch <= epoch));
        Some((until.last()?.epoch, after.first().map(|next| next.start)))
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// What the image holds of this manifest, once it is [trimmed](Self::trimmed) to `start` and stored as `id`.
    pub fn summary(&self, id: ObjectId, start: Offset) -> RemoteLog {
        let Some(last) = self.segments.last() else { return RemoteLog::default().starting_at(start) };
        RemoteLog {
            start,
            end: last.end,
            manifest: Some(id),
            segments: self.segments.len(),
            bytes: self.bytes(),
            latest: self.segments.iter().map(|segment| segment.latest).max().unwrap_or_default(),
            oldest: self.segments.first().map(RemoteSegment::extent),
            first_epoch: self.epochs.first().map(|first| first.epoch),
            last_epoch: Some(last.last_epoch),
            ..RemoteLog::default()
        }
    }
}

structs! {
    Manifest { segments, epochs };
}
