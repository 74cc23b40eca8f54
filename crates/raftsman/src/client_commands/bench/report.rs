//! Counting records as they arrive, and the figures that come of it.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::writing::Written;
use super::{Clock, Run};
use crate::output::{self, counted};

/// The precision of the latency histogram, which puts a percentile within 0.1%.
const SIGNIFICANT_DIGITS: u8 = 3;

pub(super) struct Meter {
    records: u64,
    /// The time from the end of the warm-up to the last arrival.
    elapsed: Duration,
    latency_micros: Histogram<u64>,
    max_latency: Duration,
}

#[derive(Serialize)]
pub(super) struct Report {
    topic: String,
    partitions: i32,
    record_size: u32,
    /// How many records were acknowledged, those of the warm-up included.
    acknowledged: u64,
    /// How many records failed for each cause.
    pub(super) failures: BTreeMap<String, u64>,
    produce: Figures,
    consume: Option<Figures>,
}

#[derive(Serialize)]
struct Figures {
    records: u64,
    seconds: f64,
    records_per_second: f64,
    mb_per_second: f64,
    latency_ms: Option<Latency>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p95: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Default for Meter {
    fn default() -> Self {
        let latency_micros = Histogram::new(SIGNIFICANT_DIGITS).expect("it takes up to five");
        Self { records: 0, elapsed: Duration::ZERO, latency_micros, max_latency: Duration::ZERO }
    }
}

impl Meter {
    /// Counts a record, unless it was due in the warm-up. One with no due time has no latency.
    pub(super) fn arrived(&mut self, clock: Clock, due: Option<Duration>) {
        if due.is_some_and(|due| due < clock.warm_up) {
            return;
        }
        let now = clock.now();
        self.records += 1;
        self.elapsed = now.saturating_sub(clock.warm_up);
        if let Some(latency) = due.map(|due| now.saturating_sub(due)) {
            self.latency_micros += latency.as_micros() as u64;
            self.max_latency = self.max_latency.max(latency);
        }
    }

    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// The count and the rate so far, for the progress bar.
    pub(super) fn summary(&self, record_size: u32) -> String {
        let Figures { records, mb_per_second, .. } = self.figures(record_size);
        format!("{}, {mb_per_second:.1} MB/s", counted(records, "record"))
    }

    fn figures(&self, record_size: u32) -> Figures {
        let seconds = self.elapsed.as_secs_f64();
        let records_per_second = if seconds > 0.0 { self.records as f64 / seconds } else { 0.0 };
        let max = self.max_latency.as_micros() as f64 / 1e3;
        let latency_ms = (!self.latency_micros.is_empty()).then(|| {
            let at = |share| max.min(self.latency_micros.value_at_quantile(share) as f64 / 1e3);
            Latency { p50: at(0.5), p95: at(0.95), p99: at(0.99), p999: at(0.999), max }
        });
        let mb_per_second = records_per_second * f64::from(record_size) / 1e6;
        Figures { records: self.records, seconds, records_per_second, mb_per_second, latency_ms }
    }
}

impl Report {
    pub(super) fn new(run: &Run, written: Written, read: Option<Meter>) -> Self {
        let record_size = run.args.record_size;
        Self {
            topic: run.topic.into(),
            partitions: run.args.topic.partitions,
            record_size,
            acknowledged: written.acknowledged,
            failures: written.failures,
            produce: written.meter.figures(record_size),
            consume: read.map(|meter| meter.figures(record_size)),
        }
    }

    pub(super) fn text(&self) -> String {
        let Self { topic, partitions, record_size, .. } = self;
        let header = ["SIDE", "RECORDS", "RECORDS/S", "MB/S", "P50-MS", "P95-MS", "P99-MS", "P99.9-MS", "MAX-MS"];
        let rows = [Some(self.produce.row("produce")), self.consume.as_ref().map(|figures| figures.row("consume"))];
        let table = output::table(header, rows.into_iter().flatten());
        let failures = self.failures.iter().map(|(cause, count)| format!("\n{}: {cause}", counted(count, "record")));
        let failures: String = failures.collect();
        format!("Topic: {topic}  PartitionCount: {partitions}  RecordSize: {record_size}\n\n{table}{failures}")
    }
}

impl Figures {
    fn row(&self, side: &str) -> [String; 9] {
        let latencies = self.latency_ms.as_ref().map(|ms| [ms.p50, ms.p95, ms.p99, ms.p999, ms.max]);
        let [p50, p95, p99, p999, max] = latencies.map(|all| all.map(|ms| format!("{ms:.2}"))).unwrap_or_default();
        let (rate, megabytes) = (format!("{:.0}", self.records_per_second), format!("{:.2}", self.mb_per_second));
        [side.into(), self.records.to_string(), rate, megabytes, p50, p95, p99, p999, max]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn latency_counts_from_when_a_record_was_due_and_the_warm_up_not_at_all() {
        let hours = |count: u64| Duration::from_secs(3600 * count);
        let clock = Clock { start: Instant::now() - hours(110), warm_up: hours(10) };
        let mut meter = Meter::default();
        (0..110).for_each(|due| meter.arrived(clock, Some(hours(due))));

        let Figures { records, seconds, mb_per_second, latency_ms, .. } = meter.figures(3600);
        let Latency { p50, p99, max, .. } = latency_ms.unwrap();
        let is_near = |found: f64, expected: f64| (found / expected - 1.0).abs() < 0.01;
        assert_eq!(records, 100);
        assert!(is_near(seconds, 360_000.0) && is_near(mb_per_second, 1e-6), "{seconds} {mb_per_second}");
        for (found, expected) in [(p50, 50), (p99, 99), (max, 100)] {
            assert!(is_near(found, hours(expected).as_millis() as f64), "{found} for {expected} hours");
        }
    }
}
