//! One partition on this broker: its log, its role, and whoever waits on it, under one lock.

mod cleaning;
mod following;
mod leading;
mod lock;
mod lost_tail;
mod reading;
mod removals;
mod scrubbing;
mod services;
mod syncing;
mod tailers;
mod transacting;
mod waiters;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_controller::ReplicaReport;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId, TopicPartition};
use raftsman_log::{Log, LogDir, LogError};
use raftsman_metadata::{Partition, Topic};
use raftsman_replication::{Assignment, Follower, History, Leader};
use tracing::{debug, error};

use crate::meters::TopicMeter;
use crate::settings::TopicSettings;
use crate::storage::Recovered;
pub(crate) use following::{FetchPlan, FetchPosition, FollowUp};
pub(crate) use leading::{Acks, WriteError};
use lock::Lock;
use lost_tail::LostTail;
pub(crate) use reading::{Reader, Reading, Wanted};
use removals::Copying;
use scrubbing::Troubles;
pub(crate) use services::{Queues, Services};
use syncing::Durability;
pub(crate) use transacting::{Clearance, Isolation};
pub(crate) use waiters::Acknowledgement;
use waiters::Waiters;
use watch::{News, Subscribers};
pub(crate) use watch::{Subscription, Watcher};

pub(crate) struct Replica {
    pub(crate) id: PartitionId,
    pub(crate) name: TopicPartition,
    pub(crate) meter: Arc<TopicMeter>,
    services: Arc<Services>,
    state: Lock<State>,
    /// Held for the length of a sync, since a log runs one at a time. Taken before `state`.
    sync_turn: Mutex<()>,
}

struct State {
    log: Log,
    role: Role,
    partition: Arc<Partition>,
    settings: Arc<TopicSettings>,
    /// The role's, as waiters and subscribers last heard it. It passes from one role to the next.
    high_watermark: Offset,
    awaiting_commit: Waiters,
    awaiting_sync: Waiters,
    subscribers: Subscribers,
    durability: Durability,
    /// The log start that each follower last reported.
    follower_starts: Vec<(NodeId, Offset)>,
    tailers: tailers::Tailers,
    copying: Copying,
    /// Where the next compaction begins.
    first_dirty: Offset,
    troubles: Troubles,
    lost_tail: Option<LostTail>,
    /// Whether the scrubber has it.
    is_suspect: bool,
    /// Whether the scrubber is to take it out of the ISR, so that it can start over.
    must_withdraw: bool,
    /// Whether the ticker has it. An idle replica costs nothing.
    is_ticking: bool,
}

enum Role {
    Leader(Box<Leader>),
    Follower(Follower),
    /// The partition has no leader, or the broker is stopping.
    Idle,
    /// The log failed or was deleted. There is no way back.
    Gone,
}

impl Replica {
    pub(crate) fn new(
        id: PartitionId,
        name: TopicPartition,
        Recovered { log, high_watermark, stored_high_watermark, .. }: Recovered,
        settings: Arc<TopicSettings>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        let state = State {
            lost_tail: LostTail::find(&name, &log, stored_high_watermark),
            first_dirty: log.start_offset(),
            log,
            role: Role::Idle,
            partition: Arc::default(),
            settings,
            high_watermark,
            awaiting_commit: Waiters::default(),
            awaiting_sync: Waiters::default(),
            subscribers: Subscribers::default(),
            durability: Durability::default(),
            follower_starts: Vec::new(),
            tailers: tailers::Tailers::default(),
            copying: Copying::new(Instant::now()),
            troubles: Troubles::default(),
            is_suspect: false,
            must_withdraw: false,
            is_ticking: false,
        };
        let meter = services.meters.topics.of(id.topic);
        Arc::new(Self { id, name, meter, services, state: Lock::new(state), sync_turn: Mutex::default() })
    }

