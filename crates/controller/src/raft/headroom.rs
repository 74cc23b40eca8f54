//! Raft cannot go on after a failed write, so it makes sure of what its writes need: room, and descriptors.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use raftsman_host::fs::is_out_of_descriptors;
use raftsman_host::task::blocking;
use raftsman_host::thread;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::ballast::{BASE, Ballast, MARGIN, PART, Usage};

/// How often a write that waits for room looks again, and the least time between two adjustments of the ballast.
const ROOM_PAUSE: Duration = Duration::from_millis(100);
/// How often the disk is looked at while Raft writes nothing. The broker needs a little room too, to delete records.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(20);

/// The room for the writes to one `raft/`.
pub(super) struct Headroom {
    ballast: Ballast,
    /// The log and the snapshot. A start copies the one, and a new snapshot lies beside the other.
    state: [PathBuf; 2],
    written: Notify,
}

impl Headroom {
    pub(super) fn new(directory: &Path, state: [PathBuf; 2]) -> Arc<Self> {
        Arc::new(Self { ballast: Ballast::new(directory), state, written: Notify::new() })
    }

    /// Returns once there is room to write `bytes`. That takes ballast on a full disk, and an operator when it is spent.
    /// It blocks.
    pub(super) fn wait_for(&self, bytes: u64) -> io::Result<()> {
        let (need, mut wait) = (Usage { bytes, files: 0 }, WaitForRoom::default());
        if self.ballast.has_room(need) {
            return Ok(());
        }
        loop {
            match wait.ends_with(outlasting_descriptor_shortage(|| self.ballast.make_room(need))) {
                Some(outcome) => return outcome,
                None => thread::sleep(ROOM_PAUSE),
            }
        }
    }

    /// Makes room for `bytes` if the ballast can. It blocks.
    pub(super) fn make_room(&self, bytes: u64) -> io::Result<()> {
        self.ballast.make_room(Usage { bytes, files: 0 })
    }

    /// The log or the snapshot has been written, and may have grown.
    pub(super) fn handle_write(&self) {
        self.written.notify_one();
    }

    /// Takes back what a start has borrowed from the ballast, however little that leaves free. It blocks.
    pub(super) fn take_back(&self) {
        // The ballast is only a precaution, so a failure changes nothing.
        let _ = self.state().and_then(|state| self.ballast.grow(state, MARGIN + PART));
    }

    /// Keeps the ballast large enough for the next start, and shares it while the disk is full.
    pub(super) async fn keep_ballast(self: Arc<Self>) {
        let mut is_whole = false;
        loop {
            is_whole &= timeout(IDLE_PAUSE, self.written.notified()).await.is_err();
            if !is_whole || !self.ballast.has_room(Usage::default()) {
                let this = self.clone();
                is_whole = blocking(move || this.adjust_ballast()).await.unwrap_or(true);
                sleep(ROOM_PAUSE).await;
            }
        }
    }

    /// Returns whether the ballast is whole.
    fn adjust_ballast(&self) -> io::Result<bool> {
        let state = self.state()?;
        if !self.ballast.has_room(Usage::default()) {
            self.ballast.share(state)?;
        }
        self.ballast.grow(state, BASE)
    }

    fn state(&self) -> io::Result<Usage> {
        self.state.iter().try_fold(Usage::default(), |sum, path| Ok(sum + Usage::of(path)?))
    }
}

/// Repeats blocking `work` while it fails for lack of room. It must be work that such a failure leaves undone.
pub(crate) async fn outlasting_full_disk<T: Send + 'static>(
    work: impl Fn() -> io::Result<T> + Send + Sync + 'static,
) -> io::Result<T> {
    let (work, mut wait) = (Arc::new(work), WaitForRoom::default());
    loop {
        let work = work.clone();
        match wait.ends_with(blocking(move || work()).await) {
            Some(outcome) => return outcome,
            None => sleep(ROOM_PAUSE).await,
        }
    }
}

/// Logs the beginning and the end of a wait for room.
#[derive(Default)]
struct WaitForRoom {
    has_begun: bool,
}

impl WaitForRoom {
    /// Passes on an attempt's outcome, unless it failed for lack of room.
    fn ends_with<T>(&mut self, outcome: io::Result<T>) -> Option<io::Result<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                if !std::mem::replace(&mut self.has_begun, true) {
                    warn!("waiting for room in the data directory: {error}");
                }
                None
            }
            outcome => {
                if self.has_begun {
                    info!("the data directory has room again");
                }
                Some(outcome)
            }
        }
    }
}

/// Repeats `work` while it cannot open a file for lack of descriptors. Unlike a failed write, that harms nothing.
pub(super) fn outlasting_descriptor_shortage<T>(mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match work() {
            Err(error) if is_out_of_descriptors(&error) => {
                thread::sleep(DESCRIPTOR_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
