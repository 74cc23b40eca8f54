use std::time::Duration;

use raftsman_decisions::IsrChange;
use raftsman_decisions::liveness::TICK;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use raftsman_metadata::Image;
use raftsman_replication::{Assignment, History, IsrProposal, Leader, LeaderConfig, Verdict};

use crate::clients;
use crate::log::{Log, Record, Sequence, Write};
use crate::message::{Event, Fetch, Fetched, Produce, Produced, Request, ToReplica};
use crate::network::{Outage, Site};
use crate::replica::SLOWEST_SYNC;
use crate::setup::PARTITION;
use crate::world::Context;

/// How long a fetch that finds nothing new is held.
pub(crate) const FETCH_WAIT: Duration = Duration::from_millis(200);
/// A sync may be under way already, and then one more is needed.
const TIME_TO_SYNC: Duration = Duration::from_millis(3 * SLOWEST_SYNC);

/// A replica's work as the leader of one epoch.
pub(crate) struct Leading {
    pub(crate) leader: Leader,
    assignment: Assignment,
    /// `acks=all` batches that the high watermark has yet to pass.
    waiters: Vec<(Write, Offset)>,
    parked: Vec<Parked>,
    /// How far the ledger has seen the high watermark.
    committed: Option<Offset>,
    /// The high watermark when the ISR shrank to this node, and how long the node has run since.
    alone: Option<(Offset, Duration)>,
}

struct Parked {
    fetch: Fetch,
    high_watermark: Offset,
    until: Duration,
}

impl Leading {
    pub(crate) fn new(
        cx: &mut Context,
        log: &mut Log,
        epoch: LeaderEpoch,
        assignment: Assignment,
        high_watermark: Offset,
    ) -> Self {
        trace!(cx.net, "leading epoch {epoch} from high watermark {high_watermark} with {log:?}");
        let config = LeaderConfig { node: log.id.0, max_lag: cx.setup.max_lag };
        log.reach_epoch(epoch, log.end());
        cx.ledger.begin_lead(config.node, epoch);
        cx.ledger.note_reach(log);
        clients::greet(cx, config.node);
        cx.ambush(Some(config.node));
        let leader = Leader::new(cx.net.instant(), config, epoch, assignment.clone(), log.end(), high_watermark);
        Self { leader, assignment, waiters: Vec::new(), parked: Vec::new(), committed: None, alone: None }
    }

    /// Rule 2. No one else can have led between two epochs in a row.
    pub(crate) fn succeed(&mut self, former: Self) {
        if former.leader.epoch().next() == self.leader.epoch() {
            self.waiters = former.waiters;
        }
    }

    pub(crate) fn handle_assignment(&mut self, cx: &Context, assignment: Assignment) {
        self.assignment = assignment.clone();
        self.leader.handle_assignment(cx.net.instant(), assignment);
    }

    pub(crate) fn handle_produce(&mut self, cx: &mut Context, log: &mut Log, Produce { writes, acks_all }: Produce) {
        if acks_all && !self.leader.has_minimum_isr() {
            return;
        }
        for write in writes {
            let offset = match log.check_sequence(write) {
                Sequence::Next => {
                    log.append(Record::new(write, self.leader.epoch()));
                    self.leader.handle_append(cx.net.instant(), log.end());
                    log.end() - 1
                }
                Sequence::Retry(original) => {
                    cx.ledger.count("retries recognised");
                    original
                }
                Sequence::OutOfOrder => return reply(cx, log, Produced::OutOfOrder(write)),
            };
            if acks_all && !self.waiters.contains(&(write, offset)) {
                self.waiters.push((write, offset));
            }
        }
    }

    pub(crate) fn handle_fetch(&mut self, cx: &mut Context, log: &Log, fetch: Fetch) {
        let high_watermark = self.leader.high_watermark();
        match self.judge(cx, log, fetch) {
            Some(Verdict::Agrees) => self.parked.push(Parked { fetch, high_watermark, until: cx.net.now + FETCH_WAIT }),
            Some(verdict) => self.answer(cx, log, fetch, verdict),
            None => {}
        }
    }

