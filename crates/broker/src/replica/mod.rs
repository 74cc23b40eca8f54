//! One partition on this broker: a log and its [`ReplicaMachine`], under one lock.
//!
//! The machine makes the decisions. This shell reports events to it, does the work on the log, and carries out its
//! effects in [`Replica::run_effects`].

mod archiving;
mod cleaning;
mod first_syncs;
mod follower_reads;
mod following;
mod latest_offset_clients;
mod leading;
mod lost_tail;
mod mirroring;
mod offline;
mod offset_lookup;
mod reading;
mod record_lookup;
mod remote_reading;
mod removals;
mod scrubbing;
mod search;
mod sending;
mod services;
mod share_reading;
mod syncing;
mod tiering;
mod transactions;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_host::sync::{JobLock, Lock};
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, Offset, PartitionId, TopicId, TopicPartition};
use raftsman_log::{Log, LogDir, LogError};
use raftsman_metadata::{Partition, RemoteLog, Topic};
use raftsman_peer::broker::ReplicaReport;
use raftsman_replication::{Effect, Leader, LogPosition, LogView, ReplicaMachine, Wait};
use tokio::sync::oneshot;
use tracing::debug;

use crate::meters::TopicMeter;
use crate::settings::TopicSettings;
pub use archiving::{BackupPin, LeaderLog};
pub(crate) use follower_reads::FollowerLink;
pub use follower_reads::ReadScope;
pub(crate) use following::{Copied, FetchPlan, FollowUp};
use latest_offset_clients::LatestOffsetClients;
pub use leading::{WriteError, Written};
use lost_tail::LostTail;
pub use mirroring::CopyExtent;
pub(crate) use reading::file_ranges;
pub use reading::{PartitionFetch, ReadResult, Records};
use scrubbing::LogFaults;
pub(crate) use sending::{Cursor, Follower, FollowerRead};
pub(crate) use services::{Queues, Services};
pub(crate) use share_reading::ShareRead;
pub(crate) use syncing::Journaling;
pub use transactions::{Isolation, TxnVerification};
use watch::{FetchEvent, Subscribers};
pub(crate) use watch::{Interest, Signal};
pub use watch::{Subscription, Watcher};

/// One partition on this broker.
pub struct Replica {
    pub id: PartitionId,
    pub name: TopicPartition,
    pub(crate) meter: Arc<TopicMeter>,
    services: Arc<Services>,
    state: Lock<State>,
    /// Held for the length of a sync of the segments, since a log runs one at a time, and of a reopening. It is taken before `state`.
    sync_turn: JobLock<()>,
    /// Held by whoever changes the partition's manifest.
    pub upload_turn: tokio::sync::Mutex<()>,
}

struct State {
    log: Log,
    machine: ReplicaMachine<oneshot::Sender<()>>,
    settings: Arc<TopicSettings>,
    /// What the bucket holds of the partition. With it, `log` has only the records from the local start on.
    remote: Option<Arc<RemoteLog>>,
    /// The offsets for which fetches wait for the bucket.
    awaited_downloads: BTreeSet<Offset>,
    is_restoring: bool,
    backup_pins: usize,
    /// How many times DeleteRecords has gone ahead in spite of a pin.
    broken_pins: u64,
    subscribers: Subscribers,
    latest_offset_clients: LatestOffsetClients,
    /// Where the next compaction begins.
    first_dirty: Offset,
    faults: LogFaults,
    lost_tail: Option<LostTail>,
    is_queued_for_scrub: bool,
    is_removed: bool,
    /// The scrubber has asked the controller to withdraw the replica, and has yet to have it restored.
    is_withdrawn_for_repair: bool,
    /// The log has been reopened after a failure, and has yet to finish a sync.
    awaits_trial_sync: bool,
}

/// Resolves once the awaited records are safe. It fails if the replica stops leading first.
pub type Acknowledgement = oneshot::Receiver<()>;

