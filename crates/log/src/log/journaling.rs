//! Making a log durable through the node's [`Journal`], and taking back from it what a power cut lost.

use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_records::Batches;
use tracing::{info, warn};

use super::append::ReplicateError;
use crate::directory::{JournalKey, LOG, ORPHANED};
use crate::error::Result;
use crate::journal::{Entry, EntryHeader, Journal, JournalNeeds, PendingEntry};
use crate::log::sync::SyncKind;
use crate::room::Claim;
use crate::{Log, small_file};

/// A job that copies a log's latest batches to the journal. It may run beside a [`SyncJob`](crate::SyncJob).
pub struct JournalJob {
    entry: PendingEntry,
    generation: u64,
    /// The bytes that had been appended when the job was planned.
    appended_bytes: u64,
}

impl Log {
    /// Whether all that is not on disk would fit in an entry of the journal. It never does before the log's first sync,
    /// since the journal brings back no directory.
    pub fn fits_in(&self, journal: &Journal) -> bool {
        let bytes = self.unsynced_bytes();
        let is_in_last_segment = self.synced_end() >= self.active().summary.base && bytes <= self.active().size();
        self.check_open().is_ok() && !self.awaits_first_sync() && is_in_last_segment && journal.takes(bytes)
    }

    /// Plans an entry for all that is not on disk, if that [fits](Self::fits_in).
    pub fn plan_journal(&mut self, journal: &Journal, partition: PartitionId) -> Option<JournalJob> {
        self.fits_in(journal).then(|| {
            self.is_in_journal = true;
            let (offsets, reached) = (self.synced_end()..self.end_offset(), self.reached.last().copied());
            let (segment, size) = (self.active().file.clone(), self.active().summary.size);
            let header = EntryHeader { partition, key: self.journal_key, offsets, reached };
            let bytes = size - self.unsynced_bytes() as u32..size;
            let entry = PendingEntry { header, segment, bytes, is_durable: false };
            JournalJob { entry, generation: self.generation, appended_bytes: self.durability.records.made() }
        })
    }

    /// Records what a job has made durable. Returns false if it did nothing, so that the log must be synced instead.
    pub fn finish_journal(&mut self, job: JournalJob) -> bool {
        let is_done = job.entry.is_durable && job.generation == self.generation && self.check_open().is_ok();
        if is_done {
            self.durability.journaled(job.entry.header.offsets.end, job.appended_bytes);
        }
        is_done
    }

    /// Appends what the journal holds beyond the end of a log that has just been opened. It counts as unsynced. Blocks
    /// on the disk.
    pub fn restore_from(&mut self, journal: &Journal, partition: PartitionId, now: Timestamp) -> Result<()> {
        self.is_in_journal |= journal.holds(partition);
        let (found_end, mut sound_end, mut any_end) = (self.end_offset(), Offset(0), Offset(0));
        let mut stranded = Vec::new();
        for read in journal.read(partition, found_end) {
            let (end, entry) = read?;
            let Some(entry) = entry.filter(|entry| entry.header.partition == partition) else {
                any_end = end;
                continue;
            };
            if entry.header.key == self.journal_key {
                (sound_end, any_end) = (end, end);
                self.take_entry(&entry, now)?;
                if entry.header.offsets.start > self.end_offset() && !entry.batches.is_empty() {
                    stranded.push(entry);
                }
            }
        }
        let (log, end) = (self.path(), self.end_offset());
        if end > found_end {
            info!(?log, "restored offsets {found_end} to {} from the journal", end - 1);
        }
        if sound_end > end {
            warn!(?log, "offsets {end} to {} were on disk, and cannot be restored from the journal", sound_end - 1);
        } else if any_end > end {
            warn!(?log, "the journal's entry for offset {end} is damaged, or was never synced, and is not restored");
        }
        self.keep_stranded(&stranded)?;
        // Other records will take the offsets of the entries that are left, which must not then pass for their sequel.
        if any_end > end { self.leave_journal() } else { Ok(()) }
    }

    /// Copies the entries that follow a damaged one to an `.orphaned` file, since this may be their only copy.
    fn keep_stranded(&self, entries: &[Entry]) -> Result<()> {
        let Some(first) = entries.first().map(|entry| entry.header.offsets.start) else { return Ok(()) };
        let batches = Vec::from_iter(entries.iter().map(|entry| &entry.batches[..])).concat();
        self.claim(Claim::Internal, batches.len() as u64)?;
        let path = self.dir.numbered(first, &format!("journal.{LOG}.{ORPHANED}"));
        small_file::replace(&path, &batches)?;
        warn!(log = ?self.path(), "what the journal has from offset {first} on is kept in {path:?}");
        Ok(())
    }

    /// Appends the part of an entry that continues the log, if any does.
    fn take_entry(&mut self, Entry { header, batches }: &Entry, now: Timestamp) -> Result<()> {
        // A batch that follows a gap may be left for the next call.
        while header.offsets.contains(&self.end_offset()) {
            let end = self.end_offset();
            self.forget_compaction_past_end()?;
            let held =
                Batches::new(batches).map_while(|batch| batch.ok().filter(|one| one.header().end_offset() <= end));
            let held_bytes: usize = held.map(|batch| batch.header().size()).sum();
            match self.append_replicated(&batches[held_bytes..], now) {
                Err(ReplicateError::Log(error)) => return Err(error),
                Ok(()) if self.end_offset() > end => {}
                Ok(()) | Err(ReplicateError::BadBatch { .. }) => break,
            }
        }
        let reached = header.reached.filter(|reached| reached.start <= self.end_offset());
        reached.map_or(Ok(()), |reached| self.reach_epoch(reached.epoch, reached.start))
    }

    /// Syncs the segments and voids the log's entries, which could otherwise undo a truncation. Blocks on the disk.
    pub(super) fn leave_journal(&mut self) -> Result<()> {
        if self.is_in_journal {
            self.sync_now(SyncKind::Plain)?;
            let key = JournalKey::random();
            self.dir.replace_identity(self.topic_id, key)?;
            (self.journal_key, self.is_in_journal) = (key, false);
            self.durability.journaled_end = Offset(0);
        }
        Ok(())
    }
}

impl JournalJob {
    /// Runs the jobs with one sync between them. Even after an error, each must be given to [`Log::finish_journal`].
    pub fn run_all<'a>(journal: &Journal, jobs: impl IntoIterator<Item = &'a mut Self>) -> Result<JournalNeeds> {
        journal.write(&mut Vec::from_iter(jobs.into_iter().map(|job| &mut job.entry)))
    }
}