    pub(crate) fn advance(&mut self, cx: &mut Context, log: &Log, image: &Image, broker_epoch: BrokerEpoch) {
        self.propose(cx, log, image, broker_epoch);
        let (epoch, high_watermark) = (self.leader.epoch(), self.leader.high_watermark());
        if self.committed != Some(high_watermark) {
            let from = self.committed.replace(high_watermark).unwrap_or_default();
            trace!(cx.net, "node {} has committed up to {high_watermark} in epoch {epoch}", log.id.0);
            cx.ledger.commit(log, epoch, &self.assignment, from, high_watermark);
            self.leader.latest_offset().into_iter().for_each(|latest| cx.ledger.check_latest_offset(epoch, latest));
        }
        for (write, offset) in self.waiters.extract_if(.., |(_, offset)| *offset < high_watermark) {
            reply(cx, log, Produced::Acknowledged(write, offset));
        }

        let now = cx.net.now;
        let has_news = |Parked { fetch, high_watermark: known, until }: &mut Parked| {
            let Fetch { position, .. } = fetch;
            position.end < log.end() || position.reached_epoch < Some(epoch) || *known < high_watermark || *until <= now
        };
        for Parked { fetch, .. } in self.parked.extract_if(.., has_news).collect::<Vec<_>>() {
            // It is judged anew, since retention may have moved the log's start meanwhile.
            if let Some(verdict) = self.judge(cx, log, fetch) {
                self.answer(cx, log, fetch, verdict);
            }
        }
    }

    fn propose(&mut self, cx: &mut Context, log: &Log, image: &Image, broker_epoch: BrokerEpoch) {
        let failed = |node| image.partition(PARTITION).is_some_and(|partition| partition.failed.contains(&node));
        let available = |node| image.active_epoch(node).filter(|_| !failed(node));
        if let Some(proposal) = self.leader.poll_proposal(cx.net.instant(), available) {
            // Much can befall a joiner while the word on it is held up.
            if !cx.is_calm() && cx.net.chance(cx.setup.ambush_rate) {
                let outage = Outage { until: cx.net.now + cx.net.span(100, 1600), holds: true };
                cx.net.cut(Site::Broker(log.id.0), Site::Voter(cx.controller), outage);
            }
            cx.ambush(proposal.joining.first().map(|(node, _)| *node));
            self.send_proposal(cx, log.id.0, broker_epoch);
        }
    }

    pub(crate) fn send_proposal(&self, cx: &mut Context, node: NodeId, broker_epoch: BrokerEpoch) {
        if let Some(IsrProposal { leader_epoch, partition_epoch, joining, leaving }) = self.leader.proposal().cloned() {
            let change = IsrChange { partition: PARTITION, leader_epoch, partition_epoch, joining, leaving };
            cx.submit(Site::Broker(node), Request::AlterIsr(node, broker_epoch, change));
        }
    }

    /// Rule 8. Called on each tick that the node runs.
    pub(crate) fn check_synced_when_alone(&mut self, log: &Log) {
        if self.assignment.isr.len() > 1 || self.assignment.replicas.len() == 1 {
            self.alone = None;
            return;
        }
        let (committed, elapsed) = self.alone.get_or_insert((self.leader.high_watermark(), Duration::ZERO));
        *elapsed += TICK;
        assert!(*elapsed <= TIME_TO_SYNC || log.synced_end() >= *committed, "{log:?} is alone, and is not synced");
    }

    fn judge(&mut self, cx: &Context, log: &Log, fetch: Fetch) -> Option<Verdict> {
        let Fetch { node, broker_epoch, leader_epoch, position, synced_end, .. } = fetch;
        if leader_epoch != self.leader.epoch() {
            return None;
        }
        self.leader.handle_fetch(cx.net.instant(), log, (node, broker_epoch), position, synced_end)
    }

    fn answer(&self, cx: &mut Context, log: &Log, fetch: Fetch, verdict: Verdict) {
        let records = if verdict == Verdict::Agrees { log.read(fetch.position.end) } else { &[] };
        let reply = Fetched {
            request: fetch.request,
            verdict,
            records: records.iter().take(cx.records_per_fetch()).cloned().collect(),
            log_start: log.start(),
            high_watermark: self.leader.high_watermark(),
            epoch_start: (fetch.position.reached_epoch < Some(self.leader.epoch())).then(|| self.leader.epoch_start()),
        };
        cx.send_to_replica(Site::Broker(log.id.0), fetch.node, ToReplica::Fetched(reply));
    }
}

fn reply(cx: &mut Context, log: &Log, answer: Produced) {
    cx.net.send(Site::Broker(log.id.0), Site::Clients, Event::Produced(answer));
}