/// A log that has been opened, and is not yet a replica.
pub(crate) struct Recovered {
    pub(crate) topic: TopicId,
    pub(crate) log: Log,
    pub(crate) high_watermark: Offset,
    /// The high watermark in the checkpoint, even if the log no longer reaches that far.
    pub(crate) stored_high_watermark: Option<Offset>,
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
            machine: ReplicaMachine::new(services.leader_config, high_watermark),
            settings,
            remote: None,
            awaited_downloads: BTreeSet::new(),
            is_restoring: false,
            backup_pins: 0,
            broken_pins: 0,
            subscribers: Subscribers::default(),
            latest_offset_clients: LatestOffsetClients::default(),
            faults: LogFaults::default(),
            is_queued_for_scrub: false,
            is_removed: false,
            is_withdrawn_for_repair: false,
            awaits_trial_sync: false,
        };
        let meter = services.meters.topics.of(id.topic);
        Arc::new(Self {
            id,
            name,
            meter,
            services,
            state: Lock::new(state),
            sync_turn: JobLock::default(),
            upload_turn: Default::default(),
        })
    }

    /// Takes the role that the controller has given it. In a new epoch, followers' lag counts only after `allowance`.
    pub(crate) fn assign(
        self: &Arc<Self>,
        topic: &Topic,
        partition: &Arc<Partition>,
        settings: &Arc<TopicSettings>,
        allowance: Duration,
    ) {
        let (now, own) = (time::now(), settings.of_replica(topic, self.id.index));
        let turn = self.must_join_remote_log(partition).then(|| self.sync_turn.lock());
        let state = &mut *self.state.lock();
        state.log.set_config(settings.log.clone());
        state.settings = settings.clone();
        (state.remote, state.is_restoring) = (partition.remote.clone(), topic.restoring_from.is_some());
        if turn.is_some() {
            self.join_remote_log(state);
        }
        state.lost_tail.iter_mut().for_each(|lost| lost.handle_epoch(partition.leader_epoch));
        state.machine.set_sick_followers(&self.services.sick_followers.borrow());
        let (log, active) = (&LogFacts(&state.log), self.services.active_epoch());
        if let Some(start) = state.machine.handle_partition(now, log, partition.clone(), own, allowance, active)
            && let Err(error) = state.log.reach_epoch(start.epoch, start.offset)
        {
            self.go_offline(state, &error);
        }
        self.abort_mirrored_transactions(state);
        state.subscribers.notify(FetchEvent::Changed);
        self.run_effects(state, now);
    }

    /// Does what the machine asks for. Every event that is reported to the machine ends with this.
    fn run_effects(self: &Arc<Self>, state: &mut State, now: Instant) {
        if state.log.skipped_damage().is_some() && !state.machine.is_offline() {
            self.queue_scrub(state);
        }
        while let Some(effect) = state.machine.poll_effect(now, &LogFacts(&state.log)) {
            match effect {
                Effect::Appended => state.subscribers.notify(FetchEvent::Appended),
                Effect::HighWatermarkMoved(high_watermark) => {
                    state.log.handle_high_watermark(high_watermark);
                    state.subscribers.notify(FetchEvent::Committed);
                }
                Effect::RoleChanged => {
                    let (Partition { leader, leader_epoch, .. }, end) =
                        (state.machine.partition(), state.log.end_offset());
                    debug!(
                        "{}: the leader is {leader:?} in epoch {leader_epoch}, and the log ends at {end}",
                        self.name
                    );
                    state.subscribers.notify(FetchEvent::Changed);
                }
                Effect::Acknowledge(waiter) => _ = waiter.send(()),
                Effect::Reject(waiter) => drop(waiter),
                Effect::ProposeIsr => _ = self.services.proposing.send(self.clone()),
                Effect::ReportFailure => self.services.report_failure(self.id),
                Effect::StartTicking => _ = self.services.to_tick.send(self.clone()),
                Effect::Sync => self.start_sync(state, now),
                Effect::WriteBack(work) => _ = self.services.to_write_back.send((self.clone(), work)),
            }
        }
    }

    /// Acts on an error from the log, and returns what a client is told. After a failed write the replica goes offline
    /// (rule 11).
    fn handle_error(self: &Arc<Self>, state: &mut State, error: &LogError) -> ResponseError {
        if state.log.is_poisoned() {
            self.go_offline(state, error);
        } else if matches!(error, LogError::Damaged { .. } | LogError::Read { .. }) {
            self.queue_scrub(state);
        } else {
            debug!("{}: {error}", self.name);
        }
        ResponseError::KafkaStorageError
    }

    /// Gives up the replica's role, since the broker is stopping.
    pub(crate) fn resign(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.machine.handle_shutdown();
        self.run_effects(state, time::now());
    }

    /// Closes the log of a replica that is no longer assigned here, as [`Log::abandon`] does. It waits for the disk.
    pub(crate) fn abandon(self: &Arc<Self>) -> Option<LeaderEpoch> {
        // A failed log may be in the middle of being reopened.
        let _turn = self.is_offline().then(|| self.sync_turn.lock());
        let state = &mut *self.state.lock();
        state.is_removed = true;
        state.machine.handle_removal();
        self.run_effects(state, time::now());
        state.log.abandon()
    }

    /// Syncs and closes the logs, and returns whether none had failed. It waits for the disk.
    pub(crate) fn close_all<'a>(dir: &LogDir, replicas: impl Iterator<Item = &'a Arc<Self>>) -> Result<bool, LogError> {
        // No replica is locked while another's sync is waited for.
        let turns = Vec::from_iter(replicas.map(|replica| (replica, replica.sync_turn.lock())));
        let mut locked = Vec::from_iter(turns.iter().map(|(replica, _)| replica.state.lock()));
        let total = locked.len();
        locked.retain(|state| !state.machine.is_offline());
        Log::close_all(dir, locked.iter_mut().map(|state| &mut state.log))?;
        Ok(locked.len() == total)
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.state.lock().machine.is_offline()
    }

    pub(crate) fn high_watermark(&self) -> Option<Offset> {
        let state = self.state.lock();
        (!state.machine.is_offline()).then_some(state.machine.high_watermark())
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.state.lock().log.size_bytes()
    }

    /// Describes the replica to other nodes. `None` if the log has failed, since then nothing is known of it.
    pub fn report(&self, broker_epoch: BrokerEpoch) -> Option<ReplicaReport> {
        let state = self.state.lock();
        (!state.machine.is_offline()).then(|| ReplicaReport {
            partition: self.id,
            node: self.services.node,
            broker_epoch,
            leader_epoch: state.machine.partition().leader_epoch,
            reached_epoch: state.log.reached_epoch(),
            start: state.log_start(),
            local_start: state.log.start_offset(),
            end: state.log.end_offset(),
            high_watermark: state.machine.high_watermark(),
            size_bytes: state.log.size_bytes(),
            has_aborts: state.log.aborted().is_some(),
            clients_at_end: state.latest_offset_clients.at(state.machine.high_watermark()),
            last_stable_offset: (state.machine.leader(None).ok().and_then(Leader::latest_offset))
                .map(|latest| state.log.last_stable_offset(latest)),
        })
    }
}

impl State {
    /// The leader, as a client may see it. A partition that is being restored has none, since it is not whole.
    fn serving_leader(&self, known_epoch: Option<LeaderEpoch>) -> Result<&Leader, ResponseError> {
        if self.is_restoring { Err(ResponseError::NotLeaderOrFollower) } else { self.machine.leader(known_epoch) }
    }

    fn wait_for(&mut self, wait: Wait) -> Acknowledgement {
        let (waiter, acknowledgement) = oneshot::channel();
        self.machine.add_waiter(wait, waiter);
        acknowledgement
    }
}

/// A log, as the machine sees it.
struct LogFacts<'a>(&'a Log);

impl LogView for LogFacts<'_> {
    fn start(&self) -> Offset {
        self.0.start_offset()
    }

    fn end(&self) -> Offset {
        self.0.end_offset()
    }

    fn position(&self) -> LogPosition {
        LogPosition { end: self.end(), last_epoch: self.0.last_epoch(), reached_epoch: self.0.reached_epoch() }
    }

    fn synced_end(&self) -> Offset {
        self.0.synced_end()
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.0.end_of_epoch(epoch)
    }

    fn has_removals_from(&self, offset: Offset) -> bool {
        self.0.removals_from(offset).is_some()
    }
}
