//! Finding damage in what is stored, and repairing it in place with another replica's bytes.

use std::ops::Range;
use std::sync::Arc;

use raftsman_ids::Offset;
use raftsman_records::{Batch, Batches, Header};

use crate::Log;
use crate::directory::Directory;
use crate::epochs::LeaderEpochCache;
use crate::error::{During, LogError, Result};
use crate::scan::{Scan, check_order, next_sound_batch};
use crate::segment::Segment;

/// A job that verifies every batch of one segment.
pub struct ScrubJob(Arc<ScrubTarget>);

/// A stretch of a segment that does not hold what was written there. What lies around it is sound.
pub struct Damage {
    pub offsets: Range<Offset>,
    pub reason: String,
    bytes: Range<u32>,
    target: Arc<ScrubTarget>,
}

/// The segment to scrub, and what it is checked against.
struct ScrubTarget {
    segment: Segment,
    log_start: Offset,
    epochs: LeaderEpochCache,
    dir: Arc<Directory>,
    generation: u64,
}

/// A place between two batches.
#[derive(Clone, Copy)]
struct Boundary {
    position: u32,
    offset: Offset,
}

impl Log {
    /// Takes the outcome of [`Damage::repair`]. A failed write poisons the log, since the repair's sync may have been
    /// told of the failure of an append.
    pub fn finish_repair(&mut self, outcome: Result<bool>) -> Result<bool> {
        self.guarded(|_| outcome)
    }

    /// Plans a scrub of the segment that holds `offset`, or the next. `None` past the end of the log.
    pub fn plan_scrub(&self, offset: Offset) -> Result<Option<ScrubJob>> {
        self.check_open()?;
        Ok(self.segments_from(offset.max(self.start)).first().map(|segment| {
            let (segment, epochs, dir) = (segment.clone(), self.epochs.clone(), self.dir.clone());
            ScrubJob(Arc::new(ScrubTarget { segment, log_start: self.start, epochs, dir, generation: self.generation }))
        }))
    }
}

impl ScrubJob {
    /// Where the next job begins.
    pub fn end(&self) -> Offset {
        self.0.segment.summary.end
    }

    /// Returns the damage in the segment. `pace` is told the size of each batch that was read, and may sleep. If it
    /// returns false the job ends as [`LogError::Overtaken`].
    pub fn run(self, mut pace: impl FnMut(usize) -> bool) -> Result<Vec<Damage>> {
        let target = &self.0;
        let summary = &target.segment.summary;
        let end = Boundary { position: summary.size, offset: summary.end };
        let (mut sound, mut found) = (Boundary { position: 0, offset: summary.base }, Vec::new());
        while let Some((position, reason)) = target.segment.unless_retired(target.verify(&mut sound, &mut pace))? {
            let resumes = next_sound_batch(&target.segment.file, position + 1..end.position, sound.offset..end.offset)?;
            let resumes = resumes.map_or(end, |(position, offset)| Boundary { position, offset });
            let (offsets, bytes) = (sound.offset..resumes.offset, sound.position..resumes.position);
            found.push(Damage { offsets, reason, bytes, target: target.clone() });
            sound = resumes;
        }
        // A truncation cuts a segment in place, which looks just like damage.
        drop(target.dir.enter(target.generation)?);
        let deleted = found.partition_point(|damage| damage.offsets.end <= target.log_start);
        if found[..deleted].last().is_some_and(|last| target.reads_get_past(last.bytes.end)) {
            found.drain(..deleted);
        }
        Ok(found)
    }
}

impl ScrubTarget {
    /// Moves `sound` past each batch that is sound. Returns the position of the first that is not, and why.
    fn verify(&self, sound: &mut Boundary, pace: &mut impl FnMut(usize) -> bool) -> Result<Option<(u32, String)>> {
        let summary = &self.segment.summary;
        let mut scan = Scan::new(&self.segment.file, sound.position..summary.size)?;
        let mut end = sound.offset;
        loop {
            let checked = scan.next().and_then(|header| {
                let Some(header) = header else { return Ok(None) };
                scan.batch()?;
                self.check_place(&header, end..summary.end).map_err(|reason| scan.damaged(reason))?;
                Ok(Some(header))
            });
            let header = match checked {
                Ok(Some(header)) => header,
                Ok(None) => return Ok(None),
                Err(LogError::Damaged { position, reason, .. }) => return Ok(Some((position, reason))),
                Err(LogError::Read { cause, .. }) => return Ok(Some((scan.position(), cause.to_string()))),
                Err(error) => return Err(error),
            };
            // No checksum covers the offset, so one that leaves a gap is believed only once another follows it.
            let before = Boundary { position: scan.position(), offset: end };
            let after = Boundary { position: before.position + header.size() as u32, offset: header.end_offset() };
            *sound = if header.base_offset() == end { after } else { before };
            end = after.offset;
            if !pace(header.size()) {
                return Err(LogError::Overtaken);
            }
        }
    }

    /// Whether a read from the log start finds its batch, in spite of damage to deleted ones before `position`.
    /// It walks their headers from the last index entry.
    fn reads_get_past(&self, position: u32) -> bool {
        let start_of_first = |mut scan: Scan| {
            while scan.next()?.is_some_and(|batch| batch.last_offset() < self.log_start) {}
            Ok(scan.position())
        };
        let right = Scan::new(&self.segment.file, position..self.segment.summary.size).and_then(start_of_first);
        let found = self.segment.scan_from(self.log_start).map(|scan| scan.position());
        // Damage further on fails both, and is reported in its own right.
        right.ok() == found.ok()
    }

    /// Checks a batch's offsets and epoch, which its checksum leaves out.
    fn check_place(&self, batch: &Header, within: Range<Offset>) -> Result<(), String> {
        check_order(batch, within.start, None)?;
        if batch.end_offset() > within.end {
            return Err(format!("offset {} lies past {}", batch.last_offset(), within.end));
        }
        match self.epochs.at(batch.last_offset()).filter(|_| batch.last_offset() >= self.log_start) {
            Some(epoch) if epoch != batch.leader_epoch() => {
                Err(format!("epoch {} stands for {epoch}", batch.leader_epoch()))
            }
            _ => Ok(()),
        }
    }
}

impl Damage {
    /// The length of the damaged stretch, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Overwrites the damage with `batches` if they are what stood there, and returns whether they are. Another
    /// replica's are, unless it has compacted them differently. Blocks on the disk.
    pub fn repair(&self, batches: &[u8]) -> Result<bool> {
        let ScrubTarget { segment, dir, generation, .. } = &*self.target;
        let follow = |end: Offset, batch: Result<Batch<'_>, _>| {
            let batch = batch.and_then(Batch::checked).ok()?;
            self.target.check_place(batch.header(), end..self.offsets.end).ok().map(|()| batch.header().end_offset())
        };
        if batches.len() != self.size() || Batches::new(batches).try_fold(self.offsets.start, follow).is_none() {
            return Ok(false);
        }
        let _gate = dir.enter(*generation)?;
        let written = segment.file.open().and_then(|file| {
            file.write_all_at(batches, self.bytes.start.into())
                .and_then(|()| file.sync_data())
                .writing(segment.file.path())
        });
        segment.unless_retired(written).map(|()| true)
    }
}
