//! Waiting on conditions.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::runtime::{Builder, Runtime};

/// How long a wait lasts before it fails. It allows for a debug build on a busy machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const POLL_PAUSE: Duration = Duration::from_millis(25);

/// Tries until `attempt` succeeds, and otherwise panics with its last error.
#[track_caller]
pub fn until<T>(what: &str, attempt: impl FnMut() -> anyhow::Result<T>) -> T {
    until_within(TIMEOUT, POLL_PAUSE, what, attempt)
}

/// Tries as [`until`] does, for as long as `max_wait` and with a `pause` between attempts.
#[track_caller]
pub fn until_within<T>(
    max_wait: Duration,
    pause: Duration,
    what: &str,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> T {
    let deadline = Instant::now() + max_wait;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "waited {max_wait:?} until {what}: {error:#}"),
        }
        thread::sleep(pause);
    }
}

#[track_caller]
pub fn until_eq<T: PartialEq<U> + Debug, U: Debug>(mut observe: impl FnMut() -> T, expected: U) {
    until(&format!("a value is {expected:?}"), || {
        let found = observe();
        ensure!(found == expected, "it is {found:?}");
        Ok(())
    });
}

/// Lets tests, which are plain functions, make an asynchronous call.
#[track_caller]
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
    RUNTIME.block_on(async { tokio::time::timeout(TIMEOUT, call).await }).expect("a call got no answer")
}
