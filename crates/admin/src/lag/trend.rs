//! Whether a group gains on the producers of a partition, or loses ground.
//!
//! Lag jumps with each write and drops with each commit, so its slope says little. Its lowest points are compared
//! instead, and only a difference that no rhythm of writes and commits explains counts as a gain or a loss.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use raftsman_ids::Offset;

use super::window::Sample;

/// How many windows without a gain or a loss it takes to call a lag steady.
const WINDOWS_TO_SETTLE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Unknown,
    KeepingUp,
    Steady,
    Gaining,
    Losing,
}

pub(super) struct Trend {
    span: Duration,
    direction: Direction,
    /// The samples on either side of the last commit.
    last_commit: (Sample, Sample),
    kept_up_at: Option<Instant>,
    /// The offsets a second that the group read when it last kept up.
    read_rate: f64,
    written_at: Instant,
    /// The longest that the producers have paused since the group last kept up or gained.
    longest_pause: Duration,
    round: Round,
    /// The lowest points of the last few rounds.
    lows: VecDeque<Sample>,
    /// The lowest lag since the last gain or loss. A round whose floor is above it is a loss.
    lowest_lag: i64,
    /// The highest floor of a round since the last gain or loss. A lag below it is a gain.
    highest_floor: i64,
    /// When the group last gained or lost, and how long that took to show.
    last_move: (Instant, Duration),
}

/// A stretch from one commit to another that lasts at least a window, so that it takes in a whole rise and fall of the
/// lag.
struct Round {
    first: Sample,
    low: Sample,
    /// A lower bound on the group's true lag in this round, even between its commits.
    floor: i64,
}

impl Round {
    fn new(first: Sample) -> Self {
        Self { first, low: first, floor: first.lag() }
    }
}

impl Trend {
    pub(super) fn new(span: Duration, first: Sample) -> Self {
        Self {
            span,
            direction: if first.has_unread() { Direction::Unknown } else { Direction::KeepingUp },
            last_commit: (first, first),
            kept_up_at: (!first.has_unread()).then_some(first.at),
            read_rate: 0.0,
            written_at: first.at,
            longest_pause: Duration::ZERO,
            round: Round::new(first),
            lows: VecDeque::new(),
            lowest_lag: first.lag(),
            highest_floor: 0,
            last_move: (first.at, Duration::ZERO),
        }
    }

    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    pub(super) fn observe(&mut self, before: Sample, sample: Sample) {
        if sample.end > before.end {
            self.longest_pause = self.longest_pause.max(before.at - self.written_at);
            self.written_at = sample.at;
        }
        self.lowest_lag = self.lowest_lag.min(sample.lag());
        if sample.lag() < self.round.low.lag() {
            self.round.low = sample;
        }
        if sample.committed == before.committed && sample.has_unread() {
            return;
        }
        let (before_previous, previous) = self.last_commit;
        if sample.committed >= before.end.min(sample.end) {
            self.keep_up(previous, sample);
        } else if self.kept_up_at == Some(previous.at) {
            // Rounds begin after the burst that left the group behind, so that the first shows whether it works that
            // off.
            self.round = Round::new(sample);
        } else {
            self.observe_commit(before_previous.end, sample);
        }
        self.last_commit = (before, sample);
    }

    /// Notes that the group has read all that the log held at the previous sample.
    fn keep_up(&mut self, previous: Sample, sample: Sample) {
        if matches!(self.direction, Direction::Gaining | Direction::Losing) {
            *self = Self::new(self.span, sample);
        }
        if self.direction != Direction::Steady {
            self.direction = Direction::KeepingUp;
        }
        if sample.committed > previous.committed {
            self.read_rate = (sample.committed - previous.committed) as f64 / (sample.at - previous.at).as_secs_f64();
        }
        (self.kept_up_at, self.written_at, self.longest_pause) = (Some(sample.at), sample.at, Duration::ZERO);
        (self.round, self.lowest_lag, self.highest_floor) = (Round::new(sample), sample.lag(), 0);
    }

    /// Handles a commit that did not keep up. `earlier_end` is where the log ended just before the previous commit.
    fn observe_commit(&mut self, earlier_end: Offset, sample: Sample) {
        let is_written = sample.end > self.last_commit.1.end;
        self.round.floor = self.round.floor.min(earlier_end - sample.committed);
        if self.direction == Direction::KeepingUp && is_written && !self.has_just_kept_up(sample.at) {
            self.direction = Direction::Unknown;
        }
        if sample.lag() < self.highest_floor {
            self.longest_pause = Duration::ZERO;
            self.note_move(Direction::Gaining, sample.at, sample.lag(), 0);
        }
        // A round outlasts a pause between batches, or the reading in that pause would pass for a gain.
        let length = sample.at - self.round.first.at;
        if length >= self.span && (is_written || length >= 2 * self.longest_pause) {
            self.end_round(sample);
        }
    }

    fn end_round(&mut self, last: Sample) {
        let Round { first, low, floor } = std::mem::replace(&mut self.round, Round::new(last));
        self.highest_floor = self.highest_floor.max(floor);
        // One burst raises the floor too, but the lag then falls through the round.
        if floor > self.lowest_lag && last.lag() >= first.lag() {
            self.note_move(Direction::Losing, last.at, low.lag(), floor);
        }
        if self.lows.len() == WINDOWS_TO_SETTLE as usize {
            self.lows.pop_front();
        }
        self.lows.push_back(low);
        // A slow loss takes long to show, so it takes longer still to rule out the next.
        let (moved_at, took) = self.last_move;
        let has_settled = last.at - moved_at >= (WINDOWS_TO_SETTLE * self.span).max(2 * took);
        if has_settled && self.lows.len() == WINDOWS_TO_SETTLE as usize && low.lag() <= self.lows[0].lag() {
            self.direction = Direction::Steady;
        }
    }

    fn note_move(&mut self, direction: Direction, at: Instant, lag: i64, floor: i64) {
        let since = self.kept_up_at.map_or(self.last_move.0, |kept_up_at| kept_up_at.max(self.last_move.0));
        // The cap is for a group that was steady for most of that time.
        let took = (at - since).min(10 * WINDOWS_TO_SETTLE * self.span);
        (self.direction, self.last_move) = (direction, (at, took));
        (self.lowest_lag, self.highest_floor) = (lag, floor);
    }

    fn has_just_kept_up(&self, now: Instant) -> bool {
        self.kept_up_at.is_some_and(|at| now - at <= self.span / 2)
    }

    /// How long the group needs to catch up. One that keeps up never gains on the producers, so it gets the time that
    /// its lag takes to read.
    pub(super) fn catch_up(&self, latest: Sample) -> Option<Duration> {
        let rate = if self.direction == Direction::Gaining {
            let (from, to) = (self.lows.iter().max_by_key(|low| low.lag())?, self.round.low);
            let to = self.lows.back().filter(|low| low.lag() < to.lag()).unwrap_or(&to);
            (from.lag() - to.lag()) as f64 / (to.at - from.at).as_secs_f64()
        } else {
            self.has_just_kept_up(latest.at).then_some(self.read_rate)?
        };
        Duration::try_from_secs_f64(latest.lag() as f64 / rate).ok()
    }
}
