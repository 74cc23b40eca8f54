//! Measuring the time that threads spend on one connection, for `request_percentage`.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use raftsman_host::time;

/// Adds up work, and leaves out waiting. It reads no clock unless it has been turned on.
#[derive(Clone, Default)]
pub(crate) struct Stopwatch(Arc<State>);

#[derive(Default)]
struct State {
    is_on: AtomicBool,
    nanos: AtomicU64,
}

impl Stopwatch {
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        if !self.0.is_on.load(Relaxed) {
            return work();
        }
        let (began, output) = (time::now(), work());
        self.add(time::since(began));
        output
    }

    /// Counts work that was timed elsewhere.
    pub(crate) fn add(&self, work: Duration) {
        self.0.nanos.fetch_add(work.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn time_polls<F: Future>(&self, mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| self.time(|| future.as_mut().poll(context)))
    }

    pub(super) fn turn(&self, is_on: bool) {
        self.0.is_on.store(is_on, Relaxed);
    }

    /// The time since the last call.
    pub(super) fn lap(&self) -> Duration {
        Duration::from_nanos(self.0.nanos.swap(0, Relaxed))
    }
}
