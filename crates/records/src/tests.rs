//! Tests of building, reading and validating batches.

use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
use raftsman_ids::{Offset, ProducerEpoch, ProducerId, Timestamp};

use super::*;

const NOW: Timestamp = Timestamp(1_000_000);

/// A batch that kafka-python wrote: one record at time 5, with key `k`, value `v`, and the headers `h=1` and `h`
/// (null).
const FOREIGN: &str = "0000000000000000000000410000000002c19a85fd00000000000000000000000000050000000000\
    000005ffffffffffffffffffffffffffff000000011e000000026b02760402680231026801";

type Row = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

/// Three records, of which the second has the latest time and the third no key.
fn sample(codec: Codec) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    builder.push_with_headers(NOW, Some(b"a"), Some(b"1"), &[(b"h", Some(b"1")), (b"h", None)]);
    builder.push(Timestamp(NOW.0 + 50), Some(b"b"), None);
    builder.push(Timestamp(NOW.0 - 50), None, Some(&[7; 100_000]));
    builder.finish()
}

/// The sample, changed and then given a true length and checksum.
fn forged(change: impl FnOnce(&mut [u8; Header::SIZE], &mut Vec<u8>)) -> Bytes {
    let bytes = sample(Codec::None);
    let (mut header, mut body) = (*bytes.first_chunk().unwrap(), bytes[Header::SIZE..].to_vec());
    change(&mut header, &mut body);
    let Ok(mut header) = Header::parse(&header) else { return [&header[..], &body].concat().into() };
    header.seal(&body);
    [header.as_bytes(), &body[..]].concat().into()
}

fn rows(bytes: &[u8]) -> Vec<Row> {
    let batch = Batch::parse(bytes).unwrap();
    batch.check_crc().unwrap();
    let (mut records, mut rows) = (batch.records(), Vec::new());
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    while let Some(record) = records.next_record().unwrap() {
        let headers = record.headers.map(|(name, value)| (name.to_vec(), own(value))).collect();
        rows.push((record.offset.0, record.timestamp.0, own(record.key), own(record.value), headers));
    }
    rows
}

fn stored(bytes: Bytes, rules: &ValidationRules) -> Vec<u8> {
    let admitted = validate(bytes, rules, NOW).unwrap();
    [admitted.header().as_bytes(), admitted.body()].concat()
}

#[test]
fn a_batch_is_built_and_read_as_another_client_does() {
    let foreign: Vec<u8> =
        (0..FOREIGN.len() / 2).map(|at| u8::from_str_radix(&FOREIGN[2 * at..][..2], 16).unwrap()).collect();
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push_with_headers(Timestamp(5), Some(b"k"), Some(b"v"), &[(b"h", Some(b"1")), (b"h", None)]);
    assert_eq!(builder.finish()[16..], foreign[16..], "all that follows the leader epoch");
    let headers = vec![(b"h".to_vec(), Some(b"1".to_vec())), (b"h".to_vec(), None)];
    assert_eq!(rows(&foreign), [(0, 5, Some(b"k".to_vec()), Some(b"v".to_vec()), headers)]);
}

#[test]
fn a_batch_is_stored_as_sent_unless_the_topic_has_another_codec() {
    let expected = rows(&sample(Codec::None));
    for sent in Codec::ALL {
        let bytes = sample(sent);
        let admitted = validate(bytes.clone(), &ValidationRules::default(), NOW).unwrap();
        assert_eq!(admitted.body().as_ptr(), bytes[Header::SIZE..].as_ptr());
        for wanted in Codec::ALL {
            let stored = stored(bytes.clone(), &ValidationRules { codec: Some(wanted), ..ValidationRules::default() });
            assert_eq!(Header::parse(&stored).unwrap().codec(), wanted);
            assert_eq!(rows(&stored), expected, "{sent} to {wanted}");
        }
    }
}

#[test]
fn snappy_is_also_read_without_framing() {
    let raw = forged(|header, body| (header[22], *body) = (2, snap::raw::Encoder::new().compress_vec(body).unwrap()));
    assert_eq!(rows(&raw), rows(&sample(Codec::None)));
}

