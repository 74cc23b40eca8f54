//! A group's health in one partition, from its samples over `group.lag.window.ms`. It reads no clock and has no
//! thresholds.

use std::time::{Duration, Instant};

use raftsman_ids::Offset;

use super::trend::{Direction, Trend};

pub(super) const SAMPLES_IN_WINDOW: u32 = 12;
/// How many windows a consumer that has crashed may take to return. Kubernetes waits up to five minutes to restart one.
pub(super) const WINDOWS_TO_RETURN: u32 = 6;

/// The health of a group's lag, ordered from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Ok,
    /// Nothing is known to be wrong, and nothing shows that all is well.
    #[default]
    Unknown,
    Rewound,
    FallingBehind,
    Stopped,
    Stalled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LagStatus {
    pub(crate) health: Health,
    /// How long the group needs to catch up, or `None` if it would not at the present rates.
    pub(crate) catch_up: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) at: Instant,
    /// For a share group, where its start offset would be if it had finished the same number of records in order.
    pub(super) committed: Offset,
    /// How far the group could have read. That is `committed` if nothing follows but markers, or an open transaction.
    pub(super) end: Offset,
    /// Whether the group's next record is in an open transaction, or behind one.
    pub(super) awaits_transaction: bool,
    pub(super) has_members: bool,
    /// Whether a member came and went since the previous sample.
    pub(super) missed_a_member: bool,
}

pub(super) struct Window {
    span: Duration,
    began: Instant,
    latest: Sample,
    trend: Trend,
    /// When a record began to wait with no commit and, if members have joined, with someone to read it.
    waiting_since: Option<Instant>,
    /// How often members have joined while that record waited.
    joins: u32,
    member_seen_at: Instant,
    /// When the committed offset last went back, and from where.
    rewind: Option<(Instant, Offset)>,
    /// Whether the last commit came from a non-member, such as a consumer that assigns itself partitions.
    reads_without_members: bool,
}

impl Window {
    pub(super) fn new(span: Duration, first: Sample) -> Self {
        Self {
            span,
            began: first.at,
            latest: first,
            trend: Trend::new(span, first),
            waiting_since: first.has_unread().then_some(first.at),
            joins: 0,
            member_seen_at: first.at,
            rewind: None,
            reads_without_members: false,
        }
    }

    pub(super) fn observe(&mut self, sample: Sample) {
        let before = self.latest;
        if sample.committed < before.committed {
            let furthest = self.rewind.map_or(before.committed, |(_, from)| from.max(before.committed));
            // Rates from before the jump say nothing of those after it.
            *self = Self { rewind: Some((sample.at, furthest)), ..Self::new(self.span, sample) };
            return;
        }
        let has_advanced = sample.committed > before.committed;
        let has_joined = sample.missed_a_member || (sample.has_members && !before.has_members);
        if has_advanced && sample.at - before.at > self.span {
            // No sample was taken for a whole window, so the commit may be as old as that.
            *self = Self::new(self.span, sample);
        } else if self.is_stuck() || (has_joined && self.is_overdue()) {
            // How the group read before it came to a halt says nothing of how it will go on.
            self.trend = Trend::new(self.span, sample);
        } else {
            self.trend.observe(before, sample);
        }
        self.latest = sample;
        if has_advanced || sample.has_members {
            self.reads_without_members = !sample.has_members && !before.has_members;
        }
        self.rewind = self.rewind.filter(|(at, from)| sample.committed < *from && sample.at - *at < self.span);
        self.time_the_wait(before, sample, has_joined);
    }

    /// Updates how long the next record has waited. The first members to join get a whole window. Later ones do not, or
    /// a crash loop would never count as a stall.
    fn time_the_wait(&mut self, before: Sample, sample: Sample, has_joined: bool) {
        if !before.has_members && sample.at - self.member_seen_at >= WINDOWS_TO_RETURN * self.span {
            self.joins = 0;
        }
        if has_joined || sample.has_members {
            self.member_seen_at = sample.at;
        }
        self.joins = self.joins.saturating_add(has_joined.into());
        if sample.committed > before.committed || !sample.has_unread() {
            (self.waiting_since, self.joins) = (None, 0);
        } else if has_joined && self.joins == 1 {
            self.waiting_since = None;
        }
        self.waiting_since = self.waiting_since.or(sample.has_unread().then_some(sample.at));
    }

    pub(super) fn status(&self) -> LagStatus {
        let Sample { at, awaits_transaction, has_members, .. } = self.latest;
        let keeps_returning = self.joins > 1;
        let has_reader = has_members || if self.is_stuck() { keeps_returning } else { self.reads_without_members };
        let health = match self.trend.direction() {
            _ if awaits_transaction && has_reader => return LagStatus { health: Health::Ok, catch_up: None },
            _ if !awaits_transaction && !self.latest.has_unread() => return LagStatus::CAUGHT_UP,
            _ if self.rewind.is_some() => Health::Rewound,
            _ if !has_reader => Health::Stopped,
            _ if self.is_stuck() => Health::Stalled,
            Direction::Losing => Health::FallingBehind,
            Direction::Unknown => Health::Unknown,
            _ if self.is_overdue() || at - self.began < self.span => Health::Unknown,
            Direction::KeepingUp | Direction::Steady | Direction::Gaining => Health::Ok,
        };
        LagStatus { health, catch_up: self.trend.catch_up(self.latest).filter(|_| health == Health::Ok) }
    }