    /// Takes the role that the controller has given it. In a new epoch, followers' lag counts only after `allowance`.
    pub(crate) fn assign(
        self: &Arc<Self>,
        topic: &Topic,
        partition: &Arc<Partition>,
        settings: &Arc<TopicSettings>,
        allowance: Duration,
    ) {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        state.log.set_config(settings.log.clone());
        state.settings = settings.clone();
        state.partition = partition.clone();
        state.lost_tail.iter_mut().for_each(|lost| lost.handle_epoch(partition.leader_epoch));
        let assignment = Assignment {
            epoch: partition.epoch,
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
            minimum_isr: partition.minimum_isr(topic.min_insync_replicas),
            write_caching: settings.write_caching,
        };
        match &mut state.role {
            Role::Gone if partition.failed.contains(&self.services.node) => return,
            // The controller may have forgotten, as when a move took the replica away and another brought it back.
            Role::Gone => return self.services.report_failure(self.id),
            Role::Leader(leader) if leader.epoch() == partition.leader_epoch => {
                leader.handle_assignment(now, assignment)
            }
            Role::Follower(follower) if follower.epoch() == partition.leader_epoch => {}
            _ => self.begin_epoch(state, now + allowance, assignment),
        }
        self.propose_isr(state, now);
        self.settle(state);
        self.start_ticking(state);
    }

    fn begin_epoch(&self, state: &mut State, from: Instant, assignment: Assignment) {
        let (leader, epoch, end) = (state.partition.leader, state.partition.leader_epoch, state.log.end_offset());
        let role = match leader {
            None => Role::Idle,
            Some(leader) if leader != self.services.node => {
                Role::Follower(Follower::new(leader, epoch, state.high_watermark))
            }
            Some(_) => {
                if let Err(error) = state.log.reach_epoch(epoch, end) {
                    return self.go_offline(state, &error);
                }
                let config = self.services.leader_config;
                Role::Leader(Box::new(Leader::new(from, config, epoch, assignment, end, state.high_watermark)))
            }
        };
        debug!("{}: the leader is {leader:?} in epoch {epoch}, and the log ends at {end}", self.name);
        state.change_role(role);
    }

    /// Lets everyone who waits on the replica see what the last event did. Every event ends with this.
    fn settle(self: &Arc<Self>, state: &mut State) {
        if state.log.skipped_damage().is_some() {
            self.request_scrub(state);
        }
        let high_watermark = match &state.role {
            Role::Leader(leader) => leader.high_watermark(),
            Role::Follower(follower) => follower.high_watermark(),
            Role::Idle | Role::Gone => return,
        };
        if high_watermark != state.high_watermark {
            state.high_watermark = high_watermark;
            state.log.handle_high_watermark(high_watermark);
            state.awaiting_commit.release_up_to(high_watermark);
            state.subscribers.tell(News::Committed);
            self.start_ticking(state);
        }
        if !state.is_ticking && state.awaits_follower() {
            self.start_ticking(state);
        }
        self.sync_if_due(state);
    }

    /// What a client is told of an error from the log. If it was a failed write, the replica goes offline (rule 11).
    fn handle_error(&self, state: &mut State, error: &LogError) -> ResponseError {
        if state.log.is_poisoned() {
            self.go_offline(state, error);
        } else if matches!(error, LogError::Damaged { .. } | LogError::Read { .. }) {
            self.request_scrub(state);
        } else {
            debug!("{}: {error}", self.name);
        }
        ResponseError::KafkaStorageError
    }

    fn go_offline(&self, state: &mut State, error: &LogError) {
        if !matches!(state.role, Role::Gone) {
            error!("{}: the replica is offline until this node restarts: {error}", self.name);
            state.change_role(Role::Gone);
            self.services.report_failure(self.id);
        }
    }

    /// Neither leads nor follows from now on, since the broker is stopping.
    pub(crate) fn resign(&self) {
        let mut state = self.state.lock();
        if !matches!(state.role, Role::Gone) {
            state.change_role(Role::Idle);
        }
    }

