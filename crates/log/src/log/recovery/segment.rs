//! Recovering one segment: what the recovery point covers is trusted, and the rest is scanned.

use std::ops::Range;
use std::time::SystemTime;

use raftsman_host::fs::{self, File};
use raftsman_ids::{Offset, Timestamp};
use raftsman_records::Header;

use super::Recovery;
use crate::directory::{LOG, ORPHANED};
use crate::error::{During, LogError, Result};
use crate::recovery_point::{RecoveryPoint, SegmentCheckpoint};
use crate::room::Claim;
use crate::scan::{Scan, check_order, next_sound_batch};
use crate::segment::{MAX_SPAN, Segment, SegmentSummary};

impl Recovery<'_> {
    pub(super) fn recover_segment(&mut self, base: Offset, point: &RecoveryPoint) -> Result<Segment> {
        let mut segment = Segment::new(&self.log.dir, base, self.now);
        let metadata = fs::metadata(segment.file.path()).reading(segment.file.path())?;
        let size = u32::try_from(metadata.size).unwrap_or(u32::MAX);
        let age = metadata.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let modified = age.map_or(self.now, |age| Timestamp(0) + age);

        // Batches that are known to be on disk need no checksum, even if their indexes are to be rebuilt.
        let mut trusted = 0;
        let checkpoint = point.segment(base);
        match checkpoint {
            Some(checkpoint) if self.is_same_file(&segment, size, checkpoint, point)? => {
                trusted = checkpoint.summary.size;
                if let Some((offsets, times)) = checkpoint.indexes
                    && segment.offsets.restore(offsets)?
                    && segment.times.restore(times)?
                {
                    segment.summary = checkpoint.summary;
                } else {
                    self.repaired("missing or garbled indexes were rebuilt");
                }
            }
            Some(_) => self.repaired("a segment changed since the recovery point, and was scanned"),
            None if self.clean && size > 0 => self.repaired("the recovery point was rebuilt"),
            None => {}
        }
        if segment.summary.size == size && (size > 0 || base >= point.offset()) {
            return Ok(segment);
        }
        if segment.summary.size == 0 {
            segment.reset()?;
        }
        let durability = &mut self.log.durability;
        durability.checkpoint_end = durability.checkpoint_end.min(segment.summary.end);
        durability.recovery_point.touch();
        match self.scan(&mut segment, size, trusted, modified) {
            Err(LogError::Damaged { position, reason, .. }) => {
                let cut = size - position;
                self.repaired(format!(
                    "{cut} bytes that are torn or damaged were cut from segment {base}, where {reason}"
                ));
                self.set_aside(&segment, position + 1..size)?;
                segment.trim()?;
                segment.file.sync()?;
            }
            other => other?,
        }
        if !self.clean && segment.summary.end > point.offset() {
            fs::rewrite_from(segment.file.path(), trusted.into())?;
        }
        // Without room, the entries wait in memory, and the log still opens so that records can be deleted.
        if self.log.claim(Claim::Internal, 0).is_ok() {
            segment.write_indexes()?;
        }
        Ok(segment)
    }

    /// Copies any sound batches among `bytes` to an `.orphaned` file. Sound batches after a bad one mean damage rather
    /// than a torn tail, and this may be their only copy.
    fn set_aside(&mut self, segment: &Segment, bytes: Range<u32>) -> Result<()> {
        let (SegmentSummary { base, end, .. }, size) = (segment.summary, bytes.end);
        let Some((position, first)) =
            next_sound_batch(&segment.file, bytes, end..Offset(base.0.saturating_add(MAX_SPAN)))?
        else {
            return Ok(());
        };
        self.log.claim(Claim::Internal, (size - position).into())?;
        let path = self.log.dir.numbered(first, LOG).with_added_extension(ORPHANED);
        let source = File::open(segment.file.path()).opening(segment.file.path())?;
        source.copy_from(position.into(), &path).and_then(|copy| copy.sync_all()).writing(&path)?;
        self.repaired(format!("offsets {end} to {} are damaged, and what follows them is kept in {path:?}", first - 1));
        self.log.dir.sync()
    }

    /// Whether the file still begins with the batches that the recovery point saw in it.
    fn is_same_file(
        &self,
        segment: &Segment,
        size: u32,
        checkpoint: &SegmentCheckpoint,
        point: &RecoveryPoint,
    ) -> Result<bool> {
        let summary = &checkpoint.summary;
        if summary.size == 0 || size < summary.size {
            return Ok(summary.size == 0);
        }
        let (position, crc) = summary.last_batch;
        let mut scan = Scan::new(&segment.file, position..summary.size)?;
        let same = scan.next().and_then(|last| {
            if summary.end == point.offset() && (!self.clean || size > summary.size) {
                scan.batch()?;
            }
            Ok(last.is_some_and(|last| (last.crc(), last.end_offset()) == (crc, summary.end)))
        });
        if matches!(same, Err(LogError::Damaged { .. })) { Ok(false) } else { same }
    }

    /// Takes in the batches from the segment's known end to `size`, checking those that end past `trusted`.
    fn scan(&mut self, segment: &mut Segment, size: u32, trusted: u32, modified: Timestamp) -> Result<()> {
        let mut scan = Scan::new(&segment.file, segment.summary.size..size)?;
        let mut epoch = None;
        while let Some(batch) = scan.next()? {
            check_order(&batch, segment.summary.end, epoch).map_err(|reason| scan.damaged(reason))?;
            if scan.position() >= trusted {
                scan.batch()?;
                self.unsynced_from.get_or_insert(segment.summary.end);
                self.log.durability.appended(batch.size() as u64);
            }
            segment.observe(&batch, self.log.config.index_interval_bytes, append_time(&batch, modified, self.now));
            segment.write_indexes_if_due()?;
            epoch = Some(batch.leader_epoch());
        }
        Ok(())
    }
}

/// When a scanned batch was appended, at the latest. The clock may have been wrong when the file was `modified`, or be
/// wrong `now`, so the batch's own timestamp decides between the two (rule 16).
fn append_time(batch: &Header, modified: Timestamp, now: Timestamp) -> Timestamp {
    match batch.max_timestamp() {
        Timestamp(..0) => modified,
        own => own.clamp(modified.min(now), modified.max(now)),
    }
}
