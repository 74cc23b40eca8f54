//! Choices that the seed makes.

use std::ops::RangeInclusive;
use std::time::Duration;

use raftsman_host::simulated::with_chance;

/// Is true in `percent` of a hundred cases.
pub(crate) fn percent(percent: u8) -> bool {
    with_chance(|chance| chance.u8(..100)) < percent
}

pub(crate) fn number(range: RangeInclusive<usize>) -> usize {
    with_chance(|chance| chance.usize(range))
}

pub(crate) fn millis(range: RangeInclusive<usize>) -> Duration {
    Duration::from_millis(number(range) as u64)
}

pub(crate) fn pick<T: Clone>(among: &[T]) -> T {
    among[number(0..=among.len() - 1)].clone()
}

pub(crate) fn shuffled<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    with_chance(|chance| chance.shuffle(&mut items));
    items
}

pub(crate) async fn pause(range: RangeInclusive<usize>) {
    tokio::time::sleep(millis(range)).await;
}
