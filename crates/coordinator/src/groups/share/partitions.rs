//! The stored state of a share group's partitions, which is the job of Kafka's share coordinator.
//!
//! A leader reads a partition's state, and is given a new *state epoch* with it. Only writes in that epoch are taken, so
//! the next read fences it, as does an operator who resets or deletes the offsets.

use std::collections::BTreeSet;
use std::time::Duration;

use raftsman_ids::{LeaderEpoch, Offset, PartitionId, TopicId};

use super::{ShareGroup, ShareGroupRecord};
use crate::groups::context::Context;
use crate::groups::{GroupError, GroupRefusal};
use crate::shares::ShareState;

/// What a partition takes besides its runs of offsets.
const PARTITION_BYTES: usize = 192;
/// How often the leaders of partitions whose dead letters wait are told to load them. No member may ever make them.
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoredPartition {
    /// The latest leader epoch in which the state was read.
    pub(super) leader_epoch: LeaderEpoch,
    /// `None` while no leader may write.
    pub(super) state_epoch: Option<u64>,
    /// The number of the last write in the state epoch.
    pub(super) sequence: u64,
    /// `None` until a leader has applied `share.auto.offset.reset`.
    pub(super) state: Option<ShareState>,
}

/// What a leader is told of a partition that it has begun to serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareStateRead {
    pub state_epoch: u64,
    pub state: Option<ShareState>,
}

#[derive(Clone, Debug)]
pub struct ShareStateWrite {
    pub partition: PartitionId,
    pub state_epoch: u64,
    /// Rises with each of the leader's writes, so that one which was held up on its way undoes no later one.
    pub sequence: u64,
    /// `None` only asks whether the state epoch still holds.
    pub state: Option<ShareState>,
}

impl ShareGroup {
    pub(crate) fn read_state(
        &mut self,
        ctx: &mut Context,
        (partition, leader_epoch): (PartitionId, LeaderEpoch),
        state_epoch: u64,
    ) -> Result<ShareStateRead, GroupError> {
        let stored = self.partitions.get(&partition).ok_or(GroupError::UnknownTopicOrPartition)?;
        if leader_epoch < stored.leader_epoch {
            return Err(GroupError::FencedLeaderEpoch);
        }
        let state = stored.state.clone();
        let stored =
            StoredPartition { leader_epoch, state_epoch: Some(state_epoch), sequence: 0, state: state.clone() };
        self.write(ctx, [ShareGroupRecord::Partition(partition, Some(stored))]);
        Ok(ShareStateRead { state_epoch, state })
    }

    /// Returns whether the write's state epoch still holds. No budget refuses it, since the records in flight bound it.
    pub(crate) fn write_state(&mut self, ctx: &mut Context, write: ShareStateWrite) -> bool {
        let ShareStateWrite { partition, state_epoch, sequence, state } = write;
        let stored = self.partitions.get(&partition).filter(|stored| stored.state_epoch == Some(state_epoch));
        let Some(stored) = stored else { return false };
        if let Some(state) = state.filter(|_| sequence > stored.sequence) {
            let has_dead_letters = state.dead_letter_count() > 0;
            let stored = StoredPartition { sequence, state: Some(state), ..*stored };
            self.write(ctx, [ShareGroupRecord::Partition(partition, Some(stored))]);
            if has_dead_letters {
                self.reminder.get_or_insert(ctx.now.instant + REMINDER_INTERVAL);
            }
        }
        true
    }

    /// Replaces the states of partitions that exist, and creates the group if need be. A state of `None` leaves the start
    /// to `share.auto.offset.reset`.
    pub(crate) fn set_states(
        &mut self,
        ctx: &mut Context,
        states: Vec<(PartitionId, Option<ShareState>)>,
    ) -> Result<(), GroupRefusal> {
        self.add_partitions_of(ctx, states.iter().map(|(partition, _)| partition.topic).collect())?;
        for (partition, state) in states {
            let Some(&StoredPartition { leader_epoch, .. }) = self.partitions.get(&partition) else { continue };
            let stored = StoredPartition { leader_epoch, state, ..StoredPartition::default() };
            self.write(ctx, [ShareGroupRecord::Partition(partition, Some(stored))]);
        }
        if self.epoch.is_none() && !self.is_blank() {
            self.write(ctx, [ShareGroupRecord::GroupEpoch(Some(0))]);
        }
        self.schedule_reminder(ctx);
        Ok(())
    }

    /// Makes room for all the partitions of `topics`. One that was added to a topic which the group already reads starts at
    /// its first record, or whatever was written before a member noticed it would be skipped.
    pub(super) fn add_partitions_of(
        &mut self,
        ctx: &mut Context,
        topics: BTreeSet<TopicId>,
    ) -> Result<(), GroupRefusal> {
        let mut records = Vec::new();
        for topic in topics.into_iter().filter_map(|id| ctx.image.topic(id)) {
            let state = self.has_topic(topic.id).then(|| ShareState::starting_at(Offset(0)));
            let stored = StoredPartition { state, ..StoredPartition::default() };
            let missing = topic.partitions().map(|(id, _)| id).filter(|id| !self.partitions.contains_key(id));
            records.extend(missing.map(|id| ShareGroupRecord::Partition(id, Some(stored.clone()))));
        }
        if !records.is_empty() && !ctx.account.admits_offsets(ctx.config, ctx.group, records.len() * PARTITION_BYTES) {
            return Err(GroupError::GroupMaxSizeReached.because("this broker's groups fill group.offsets.max.bytes"));
        }
        self.write(ctx, records);
        Ok(())
    }

    pub(crate) fn has_topic(&self, topic: TopicId) -> bool {
        self.partitions.range(PartitionId { topic, index: 0 }..).next().is_some_and(|(id, _)| id.topic == topic)
    }

    pub(crate) fn delete_partitions(&mut self, ctx: &mut Context, is_doomed: impl Fn(TopicId) -> bool) {
        let doomed = self.partitions.keys().filter(|id| is_doomed(id.topic));
        self.write(ctx, Vec::from_iter(doomed.map(|id| ShareGroupRecord::Partition(*id, None))));
    }

    pub(crate) fn state_of(&self, partition: PartitionId) -> Option<&ShareState> {
        self.partitions.get(&partition)?.state.as_ref()
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = (PartitionId, Option<&ShareState>)> {
        self.partitions.iter().map(|(id, stored)| (*id, stored.state.as_ref()))
    }

    pub(super) fn remind_leaders(&mut self, ctx: &mut Context) {
        // A restore brings back the records, and the config that names the dead-letter topic, after the state.
        let is_open = |id: &PartitionId| ctx.image.topic(id.topic).is_some_and(|topic| topic.restoring_from.is_none());
        ctx.effects
            .dead_letters
            .extend(self.with_dead_letters().filter(is_open).map(|partition| (ctx.group.clone(), partition)));
        self.schedule_reminder(ctx);
    }

    pub(super) fn schedule_reminder(&mut self, ctx: &Context) {
        let is_needed = self.with_dead_letters().next().is_some();
        self.reminder = is_needed.then(|| ctx.now.instant + REMINDER_INTERVAL);
    }

    fn with_dead_letters(&self) -> impl Iterator<Item = PartitionId> {
        self.states().filter(|(_, state)| state.is_some_and(|state| state.dead_letter_count() > 0)).map(|(id, _)| id)
    }
}

impl StoredPartition {
    pub(super) fn bytes(&self) -> usize {
        PARTITION_BYTES + self.state.as_ref().map_or(0, ShareState::bytes)
    }
}
