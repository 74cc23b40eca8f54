//! The controller's shell. Raft is a sequence of committed images, and a leader that changes.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use raftsman_decisions::liveness::Liveness;
use raftsman_decisions::{
    AlterIsr, ConfigEdit, ConfigTarget, Configure, ControlledShutdown, CreateTopic, ElectPreferred, ElectionStrategy,
    Facts, FailReplicas, Fence, Layout, LeaderRecovery, Move, Operation, Reassign, Reconcile, RecoverLeaders, Register,
    Registrations, Unfence,
};
use raftsman_ids::{IncarnationId, LeaderEpoch};
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{Change, Image, NodeState};

use crate::election;
use crate::message::{Entry, Event, RecoveryRound, Request, ToBroker, ToController};
use crate::network::Site;
use crate::setup::{PARTITION, TOPIC, VOTERS};
use crate::world::Context;

/// How long a recovery waits for answers, shortened in step with the outages.
const REPORT_TIMEOUT: Duration = Duration::from_millis(300);

pub(crate) struct Quorum {
    voters: Vec<Voter>,
    term: u64,
    /// There is no leader until this time.
    elected_at: Duration,
    duties: Duties,
}

struct Voter {
    liveness: Liveness,
    streams: BTreeSet<IncarnationId>,
}

/// What a Raft leader keeps in memory, and its successor starts without.
#[derive(Default)]
struct Duties {
    committing: bool,
    waiting: Vec<Request>,
    kept_up: Option<(u64, BTreeSet<IncarnationId>)>,
    /// The recovery under way: its id, its deadline, and the reports so far.
    recovery: Option<(u64, Duration, RecoveryRound)>,
    first_answered: Option<(LeaderEpoch, Duration)>,
}

impl Quorum {
    pub(crate) fn new(cx: &Context) -> Self {
        let voters = (0..VOTERS).map(|_| Voter::new(cx)).collect();
        Self { voters, term: 0, elected_at: Duration::ZERO, duties: Duties::default() }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, message: ToController) {
        match message {
            ToController::Request(_) if cx.net.now < self.elected_at => {}
            ToController::Request(request) => self.duties.waiting.push(request),
            ToController::Answer { recovery, answer } => {
                if let Some((_, _, round)) = self.duties.recovery.as_mut().filter(|(id, ..)| *id == recovery) {
                    round.answers.retain(|earlier| earlier.report.node != answer.report.node);
                    round.answers.push(answer);
                }
            }
            ToController::Commit(entry) => self.commit(cx, entry),
        }
        self.decide_waiting(cx);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.voters.iter_mut().for_each(|voter| voter.liveness.tick(cx.net.instant()));
        if cx.net.now >= self.elected_at && !self.duties.committing {
            self.review(cx);
            self.recover(cx);
            self.decide_waiting(cx);
        }
    }

    pub(crate) fn hear(&mut self, voter: usize, process: IncarnationId) {
        let Voter { liveness, streams } = &mut self.voters[voter];
        if streams.insert(process) {
            liveness.handle_open(process);
        }
        liveness.handle_heartbeat(process);
    }

    pub(crate) fn close_stream(&mut self, voter: usize, process: IncarnationId) {
        let Voter { liveness, streams } = &mut self.voters[voter];
        if streams.remove(&process) {
            liveness.handle_close(process);
        }
    }

    /// The voter that led may have restarted, and so have forgotten who is alive.
    pub(crate) fn change_leader(&mut self, cx: &mut Context, after: Duration) {
        if cx.net.rng.bool() {
            self.voters[cx.controller] = Voter::new(cx);
        }
        cx.controller = cx.net.rng.usize(..VOTERS);
        (self.term, self.elected_at, self.duties) = (self.term + 1, cx.net.now + after, Duties::default());
    }

