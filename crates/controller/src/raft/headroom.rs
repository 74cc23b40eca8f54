//! Raft cannot go on after a failed write, so it makes sure of what its writes need: room, and descriptors.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

/// The ballast holds thousands of entries' worth of room, which sees a node through until its operator has made room.
const BALLAST_BYTES: u64 = 4 << 20;
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(20);

/// A file that holds room, and gives it up when something else has filled the disk.
pub(super) struct Ballast(File);

impl Ballast {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let ballast = Self(File::options().write(true).create(true).truncate(false).open(path)?);
        ballast.adjust();
        Ok(ballast)
    }

    /// Gives up the room or takes it again, as the disk needs. The ballast is only a precaution, so a failure changes nothing.
    pub(super) fn adjust(&self) {
        let _ = fstatvfs(&self.0).and_then(|disk| match disk.f_bavail * disk.f_frsize {
            free if free < BALLAST_BYTES / 2 => rustix::fs::ftruncate(&self.0, 0),
            free if free > 4 * BALLAST_BYTES && rustix::fs::fstat(&self.0)?.st_size == 0 => {
                fallocate(&self.0, FallocateFlags::empty(), 0, BALLAST_BYTES)
            }
            _ => Ok(()),
        });
    }
}

/// Repeats `work` while it cannot open a file for lack of descriptors. Unlike a failed write, that harms nothing.
pub(super) fn outlasting_descriptor_shortage<T>(mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match work() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                std::thread::sleep(DESCRIPTOR_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
