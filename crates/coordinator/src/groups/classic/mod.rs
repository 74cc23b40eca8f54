//! The classic group protocol: every member joins, their leader assigns, and each then syncs to learn its share.
//!
//! ```text
//! Empty ──join──▶ Preparing ──all joined, or time is up──▶ Completing ──leader's sync──▶ Stable
//!   ▲               │  ▲                                       │                           │
//!   └──none joined──┘  └────────── a member joins, changes, leaves or falls silent ────────┘
//! ```
//!
//! Only Empty and Stable are written to the log. A rebalance that a failover interrupts starts again from there.

mod join;
mod members;
mod rebalance;
mod session;
mod sync;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use raftsman_ids::Timestamp;

pub(crate) use self::join::MemberIds;
use self::members::{Member, Members};
use crate::deadlines::Deadlines;
use crate::groups::effects::Step;
use crate::groups::stored::{Generation, StoredMember, generation_record};
use crate::groups::{GroupError, Rebalance, RequestId, RequestingMember};
use crate::record::reader::fits_a_string;

#[derive(Debug, Default)]
pub(crate) struct Classic {
    phase: Phase,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    /// When the last generation was written.
    since: Option<Timestamp>,
    members: Members,
    /// The members whose request is held: a join while Preparing, a sync while Completing.
    waiting: BTreeMap<Arc<str>, RequestId>,
    /// A member cannot send heartbeats while it waits, so its session does not run then.
    sessions: Deadlines,
    /// Ids that have been handed out, and not yet joined with.
    invited: Deadlines,
    /// The members of this generation that have yet to sync, and the time by which they must.
    unsynced: BTreeSet<Arc<str>>,
    sync_deadline: Option<Instant>,
    last_rebalance: Option<Rebalance>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Empty,
    Preparing {
        deadline: Instant,
        gathering: Option<Gathering>,
    },
    Completing,
    Stable,
}

/// The first rebalance of an empty group waits for as long as members keep coming, so that one rebalance does for all.
#[derive(Debug)]
struct Gathering {
    limit: Instant,
    newcomers: bool,
}

impl Classic {
    /// What the group's record does, live and on replay.
    pub(crate) fn apply(&mut self, generation: Option<Generation>) {
        let Some(Generation { protocol_type, number, protocol, leader, since, members }) = generation else {
            *self = Self::default();
            return;
        };
        let mut before = std::mem::take(&mut self.members);
        for StoredMember { profile, subscription, assignment } in members {
            // The record holds the chosen protocol alone. A member's others last for as long as its coordinator does.
            let chosen = (protocol.clone().unwrap_or_default(), subscription);
            let known = before.remove(&profile.id).map(|member| member.protocols);
            let protocols = known.filter(|known| known.contains(&chosen)).unwrap_or_else(|| vec![chosen]);
            self.members.insert(Member { profile, protocols, assignment });
        }
        self.phase = if self.members.is_empty() { Phase::Empty } else { Phase::Stable };
        (self.protocol_type, self.generation, self.protocol) = (protocol_type, number, protocol);
        (self.leader, self.since) = (leader, since);
    }

    /// Writes the current generation with these assignments, and applies it. False if the log could not take it.
    #[must_use]
    fn store(&mut self, step: &mut Step, assignment: impl Fn(&Member) -> Bytes) -> bool {
        let generation = self.snapshot(step, assignment);
        let written = step.write_together([generation_record(step.group, Some(&generation))]);
        if written {
            self.apply(Some(generation));
        }
        written
    }

    fn store_empty(&mut self, step: &mut Step) {
        let generation = self.snapshot(step, |member| member.assignment.clone());
        step.write([generation_record(step.group, Some(&generation))]);
        self.apply(Some(generation));
    }

    fn snapshot(&self, step: &Step, assignment: impl Fn(&Member) -> Bytes) -> Generation {
        let stored = |member: &Member| StoredMember {
            profile: member.profile.clone(),
            subscription: member.metadata(self.protocol.as_deref()).clone(),
            assignment: assignment(member),
        };
        Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since: Some(step.now.wall),
            members: self.members.iter().map(stored).collect(),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let rebalance = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => self.sync_deadline,
        };
        [rebalance, self.sessions.next(), self.invited.next()].into_iter().flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, step: &mut Step) {
        while self.invited.pop_due(step.now.instant).is_some() {}
        self.expire_sessions(step);
        self.expire_unsynced(step);
        self.advance_rebalance(step);
    }

    /// The id of the member that a request comes from, if that is a member of the current generation.
    fn authenticate(&self, requester: &RequestingMember) -> Result<Arc<str>, GroupError> {
        let member = self.members.identify(requester.member_id, requester.instance_id)?;
        if requester.generation == self.generation {
            Ok(member.profile.id.clone())
        } else {
            Err(GroupError::IllegalGeneration)
        }
    }

    /// Takes a member out, and answers the request that it has waiting with `error`.
    fn remove(&mut self, step: &mut Step, id: &str, error: GroupError) -> Option<Member> {
        self.refuse_waiting(step, id, error);
        self.sessions.remove(id);
        self.mark_synced(id);
        self.leader.take_if(|leader| **leader == *id);
        self.members.remove(id)
    }

    /// Holds a member's request. One that it sent earlier has been given up on, and is only answered to clear its way.
    fn hold(&mut self, step: &mut Step, id: &Arc<str>, ticket: RequestId) {
        self.refuse_waiting(step, id, GroupError::RebalanceInProgress);
        self.waiting.insert(id.clone(), ticket);
        self.sessions.remove(id);
    }

    fn refuse_waiting(&mut self, step: &mut Step, id: &str, error: GroupError) {
        match (self.waiting.remove(id), &self.phase) {
            (None, _) => {}
            (Some(ticket), Phase::Preparing { .. }) => step.refuse_join(ticket, id, error),
            (Some(ticket), _) => step.refuse_sync(ticket, error),
        }
    }

    fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }
}

/// Offsets may be kept under the empty group id, but no member may use it.
fn check_group_id(step: &Step) -> Result<(), GroupError> {
    let valid = !step.group.is_empty() && fits_a_string(step.group);
    if valid { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}
