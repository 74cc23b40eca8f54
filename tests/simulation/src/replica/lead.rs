//! The shell's work while the replica leads: appending, answering fetches, and telling the ledger what is committed.

use std::time::Duration;

use raftsman_decisions::IsrChange;
use raftsman_decisions::liveness::TICK;
use raftsman_ids::Offset;
use raftsman_replication::{Acks, EpochStart, FetchGrant, FollowerFetch, IsrProposal, LogMatch, LogView};

use super::{Replica, SLOWEST_SYNC};
use crate::clients;
use crate::log::{Record, Sequence};
use crate::message::{Fetch, Fetched, Produce, Produced, Request, ToReplica};
use crate::network::{Outage, Site};
use crate::setup::PARTITION;
use crate::world::Context;

/// How long a fetch that finds nothing new is held.
pub(super) const FETCH_WAIT: Duration = Duration::from_millis(200);
/// How long a leader left alone may take to sync. A sync may be under way already, and then one more is needed.
const TIME_TO_SYNC: Duration = Duration::from_millis(3 * SLOWEST_SYNC);

/// What the shell keeps for one epoch as leader.
#[derive(Default)]
pub(super) struct Leading {
    parked: Vec<ParkedFetch>,
    /// How far the ledger has seen the high watermark.
    committed: Option<Offset>,
    /// The high watermark when the ISR shrank to this node, and how long the node has run since.
    alone: Option<(Offset, Duration)>,
}

struct ParkedFetch {
    fetch: Fetch,
    high_watermark: Offset,
    until: Duration,
}

impl Replica {
    pub(super) fn begin_leading(&mut self, cx: &mut Context, EpochStart { epoch, offset }: EpochStart) {
        trace!(cx.net, "leading epoch {epoch} from high watermark {} with {:?}", self.high_watermark(), self.log);
        self.log.reach_epoch(epoch, offset);
        // The ledger checks the whole log again in each epoch.
        self.leading.committed = None;
        cx.ledger.begin_lead(self.node(), epoch);
        cx.ledger.note_reach(&self.log);
        clients::greet(cx, self.node());
        cx.ambush(Some(self.node()));
    }

    pub(super) fn handle_produce(&mut self, cx: &mut Context, Produce { writes, acks_all }: Produce) {
        let acks = if acks_all { Acks::All } else { Acks::Leader };
        if self.machine.check_write(acks).is_err() {
            return;
        }
        for write in writes {
            let offset = match self.log.check_sequence(write) {
                Sequence::Next => {
                    self.log.append(Record::new(write, self.machine.partition().leader_epoch));
                    self.machine.handle_append(cx.net.instant(), self.log.end());
                    self.run_effects(cx);
                    self.log.end() - 1
                }
                Sequence::Retry(original) => {
                    cx.ledger.count("retries recognised");
                    original
                }
                Sequence::OutOfOrder => return self.reply(cx, Produced::OutOfOrder(write)),
            };
            match self.machine.wait_for_write(&self.log, offset + 1, acks) {
                Some(wait) => self.machine.add_waiter(wait, (write, offset)),
                None if acks_all => self.reply(cx, Produced::Acknowledged(write, offset)),
                None => {}
            }
        }
    }

    pub(super) fn handle_fetch(&mut self, cx: &mut Context, fetch: Fetch) {
        let (high_watermark, until) = (self.high_watermark(), cx.net.now + FETCH_WAIT);
        match self.grant(cx, fetch) {
            Some(FetchGrant { log_match: LogMatch::Matches, .. }) => {
                self.leading.parked.push(ParkedFetch { fetch, high_watermark, until });
            }
            Some(grant) => self.answer(cx, fetch, grant),
            None => {}
        }
    }

