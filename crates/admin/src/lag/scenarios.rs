//! Tests of lag health on simulated consumers, over many rhythms of writes, commits and samples.

use std::time::{Duration, Instant};

use fastrand::Rng;
use raftsman_ids::Offset;

use super::window::{Health, LagStatus, SAMPLES_IN_WINDOW, Sample, Window};

/// The length of a window. Like every time here, it is in ticks.
const WINDOW: i64 = 120;
const TICK: Duration = Duration::from_millis(500);
const WRITTEN_IN_TICK: i64 = 100;

#[derive(Clone, Copy, Debug)]
struct Load {
    write_every: i64,
    commit_every: i64,
    /// How fast the consumer can read, as a percentage of the write rate.
    speed: i64,
    backlog: i64,
    /// How far the consumer's commits trail its reading.
    held_back: i64,
}

impl Load {
    fn any(rng: &mut Rng, speed: i64) -> Self {
        let write_every = if rng.bool() { 1 } else { rng.i64(1..=WINDOW) };
        Self { write_every, commit_every: rng.i64(1..=WINDOW / 3), speed, backlog: 10_000_000, held_back: 0 }
    }

    /// The status at each sample from the window `from` on, for thirty more.
    fn statuses(self, rng: &mut Rng, from: i64) -> Vec<LagStatus> {
        let (start, step) = (Instant::now(), WINDOW / i64::from(SAMPLES_IN_WINDOW));
        let (phase, is_watched) = (rng.i64(0..self.commit_every), rng.bool());
        let (mut end, mut read, mut committed) = (self.backlog + self.held_back, self.held_back, 0);
        let (mut window, mut statuses, mut next_sample) = (None, Vec::new(), rng.i64(0..step));
        for tick in 0..(from + 30) * WINDOW {
            if tick % self.write_every == 0 {
                end += WRITTEN_IN_TICK * self.write_every;
            }
            if tick % self.commit_every == phase {
                committed = read - self.held_back;
            }
            read = end.min(read + self.speed);
            if tick == next_sample {
                next_sample += if is_watched { rng.i64(1..=step) } else { step + rng.i64(0..=1) };
                let sample = Sample {
                    at: start + TICK * tick as u32,
                    committed: Offset(committed),
                    end: Offset(end),
                    awaits_transaction: false,
                    has_members: true,
                    missed_a_member: false,
                };
                let window = window.get_or_insert_with(|| Window::new(TICK * WINDOW as u32, sample));
                window.observe(sample);
                statuses.extend((tick >= from * WINDOW).then(|| window.status()));
            }
        }
        statuses
    }
}

/// Asserts that every status of each load passes, from the window `from` on.
#[track_caller]
fn sweep(load: impl Fn(&mut Rng) -> Load, from: i64, passes: impl Fn(&LagStatus) -> bool) {
    let failure = |seed| {
        let mut rng = Rng::with_seed(seed);
        let load = load(&mut rng);
        let statuses = load.statuses(&mut rng, from);
        let first = statuses.iter().position(|status| !passes(status))?;
        Some(format!("seed {seed}, {load:?}: {:?} at sample {first} of {}", statuses[first], statuses.len()))
    };
    let failures: Vec<_> = (0..300).filter_map(failure).collect();
    assert!(failures.is_empty(), "{} fail: {:#?}", failures.len(), &failures[..failures.len().min(5)]);
}

fn at_speeds(speeds: std::ops::RangeInclusive<i64>) -> impl Fn(&mut Rng) -> Load {
    move |rng| {
        let speed = rng.i64(speeds.clone());
        Load::any(rng, speed)
    }
}

fn is(health: Health) -> impl Fn(&LagStatus) -> bool {
    move |status| status.health == health
}

#[test]
fn a_slow_reader_is_never_ok_and_stays_falling_behind() {
    let slow = |rng: &mut Rng| Load { backlog: rng.i64(0..2) * 1_000_000, ..at_speeds(10..=85)(rng) };
    sweep(at_speeds(10..=85), 0, |status| status.health != Health::Ok);
    // A consumer that starts at the log's end does keep up at first.
    sweep(slow, 2, |status| status.health != Health::Ok);
    sweep(slow, 10, is(Health::FallingBehind));
}

#[test]
fn a_reader_that_is_slightly_slow_has_no_time_to_catch_up_and_ends_up_falling_behind() {
    sweep(at_speeds(86..=97), 0, |status| status.catch_up.is_none());
    sweep(|rng| Load { backlog: 0, ..at_speeds(86..=97)(rng) }, 4, |status| status.catch_up.is_none());
    sweep(|rng| Load { backlog: rng.i64(0..2) * 1_000_000, ..at_speeds(86..=97)(rng) }, 30, is(Health::FallingBehind));
    let smooth = |rng: &mut Rng| Load { write_every: 1, commit_every: rng.i64(1..=10), ..at_speeds(86..=97)(rng) };
    sweep(smooth, 0, |status| status.health != Health::Ok);
}

#[test]
fn batches_that_are_windows_apart_do_not_hide_a_slow_reader() {
    let rare = |rng: &mut Rng| Load { write_every: rng.i64(WINDOW..5 * WINDOW), ..at_speeds(10..=70)(rng) };
    sweep(rare, 20, is(Health::FallingBehind));
}

#[test]
fn a_reader_that_keeps_up_is_ok() {
    sweep(|rng| Load { backlog: 0, ..at_speeds(300..=10_000)(rng) }, 2, is(Health::Ok));
    let barely = |rng: &mut Rng| Load { backlog: 0, ..at_speeds(100..=300)(rng) };
    sweep(barely, 0, |status| status.health <= Health::Unknown);
}

#[test]
fn a_steady_lag_is_ok() {
    let trailing = |rng: &mut Rng| Load { backlog: 0, held_back: 1_000_000, ..at_speeds(100..=300)(rng) };
    sweep(trailing, 0, |status| status.health <= Health::Unknown);
    // Between batches that are further apart, the consumer's commits would be overdue.
    sweep(|rng| Load { write_every: rng.i64(1..=WINDOW / 8), ..trailing(rng) }, 20, is(Health::Ok));
}

#[test]
fn a_reader_that_gains_is_ok_and_has_a_time_to_catch_up() {
    sweep(at_speeds(102..=150), 15, is(Health::Ok));
    sweep(at_speeds(150..=1000), 4, |status| status.health == Health::Ok && status.catch_up.is_some());
}
