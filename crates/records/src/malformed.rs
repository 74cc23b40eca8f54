//! The error of reading a batch.

use crate::MAX_DECOMPRESSED_BYTES;

/// Why bytes are not a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the batch is cut short")]
    Torn,
    #[error("the batch has format version {0}, and only version 2 is supported")]
    Magic(u8),
    #[error("the batch's header is invalid: {0}")]
    Header(&'static str),
    #[error("the batch fails its checksum: it says {stored:#010x}, and its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("the batch cannot be decompressed: {0}")]
    Compression(String),
    #[error("the batch decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes")]
    Oversized,
    /// The batch may be sound, and needs a larger [`Allowance`](crate::Allowance) to tell.
    #[error("the batch decompresses to more than this attempt allows")]
    OverAllowance,
    #[error("record {0} of the batch is cut short, or its fields do not fill its length")]
    Record(i32),
    #[error("the batch holds more or fewer records than the {0} that it declares")]
    Count(i32),
}
