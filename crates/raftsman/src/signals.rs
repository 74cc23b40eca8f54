//! Ctrl-C, SIGTERM and SIGHUP, for commands that run until they are told to stop.

use std::{fs, io};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The exit status that a shell reports after SIGHUP. It is not 0, so that a service manager restarts a node that
/// nobody meant to stop.
pub(crate) const HANGUP_STATUS: i32 = 129;

/// The signals that ask a command to stop.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    /// SIGHUP is not listened for under `nohup`, nor after the first signal.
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

    /// Waits for a signal. SIGHUP counts only as the first: a closing terminal may send two, and the second must not
    /// cut a stop short.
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
