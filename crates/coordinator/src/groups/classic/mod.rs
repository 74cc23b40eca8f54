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
mod migration;
mod rebalance;
pub(super) mod records;
mod session;
mod sync;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use raftsman_ids::Timestamp;

use self::members::Members;
use self::records::{GroupMetadata, MemberMetadata, group_metadata_record};
use crate::deadlines::Deadlines;
use crate::groups::classic_member::{ClassicMember, PENDING_MEMBER_BYTES};
use crate::groups::context::Context;
use crate::groups::{GroupError, Rebalance, RequestId, RequestingMember};
use crate::record::reader::fits_a_string;

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    /// When the last generation was written.
    since: Option<Timestamp>,
    members: Members,
    /// The members whose request is parked: a JoinGroup while preparing, a SyncGroup while completing.
    waiting: BTreeMap<Arc<str>, RequestId>,
    /// When each member's session expires. A waiting member cannot send heartbeats, so its session does not run.
    sessions: Deadlines,
    /// ClassicMember ids that were handed out with MEMBER_ID_REQUIRED, and have not yet joined.
    pending_members: Deadlines,
    /// The members of this generation that have yet to sync, and the time by which they must.
    unsynced: BTreeSet<Arc<str>>,
    sync_deadline: Option<Instant>,
    /// The members that came from a consumer group with an older epoch than the generation. Each may use its epoch until
    /// the next generation, and so can commit before it joins again.
    lagging: BTreeMap<Arc<str>, i32>,
    last_rebalance: Option<Rebalance>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Empty,
    Preparing {
        deadline: Instant,
        initial_delay: Option<InitialDelay>,
    },
    Completing,
    Stable,
}

/// Kafka's `group.initial.rebalance.delay.ms`: the first rebalance of an empty group waits for as long as members keep
/// arriving, so that one rebalance serves them all.
#[derive(Debug)]
struct InitialDelay {
    limit: Instant,
    has_new_members: bool,
}

impl ClassicGroup {
    /// Applies the group's record, both live and on replay.
    pub(crate) fn apply(&mut self, generation: Option<GroupMetadata>) {
        let Some(GroupMetadata { protocol_type, number, protocol, leader, since, members }) = generation else {
            *self = Self::default();
            return;
        };
        let mut before = std::mem::take(&mut self.members);
        for MemberMetadata { info, subscription, assignment } in members {
            // The record holds only the chosen protocol. A member's other protocols are kept in memory until a
            // failover.
            let chosen = (protocol.clone().unwrap_or_default(), subscription);
            let known = before.remove(&info.id).map(|member| member.protocols);
            let protocols = known.filter(|known| known.contains(&chosen)).unwrap_or_else(|| vec![chosen]);
            self.members.insert(ClassicMember { info, protocols, assignment });
        }
        self.phase = if self.members.is_empty() { Phase::Empty } else { Phase::Stable };
        (self.protocol_type, self.generation, self.protocol) = (protocol_type, number, protocol);
        (self.leader, self.since) = (leader, since);
    }

    /// Writes the current generation with these assignments, and applies it. Returns false if it does not fit in a
    /// batch.
    #[must_use]
    fn store(&mut self, ctx: &mut Context, assignment: impl Fn(&ClassicMember) -> Bytes) -> bool {
        let generation = self.snapshot(ctx, assignment);
        let written = ctx.write_atomically([group_metadata_record(ctx.group, Some(&generation))]);
        if written {
            self.apply(Some(generation));
        }
        written
    }

    fn store_empty(&mut self, ctx: &mut Context) {
        let generation = self.snapshot(ctx, |member| member.assignment.clone());
        ctx.write([group_metadata_record(ctx.group, Some(&generation))]);
        self.apply(Some(generation));
    }

    fn snapshot(&self, ctx: &Context, assignment: impl Fn(&ClassicMember) -> Bytes) -> GroupMetadata {
        let stored = |member: &ClassicMember| MemberMetadata {
            info: member.info.clone(),
            subscription: member.metadata(self.protocol.as_deref()).clone(),
            assignment: assignment(member),
        };
        GroupMetadata {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since: Some(ctx.now.wall),
            members: self.members.iter().map(stored).collect(),
        }
    }

    /// The memory that the members take, and the ids that have been handed out.
    pub(crate) fn bytes(&self) -> usize {
        self.members.bytes() + self.pending_members.len() * PENDING_MEMBER_BYTES + self.protocol_type.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let rebalance = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => self.sync_deadline,
        };
        [rebalance, self.sessions.next(), self.pending_members.next()].into_iter().flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        while self.pending_members.pop_due(ctx.now.instant).is_some() {}
        self.expire_sessions(ctx);
        self.expire_unsynced(ctx);
        self.advance_rebalance(ctx);
    }

    /// The id of the member that a request comes from, if that is a member of the current generation.
    fn validate_member(&self, requester: &RequestingMember) -> Result<Arc<str>, GroupError> {
        let member = self.members.identify(requester.member_id, requester.instance_id)?;
        if requester.generation == self.generation_of(&member.info.id) {
            Ok(member.info.id.clone())
        } else {
            Err(GroupError::IllegalGeneration)
        }
    }

    /// Removes a member, and fails any request that it has parked with `error`.
    fn remove(&mut self, ctx: &mut Context, id: &str, error: GroupError) -> Option<ClassicMember> {
        self.fail_waiting(ctx, id, error);
        self.sessions.remove(id);
        self.mark_synced(id);
        self.leader.take_if(|leader| **leader == *id);
        self.members.remove(id)
    }

    /// Parks a member's request. The client has given up on any earlier one, which is failed so that it frees the
    /// connection.
    fn park(&mut self, ctx: &mut Context, id: &Arc<str>, request_id: RequestId) {
        self.fail_waiting(ctx, id, GroupError::RebalanceInProgress);
        self.waiting.insert(id.clone(), request_id);
        self.sessions.remove(id);
    }

    fn fail_waiting(&mut self, ctx: &mut Context, id: &str, error: GroupError) {
        match (self.waiting.remove(id), &self.phase) {
            (None, _) => {}
            (Some(request_id), Phase::Preparing { .. }) => ctx.fail_join(request_id, id, error),
            (Some(request_id), _) => ctx.fail_sync(request_id, error),
        }
    }

    fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }
}

/// Checks the group id of a member's request. Offsets may be kept under the empty id, but no member may use it.
fn check_group_id(ctx: &Context) -> Result<(), GroupError> {
    let valid = !ctx.group.is_empty() && fits_a_string(ctx.group);
    if valid { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}
