//! The shell's work while the replica follows: fetching, and doing to the log what the machine says.

use std::time::Duration;

use raftsman_ids::Offset;
use raftsman_replication::{DivergingEpoch, FetchPosition, LogMatch, LogView};

use super::Replica;
use super::lead::FETCH_WAIT;
use crate::message::{Fetch, Fetched, ToReplica};
use crate::network::Site;
use crate::world::Context;

/// After this the follower gives up on a request, which may still arrive.
const FETCH_TIMEOUT: Duration = FETCH_WAIT.saturating_mul(2);

/// What the shell keeps for one epoch as follower.
#[derive(Default)]
pub(super) struct Following {
    /// The request that is out, and its deadline.
    asked: Option<(Fetch, Duration)>,
    /// How far the ledger has checked the log.
    checked: Offset,
}

impl Replica {
    pub(super) fn fetch(&mut self, cx: &mut Context) {
        if let Some((leader, at)) = self.machine.followed_leader().zip(self.machine.fetch_position(&self.log))
            && self.following.asked.is_none_or(|(_, deadline)| deadline <= cx.net.now)
        {
            let fetch = Fetch { request: cx.net.unique(), node: self.node(), broker_epoch: self.broker_epoch, at };
            self.following.asked = Some((fetch, cx.net.now + FETCH_TIMEOUT));
            cx.send_to_replica(Site::Broker(self.node()), leader, ToReplica::Fetch(fetch));
        }
    }

    pub(super) fn handle_fetched(&mut self, cx: &mut Context, reply: Fetched) {
        let Some((Fetch { at, .. }, _)) = self.following.asked.take_if(|(fetch, _)| fetch.request == reply.request)
        else {
            return;
        };
        match reply.grant.log_match {
            LogMatch::Matches if self.machine.is_at(&self.log, at) => self.copy(cx, reply),
            LogMatch::Diverges(diverging) => self.truncate(cx, at, diverging),
            LogMatch::BelowStart if self.machine.must_restart_at(&self.log, at, reply.log_start) => {
                self.log.restart_at(reply.log_start);
                self.machine.handle_truncated(&self.log);
                cx.ledger.count("logs left behind");
            }
            LogMatch::Matches | LogMatch::BelowStart => return,
        }
        let high_watermark = self.high_watermark();
        cx.ledger.check_visible(&self.log, self.following.checked.min(self.log.end()), high_watermark);
        self.following.checked = high_watermark;
    }

    fn copy(&mut self, cx: &mut Context, reply: Fetched) {
        self.machine.handle_fetch_response(reply.grant.awaits_syncs);
        reply.records.into_iter().for_each(|record| self.log.append(record));
        if let Some(start) = self.machine.handle_copied(&self.log, reply.high_watermark, reply.grant.epoch_start) {
            self.log.reach_epoch(start.epoch, start.offset);
        }
        cx.ledger.note_reach(&self.log);
        // Moving the start is a job, which may take a while.
        if let Some(start) = self.machine.log_start_to_take(&self.log, reply.log_start).filter(|_| cx.net.rng.bool()) {
            self.log.advance_start(start);
        }
    }

    fn truncate(&mut self, cx: &mut Context, asked: FetchPosition, diverging: DivergingEpoch) {
        let Some(cut) = self.machine.handle_divergence(&self.log, asked, diverging) else { return };
        trace!(cx.net, "{cut:?} of {:?}", self.log);
        if cut.loses_committed {
            cx.ledger.check_loss_is_excused(&self.log, cut.to);
        }
        if cut.starts_over {
            self.log.restart_at(cut.to);
        } else {
            self.log.truncate(cut.to);
        }
        self.machine.handle_truncated(&self.log);
        cx.ledger.count("logs cut");
        cx.ambush(self.machine.followed_leader());
    }
}
