//! A log's leader epochs: those of its batches, and the latest whose start it has reached.

use raftsman_host::fs::File;
use raftsman_ids::{LeaderEpoch, Offset};

use crate::directory::REACHED_EPOCH;
use crate::epochs::{EpochEntry, REACHED_SLOTS};
use crate::error::{During, Result};
use crate::{Log, small_file};

impl Log {
    /// The last batch's epoch. It outlasts the batch if retention empties the log.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The largest epoch not above `epoch` that has a batch, and the offset where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end_offset())
    }

    /// The epoch of the batch that holds `offset`, or else of the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The latest epoch whose start the log has reached, whether or not the epoch has a batch.
    pub fn reached_epoch(&self) -> Option<LeaderEpoch> {
        self.reached.last().map(|entry| entry.epoch).max(self.last_epoch())
    }

    /// Records that the log has reached `start`, where `epoch` begins. This survives the process at once, and the
    /// machine after the next sync. An epoch that is recorded already, or older, changes nothing.
    pub fn reach_epoch(&mut self, epoch: LeaderEpoch, start: Offset) -> Result<()> {
        self.guarded(|log| {
            if log.reached.last().is_some_and(|entry| entry.epoch >= epoch) {
                return Ok(());
            }
            // A power cut may keep an entry and lose the records before it, so earlier entries stay to fall back on.
            let on_disk = log.reached.iter().rposition(|entry| entry.start <= log.synced_end());
            let mut reached = log.reached[on_disk.unwrap_or(0)..].to_vec();
            if reached.len() == REACHED_SLOTS {
                reached.remove(1);
            }
            reached.push(EpochEntry { epoch, start: start.min(log.end_offset()) });
            log.write_reached(reached)
        })
    }

    /// Makes a new log's empty `reached-epoch`, so that a replica takes all its room while it can still be refused.
    pub(super) fn create_reached(&self) -> Result<()> {
        let path = self.dir.named(REACHED_EPOCH);
        // Not every file system can preallocate.
        let _ = File::create(&path).opening(&path)?.preallocate(EpochEntry::encode_all(&[]).len() as u64);
        Ok(())
    }

    /// Moves the reached epoch's start down to a log end that has fallen below it.
    pub(super) fn lower_reached(&mut self, end: Offset) -> Result<()> {
        match self.reached.last() {
            Some(&entry) if entry.start > end => self.store_reached(vec![EpochEntry { start: end, ..entry }]),
            _ => Ok(()),
        }
    }

    pub(super) fn store_reached(&mut self, reached: Vec<EpochEntry>) -> Result<()> {
        self.write_reached(reached)?;
        small_file::sync_path(&self.dir.named(REACHED_EPOCH))
    }

    /// Writes `reached-epoch` in place and always at the same length, so that a kill leaves the old entries or the new.
    fn write_reached(&mut self, reached: Vec<EpochEntry>) -> Result<()> {
        let path = self.dir.named(REACHED_EPOCH);
        let file = File::open_or_create(&path).opening(&path)?;
        file.write_all_at(&EpochEntry::encode_all(&reached), 0).writing(&path)?;
        self.durability.reached_epoch.touch();
        if std::mem::replace(&mut self.reached, reached).is_empty() {
            self.durability.directory.touch();
        }
        Ok(())
    }
}
