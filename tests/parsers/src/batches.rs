//! A producer's batch, through validation and back out as records.
//!
//! An input is a topic's rules, how to pack the batch, and then the batch.

use std::io::Write;
use std::time::Duration;

use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp};
use raftsman_records::{
    Batch, BatchBuilder, Batches, Codec, Header, Malformed, NO_TIMESTAMP, Producer, TimestampType, ValidationRules,
    validate,
};

use crate::input::Input;

/// Checks that any bytes can be iterated and that, if they pass validation, what is stored obeys the rules and holds
/// the records that were sent.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let rules = rules(&mut input);
    let sent = pack(input);
    let read: Vec<_> = Batches::new(&sent).map(|batch| Contents::of(&batch?)).collect();
    let Ok(validated) = validate(sent.into(), &rules, NOW) else { return };
    let [Ok(sent)] = &read[..] else { panic!("validated, though it reads as {read:?}") };

    let bytes = [validated.header().as_bytes(), validated.body()].concat();
    let batch = Batch::parse(&bytes).unwrap();
    batch.check_crc().unwrap();
    let (header, stored) = (batch.header(), Contents::of(&batch).expect("a validated batch can be read"));
    assert_eq!((stored.records, stored.digest), (sent.records, sent.digest));
    assert_eq!((header.base_offset().0, header.end_offset().0), (0, stored.records));
    assert_eq!(header.size(), bytes.len());
    assert_eq!(header.max_timestamp(), stored.times.map_or(NO_TIMESTAMP, |(_, latest)| latest.max(NO_TIMESTAMP)));

    assert!(bytes.len() <= rules.max_batch_bytes);
    assert!(rules.codec.is_none_or(|codec| codec == header.codec()));
    assert!(!(rules.compacted && stored.lacks_a_key));
    match rules.timestamp_type {
        TimestampType::CreateTime => assert_eq!(stored.times, sent.times),
        TimestampType::LogAppendTime => assert_eq!(stored.times, Some((NOW, NOW))),
    }
    if let Some((earliest, latest)) = stored.times {
        assert!(NOW.since(earliest) <= rules.timestamp_before_max && latest.since(NOW) <= rules.timestamp_after_max);
    }
}

const NOW: Timestamp = Timestamp(1_000_000);

fn rules(input: &mut Input<'_>) -> ValidationRules {
    let spans = [Duration::MAX, Duration::from_secs(1), Duration::ZERO];
    ValidationRules {
        codec: Codec::ALL.get(usize::from(input.byte() % 8)).copied(),
        max_batch_bytes: input.pick(&[1 << 20, 200, 100]),
        timestamp_type: input.pick(&[TimestampType::CreateTime, TimestampType::LogAppendTime]),
        timestamp_before_max: input.pick(&spans),
        timestamp_after_max: input.pick(&spans),
        compacted: input.flag(),
    }
}

/// A batch's records in brief, since a few bytes can decompress to millions of them.
#[derive(Debug, Default)]
struct Contents {
    records: i64,
    /// A checksum of every offset, key, value and header.
    digest: u32,
    /// The earliest and the latest timestamp, of the records that have one.
    times: Option<(Timestamp, Timestamp)>,
    lacks_a_key: bool,
}

impl Contents {
    fn of(batch: &Batch<'_>) -> Result<Self, Malformed> {
        let (mut contents, mut records) = (Self::default(), batch.records());
        while let Some(record) = records.next_record()? {
            contents.records += 1;
            contents.lacks_a_key |= record.key.is_none();
            if record.timestamp != NO_TIMESTAMP {
                let (earliest, latest) = contents.times.unwrap_or((record.timestamp, record.timestamp));
                contents.times = Some((earliest.min(record.timestamp), latest.max(record.timestamp)));
            }
            assert_eq!(record.headers.clone().count(), record.headers.len());
            let offset = record.offset.0.to_be_bytes();
            let headers = record.headers.flat_map(|(name, value)| [Some(name), value]);
            for field in [Some(&offset[..]), record.key, record.value].into_iter().chain(headers) {
                contents.digest = crc32c::crc32c_append(contents.digest, field.unwrap_or(b"null"));
            }
        }
        Ok(contents)
    }
}

/// How much of the work of making a batch is done for the fuzzer, which cannot guess a checksum.
#[derive(Clone, Copy)]
enum Packing {
    /// The length and the checksum are put right, so mutations reach the decompressor.
    Sealed,
    /// The body is also compressed, so mutations reach the records behind the decompressor.
    Compressed,
    /// The body is cut in two, and each part is compressed as a stream of its own.
    TwoStreams,
    Untouched,
}

fn pack(mut input: Input<'_>) -> Vec<u8> {
    let packing = input.pick(&[Packing::Sealed, Packing::Compressed, Packing::TwoStreams, Packing::Untouched]);
    let cut = usize::from(input.byte());
    let Ok(header) = Header::parse(input.0) else { return input.0.to_vec() };
    let body = &input.0[Header::SIZE..];
    let body = match packing {
        Packing::Untouched => return input.0.to_vec(),
        Packing::Sealed => body.to_vec(),
        Packing::Compressed => compress(header.codec(), body),
        Packing::TwoStreams => {
            let (first, second) = body.split_at(cut.min(body.len()));
            [first, second].map(|part| compress(header.codec(), part)).concat()
        }
    };
    let mut batch = [&header.as_bytes()[..], &body].concat();
    seal(&mut batch);
    batch
}

// Where a header's fields start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;

fn seal(batch: &mut [u8]) {
    let (length, crc) = ((batch.len() - LEADER_EPOCH) as u32, crc32c::crc32c(&batch[ATTRIBUTES..]));
    batch[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    batch[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
}

fn compress(codec: Codec, plain: &[u8]) -> Vec<u8> {
    match codec {
        Codec::None => plain.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        // Snappy is unframed, as librdkafka sends it. The seeds have the framed form too.
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Zstd => zstd::bulk::compress(plain, 1).unwrap(),
    }
}

/// A good batch in each codec and each packing, for a topic of each codec and for one that keeps the producer's.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for codec in Codec::ALL {
        let (compressed, mut plain) = (sample(codec), sample(Codec::None));
        plain[ATTRIBUTES + 1] = codec as u8;
        let packings = [(Packing::Sealed, &compressed), (Packing::Compressed, &plain), (Packing::TwoStreams, &plain)];
        for (packing, batch) in packings {
            for topic_codec in 0..=Codec::ALL.len() as u8 {
                seeds.push([&[topic_codec, 0, 0, 0, 0, 0, packing as u8, 20], &batch[..]].concat());
            }
        }
    }
    seeds
}

fn sample(codec: Codec) -> Vec<u8> {
    let producer = Producer { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: 0 };
    let mut builder = BatchBuilder::new(codec).producer(producer);
    builder.push_with_headers(NOW, Some(b"key"), Some(b"value"), &[(b"name", Some(b"text")), (b"name", None)]);
    builder.push(Timestamp(NOW.0 + 500), Some(b"key"), None);
    builder.push(NO_TIMESTAMP, Some(b""), Some(&[7; 70]));
    builder.finish().into()
}
