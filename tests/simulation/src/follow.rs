use std::time::Duration;

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use raftsman_replication::{Follower, History, Verdict};

use crate::lead::FETCH_WAIT;
use crate::log::Log;
use crate::message::{Fetch, Fetched, ToReplica};
use crate::network::Site;
use crate::world::Context;

/// After this the follower gives up on a request, which may still arrive.
const FETCH_TIMEOUT: Duration = FETCH_WAIT.saturating_mul(2);

/// A replica's work as a follower in one epoch.
pub(crate) struct Following {
    pub(crate) follower: Follower,
    /// The request that is out, and its deadline.
    asked: Option<(u64, Duration)>,
    /// How far the ledger has checked the log.
    checked: Offset,
}

impl Following {
    pub(crate) fn new(leader: NodeId, epoch: LeaderEpoch, high_watermark: Offset) -> Self {
        Self { follower: Follower::new(leader, epoch, high_watermark), asked: None, checked: Offset(0) }
    }

    pub(crate) fn fetch(&mut self, cx: &mut Context, log: &Log, broker_epoch: BrokerEpoch) {
        if self.asked.is_none_or(|(_, deadline)| deadline <= cx.net.now) {
            let (request, node, leader_epoch) = (cx.net.unique(), log.id.0, self.follower.epoch());
            self.asked = Some((request, cx.net.now + FETCH_TIMEOUT));
            let (position, synced_end) = (log.position(), self.follower.synced_end());
            let fetch = Fetch { request, node, broker_epoch, leader_epoch, position, synced_end };
            cx.send_to_replica(Site::Broker(node), self.follower.leader(), ToReplica::Fetch(fetch));
        }
    }

    pub(crate) fn handle_reply(&mut self, cx: &mut Context, log: &mut Log, reply: Fetched) {
        if self.asked.take_if(|(request, _)| *request == reply.request).is_none() {
            return;
        }
        match reply.verdict {
            Verdict::Agrees => {
                reply.records.into_iter().for_each(|record| log.append(record));
                if let Some(start) = self.follower.handle_agreement(log, reply.high_watermark, reply.epoch_start) {
                    log.reach_epoch(self.follower.epoch(), start);
                }
                cx.ledger.note_reach(log);
                // Moving the start is a job, which may be a while.
                if cx.net.rng.bool() {
                    log.advance_start(reply.log_start.min(self.follower.high_watermark()));
                }
            }
            Verdict::Diverges(divergence) => {
                let cut = self.follower.handle_divergence(log, divergence);
                trace!(cx.net, "{cut:?} of {log:?}");
                if cut.loses_committed {
                    cx.ledger.check_loss_is_excused(log, cut.to);
                }
                if cut.starts_over {
                    log.restart_at(cut.to)
                } else {
                    log.truncate(cut.to)
                }
                self.follower.handle_rewind(log);
                cx.ledger.count("logs cut");
                cx.ambush(Some(self.follower.leader()));
            }
            Verdict::LeftBehind => {
                log.restart_at(reply.log_start);
                self.follower.handle_rewind(log);
                cx.ledger.count("logs left behind");
            }
        }
        let high_watermark = self.follower.high_watermark();
        cx.ledger.check_visible(log, self.checked.min(log.end()), high_watermark);
        self.checked = high_watermark;
    }
}
