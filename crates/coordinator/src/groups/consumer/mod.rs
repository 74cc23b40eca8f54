//! `group.protocol=consumer` (KIP-848): the coordinator assigns, and each member follows at its own pace.
//!
//! ```text
//! a member or a topic changes ──▶ the group's epoch rises                           Assigning
//!   the next heartbeat ──▶ every member gets a target for that epoch                Reconciling
//!     each member gives up its surplus, then takes what others have given up        Stable
//! ```
//!
//! Only what members hold decides who may have a partition, and each member's holding is one record. So a log that
//! ends anywhere, even among the records of one event, gives no partition two owners.

mod assignors;
mod heartbeat;
mod holding;
mod messages;
mod patterns;
mod records;
mod rights;
mod session;
mod target;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::{PartitionId, Timestamp, TopicId};

pub use self::assignors::Assignor;
use self::holding::Holding;
pub use self::messages::{HeartbeatError, HeartbeatRequest, HeartbeatResponse};
use self::patterns::Patterns;
pub(crate) use self::records::Entry;
use self::rights::Restriction;
pub use self::rights::{TopicAccess, TopicAuthorizer};
pub use self::view::{ConsumerDescription, ConsumerGroupDescription};
use crate::deadlines::Deadlines;
use crate::groups::effects::Step;
use crate::groups::{Rebalance, RebalanceCause};

pub type Partitions = BTreeSet<PartitionId>;

static NO_PARTITIONS: Partitions = Partitions::new();

#[derive(Debug, Default)]
pub(crate) struct Incremental {
    // One field for each type of record, since compaction leaves them in any order.
    epoch: Option<Epoch>,
    members: BTreeMap<Arc<str>, Member>,
    target_epoch: Option<i32>,
    targets: BTreeMap<Arc<str>, Partitions>,
    holdings: BTreeMap<Arc<str>, Holding>,

    /// The member that holds each partition, until it has shown that it has let go.
    owners: BTreeMap<PartitionId, Arc<str>>,
    /// The current member id of each static member.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    patterns: Patterns,
    restrictions: BTreeMap<Arc<str>, Restriction>,
    /// Rights have changed, so the targets may have to. If they do, this is the cause.
    pending_review: Option<RebalanceCause>,
    contacts: BTreeMap<Arc<str>, Contact>,
    sessions: Deadlines,
    /// When each member must have given up what it was asked for.
    revocations: Deadlines,
    assigned_at: Option<Instant>,
    last_rebalance: Option<Rebalance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    number: i32,
    began: Option<Timestamp>,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    instance_id: Option<Arc<str>>,
    rack: Option<Arc<str>>,
    client_id: Arc<str>,
    client_host: Arc<str>,
    subscription: Subscription,
    rebalance_timeout: Duration,
    assignor: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Subscription {
    names: BTreeSet<Arc<str>>,
    pattern: Option<Arc<str>>,
}

/// What this coordinator has seen of a member's requests.
#[derive(Clone, Copy, Debug)]
struct Contact {
    /// When the connection that it uses was opened.
    connected: Instant,
    /// An older connection on which one request has come since. A second shows that the client has not given it up.
    older: Option<Instant>,
    /// It has reported the assignment that it has now, so replies can leave that out.
    is_informed: bool,
}

impl Incremental {
    /// What a record does, live and on replay.
    pub(crate) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Epoch(epoch) => self.epoch = epoch,
            Entry::TargetEpoch(epoch) => self.target_epoch = epoch,
            Entry::Target(id, target) => _ = replace(&mut self.targets, &id, target),
            Entry::Member(id, member) => {
                let instance = member.as_ref().and_then(|member| member.instance_id.clone());
                let before = replace(&mut self.members, &id, member);
                unindex(&mut self.instances, before.iter().flat_map(|member| &member.instance_id), &id);
                self.instances.extend(instance.map(|instance| (instance, id)));
            }
            Entry::Holding(id, holding) => {
                let before = replace(&mut self.holdings, &id, holding);
                unindex(&mut self.owners, before.iter().flat_map(Holding::partitions), &id);
                let held = self.holdings.get(&id).into_iter().flat_map(Holding::partitions);
                self.owners.extend(held.map(|partition| (*partition, id.clone())));
            }
        }
    }

    fn record(&mut self, step: &mut Step, entry: Entry) {
        step.write([entry.encode(step.group)]);
        self.apply(entry);
    }

    fn begin_rebalance(&mut self, step: &mut Step, cause: RebalanceCause) {
        let epoch = Epoch { number: self.epoch().saturating_add(1), began: Some(step.now.wall) };
        self.record(step, Entry::Epoch(Some(epoch)));
        step.effects.rebalances.push((step.group.clone(), cause.clone()));
        self.last_rebalance = Some(Rebalance { began: step.now.wall, cause });
    }

    /// Takes a member out, which frees its partitions.
    fn remove(&mut self, step: &mut Step, id: &Arc<str>) {
        self.record(step, Entry::Holding(id.clone(), None));
        self.end_membership(step, id);
        self.contacts.remove(id);
        self.sessions.remove(id);
    }

    /// Takes a member out, and leaves its holding as it is.
    fn end_membership(&mut self, step: &mut Step, id: &Arc<str>) {
        self.record(step, Entry::Target(id.clone(), None));
        self.record(step, Entry::Member(id.clone(), None));
        self.restrictions.remove(id);
        self.revocations.remove(id);
    }

    /// Deletes what is left of a group that has no members.
    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        if !self.is_blank() {
            self.ids().iter().for_each(|id| self.remove(step, id));
            self.record(step, Entry::TargetEpoch(None));
            self.record(step, Entry::Epoch(None));
            *self = Self::default();
        }
    }

    /// Every id that has a record. Most are members', but a holding can outlast its member.
    fn ids(&self) -> BTreeSet<Arc<str>> {
        self.members.keys().chain(self.targets.keys()).chain(self.holdings.keys()).cloned().collect()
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

    fn holding(&self, id: &str) -> &Holding {
        self.holdings.get(id).unwrap_or(&holding::NOTHING)
    }
}

/// As messages and records list them.
pub fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|partition| topics.entry(partition.topic).or_default().push(partition.index));
    topics
}

fn replace<T>(map: &mut BTreeMap<Arc<str>, T>, id: &Arc<str>, value: Option<T>) -> Option<T> {
    match value {
        Some(value) => map.insert(id.clone(), value),
        None => map.remove(id),
    }
}

/// Spares keys that name another member: a replay that races compaction can meet the successor first.
fn unindex<'a, K: Ord + 'a>(index: &mut BTreeMap<K, Arc<str>>, keys: impl Iterator<Item = &'a K>, id: &Arc<str>) {
    for key in keys {
        if index.get(key) == Some(id) {
            index.remove(key);
        }
    }
}
