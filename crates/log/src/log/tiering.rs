//! A log whose older records are in a bucket. Its start is then only its local start (KIP-405).

use raftsman_ids::{Offset, Timestamp};

use super::Log;
use crate::error::Result;
use crate::format::Format;
use crate::producers::Producers;

/// What an upload and retention need to know of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalSegment {
    pub end: Offset,
    pub bytes: u64,
    /// The time of its newest record, or else of its last append.
    pub latest: Timestamp,
    pub is_closed: bool,
}

impl Log {
    /// The segments that hold any record, oldest first.
    pub fn local_segments(&self) -> Vec<LocalSegment> {
        let active = self.active().summary.base;
        let held = self.segments_from(self.start).iter().filter(|segment| segment.size() > 0);
        Vec::from_iter(held.map(|segment| LocalSegment {
            end: segment.summary.end,
            bytes: segment.size(),
            latest: segment.latest_time(),
            is_closed: segment.summary.base < active,
        }))
    }

    /// Closes the active segment, unless it is empty.
    pub fn close_segment(&mut self, now: Timestamp) -> Result<()> {
        self.guarded(|log| if log.active().size() > 0 { log.roll_if_room(now) } else { Ok(()) })
    }

    /// What the log remembers of the producers' batches below `offset`, for [`Self::restart_with_producers`].
    pub fn producers_below(&self, offset: Offset) -> Vec<u8> {
        Format::PRODUCERS.encode(&self.producers.below(offset))
    }

    /// As [`Self::restart_at`], for a follower that will never copy what came before. With its leader's producers, it can
    /// still tell a retry of one of those batches once it leads. Blocks on the disk.
    pub fn restart_with_producers(&mut self, offset: Offset, producers: &[u8], now: Timestamp) -> Result<()> {
        // A newer leader's format may be unknown here, and a producer is better unknown than the follower stuck.
        let producers: Option<Producers> = Format::PRODUCERS.decode(self.path(), producers).unwrap_or_default();
        self.rewrite(|log| {
            log.leave_journal()?;
            log.clear(offset, now)?;
            log.producers = producers.unwrap_or_default();
            Ok(())
        })
    }
}
