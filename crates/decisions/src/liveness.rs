//! Who is alive, judged from heartbeats alone. Every voter keeps this, so a new Raft leader starts out knowing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use raftsman_ids::IncarnationId;

/// How often [`Liveness::tick`] must be called.
pub const TICK: Duration = Duration::from_millis(50);
/// A longer gap between calls means that this node stood still, and so could not have heard anyone.
const LONGEST_STEP: Duration = Duration::from_millis(100);
/// How long a node whose stream broke has to open another. A live one tries at once.
const RECONNECT_GRACE: Duration = Duration::from_millis(200);
/// The grace is longer by a round trip each for TCP and TLS, and one for noticing the break and delivering a heartbeat.
const RECONNECT_ROUND_TRIPS: u32 = 3;
/// How long a process whose last stream broke is expected to be fenced. It covers the election of a Raft leader. Any
/// longer, and the link is more likely cut than the process dead.
const FENCING_EXPECTED: Duration = Duration::from_secs(1);
/// How long a process that is neither heard from nor asked about is remembered.
const MEMORY: Duration = Duration::from_secs(600);

pub struct Liveness {
    session_timeout: Duration,
    /// A clock that counts only the time that this node was running.
    clock: Duration,
    last_tick: Instant,
    contacts: BTreeMap<IncarnationId, Contact>,
}

struct Contact {
    streams: usize,
    /// When the process becomes overdue, by [`Liveness::clock`].
    overdue_at: Duration,
    /// When its last stream broke, unless it has opened another.
    hung_up_at: Option<Duration>,
}

impl Liveness {
    pub fn new(now: Instant, session_timeout: Duration) -> Self {
        Self { session_timeout, clock: Duration::ZERO, last_tick: now, contacts: BTreeMap::new() }
    }

    pub fn tick(&mut self, now: Instant) {
        self.clock += now.saturating_duration_since(self.last_tick).min(LONGEST_STEP);
        self.last_tick = now;
        self.contacts.retain(|_, contact| contact.streams > 0 || self.clock < contact.overdue_at + MEMORY);
    }

    /// The time that this node has been running, without any that it stood still.
    pub fn running_time(&self) -> Duration {
        self.clock
    }

    pub fn handle_open(&mut self, process: IncarnationId) {
        let contact = self.contact(process);
        (contact.streams, contact.hung_up_at) = (contact.streams + 1, None);
    }

    pub fn handle_heartbeat(&mut self, process: IncarnationId) {
        self.contact(process).overdue_at = self.clock + self.session_timeout;
    }

    /// `round_trip` is that of the link to the process.
    pub fn handle_close(&mut self, process: IncarnationId, round_trip: Duration) {
        let now = self.clock;
        let contact = self.contact(process);
        contact.streams -= 1;
        if contact.streams == 0 {
            contact.overdue_at = contact.overdue_at.min(now + RECONNECT_GRACE) + RECONNECT_ROUND_TRIPS * round_trip;
            contact.hung_up_at = Some(now);
        }
    }

    pub fn heartbeating(&self) -> BTreeSet<IncarnationId> {
        let heard = self.contacts.iter().filter(|(_, contact)| contact.streams > 0 && self.clock < contact.overdue_at);
        heard.map(|(process, _)| *process).collect()
    }

    /// The processes whose streams have just broken, as a killed one's do.
    pub fn just_hung_up(&self) -> BTreeSet<IncarnationId> {
        let is_recent = |at: Duration| self.clock < at + FENCING_EXPECTED;
        let gone = self.contacts.iter().filter(|(_, contact)| contact.hung_up_at.is_some_and(is_recent));
        gone.map(|(process, _)| *process).collect()
    }

    /// Whether a process has been silent for too long. One that was never heard from gets a session timeout from the first
    /// time that this is asked.
    pub fn is_overdue(&mut self, process: IncarnationId) -> bool {
        let now = self.clock;
        self.contact(process).overdue_at <= now
    }

    fn contact(&mut self, process: IncarnationId) -> &mut Contact {
        let overdue_at = self.clock + self.session_timeout;
        self.contacts.entry(process).or_insert(Contact { streams: 0, overdue_at, hung_up_at: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: IncarnationId = IncarnationId::from_u128(1);

    fn connected() -> Liveness {
        let mut liveness = Liveness::new(Instant::now(), Duration::from_millis(1500));
        liveness.handle_open(NODE);
        liveness.handle_heartbeat(NODE);
        liveness
    }

    fn millis_until_overdue(liveness: &mut Liveness) -> u128 {
        let start = liveness.last_tick;
        while !liveness.is_overdue(NODE) {
            liveness.tick(liveness.last_tick + TICK);
        }
        (liveness.last_tick - start).as_millis()
    }

    #[test]
    fn silence_takes_a_session_timeout_and_a_broken_stream_a_moment() {
        assert_eq!(millis_until_overdue(&mut connected()), 1500);
        let mut broken = connected();
        broken.handle_close(NODE, Duration::ZERO);
        assert!(broken.heartbeating().is_empty());
        assert_eq!(millis_until_overdue(&mut broken), 200);
    }

    #[test]
    fn a_process_has_just_hung_up_until_it_is_back_or_a_second_has_passed() {
        let mut liveness = connected();
        liveness.handle_close(NODE, Duration::ZERO);
        assert_eq!(liveness.just_hung_up(), BTreeSet::from([NODE]));
        liveness.handle_open(NODE);
        assert!(liveness.just_hung_up().is_empty());

        liveness.handle_close(NODE, Duration::ZERO);
        for _ in 0..20 {
            assert_eq!(liveness.just_hung_up(), BTreeSet::from([NODE]));
            liveness.tick(liveness.last_tick + TICK);
        }
        assert!(liveness.just_hung_up().is_empty());
    }

    #[test]
    fn a_distant_node_gets_the_time_that_it_takes_to_connect_again() {
        let mut broken = connected();
        broken.handle_close(NODE, Duration::from_millis(600));
        assert_eq!(millis_until_overdue(&mut broken), 2000);
    }

    #[test]
    fn the_end_of_a_stream_that_was_already_replaced_means_nothing() {
        let mut liveness = connected();
        liveness.handle_open(NODE);
        liveness.handle_close(NODE, Duration::ZERO);
        assert_eq!(millis_until_overdue(&mut liveness), 1500);
    }

    #[test]
    fn time_that_the_controller_stood_still_does_not_count() {
        let mut liveness = connected();
        liveness.tick(liveness.last_tick + Duration::from_secs(60));
        assert_eq!(liveness.heartbeating(), BTreeSet::from([NODE]));
        assert_eq!(millis_until_overdue(&mut liveness), 1400);
    }
}
