//! The log of failed logins and denied requests, limited so that clients cannot flood it.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::time;
use tracing::info;

/// Clients try again without end, so a refusal is logged once in this time.
const PERIOD: Duration = Duration::from_secs(60);
/// Further refusals in a period are only counted, so that a flood cannot fill the disk.
const MAX_LINES: usize = 500;
/// Lines are cut at this length, since they quote names that a client chose.
const MAX_LINE_CHARS: usize = 1200;

/// Logs each distinct refusal once in a period.
#[derive(Default)]
pub(crate) struct AuditLog(Mutex<Period>);

#[derive(Default)]
struct Period {
    began: Option<Instant>,
    logged: HashSet<String>,
    left_out: u64,
}

impl AuditLog {
    pub(crate) fn log(&self, refusal: impl Display) {
        let line = refusal.to_string().chars().take(MAX_LINE_CHARS).collect();
        let lines = self.0.lock().record(line, time::now());
        lines.iter().for_each(|line| info!(target: "audit", "{line}"));
    }
}

impl Period {
    /// Counts a refusal, and returns the lines to log for it.
    fn record(&mut self, line: String, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        if self.began.is_none_or(|began| now - began >= PERIOD) {
            let Self { left_out, .. } = std::mem::replace(self, Self { began: Some(now), ..Self::default() });
            lines.extend((left_out > 0).then(|| format!("{left_out} further refusals were not logged")));
        }
        if self.logged.contains(&line) {
            return lines;
        }
        if self.logged.len() < MAX_LINES {
            self.logged.insert(line.clone());
            lines.push(line);
        } else {
            self.left_out += 1;
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_waits_for_the_next_period_and_a_flood_is_counted() {
        let (mut period, start) = (Period::default(), Instant::now());
        assert_eq!(period.record("a".into(), start), ["a"]);
        assert!(period.record("a".into(), start + PERIOD / 2).is_empty());
        let flood = (0..MAX_LINES + 6).flat_map(|number| period.record(number.to_string(), start));
        assert_eq!(flood.count(), MAX_LINES - 1);
        assert_eq!(period.record("a".into(), start + PERIOD), ["7 further refusals were not logged", "a"]);
    }
}
