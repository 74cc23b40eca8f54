//! The election timer. Its waits grow with what the links and the disks are measured to take.

use std::time::{Duration, Instant};

use raftsman_metadata::NodeKey;

use crate::latency::Latency;
use crate::liveness::TICK;

/// How often a Raft leader sends heartbeats. It has one in flight to a node, so a slower link gets one each round trip.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// For this long after a leader's message, on a fast link, a voter refuses to elect another.
const LEASE: Duration = Duration::from_millis(350);
/// A voter that has no leader stands after this, plus a random part of [`SPREAD`].
const PAUSE: Duration = Duration::from_millis(175);
const SPREAD: Duration = Duration::from_millis(150);
/// A voter that should give way stands this much later, so that it wins only if no fit one can.
const HANDICAP: Duration = Duration::from_secs(1);
/// The longest gap between a leader's messages that is taken for a slow link.
const MAX_GAP: Duration = Duration::from_secs(1);
/// A gap is remembered for this many times its own length. A slow link repeats it by then.
const GAP_MEMORY: u32 = 3;
/// A longer time between ticks means that this node stood still, and so could not have heard anyone.
const LONGEST_STEP: Duration = TICK.saturating_mul(2);

pub struct ElectionTimer {
    last_tick: Instant,
    role: Option<RaftRole>,
    phase: Phase,
    /// When the phase began, or the leader was last heard.
    since: Instant,
    /// The longest recent gap between the leader's messages, and when it is forgotten. It shows that a link has become
    /// slow sooner than a measured round trip can.
    gap: (Duration, Instant),
    /// The part of [`SPREAD`] that the next campaign waits.
    spread: Option<Duration>,
}

/// What this node's vote says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaftRole {
    Leading,
    Following {
        term: u64,
        leader: NodeKey,
    },
    /// The candidate, which may be this node, is not known to have won.
    Voting {
        term: u64,
        candidate: NodeKey,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct VoterView {
    pub role: RaftRole,
    /// A sync of the Raft log is under way. A campaign would have to wait for it.
    pub is_syncing: bool,
    /// This node is unfit to lead, and another voter is fit.
    pub should_transfer_lead: bool,
    pub round_trip_to_leader: Duration,
    /// The slowest of the voters.
    pub voters: Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElectionStep {
    /// The leader is silent, so this node may vote for another.
    EndLease,
    /// Ends the lease too, and asks for pre-votes.
    Campaign,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Leased,
    LeaseEnded,
    AwaitingVotes,
    AwaitingPreVotes,
}

impl ElectionTimer {
    pub fn new(now: Instant) -> Self {
        Self { last_tick: now, role: None, phase: Phase::Leased, since: now, gap: (Duration::ZERO, now), spread: None }
    }

    /// A message has arrived from the leader of this node's term, or of a later one.
    pub fn handle_leader_message(&mut self, now: Instant) {
        self.skip_standstill(now);
        let is_following = matches!(self.phase, Phase::Leased | Phase::LeaseEnded);
        let gap = if is_following { now.saturating_duration_since(self.since).min(MAX_GAP) } else { Duration::ZERO };
        if gap >= self.gap.0 || now >= self.gap.1 {
            self.gap = (gap, now + GAP_MEMORY * gap);
        }
        self.begin(Phase::Leased, now);
    }

    /// This must be called every [`TICK`]. `random` is at least 0 and less than 1.
    pub fn tick(&mut self, now: Instant, view: VoterView, random: f32) -> Option<ElectionStep> {
        self.skip_standstill(now);
        let is_new_role = self.role.replace(view.role) != Some(view.role);
        match view.role {
            RaftRole::Leading => self.begin(Phase::AwaitingVotes, now),
            RaftRole::Voting { .. } if is_new_role => self.begin(Phase::AwaitingVotes, now),
            RaftRole::Following { .. } if is_new_role => self.begin(Phase::Leased, now),
            // The sync may be of a vote, which the role does not show yet.
            _ if view.is_syncing && self.phase == Phase::AwaitingPreVotes => self.since = now,
            _ => {}
        }
        let slowness = self.gap.0.saturating_sub(HEARTBEAT_INTERVAL).max(view.round_trip_to_leader);
        let (lease, waited) = (LEASE + 2 * slowness, now.saturating_duration_since(self.since));
        let awaited = match self.phase {
            Phase::Leased | Phase::LeaseEnded => lease,
            Phase::AwaitingPreVotes => 2 * view.voters.round_trip,
            // A voter may have to finish one sync before it can begin that of its vote.
            Phase::AwaitingVotes => 2 * (view.voters.round_trip + view.voters.sync),
        };
        let spread = *self.spread.get_or_insert(SPREAD.mul_f32(random));
        if waited >= awaited + PAUSE + spread + if view.should_transfer_lead { HANDICAP } else { Duration::ZERO } {
            self.begin(Phase::AwaitingPreVotes, now);
            return Some(if view.is_syncing { ElectionStep::EndLease } else { ElectionStep::Campaign });
        }
        (self.phase == Phase::Leased && waited >= lease).then(|| {
            self.phase = Phase::LeaseEnded;
            ElectionStep::EndLease
        })
    }

    fn begin(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.since, self.spread) = (phase, now, None);
    }

    fn skip_standstill(&mut self, now: Instant) {
        self.since += now.saturating_duration_since(self.last_tick).saturating_sub(LONGEST_STEP);
        self.last_tick = now;
    }
}
