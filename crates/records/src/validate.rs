//! The checks on a producer's batch, as in Kafka's `LogValidator`.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes};
use raftsman_ids::Timestamp;

use crate::{Allowance, Batch, BatchBuilder, Codec, Header, Malformed, NO_TIMESTAMP, Records, TimestampType};

/// Checks what a producer sent for one partition, and readies it for the log.
///
/// The records are neither copied nor changed, unless the topic demands another codec.
pub fn validate(bytes: Bytes, rules: &ValidationRules, now: Timestamp) -> Result<ValidatedBatch, ValidationError> {
    validate_within(bytes, rules, now, Allowance::FULL)
}

/// As [`validate`], but it gives up with [`ValidationError::OverAllowance`] on a batch that needs more.
pub fn validate_within(
    mut bytes: Bytes,
    rules: &ValidationRules,
    now: Timestamp,
    allowance: Allowance,
) -> Result<ValidatedBatch, ValidationError> {
    if bytes.is_empty() {
        return Err(ValidationError::invalid(None, "a produce request must hold a batch for each partition"));
    }
    let batch = Batch::parse(&bytes)?;
    let sent = *batch.header();
    if sent.size() != bytes.len() {
        return Err(ValidationError::invalid(None, "a produce request must hold exactly one batch for each partition"));
    }
    rules.check_size(sent.size())?;
    batch.check_crc()?;
    check_header(&sent)?;
    let (max_timestamp, decompressed) = check_records(&batch, rules, now, allowance)?;

    let mut header = sent;
    match rules.timestamp_type {
        TimestampType::CreateTime => header.set_max_timestamp(max_timestamp),
        TimestampType::LogAppendTime => header.set_log_append_time(now),
    }
    bytes.advance(Header::SIZE);
    if let Some(codec) = rules.codec.filter(|&codec| codec != sent.codec()) {
        if codec == Codec::None {
            rules.check_size(Header::SIZE + decompressed)?;
        }
        let mut body = Vec::new();
        let recoded = sent.codec().decoder(&bytes, allowance).and_then(|records| codec.compress(records, &mut body));
        recoded.map_err(|error| Malformed::Compression(error.to_string()))?;
        rules.check_size(Header::SIZE + body.len())?;
        header.set_codec(codec);
        bytes = body.into();
    }
    if header != sent {
        header.seal(&bytes);
    }
    Ok(ValidatedBatch { header, body: bytes, decompressed })
}

