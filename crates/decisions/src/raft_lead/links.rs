//! How this node's links to the voters stand in each direction, and so whether it is fit to lead them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use raftsman_ids::NodeId;
use raftsman_metadata::Address;

use crate::latency::{Estimate, Latency};

/// How long a voter's answer to a probe counts, beyond its round trip. Probes are a second apart.
const ANSWER_LIFETIME: Duration = Duration::from_secs(3);
/// A sync that takes this long, plus twice what the slowest voter's take, is hung.
const HUNG_AFTER: Duration = Duration::from_secs(5);
/// How long a leader must have been unfit before it gives way.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(1);
/// How long another voter must have heard more nodes, which outlasts a node's start or stop.
const OUTHEARD_AFTER: Duration = Duration::from_secs(3);

pub struct Links {
    own_id: NodeId,
    /// How long a heartbeat counts. It is half a session, so a leader knows that it is cut off before it fences anyone.
    heartbeat_lifetime: Duration,
    links: BTreeMap<NodeId, Link>,
    unfit_since: Option<Instant>,
    /// Since when some fit voter has heard more nodes than this one does.
    outheard_since: Option<Instant>,
}

#[derive(Default)]
struct Link {
    round_trip: Estimate,
    /// The node's latest answer to a probe, unless a later probe has failed.
    answer: Option<(Instant, VoterReport)>,
    /// When its latest heartbeat arrived, unless the stream has broken since.
    heard_at: Option<Instant>,
    /// The address that its heartbeats give.
    claimed: Option<Address>,
}

/// What a voter says of itself when it is probed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VoterReport {
    pub sync: Duration,
    pub is_fit: bool,
    /// How many nodes' heartbeats reach it.
    pub nodes_heard: usize,
}

impl Links {
    pub fn new(own_id: NodeId, session_timeout: Duration) -> Self {
        Self {
            own_id,
            heartbeat_lifetime: session_timeout / 2,
            links: BTreeMap::new(),
            unfit_since: None,
            outheard_since: None,
        }
    }

    /// Returns the round trip, as it is now estimated.
    pub fn handle_answer(&mut self, now: Instant, node: NodeId, took: Duration, report: VoterReport) -> Duration {
        let link = self.links.entry(node).or_default();
        link.round_trip.record(took);
        link.answer = Some((now, report));
        link.round_trip.get().unwrap_or_default()
    }

    pub fn handle_failed_probe(&mut self, node: NodeId) {
        self.links.entry(node).or_default().answer = None;
    }

    pub fn handle_heartbeat(&mut self, now: Instant, node: NodeId, claimed: Option<Address>) {
        let link = self.links.entry(node).or_default();
        (link.heard_at, link.claimed) = (Some(now), claimed);
    }

    pub fn handle_broken_stream(&mut self, node: NodeId) {
        self.links.entry(node).or_default().heard_at = None;
    }

    pub fn claimed_address(&self, node: NodeId) -> Option<Address> {
        self.links.get(&node)?.claimed.clone()
    }

    /// The slowest of the voters that answer.
    pub fn slowest(&self, now: Instant) -> Latency {
        let latency = |link: &Link| Some(Latency { round_trip: link.round_trip.get()?, sync: link.report(now)?.sync });
        self.links.values().filter_map(latency).fold(Latency::default(), Latency::slowest)
    }

    /// Judges whether this node is fit to lead: its disk is not hung, and a majority can both reach it and be reached.
    /// `syncing_for` is how long the sync that is under way has taken.
    pub fn review(&mut self, now: Instant, voters: &BTreeSet<NodeId>, syncing_for: Duration) {
        let is_two_way = |link: &Link| link.report(now).is_some() && self.is_heard(link, now);
        let linked = voters.iter().filter(|node| **node == self.own_id || self.links.get(node).is_some_and(is_two_way));
        let is_fit = linked.count() * 2 > voters.len() && syncing_for < HUNG_AFTER + 2 * self.slowest(now).sync;
        self.unfit_since = (!is_fit).then(|| self.unfit_since.unwrap_or(now));
        self.outheard_since = self.hears_more(now, voters).map(|_| self.outheard_since.unwrap_or(now));
    }

    pub fn nodes_heard(&self, now: Instant) -> usize {
        self.links.values().filter(|link| self.is_heard(link, now)).count()
    }

    /// A voter that would fence fewer nodes than this one, as their leader. The lead only ever moves to one that hears more,
    /// so it comes to rest.
    pub fn better_connected(&self, now: Instant, voters: &BTreeSet<NodeId>) -> Option<NodeId> {
        self.hears_more(now, voters).filter(|_| self.outheard_since.is_some_and(|since| now >= since + OUTHEARD_AFTER))
    }

    pub fn is_fit(&self) -> bool {
        self.unfit_since.is_none()
    }

    /// Whether this node is unfit, and another voter was fit when it last answered.
    pub fn should_transfer_lead(&self, now: Instant, voters: &BTreeSet<NodeId>) -> bool {
        !self.is_fit() && self.fit_others(now, voters).next().is_some()
    }

    /// The voter that this node, if it leads, must pass the lead to. Only an unfit one gives way, and only to one that
    /// has since said that it is fit, so the lead never goes back and forth.
    pub fn successor(&self, now: Instant, voters: &BTreeSet<NodeId>) -> Option<NodeId> {
        let due = self.unfit_since? + GIVE_WAY_AFTER;
        self.fit_others(now, voters).find(|(_, answered_at)| *answered_at >= due).map(|(node, _)| node)
    }

    fn is_heard(&self, link: &Link, now: Instant) -> bool {
        link.heard_at.is_some_and(|at| now < at + self.heartbeat_lifetime)
    }

    fn hears_more(&self, now: Instant, voters: &BTreeSet<NodeId>) -> Option<NodeId> {
        let heard_by = |(node, _)| Some((self.links.get(&node)?.report(now)?.nodes_heard, node));
        let (most, node) = self.fit_others(now, voters).filter_map(heard_by).max()?;
        (most > self.nodes_heard(now)).then_some(node)
    }

    fn fit_others(&self, now: Instant, voters: &BTreeSet<NodeId>) -> impl Iterator<Item = (NodeId, Instant)> {
        voters.iter().filter(|node| **node != self.own_id).filter_map(move |node| {
            let link = self.links.get(node)?;
            link.report(now)?.is_fit.then_some((*node, link.answer?.0))
        })
    }
}

impl Link {
    fn report(&self, now: Instant) -> Option<VoterReport> {
        let (answered_at, report) = self.answer?;
        (now < answered_at + ANSWER_LIFETIME + self.round_trip.get()?).then_some(report)
    }
}
