//! Kafka's v2 record batch: a view over bytes, the checks on a producer's batch, the codecs, a builder, and the
//! criteria of a search.

mod allowance;
mod batch;
mod builder;
mod codec;
mod criteria;
mod gzip;
mod header;
mod lz4;
mod malformed;
mod marker;
mod record;
mod snappy;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

pub use allowance::Allowance;
pub use batch::{Batch, Batches};
pub use builder::BatchBuilder;
pub use codec::Codec;
pub use criteria::{Criteria, InvalidCriteria, Matcher};
pub use header::{Header, NO_TIMESTAMP, Producer, TimestampType};
pub use malformed::Malformed;
pub use marker::Marker;
pub use record::{Record, RecordHeaders, Records};
pub use validate::{
    MAX_RECORD_ERRORS, RecordError, ValidatedBatch, ValidationError, ValidationRules, validate, validate_within,
};

/// The most that a batch may decompress to, which bounds its cost in time and memory. It is above the largest request,
/// so whatever could be sent uncompressed can be sent compressed.
const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
