//! Raft cannot go on after a failed write, so it makes sure of what its writes need: room, and descriptors.

use std::io;
use std::path::Path;
use std::time::Duration;

use raftsman_host::fs::{File, is_out_of_descriptors};
use raftsman_host::thread;

/// The ballast holds thousands of entries' worth of room, which sees a node through until its operator has made room.
const BALLAST_BYTES: u64 = 4 << 20;
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(20);

/// A file that holds room, and gives it up when something else has filled the disk.
pub(super) struct Ballast(File);

impl Ballast {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let ballast = Self(File::open_or_create(path)?);
        ballast.adjust();
        Ok(ballast)
    }

    /// Gives up the room or takes it again, as the disk needs. The ballast is only a precaution, so a failure changes nothing.
    pub(super) fn adjust(&self) {
        let _ = self.0.capacity().and_then(|disk| match disk.available {
            free if free < BALLAST_BYTES / 2 => self.0.set_len(0),
            free if free > 4 * BALLAST_BYTES && self.0.size()? == 0 => self.0.allocate(BALLAST_BYTES),
            _ => Ok(()),
        });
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