    /// Asks every active replica how far its log reaches.
    pub(crate) fn begin_recovery(&mut self, cx: &mut Context, strategy: ElectionStrategy) {
        let (recovery, image) = (cx.net.unique(), cx.image().clone());
        self.duties.recovery =
            Some((recovery, cx.net.now + REPORT_TIMEOUT, RecoveryRound { answers: Vec::new(), strategy }));
        for node in cx.partition().replicas.iter().filter(|node| image.active_epoch(**node).is_some()) {
            let request = ToBroker::DescribeLog { recovery, image: cx.images.len() - 1 };
            cx.net.send(Site::Voter(cx.controller), Site::Broker(*node), Event::Broker(*node, request));
        }
    }

    pub(crate) fn create_topic(&self, cx: &mut Context) {
        let mut configs = vec![("min.insync.replicas".to_owned(), cx.setup.min_insync_replicas.to_string())];
        configs.push(("unclean.leader.election.enable".to_owned(), cx.setup.unclean_elections.to_string()));
        let layout = Layout::Assigned(vec![cx.setup.nodes().take(cx.setup.replicas).collect()]);
        let create = CreateTopic { id: PARTITION.topic, name: TOPIC.into(), layout, configs, validate_only: false };
        let changes = changes(cx.image(), &self.voters[cx.controller].liveness.heartbeating(), create);
        publish(cx, &changes);
    }

    fn review(&mut self, cx: &Context) {
        let (image, liveness) = (cx.image(), &mut self.voters[cx.controller].liveness);
        let heartbeating = liveness.heartbeating();
        let (mut silent, mut back) = (Vec::new(), Vec::new());
        for node in image.nodes() {
            match node.state {
                NodeState::Active if liveness.is_overdue(node.incarnation) => silent.push((node.id, node.epoch)),
                NodeState::Fenced if heartbeating.contains(&node.incarnation) => back.push((node.id, node.epoch)),
                _ => {}
            }
        }
        let Duties { waiting, kept_up, .. } = &mut self.duties;
        waiting.extend((!back.is_empty()).then_some(Request::Unfence(back)));
        waiting.extend((!silent.is_empty()).then_some(Request::Fence(silent)));
        let situation = Some((image.version(), heartbeating));
        if situation != *kept_up {
            *kept_up = situation;
            waiting.push(Request::Reconcile);
        }
    }

    fn recover(&mut self, cx: &mut Context) {
        let now = cx.net.now;
        if let Some((_, _, mut round)) = self.duties.recovery.take_if(|(_, deadline, _)| *deadline <= now) {
            let vacancy = round.answers.first().map(|answer| answer.report.leader_epoch);
            let earlier = self.duties.first_answered.filter(|(epoch, _)| Some(*epoch) == vacancy);
            self.duties.first_answered = earlier.or(vacancy.map(|epoch| (epoch, now)));
            if round.strategy == ElectionStrategy::AllReplicas
                && earlier.is_some_and(|(_, at)| now - at >= cx.setup.replica_wait)
            {
                round.strategy = ElectionStrategy::LastKnownElr;
            }
            // By way of the network, as an operator's is, so that it may be decided on stale reports.
            cx.submit(Site::Clients, Request::Recover(round));
        }
        if self.duties.recovery.is_none() && cx.image().partition(PARTITION).is_some_and(|p| p.leader.is_none()) {
            self.begin_recovery(cx, ElectionStrategy::AllReplicas);
        }
    }

    /// Decides the waiting requests one at a time, against what is committed.
    fn decide_waiting(&mut self, cx: &mut Context) {
        while !self.duties.committing && !self.duties.waiting.is_empty() {
            let request = self.duties.waiting.remove(0);
            let heartbeating = self.voters[cx.controller].liveness.heartbeating();
            let changes = decide_request(cx.image(), &heartbeating, request.clone());
            if !changes.is_empty() {
                trace!(cx.net, "decided {request:?}");
                let round = if let Request::Recover(round) = request { Some((round, heartbeating)) } else { None };
                let entry = Entry { term: self.term, based_on: cx.image().version(), changes, round };
                let delay = if cx.net.chance(cx.net.mishap_rate) { cx.net.span(16, 1000) } else { cx.net.span(1, 16) };
                cx.net.schedule(delay, Event::Controller(ToController::Commit(entry)));
                self.duties.committing = true;
            }
        }
    }

