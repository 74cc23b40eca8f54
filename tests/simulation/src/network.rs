//! The simulated network, clock and source of chance.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use raftsman_ids::NodeId;

use crate::message::Event;

/// The clock, the only source of chance, and the events that are on their way.
pub(crate) struct Network {
    pub(crate) now: Duration,
    pub(crate) rng: Rng,
    pub(crate) tracing: bool,
    pub(crate) mishap_rate: f64,
    /// The state machines take an `Instant`, and only ever compare one with another.
    origin: Instant,
    /// By time, and then in the order they were scheduled.
    pending: BTreeMap<(Duration, u64), Box<Event>>,
    serial: u64,
    outages: BTreeMap<(Site, Site), Outage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Site {
    Broker(NodeId),
    Voter(usize),
    Clients,
}

/// One direction of a link is down.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage {
    pub(crate) until: Duration,
    /// Whether what is sent meanwhile arrives afterwards, as on a connection that outlives the outage.
    pub(crate) holds: bool,
}

impl Network {
    pub(crate) fn new(rng: Rng, tracing: bool, mishap_rate: f64) -> Self {
        let (pending, outages) = Default::default();
        Self { now: Duration::ZERO, rng, tracing, mishap_rate, origin: Instant::now(), pending, serial: 0, outages }
    }

    pub(crate) fn next_event(&mut self) -> Event {
        let ((at, _), event) = self.pending.pop_first().expect("the next tick is always pending");
        self.now = at;
        *event
    }

    pub(crate) fn schedule(&mut self, after: Duration, event: Event) {
        let serial = self.unique();
        self.pending.insert((self.now + after, serial), Box::new(event));
    }

    /// The message may be lost, repeated, late or overtaken.
    pub(crate) fn send(&mut self, from: Site, to: Site, message: Event) {
        let outage = self.outage(from, to);
        if outage.is_some_and(|outage| !outage.holds) || self.chance(self.mishap_rate) {
            return;
        }
        let held = outage.map_or(Duration::ZERO, |outage| outage.until - self.now);
        if self.chance(self.mishap_rate) {
            let delay = self.span(1, 4000);
            self.schedule(held + delay, message.clone());
        }
        let delay = if self.chance(self.mishap_rate) { self.span(16, 2000) } else { self.span(1, 16) };
        self.schedule(held + delay, message);
    }

    pub(crate) fn is_up(&self, from: Site, to: Site) -> bool {
        self.outage(from, to).is_none()
    }

    pub(crate) fn cut(&mut self, from: Site, to: Site, outage: Outage) {
        self.outages.insert((from, to), outage);
    }

    pub(crate) fn heal(&mut self) {
        self.outages.clear();
        self.mishap_rate = 0.0;
    }

    pub(crate) fn instant(&self) -> Instant {
        self.origin + self.now
    }

    pub(crate) fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Between two numbers of milliseconds, with each order of magnitude as likely as the next.
    pub(crate) fn span(&mut self, shortest: u64, longest: u64) -> Duration {
        let low = shortest << self.rng.u32(..=(longest / shortest).ilog2());
        Duration::from_millis(self.rng.u64(low..=longest.min(2 * low)))
    }

    fn outage(&self, from: Site, to: Site) -> Option<Outage> {
        self.outages.get(&(from, to)).copied().filter(|outage| self.now < outage.until)
    }
}
