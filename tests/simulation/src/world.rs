//! One run of the simulation, and the checks that span the cluster.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use raftsman_decisions::ElectionStrategy;
use raftsman_decisions::liveness::TICK;
use raftsman_ids::{DirectoryId, NodeId};
use raftsman_metadata::{Image, Partition};
use raftsman_replication::LogView;

use crate::broker::{Broker, Ending};
use crate::clients::Producer;
use crate::ledger::{Ledger, Tally};
use crate::log::{Log, LogId};
use crate::message::{Event, Produced, Request, ToBroker, ToController, ToReplica};
use crate::network::{Network, Site};
use crate::quorum::Quorum;
use crate::setup::{PARTITION, Setup, WriteCaching};

/// How long the cluster has to converge once the faults stop. It outlasts any pause or delay that they leave behind,
/// and needs no recovery to run out.
const TIME_TO_CONVERGE: Duration = Duration::from_secs(25);
/// The chance for each tick that an operator looks at a partition that only an unclean election can help.
const OPERATOR_RATE: f64 = 0.02;

/// One run: a cluster forms, suffers faults, and must then converge.
pub(crate) struct World {
    pub(crate) cx: Context,
    pub(crate) brokers: Vec<Broker>,
    pub(crate) quorum: Quorum,
    pub(crate) producers: Vec<Producer>,
}

/// What every part of the world may use.
pub(crate) struct Context {
    pub(crate) setup: Setup,
    pub(crate) net: Network,
    pub(crate) ledger: Ledger,
    /// Every image that Raft has committed.
    pub(crate) images: Vec<Rc<Image>>,
    /// The voter that leads Raft, or is about to.
    pub(crate) controller: usize,
}

impl World {
    pub(crate) fn new(seed: u64, tracing: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::draw(&mut rng);
        let net = Network::new(rng, tracing, setup.mishap_rate);
        trace!(net, "{setup:?}");
        let mut cx = Context { setup, net, ledger: Ledger::default(), images: vec![Rc::default()], controller: 0 };
        let brokers = cx.setup.nodes().map(|id| Broker::new(&mut cx, id)).collect();
        let producers = [true, true, false].map(|acks_all| Producer::new(&mut cx, acks_all)).into();
        Self { quorum: Quorum::new(&cx), cx, brokers, producers }
    }

    pub(crate) fn run(mut self) -> Tally {
        self.cx.net.schedule(TICK, Event::Tick);
        self.brokers.iter_mut().for_each(|broker| broker.start(&mut self.cx));
        while self.cx.image().nodes().count() < self.brokers.len() {
            self.step();
        }
        self.quorum.create_topic(&mut self.cx);
        while !self.cx.is_calm() {
            self.step();
        }
        self.heal();
        while let Some(what) = self.unsettled() {
            let in_time = self.cx.net.now < self.cx.setup.calm_at + TIME_TO_CONVERGE;
            assert!(in_time, "the cluster does not converge: {what}; {:?}", self.cx.partition());
            self.step();
        }
        self.cx.ledger.count("runs");
        self.cx.ledger.count(match self.cx.setup.write_caching {
            WriteCaching::Off => "runs with write.caching off",
            WriteCaching::On => "runs with write.caching on",
            WriteCaching::Switched => "runs with write.caching switched",
        });
        self.cx.ledger.tally.insert("events", self.cx.net.unique());
        self.cx.ledger.tally
    }

    fn step(&mut self) {
        let Self { cx, brokers, quorum, producers } = self;
        let event = cx.net.next_event();
        if !matches!(event, Event::Tick | Event::Fault(_) | Event::Controller(ToController::Commit(_))) {
            trace!(cx.net, "  {event:?}");
        }
        match event {
            Event::Tick => self.tick(),
            Event::Fault(target) => self.inject_fault(target),
            Event::Start(node) => brokers[node.0 as usize].start(cx),
            Event::Broker(node, message) => brokers[node.0 as usize].handle(cx, message),
            Event::Controller(message) => quorum.handle(cx, message),
            Event::Produced(answer) => {
                if let Produced::Acknowledged(write, offset) = answer {
                    cx.ledger.check_acknowledged(write, offset);
                }
                producers.iter_mut().for_each(|producer| producer.handle(cx, &answer));
            }
        }
        self.check_claims();
    }

