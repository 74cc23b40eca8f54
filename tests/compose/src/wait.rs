//! Waiting on conditions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

/// How long a wait lasts before it fails. It allows for a debug build on a busy machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const POLL_PAUSE: Duration = Duration::from_millis(100);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Tries until `attempt` succeeds, and otherwise reports its last error.
pub(crate) fn until<T>(what: &str, mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(POLL_PAUSE),
            outcome => return outcome.with_context(|| format!("waited {TIMEOUT:?} until {what}")),
        }
    }
}

/// Makes Ctrl-C and SIGTERM fail the next wait, so that the containers are still removed.
pub(crate) fn give_up_on_signal() -> io::Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { signal(kind) })?;
        thread::spawn(move || {
            runtime.block_on(signals.recv());
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    Ok(())
}
