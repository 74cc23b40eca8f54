//! Each check, on its seeds and on seeded mutations of them.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::{batches, checkpoints, recovery, requests};

#[test]
fn requests_take_memory_in_proportion() {
    survives(requests::check, &requests::seeds(), 20_000);
}

#[test]
fn validated_batches_keep_their_records() {
    survives(batches::check, &batches::seeds(), 3_000);
}

#[test]
fn damaged_logs_recover() {
    survives(recovery::check, &recovery::seeds(), 500);
}

#[test]
fn checkpoints_keep_their_good_lines() {
    survives(checkpoints::check, &checkpoints::seeds(), 3_000);
}

/// Checks each seed, and then `mutants` changed copies of them.
fn survives(check: fn(&[u8]), seeds: &[Vec<u8>], mutants: usize) {
    let mut random = Rng::with_seed(1);
    let mutants = seeds.iter().cycle().take(mutants).map(|seed| mutate(seed.clone(), &mut random));
    for input in seeds.iter().cloned().chain(mutants) {
        assert!(catch_unwind(|| check(&input)).is_ok(), "the input was b\"{}\"", input.escape_ascii());
    }
}

fn mutate(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    /// The greatest and the most negative of lengths, as integers and as varints.
    const EXTREMES: [&[u8]; 4] = [b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\x80\0\0\0", b"\xff\xff\xff\xff\x07"];
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..=bytes.len());
        let new = match random.u8(..4) {
            0 => vec![random.u8(..)],
            1 => vec![random.u8(..4)],
            2 => EXTREMES[random.usize(..EXTREMES.len())].to_vec(),
            _ => bytes.iter().skip(random.usize(..=bytes.len())).take(random.usize(..16)).copied().collect(),
        };
        // Most changes leave the later fields where they were.
        let replaced = if random.u8(..4) == 0 { random.usize(..8) } else { new.len() };
        bytes.splice(at..bytes.len().min(at + replaced), new);
    }
    bytes
}
