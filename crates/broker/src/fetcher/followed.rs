//! The partitions that are copied on one connection, and their fetches.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_peer::broker::RequestScrub;
use raftsman_replication::FetchPosition;
use tokio::task::coop::consume_budget;
use tracing::warn;

use super::Route;
use super::backoff::{Backoff, Reaction};
use crate::cluster::Cluster;
use crate::replica::{Copied, FollowUp, Interest, Replica, Services, Subscription, Watcher};
use crate::stream::{
    FetchEnd, FetchEndCause, FetchId, FetchPiece, FetchProgress, FetchStart, FollowerFrame, LeaderFrame, ReadOffer,
};

/// A throttle's rate may be raised, so even a long pause is looked at again after this.
const MAX_THROTTLE_PAUSE: Duration = Duration::from_secs(1);
/// The throttled fetches that may wait for records at once. A piece is paid for only as it arrives, so this bounds a burst.
const MAX_THROTTLED_FETCHES: usize = 8;

/// The number by which the watcher knows a partition.
type Slot = usize;

pub(super) struct Followed {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    route: Route,
    watcher: Arc<Watcher>,
    partitions: HashMap<Slot, FollowedPartition>,
    slots: HashMap<PartitionId, Slot>,
    fetches: HashMap<FetchId, Slot>,
    /// The last number that was given to a slot or a fetch.
    last_number: usize,
    /// The partitions of which the leader may have to be told. A frame costs only as much as there are of these.
    stale: Vec<Slot>,
    stopped: Vec<FetchId>,
    is_urgent: bool,
    is_in_touch: bool,
    paused: BTreeSet<(Instant, Slot)>,
    /// The throttled fetches that may yet be sent a backlog, and the partitions that wait to become one of them.
    throttled: HashSet<FetchId>,
    awaiting_turn: BTreeSet<Slot>,
    follow_ups: FuturesUnordered<BoxFuture<'static, Slot>>,
}

