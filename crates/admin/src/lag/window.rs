//! How a group is doing in one partition, judged from the last stretch of time. It has no clock and no thresholds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use raftsman_ids::Offset;
use serde::{Deserialize, Serialize};

pub(super) const SAMPLES_IN_WINDOW: u32 = 12;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) health: Health,
    /// `None` if it would not catch up at the present rates.
    pub(crate) catch_up: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) at: Instant,
    pub(super) committed: Offset,
    /// How far it could have read. That is `committed` if nothing follows but markers, or an open transaction.
    pub(super) end: Offset,
    /// Its next record is in an open transaction, or behind one.
    pub(super) awaits_transaction: bool,
    pub(super) has_members: bool,
}

pub(super) struct Window {
    span: Duration,
    /// Each stands until the next, so an idle partition has one. The first may be from before the window.
    earlier: VecDeque<Sample>,
    latest: Sample,
    /// The first to show the present committed offset, if one before it showed a lower.
    last_commit: Option<Sample>,
    /// Since when a record has waited with no commit and, if there are members, with someone to read it.
    waiting_since: Option<Instant>,
    /// When it last went back, and from where.
    rewind: Option<(Instant, Offset)>,
    /// Its last commit came from outside, as from a consumer that assigns itself partitions.
    reads_without_members: bool,
    is_falling_behind: bool,
}

impl Window {
    pub(super) fn new(span: Duration, first: Sample) -> Self {
        let waiting_since = first.has_unread().then_some(first.at);
        Self {
            span,
            earlier: [first].into(),
            latest: first,
            last_commit: None,
            waiting_since,
            rewind: None,
            reads_without_members: false,
            is_falling_behind: false,
        }
    }

    pub(super) fn observe(&mut self, sample: Sample) {
        let before = std::mem::replace(&mut self.latest, sample);
        if sample.committed < before.committed {
            let furthest = self.rewind.map_or(before.committed, |(_, from)| from.max(before.committed));
            // Rates from before the jump say nothing of those after it.
            *self = Self { rewind: Some((sample.at, furthest)), ..Self::new(self.span, sample) };
            return;
        }
        let has_advanced = sample.committed > before.committed;
        if has_advanced && sample.at - before.at > self.span {
            // Nobody looked for a whole window, so the commit may be as old as that.
            *self = Self {
                reads_without_members: !sample.has_members && !before.has_members,
                ..Self::new(self.span, sample)
            };
            return;
        }
        self.last_commit = has_advanced.then_some(sample).or(self.last_commit);
        if has_advanced || sample.has_members {
            self.reads_without_members = !sample.has_members && !before.has_members;
        }
        let begins_anew = has_advanced || (sample.has_members && !before.has_members);
        self.waiting_since =
            self.waiting_since.filter(|_| !begins_anew).or(Some(sample.at)).filter(|_| sample.has_unread());
        self.rewind = self.rewind.filter(|(at, from)| sample.committed < *from && sample.at - *at < self.span);
        self.remember(before, sample);
        // Once begun it lasts while the lag grows, or each commit near the line would end it.
        let may_begin = self.is_far_behind() && self.is_still_written();
        self.is_falling_behind =
            sample.has_unread() && self.is_losing_ground() && (self.is_falling_behind || may_begin);
    }

    fn remember(&mut self, before: Sample, sample: Sample) {
        let last = *self.earlier.back().expect("there is always one");
        let step = self.step();
        if sample.offsets() != last.offsets() && sample.at - last.at >= step {
            // Rates count from the end of a quiet time, and not from its start.
            if before.offsets() == last.offsets() && before.at - last.at >= step {
                self.earlier.push_back(before);
            }
            self.earlier.push_back(sample);
        }
        while self.earlier.get(1).is_some_and(|second| sample.at - second.at >= self.span) {
            self.earlier.pop_front();
        }
    }

    pub(super) fn verdict(&self) -> Verdict {
        let Sample { awaits_transaction, has_members, .. } = self.latest;
        let is_stuck = self.waited() >= self.span;
        let has_reader = has_members || (self.reads_without_members && !is_stuck);
        let health = match () {
            () if awaits_transaction && has_reader => return Verdict { health: Health::Ok, catch_up: None },
            () if !awaits_transaction && !self.latest.has_unread() => return Verdict::CAUGHT_UP,
            () if self.rewind.is_some() => Health::Rewound,
            () if !has_reader => Health::Stopped,
            () if is_stuck => Health::Stalled,
            () if self.is_falling_behind => Health::FallingBehind,
            () if self.is_doing_well() => Health::Ok,
            () => Health::Unknown,
        };
        Verdict { health, catch_up: self.catch_up().filter(|_| matches!(health, Health::Ok | Health::Rewound)) }
    }

