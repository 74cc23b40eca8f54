//! Consumer groups, with `group.protocol=consumer` (KIP-848): the coordinator assigns, and each member reconciles at
//! its own pace.
//!
//! ```text
//! a member or a topic changes ──▶ the group epoch rises                             Assigning
//!   the next heartbeat ──▶ every member gets a target for that epoch                Reconciling
//!     each member revokes its surplus, then takes what others have revoked          Stable
//! ```
//!
//! Only the current assignments decide who may have a partition, and each member's is one record. So a log that ends
//! anywhere, even among the records of one event, gives no partition two owners.

mod authorization;
mod classic_members;
mod current_assignment;
mod heartbeat;
mod memory;
mod messages;
mod migration;
mod patterns;
mod records;
mod session;
mod target_assignment;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::{PartitionId, Timestamp, TopicId};

use self::authorization::Restriction;
pub use self::authorization::{TopicAccess, TopicAuthorizer};
use self::classic_members::ClassicMetadata;
use self::current_assignment::CurrentAssignment;
pub use self::messages::{HeartbeatRequest, HeartbeatResponse};
pub(crate) use self::migration::cannot_upgrade;
use self::patterns::Patterns;
pub(crate) use self::records::ConsumerGroupRecord;
pub use self::view::{ConsumerDescription, ConsumerGroupDescription};
use crate::deadlines::Deadlines;
use crate::groups::classic_member::{PENDING_MEMBER_BYTES, ProtocolSupport};
use crate::groups::context::Context;
use crate::groups::{Assignor, Partitions, Rebalance, RebalanceCause};

static NO_PARTITIONS: Partitions = Partitions::new();

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    // One field for each type of record, since compaction leaves them in any order.
    epoch: Option<GroupEpoch>,
    members: BTreeMap<Arc<str>, Member>,
    target_epoch: Option<i32>,
    targets: BTreeMap<Arc<str>, Partitions>,
    current_assignments: BTreeMap<Arc<str>, CurrentAssignment>,

    /// The member that owns each partition, until it has acknowledged the revocation.
    owners: BTreeMap<PartitionId, Arc<str>>,
    /// The current member id of each static member.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    classic_support: ProtocolSupport,
    patterns: Patterns,
    restrictions: BTreeMap<Arc<str>, Restriction>,
    /// Set when access to topics has changed, so that the targets need checking. If they change, this is the cause.
    pending_review: Option<RebalanceCause>,
    last_heartbeats: BTreeMap<Arc<str>, LastHeartbeat>,
    sessions: Deadlines,
    /// When each member must have revoked the partitions that it was told to.
    revocations: Deadlines,
    /// When each classic member must have joined again, once it has been told to.
    rejoins: Deadlines,
    /// When each classic member that has joined must have asked for its assignment.
    syncs: Deadlines,
    /// Member ids that were handed out with MEMBER_ID_REQUIRED, and have not yet joined.
    pending_members: Deadlines,
    assigned_at: Option<Instant>,
    last_rebalance: Option<Rebalance>,
    /// The memory of the members and their assignments.
    bytes: usize,
}

/// The group epoch: Kafka's `ConsumerGroupMetadataValue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    number: i32,
    began: Option<Timestamp>,
}

/// A member's subscription and settings: Kafka's `ConsumerGroupMemberMetadataValue`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    instance_id: Option<Arc<str>>,
    rack: Option<Arc<str>>,
    client_id: Arc<str>,
    client_host: Arc<str>,
    subscription: Subscription,
    rebalance_timeout: Duration,
    assignor: Option<Arc<str>>,
    classic: Option<Box<ClassicMetadata>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Subscription {
    names: BTreeSet<Arc<str>>,
    pattern: Option<Arc<str>>,
}

/// What this coordinator has seen of a member's heartbeats. It is not stored.
#[derive(Clone, Copy, Debug)]
struct LastHeartbeat {
    /// When the member's current connection was opened.
    connected: Instant,
    /// An older connection on which one request has come since. A second request shows that the client still uses it.
    older: Option<Instant>,
    /// Whether the member has acknowledged its current assignment, so that responses can leave it out.
    has_acknowledged: bool,
}

