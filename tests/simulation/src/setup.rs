//! The settings that each seed draws.

use std::time::Duration;

use fastrand::Rng;
use raftsman_ids::{NodeId, PartitionId, TopicId};
use raftsman_metadata::Image;

use crate::broker::Ending;
use crate::faults::Fault;

pub(crate) const TOPIC: &str = "t";
pub(crate) const PARTITION: PartitionId = PartitionId { topic: TopicId::from_u128(1), index: 0 };
/// Enough for a change of controller to bring another view of who is alive.
pub(crate) const VOTERS: usize = 2;
/// The chance for each tick that a node repeats what has had no effect yet.
pub(crate) const RETRY_RATE: f64 = 0.3;

/// What stays the same through one run. Each seed draws its own, and leaves out many kinds of fault,
/// since a run with every kind seldom gets deep into any.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) brokers: usize,
    pub(crate) replicas: usize,
    pub(crate) min_insync_replicas: usize,
    pub(crate) write_caching: WriteCaching,
    /// `unclean.leader.election.enable`
    pub(crate) unclean_elections: bool,
    pub(crate) max_lag: Duration,
    pub(crate) session_timeout: Duration,
    /// How long a recovery waits for every replica. Shorter ones than the real 30 s run out more often.
    pub(crate) replica_wait: Duration,
    pub(crate) faults: Vec<Fault>,
    /// When the faults stop.
    pub(crate) calm_at: Duration,
    /// Chances for each tick.
    pub(crate) fault_rate: f64,
    pub(crate) write_rate: f64,
    pub(crate) writeback_rate: f64,
    /// The chance that a fault follows hard on a change to the partition, where the races are.
    pub(crate) ambush_rate: f64,
    /// The chance for each message to be lost, and likewise to be repeated, and to be very late.
    pub(crate) mishap_rate: f64,
    pub(crate) records_per_fetch: usize,
}

/// The topic's `write.caching`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteCaching {
    Off,
    On,
    /// It changes every few images, so replicas hear of it at different times.
    Switched,
}

impl WriteCaching {
    pub(crate) fn is_on(self, image: &Image) -> bool {
        self == Self::On || (self == Self::Switched && image.version() % 8 < 4)
    }
}

impl Setup {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        use WriteCaching::*;
        let replicas = pick(rng, &[1, 2, 2, 3, 3, 3, 3, 4]);
        let mut faults = Fault::ALL.to_vec();
        rng.shuffle(&mut faults);
        faults.truncate(pick(rng, &[2, 3, 5, 8, 12, Fault::ALL.len()]));
        // Most of what can go wrong takes a change of leader, or several.
        faults.extend(rng.bool().then_some(Fault::End(Ending::Kill)));
        Self {
            brokers: (replicas + rng.usize(0..=2)).min(5),
            replicas,
            min_insync_replicas: pick(rng, &[1, 1, 2, 2, 2, 3]),
            write_caching: pick(rng, &[Off, Off, Off, On, On, Switched]),
            unclean_elections: rng.u8(0..30) == 0,
            max_lag: Duration::from_millis(pick(rng, &[700, 700, 1500, 5000])),
            session_timeout: Duration::from_millis(pick(rng, &[400, 400, 1500])),
            replica_wait: Duration::from_secs(pick(rng, &[1, 3, 30])),
            faults,
            calm_at: Duration::from_secs(rng.u64(8..30)),
            fault_rate: pick(rng, &[0.03, 0.06, 0.15]),
            write_rate: pick(rng, &[0.02, 0.1, 0.3]),
            writeback_rate: pick(rng, &[0.0, 0.01, 0.05]),
            ambush_rate: pick(rng, &[0.0, 0.2, 0.4, 0.7]),
            mishap_rate: pick(rng, &[0.0, 0.01, 0.05, 0.12]),
            records_per_fetch: pick(rng, &[2, 5, 100]),
        }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..).map(NodeId).take(self.brokers)
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}
