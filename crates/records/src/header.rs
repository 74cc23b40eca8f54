//! The batch header, and where its fields lie.

use std::fmt;

use raftsman_ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

use crate::{Codec, Malformed};

/// The fixed part of a batch, which says all that a log needs to know of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header([u8; Header::SIZE]);

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    LogAppendTime,
}

/// The fields by which a batch names its idempotent producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    /// The first record's sequence number. It is negative in a batch that a broker made.
    pub base_sequence: i32,
}

impl Producer {
    /// A producer with no sequence number, for a batch that a broker writes in its name.
    pub fn unsequenced(id: ProducerId, epoch: ProducerEpoch) -> Self {
        Self { id, epoch, base_sequence: -1 }
    }
}

/// The timestamp of a record whose producer gave it none.
pub const NO_TIMESTAMP: Timestamp = Timestamp(-1);

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

// The attributes that are in use all lie in the field's second byte.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_BITS: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

const VERSION: u8 = 2;

impl Header {
    pub const SIZE: usize = 61;

    /// Reads the header at the start of `bytes`. Once it is accepted, no accessor can fail or overflow.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        // The older formats keep their version in the same place, and can be shorter than this header.
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic != VERSION) {
            return Err(Malformed::Magic(magic));
        }
        let header = Self(*bytes.first_chunk().ok_or(Malformed::Torn)?);
        if header.int(LENGTH) < (Self::SIZE - LEADER_EPOCH) as i32 {
            return Err(Malformed::Header("its length is less than a header's"));
        }
        if Codec::from_id(header.0[FLAGS] & CODEC_BITS).is_none() {
            return Err(Malformed::Header("its compression codec is unknown"));
        }
        if header.long(BASE_OFFSET).checked_add(i64::from(header.last_offset_delta()) + 1).is_none()
            || header.long(BASE_OFFSET) < 0
        {
            return Err(Malformed::Header("its offsets are out of range"));
        }
        Ok(header)
    }

    pub fn as_bytes(&self) -> &[u8; Self::SIZE] {
        &self.0
    }

    /// The size of the whole batch, this header included.
    pub fn size(&self) -> usize {
        LEADER_EPOCH + self.int(LENGTH) as usize
    }

    pub fn base_offset(&self) -> Offset {
        Offset(self.long(BASE_OFFSET))
    }

    /// The batch's last offset. Compaction keeps it, even when it removes the record that had it.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    pub fn end_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn last_offset_delta(&self) -> i32 {
        self.int(LAST_OFFSET_DELTA)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.int(LEADER_EPOCH))
    }

    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    pub fn codec(&self) -> Codec {
        Codec::from_id(self.0[FLAGS] & CODEC_BITS).expect("parse checked the codec")
    }

    pub fn timestamp_type(&self) -> TimestampType {
        if self.flag(LOG_APPEND_TIME) { TimestampType::LogAppendTime } else { TimestampType::CreateTime }
    }

    pub fn is_transactional(&self) -> bool {
        self.flag(TRANSACTIONAL)
    }

    pub fn is_control(&self) -> bool {
        self.flag(CONTROL)
    }

    /// When compaction may remove this batch's tombstones (KIP-534). It takes the place of the base timestamp.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.flag(DELETE_HORIZON).then(|| self.base_timestamp())
    }

    pub(crate) fn base_timestamp(&self) -> Timestamp {
        Timestamp(self.long(BASE_TIMESTAMP))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(self.long(MAX_TIMESTAMP))
    }

    pub fn producer(&self) -> Option<Producer> {
        let id = self.long(PRODUCER_ID);
        (id >= 0).then(|| Producer {
            id: ProducerId(id),
            epoch: ProducerEpoch(i16::from_be_bytes(self.field(PRODUCER_EPOCH))),
            base_sequence: self.int(BASE_SEQUENCE),
        })
    }

    pub fn record_count(&self) -> i32 {
        self.int(RECORD_COUNT)
    }

    /// Whether compaction has removed any of the batch's records.
    pub fn is_sparse(&self) -> bool {
        self.record_count() <= self.last_offset_delta()
    }

    /// Gives the batch its place in a log. Both fields lie outside the checksum.
    #[must_use]
    pub fn placed(mut self, base_offset: Offset, epoch: LeaderEpoch) -> Self {
        self.set(BASE_OFFSET, base_offset.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
        self
    }

    pub(crate) fn blank() -> Self {
        let mut header = Self([0; Self::SIZE]).placed(Offset(0), LeaderEpoch(-1));
        header.0[MAGIC] = VERSION;
        header.0[BASE_TIMESTAMP..RECORD_COUNT].fill(0xff);
        header
    }

    pub(crate) fn checksum(&self, body: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&self.0[ATTRIBUTES..]), body)
    }

    /// Sets the length and the checksum, so it must come after every other change.
    pub(crate) fn seal(&mut self, body: &[u8]) {
        let length = i32::try_from(Self::SIZE - LEADER_EPOCH + body.len()).expect("a batch is under 2 GiB");
        self.set(LENGTH, length.to_be_bytes());
        self.set(CRC, self.checksum(body).to_be_bytes());
    }

    pub(crate) fn set_codec(&mut self, codec: Codec) {
        self.0[FLAGS] = self.0[FLAGS] & !CODEC_BITS | codec as u8;
    }

    pub(crate) fn set_log_append_time(&mut self, now: Timestamp) {
        self.0[FLAGS] |= LOG_APPEND_TIME;
        self.set_max_timestamp(now);
    }

    pub(crate) fn set_transactional(&mut self) {
        self.0[FLAGS] |= TRANSACTIONAL;
    }

    pub(crate) fn set_control(&mut self) {
        self.0[FLAGS] |= CONTROL;
    }

    pub(crate) fn set_delete_horizon(&mut self, horizon: Option<Timestamp>) {
        self.0[FLAGS] = self.0[FLAGS] & !DELETE_HORIZON | horizon.map_or(0, |_| DELETE_HORIZON);
        self.set_base_timestamp(horizon.unwrap_or(NO_TIMESTAMP));
    }

    pub(crate) fn set_base_timestamp(&mut self, timestamp: Timestamp) {
        self.set(BASE_TIMESTAMP, timestamp.0.to_be_bytes());
    }

    pub(crate) fn set_max_timestamp(&mut self, timestamp: Timestamp) {
        self.set(MAX_TIMESTAMP, timestamp.0.to_be_bytes());
    }

    pub(crate) fn set_producer(&mut self, producer: Producer) {
        self.set(PRODUCER_ID, producer.id.0.to_be_bytes());
        self.set(PRODUCER_EPOCH, producer.epoch.0.to_be_bytes());
        self.set(BASE_SEQUENCE, producer.base_sequence.to_be_bytes());
    }

    pub(crate) fn set_last_offset_delta(&mut self, delta: i32) {
        self.set(LAST_OFFSET_DELTA, delta.to_be_bytes());
    }

    pub(crate) fn set_record_count(&mut self, count: i32) {
        self.set(RECORD_COUNT, count.to_be_bytes());
    }

    fn flag(&self, bit: u8) -> bool {
        self.0[FLAGS] & bit != 0
    }

    fn int(&self, at: usize) -> i32 {
        i32::from_be_bytes(self.field(at))
    }

    fn long(&self, at: usize) -> i64 {
        i64::from_be_bytes(self.field(at))
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a field lies within the header")
    }

    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("offsets", &(self.base_offset()..self.end_offset()))
            .field("leader_epoch", &self.leader_epoch())
            .field("size", &self.size())
            .field("producer", &self.producer())
            .finish_non_exhaustive()
    }
}