    /// As [`Log::abandon`], since the replica is no longer assigned here. It blocks.
    pub(crate) fn abandon(&self) -> Option<LeaderEpoch> {
        let mut state = self.state.lock();
        state.change_role(Role::Gone);
        state.log.abandon()
    }

    /// Syncs and closes the logs, and returns whether none had failed. It blocks.
    pub(crate) fn close_all<'a>(dir: &LogDir, replicas: impl Iterator<Item = &'a Arc<Self>>) -> Result<bool, LogError> {
        let mut locked: Vec<_> = replicas.map(|replica| (replica.sync_turn.lock(), replica.state.lock())).collect();
        let total = locked.len();
        locked.retain(|(_, state)| !matches!(state.role, Role::Gone));
        Log::close_all(dir, locked.iter_mut().map(|(_, state)| &mut state.log))?;
        Ok(locked.len() == total)
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.state.lock().role, Role::Gone)
    }

    pub(crate) fn high_watermark(&self) -> Option<Offset> {
        let state = self.state.lock();
        (!matches!(state.role, Role::Gone)).then_some(state.high_watermark)
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.state.lock().log.size_bytes()
    }

    /// `None` if the log has failed, since then nothing is known of it.
    pub(crate) fn report(&self, broker_epoch: BrokerEpoch) -> Option<ReplicaReport> {
        let state = self.state.lock();
        (!matches!(state.role, Role::Gone)).then(|| ReplicaReport {
            partition: self.id,
            node: self.services.node,
            broker_epoch,
            leader_epoch: state.partition.leader_epoch,
            reached_epoch: state.log.reached_epoch(),
            start: state.log.start_offset(),
            end: state.log.end_offset(),
            high_watermark: state.high_watermark,
            size_bytes: state.log.size_bytes(),
            has_aborts: state.log.aborted().is_some(),
            tailers: state.tailers.at(state.high_watermark),
            last_stable_offset: (state.leader(None).ok().and_then(Leader::latest_offset))
                .map(|latest| state.log.last_stable_offset(latest)),
        })
    }
}

impl State {
    fn change_role(&mut self, role: Role) {
        // Rule 2. With the very next epoch, no one else can have led in between.
        let unbroken =
            matches!((&self.role, &role), (Role::Leader(old), Role::Leader(new)) if old.epoch().next() == new.epoch());
        if !unbroken {
            self.awaiting_commit.fail_all();
            self.awaiting_sync.fail_all();
        }
        self.role = role;
        self.follower_starts.clear();
        self.copying = Copying::new(Instant::now());
        self.subscribers.tell(News::Changed);
    }

    /// The leader, if this replica is it and the caller knows of the same epoch.
    fn leader(&self, known_epoch: Option<LeaderEpoch>) -> Result<&Leader, ResponseError> {
        match (&self.role, known_epoch) {
            (_, Some(known)) if known < self.partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            (_, Some(known)) if known > self.partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            (Role::Leader(leader), _) => Ok(leader),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Whether a leader has a follower to give up on, should it not catch up in time.
    fn awaits_follower(&self) -> bool {
        self.leader(None).is_ok_and(|leader| leader.next_deadline().is_some())
    }

    fn reported_start(&self, follower: NodeId) -> Option<Offset> {
        self.follower_starts.iter().find(|(node, _)| *node == follower).map(|(_, start)| *start)
    }

    /// The rate at which `follower` may be brought up to date, if it is limited. It never is for one in sync.
    fn catch_up_rate(&self, follower: NodeId, configured: Option<u64>) -> Option<u64> {
        if self.partition.isr.contains(&follower) {
            return None;
        }
        let moving = self.partition.reassignment.as_ref().filter(|moving| !moving.from.contains(&follower));
        moving.and_then(|moving| moving.throttle).or(configured)
    }
}

/// A log, as the replication state machines see it.
struct Epochs<'a>(&'a Log);

impl History for Epochs<'_> {
    fn start(&self) -> Offset {
        self.0.start_offset()
    }

    fn end(&self) -> Offset {
        self.0.end_offset()
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.0.end_of_epoch(epoch)
    }
}