    pub(super) fn answer_parked_fetches(&mut self, cx: &mut Context) {
        let (now, end, committed) = (cx.net.now, self.log.end(), self.high_watermark());
        let has_news = |ParkedFetch { fetch: Fetch { at, .. }, high_watermark, until }: &mut ParkedFetch| {
            let lacks_epoch = at.position.reached_epoch < Some(at.leader_epoch);
            at.position.end < end || lacks_epoch || *high_watermark < committed || *until <= now
        };
        for ParkedFetch { fetch, .. } in self.leading.parked.extract_if(.., has_news).collect::<Vec<_>>() {
            // The fetch is checked again, since retention may have moved the log's start meanwhile.
            if let Some(grant) = self.grant(cx, fetch) {
                self.answer(cx, fetch, grant);
            }
        }
    }

    /// Tells the ledger how far the high watermark has moved, and has it check that.
    pub(super) fn record_commits(&mut self, cx: &mut Context) {
        let Ok(leader) = self.machine.leader(None) else { return };
        let (epoch, high_watermark) = (leader.epoch(), self.high_watermark());
        if self.leading.committed != Some(high_watermark) {
            let from = self.leading.committed.replace(high_watermark).unwrap_or_default();
            trace!(cx.net, "node {} has committed up to {high_watermark} in epoch {epoch}", self.node());
            cx.ledger.commit(&self.log, self.machine.partition(), self.settings, from, high_watermark);
            leader.latest_offset().into_iter().for_each(|latest| cx.ledger.check_latest_offset(epoch, latest));
        }
    }

    pub(super) fn propose_isr(&self, cx: &mut Context) {
        // Much can happen to a joining follower while the proposal is held up.
        if !cx.is_calm() && cx.net.chance(cx.setup.ambush_rate) {
            let outage = Outage { until: cx.net.now + cx.net.span(100, 1600), holds: true };
            cx.net.cut(Site::Broker(self.node()), Site::Voter(cx.controller), outage);
        }
        cx.ambush(self.proposal().and_then(|proposal| proposal.joining.first()).map(|(node, _)| *node));
        self.send_proposal(cx);
    }

    pub(super) fn send_proposal(&self, cx: &mut Context) {
        if let Some(IsrProposal { leader_epoch, partition_epoch, joining, leaving }) = self.proposal().cloned() {
            let change = IsrChange { partition: PARTITION, leader_epoch, partition_epoch, joining, leaving };
            cx.submit(Site::Broker(self.node()), Request::AlterIsr(self.node(), self.broker_epoch, change));
        }
    }

    /// Checks that a leader which is the whole ISR syncs in time (rule 8). It is called on each tick that the node
    /// runs.
    pub(super) fn check_synced_when_alone(&mut self) {
        let (partition, log) = (self.machine.partition(), &self.log);
        if !self.is_leading() || partition.isr.len() > 1 || partition.replicas.len() == 1 {
            self.leading.alone = None;
            return;
        }
        let (committed, elapsed) = self.leading.alone.get_or_insert((self.machine.high_watermark(), Duration::ZERO));
        *elapsed += TICK;
        assert!(*elapsed <= TIME_TO_SYNC || log.synced_end() >= *committed, "{log:?} is alone, and is not synced");
    }

    fn proposal(&self) -> Option<&IsrProposal> {
        self.machine.leader(None).ok()?.proposal()
    }

    fn grant(&mut self, cx: &mut Context, Fetch { node, broker_epoch, at, .. }: Fetch) -> Option<FetchGrant> {
        let (position, synced_end, log_start) = (at.position, at.synced_end, at.log_start);
        let fetch = FollowerFetch { node, broker_epoch, position, synced_end, log_start };
        let (now, active) = (cx.net.instant(), |node| self.image.active_epoch(node));
        let grant = self.machine.handle_follower_fetch(now, &self.log, Some(at.leader_epoch), fetch, active);
        self.run_effects(cx);
        grant.ok()
    }

    fn answer(&self, cx: &mut Context, fetch: Fetch, grant: FetchGrant) {
        let records = if grant.log_match == LogMatch::Matches { self.log.read(fetch.at.position.end) } else { &[] };
        let reply = Fetched {
            request: fetch.request,
            grant,
            records: records.iter().take(cx.records_per_fetch()).cloned().collect(),
            log_start: self.log.start(),
            high_watermark: self.high_watermark(),
        };
        cx.send_to_replica(Site::Broker(self.node()), fetch.node, ToReplica::Fetched(reply));
    }
}
