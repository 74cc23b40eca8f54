//! Keeps a node's [`Clock`] to the majority's time, and says when its own clock is wrong.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use raftsman_host::time;
use raftsman_ids::{NodeId, Timestamp};
use raftsman_metadata::Image;
use tracing::{info, warn};

use super::majority::{MAX_SKEW, Majority, skew};
use super::{Clock, PRECISION};

/// A step of the time, or a problem, is believed after this many ticks in a row, which is a second. Heartbeats that
/// were held up look like slow clocks, and clocks that step together are not heard to do so together.
const TICKS_TO_BELIEVE: u32 = 20;

/// Whose clocks count.
pub(crate) struct ClusterClocks {
    pub(crate) own_id: NodeId,
    pub(crate) voters: Vec<NodeId>,
    pub(crate) image: Image,
    pub(crate) is_registered: bool,
}

/// Reviews the clock once in each tick.
#[derive(Default)]
pub(crate) struct Watcher {
    has_known_majority: bool,
    /// Consecutive ticks in which the majority's time was not the clock's.
    ticks_off: u32,
    /// Consecutive ticks with a problem.
    ticks_wrong: u32,
}

impl Watcher {
    pub(crate) fn review(
        &mut self,
        clock: &Clock,
        ClusterClocks { own_id, voters, image, is_registered }: ClusterClocks,
    ) {
        let is_voter = |node| voters.contains(&node);
        let is_only_node = is_voter(own_id) && voters.len() == 1 && image.nodes().all(|node| node.id == own_id);
        let (own, now) = (Timestamp::now(), time::now());
        let mut readings = clock.readings.lock();
        readings.retain(|node| is_voter(node) || image.node(node).is_some());
        let majority = readings.majority(own, now, is_only_node);
        let heard = readings.recent(now).map(|(node, _)| node).chain([own_id]);
        // A node that is cut off may have missed a raised retention, and must not act on the old one.
        let hears_quorum = heard.filter(|node| is_voter(*node)).count() * 2 > voters.len();
        drop(readings);

        let is_settled = self.follow(clock, majority, now);
        // Before it has registered, its image may be too old to show the other nodes.
        let is_confirmed = is_settled && hears_quorum && is_registered;
        clock.is_confirmed.store(is_confirmed, Relaxed);
        self.report(clock, problem(own, majority).filter(|_| hears_quorum && is_registered));
    }

    /// Returns whether the clock now has the majority's time. Without a majority it runs on from the last one.
    fn follow(&mut self, clock: &Clock, majority: Majority, now: Instant) -> bool {
        match majority {
            Majority::Agrees(time) => {
                let is_step = self.has_known_majority && skew(time, clock.agreed_at(now)) > PRECISION;
                self.ticks_off = if is_step { self.ticks_off + 1 } else { 0 };
                let is_believed = !is_step || self.ticks_off >= TICKS_TO_BELIEVE;
                if is_believed {
                    clock.set(time, now);
                    (self.has_known_majority, self.ticks_off) = (true, 0);
                }
                is_believed
            }
            Majority::Lacking(latest) => {
                // Whichever clock is right, nothing that is stamped with the latest expires early.
                if !self.has_known_majority {
                    clock.set(latest, now);
                }
                self.ticks_off = 0;
                false
            }
        }
    }

    fn report(&mut self, clock: &Clock, problem: Option<String>) {
        self.ticks_wrong = if problem.is_some() { self.ticks_wrong.saturating_add(1) } else { 0 };
        let problem = problem.filter(|_| self.ticks_wrong >= TICKS_TO_BELIEVE);
        let earlier = std::mem::replace(&mut *clock.problem.lock(), problem.clone());
        match (earlier, problem) {
            (None, Some(problem)) => warn!("this node expires nothing by time, because {problem}"),
            (Some(_), None) if clock.may_expire() => info!("this node's clock agrees with the majority's again"),
            _ => {}
        }
    }
}

fn problem(own: Timestamp, majority: Majority) -> Option<String> {
    match majority {
        Majority::Agrees(time) if skew(own, time) <= MAX_SKEW => None,
        Majority::Agrees(time) => {
            let direction = if own > time { "ahead of" } else { "behind" };
            Some(format!("its clock is {:.0} s {direction} the majority's", skew(own, time).as_secs_f64()))
        }
        Majority::Lacking(_) => Some("no majority of the nodes' clocks agrees with its clock".to_owned()),
    }
}
