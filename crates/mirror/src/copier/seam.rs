//! Whether fetched batches go on from where a copy ends.
//!
//! After anything that may have let the source truncate, a copy fetches its own last batch again. If that is unchanged,
//! so is all before it. This needs none of the source's leader epochs, which the copy does not keep.

use raftsman_ids::Offset;
use raftsman_records::{Batches, Header, Malformed};

/// How the source's next batch compares with the last of the copy.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Seam {
    Same,
    /// Compaction on either side has changed or removed the batch, so it proves nothing.
    Compacted,
    Differs,
}

/// The whole batches at the front of a response, each with its position. None may reach past `limit`.
pub(super) fn whole_batches(records: &[u8], limit: Offset) -> Result<Vec<(usize, Header)>, Malformed> {
    let (mut batches, mut position) = (Vec::new(), 0);
    for batch in Batches::new(records) {
        let header = match batch {
            Ok(batch) => *batch.header(),
            // What comes before a bad batch is still copied.
            Err(error) if batches.is_empty() && error != Malformed::Torn => return Err(error),
            Err(_) => break,
        };
        if header.end_offset() > limit {
            break;
        }
        batches.push((position, header));
        position += header.size();
    }
    Ok(batches)
}

pub(super) fn compare(last: &Header, fetched: &Header, is_compacted: bool) -> Seam {
    let same_offsets = (last.base_offset(), last.end_offset()) == (fetched.base_offset(), fetched.end_offset());
    let is_later = fetched.base_offset() >= last.end_offset();
    match () {
        () if same_offsets && last.crc() == fetched.crc() => Seam::Same,
        // A source need not send an empty batch.
        () if is_later && last.record_count() == 0 => Seam::Same,
        () if is_compacted && (same_offsets || is_later) => Seam::Compacted,
        () => Seam::Differs,
    }
}

/// Whether any offset from `end` on lacks its record.
pub(super) fn has_gap(mut end: Offset, batches: &[(usize, Header)]) -> bool {
    batches
        .iter()
        .any(|(_, batch)| batch.is_sparse() || batch.base_offset() > std::mem::replace(&mut end, batch.end_offset()))
}
