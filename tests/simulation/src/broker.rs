//! A machine, and the process that runs on it.

use std::rc::Rc;
use std::time::Duration;

use raftsman_decisions::LogReport;
use raftsman_ids::{BrokerEpoch, DirectoryId, IncarnationId, NodeId, Offset};
use raftsman_metadata::{Node, NodeState, Roles};

use crate::log::{Log, LogId};
use crate::message::{Answer, Event, Request, ToBroker, ToController};
use crate::network::Site;
use crate::quorum::Quorum;
use crate::replica::Replica;
use crate::setup::{PARTITION, RETRY_RATE, VOTERS};
use crate::world::Context;

/// The chance for each tick that the high watermark is checkpointed.
const CHECKPOINT_RATE: f64 = 0.02;

pub(crate) struct Broker {
    pub(crate) id: NodeId,
    pub(crate) process: Option<Process>,
    disk: Disk,
}

#[derive(Default)]
struct Disk {
    directory: DirectoryId,
    /// The log, unless there is none or a replica has it open.
    log: Option<Log>,
    high_watermark: Offset,
    clean_stop: Option<BrokerEpoch>,
}

pub(crate) struct Process {
    pub(crate) incarnation: IncarnationId,
    pub(crate) replica: Option<Replica>,
    /// When a process that is handing over exits at the latest.
    pub(crate) stop_by: Option<Duration>,
    /// A write has failed, though the replica may have been deleted since.
    pub(crate) had_a_failure: bool,
    clean_stop: Option<BrokerEpoch>,
    /// The broker epoch, which is known once the process has applied its own registration.
    epoch: Option<BrokerEpoch>,
    applied: usize,
    paused_until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Stop,
    Kill,
    PowerCut,
    Wipe,
}

impl Broker {
    pub(crate) fn new(cx: &mut Context, id: NodeId) -> Self {
        Self { id, process: None, disk: Disk::blank(cx) }
    }

    pub(crate) fn start(&mut self, cx: &mut Context) {
        self.process.get_or_insert_with(|| Process {
            incarnation: IncarnationId::from_u128(cx.net.unique().into()),
            replica: None,
            paused_until: Duration::ZERO,
            stop_by: None,
            had_a_failure: false,
            clean_stop: self.disk.clean_stop.take(),
            epoch: None,
            applied: 0,
        });
    }

    /// Ends the process, if one runs, and starts another after `downtime`.
    pub(crate) fn end(&mut self, cx: &mut Context, quorum: &mut Quorum, ending: Ending, downtime: Duration) {
        trace!(cx.net, "node {} ends by {ending:?} for {downtime:?}", self.id);
        if let Some(process) = self.process.take() {
            let failed = process.replica.as_ref().is_some_and(Replica::has_failed);
            if let Some(replica) = process.replica {
                if ending == Ending::Stop {
                    self.disk.high_watermark = replica.high_watermark();
                }
                self.disk.log = Some(replica.log);
            }
            if failed {
                self.disk.lose_unsynced(cx);
            } else if ending == Ending::Stop {
                self.disk.log.iter_mut().for_each(Log::sync);
                self.disk.clean_stop = process.epoch;
            }
            // A machine without power closes no sockets.
            for voter in (0..VOTERS).filter(|_| matches!(ending, Ending::Stop | Ending::Kill)) {
                if cx.net.is_up(Site::Broker(self.id), Site::Voter(voter)) {
                    quorum.close_stream(voter, process.incarnation);
                }
            }
        }
        match ending {
            Ending::PowerCut => self.disk.lose_unsynced(cx),
            Ending::Wipe => self.disk = Disk::blank(cx),
            Ending::Stop | Ending::Kill => {}
        }
        cx.net.schedule(downtime, Event::Start(self.id));
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, message: ToBroker) {
        let Some(process) = &mut self.process else { return };
        if cx.net.now < process.paused_until {
            return cx.net.schedule(process.paused_until - cx.net.now, Event::Broker(self.id, message));
        }
        match message {
            ToBroker::Image(image) => self.apply(cx, image),
            ToBroker::DescribeLog { recovery, image } => {
                self.apply(cx, image);
                if let Some(answer) = self.process.as_ref().and_then(Process::answer) {
                    let message = Event::Controller(ToController::Answer { recovery, answer });
                    cx.net.send(Site::Broker(self.id), Site::Voter(cx.controller), message);
                }
            }
            ToBroker::Replica(message) => {
                if let Some(replica) = &mut process.replica {
                    replica.handle(cx, message);
                }
            }
        }
    }

