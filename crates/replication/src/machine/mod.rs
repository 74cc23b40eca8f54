//! The replica's state machine: its roles, and the effects that it asks its shell for.
//!
//! `leading`, `following`, `reading` and `syncing` hold the rest of its methods.

mod following;
mod leading;
mod reading;
mod syncing;

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::{BrokerEpoch, NodeId, Offset};
use raftsman_metadata::Partition;

use crate::follower::Follower;
use crate::leader::{Assignment, Leader, LeaderConfig};
use crate::log_view::{EpochStart, LogView};
use crate::sync_schedule::{SyncSchedule, Writeback};
use crate::waiters::Waiters;
pub use following::FetchPosition;
pub use leading::{Acks, FetchGrant};
pub use reading::ConsumerFetch;
pub use syncing::SyncPoint;

/// One replica of a partition. `W` is a token for a request that waits, and is only ever handed back.
///
/// The shell reports each event to a `handle_*` method, and makes any change to the log that the method returns. It
/// then calls [`Self::poll_effect`] until that gives `None`. No other event may come in between.
#[derive(Debug)]
pub struct ReplicaMachine<W> {
    config: LeaderConfig,
    role: Role,
    partition: Arc<Partition>,
    settings: ReplicaSettings,
    /// The nodes that cannot copy, and that a leader does not wait for (rule 17).
    sick_followers: Vec<NodeId>,
    /// The high watermark, which passes from one role to the next.
    high_watermark: Offset,
    commit_waiters: Waiters<W>,
    sync_waiters: Waiters<W>,
    schedule: SyncSchedule,
    /// Whether the leader's last piece asked this follower to sync (rule 12).
    leader_awaits_syncs: bool,
    /// The log has to start over, and the controller must first take it out of the ISR and the ELR (rule 15).
    must_withdraw: bool,
    /// The shell is busy with an [`Effect::Sync`].
    is_syncing: bool,
    /// The shell is busy with an [`Effect::WriteBack`].
    is_writing_back: bool,
    /// The shell is sending ticks. It sends none to an idle replica, which therefore costs nothing.
    is_ticking: bool,
    pending: PendingEffects,
}

#[derive(Debug)]
enum Role {
    Leader(Box<Leader>),
    Follower(Follower),
    /// The partition has no leader, or the broker is stopping.
    Leaderless,
    /// The log has failed or was deleted. No other role follows this one: a reopened log gets a new machine (rule 11).
    Offline,
}

/// A topic's settings, as they apply to one replica.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaSettings {
    pub min_insync_replicas: usize,
    /// `write.caching`, unless `flush.messages=1` overrides it.
    pub write_caching: bool,
    /// `flush.messages`.
    pub flush_messages: Option<u64>,
    /// `flush.ms`.
    pub flush_after: Option<Duration>,
    /// The bytes a second at which a leader sends to followers outside the ISR (KIP-73).
    pub leader_throttle: Option<u64>,
    /// The bytes a second at which a follower outside the ISR fetches.
    pub follower_throttle: Option<u64>,
}

/// Work for the shell.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect<W> {
    /// Wake the followers' senders, since the leader's log has grown.
    Appended,
    /// Tell the log and the waiting fetches. The high watermark falls only when a follower truncates.
    HighWatermarkMoved(Offset),
    /// Wake every fetch.
    RoleChanged,
    /// What this waiter asked for has happened.
    Acknowledge(W),
    /// The role that this waiter relied on has ended, so its records may or may not survive (rule 2).
    Reject(W),
    /// Send [`Leader::proposal`] to the controller, again and again until there is none (rule 5).
    ProposeIsr,
    /// Tell the controller that the log has failed (rule 11).
    ReportFailure,
    /// Call [`ReplicaMachine::handle_tick`] regularly, until it returns false.
    StartTicking,
    /// Sync the log at once, and again for as long as [`ReplicaMachine::continue_syncing`] returns true.
    Sync,
    /// Sync the log in the background, and then call [`ReplicaMachine::handle_writeback_done`].
    WriteBack(Writeback),
}

