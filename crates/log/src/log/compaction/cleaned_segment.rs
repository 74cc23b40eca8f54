//! Writing the segment that replaces a group of compacted ones.

use std::io::{self, IoSlice};

use raftsman_host::fs::{self, if_present};
use raftsman_host::random;
use raftsman_records::Batches;

use crate::LogConfig;
use crate::directory::{CLEANED, Directory};
use crate::error::{During, Result};
use crate::room::{Claim, Room};
use crate::segment::Segment;
use crate::small_file;

/// The segment that replaces a group, under temporary names. Dropping it removes the files.
pub(super) struct CleanedSegment {
    segment: Segment,
    index_interval: u32,
    reserve_bytes: u64,
    buffer: Vec<u8>,
}

/// Small batches are gathered into writes of this size.
const WRITE_BYTES: usize = 256 << 10;

impl CleanedSegment {
    pub(super) fn create(dir: &Directory, group: &[Segment], config: &LogConfig) -> Result<Box<Self>> {
        let (first, last) = (&group[0].summary, &group[group.len() - 1].summary);
        // A job of a deleted log may still be writing when a successor has the directory's name.
        let suffix = format!("{:016x}.{CLEANED}", random::u64());
        let path = |extension: &str| dir.numbered(first.base, extension).with_added_extension(&suffix);
        let segment = Segment::with_paths(dir, first.base, last.modified, path);
        segment.file.create()?;
        let (index_interval, reserve_bytes) = (config.index_interval_bytes, config.reserve_bytes);
        Ok(Box::new(Self { segment, index_interval, reserve_bytes, buffer: Vec::new() }))
    }

    pub(super) fn push(&mut self, batch: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(batch);
        if self.buffer.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    pub(super) fn seal(&mut self) -> Result<()> {
        self.write()?;
        self.segment.write_indexes()?;
        self.segment.index_files().chain([self.segment.file.clone()]).try_for_each(|file| file.sync())
    }

    /// Renames the files over those of the group's first segment.
    pub(super) fn install(&self, dir: &Directory) -> Result<Segment> {
        let installed = self.segment.moved_to(dir);
        let ([log, indexes @ ..], [new_log, new_indexes @ ..]) = (self.segment.files(), installed.files());
        fs::rename(log.path(), new_log.path()).writing(new_log.path())?;
        for (index, new_index) in indexes.into_iter().zip(new_indexes) {
            // An index with no entries has no file.
            if if_present(fs::rename(index.path(), new_index.path())).writing(new_index.path())?.is_none() {
                small_file::remove(new_index.path())?;
            }
        }
        Ok(installed)
    }

    fn write(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        // A batch can grow, when it is compressed anew or takes a delete horizon.
        if self.segment.size() + self.buffer.len() as u64 > u32::MAX.into() {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge)).writing(self.segment.file.path());
        }
        Room::claim(self.segment.file.path(), self.reserve_bytes, Claim::Records, self.buffer.len() as u64)?;
        self.segment.write(&mut [IoSlice::new(&self.buffer)])?;
        for batch in Batches::new(&self.buffer).flatten() {
            self.segment.observe(batch.header(), self.index_interval, self.segment.summary.modified);
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for CleanedSegment {
    fn drop(&mut self) {
        // What cannot be removed now is removed at the next open.
        self.segment.files().iter().for_each(|file| _ = fs::remove_if_present(file.path()));
    }
}
