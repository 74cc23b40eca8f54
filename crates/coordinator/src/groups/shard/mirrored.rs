//! Offsets that a mirror has read from the same group in another cluster, or a restore from a backup.

use std::collections::BTreeSet;
use std::time::Duration;

use raftsman_ids::{Offset, PartitionId, Timestamp};

use super::Shard;
use crate::groups::context::Context;
use crate::groups::group::Group;
use crate::groups::records::GroupRecord;
use crate::groups::{CommittedOffset, GroupError};
use crate::record::reader::fits_a_string;
use crate::shares::ShareState;
use crate::{Now, Response};

/// A group counts as active for this long after a commit here, since a consumer that assigns itself partitions is no
/// member.
const ACTIVE_AFTER_COMMIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub struct MirroredOffset<'a> {
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: &'a str,
}

impl Shard {
    /// Takes over the offsets that the source had at `read_at`, in the topics that are still being copied. Returns whether the
    /// group now has them all: it keeps its own in a topic that it is active in here, and none that was committed here
    /// moves back. A group of another kind with the same id is left alone.
    pub fn handle_mirrored_offsets(
        &mut self,
        now: Now,
        group: &str,
        offsets: &[MirroredOffset<'_>],
        read_at: Timestamp,
    ) -> Response<Result<bool, GroupError>> {
        Response::once_committed(self.with_group(now, group, |group, ctx| take_over(group, ctx, offsets, read_at)))
    }

    /// As [`Self::handle_mirrored_offsets`], for a share group.
    pub fn handle_mirrored_share_states(
        &mut self,
        now: Now,
        group: &str,
        states: Vec<(PartitionId, ShareState)>,
    ) -> Response<Result<bool, GroupError>> {
        Response::once_committed(self.with_group(now, group, |group, ctx| take_over_share_states(group, ctx, states)))
    }
}

fn take_over_share_states(
    group: &mut Group,
    ctx: &mut Context,
    states: Vec<(PartitionId, ShareState)>,
) -> Result<bool, GroupError> {
    if ctx.group.is_empty() || !fits_a_string(ctx.group) {
        return Err(GroupError::InvalidGroupId);
    }
    if !group.is_blank() && group.as_share_group().is_none() {
        return Ok(false);
    }
    let (mut due, mut has_all) = (Vec::new(), true);
    for (id, state) in states {
        let Some(topic) = ctx.image.topic(id.topic) else { continue };
        let (is_restoring, held) = (topic.restoring_from.is_some(), group.share.state_of(id));
        if held == Some(&state) || (!is_restoring && !ctx.image.is_mirrored(&topic.name)) {
            continue;
        }
        // Only a state that a leader here has written has a leader epoch.
        let may_replace = |held: &ShareState| {
            held.leader_epoch.is_none() || (held.start_offset() < state.start_offset() && held.dead_letter_count() == 0)
        };
        if is_restoring || (!group.share.is_subscribed_to(&topic.name) && held.is_none_or(may_replace)) {
            due.push((id, Some(state)));
        } else {
            has_all &= held.is_some_and(|held| held.start_offset() == state.start_offset());
        }
    }
    if !due.is_empty() {
        group.share.set_states(ctx, due).map_err(|_| GroupError::InvalidCommitOffsetSize)?;
    }
    Ok(has_all)
}

fn take_over(
    group: &mut Group,
    ctx: &mut Context,
    offsets: &[MirroredOffset<'_>],
    read_at: Timestamp,
) -> Result<bool, GroupError> {
    if !fits_a_string(ctx.group) || !offsets.iter().all(|copied| fits_a_string(copied.metadata)) {
        return Err(GroupError::OffsetMetadataTooLarge);
    }
    if group.as_share_group().is_some() {
        return Ok(offsets.is_empty());
    }
    let is_active = activity(group, ctx.now.wall);
    let (mut due, mut has_all) = (Vec::new(), true);
    for &MirroredOffset { partition: id, offset, metadata } in offsets {
        let Some(topic) = ctx.image.topic(id.topic) else { continue };
        // No member can have read a topic that is being restored.
        let is_restoring = topic.restoring_from.is_some();
        if !is_restoring && !ctx.image.is_mirrored(&topic.name) {
            continue;
        }
        let held = group.offsets.get(&topic.name, id.index);
        let is_same = held.is_some_and(|held| held.offset == offset && *held.metadata == *metadata);
        let may_replace =
            |held: &CommittedOffset| if held.is_mirrored { held.at <= read_at } else { held.offset < offset };
        // An offset that never changes is written again, or it would expire here while the source keeps it.
        let is_ageing = held.is_some_and(|held| read_at.since(held.at) > ctx.config.offsets_retention / 2);
        if !is_restoring && (is_active(&topic.name) || !held.is_none_or(may_replace)) {
            has_all &= is_same;
        } else if !is_same || is_ageing || is_restoring {
            let (metadata, topic_id) = (metadata.into(), Some(id.topic));
            let committed = CommittedOffset {
                offset,
                leader_epoch: None,
                metadata,
                at: read_at,
                expires: None,
                topic_id,
                is_mirrored: true,
            };
            due.push((topic.partition_name(id.index), committed));
        }
    }
    drop(is_active);
    let growth = group.offsets.growth(due.iter().map(|(partition, committed)| (partition, &*committed.metadata)));
    if !due.is_empty() && !ctx.account.admits_offsets(ctx.config, ctx.group, growth) {
        return Err(GroupError::InvalidCommitOffsetSize);
    }
    group.write(
        ctx,
        due.into_iter().map(|(partition, committed)| GroupRecord::Offset(partition, Some(committed))).collect(),
    );
    Ok(has_all)
}

/// Tells whether the group is active in a topic. One that has moved here with other topics still needs this one's offsets.
fn activity(group: &Group, now: Timestamp) -> impl Fn(&str) -> bool {
    let is_recent = |held: &CommittedOffset| !held.is_mirrored && now.since(held.at) < ACTIVE_AFTER_COMMIT;
    let committed =
        BTreeSet::from_iter(group.offsets.iter().filter(|(_, held)| is_recent(held)).map(|(name, _)| name.topic));
    let subscribed = group.membership.subscribed();
    move |topic| !group.pending.is_empty() || subscribed.may_include(topic) || committed.contains(topic)
}