/// What a topic demands of a batch. The default demands nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidationRules {
    /// `max.message.bytes`
    pub max_batch_bytes: usize,
    /// `compression.type`, where `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    /// `message.timestamp.type`
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`
    pub timestamp_before_max: Duration,
    /// `message.timestamp.after.max.ms`
    pub timestamp_after_max: Duration,
    /// Whether `cleanup.policy` includes `compact`, so that every record needs a key.
    pub compacted: bool,
}

/// A batch that is fit for a log, and lacks only its offset and leader epoch.
#[derive(Clone, Debug)]
pub struct ValidatedBatch {
    header: Header,
    body: Bytes,
    decompressed: usize,
}

/// Why a producer's batch is refused. Each variant but the last is one of Kafka's error codes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValidationError {
    #[error("{0}")]
    CorruptMessage(Malformed),
    #[error("{reason}")]
    InvalidRecord { records: Vec<RecordError>, reason: String },
    #[error("{reason}")]
    MessageTooLarge { reason: String },
    #[error("{reason}")]
    InvalidTimestamp { records: Vec<RecordError>, reason: String },
    /// No verdict yet: try again with a larger [`Allowance`].
    #[error("{}", Malformed::OverAllowance)]
    OverAllowance,
}

/// A record at fault, by its index in the batch (KIP-467).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordError {
    pub index: i32,
    pub reason: &'static str,
}

/// A compressed batch can hold millions of records, so no more than this are named.
pub const MAX_RECORD_ERRORS: usize = 100_000;

impl Default for ValidationRules {
    fn default() -> Self {
        Self {
            max_batch_bytes: i32::MAX as usize,
            codec: None,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max: Duration::MAX,
            timestamp_after_max: Duration::MAX,
            compacted: false,
        }
    }
}

impl ValidationRules {
    fn check_size(&self, size: usize) -> Result<(), ValidationError> {
        if size <= self.max_batch_bytes {
            return Ok(());
        }
        let reason = format!("the batch takes {size} bytes, and max.message.bytes is {}", self.max_batch_bytes);
        Err(ValidationError::MessageTooLarge { reason })
    }

    fn timestamps(&self, now: Timestamp) -> RangeInclusive<Timestamp> {
        match self.timestamp_type {
            TimestampType::CreateTime => {
                let before = Timestamp(0) + self.timestamp_before_max;
                Timestamp(now.0.saturating_sub(before.0))..=now + self.timestamp_after_max
            }
            TimestampType::LogAppendTime => Timestamp(i64::MIN)..=Timestamp(i64::MAX),
        }
    }
}

impl ValidatedBatch {
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The batch's records, which follow the header.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// How many bytes the producer's batch decompressed to, which is 0 if it was not compressed.
    pub fn decompressed(&self) -> usize {
        self.decompressed
    }
}

/// A broker's own batch needs no checks.
impl From<BatchBuilder> for ValidatedBatch {
    fn from(builder: BatchBuilder) -> Self {
        let bytes = builder.finish();
        let header = Header::parse(&bytes).expect("a built batch has a header");
        Self { header, body: bytes.slice(Header::SIZE..), decompressed: 0 }
    }
}

impl ValidationError {
    /// The records at fault. There are none if the fault is the whole batch's.
    pub fn records(&self) -> &[RecordError] {
        match self {
            Self::InvalidRecord { records, .. } | Self::InvalidTimestamp { records, .. } => records,
            Self::CorruptMessage(_) | Self::MessageTooLarge { .. } | Self::OverAllowance => &[],
        }
    }

    #[cold]
    fn invalid(record: Option<RecordError>, reason: impl ToString) -> Self {
        Self::InvalidRecord { records: Vec::from_iter(record), reason: reason.to_string() }
    }
}

impl From<Malformed> for ValidationError {
    fn from(malformed: Malformed) -> Self {
        match malformed {
            // Clients retry this code, so it is kept for damage that the way here could have done.
            Malformed::Torn | Malformed::Header(_) | Malformed::Checksum { .. } => Self::CorruptMessage(malformed),
            Malformed::Magic(_) | Malformed::Compression(_) | Malformed::Count(_) => Self::invalid(None, malformed),
            Malformed::Record(index) => {
                Self::invalid(Some(RecordError { index, reason: "the record is malformed" }), malformed)
            }
            Malformed::Oversized => Self::MessageTooLarge { reason: malformed.to_string() },
            Malformed::OverAllowance => Self::OverAllowance,
        }
    }
}

fn check_header(header: &Header) -> Result<(), ValidationError> {
    let reason = if header.base_offset().0 != 0 {
        "a producer's batch must have a base offset of 0"
    } else if header.record_count() <= 0 {
        "the batch has no records"
    } else if header.last_offset_delta() != header.record_count() - 1 {
        "the batch's range of offsets does not match its count of records"
    } else if header.is_control() {
        "a producer may not write a control batch"
    } else if header.delete_horizon().is_some() {
        "a producer may not set a delete horizon"
    } else if header.producer().is_some_and(|producer| producer.base_sequence < 0) {
        "a batch with a producer id needs a sequence number"
    } else if header.is_transactional() && header.producer().is_none() {
        "a transactional batch needs a producer id"
    } else if header.timestamp_type() == TimestampType::LogAppendTime {
        let reason = "a producer may not set the timestamp type to LogAppendTime".to_owned();
        return Err(ValidationError::InvalidTimestamp { records: Vec::new(), reason });
    } else {
        return Ok(());
    };
    Err(ValidationError::invalid(None, reason))
}

/// Checks each record. Returns the greatest timestamp, which some clients leave out of the header, and the bytes
/// that were decompressed.
fn check_records(
    batch: &Batch<'_>,
    rules: &ValidationRules,
    now: Timestamp,
    allowance: Allowance,
) -> Result<(Timestamp, usize), ValidationError> {
    let allowed = rules.timestamps(now);
    let mut records = Records::new(*batch.header(), batch.body(), allowance, Codec::strict_decoder);
    let (mut index, mut max_timestamp) = (0, NO_TIMESTAMP);
    let (mut faults, mut untimely) = (Vec::new(), None);
    while let Some(record) = records.next_record()? {
        let reason = if record.offset.0 != i64::from(index) {
            Some("the batch's offsets must rise by one from 0")
        } else if rules.compacted && record.key.is_none() {
            Some("a compacted topic takes no record without a key")
        } else if !allowed.contains(&record.timestamp) && record.timestamp != NO_TIMESTAMP {
            untimely.get_or_insert(record.timestamp);
            Some("the timestamp is outside message.timestamp.before.max.ms and message.timestamp.after.max.ms")
        } else {
            None
        };
        if let Some(reason) = reason.filter(|_| faults.len() < MAX_RECORD_ERRORS) {
            faults.push(RecordError { index, reason });
        }
        max_timestamp = max_timestamp.max(record.timestamp);
        index += 1;
    }
    // As in Kafka, one bad timestamp decides the error code.
    match (untimely, faults.first()) {
        (Some(timestamp), _) => Err(out_of_bounds(faults, timestamp, &allowed)),
        (None, Some(first)) => Err(ValidationError::InvalidRecord { reason: first.reason.to_owned(), records: faults }),
        (None, None) => Ok((max_timestamp, records.decompressed())),
    }
}

#[cold]
fn out_of_bounds(
    records: Vec<RecordError>,
    timestamp: Timestamp,
    allowed: &RangeInclusive<Timestamp>,
) -> ValidationError {
    let (side, bound) =
        if timestamp < *allowed.start() { ("before", allowed.start()) } else { ("after", allowed.end()) };
    let reason = format!("timestamp {timestamp} is {side} {bound}, the limit set by message.timestamp.{side}.max.ms");
    ValidationError::InvalidTimestamp { records, reason }
}