    fn is_stuck(&self) -> bool {
        self.waited() >= self.span
    }

    fn is_overdue(&self) -> bool {
        self.waited() >= self.span / 2
    }

    fn waited(&self) -> Duration {
        self.waiting_since.map_or(Duration::ZERO, |since| self.latest.at - since)
    }
}

impl Sample {
    pub(super) fn has_unread(&self) -> bool {
        self.committed < self.end
    }

    pub(super) fn lag(&self) -> i64 {
        (self.end - self.committed).max(0)
    }
}

impl LagStatus {
    pub(super) const CAUGHT_UP: Self = Self { health: Health::Ok, catch_up: Some(Duration::ZERO) };

    /// Combines two partitions. A group is as healthy as its worst partition, and has caught up when its last has.
    pub(super) fn worse(self, other: Self) -> Self {
        let catch_up = self.catch_up.zip(other.catch_up).map(|(one, other)| one.max(other));
        Self { health: self.health.max(other.health), catch_up }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    /// A sample: the committed offset, the log's end, and whether there are members.
    type State = (i64, i64, bool);

    /// Samples each second, with a window of a minute. Returns each change of health, and the window as it ends.
    fn run(seconds: i64, at: impl Fn(i64) -> State) -> (Vec<(i64, Health)>, Window) {
        let start = Instant::now();
        let sample = |second: i64| {
            let (committed, end, has_members) = at(second);
            let at = start + Duration::from_secs(second as u64);
            Sample {
                at,
                committed: Offset(committed),
                end: Offset(end),
                awaits_transaction: false,
                has_members,
                missed_a_member: false,
            }
        };
        let mut window = Window::new(Duration::from_secs(60), sample(0));
        let mut changes = vec![(0, window.status().health)];
        for second in 1..=seconds {
            window.observe(sample(second));
            changes.push((second, window.status().health));
        }
        changes.dedup_by_key(|(_, health)| *health);
        (changes, window)
    }

    fn changes(at: impl Fn(i64) -> State) -> Vec<(i64, Health)> {
        run(600, at).0
    }

    /// The committed offset of a consumer that reads `rate` records a second and commits every seven seconds.
    fn reading(rate: i64, second: i64) -> i64 {
        rate * (second - second % 7)
    }

    #[test]
    fn an_idle_topic_is_ok_with_or_without_members() {
        let (changes, window) = run(600, |second| (5, 5, second < 300));
        assert_eq!((changes, window.status()), (vec![(0, Ok)], LagStatus::CAUGHT_UP));
    }

    /// The changes of health after the first window, in which a consumer is `ok` only when it has read everything.
    fn later_changes(at: impl Fn(i64) -> State) -> Vec<(i64, Health)> {
        let mut changes = changes(at);
        let in_force = changes.iter().rposition(|(second, _)| *second <= 60).unwrap();
        changes[in_force].0 = 60;
        changes.split_off(in_force)
    }

    #[test]
    fn a_consumer_that_keeps_up_is_ok_whatever_its_lag_and_however_traffic_grows() {
        assert_eq!(later_changes(|s| (reading(1_000_000, s), 1_000_000 * s, true)), [(60, Ok)]);
        assert_eq!(later_changes(|s| (reading(1, s).pow(2), s.pow(2), true)), [(60, Ok)]);
        let (_, window) = run(100, |s| (reading(100, s), 100 * s, true));
        assert!(window.status().catch_up.is_some_and(|time| time < Duration::from_secs(3)));
    }

    #[test]
    fn a_first_record_after_a_long_quiet_is_no_stall() {
        assert_eq!(changes(|s| (i64::from(s > 325), i64::from(s > 300), true)), [(0, Ok)]);
    }

    #[test]
    fn a_slow_consumer_is_never_ok_and_is_given_no_time_to_catch_up() {
        for (rate, backlog) in [(10, 1), (50, 1), (70, 1), (50, 100_000), (80, 100_000)] {
            let state = |s| (reading(rate, s), backlog + 100 * s, true);
            let changes = changes(state);
            assert!(matches!(changes[..], [(0, Unknown), (120..=130, FallingBehind)]), "{rate}: {changes:?}");
        }
        let slightly = |s| (reading(95, s), 1000 + 100 * s, true);
        assert!((1..200).all(|seconds| run(seconds, slightly).1.status().catch_up.is_none()));
    }

    #[test]
    fn a_consumer_that_has_fallen_behind_is_ok_once_it_gains() {
        let changes =
            later_changes(|s| (if s < 200 { 50 * s } else { (150 * s - 20_000).min(100 * s) }, 100 * s, true));
        assert!(matches!(changes[..], [.., (_, FallingBehind), (200..=280, Ok)]), "{changes:?}");
    }

    #[test]
    fn a_burst_on_an_idle_topic_is_ok_while_it_is_read() {
        for seconds in [1, 4] {
            let written = |s: i64| (s - 100).clamp(0, seconds) * 20_000 / seconds;
            assert_eq!(changes(|s| (reading(100, (s - 100).max(0)).min(20_000), written(s), true)), [(0, Ok)]);
        }
    }

    #[test]
    fn a_backlog_that_shrinks_is_ok_and_its_end_is_foreseen() {
        let (changes, window) = run(100, |s| (300 * s, 80_000 + 100 * s, true));
        assert_eq!(changes, [(0, Unknown), (62, Ok)]);
        assert_eq!(window.status().catch_up, Some(Duration::from_secs(300)));
    }

    #[test]
    fn members_that_commit_nothing_are_never_ok_and_are_stalled_after_a_window() {
        assert_eq!(changes(|s| (if s < 200 { 2 } else { 9 }, 9, true)), [(0, Unknown), (60, Stalled), (200, Ok)]);
        assert_eq!(changes(|s| (2, 9 + s, true)), [(0, Unknown), (60, Stalled)]);
        assert_eq!(changes(|s| (2, if s < 100 { 2 } else { 9 }, true)), [(0, Ok), (130, Unknown), (160, Stalled)]);
    }

    #[test]
    fn lag_and_no_members_is_stopped_at_once_and_new_members_get_a_whole_window() {
        let changes = later_changes(|s| (s.min(100), s + 1, !(101..300).contains(&s)));
        assert_eq!(changes, [(60, Ok), (101, Stopped), (300, Unknown), (360, Stalled)]);
    }

    #[test]
    fn a_crash_loop_is_stalled_until_it_commits_or_is_given_up() {
        for (up, down) in [(30, 10), (2, 2), (5, 50), (1, 300), (100, 20)] {
            let is_up = |s| s % (up + down) >= down;
            let (changes, _) = run(2000, |s| (if s < 1500 { 1 } else { 2 }, 2, is_up(s)));
            let [.., (since, Stalled), (1500, Ok)] = changes[..] else { panic!("{up} {down}: {changes:?}") };
            assert!(since <= (down + 60).max(2 * down + up), "{up} {down}: {changes:?}");
        }
        let (changes, _) = run(1000, |s| (1, 2, (s < 200 && s % 20 >= 10) || s >= 800));
        assert!(changes.ends_with(&[(70, Stalled), (559, Stopped), (800, Unknown), (860, Stalled)]), "{changes:?}");
    }

    #[test]
    fn members_that_crash_between_samples_count() {
        let (_, mut window) = run(100, |_| (1, 2, false));
        let healths = [(); 3].map(|()| {
            window.observe(Sample { at: window.latest.at + window.span / 2, missed_a_member: true, ..window.latest });
            window.status().health
        });
        assert_eq!(healths, [Stopped, Stopped, Stalled]);
    }

    #[test]
    fn commits_from_outside_the_group_count_as_reading() {
        assert_eq!(
            changes(|s| (reading(1, s.min(140)), s + 1, false)),
            [(0, Stopped), (7, Unknown), (60, Ok), (170, Unknown), (200, Stopped)]
        );
    }

    #[test]
    fn a_rewind_shows_until_it_is_made_up_for_or_leaves_the_window() {
        let back_to = |offset| move |s| (if s < 100 { 1000 + s } else { offset + 2 * (s - 100) }, 5000, true);
        for (offset, until) in [(1079, 110), (0, 160)] {
            assert_eq!(changes(back_to(offset))[1..], [(61, Ok), (100, Rewound), (until, Unknown), (161, Ok)]);
        }
    }

    #[test]
    fn the_wait_for_an_open_transaction_does_not_count_towards_a_stall() {
        let (_, mut window) = run(100, |_| (8, 8, true));
        for _ in 0..10 {
            window.observe(Sample {
                at: window.latest.at + window.span / 2,
                awaits_transaction: true,
                ..window.latest
            });
            assert_eq!(window.status(), LagStatus { health: Ok, catch_up: None });
        }
        window.observe(Sample { end: Offset(20), awaits_transaction: false, ..window.latest });
        assert_eq!(window.status().health, Ok);
    }

    #[test]
    fn a_commit_that_was_made_while_nobody_looked_is_no_evidence() {
        let (_, mut window) = run(100, |s| (10 * s, 5000, true));
        window.observe(Sample { at: window.latest.at + 2 * window.span, committed: Offset(2000), ..window.latest });
        assert_eq!(window.status(), LagStatus::default());
    }
}
