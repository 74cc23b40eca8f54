//! How far a partition's copy is behind its source, in offsets and in time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use raftsman_ids::Offset;

/// The most sightings that are kept. With more, the lag in time falls in larger steps.
const MAX_SIGHTINGS: usize = 16;
/// The rate of catching up is measured over one to two of these.
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// A copy that was complete this recently has no lag in time, since a fetch waits at the source for a part of it.
const JUST_NOW: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    began: Instant,
    /// The source's high watermark, as last heard.
    source_end: Option<Offset>,
    /// The source's high watermarks that the copy has yet to reach, each with a time at which it had no more.
    sightings: VecDeque<(Instant, Offset)>,
    complete_as_of: Option<Instant>,
    /// The lag at two earlier times, the older first.
    earlier_lags: Option<[(Instant, i64); 2]>,
}

impl Progress {
    pub(super) fn new(now: Instant) -> Self {
        Self { began: now, source_end: None, sightings: VecDeque::new(), complete_as_of: None, earlier_lags: None }
    }

    /// Notes the source's high watermark, in the response to a fetch that was `asked_at`.
    pub(super) fn handle_fetch(&mut self, asked_at: Instant, source_end: Offset, copied: Offset) {
        let is_full = self.sightings.len() == MAX_SIGHTINGS;
        self.sightings.pop_back_if(|(_, end)| is_full || *end == source_end);
        self.sightings.push_back((asked_at, source_end));
        self.source_end = Some(source_end);
        self.handle_copied(copied);
        let sample = (asked_at, (source_end - copied).max(0));
        let lags = self.earlier_lags.get_or_insert([sample; 2]);
        if asked_at - lags[1].0 >= RATE_WINDOW {
            *lags = [lags[1], sample];
        }
    }

    pub(super) fn handle_copied(&mut self, copied: Offset) {
        while let Some((at, _)) = self.sightings.pop_front_if(|(_, end)| *end <= copied) {
            self.complete_as_of = Some(at);
        }
    }

    /// The latest time at which the source had nothing that the copy lacks now, if this leader has seen one.
    pub(super) fn complete_as_of(&self) -> Option<Instant> {
        self.complete_as_of
    }

    pub(super) fn lag(&self, copied: Offset) -> Option<i64> {
        self.source_end.map(|end| (end - copied).max(0))
    }

    /// How long ago the copy was last complete. Until it has been, that is at least the age of its newest record.
    pub(super) fn lag_time(&self, now: Instant, age_of_newest: Duration) -> Duration {
        let lag = self.complete_as_of.map_or((now - self.began).max(age_of_newest), |complete| now - complete);
        if lag < JUST_NOW { Duration::ZERO } else { lag }
    }

    /// By how many offsets the lag has lately fallen in a minute.
    pub(super) fn catch_up_rate(&self, now: Instant, copied: Offset) -> i64 {
        let Some(([(then, before), _], lag)) = self.earlier_lags.zip(self.lag(copied)) else { return 0 };
        ((before - lag) as f64 * 60.0 / (now - then).max(JUST_NOW).as_secs_f64()) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_in_time_counts_from_the_last_sighting_that_the_copy_has_reached() {
        let start = Instant::now();
        let (mut progress, at) = (Progress::new(start), |seconds| start + Duration::from_secs(seconds));
        let lag_time = |progress: &Progress, now| progress.lag_time(at(now), Duration::from_secs(500)).as_secs();
        progress.handle_fetch(at(0), Offset(100), Offset(0));
        progress.handle_fetch(at(5), Offset(150), Offset(80));
        assert_eq!((progress.lag(Offset(80)), lag_time(&progress, 5)), (Some(70), 500));
        assert_eq!(progress.catch_up_rate(at(5), Offset(80)), 360);
        progress.handle_copied(Offset(120));
        assert_eq!(lag_time(&progress, 7), 7);
        progress.handle_fetch(at(8), Offset(150), Offset(150));
        assert_eq!((progress.lag(Offset(150)), lag_time(&progress, 8)), (Some(0), 0));
        // The source has gone silent, and may have more.
        assert_eq!(lag_time(&progress, 68), 60);
    }
}
