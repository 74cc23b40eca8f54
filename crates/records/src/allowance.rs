//! How far a reader will decompress a batch.

use crate::{MAX_DECOMPRESSED_BYTES, Malformed};

/// The most bytes that one batch may decompress to in one attempt to read it. The attempt takes time in proportion, and
/// about twice as much memory at most: a record, and the codec's window.
///
/// A batch's size says nothing of its cost, so a caller first tries with the little that it can afford where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance(pub usize);

impl Allowance {
    /// Enough for any valid batch.
    pub const FULL: Self = Self(MAX_DECOMPRESSED_BYTES);

    /// The error of a batch that needs more.
    pub(crate) fn exceeded(self) -> Malformed {
        if self < Self::FULL { Malformed::OverAllowance } else { Malformed::Oversized }
    }
}