    /// A whole window shows that it gains on the writers or holds its ground, and its next commit is not overdue.
    fn is_doing_well(&self) -> bool {
        let holds_its_ground = !self.is_far_behind() || (self.has_committed() && !self.is_losing_ground());
        let is_slipping = self.has_lag_risen() && self.last_commit.is_some() && !self.keeps_up();
        let is_overdue = self.waited() >= self.span / 2;
        self.is_whole() && !is_overdue && (self.gain_rate().is_some() || (holds_its_ground && !is_slipping))
    }

    /// It has yet to read what was there half a window ago. A consumer that keeps up has lag too, between its commits.
    fn is_far_behind(&self) -> bool {
        let midway = self.samples().rfind(|sample| self.age(sample) >= self.span / 2);
        self.latest.committed < midway.unwrap_or(&self.earlier[0]).end
    }

    /// The log grew in the later half of the window. One who reads off a burst that is over can only gain.
    fn is_still_written(&self) -> bool {
        self.samples().any(|sample| self.age(sample) < self.span / 2 && sample.end < self.latest.end)
    }

    /// Lag rises and falls with each commit, so the lowest of each half of the window are compared.
    fn is_losing_ground(&self) -> bool {
        let lowest = |is_recent: bool| {
            self.samples().filter(|sample| (self.age(sample) < self.span / 2) == is_recent).map(Sample::lag).min()
        };
        self.is_whole() && lowest(true) > lowest(false) && self.has_committed()
    }

    /// Its lag in the last third of the window has been above any in the first. No rhythm of commits explains that.
    fn has_lag_risen(&self) -> bool {
        let early = self.samples().filter(|sample| self.age(sample) >= self.span * 2 / 3);
        let late = self.samples().filter(|sample| self.age(sample) < self.span / 3);
        late.map(Sample::lag).min() > early.map(Sample::lag).max()
    }

    /// Its last commit took in all that the log had held shortly before.
    fn keeps_up(&self) -> bool {
        self.last_commit.is_some_and(|commit| {
            let before = self.samples().rfind(|sample| sample.at + self.step() <= commit.at);
            before.is_none_or(|before| commit.committed >= before.end)
        })
    }

    /// The offsets a second by which its lag has shrunk from one commit to another, if it certainly has.
    ///
    /// A commit falls between two samples, so the lag that it left was at least that to the earlier sample's end.
    fn gain_rate(&self) -> Option<f64> {
        let commits = self.samples().zip(self.samples().skip(1)).filter(|(one, next)| next.committed > one.committed);
        let least_lags = commits.map(|(before, after)| (before.end - after.committed, after));
        let (least_lag, from) = least_lags.max_by_key(|(lag, _)| *lag)?;
        let to = self.last_commit.filter(|to| to.lag() < least_lag.min(from.lag()) && to.at > from.at)?;
        Some((from.lag() - to.lag()) as f64 / (to.at - from.at).as_secs_f64())
    }

    /// The offsets a second that it has read, from the last sample before the first commit in the window.
    fn read_rate(&self) -> Option<f64> {
        let from = self.samples().take_while(|sample| sample.committed == self.earlier[0].committed).last()?;
        Some((self.latest.committed - from.committed) as f64 / self.age(from).as_secs_f64())
    }

    /// One that keeps up never gains on the writers, and is as far behind as its lag takes to read.
    fn catch_up(&self) -> Option<Duration> {
        let rate = self.gain_rate().or_else(|| self.read_rate().filter(|_| self.keeps_up()))?;
        Duration::try_from_secs_f64(self.latest.lag() as f64 / rate).ok()
    }

    fn has_committed(&self) -> bool {
        self.latest.committed > self.earlier[0].committed
    }

    fn is_whole(&self) -> bool {
        self.age(&self.earlier[0]) >= self.span
    }

    fn waited(&self) -> Duration {
        self.waiting_since.map_or(Duration::ZERO, |since| self.latest.at - since)
    }

    fn step(&self) -> Duration {
        self.span / SAMPLES_IN_WINDOW
    }

    fn samples(&self) -> impl DoubleEndedIterator<Item = &Sample> {
        self.earlier.iter().chain([&self.latest])
    }

    fn age(&self, sample: &Sample) -> Duration {
        self.latest.at - sample.at
    }
}

impl Sample {
    fn has_unread(&self) -> bool {
        self.committed < self.end
    }

    fn lag(&self) -> i64 {
        (self.end - self.committed).max(0)
    }

