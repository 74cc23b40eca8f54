//! Ctrl-C, SIGTERM and SIGHUP, for commands that run until they are told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, process, thread};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The longest that a blocking command waits before it looks at its `Interrupt` again.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;
/// The same for SIGHUP. It is not 0, so that a service manager starts a node again that nobody meant to stop.
pub(crate) const HANGUP_STATUS: i32 = 129;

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
    /// `None` under `nohup`, and after the first signal.
    hangup: Option<Signal>,
    has_hung_up: bool,
}

impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_ignored(SignalKind::hangup())).then(|| signal(SignalKind::hangup())).transpose()?,
            has_hung_up: false,
        })
    }

    /// SIGHUP counts only as the first signal. A closing terminal may send two, and the second must not cut a stop short.
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => self.has_hung_up = true,
        }
        self.hangup = None;
    }

    /// Whether the first signal was SIGHUP.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }
}

/// Whether this process was started with the signal ignored. `sigaction` would say so too, but only in unsafe code.
fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
