//! Logs are written as `offset:key=value`, with no value for a tombstone.

use bytes::Bytes;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
use raftsman_records::{BatchBuilder, Codec, Header};

use super::merge::{Compaction, Merge, Outcome, Side};
use crate::source::Fetched;

fn batches(log: &str, epoch: i32) -> Vec<(i64, Bytes)> {
    let batch = |record: &str| {
        let (offset, (key, value)) =
            record.split_once(':').map(|(at, rest)| (at.parse().unwrap(), rest.split_once('=').unwrap())).unwrap();
        let mut builder = BatchBuilder::new(Codec::Lz4);
        builder.push(Timestamp(offset), Some(key.as_bytes()), Some(value.as_bytes()).filter(|value| !value.is_empty()));
        let mut bytes = builder.finish().to_vec();
        let header = Header::parse(&bytes).unwrap().placed(Offset(offset), LeaderEpoch(epoch));
        bytes[..Header::SIZE].copy_from_slice(header.as_bytes());
        (offset, bytes.into())
    };
    log.split_whitespace().map(batch).collect()
}

/// Compares up to the end of the log here, reading one batch at a time. Compaction has removed tombstones below 5.
fn run(here: &str, source: &str, compaction: Option<(u64, u64)>) -> Outcome {
    let logs = [batches(here, 7), batches(source, 3)];
    let end_of = |side: Side| Offset(logs[side as usize].last().map_or(0, |(offset, _)| offset + 1));
    let compaction = compaction.map(|(pass, passes)| Compaction { pass, passes, copy_end: Offset(100) });
    let mut merge = Merge::new(Offset(0)..end_of(Side::Here), compaction);
    while let Some((side, from)) = merge.wanted() {
        let records = logs[side as usize].iter().find(|(offset, _)| *offset >= from.0).map(|(_, bytes)| bytes.clone());
        let chunk =
            Fetched { records: records.unwrap_or_default(), last_stable_offset: end_of(side), ..Fetched::default() };
        merge = merge.take(side, chunk, Offset(5));
    }
    merge.finish()
}

fn first_difference(here: &str, source: &str, compaction: Option<(u64, u64)>) -> Option<i64> {
    let Outcome::Compared(comparison) = run(here, source, compaction) else { panic!("too many keys") };
    comparison.difference.map(|difference| difference.offset.0)
}

#[test]
fn without_compaction_any_record_that_differs_or_is_on_one_side_is_the_difference() {
    for (here, source, expected) in [
        ("0:a=1 1:b=2", "0:a=1 1:b=2 2:c=3", None),
        ("0:a=1 1:b=2 2:c=3", "0:a=1 1:b=9 2:c=9", Some(1)),
        ("0:a=1 2:a=3", "0:a=1 1:a=2 2:a=3", Some(1)),
        ("0:a=1 1:b=2", "0:a=1", Some(1)),
        ("0:a=1", "", Some(0)),
    ] {
        assert_eq!(first_difference(here, source, None), expected, "{here} | {source}");
    }
    let Outcome::Compared(same) = run("0:a=1 1:b=2", "0:a=1 1:b=2", None) else { panic!() };
    assert_eq!(same.records, 2);
}

#[test]
fn with_compaction_a_record_on_one_side_needs_a_later_one_of_its_key() {
    for (here, source, expected) in [
        ("0:a=1 1:a=2 2:b=1", "1:a=2 2:b=1", None),
        ("1:a=2 2:b=1", "0:a=1 1:a=2 2:b=1", None),
        // The later record has yet to be copied.
        ("0:a=1 1:b=1", "1:b=1 2:c=1 3:a=2", None),
        // One side has dropped a tombstone that both had.
        ("0:a=1 1:a= 2:b=1", "2:b=1", None),
        ("2:b=1", "0:a=1 1:a= 2:b=1", None),
        // The source dropped the tombstone before it was copied.
        ("0:a=1 2:b=1", "2:b=1 3:c=1", Some(0)),
        ("0:a=1 2:b=1", "1:a= 2:b=1", Some(0)),
        ("0:a=1 7:b=1", "0:a=1 6:a= 7:b=1", Some(6)),
        ("1:b=1", "0:a=1 1:b=1", Some(0)),
    ] {
        assert_eq!(first_difference(here, source, Some((0, 1))), expected, "{here} | {source}");
    }
}

#[test]
fn more_keys_than_fit_are_shared_among_passes() {
    let (here, source) = ("0:a=1 1:b=1 2:c=1 3:d=1 4:e=1 5:f=1 6:z=1", "6:z=1 7:a=2 8:b=2 9:c=2 10:e=2 11:f=2");
    assert_eq!(run(here, source, Some((0, 1))), Outcome::TooManyKeys);
    let found = Vec::from_iter((0..16).filter_map(|pass| first_difference(here, source, Some((pass, 16)))));
    assert_eq!(found, [3]);
}
