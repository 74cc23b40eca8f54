//! A shell around the production [`ReplicaMachine`], as the broker has one. `lead` and `follow` hold its two roles.

mod follow;
mod lead;

use std::rc::Rc;
use std::time::Duration;

use raftsman_ids::{BrokerEpoch, NodeId, Offset};
use raftsman_metadata::Image;
use raftsman_replication::{
    DirtyBytes, Effect, LeaderConfig, LogView, ReplicaMachine, ReplicaSettings, SyncPoint, Writeback,
};

use crate::log::{Log, SyncJob, Write};
use crate::message::{Event, Produced, Request, ToBroker, ToReplica};
use crate::network::Site;
use crate::setup::RETRY_RATE;
use crate::world::Context;
use follow::Following;
use lead::Leading;

/// The longest that a sync takes, in milliseconds.
const SLOWEST_SYNC: u64 = 200;

pub(crate) struct Replica {
    pub(crate) log: Log,
    pub(crate) broker_epoch: BrokerEpoch,
    /// Its waiters are `acks=all` batches, each with its offset.
    pub(crate) machine: ReplicaMachine<(Write, Offset)>,
    image: Rc<Image>,
    settings: ReplicaSettings,
    leading: Leading,
    following: Following,
    is_ticking: bool,
    /// The replica has failed, and the image does not show that yet.
    reports_failure: bool,
    /// The syncs that have been asked for, each with when. The first is under way.
    syncs: Vec<(SyncCause, Duration)>,
    running_sync: Option<(SyncJob, SyncPoint)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SyncCause {
    Due,
    WriteBack,
    /// It stands for the writeback of a log that has grown, which the model's few records never call for.
    Chance,
}

impl Replica {
    pub(crate) fn open(cx: &Context, log: Log, checkpoint: Offset, broker_epoch: BrokerEpoch) -> Self {
        let config = LeaderConfig { node: log.id.0, max_lag: cx.setup.max_lag };
        Self {
            machine: ReplicaMachine::new(config, checkpoint.clamp(log.start(), log.end())),
            log,
            broker_epoch,
            image: Rc::default(),
            settings: ReplicaSettings::default(),
            leading: Leading::default(),
            following: Following::default(),
            is_ticking: false,
            reports_failure: false,
            syncs: Vec::new(),
            running_sync: None,
        }
    }

    pub(crate) fn handle_image(&mut self, cx: &mut Context, image: Rc<Image>) {
        let (topic, _, partition) = image.partitions().next().expect("a replica has a partition");
        self.image = image.clone();
        self.settings = ReplicaSettings {
            min_insync_replicas: topic.min_insync_replicas,
            write_caching: cx.setup.write_caching.is_on(&image),
            ..ReplicaSettings::default()
        };
        self.reports_failure &= !partition.failed.contains(&self.node());
        let (now, active) = (cx.net.instant(), |node| image.active_epoch(node));
        let began =
            self.machine.handle_partition(now, &self.log, partition.clone(), self.settings, Duration::ZERO, active);
        if let Some(start) = began {
            self.begin_leading(cx, start);
        }
        self.advance(cx);
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, message: ToReplica) {
        match message {
            _ if self.has_failed() => return,
            ToReplica::Produce(produce) => self.handle_produce(cx, produce),
            ToReplica::Fetch(fetch) => self.handle_fetch(cx, fetch),
            ToReplica::Fetched(reply) => self.handle_fetched(cx, reply),
            ToReplica::Synced(job) => self.handle_synced(cx, job),
        }
        self.advance(cx);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        if cx.net.chance(RETRY_RATE) {
            self.send_proposal(cx);
            if self.reports_failure {
                cx.submit(Site::Broker(self.node()), Request::FailReplica(self.node(), self.broker_epoch));
            }
        }
        if self.syncs.is_empty() && cx.net.chance(cx.setup.writeback_rate) {
            self.syncs.push((SyncCause::Chance, cx.net.now));
        }
        if self.is_ticking {
            let dirty = DirtyBytes { needs_sync: self.log.has_unsynced(), ..DirtyBytes::default() };
            let active = |node| self.image.active_epoch(node);
            self.is_ticking = self.machine.handle_tick(cx.net.instant(), &self.log, dirty, active, |_| false);
        }
        self.check_synced_when_alone();
        self.advance(cx);
    }

