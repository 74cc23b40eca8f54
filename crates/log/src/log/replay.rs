//! Rebuilding the producers and transactions from a snapshot and the batches after it.

use std::ops::Range;
use std::time::Duration;

use raftsman_ids::{Offset, Timestamp};
use raftsman_records::{Header, Marker};

use crate::directory::PRODUCERS;
use crate::error::{LogError, Result};
use crate::format::Format;
use crate::producers::Producers;
use crate::recovery_point::ProducerSnapshot;
use crate::scan::{Scan, check_order, next_sound_batch};
use crate::segment::{Segment, SegmentSummary};
use crate::transactions::Transactions;
use crate::{Log, small_file};

/// The replay of one segment.
struct Replay<'a> {
    log: &'a mut Log,
    segment: &'a Segment,
    /// The offset of the snapshot, which covers the batches before it.
    producers_from: Offset,
    epochs_from: Offset,
    /// The offset below which the batches are known to be sound.
    sound_end: Offset,
    now: Timestamp,
    producer_expiry: Duration,
}

impl Log {
    /// Rebuilds the producers and transactions from the latest usable snapshot and the batches after it, and adds the
    /// epochs of the batches from `epochs_from`. Returns false if a snapshot was missing or garbled.
    pub(super) fn replay(&mut self, epochs_from: Offset, now: Timestamp) -> Result<bool> {
        // At a start nothing has checked the clock yet, so no producer is dropped for time since the last append.
        let appended = self.segments.iter().filter(|segment| segment.size() > 0).map(|one| one.summary.modified);
        let now = appended.max().map_or(now, |last| last.min(now));
        // That clock dated the files too, so nor is one dropped for time that the records' own timestamps do not show.
        let newest = self.segments.iter().map(|one| one.summary.max_timestamp).max().filter(|time| time.0 >= 0);
        let producer_expiry = self.config.producer_expiry.saturating_add(now.since(newest.unwrap_or(now)));
        let (producers_from, intact) = self.load_snapshot()?;
        self.aborted.confine(Offset(0)..producers_from);
        let segments = self.segments_from(producers_from.min(epochs_from)).to_vec();
        for segment in segments.iter().filter(|segment| segment.size() > 0) {
            let sound_end = segment.summary.base.max(producers_from);
            Replay { log: self, segment, producers_from, epochs_from, sound_end, now, producer_expiry }.run()?;
        }
        self.forget_below_start();
        Ok(intact)
    }

    /// Loads the latest snapshot that can be read. Returns its offset, and whether it was the latest of all.
    fn load_snapshot(&mut self) -> Result<(Offset, bool)> {
        (self.producers, self.transactions) = Default::default();
        // Below the first segment, retention has taken batches that a snapshot lacks. A producer
        // is better unknown than misjudged.
        let usable = self.segments[0].summary.base..=self.end_offset();
        self.drop_snapshots(|snapshot| !usable.contains(&snapshot))?;
        let mut intact = true;
        while let Some(&ProducerSnapshot { offset, has_file, .. }) = self.snapshots.last() {
            let path = self.dir.numbered(offset, PRODUCERS);
            let stored = match has_file {
                // A snapshot that a newer release wrote is rebuilt, as a garbled one is.
                true => small_file::read(&path)?.and_then(|bytes| Format::PRODUCERS.decode(&path, &bytes).ok()?),
                false => Some(<(Producers, Transactions)>::default()),
            };
            if let Some(state) = stored {
                (self.producers, self.transactions) = state;
                return Ok((offset, intact));
            }
            small_file::remove(&path)?;
            self.snapshots.pop();
            intact = false;
        }
        Ok((Offset(0), intact))
    }
}

impl Replay<'_> {
    /// Replays the segment's batches. Damage is skipped, since the log must open for a scrub to report and repair it.
    fn run(mut self) -> Result<()> {
        let SegmentSummary { base, end, size, .. } = self.segment.summary;
        let (mut scan, mut offsets) = (self.segment.scan_from(self.producers_from.min(self.epochs_from)), base..end);
        loop {
            let position = match scan.and_then(|scan| self.take_batches(scan, offsets.clone())) {
                Err(LogError::Damaged { position, .. }) => position,
                outcome => return outcome,
            };
            let resumes = next_sound_batch(&self.segment.file, position + 1..size, base..end)?;
            offsets.start = resumes.map_or(end, |(_, offset)| offset);
            if self.sound_end < offsets.start {
                // Any producer may have written here.
                self.log.producers = Producers::default();
                self.log.transactions.skip(self.sound_end..offsets.start);
                self.sound_end = offsets.start;
            }
            let Some((position, _)) = resumes else { return Ok(()) };
            scan = Scan::new(&self.segment.file, position..size);
        }
    }

    fn take_batches(&mut self, mut scan: Scan, mut offsets: Range<Offset>) -> Result<()> {
        while let Some(batch) = scan.next()? {
            check_order(&batch, offsets.start, None).map_err(|reason| scan.damaged(reason))?;
            if batch.end_offset() > offsets.end {
                return Err(scan.damaged("its offsets lie past the segment's end"));
            }
            if batch.last_offset() >= self.epochs_from {
                self.log.epochs.observe(&batch);
            }
            if batch.last_offset() >= self.producers_from {
                self.take_batch(&mut scan, &batch)?;
            }
            // No checksum covers the offset, so one that leaves a gap is believed only once another follows it.
            let believed = if batch.base_offset() == offsets.start { batch.end_offset() } else { offsets.start };
            self.sound_end = self.sound_end.max(believed);
            offsets.start = batch.end_offset();
        }
        Ok(())
    }

    fn take_batch(&mut self, scan: &mut Scan, batch: &Header) -> Result<()> {
        let Log { producers, transactions, aborted, .. } = &mut *self.log;
        // Only the batches that begin or end a transaction are read whole and checked.
        let begins = batch.is_transactional() && batch.producer().is_none_or(|sent| !transactions.is_open(sent.id));
        let marker = if begins || batch.is_control() { Marker::of(&scan.batch()?) } else { None };
        let modified = self.segment.summary.modified;
        if self.now.since(modified) < self.producer_expiry {
            producers.observe(batch, marker.as_ref(), self.producer_expiry, modified);
        }
        if batch.is_transactional() {
            aborted.extend(transactions.observe(batch, marker.as_ref()));
        }
        Ok(())
    }
}
