//! Sizing a share partition's reads, since members ask for records and the log is read in bytes.

use crate::replica::ShareRead;

const FIRST_GUESS_AT_RECORD_BYTES: usize = 1 << 10;
/// The least that a read asks for, since the size of the records is only a guess.
const MIN_READ_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct LogReader {
    /// The size of a record in the last read that had any.
    record_bytes: Option<usize>,
}

impl LogReader {
    pub(super) fn bytes_for(&self, records: usize) -> usize {
        records.saturating_mul(self.record_bytes.unwrap_or(FIRST_GUESS_AT_RECORD_BYTES)).max(MIN_READ_BYTES)
    }

    pub(super) fn learn_from(&mut self, read: &ShareRead) {
        let records: i64 = read.found.records.iter().map(|offsets| offsets.end - offsets.start).sum();
        self.record_bytes = read.size().checked_div(records as usize).map(|bytes| bytes + 1).or(self.record_bytes);
    }
}
