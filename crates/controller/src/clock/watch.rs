//! Keeps a node's [`Clock`] to the majority's time, and says when its own clock is wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use raftsman_decisions::liveness::TICK;
use raftsman_ids::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::majority::{MAX_SKEW, Majority, skew};
use super::{Clock, PRECISION};
use crate::controller::{Controller, Shared};
use crate::heartbeat::next_tick;
use crate::question::Question;

/// A step of the time, or a problem, is believed after this many ticks in a row, which is a second. Heartbeats that
/// were held up look like slow clocks, and clocks that step together are not heard to do so together.
const TICKS_TO_BELIEVE: u32 = 20;
/// How often a node that hears no heartbeats asks the voters for the times.
const ASKING_INTERVAL: Duration = Duration::from_millis(500);
/// The other nodes' heartbeats follow a start within this, if they are up.
const FIRST_COMPARISON_WAIT: Duration = Duration::from_secs(1);

/// Asks any node why it expires nothing by time, if its clock is the cause.
#[derive(Serialize, Deserialize)]
pub struct CheckClock;

impl Question for CheckClock {
    const NAME: &str = "CheckClock";
    type Answer = Option<String>;
}

/// Asks a voter for its own time, and those that heartbeats have lately brought it.
#[derive(Serialize, Deserialize)]
struct ReadClocks;

impl Question for ReadClocks {
    const NAME: &str = "ReadClocks";
    type Answer = Vec<(NodeId, Timestamp)>;
}

pub(crate) fn spawn(controller: &Controller) {
    let (clock, own) = (controller.clock().clone(), controller.node_id());
    controller.answer(move |ReadClocks| {
        let times = clock.readings.lock().recent(Instant::now()).chain([(own, Timestamp::now())]).collect();
        std::future::ready(times)
    });
    let clock = controller.clock().clone();
    controller.answer(move |CheckClock| std::future::ready(clock.problem.lock().clone()));
    tokio::spawn(ask_voters(controller.clone()));
    tokio::spawn(watch(controller.0.clone()));
}

impl Controller {
    pub fn clock(&self) -> &Arc<Clock> {
        &self.0.clock
    }

    /// Gives a node that has just started a moment to learn the majority's time, before it stamps anything.
    pub async fn wait_for_clock_comparison(&self) {
        let compared = async {
            while !self.clock().is_confirmed.load(Relaxed) {
                next_tick().await;
            }
        };
        let _ = timeout(FIRST_COMPARISON_WAIT, compared).await;
    }
}

/// Heartbeats go only to voters, so every other node takes the times from whichever of them answers first.
async fn ask_voters(controller: Controller) {
    let (clock, own) = (controller.clock(), controller.node_id());
    let mut has_times = false;
    loop {
        let voters = controller.0.voters();
        let is_voter = voters.contains_key(&controller.0.id());
        if !is_voter {
            let mut asked: FuturesUnordered<_> = voters.keys().map(|id| controller.ask(id.node, ReadClocks)).collect();
            while let Some(answer) = asked.next().await {
                let Ok(times) = answer else { continue };
                let others = times.into_iter().filter(|(node, _)| *node != own);
                others.for_each(|(node, time)| clock.handle_heartbeat(node, time));
                has_times = true;
                break;
            }
        }
        sleep(if is_voter || has_times { ASKING_INTERVAL } else { TICK }).await;
    }
}

async fn watch(shared: Arc<Shared>) {
    let mut watcher = Watcher::default();
    loop {
        watcher.review(&shared);
        next_tick().await;
    }
}

#[derive(Default)]
struct Watcher {
    has_known_majority: bool,
    /// Consecutive ticks in which the majority's time was not the clock's.
    ticks_off: u32,
    /// Consecutive ticks with a problem.
    ticks_wrong: u32,
}

impl Watcher {
    fn review(&mut self, shared: &Shared) {
        let (clock, own_id, voters, image) = (&shared.clock, shared.id().node, shared.voters(), shared.image());
        let is_voter = |node| voters.keys().any(|voter| voter.node == node);
        let is_only_node = is_voter(own_id) && voters.len() == 1 && image.nodes().all(|node| node.id == own_id);
        let (own, now) = (Timestamp::now(), Instant::now());
        let mut readings = clock.readings.lock();
        readings.retain(|node| is_voter(node) || image.node(node).is_some());
        let majority = readings.majority(own, now, is_only_node);
        let heard = readings.recent(now).map(|(node, _)| node).chain([own_id]);
        // A node that is cut off may have missed a raised retention, and must not act on the old one.
        let hears_quorum = heard.filter(|node| is_voter(*node)).count() * 2 > voters.len();
        drop(readings);

        let is_settled = self.follow(clock, majority, now);
        // Before it has registered, its image may be too old to show the other nodes.
        let is_confirmed = is_settled && hears_quorum && shared.epoch.get().is_some();
        clock.is_confirmed.store(is_confirmed, Relaxed);
        self.report(clock, problem(own, majority).filter(|_| hears_quorum && shared.epoch.get().is_some()));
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
