//! The positions of a log's latest batches, which are kept in memory.

use std::collections::VecDeque;
use std::ops::Range;

use raftsman_ids::Offset;

/// Where the active segment's last batches lie, so that a reader who keeps up costs no system call.
pub(crate) struct Tail {
    /// Every batch that ends after this offset is in the ring.
    start: Offset,
    ring: VecDeque<BatchPosition>,
}

#[derive(Clone, Copy)]
struct BatchPosition {
    end_offset: Offset,
    start: u32,
    end: u32,
}

/// The most batches in the tail, which is more than a follower falls behind pipelined producers of tiny batches. It
/// takes 64 KiB when full.
const MAX_BATCHES: usize = 4096;

/// The most bytes that the tail covers. Older ones are not trusted to be in the page cache.
const MAX_BYTES: u32 = 128 << 20;

impl Tail {
    pub(crate) fn at(end: Offset) -> Self {
        Self { start: end, ring: VecDeque::new() }
    }

    pub(crate) fn push(&mut self, end_offset: Offset, Range { start, end }: Range<u32>) {
        while let Some(oldest) = self.ring.front()
            && (self.ring.len() == MAX_BATCHES || start - oldest.start > MAX_BYTES)
        {
            self.start = oldest.end_offset;
            self.ring.pop_front();
        }
        self.ring.push_back(BatchPosition { end_offset, start, end });
    }

    pub(crate) fn covers(&self, offset: Offset) -> bool {
        offset >= self.start
    }

    /// The whole batches that a read takes and the offset where they end, or `None` if it takes none.
    pub(crate) fn locate(
        &self,
        offsets: Range<Offset>,
        max_bytes: u32,
        at_least_one: bool,
    ) -> Option<(Range<u32>, Offset)> {
        let first = self.ring.get(self.ring.partition_point(|batch| batch.end_offset <= offsets.start))?;
        let limit = first.start.saturating_add(max_bytes).max(if at_least_one { first.end } else { 0 });
        let taken = self.ring.partition_point(|batch| batch.end_offset <= offsets.end && batch.end <= limit);
        let last = self.ring[taken.checked_sub(1)?];
        (first.start < last.end).then_some((first.start..last.end, last.end_offset))
    }
}