/// What a request has to wait for before it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The high watermark reaching this offset.
    Commit(Offset),
    /// The end of a sync that leaves the log on disk up to this offset.
    Sync(Offset),
}

/// The effects that have yet to be polled. They are flags, so that no event allocates.
#[derive(Debug, Default)]
struct PendingEffects {
    appended: bool,
    high_watermark_moved: bool,
    role_changed: bool,
    isr_proposal: bool,
    failure_report: bool,
    ticking: bool,
    writeback: Option<Writeback>,
}

impl<W> ReplicaMachine<W> {
    /// A replica that has no role yet. `high_watermark` is from the checkpoint, and must lie within the log.
    pub fn new(config: LeaderConfig, high_watermark: Offset) -> Self {
        Self {
            config,
            role: Role::Leaderless,
            partition: Arc::default(),
            settings: ReplicaSettings::default(),
            sick_followers: Vec::new(),
            high_watermark,
            commit_waiters: Waiters::new(),
            sync_waiters: Waiters::new(),
            schedule: SyncSchedule::default(),
            leader_awaits_syncs: false,
            must_withdraw: false,
            is_syncing: false,
            is_writing_back: false,
            is_ticking: false,
            pending: PendingEffects::default(),
        }
    }

    /// Takes the role that the controller has given the replica. Returns the start of an epoch that it begins to lead.
    ///
    /// In a new epoch, followers' lag counts only after `lag_allowance`. Here and in other methods, `active_epoch`
    /// gives the broker epoch of a node that is neither fenced nor stopping.
    #[must_use = "the log must record the start of the epoch"]
    pub fn handle_partition(
        &mut self,
        now: Instant,
        log: &impl LogView,
        partition: Arc<Partition>,
        settings: ReplicaSettings,
        lag_allowance: Duration,
        active_epoch: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) -> Option<EpochStart> {
        let (epoch, own, mut began) = (partition.leader_epoch, self.config.node, None);
        let assignment = Assignment {
            epoch: partition.epoch,
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
            minimum_isr: partition.minimum_isr(settings.min_insync_replicas),
            write_caching: settings.write_caching,
        };
        (self.partition, self.settings) = (partition, settings);
        match (&mut self.role, self.partition.leader) {
            (Role::Offline, _) => {
                // The controller may have forgotten, as when one move took the replica away and another brought it
                // back.
                self.pending.failure_report |= !self.partition.failed.contains(&own);
                return None;
            }
            (Role::Leader(leader), _) if leader.epoch() == epoch => leader.handle_assignment(now, assignment),
            (Role::Follower(follower), _) if follower.epoch() == epoch => {}
            (_, None) => self.change_role(Role::Leaderless),
            (_, Some(leader)) if leader != own => {
                self.change_role(Role::Follower(Follower::new(leader, epoch, self.high_watermark)));
            }
            (_, Some(_)) => {
                let (end, committed) = (log.end(), self.high_watermark);
                let leader = Leader::new(now, lag_allowance, self.config, epoch, assignment, end, committed);
                self.change_role(Role::Leader(Box::new(leader)));
                began = Some(EpochStart { epoch, offset: end });
            }
        }
        self.review_isr(now, log, active_epoch);
        self.start_ticking();
        began
    }

    /// A write or a sync has failed, so the replica goes offline (rule 11). Returns false if it already was.
    pub fn handle_failure(&mut self) -> bool {
        let was_online = !self.is_offline();
        if was_online {
            self.change_role(Role::Offline);
            self.pending.failure_report = true;
        }
        was_online
    }

    /// The replica is no longer assigned to this broker.
    pub fn handle_removal(&mut self) {
        self.change_role(Role::Offline);
    }

    /// The broker is stopping, so the replica neither leads nor follows from now on.
    pub fn handle_shutdown(&mut self) {
        if !self.is_offline() {
            self.change_role(Role::Leaderless);
        }
    }

