//! Threads of the operating system, for work that waits for a disk outside any runtime.

use std::time::Duration;
use std::{io, thread};

/// Starts a thread that no one joins.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if_simulated!({
        simulated::jobs::spawn(Box::new(work));
        Ok(())
    });
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// Runs `work` once for each core, all at the same time, and waits for them all.
pub fn on_every_core(work: impl Fn() + Sync) {
    if_simulated!(work());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(&work);
        }
    });
}

/// Blocks the calling thread.
#[inline]
pub fn sleep(duration: Duration) {
    if_simulated!(simulated::jobs::sleep(duration));
    thread::sleep(duration);
}
