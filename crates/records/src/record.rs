//! Reading the records of a batch.

use std::io::{self, Read};

use raftsman_ids::{Offset, Timestamp};

use crate::codec::Decoder;
use crate::{Allowance, Codec, Header, Malformed, TimestampType, varint};

/// One record, borrowed from its batch or from the decompressor.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// The value, which a tombstone lacks.
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
}

/// A record's headers as (name, value), in order. A name may repeat.
#[derive(Clone, Debug)]
pub struct RecordHeaders<'a> {
    remaining: usize,
    bytes: &'a [u8],
}

/// Reads a batch's records in order, holding one decompressed record at a time.
pub struct Records<'a> {
    header: Header,
    read: i32,
    source: Source<'a>,
}

enum Source<'a> {
    Plain(&'a [u8]),
    Compressed(Inflater<'a>),
    Failed(Malformed),
}

impl<'a> Records<'a> {
    pub(crate) fn new(
        header: Header,
        body: &'a [u8],
        allowance: Allowance,
        open: fn(Codec, &'a [u8], Allowance) -> io::Result<Decoder<'a>>,
    ) -> Self {
        let source = match header.codec() {
            Codec::None => Source::Plain(body),
            // A batch that compaction emptied may keep its codec and have no stream.
            _ if body.is_empty() => Source::Plain(body),
            codec => match open(codec, body, allowance) {
                Ok(decoder) => {
                    Source::Compressed(Inflater { decoder, allowance, window: Vec::new(), start: 0, total: 0 })
                }
                Err(error) => Source::Failed(undecodable(&error, allowance)),
            },
        };
        Self { header, read: 0, source }
    }

    /// How many bytes have been decompressed so far.
    pub(crate) fn decompressed(&self) -> usize {
        if let Source::Compressed(inflater) = &self.source { inflater.total } else { 0 }
    }

    /// Reads the next record. This is not `Iterator::next`, since a record borrows from the reader.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Malformed> {
        let (index, count) = (self.read, self.header.record_count());
        let frame = match &mut self.source {
            Source::Plain([]) => None,
            Source::Plain(rest) => Some(varint::take_bytes(rest).flatten().ok_or(Malformed::Record(index))?),
            Source::Compressed(inflater) => inflater.next_frame(index)?,
            Source::Failed(error) => return Err(error.clone()),
        };
        match frame {
            None if index == count => Ok(None),
            Some(frame) if index < count => {
                self.read += 1;
                Record::parse(frame, &self.header).map(Some).ok_or(Malformed::Record(index))
            }
            _ => Err(Malformed::Count(count)),
        }
    }
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn parse(frame: &'a [u8], batch: &Header) -> Option<Self> {
        let (_attributes, mut rest) = frame.split_first()?;
        let timestamp_delta = varint::take(&mut rest)?;
        let offset = batch.base_offset().0.checked_add(varint::take_int(&mut rest)?.into())?;
        let key = varint::take_bytes(&mut rest)?;
        let value = varint::take_bytes(&mut rest)?;
        let headers = RecordHeaders { remaining: usize::try_from(varint::take_int(&mut rest)?).ok()?, bytes: rest };
        for _ in 0..headers.remaining {
            take_header(&mut rest)?;
        }
        let timestamp = match batch.timestamp_type() {
            TimestampType::CreateTime => Timestamp(batch.base_timestamp().0.wrapping_add(timestamp_delta)),
            TimestampType::LogAppendTime => batch.max_timestamp(),
        };
        rest.is_empty().then_some(Self { offset: Offset(offset), timestamp, key, value, headers })
    }
}

type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

#[inline(always)]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<RecordHeader<'a>> {
    Some((varint::take_bytes(input)??, varint::take_bytes(input)?))
}

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = RecordHeader<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        take_header(&mut self.bytes)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for RecordHeaders<'_> {}

/// A window on a decompressed stream. It grows with the bytes that arrive, never with a length that they claim.
struct Inflater<'a> {
    decoder: Decoder<'a>,
    allowance: Allowance,
    window: Vec<u8>,
    start: usize,
    total: usize,
}

impl Inflater<'_> {
    /// How much is decompressed at a time: enough to make calls into the decoder rare, and little enough to stay in the
    /// CPU's cache.
    const READ_AHEAD: usize = 32 << 10;
    /// A window that fills this much moves to an allocation of [`Self::MAPPED_BYTES`].
    const HEAP_BYTES: usize = 2 << 20;
    /// More than glibc ever takes from a heap, so the pages go back to the system with the window. Sizes in between
    /// would stay in the heap of each thread that had read such a record. Pages that are not written cost nothing.
    const MAPPED_BYTES: usize = 33 << 20;

    fn next_frame(&mut self, index: i32) -> Result<Option<&[u8]>, Malformed> {
        let mut prefix = self.fill(varint::MAX_BYTES)?;
        let available = prefix.len();
        if available == 0 {
            return Ok(None);
        }
        let length = varint::take_int(&mut prefix).and_then(|length| usize::try_from(length).ok());
        let length = length.ok_or(Malformed::Record(index))?;
        self.start += available - prefix.len();
        if self.fill(length)?.len() < length {
            return Err(Malformed::Record(index));
        }
        self.start += length;
        Ok(Some(&self.window[self.start - length..self.start]))
    }

    /// The unread bytes: at least `wanted`, unless the stream ends first.
    fn fill(&mut self, wanted: usize) -> Result<&[u8], Malformed> {
        if self.window.len() - self.start < wanted {
            if wanted > self.allowance.0 {
                return Err(self.allowance.exceeded());
            }
            self.window.drain(..self.start);
            self.start = 0;
            self.window.reserve(Self::READ_AHEAD);
            self.read_up_to(wanted.min(Self::HEAP_BYTES))?;
            if (Self::HEAP_BYTES..wanted).contains(&self.window.len()) {
                self.window.reserve(Self::MAPPED_BYTES.saturating_sub(self.window.len()));
                self.read_up_to(wanted)?;
            }
        }
        Ok(&self.window[self.start..])
    }

    fn read_up_to(&mut self, length: usize) -> Result<(), Malformed> {
        let mut more =
            self.decoder.by_ref().take(length.saturating_sub(self.window.len()).max(Self::READ_AHEAD) as u64);
        self.total += more.read_to_end(&mut self.window).map_err(|error| undecodable(&error, self.allowance))?;
        if self.total > self.allowance.0 { Err(self.allowance.exceeded()) } else { Ok(()) }
    }
}

fn undecodable(error: &io::Error, allowance: Allowance) -> Malformed {
    match error.kind() {
        io::ErrorKind::FileTooLarge => allowance.exceeded(),
        _ => Malformed::Compression(error.to_string()),
    }
}