impl ConsumerGroup {
    /// Applies a record to the state, both live and on replay.
    pub(crate) fn apply(&mut self, record: ConsumerGroupRecord) {
        match record {
            ConsumerGroupRecord::GroupEpoch(epoch) => self.epoch = epoch,
            ConsumerGroupRecord::TargetEpoch(epoch) => self.target_epoch = epoch,
            ConsumerGroupRecord::TargetAssignment(id, target) => {
                replace(&mut self.targets, &id, target, (&mut self.bytes, memory::of_target));
            }
            ConsumerGroupRecord::Member(id, member) => {
                let instance = member.as_ref().and_then(|member| member.instance_id.clone());
                member.iter().flat_map(|new| &new.classic).for_each(|new| self.classic_support.add(&new.protocols));
                let before = replace(&mut self.members, &id, member, (&mut self.bytes, memory::of_member));
                before.iter().flat_map(|old| &old.classic).for_each(|old| self.classic_support.remove(&old.protocols));
                unindex(&mut self.instances, before.iter().flat_map(|member| &member.instance_id), &id);
                self.instances.extend(instance.map(|instance| (instance, id)));
            }
            ConsumerGroupRecord::CurrentAssignment(id, current) => {
                let before = replace(
                    &mut self.current_assignments,
                    &id,
                    current,
                    (&mut self.bytes, memory::of_current_assignment),
                );
                unindex(&mut self.owners, before.iter().flat_map(CurrentAssignment::partitions), &id);
                let held = self.current_assignments.get(&id).into_iter().flat_map(CurrentAssignment::partitions);
                self.owners.extend(held.map(|partition| (*partition, id.clone())));
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes + self.patterns.bytes() + self.pending_members.len() * PENDING_MEMBER_BYTES
    }

    fn write(&mut self, ctx: &mut Context, record: ConsumerGroupRecord) {
        ctx.write([record.encode(ctx.group)]);
        self.apply(record);
    }

    fn begin_rebalance(&mut self, ctx: &mut Context, cause: RebalanceCause) {
        let epoch = GroupEpoch { number: self.epoch().saturating_add(1), began: Some(ctx.now.wall) };
        self.write(ctx, ConsumerGroupRecord::GroupEpoch(Some(epoch)));
        ctx.effects.rebalances.push((ctx.group.clone(), cause.clone()));
        self.last_rebalance = Some(Rebalance { began: ctx.now.wall, cause });
    }

    /// Removes a member, and frees its partitions.
    fn remove(&mut self, ctx: &mut Context, id: &Arc<str>) {
        self.write(ctx, ConsumerGroupRecord::CurrentAssignment(id.clone(), None));
        self.end_membership(ctx, id);
        self.last_heartbeats.remove(id);
        self.sessions.remove(id);
    }

    /// Removes a member, but keeps its current assignment, so that its partitions are not yet free.
    fn end_membership(&mut self, ctx: &mut Context, id: &Arc<str>) {
        self.write(ctx, ConsumerGroupRecord::TargetAssignment(id.clone(), None));
        self.write(ctx, ConsumerGroupRecord::Member(id.clone(), None));
        self.restrictions.remove(id);
        for deadlines in [&mut self.revocations, &mut self.rejoins, &mut self.syncs] {
            deadlines.remove(id);
        }
    }

    /// Deletes what is left of a group that has no members.
    pub(crate) fn delete_records(&mut self, ctx: &mut Context) {
        if !self.is_blank() {
            self.ids().iter().for_each(|id| self.remove(ctx, id));
            self.write(ctx, ConsumerGroupRecord::TargetEpoch(None));
            self.write(ctx, ConsumerGroupRecord::GroupEpoch(None));
            *self = Self::default();
        }
    }

    /// Every member id that has a record. A current assignment can outlast its member.
    fn ids(&self) -> BTreeSet<Arc<str>> {
        self.members.keys().chain(self.targets.keys()).chain(self.current_assignments.keys()).cloned().collect()
    }

    fn epoch(&self) -> i32 {
        self.epoch.map_or(0, |epoch| epoch.number)
    }

    fn target_epoch(&self) -> i32 {
        self.target_epoch.unwrap_or(0)
    }

    fn target(&self, id: &str) -> &Partitions {
        self.targets.get(id).unwrap_or(&NO_PARTITIONS)
    }

    fn current_assignment(&self, id: &str) -> &CurrentAssignment {
        self.current_assignments.get(id).unwrap_or(&current_assignment::UNASSIGNED)
    }

    /// A member's next step towards its target, if it can take one. `owned` is what it reports, if anything.
    fn next_assignment(&self, id: &str, owned: Option<&Partitions>) -> Option<CurrentAssignment> {
        let is_free = |partition: &_| self.is_free_for(id, partition);
        self.current_assignment(id).towards(self.target(id), self.target_epoch(), owned, is_free)
    }

    fn is_free_for(&self, id: &str, partition: &PartitionId) -> bool {
        self.owners.get(partition).is_none_or(|owner| **owner == *id)
    }
}

/// Groups partitions by topic, as messages and records list them.
pub fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|partition| topics.entry(partition.topic).or_default().push(partition.index));
    topics
}

/// Sets or removes a member's entry, keeps the count of `bytes` in step, and returns the former entry.
fn replace<T>(
    map: &mut BTreeMap<Arc<str>, T>,
    id: &Arc<str>,
    value: Option<T>,
    (bytes, bytes_of): (&mut usize, impl Fn(&str, &T) -> usize),
) -> Option<T> {
    *bytes += value.as_ref().map_or(0, |value| bytes_of(id, value));
    let before = match value {
        Some(value) => map.insert(id.clone(), value),
        None => map.remove(id),
    };
    *bytes -= before.as_ref().map_or(0, |before| bytes_of(id, before));
    before
}

/// Removes the keys that point to member `id`. Keys that point to another member stay, because a replay that races
/// compaction can meet the successor first.
fn unindex<'a, K: Ord + 'a>(index: &mut BTreeMap<K, Arc<str>>, keys: impl Iterator<Item = &'a K>, id: &Arc<str>) {
    for key in keys {
        if index.get(key) == Some(id) {
            index.remove(key);
        }
    }
}