#[test]
fn lz4_is_admitted_only_as_one_whole_frame_of_independent_blocks() {
    let plain = &sample(Codec::None)[Header::SIZE..];
    let frame = |info: FrameInfo, plain: &[u8]| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let good = frame(FrameInfo::new(), plain);
    let (header, blocks) = good.split_at(7);
    let with_every_option =
        FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(plain.len() as u64));
    let legacy_block = lz4_flex::compress(plain);
    let cases = [
        (good.clone(), true),
        (frame(with_every_option, plain), true),
        (frame(FrameInfo::new().block_mode(BlockMode::Linked), plain), false),
        ([&plain[..12], &plain[12..]].map(|part| frame(FrameInfo::new(), part)).concat(), false),
        (good[..good.len() - 4].to_vec(), false),
        ([&good[..], b"more"].concat(), false),
        ([header, b"\x01\0\0\0\0", blocks].concat(), false),
        ([&good[..good.len() - 4], b"\0\0\0\x80\0\0\0\0"].concat(), false),
        ([b"\x02\x21\x4c\x18", &(legacy_block.len() as u32).to_le_bytes(), &legacy_block[..]].concat(), false),
    ];
    for (case, (compressed, is_admitted)) in cases.into_iter().enumerate() {
        let bytes = forged(|header, body| (header[22], *body) = (Codec::Lz4 as u8, compressed));
        assert_eq!(validate(bytes, &ValidationRules::default(), NOW).is_ok(), is_admitted, "case {case}");
    }
}

#[test]
fn gzip_is_admitted_only_as_one_member_and_read_as_any_number() {
    let gzipped = |parts: &[&[u8]]| {
        forged(|header, body| {
            header[22] = Codec::Gzip as u8;
            body.clear();
            parts.iter().for_each(|part| Codec::Gzip.compress(*part, body).unwrap());
        })
    };
    let plain = &sample(Codec::None)[Header::SIZE..];
    assert!(validate(gzipped(&[plain]), &ValidationRules::default(), NOW).is_ok());
    for cut in [0, 12, plain.len()] {
        let batch = gzipped(&[&plain[..cut], &plain[cut..]]);
        assert_eq!(rows(&batch), rows(&sample(Codec::None)));
        let reason = "the batch cannot be decompressed: it is not exactly one gzip member".to_owned();
        assert_eq!(
            validate(batch, &ValidationRules::default(), NOW).unwrap_err(),
            ValidationError::InvalidRecord { records: Vec::new(), reason }
        );
    }
}

#[test]
fn timestamps_in_the_header_are_put_right() {
    assert_eq!(stored(forged(|header, _| header[35..43].fill(0xff)), &ValidationRules::default()), sample(Codec::None));
    let rules = ValidationRules {
        timestamp_type: TimestampType::LogAppendTime,
        timestamp_after_max: Duration::ZERO,
        ..ValidationRules::default()
    };
    assert!(rows(&stored(sample(Codec::Lz4), &rules)).iter().all(|row| row.1 == NOW.0));
}

#[test]
fn a_bad_batch_is_refused_with_kafkas_code() {
    let (good, any) = (sample(Codec::None), ValidationRules::default);
    let bomb = forged(|header, body| {
        let mut length = Vec::new();
        varint::put(&mut length, MAX_DECOMPRESSED_BYTES as i64 + 1);
        header[22] = Codec::Zstd as u8;
        body.clear();
        Codec::Zstd.compress(length.chain(io::repeat(0).take(1000)), body).unwrap();
    });
    let close = Duration::from_millis(49);
    let cases = [
        (Bytes::new(), any(), "invalid", None),
        (good.slice(..good.len() - 1), any(), "corrupt", None),
        ([&good[..good.len() - 1], &[1]].concat().into(), any(), "corrupt", None),
        (good.repeat(2).into(), any(), "invalid", None),
        (forged(|header, _| header[7] = 1), any(), "invalid", None),
        (forged(|header, _| header[16] = 1), any(), "invalid", None),
        (forged(|header, _| header[22] = 0x05), any(), "corrupt", None),
        (forged(|header, _| header[22] = 0x01), any(), "invalid", None),
        (forged(|header, _| header[22] = 0x08), any(), "timestamp", None),
        (forged(|header, _| header[22] = 0x10), any(), "invalid", None),
        (forged(|header, _| header[22] = 0x20), any(), "invalid", None),
        (forged(|header, _| header[22] = 0x40), any(), "invalid", None),
        (forged(|header, _| header[26] = 9), any(), "invalid", None),
        (forged(|header, _| (header[26], header[60]) = (1, 2)), any(), "invalid", None),
        (forged(|header, _| (header[26], header[60]) = (3, 4)), any(), "invalid", None),
        (forged(|header, _| header[43] = 0), any(), "invalid", None),
        (forged(|_, body| body[3] = 2), any(), "invalid", Some(0)),
        (forged(|_, body| body.truncate(100)), any(), "invalid", Some(2)),
        (bomb, any(), "large", None),
        (good.clone(), ValidationRules { max_batch_bytes: good.len() - 1, ..any() }, "large", None),
        (
            sample(Codec::Gzip),
            ValidationRules { max_batch_bytes: 9000, codec: Some(Codec::None), ..any() },
            "large",
            None,
        ),
        (good.clone(), ValidationRules { compacted: true, ..any() }, "invalid", Some(2)),
        (good.clone(), ValidationRules { timestamp_after_max: close, ..any() }, "timestamp", Some(1)),
        (good.clone(), ValidationRules { timestamp_before_max: close, ..any() }, "timestamp", Some(2)),
    ];
    for (case, (bytes, rules, code, record)) in cases.into_iter().enumerate() {
        let refusal = validate(bytes, &rules, NOW).unwrap_err();
        let found = match refusal {
            ValidationError::CorruptMessage(_) => "corrupt",
            ValidationError::InvalidRecord { .. } => "invalid",
            ValidationError::MessageTooLarge { .. } => "large",
            ValidationError::InvalidTimestamp { .. } => "timestamp",
            ValidationError::OverAllowance => unreachable!("the allowance is full"),
        };
        assert_eq!(
            (found, refusal.records().first().map(|record| record.index)),
            (code, record),
            "case {case}: {refusal}"
        );
    }
}

