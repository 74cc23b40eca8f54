//! What each of our parsers must do with any bytes.
//!
//! Each public module has a `check`, which panics if its parser misbehaves on an input, and `seeds`, which are good
//! inputs to start from. `fuzz/run` gives both to libFuzzer. The tests here mutate the seeds blindly, and need no tools.

pub mod batches;
pub mod checkpoints;
mod input;
pub mod recovery;
pub mod requests;
#[cfg(test)]
mod tests;

use tempfile::TempDir;

/// A directory in memory if the system has one, since an fsync would take longer than a whole check.
fn scratch_directory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a temporary directory")
}

/// Runs `work`, and panics if it ever holds more than `limit` bytes of heap.
fn within_memory<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak <= limit as u64, "{peak} bytes were allocated, and the input justifies {limit}");
    outcome.expect("the work ran")
}