    /// Fails a write or an fsync. What was not synced is lost when the log is next opened.
    pub(crate) fn fail(&mut self, cx: &mut Context) {
        self.machine.handle_failure();
        self.run_effects(cx);
    }

    /// Retention drops some of what is committed.
    pub(crate) fn drop_head(&mut self, cx: &mut Context) {
        let (start, limit) = (self.log.start(), self.high_watermark());
        if !self.has_failed() {
            let start = if cx.net.rng.bool() { limit } else { Offset(cx.net.rng.i64(start.0..=limit.0)) };
            self.log.advance_start(start);
            cx.ledger.note_retention(start);
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.machine.is_offline()
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.machine.leader(None).is_ok()
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.machine.high_watermark()
    }

    /// Does whatever the last event made due.
    fn advance(&mut self, cx: &mut Context) {
        self.run_effects(cx);
        self.answer_parked_fetches(cx);
        self.fetch(cx);
        self.start_next_sync(cx);
    }

    fn run_effects(&mut self, cx: &mut Context) {
        // The ledger must know of a commit before any acknowledgement of it arrives.
        self.record_commits(cx);
        while let Some(effect) = self.machine.poll_effect(cx.net.instant(), &self.log) {
            match effect {
                // Parked fetches are looked at after every event, and a producer times out rather than be told.
                Effect::Appended | Effect::HighWatermarkMoved(_) | Effect::Reject(_) => {}
                Effect::RoleChanged => (self.leading, self.following) = Default::default(),
                Effect::Acknowledge((write, offset)) => self.reply(cx, Produced::Acknowledged(write, offset)),
                Effect::ProposeIsr => self.propose_isr(cx),
                Effect::ReportFailure => self.reports_failure = true,
                Effect::StartTicking => self.is_ticking = true,
                Effect::Sync => self.syncs.push((SyncCause::Due, cx.net.now)),
                Effect::WriteBack(_) => self.syncs.push((SyncCause::WriteBack, cx.net.now)),
            }
        }
    }

    fn start_next_sync(&mut self, cx: &mut Context) {
        if self.running_sync.is_none() && !self.syncs.is_empty() {
            let (job, delay) = (self.log.plan_sync(), cx.net.span(1, SLOWEST_SYNC));
            self.running_sync = Some((job, self.machine.handle_sync_start(&self.log, Writeback::Sync)));
            cx.net.schedule(delay, Event::Broker(self.node(), ToBroker::Replica(ToReplica::Synced(job))));
        }
    }

    fn handle_synced(&mut self, cx: &mut Context, job: SyncJob) {
        let Some((_, point)) = self.running_sync.take_if(|(running, _)| *running == job) else { return };
        let (cause, asked_at) = self.syncs.remove(0);
        self.log.finish_sync(job);
        self.machine.handle_synced(cx.net.instant(), &self.log, point, cx.net.now - asked_at);
        self.run_effects(cx);
        match cause {
            SyncCause::Due if self.machine.continue_syncing(cx.net.instant(), &self.log) => {
                self.syncs.push((SyncCause::Due, cx.net.now));
            }
            SyncCause::WriteBack => self.machine.handle_writeback_done(),
            SyncCause::Due | SyncCause::Chance => {}
        }
    }

    fn reply(&self, cx: &mut Context, answer: Produced) {
        cx.net.send(Site::Broker(self.node()), Site::Clients, Event::Produced(answer));
    }

    fn node(&self) -> NodeId {
        self.log.id.0
    }
}
