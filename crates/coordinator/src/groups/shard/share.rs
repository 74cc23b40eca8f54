//! The entry points for share groups: their members' heartbeats, their leaders' state, and their operators' requests.

use std::collections::BTreeSet;

use raftsman_ids::{LeaderEpoch, PartitionId, TopicId};
use raftsman_metadata::Feature;

use super::Shard;
use crate::groups::context::Context;
use crate::groups::group::Group;
use crate::groups::share::ShareGroup;
use crate::groups::{
    GroupError, GroupRefusal, HeartbeatResponse, ShareGroupDescription, ShareHeartbeatRequest, ShareStateRead,
    ShareStateWrite,
};
use crate::record::reader::fits_a_string;
use crate::shares::ShareState;
use crate::{Now, Response};

/// Each of a group's partitions, with its state if it has a start offset yet.
pub type ShareStates = Vec<(PartitionId, Option<ShareState>)>;

impl Shard {
    pub fn handle_share_heartbeat(
        &mut self,
        now: Now,
        request: &ShareHeartbeatRequest,
    ) -> Response<Result<HeartbeatResponse, GroupRefusal>> {
        let heartbeat = |group: &mut Group, ctx: &mut Context| as_share_group(group, ctx)?.heartbeat(ctx, request);
        Response::once_committed(self.with_group(now, request.group, heartbeat))
    }

    /// Gives a leader the states of its partitions, and fences those who read them before.
    pub fn handle_read_share_state(
        &mut self,
        now: Now,
        group: &str,
        partitions: &[(PartitionId, LeaderEpoch)],
    ) -> Response<Vec<Result<ShareStateRead, GroupError>>> {
        let state_epoch = self.member_ids.next_number();
        Response::once_committed(self.with_group(now, group, |group, ctx| {
            partitions.iter().map(|partition| group.share.read_state(ctx, *partition, state_epoch)).collect()
        }))
    }

    /// Stores a leader's states, and tells of each whether its state epoch still holds.
    pub fn handle_write_share_state(
        &mut self,
        now: Now,
        group: &str,
        writes: Vec<ShareStateWrite>,
    ) -> Response<Vec<bool>> {
        Response::once_committed(self.with_group(now, group, |group, ctx| {
            writes.into_iter().map(|write| group.share.write_state(ctx, write)).collect()
        }))
    }

    /// Handles AlterShareGroupOffsets, which may create the group.
    pub fn handle_alter_share_offsets(
        &mut self,
        now: Now,
        group: &str,
        states: ShareStates,
    ) -> Response<Result<(), GroupRefusal>> {
        Response::once_committed(self.with_group(now, group, |group, ctx| match as_share_group(group, ctx)? {
            _ if ctx.group.is_empty() || !fits_a_string(ctx.group) => Err(GroupError::InvalidGroupId.into()),
            group if group.has_members() => Err(GroupError::NonEmptyGroup.into()),
            group => group.set_states(ctx, states),
        }))
    }

    /// Handles DeleteShareGroupOffsets, and tells of each topic whether the group had offsets in it.
    pub fn handle_delete_share_offsets(
        &mut self,
        now: Now,
        group: &str,
        topics: &[TopicId],
    ) -> Response<Result<Vec<bool>, GroupRefusal>> {
        Response::once_committed(self.with_group(now, group, |group, ctx| match as_share_group(group, ctx)? {
            group if group.is_blank() => Err(GroupError::GroupIdNotFound.into()),
            group if group.has_members() => Err(GroupError::NonEmptyGroup.into()),
            group => {
                let had = topics.iter().map(|topic| group.has_topic(*topic)).collect();
                let doomed = BTreeSet::from_iter(topics);
                group.delete_partitions(ctx, |topic| doomed.contains(&topic));
                Ok(had)
            }
        }))
    }

    /// Handles ShareGroupDescribe. `None` unless the group is a share group.
    pub fn describe_share_group(&self, group: &str) -> Response<Option<ShareGroupDescription>> {
        Response::once_committed(self.share_group(group).map(|group| group.describe_in_full(&self.image)))
    }

    /// The states of a group's partitions. A group that is no share group has none.
    pub fn share_states(&self, group: &str) -> Response<ShareStates> {
        let states = self.share_group(group).into_iter().flat_map(ShareGroup::states);
        Response::once_committed(states.map(|(partition, state)| (partition, state.cloned())).collect())
    }

    /// The states of every share group, in the partitions that have a start offset.
    pub fn all_share_states(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = (PartitionId, &ShareState)>)> {
        let groups = self.groups.iter().filter_map(|(id, group)| Some((&**id, group.as_share_group()?)));
        groups.map(|(id, group)| (id, group.states().filter_map(|(partition, state)| Some((partition, state?)))))
    }

    pub fn is_share_group(&self, group: &str) -> bool {
        self.share_group(group).is_some()
    }

    fn share_group(&self, group: &str) -> Option<&ShareGroup> {
        self.groups.get(group)?.as_share_group()
    }
}

/// The group's share part, unless the id is another kind of group's, or the cluster cannot have share groups yet.
fn as_share_group<'a>(group: &'a mut Group, ctx: &Context) -> Result<&'a mut ShareGroup, GroupRefusal> {
    let Feature { name, level } = Feature::SHARE_GROUPS;
    if ctx.image.level() < level {
        let message = format!("{name} needs metadata level {level}; run `raftsman cluster upgrade`");
        return Err(GroupError::UnsupportedVersion.because(message));
    }
    if !group.is_blank() && group.as_share_group().is_none() {
        return Err(GroupError::GroupIdNotFound.because(format!("group {} is not a share group", ctx.group)));
    }
    Ok(&mut group.share)
}