    fn offsets(&self) -> (Offset, Offset) {
        (self.committed, self.end)
    }
}

impl Verdict {
    pub(super) const CAUGHT_UP: Self = Self { health: Health::Ok, catch_up: Some(Duration::ZERO) };

    /// A group is as well as its worst partition, and has caught up when its last has.
    pub(super) fn worse(self, other: Self) -> Self {
        let catch_up = self.catch_up.zip(other.catch_up).map(|(one, other)| one.max(other));
        Self { health: self.health.max(other.health), catch_up }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    /// The committed offset, the log's end, and whether there are members.
    type State = (i64, i64, bool);

    /// Samples each second, with a window of a minute. Returns each change of health, and the window as it ends.
    fn run(seconds: i64, at: impl Fn(i64) -> State) -> (Vec<(i64, Health)>, Window) {
        let start = Instant::now();
        let sample = |second: i64| {
            let (committed, end, has_members) = at(second);
            let at = start + Duration::from_secs(second as u64);
            Sample { at, committed: Offset(committed), end: Offset(end), awaits_transaction: false, has_members }
        };
        let mut window = Window::new(Duration::from_secs(60), sample(0));
        let mut changes = vec![(0, window.verdict().health)];
        for second in 1..=seconds {
            window.observe(sample(second));
            changes.push((second, window.verdict().health));
            assert!(window.earlier.len() <= 2 * SAMPLES_IN_WINDOW as usize + 2);
        }
        changes.dedup_by_key(|(_, health)| *health);
        (changes, window)
    }

    fn changes(at: impl Fn(i64) -> State) -> Vec<(i64, Health)> {
        run(600, at).0
    }

    /// Where a consumer is that reads `rate` a second and commits every seven.
    fn reading(rate: i64, second: i64) -> i64 {
        rate * (second - second % 7)
    }

    #[test]
    fn an_idle_topic_is_ok_with_or_without_members_and_costs_one_sample() {
        let (changes, window) = run(600, |second| (5, 5, second < 300));
        assert_eq!((changes, window.verdict(), window.earlier.len()), (vec![(0, Ok)], Verdict::CAUGHT_UP, 1));
    }

    /// Leaves out the first window, in which a consumer is `ok` only at moments when it has read everything.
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
        assert!(window.verdict().catch_up.is_some_and(|time| time < Duration::from_secs(3)));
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
            assert!(matches!(changes[..], [(0, Unknown), (60..=130, FallingBehind)]), "{rate}: {changes:?}");
        }
        let slightly = |s| (reading(95, s), 1000 + 100 * s, true);
        assert!((1..200).all(|seconds| run(seconds, slightly).1.verdict().catch_up.is_none()));
    }

    #[test]
    fn a_consumer_that_has_fallen_behind_is_ok_once_it_gains() {
        let changes =
            later_changes(|s| (if s < 200 { 50 * s } else { (150 * s - 20_000).min(100 * s) }, 100 * s, true));
        assert!(matches!(changes[..], [.., (_, FallingBehind), (200..=260, Ok)]), "{changes:?}");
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
        assert_eq!(changes, [(0, Unknown), (60, Ok)]);
        assert_eq!(window.verdict().catch_up, Some(Duration::from_secs(300)));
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
    fn commits_from_outside_the_group_count_as_reading() {
        assert_eq!(
            changes(|s| (reading(1, s.min(140)), s + 1, false)),
            [(0, Stopped), (7, Unknown), (60, Ok), (170, FallingBehind), (200, Stopped)]
        );
    }

    #[test]
    fn a_rewind_shows_until_it_is_made_up_for_or_leaves_the_window() {
        let back_to = |offset| move |s| (if s < 100 { 1000 + s } else { offset + 2 * (s - 100) }, 5000, true);
        assert_eq!(later_changes(back_to(1079)), [(60, Ok), (100, Rewound), (110, Unknown), (160, Ok)]);
        assert_eq!(later_changes(back_to(0)), [(60, Ok), (100, Rewound), (160, Ok)]);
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
            assert_eq!(window.verdict(), Verdict { health: Ok, catch_up: None });
        }
        window.observe(Sample { end: Offset(20), awaits_transaction: false, ..window.latest });
        assert_eq!(window.verdict().health, Ok);
    }

    #[test]
    fn a_commit_that_was_made_while_nobody_looked_is_no_evidence() {
        let (_, mut window) = run(100, |s| (10 * s, 5000, true));
        window.observe(Sample { at: window.latest.at + 2 * window.span, committed: Offset(2000), ..window.latest });
        assert_eq!(window.verdict(), Verdict::default());
    }
}
