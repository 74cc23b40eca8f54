//! Encoding batches.

use bytes::Bytes;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};

use crate::{Codec, Header, Producer, Record, varint};

/// Builds a batch: a new one, or what compaction leaves of an old one.
pub struct BatchBuilder {
    header: Header,
    records: Vec<u8>,
}

impl BatchBuilder {
    /// A batch as a producer sends it, with offsets from zero.
    pub fn new(codec: Codec) -> Self {
        let mut header = Header::blank();
        header.set_codec(codec);
        Self::rewriting(&header, None)
    }

    /// A batch with the offsets, epoch, producer and codec of `original`, and only the records given to
    /// [`keep`](Self::keep). The delete horizon replaces any that it had.
    pub fn rewriting(original: &Header, delete_horizon: Option<Timestamp>) -> Self {
        let mut header = *original;
        header.set_record_count(0);
        header.set_delete_horizon(delete_horizon);
        Self { header, records: Vec::new() }
    }

    /// A batch that takes one offset and has no record, as compaction leaves one.
    pub fn placeholder(offset: Offset) -> Bytes {
        Self::rewriting(&Header::blank().placed(offset, LeaderEpoch(-1)), None).finish()
    }

    #[must_use]
    pub fn producer(mut self, producer: Producer) -> Self {
        self.header.set_producer(producer);
        self
    }

    #[must_use]
    pub fn codec(mut self, codec: Codec) -> Self {
        self.header.set_codec(codec);
        self
    }

    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.set_transactional();
        self
    }

    pub(crate) fn control(mut self) -> Self {
        self.header.set_control();
        self
    }

    /// Adds a record at the next offset.
    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        let offset_delta = self.header.record_count();
        self.header.set_last_offset_delta(offset_delta);
        self.encode(offset_delta.into(), timestamp, [key, value], headers.iter().copied());
    }

    /// Adds a record of the original batch, at the offset that it had.
    pub fn keep(&mut self, record: &Record<'_>) {
        let offset_delta = record.offset - self.header.base_offset();
        self.encode(offset_delta, record.timestamp, [record.key, record.value], record.headers.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        Header::SIZE + self.records.len()
    }

    pub fn finish(mut self) -> Bytes {
        if self.is_empty() {
            self.header.set_codec(Codec::None);
        }
        let mut bytes = vec![0; Header::SIZE];
        self.header.codec().compress(&self.records[..], &mut bytes).expect("memory is read and written without fail");
        self.header.seal(&bytes[Header::SIZE..]);
        bytes[..Header::SIZE].copy_from_slice(self.header.as_bytes());
        bytes.into()
    }

    fn encode<'a>(
        &mut self,
        offset_delta: i64,
        timestamp: Timestamp,
        [key, value]: [Option<&[u8]>; 2],
        headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        if self.is_empty() && self.header.delete_horizon().is_none() {
            self.header.set_base_timestamp(timestamp);
        }
        if self.is_empty() || timestamp > self.header.max_timestamp() {
            self.header.set_max_timestamp(timestamp);
        }
        self.header.set_record_count(self.header.record_count() + 1);

        // The record's length comes first, so its fields are measured before they are written.
        let timestamp_delta = timestamp.0.wrapping_sub(self.header.base_timestamp().0);
        let header_count = headers.len() as i64;
        let header_bytes =
            headers.clone().map(|(name, value)| varint::bytes_size(Some(name)) + varint::bytes_size(value));
        let length = 1
            + [timestamp_delta, offset_delta, header_count].map(varint::size).iter().sum::<usize>()
            + [key, value].map(varint::bytes_size).into_iter().chain(header_bytes).sum::<usize>();

        let records = &mut self.records;
        varint::put(records, length as i64);
        let start = records.len();
        records.push(0); // Attributes, of which none is defined.
        varint::put(records, timestamp_delta);
        varint::put(records, offset_delta);
        varint::put_bytes(records, key);
        varint::put_bytes(records, value);
        varint::put(records, header_count);
        for (name, value) in headers {
            varint::put_bytes(records, Some(name));
            varint::put_bytes(records, value);
        }
        assert_eq!(records.len() - start, length, "a record's length");
    }
}
