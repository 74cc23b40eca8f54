//! Durations by bucket. Prometheus's own histogram takes a lock.

use std::time::Duration;

use raftsman_host::time;
use raftsman_peer::broker::{BUCKET_BOUNDS_MICROS, Distribution};

use super::Counter;

#[derive(Default)]
pub struct Histogram {
    /// One bucket for each bound, and a last one for what passes them all.
    buckets: [Counter; BUCKET_BOUNDS_MICROS.len() + 1],
    total_micros: Counter,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.buckets[BUCKET_BOUNDS_MICROS.partition_point(|bound| *bound < micros)].add(1);
        self.total_micros.add(micros);
    }

    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = time::now();
        let output = work();
        self.observe(time::since(began));
        output
    }

    pub fn read(&self) -> Distribution {
        let total = Duration::from_micros(self.total_micros.get());
        Distribution { buckets: self.buckets.iter().map(Counter::get).collect(), total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        let histogram = Histogram::default();
        [0, 100, 101, 60_000_000].map(Duration::from_micros).into_iter().for_each(|one| histogram.observe(one));
        let Distribution { buckets, total } = histogram.read();
        assert_eq!((&buckets[..3], buckets.last(), total.as_micros()), (&[2, 1, 0][..], Some(&1), 60_000_201));
    }
}