#[test]
fn whatever_is_admitted_can_be_read() {
    let mut rng = fastrand::Rng::with_seed(1);
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        (0..4).for_each(|_| builder.push_with_headers(NOW, Some(b"key"), Some(b"value"), &[(b"h", None)]));
        let good = builder.finish();
        for _ in 0..500 {
            let mut bytes = good.to_vec();
            (0..rng.u8(1..4)).for_each(|_| bytes[rng.usize(21..good.len())] = rng.u8(..));
            let crc = crc32c::crc32c(&bytes[21..]);
            bytes[17..21].copy_from_slice(&crc.to_be_bytes());
            if let Ok(admitted) = validate(bytes.into(), &ValidationRules::default(), NOW) {
                assert_eq!(rows(&[admitted.header().as_bytes(), admitted.body()].concat()).len(), 4);
            }
        }
    }
}

#[test]
fn a_run_reports_its_torn_tail() {
    let run = sample(Codec::Zstd).repeat(2);
    let errors = |length| Batches::new(&run[..length]).map(Result::err).collect::<Vec<_>>();
    assert_eq!(errors(run.len()), [None, None]);
    assert_eq!(errors(run.len() - 1), [None, Some(Malformed::Torn)]);
    assert_eq!(errors(5), [Some(Malformed::Torn)]);
}

#[test]
fn a_rewritten_batch_keeps_its_offsets_producer_and_timestamps() {
    let producer = Producer { id: ProducerId(4), epoch: ProducerEpoch(2), base_sequence: 9 };
    let mut builder = BatchBuilder::new(Codec::Gzip).producer(producer);
    (0..3).for_each(|index| builder.push(Timestamp(index), Some(b"k"), None));
    let original = builder.finish();
    let batch = Batch::parse(&original).unwrap();

    let (mut rewriter, mut records) = (BatchBuilder::rewriting(batch.header(), Some(NOW)), batch.records());
    records.next_record().unwrap();
    rewriter.keep(&records.next_record().unwrap().unwrap());
    let rewritten = rewriter.finish();
    let header = Header::parse(&rewritten).unwrap();
    assert_eq!(rows(&rewritten), rows(&original)[1..2]);
    assert_eq!(
        (header.end_offset(), header.producer(), header.delete_horizon()),
        (Offset(3), Some(producer), Some(NOW))
    );
}

#[test]
fn an_allowance_bounds_an_attempt_and_passes_no_verdict() {
    let rules = ValidationRules::default();
    for codec in Codec::ALL.into_iter().filter(|codec| *codec != Codec::None) {
        for (count, length) in [(1, 3 << 20), (3 << 10, 1 << 10)] {
            let mut builder = BatchBuilder::new(codec);
            (0..count).for_each(|_| builder.push(NOW, None, Some(&vec![0; length])));
            let (size, bytes) = (builder.size() - Header::SIZE, builder.finish());
            let within = |allowance| validate_within(bytes.clone(), &rules, NOW, Allowance(allowance));
            assert_eq!(within(size - 1).unwrap_err(), ValidationError::OverAllowance, "{codec}");
            assert_eq!(within(size).unwrap().decompressed(), size, "{codec}");
        }
    }
}