    pub(crate) fn tick(&mut self, cx: &mut Context, quorum: &mut Quorum) {
        let (id, site) = (self.id, Site::Broker(self.id));
        let Some(process) = self.process.as_mut().filter(|process| process.paused_until <= cx.net.now) else { return };
        for voter in (0..VOTERS).filter(|voter| cx.net.is_up(site, Site::Voter(*voter))) {
            quorum.hear(voter, process.incarnation);
        }
        if let Some(replica) = &mut process.replica {
            replica.tick(cx);
            if cx.net.chance(CHECKPOINT_RATE) {
                self.disk.high_watermark = replica.high_watermark();
            }
        }
        if !cx.net.chance(RETRY_RATE) {
            return;
        }
        if process.applied + 1 < cx.images.len() {
            cx.send_image(id);
        }
        let Some(epoch) = process.epoch else {
            let (incarnation, directory) = (process.incarnation, self.disk.directory);
            let roles = Roles { broker: true, controller: false };
            let node = Node { id, incarnation, directory, roles, ..Node::default() };
            return cx.submit(site, Request::Register(Box::new(node), process.clean_stop));
        };
        let known = cx.images[process.applied].node(id).expect("it has registered");
        let handed_over = known.state == NodeState::Stopped;
        // A late registration of an earlier process can displace this one.
        let replaced = cx.image().node(id).is_some_and(|node| node.epoch > epoch);
        if replaced || process.stop_by.is_some_and(|deadline| handed_over || deadline <= cx.net.now) {
            let downtime = cx.outage_length();
            self.end(cx, quorum, Ending::Stop, downtime);
        } else if process.stop_by.is_some() {
            cx.submit(site, Request::Stop(id, epoch));
        }
    }

    pub(crate) fn fail_write(&mut self, cx: &mut Context) {
        if let Some(Process { replica: Some(replica), had_a_failure, .. }) = &mut self.process {
            replica.fail(cx);
            *had_a_failure = true;
        }
    }

    pub(crate) fn replica(&self) -> Option<&Replica> {
        self.process.as_ref()?.replica.as_ref()
    }

    pub(crate) fn replica_mut(&mut self) -> Option<&mut Replica> {
        self.process.as_mut()?.replica.as_mut()
    }

    pub(crate) fn log(&self) -> Option<&Log> {
        self.replica().map(|replica| &replica.log).or(self.disk.log.as_ref())
    }

    /// Goes straight to the image at `index`, past any in between.
    fn apply(&mut self, cx: &mut Context, index: usize) {
        let Some(process) = self.process.as_mut().filter(|process| process.applied < index) else { return };
        process.applied = index;
        let image = cx.images[index].clone();
        let Some(node) = image.node(self.id).filter(|node| node.incarnation == process.incarnation) else { return };
        let epoch = *process.epoch.get_or_insert(node.epoch);
        if image.partition(PARTITION).is_some_and(|partition| partition.replicas.contains(&self.id)) {
            let replica = process.replica.get_or_insert_with(|| {
                let log = self.disk.log.take().unwrap_or_else(|| Log::new(LogId(self.id, cx.net.unique())));
                Replica::open(cx, log, self.disk.high_watermark, epoch)
            });
            replica.handle_image(cx, image);
        } else {
            (process.replica, self.disk.log, self.disk.high_watermark) = (None, None, Offset(0));
        }
    }
}

impl Process {
    pub(crate) fn pause(&mut self, until: Duration) {
        self.paused_until = self.paused_until.max(until);
    }

    fn answer(&self) -> Option<Answer> {
        let Replica { log, broker_epoch, machine, .. } =
            self.replica.as_ref().filter(|replica| !replica.has_failed())?;
        let ((reached_epoch, end), leader_epoch) = (log.reach(), machine.partition().leader_epoch);
        let report = LogReport { node: log.id.0, broker_epoch: *broker_epoch, leader_epoch, reached_epoch, end };
        Some(Answer { report, process: self.incarnation, log: Rc::new(log.clone()) })
    }
}

impl Disk {
    fn blank(cx: &mut Context) -> Self {
        Self { directory: DirectoryId::from_u128(cx.net.unique().into()), ..Self::default() }
    }

    fn lose_unsynced(&mut self, cx: &mut Context) {
        if let Some(log) = &mut self.log {
            log.lose_unsynced(&mut cx.net.rng);
            trace!(cx.net, "left with {log:?}");
        }
    }
}