struct FollowedPartition {
    subscription: Subscription,
    state: FetchState,
    is_stale: bool,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
enum FetchState {
    Idle,
    Fetching(Fetch),
    PausedUntil(Instant),
    /// The log is being truncated, or the like.
    FollowingUp,
}

#[derive(Clone, Copy)]
struct Fetch {
    id: FetchId,
    /// Where the log is by the pieces so far.
    at: FetchPosition,
    reported: FetchPosition,
    /// The offer that the leader last heard of.
    offer: Option<ReadOffer>,
}

impl Followed {
    pub(super) fn new(cluster: Arc<Cluster>, services: Arc<Services>, route: Route, watcher: Arc<Watcher>) -> Self {
        Self {
            cluster,
            services,
            route,
            watcher,
            partitions: HashMap::new(),
            slots: HashMap::new(),
            fetches: HashMap::new(),
            last_number: 0,
            stale: Vec::new(),
            stopped: Vec::new(),
            is_urgent: false,
            is_in_touch: true,
            paused: BTreeSet::new(),
            throttled: HashSet::new(),
            awaiting_turn: BTreeSet::new(),
            follow_ups: FuturesUnordered::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Whether the leader must be sent a frame now.
    pub(super) fn has_urgent_news(&self) -> bool {
        self.is_urgent
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.paused.first().map(|(until, _)| *until)
    }

    pub(super) fn handle_changed(&mut self, replicas: Vec<Arc<Replica>>) {
        for replica in replicas {
            let known = self.slots.get(&replica.id).and_then(|slot| Some((*slot, self.partitions.get_mut(slot)?)));
            match known {
                Some((slot, followed)) if Arc::ptr_eq(&followed.subscription.replica, &replica) => {
                    followed.backoff = Backoff::default();
                    if matches!(followed.state, FetchState::PausedUntil(_)) {
                        followed.state = FetchState::Idle;
                    }
                    self.mark(slot, true);
                }
                // A replica that was reopened has taken the place of the one that failed.
                earlier => {
                    earlier.map(|(slot, _)| slot).into_iter().for_each(|slot| self.remove(slot));
                    self.add(&replica);
                }
            }
            if !self.is_in_touch {
                self.starve(self.slots[&replica.id]);
            }
        }
    }

    /// Forgets the fetches of the last connection.
    pub(super) fn handle_new_session(&mut self) {
        for slot in Vec::from_iter(self.fetches.values().copied()) {
            self.end_fetch(slot, FetchState::Idle);
        }
        self.stopped.clear();
    }

    /// Notes whether the partitions' new records are sure to come on this connection. While they are not, the replicas
    /// send their consumers to the leader rather than let them wait.
    pub(super) async fn set_in_touch(&mut self, is_in_touch: bool) {
        if std::mem::replace(&mut self.is_in_touch, is_in_touch) == is_in_touch {
            return;
        }
        for slot in Vec::from_iter(self.partitions.keys().copied()) {
            let FollowedPartition { subscription, state, .. } = &self.partitions[&slot];
            match state {
                _ if !is_in_touch => self.starve(slot),
                // An idle fetch would get no piece to show that it goes on.
                FetchState::Fetching(Fetch { at, .. }) => {
                    subscription.replica.set_fed(true, |plan| plan.at.leader_epoch == at.leader_epoch);
                }
                _ => {}
            }
            if matches!(state, FetchState::Fetching(_)) {
                self.mark(slot, true);
            }
            consume_budget().await;
        }
    }

    fn starve(&self, slot: Slot) {
        // A replica that has moved to another connection may be fed there.
        self.partitions[&slot].subscription.replica.set_fed(false, |plan| self.route.carries(plan));
    }

    /// Drops the replicas that no longer follow on this route, while there is no connection.
    pub(super) fn forget_departed(&mut self) {
        self.take_news();
        let has_left = |followed: &FollowedPartition| {
            !followed.is_following_up()
                && followed.subscription.replica.plan_fetch().is_none_or(|plan| !self.route.carries(&plan))
        };
        let left =
            Vec::from_iter(self.stale.iter().copied().filter(|slot| self.partitions.get(slot).is_some_and(has_left)));
        left.into_iter().for_each(|slot| self.remove(slot));
    }

    pub(super) fn take_news(&mut self) {
        self.watcher.clone().take_news(|slot| self.mark(slot, true));
    }

    pub(super) fn unpause(&mut self, now: Instant) {
        while let Some((_, slot)) = self.paused.first().copied().filter(|(until, _)| *until <= now) {
            self.paused.pop_first();
            self.mark(slot, true);
        }
    }

    /// Waits until some partition's work on the disk is done. `None` if there is none. Safe to cancel.
    pub(super) async fn finish_follow_up(&mut self) -> Option<()> {
        let slot = self.follow_ups.next().await?;
        self.end_fetch(slot, FetchState::Idle);
        Some(())
    }

    /// Puts into `frame` what has changed since the last one.
    pub(super) async fn fill(&mut self, frame: &mut FollowerFrame) {
        self.take_news();
        let now = time::now();
        // A fetch that is ended here makes its partition stale again, and so is started anew in the same frame.
        while !self.stale.is_empty() || self.give_turn() {
            for slot in std::mem::take(&mut self.stale) {
                self.report(slot, now, frame);
                consume_budget().await;
            }
        }
        (frame.stops, self.is_urgent) = (std::mem::take(&mut self.stopped), false);
    }

    /// Has the next throttled partition looked at, if it could start a fetch. Returns whether there was one.
    fn give_turn(&mut self) -> bool {
        let next = (self.throttled.len() < MAX_THROTTLED_FETCHES).then(|| self.awaiting_turn.pop_first()).flatten();
        next.inspect(|slot| self.mark(*slot, true)).is_some()
    }

    fn report(&mut self, slot: Slot, now: Instant, frame: &mut FollowerFrame) {
        let Some(followed) = self.partitions.get_mut(&slot) else { return };
        followed.is_stale = false;
        if followed.is_following_up() {
            return;
        }
        let replica = &followed.subscription.replica;
        let Some(plan) = replica.plan_fetch().filter(|plan| self.route.carries(plan)) else { return self.remove(slot) };
        match &mut followed.state {
            FetchState::PausedUntil(until) if *until > now => {}
            FetchState::Fetching(Fetch { id, at, reported, offer }) => {
                if (at.leader_epoch, at.position) != (plan.at.leader_epoch, plan.at.position) {
                    self.end_fetch(slot, FetchState::Idle);
                } else if (*reported, *offer) != (plan.at, plan.offer) {
                    (*reported, *offer) = (plan.at, plan.offer);
                    frame.progress.push(FetchProgress { fetch: *id, at: plan.at, offer: plan.offer });
                }
            }
            _ => {
                if let Some(until) = plan.throttle.and_then(|rate| self.services.fetching.blocked_until(now, rate)) {
                    return self.pause(slot, until.min(now + MAX_THROTTLE_PAUSE));
                }
                if plan.throttle.is_some() && self.throttled.len() >= MAX_THROTTLED_FETCHES {
                    self.awaiting_turn.insert(slot);
                    return;
                }
                self.last_number += 1;
                let (id, at, offer) = (self.last_number, plan.at, plan.offer);
                self.throttled.extend(plan.throttle.map(|_| id));
                frame.starts.push(FetchStart { fetch: id, partition: replica.id, at, offer });
                followed.state = FetchState::Fetching(Fetch { id, at, reported: at, offer });
                self.fetches.insert(id, slot);
            }
        }
    }

    /// Appends the frame's records. What comes for a fetch that this end has stopped is dropped.
    pub(super) async fn handle_frame(&mut self, frame: LeaderFrame, mut records: &[u8]) {
        let now = time::now();
        for piece in &frame.pieces {
            let own = records.split_off(..piece.record_bytes).expect("the frame's lengths were checked");
            self.handle_piece(now, piece, own);
            // A frame for thousands of partitions takes long enough to starve the thread's other work.
            consume_budget().await;
        }
        for end in frame.ends {
            self.handle_end(end);
            consume_budget().await;
        }
    }

    fn handle_piece(&mut self, now: Instant, piece: &FetchPiece, records: &[u8]) {
        let Some(&slot) = self.fetches.get(&piece.fetch) else { return };
        let Some(FollowedPartition { subscription, state: FetchState::Fetching(fetch), backoff, .. }) =
            self.partitions.get_mut(&slot)
        else {
            unreachable!("a fetch is listed only while it goes on")
        };
        let outcome = subscription.replica.handle_piece(now, fetch.at, piece, records, self.is_in_touch);
        if outcome.is_ok() {
            *backoff = Backoff::default();
        }
        match outcome {
            // A new fetch is sent one piece, so a throttled follower pays for each before it asks for the next.
            Ok(Copied::Whole(plan)) if plan.throttle.is_some() && !records.is_empty() => {
                self.end_fetch(slot, FetchState::Idle)
            }
            Ok(Copied::Whole(plan)) => {
                fetch.at = plan.at;
                if plan.throttle.is_none() || piece.end >= piece.high_watermark {
                    self.is_urgent |= self.throttled.remove(&piece.fetch);
                }
                if (plan.at, plan.offer) != (fetch.reported, fetch.offer) {
                    self.mark(slot, !plan.awaits_sync);
                }
            }
            Ok(Copied::Displaced) => self.end_fetch(slot, FetchState::Idle),
            Ok(Copied::Needs(follow_up)) => self.follow_up(slot, follow_up),
            Err(reason) => self.back_off(slot, !records.is_empty(), &reason),
        }
    }

    fn handle_end(&mut self, FetchEnd { fetch, cause }: FetchEnd) {
        let Some(&slot) = self.fetches.get(&fetch) else { return };
        let FetchState::Fetching(Fetch { at, .. }) = self.partitions[&slot].state else {
            unreachable!("a fetch is listed only while it goes on")
        };
        match cause {
            FetchEndCause::Refused { code } => {
                let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
                self.back_off(slot, false, &error.to_string());
            }
            FetchEndCause::Diverged { divergence } => self.follow_up(slot, FollowUp::Truncate(at, divergence)),
            FetchEndCause::BelowStart { log_start } => self.follow_up(slot, FollowUp::Restart(at, log_start)),
            FetchEndCause::Overtaken => self.end_fetch(slot, FetchState::Idle),
        }
    }

    fn follow_up(&mut self, slot: Slot, follow_up: FollowUp) {
        if !matches!(follow_up, FollowUp::AdvanceStart(_)) {
            self.starve(slot);
        }
        self.end_fetch(slot, FetchState::FollowingUp);
        // In a task of its own, since it must not be dropped half done.
        let work = tokio::spawn(self.partitions[&slot].subscription.replica.clone().follow_up(follow_up));
        self.follow_ups.push(work.map(move |_| slot).boxed());
    }

    /// Pauses after a failure. It is a refusal if the leader sent records, and the log would not take them.
    fn back_off(&mut self, slot: Slot, is_refusal: bool, reason: &str) {
        let Some(FollowedPartition { subscription, backoff, .. }) = self.partitions.get_mut(&slot) else { return };
        let (Reaction { pause, scrub_leader, warn }, leader) = (backoff.add(is_refusal), self.route.leader);
        if warn {
            warn!("{}: cannot copy from node {leader}, and will keep trying: {reason}", subscription.replica.name);
        }
        if scrub_leader && !self.services.space.is_full() {
            let (controller, partition) = (self.cluster.controller.clone(), subscription.replica.id);
            tokio::spawn(async move { controller.peers().call(leader, RequestScrub(partition)).await });
        }
        self.starve(slot);
        self.pause(slot, time::now() + pause);
    }

    fn pause(&mut self, slot: Slot, until: Instant) {
        self.end_fetch(slot, FetchState::PausedUntil(until));
        self.paused.insert((until, slot));
    }

    /// Stops the partition's fetch, if it has one, and leaves it in `next`.
    fn end_fetch(&mut self, slot: Slot, next: FetchState) {
        let Some(followed) = self.partitions.get_mut(&slot) else { return };
        let earlier = std::mem::replace(&mut followed.state, next);
        self.stop(earlier);
        if matches!(next, FetchState::Idle) {
            self.mark(slot, true);
        }
    }

    fn stop(&mut self, state: FetchState) {
        if let FetchState::Fetching(Fetch { id, .. }) = state {
            self.fetches.remove(&id);
            self.throttled.remove(&id);
            self.stopped.push(id);
            self.is_urgent = true;
        }
    }

    fn add(&mut self, replica: &Arc<Replica>) {
        self.last_number += 1;
        let (slot, state) = (self.last_number, FetchState::Idle);
        let subscription = replica.subscribe_as(Interest::Fetcher, &self.watcher, slot);
        self.partitions
            .insert(slot, FollowedPartition { subscription, state, is_stale: false, backoff: Backoff::default() });
        self.slots.insert(replica.id, slot);
        self.mark(slot, true);
    }

    fn remove(&mut self, slot: Slot) {
        if let Some(followed) = self.partitions.remove(&slot) {
            self.slots.remove(&followed.subscription.replica.id);
            self.stop(followed.state);
        }
    }

    /// Has the next frame look at the partition.
    fn mark(&mut self, slot: Slot, is_urgent: bool) {
        if self.partitions.get_mut(&slot).is_some_and(|followed| !std::mem::replace(&mut followed.is_stale, true)) {
            self.stale.push(slot);
        }
        self.is_urgent |= is_urgent;
    }
}

impl FollowedPartition {
    /// A truncation holds the replica's lock through several syncs, so the connection must leave it alone meanwhile.
    fn is_following_up(&self) -> bool {
        matches!(self.state, FetchState::FollowingUp)
    }
}
