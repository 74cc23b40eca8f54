//! Copying the groups' offsets to their coordinators here.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use raftsman_coordinator::coordinator_of;
use raftsman_coordinator::shares::ShareState;
use raftsman_ids::{NodeId, PartitionId, Timestamp, TopicPartition};
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_peer::mirror::{CopiedOffset, CopyOffsets, CopyState, GroupOffsets, MirrorReports};
use raftsman_peer::{Failure, Pattern};

use super::Syncer;
use crate::source::{SourceGroups, SourceMetadata};

/// How many groups one call carries.
const GROUPS_AT_ONCE: usize = 500;

/// The source's offsets in some of the mirrored topics.
pub(super) struct Reading {
    pub(super) groups: SourceGroups,
    at: Timestamp,
}

#[derive(Default)]
pub(super) struct Copied {
    pub(super) problems: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl Syncer {
    pub(super) async fn read_offsets(&self, metadata: &SourceMetadata, chosen: &Pattern) -> Reading {
        let at = self.context.cluster().controller.clock().now();
        let mut groups = self.context.source.groups(metadata, &|group: &str| self.groups.matches(group)).await;
        let image = self.image();
        let is_chosen =
            |partition: &TopicPartition| chosen.matches(&partition.topic) && self.id_of(&image, partition).is_some();
        groups.offsets.values_mut().for_each(|offsets| offsets.retain(|partition, _| is_chosen(partition)));
        groups.offsets.retain(|_, offsets| !offsets.is_empty());
        groups.unstable.retain(|(_, partition)| is_chosen(partition));
        Reading { groups, at }
    }

    /// Copies each offset, but no further than its partition is committed here: a consumer past the end would be reset.
    pub(super) async fn copy_offsets(&self, reading: &Reading, reports: &MirrorReports) -> Copied {
        let (image, mut copied) = (self.image(), Copied::default());
        let mut by_coordinator = BTreeMap::<Option<NodeId>, Vec<GroupOffsets>>::new();
        for (group, offsets) in &reading.groups.offsets {
            let is_share_group = reading.groups.share_groups.contains(group);
            let offsets = offsets.iter().filter_map(|(partition, (offset, metadata))| {
                let report = reports.partitions.get(&self.id_of(&image, partition)?)?;
                // Where the source's records are not known to be those that were copied, its offsets mean nothing here.
                let is_joined = report.state <= CopyState::Checking;
                let offset = report.high_watermark.min(*offset);
                let share_state = is_share_group.then(|| ShareState::starting_at(offset).encode().into());
                let (partition, metadata) = (report.partition, metadata.clone());
                is_joined.then_some(CopiedOffset { partition, offset, metadata, share_state })
            });
            let coordinator = image.topic_named(OFFSETS_TOPIC).and_then(|topic| coordinator_of(group, topic));
            by_coordinator
                .entry(coordinator)
                .or_default()
                .push(GroupOffsets { group: group.clone(), offsets: offsets.collect() });
        }
        let (peers, image_version) = (self.context.cluster().controller.peers(), image.version());
        let send = async |(coordinator, mut groups): (Option<NodeId>, Vec<GroupOffsets>)| {
            let coordinator =
                coordinator.ok_or_else(|| Failure::Unavailable("they have no coordinator here".into()))?;
            let mut unchanged = Vec::new();
            while !groups.is_empty() {
                let groups = groups.split_off(groups.len().saturating_sub(GROUPS_AT_ONCE));
                unchanged.extend(
                    peers
                        .call_while_active(coordinator, CopyOffsets { groups, read_at: reading.at, image_version })
                        .await?,
                );
            }
            Ok::<_, Failure>(unchanged)
        };
        for outcome in join_all(Vec::from_iter(by_coordinator.into_iter().map(send))).await {
            match outcome {
                Ok(unchanged) => copied.notes.extend(
                    unchanged.iter().map(|group| format!("group {group:?} has read here, and keeps its own offsets")),
                ),
                Err(failure) => copied.problems.push(format!("some groups' offsets cannot be stored: {failure}")),
            }
        }
        copied
    }

    /// The id of a partition that this mirror copies into.
    fn id_of(&self, image: &Image, TopicPartition { topic, index }: &TopicPartition) -> Option<PartitionId> {
        let copy =
            image.mirrored_topic(topic).filter(|copy| copy.mirror == self.context.name() && !copy.is_promoted)?;
        Some(PartitionId { topic: copy.id, index: *index })
    }
}