    /// Holds `waiter` until it comes back in an [`Effect::Acknowledge`] or an [`Effect::Reject`].
    pub fn add_waiter(&mut self, wait: Wait, waiter: W) {
        match wait {
            Wait::Commit(end) => self.commit_waiters.add(end, waiter),
            Wait::Sync(end) => self.sync_waiters.add(end, waiter),
        }
    }

    /// The next thing for the shell to do.
    pub fn poll_effect(&mut self, now: Instant, log: &impl LogView) -> Option<Effect<W>> {
        let pending = &mut self.pending;
        let effect = if take(&mut pending.appended) {
            Effect::Appended
        } else if let Some((waiter, succeeded)) = self.sync_waiters.poll().or_else(|| self.commit_waiters.poll()) {
            if succeeded { Effect::Acknowledge(waiter) } else { Effect::Reject(waiter) }
        } else if take(&mut pending.high_watermark_moved) {
            Effect::HighWatermarkMoved(self.high_watermark)
        } else if take(&mut pending.role_changed) {
            Effect::RoleChanged
        } else if take(&mut pending.isr_proposal) {
            Effect::ProposeIsr
        } else if take(&mut pending.failure_report) {
            Effect::ReportFailure
        } else if take(&mut pending.ticking) {
            Effect::StartTicking
        } else if let Some(work) = pending.writeback.take() {
            Effect::WriteBack(work)
        } else if !self.is_syncing && self.continue_syncing(now, log) {
            Effect::Sync
        } else {
            return None;
        };
        Some(effect)
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The partition, as the controller last described it.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn is_offline(&self) -> bool {
        matches!(self.role, Role::Offline)
    }

    /// The log of a replica that is about to lead has been emptied, and begins again where the bucket's records end.
    pub fn handle_restart(&mut self, offset: Offset) {
        self.change_role(Role::Leaderless);
        self.high_watermark = offset;
    }

    fn change_role(&mut self, role: Role) {
        // Waiters outlive a change to the very next epoch, since no other node can have led in between (rule 2).
        let leads_on =
            matches!((&self.role, &role), (Role::Leader(old), Role::Leader(new)) if old.epoch().next() == new.epoch());
        if !leads_on {
            self.commit_waiters.fail_all();
            self.sync_waiters.fail_all();
        }
        self.role = role;
        self.pending.role_changed = true;
    }

    /// Takes over the role's high watermark, and releases the waiters that it has passed. Any event that may move
    /// the high watermark, or leave a follower behind, ends with this.
    fn settle(&mut self) {
        let high_watermark = match &self.role {
            Role::Leader(leader) => leader.high_watermark(),
            Role::Follower(follower) => follower.high_watermark(),
            Role::Leaderless | Role::Offline => return,
        };
        if replace(&mut self.high_watermark, high_watermark) != high_watermark {
            self.commit_waiters.release_up_to(high_watermark);
            self.pending.high_watermark_moved = true;
            // Ticks are also what gets the high watermark checkpointed.
            self.start_ticking();
        } else if !self.is_ticking && self.has_lagging_follower() {
            self.start_ticking();
        }
    }

    fn start_ticking(&mut self) {
        self.pending.ticking |= !replace(&mut self.is_ticking, true);
    }

    /// Whether a leader has a follower to give up on, should it not catch up in time.
    fn has_lagging_follower(&self) -> bool {
        matches!(&self.role, Role::Leader(leader) if leader.next_deadline().is_some())
    }

    /// The bytes a second at which `follower` may catch up, if that is limited. A member of the ISR never is.
    fn throttle_of(&self, follower: NodeId, configured: Option<u64>) -> Option<u64> {
        if self.partition.isr.contains(&follower) {
            return None;
        }
        let moving = self.partition.reassignment.as_ref().filter(|moving| !moving.from.contains(&follower));
        moving.and_then(|moving| moving.throttle).or(configured)
    }
}