    /// An entry of an earlier term may be lost, or be committed by the next leader. Overtaken, it is void.
    fn commit(&mut self, cx: &mut Context, entry: Entry) {
        if entry.term == self.term {
            self.duties.committing = false;
        }
        let before = cx.image().clone();
        if entry.based_on != before.version() || (entry.term != self.term && cx.net.rng.bool()) {
            return;
        }
        publish(cx, &entry.changes);
        if let Some((round, heartbeating)) = &entry.round {
            election::judge(cx, round, heartbeating, &before);
        }
    }
}

impl Voter {
    fn new(cx: &Context) -> Self {
        Self { liveness: Liveness::new(cx.net.instant(), cx.setup.session_timeout), streams: BTreeSet::new() }
    }
}

fn publish(cx: &mut Context, changes: &[Change]) {
    let mut image = Image::clone(cx.image());
    changes.iter().for_each(|change| image.apply(change));
    if let Some(partition) = image.partition(PARTITION) {
        trace!(cx.net, "image {}: {partition:?}", cx.images.len());
        election::check_sets(cx.image(), &image);
    }
    cx.images.push(Rc::new(image));
    cx.setup.nodes().for_each(|node| cx.send_image(node));
    cx.ambush(None);
}

fn decide_request(image: &Image, live: &BTreeSet<IncarnationId>, request: Request) -> Vec<Change> {
    match request {
        Request::Register(node, clean_stop) => {
            {
                // No simulated disk is put back from a copy.
                let earlier =
                    Registrations { epoch: image.node(node.id).map(|former| former.epoch), attempts: Vec::new() };
                changes(image, live, Register { node: *node, clean_stop, earlier })
            }
        }
        Request::Fence(nodes) => changes(image, live, Fence(nodes)),
        Request::Unfence(nodes) => changes(image, live, Unfence(nodes)),
        Request::Stop(node, epoch) => changes(image, live, ControlledShutdown(node, epoch)),
        Request::AlterIsr(leader, broker_epoch, change) => {
            changes(image, live, AlterIsr { leader, broker_epoch, changes: vec![change] })
        }
        Request::FailReplica(node, broker_epoch) => {
            changes(image, live, FailReplicas { node, broker_epoch, partitions: vec![PARTITION] })
        }
        Request::Recover(RecoveryRound { answers, strategy }) => {
            let reports = answers.iter().map(|answer| answer.report).collect();
            changes(image, live, RecoverLeaders(vec![LeaderRecovery { partition: PARTITION, reports, strategy }]))
        }
        Request::Move(to) => {
            let moves = vec![Move { partition: PARTITION, to }];
            changes(image, live, Reassign { moves, throttle: None, atomic: true, keep_replication_factor: false })
        }
        Request::SetMinimum(minimum) => {
            let edits = vec![("min.insync.replicas".to_owned(), ConfigEdit::Set(minimum.to_string()))];
            let target = ConfigTarget::Topic(TOPIC.into());
            changes(image, live, Configure { target, edits, replace_all: false, validate_only: false })
        }
        Request::ElectPreferred => changes(image, live, ElectPreferred { partitions: None }),
        Request::Reconcile => changes(image, live, Reconcile { offsets_topic: None }),
    }
}

/// A refusal changes nothing. Whoever cares asks again until the image shows what it wants.
fn changes(image: &Image, heartbeating: &BTreeSet<IncarnationId>, operation: impl Operation) -> Vec<Change> {
    let decision = raftsman_decisions::decide(
        image,
        Facts { settings: &Configs::new(), heartbeating, founding_level: None },
        &operation,
    );
    decision.map(|decision| decision.changes).unwrap_or_default()
}
