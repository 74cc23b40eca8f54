//! Kafka's v2 record batch: a view over bytes, the checks on a producer's batch, the codecs and a builder.

mod batch;
mod builder;
mod codec;
mod gzip;
mod header;
mod lz4;
mod marker;
mod record;
mod snappy;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

pub use batch::{Batch, Batches, Malformed};
pub use builder::BatchBuilder;
pub use codec::Codec;
use codec::MAX_DECOMPRESSED_BYTES;
pub use header::{Header, NO_TIMESTAMP, Producer, TimestampType};
pub use marker::Marker;
pub use record::{Record, RecordHeaders, Records};
pub use validate::{ValidatedBatch, ValidationError, ValidationRules, validate};