    fn tick(&mut self) {
        let Self { cx, brokers, quorum, producers } = self;
        cx.net.schedule(TICK, Event::Tick);
        brokers.iter_mut().for_each(|broker| broker.tick(cx, quorum));
        quorum.tick(cx);
        for leader in brokers.iter().filter_map(Broker::replica).filter(|replica| replica.is_leading()) {
            for log in brokers.iter().filter_map(Broker::log) {
                cx.ledger.check_rank(&leader.log, leader.high_watermark(), log);
            }
        }
        let Some(partition) = cx.image().partition(PARTITION).cloned() else { return };
        producers.iter_mut().for_each(|producer| producer.tick(cx));
        if cx.net.chance(cx.setup.fault_rate) {
            cx.net.schedule(Duration::ZERO, Event::Fault(None));
        }
        let stranded = partition.leader.is_none() && partition.last_known_elr.is_empty();
        if stranded && cx.is_calm() && cx.net.chance(OPERATOR_RATE) {
            assert!(cx.has_lost_a_disk(), "the last known ELR is empty, though every disk is: {partition:?}");
            quorum.begin_recovery(cx, ElectionStrategy::Unclean);
            cx.ledger.tally.insert("runs that needed an operator", 1);
        }
    }

    /// Whichever running process the controller would make the leader without a recovery must be fit for it.
    fn check_claims(&self) {
        let image = self.cx.image();
        let Some(partition) = image.partition(PARTITION) else { return };
        for node in partition.isr.iter().chain(&partition.elr) {
            let (broker, registered) = (&self.brokers[node.0 as usize], image.node(*node).map(|node| node.incarnation));
            if broker.process.as_ref().map(|process| process.incarnation) == registered {
                self.cx.ledger.check_complete(broker.log().unwrap_or(&Log::new(LogId(*node, 0))));
            }
        }
    }

    /// Mends the network, and restarts the nodes that are down or have a failed replica.
    fn heal(&mut self) {
        let Self { cx, brokers, quorum, .. } = self;
        trace!(cx.net, "the faults stop");
        cx.net.heal();
        for broker in brokers {
            if broker.process.as_ref().is_some_and(|process| process.had_a_failure) {
                broker.end(cx, quorum, Ending::Kill, Duration::ZERO);
            }
            broker.start(cx);
        }
    }

    /// What keeps the cluster from being at rest, if anything.
    fn unsettled(&self) -> Option<&'static str> {
        let partition = self.cx.partition();
        let Some(leader) = partition.leader.and_then(|node| self.brokers[node.0 as usize].replica()) else {
            return Some("there is no leader");
        };
        if partition.reassignment.is_some() || partition.isr.len() < partition.replicas.len() {
            return Some("a replica is out of sync, or a move is under way");
        }
        if !self.producers.iter().all(Producer::is_done) {
            return Some("a producer is not answered");
        }
        let is_settled = |broker: &Broker| match broker.replica() {
            Some(replica) if partition.replicas.contains(&broker.id) => {
                replica.high_watermark() == leader.log.end() && replica.log.has_same_tail(&leader.log)
            }
            _ => broker.log().is_none() && !partition.replicas.contains(&broker.id),
        };
        (!self.brokers.iter().all(is_settled)).then_some("the logs differ")
    }
}

impl Context {
    /// The latest that is committed.
    pub(crate) fn image(&self) -> &Rc<Image> {
        self.images.last().expect("there is a first image")
    }

    pub(crate) fn partition(&self) -> Arc<Partition> {
        self.image().partition(PARTITION).expect("the topic has been created").clone()
    }

    pub(crate) fn is_calm(&self) -> bool {
        self.net.now >= self.setup.calm_at
    }

    pub(crate) fn submit(&mut self, from: Site, request: Request) {
        self.net.send(from, Site::Voter(self.controller), Event::Controller(ToController::Request(request)));
    }

    pub(crate) fn send_image(&mut self, node: NodeId) {
        let message = Event::Broker(node, ToBroker::Image(self.images.len() - 1));
        self.net.send(Site::Voter(self.controller), Site::Broker(node), message);
    }

    pub(crate) fn send_to_replica(&mut self, from: Site, node: NodeId, message: ToReplica) {
        self.net.send(from, Site::Broker(node), Event::Broker(node, ToBroker::Replica(message)));
    }

    /// Something delicate has just begun, so now is a good time for a fault.
    pub(crate) fn ambush(&mut self, target: Option<NodeId>) {
        if self.image().partition(PARTITION).is_some() && self.net.chance(self.setup.ambush_rate) {
            let delay = self.net.span(1, 64);
            self.net.schedule(delay, Event::Fault(target));
        }
    }

    /// From far less than a session timeout to more than the shorter waits of a recovery.
    pub(crate) fn outage_length(&mut self) -> Duration {
        self.net.span(20, 5000)
    }

    /// Small fetches stop with the faults, or a long way back would take too long.
    pub(crate) fn records_per_fetch(&self) -> usize {
        if self.is_calm() { usize::MAX } else { self.setup.records_per_fetch }
    }

    fn has_lost_a_disk(&self) -> bool {
        let disk = |image: &Image, node: NodeId| -> Option<DirectoryId> { Some(image.node(node)?.directory) };
        let replaced = |node| self.images.iter().find_map(|image| disk(image, node)) != disk(self.image(), node);
        self.setup.nodes().any(replaced)
    }
}
