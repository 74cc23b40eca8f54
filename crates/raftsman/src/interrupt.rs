//! Ctrl-C and SIGTERM, for commands that run until they are told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, process, thread};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The longest that a blocking command waits before it looks at its `Interrupt` again.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;

/// A request to wind up, for blocking code to poll. A second signal ends the process at once.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn on_signal() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { StopSignals::new() })?;
        let interrupt = Self::default();
        let raiser = interrupt.clone();
        thread::spawn(move || {
            runtime.block_on(signals.next());
            raiser.raise();
            runtime.block_on(signals.next());
            process::exit(INTERRUPTED_STATUS);
        });
        Ok(interrupt)
    }

    pub(crate) fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
