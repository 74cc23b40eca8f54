//! Share groups (KIP-932): their members, and the stored state of their partitions.
//!
//! Members share partitions, so none has to give one up before another takes it. An assignment therefore follows from the
//! members and the topics alone, and is not stored.

mod assignment;
mod heartbeat;
mod partitions;
mod records;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::{PartitionId, TopicName};

pub use self::heartbeat::ShareHeartbeatRequest;
use self::partitions::StoredPartition;
pub use self::partitions::{ShareStateRead, ShareStateWrite};
pub(crate) use self::records::ShareGroupRecord;
pub use self::view::{ShareGroupDescription, ShareMemberDescription};
use crate::deadlines::Deadlines;
use crate::groups::context::Context;
use crate::groups::{Rebalance, RebalanceCause};

/// What a member takes besides its texts: its place in the maps, and its session's.
const MEMBER_BYTES: usize = 512;
/// What one of a member's topics takes besides its name.
const TOPIC_BYTES: usize = 48;

#[derive(Debug, Default)]
pub(crate) struct ShareGroup {
    // One field for each type of record, since compaction leaves them in any order.
    epoch: Option<i32>,
    members: BTreeMap<Arc<str>, Member>,
    partitions: BTreeMap<PartitionId, StoredPartition>,

    /// The epoch whose assignment each member was last sent by this coordinator.
    member_epochs: BTreeMap<Arc<str>, i32>,
    sessions: Deadlines,
    /// When to remind the leaders of the partitions that have dead letters waiting.
    reminder: Option<Instant>,
    last_rebalance: Option<Rebalance>,
    member_bytes: usize,
    partition_bytes: usize,
}

/// Kafka's `ShareGroupMemberMetadataValue`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    rack: Option<Arc<str>>,
    client_id: Arc<str>,
    client_host: Arc<str>,
    topics: BTreeSet<Arc<str>>,
}

impl ShareGroup {
    /// Applies a record to the state, both live and on replay.
    pub(crate) fn apply(&mut self, record: ShareGroupRecord) {
        match record {
            ShareGroupRecord::GroupEpoch(epoch) => self.epoch = epoch,
            ShareGroupRecord::Member(id, member) => {
                self.member_bytes -= self.members.remove(&id).map_or(0, |member| member.bytes(&id));
                self.member_bytes += member.as_ref().map_or(0, |member| member.bytes(&id));
                self.members.extend(member.map(|member| (id, member)));
            }
            ShareGroupRecord::Partition(id, stored) => {
                self.partition_bytes -= self.partitions.remove(&id).map_or(0, |stored| stored.bytes());
                self.partition_bytes += stored.as_ref().map_or(0, StoredPartition::bytes);
                self.partitions.extend(stored.map(|stored| (id, stored)));
            }
        }
    }

    /// Starts the sessions of a group that has been loaded, and a new epoch, since its topics may have changed meanwhile.
    pub(crate) fn resume(&mut self, ctx: &mut Context) {
        self.schedule_reminder(ctx);
        if self.has_members() {
            let deadline = ctx.now.instant + ctx.share_settings().session_timeout;
            self.members.keys().for_each(|id| self.sessions.set(id, deadline));
            self.write(ctx, [ShareGroupRecord::GroupEpoch(Some(self.epoch() + 1))]);
        }
    }

    pub(crate) fn handle_changed_topics(&mut self, ctx: &mut Context, changed: &[TopicName]) {
        if let Some(topic) = changed.iter().find(|topic| self.is_subscribed_to(topic)) {
            self.begin_epoch(ctx, RebalanceCause::TopicChanged { topic: topic.clone() });
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.sessions.next().into_iter().chain(self.reminder).min()
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        while let Some(member) = self.sessions.pop_due(ctx.now.instant) {
            self.remove_member(ctx, &member, RebalanceCause::SessionExpired { member: member.clone() });
        }
        if self.reminder.take_if(|due| *due <= ctx.now.instant).is_some() {
            self.remind_leaders(ctx);
        }
    }

    /// Deletes the records of a group that has no members.
    pub(crate) fn delete_records(&mut self, ctx: &mut Context) {
        self.delete_partitions(ctx, |_| true);
        self.write(ctx, self.epoch.map(|_| ShareGroupRecord::GroupEpoch(None)));
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(crate) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.members.values().any(|member| member.topics.contains(topic))
    }

    /// Whether the group has no record in the log.
    pub(crate) fn is_blank(&self) -> bool {
        self.epoch.is_none() && self.members.is_empty() && self.partitions.is_empty()
    }

    pub(crate) fn member_bytes(&self) -> usize {
        self.member_bytes
    }

    pub(crate) fn partition_bytes(&self) -> usize {
        self.partition_bytes
    }

    fn epoch(&self) -> i32 {
        self.epoch.unwrap_or(0)
    }

    fn remove_member(&mut self, ctx: &mut Context, id: &Arc<str>, cause: RebalanceCause) {
        self.sessions.remove(id);
        self.member_epochs.remove(id);
        self.write(ctx, [ShareGroupRecord::Member(id.clone(), None)]);
        self.begin_epoch(ctx, cause);
    }

    fn begin_epoch(&mut self, ctx: &mut Context, cause: RebalanceCause) {
        self.write(ctx, [ShareGroupRecord::GroupEpoch(Some(self.epoch() + 1))]);
        ctx.effects.rebalances.push((ctx.group.clone(), cause.clone()));
        self.last_rebalance = Some(Rebalance { began: ctx.now.wall, cause });
    }

    fn write(&mut self, ctx: &mut Context, records: impl IntoIterator<Item = ShareGroupRecord>) {
        for record in records {
            ctx.write([record.encode(ctx.group)]);
            self.apply(record);
        }
    }
}

impl Member {
    fn bytes(&self, id: &str) -> usize {
        let texts = id.len() + self.rack.as_deref().map_or(0, str::len) + self.client_id.len() + self.client_host.len();
        MEMBER_BYTES + texts + self.topics.iter().map(|topic| TOPIC_BYTES + topic.len()).sum::<usize>()
    }
}
