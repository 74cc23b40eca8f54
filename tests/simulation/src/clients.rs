//! Producers. There is no consumer, since the ledger reads all that any replica would show one.

use std::ops::Range;
use std::time::Duration;

use raftsman_ids::NodeId;

use crate::log::{BATCHES_KEPT, Write};
use crate::message::{Produce, Produced, ToReplica};
use crate::network::Site;
use crate::setup::PARTITION;
use crate::world::Context;

const REQUEST_TIMEOUT: Duration = Duration::from_millis(300);
/// How many images old the metadata that a client is given may be.
const STALEST_METADATA: usize = 4;

pub(crate) struct Producer {
    pub(crate) quiet_until: Duration,
    id: u64,
    /// With `acks=all` it retries until it is answered. With `acks=1` it sends each batch once, and so leaves
    /// uncommitted tails even below the minimum.
    acks_all: bool,
    unanswered: Range<u32>,
    leader: NodeId,
    retry_at: Duration,
    /// Whether a batch has been acknowledged since the faults stopped.
    served_in_calm: bool,
}

impl Producer {
    pub(crate) fn new(cx: &mut Context, acks_all: bool) -> Self {
        let (id, retry_at, quiet_until) = (cx.net.unique(), Duration::ZERO, Duration::ZERO);
        Self { quiet_until, id, acks_all, unanswered: 0..0, leader: NodeId(0), retry_at, served_in_calm: false }
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        if !cx.is_calm() && cx.net.now < self.quiet_until {
            return;
        }
        let has_more =
            if cx.is_calm() { self.acks_all && !self.served_in_calm } else { cx.net.chance(cx.setup.write_rate) };
        let writes = has_more && self.unanswered.len() < BATCHES_KEPT as usize;
        let timed_out = self.retry_at <= cx.net.now;
        if !writes && (self.unanswered.is_empty() || !timed_out) {
            return;
        }
        if timed_out {
            self.retry_at = cx.net.now + REQUEST_TIMEOUT;
            let staleness = if cx.is_calm() { 0 } else { cx.net.rng.usize(..=STALEST_METADATA) };
            let partition = cx.images.iter().nth_back(staleness).and_then(|image| image.partition(PARTITION));
            self.leader = partition.and_then(|partition| partition.leader).unwrap_or(self.leader);
        }
        self.unanswered.end += u32::from(writes);
        let writes = self.unanswered.clone().map(|sequence| Write { producer: self.id, sequence }).collect();
        cx.send_to_replica(Site::Clients, self.leader, ToReplica::Produce(Produce { writes, acks_all: self.acks_all }));
        if !self.acks_all {
            self.start_over(cx);
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, answer: &Produced) {
        let oldest = Write { producer: self.id, sequence: self.unanswered.start };
        match *answer {
            Produced::Acknowledged(write, _) if write.producer == self.id && write >= oldest => {
                self.unanswered.start = write.sequence + 1;
                self.retry_at = cx.net.now + REQUEST_TIMEOUT;
                self.served_in_calm |= cx.is_calm();
                cx.ledger.count("writes acknowledged");
            }
            Produced::OutOfOrder(write) if write == oldest => self.start_over(cx),
            _ => {}
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        !self.acks_all || (self.served_in_calm && self.unanswered.is_empty())
    }

    /// Gives up on what is unanswered, and takes a new producer id.
    fn start_over(&mut self, cx: &mut Context) {
        (self.id, self.unanswered) = (cx.net.unique(), 0..0);
    }
}

/// About half of all new leaders get an `acks=1` write at once, so that even short epochs leave logs that diverge.
pub(crate) fn greet(cx: &mut Context, leader: NodeId) {
    if cx.net.rng.bool() {
        let writes = vec![Write { producer: cx.net.unique(), sequence: 0 }];
        cx.send_to_replica(Site::Clients, leader, ToReplica::Produce(Produce { writes, acks_all: false }));
    }
}
