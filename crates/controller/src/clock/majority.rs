//! What time it is by most nodes' clocks, judged from the times that their heartbeats carried.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_ids::{NodeId, Timestamp};

/// Clocks that differ by more than this disagree.
pub(super) const MAX_SKEW: Duration = Duration::from_secs(60);
/// A node that has been silent for this long, while others were heard, is left out.
const MAX_SILENCE: Duration = Duration::from_secs(10);

/// The other nodes' clocks. The monotonic clock carries each forward, so no step of this node's own moves them.
#[derive(Default)]
pub(super) struct Readings(BTreeMap<NodeId, (Timestamp, Instant)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Majority {
    Agrees(Timestamp),
    /// Too few clocks are known, or they disagree. This is the latest of them.
    Lacking(Timestamp),
}

impl Readings {
    pub(super) fn handle_reading(&mut self, node: NodeId, time: Timestamp, heard_at: Instant) {
        self.0.insert(node, (time, heard_at));
        self.0.retain(|_, (_, earlier)| heard_at.saturating_duration_since(*earlier) < MAX_SILENCE);
    }

    pub(super) fn retain(&mut self, is_member: impl Fn(NodeId) -> bool) {
        self.0.retain(|node, _| is_member(*node));
    }

    /// The clocks of the nodes that were heard lately, as they stand `now`.
    pub(super) fn recent(&self, now: Instant) -> impl Iterator<Item = (NodeId, Timestamp)> {
        let heard = self.0.iter().filter(move |(_, (_, at))| now.saturating_duration_since(*at) < MAX_SILENCE);
        heard.map(move |(node, (time, at))| (*node, *time + now.saturating_duration_since(*at)))
    }

    /// The majority's time. One clock is a majority only in a cluster of one node.
    pub(super) fn majority(&self, own: Timestamp, now: Instant, is_only_node: bool) -> Majority {
        let others = self.0.values().map(|(time, at)| *time + now.saturating_duration_since(*at));
        let mut times: Vec<Timestamp> = others.chain([own]).collect();
        times.sort_unstable();
        // Of two in the middle, the earlier expires nothing too soon.
        let median = times[(times.len() - 1) / 2];
        let agreeing = times.iter().filter(|time| skew(**time, median) <= MAX_SKEW).count();
        if agreeing * 2 > times.len() && (agreeing > 1 || is_only_node) {
            Majority::Agrees(median)
        } else {
            Majority::Lacking(times[times.len() - 1])
        }
    }
}

pub(super) fn skew(one: Timestamp, other: Timestamp) -> Duration {
    Duration::from_millis(one.0.abs_diff(other.0))
}

#[cfg(test)]
mod tests {
    use super::Majority::*;
    use super::*;

    const DAY: i64 = 86_400_000;

    fn readings(times: &[i64], at: Instant) -> Readings {
        let mut readings = Readings::default();
        (2..).zip(times).for_each(|(node, time)| readings.handle_reading(NodeId(node), Timestamp(*time), at));
        readings
    }

    #[test]
    fn one_wrong_clock_never_sets_the_time() {
        let now = Instant::now();
        for (own, others, expected) in [
            (9 * DAY, &[DAY, DAY + 5][..], Agrees(Timestamp(DAY + 5))),
            (0, &[DAY, DAY + 5], Agrees(Timestamp(DAY))),
            (DAY, &[9 * DAY, DAY], Agrees(Timestamp(DAY))),
            (DAY + 50_000, &[DAY], Agrees(Timestamp(DAY))),
            (DAY, &[9 * DAY], Lacking(Timestamp(9 * DAY))),
            (DAY, &[DAY, 9 * DAY, 9 * DAY], Lacking(Timestamp(9 * DAY))),
            (9 * DAY, &[], Lacking(Timestamp(9 * DAY))),
        ] {
            assert_eq!(readings(others, now).majority(Timestamp(own), now, false), expected, "{own} and {others:?}");
        }
        assert_eq!(Readings::default().majority(Timestamp(DAY), now, true), Agrees(Timestamp(DAY)));
    }

    #[test]
    fn silent_nodes_outvote_a_clock_that_steps_until_another_node_is_heard() {
        let (start, hour) = (Instant::now(), Duration::from_hours(1));
        let mut readings = readings(&[0, 0, 0], start);
        assert_eq!(readings.majority(Timestamp(DAY), start + hour, false), Agrees(Timestamp(0) + hour));
        assert_eq!(readings.recent(start + hour).count(), 0);
        readings.handle_reading(NodeId(2), Timestamp(DAY), start + hour);
        assert_eq!(readings.majority(Timestamp(DAY), start + hour, false), Agrees(Timestamp(DAY)));
    }
}
