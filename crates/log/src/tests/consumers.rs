//! What consumers are given of a compacted log.

use super::transactions::compacting;
use super::*;

/// A compacted log with empty batches: each producer's last batch stays when it is emptied, and so does each segment's.
fn compacted(random: &mut fastrand::Rng) -> Bench {
    let mut bench = Bench::new(LogConfig { segment_bytes: random.u32(100..1500), ..compacting() });
    for id in 0..40 {
        let word = |_| match random.u8(..8) {
            0 => format!("once{}=1", random.u32(..)),
            _ => "hot=1".to_owned(),
        };
        let words = (0..1 + id % 3).map(word).collect::<Vec<_>>().join(" ");
        bench.write_as(producer(id, 0, 0).filter(|_| random.bool()), 0, &words).unwrap();
    }
    bench.write(0, "hot");
    bench.log.roll(bench.now).unwrap();
    for _ in 0..random.u8(1..=2) {
        bench.compact(Offset(0), bench.log.end_offset(), 1 << 20).unwrap();
        bench.now.0 += 10;
    }
    bench
}

fn bytes_of(slice: Option<Slice>) -> Vec<u8> {
    let mut bytes = Vec::new();
    slice.inspect(|slice| slice.read_into(&mut bytes).unwrap());
    bytes
}

#[test]
fn a_fetch_has_the_next_records_and_an_empty_batch_only_if_none_follow() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let leader = compacted(&mut random);
        // A follower has what it has just copied in its tail.
        let mut follower = Bench::new(LogConfig::default());
        while follower.log.end_offset() < leader.log.end_offset() {
            follower.copy(&leader, 1000);
        }
        let (all, end) = (leader.rows(), leader.log.end_offset());
        for (bench, from) in (0..end.0).flat_map(|from| [(&leader, Offset(from)), (&follower, Offset(from))]) {
            let (max_bytes, takes_empty) = (random.usize(1..1500), random.bool());
            let bytes = bytes_of(bench.consume(from, end, max_bytes, takes_empty));
            let batches: Vec<_> = Batches::new(&bytes).map(|batch| *batch.unwrap().header()).collect();
            let (mut given, following) = (rows(&bytes), &all[all.partition_point(|row| row.offset < from)..]);
            given.retain(|row| row.offset >= from);
            assert!(following.starts_with(&given) && (bytes.len() <= max_bytes || batches.len() == 1), "seed {seed}");
            if following.is_empty() {
                let ends: Vec<_> = batches.iter().map(|batch| batch.end_offset()).collect();
                assert_eq!(ends, Vec::from_iter(takes_empty.then_some(end)), "seed {seed} from {from}");
            } else {
                assert!(!given.is_empty(), "seed {seed} from {from}");
                assert!(batches.iter().all(|batch| batch.record_count() > 0), "seed {seed} from {from}");
            }
        }
    }
}

#[test]
fn empty_batches_do_not_cut_a_fetch_short() {
    let mut bench = Bench::new(LogConfig { segment_bytes: 1 << 20, ..compacting() });
    for id in 0..9 {
        bench.write_as(producer(id, 0, 0), 0, &format!("{}=1", if id % 3 == 2 { id } else { 8 })).unwrap();
    }
    bench.log.roll(bench.now).unwrap();
    bench.compact(Offset(0), Offset(9), 1 << 20).unwrap();
    let given = rows(&bytes_of(bench.consume(Offset(0), Offset(9), 1 << 20, true)));
    assert_eq!(given.iter().map(|row| row.offset.0).collect::<Vec<_>>(), [2, 5, 8]);
    assert_eq!(Batches::new(&bench.bytes()).count(), 9);
}
