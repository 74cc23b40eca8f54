//! What the command line asked of the scenarios.

use std::path::PathBuf;
use std::time::Duration;

pub(crate) struct Plan {
    pub(crate) binary: PathBuf,
    pub(crate) directory: PathBuf,
    pub(crate) time_factor: f64,
    pub(crate) partitions: i32,
    pub(crate) connections: u32,
    pub(crate) smoke: bool,
}

impl Plan {
    pub(crate) fn seconds(&self, in_full: u64) -> Duration {
        Duration::from_secs(in_full).mul_f64(self.time_factor)
    }

    /// Scales a volume or a count. It shrinks with a short run, and never grows, since the disk would fill.
    pub(crate) fn at_most(&self, in_full: u64) -> u64 {
        (in_full as f64 * self.time_factor.min(1.0)).ceil() as u64
    }
}
