//! The stop signals, for code that blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, process, thread};

use crate::signals::StopSignals;

/// The longest that a blocking command waits before it looks at its `Interrupt` again.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The exit status that a shell reports after SIGINT.
const INTERRUPTED_STATUS: i32 = 130;

/// A request to stop, for blocking code to poll. A second signal ends the process at once.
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
