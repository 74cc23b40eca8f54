//! The broker's shell around one partition's state machines. `lead` and `follow` hold its two roles.

use std::rc::Rc;
use std::time::Duration;

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use raftsman_metadata::Image;
use raftsman_replication::{Assignment, History};

use crate::broker::RETRY_RATE;
use crate::follow::Following;
use crate::lead::Leading;
use crate::log::{Log, SyncJob};
use crate::message::{Event, Request, ToBroker, ToReplica};
use crate::network::Site;
use crate::setup::PARTITION;
use crate::world::Context;

/// In milliseconds.
pub(crate) const SLOWEST_SYNC: u64 = 200;

pub(crate) struct Replica {
    pub(crate) log: Log,
    pub(crate) broker_epoch: BrokerEpoch,
    /// The leader epoch that its role is for.
    pub(crate) epoch: Option<LeaderEpoch>,
    /// A write or an fsync failed. What was not synced is lost when the log is next opened.
    pub(crate) failed: bool,
    role: Role,
    image: Rc<Image>,
    /// The sync under way, the epoch in which it was planned, and how long it takes.
    syncing: Option<(SyncJob, Option<LeaderEpoch>, Duration)>,
}

enum Role {
    /// With its high watermark.
    Idle(Offset),
    Leading(Box<Leading>),
    Following(Following),
}

impl Replica {
    pub(crate) fn open(log: Log, checkpoint: Offset, broker_epoch: BrokerEpoch, image: Rc<Image>) -> Self {
        let role = Role::Idle(checkpoint.clamp(log.start(), log.end()));
        Self { log, broker_epoch, epoch: None, failed: false, role, image, syncing: None }
    }

    pub(crate) fn handle_image(&mut self, cx: &mut Context, image: Rc<Image>) {
        self.image = image.clone();
        let (topic, _, partition) = image.partitions().next().expect("a replica has a partition");
        let assignment = Assignment {
            epoch: partition.epoch,
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
            minimum_isr: partition.minimum_isr(topic.min_insync_replicas),
            write_caching: cx.setup.write_caching.is_on(&image),
        };
        let (epoch, high_watermark) = (partition.leader_epoch, self.high_watermark());
        if self.epoch.replace(epoch) != Some(epoch) {
            let former = std::mem::replace(&mut self.role, Role::Idle(high_watermark));
            match partition.leader.filter(|_| !self.failed) {
                Some(leader) if leader == self.node() => {
                    let mut leading = Leading::new(cx, &mut self.log, epoch, assignment, high_watermark);
                    if let Role::Leading(former) = former {
                        leading.succeed(*former);
                    }
                    self.role = Role::Leading(Box::new(leading));
                }
                Some(leader) => self.role = Role::Following(Following::new(leader, epoch, high_watermark)),
                None => {}
            }
        } else if let Role::Leading(leading) = &mut self.role {
            leading.handle_assignment(cx, assignment);
        }
        self.advance(cx);
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, message: ToReplica) {
        match (message, &mut self.role) {
            (ToReplica::Produce(produce), Role::Leading(leading)) => leading.handle_produce(cx, &mut self.log, produce),
            (ToReplica::Fetch(fetch), Role::Leading(leading)) => leading.handle_fetch(cx, &self.log, fetch),
            (ToReplica::Fetched(reply), Role::Following(following)) => following.handle_reply(cx, &mut self.log, reply),
            (ToReplica::Synced(job), role) if !self.failed => {
                let Some((_, planned_in, took)) = self.syncing.take_if(|(running, ..)| *running == job) else { return };
                match (self.log.finish_sync(job), role) {
                    (true, Role::Leading(leading)) if planned_in == self.epoch => {
                        leading.leader.handle_sync(cx.net.instant(), job.end, took);
                    }
                    (true, Role::Following(following)) => following.follower.handle_sync(job.reached_epoch(), job.end),
                    _ => {}
                }
            }
            _ => return,
        }
        self.advance(cx);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        let (node, retrying) = (self.node(), cx.net.chance(RETRY_RATE));
        if self.failed {
            let reported = self.image.partition(PARTITION).is_some_and(|partition| partition.failed.contains(&node));
            if retrying && !reported {
                cx.submit(Site::Broker(node), Request::FailReplica(node, self.broker_epoch));
            }
            return;
        }
        if cx.net.chance(cx.setup.writeback_rate) {
            self.begin_sync(cx);
        }
        if let Role::Leading(leading) = &mut self.role {
            leading.check_synced_when_alone(&self.log);
            if retrying {
                leading.send_proposal(cx, node, self.broker_epoch);
            }
        }
        self.advance(cx);
    }

    pub(crate) fn fail(&mut self) {
        (self.failed, self.role) = (true, Role::Idle(self.high_watermark()));
    }

    /// Retention drops some of what is committed.
    pub(crate) fn drop_head(&mut self, cx: &mut Context) {
        let (start, limit) = (self.log.start(), self.high_watermark());
        if !self.failed {
            let start = if cx.net.rng.bool() { limit } else { Offset(cx.net.rng.i64(start.0..=limit.0)) };
            self.log.advance_start(start);
            cx.ledger.note_retention(start);
        }
    }

    pub(crate) fn is_leading(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        match &self.role {
            Role::Idle(high_watermark) => *high_watermark,
            Role::Leading(leading) => leading.leader.high_watermark(),
            Role::Following(following) => following.follower.high_watermark(),
        }
    }

    /// Does whatever the last event made due.
    fn advance(&mut self, cx: &mut Context) {
        let needs_sync = match &mut self.role {
            Role::Idle(_) => false,
            Role::Leading(leading) => {
                leading.advance(cx, &self.log, &self.image, self.broker_epoch);
                leading.leader.needs_sync(self.log.synced_end())
            }
            Role::Following(following) => {
                following.fetch(cx, &self.log, self.broker_epoch);
                let is_in_sync = self.image.partition(PARTITION).is_some_and(|one| one.isr.contains(&self.log.id.0));
                !cx.setup.write_caching.is_on(&self.image)
                    && following.follower.needs_sync(self.log.position(), self.log.synced_end(), is_in_sync)
            }
        };
        if needs_sync {
            self.begin_sync(cx);
        }
    }

    fn begin_sync(&mut self, cx: &mut Context) {
        if self.syncing.is_none() {
            let (job, delay) = (self.log.plan_sync(), cx.net.span(1, SLOWEST_SYNC));
            self.syncing = Some((job, self.epoch, delay));
            cx.net.schedule(delay, Event::Broker(self.node(), ToBroker::Replica(ToReplica::Synced(job))));
        }
    }

    fn node(&self) -> NodeId {
        self.log.id.0
    }
}
