//! The records' values: the time at which each was due, then text that compresses about as well as logs do.

use std::iter;
use std::time::Duration;

use fastrand::Rng;

pub(super) const STAMP_BYTES: usize = size_of::<u64>();
/// The text is longer than a batch is by default, so that no codec finds one record again in another.
const TEXT_BYTES: usize = 4 << 20;
const VOCABULARY: usize = 500;

pub(super) struct Payloads {
    text: Vec<u8>,
    at: usize,
    value: Vec<u8>,
}

impl Payloads {
    pub(super) fn new(size: usize) -> Self {
        let mut random = Rng::with_seed(0);
        let word = |_| (0..random.usize(3..10)).map(|_| random.lowercase()).chain([' ']).collect();
        let words: Vec<String> = (0..VOCABULARY).map(word).collect();
        let text = iter::repeat_with(|| words[random.usize(..VOCABULARY)].bytes()).flatten();
        Self { text: text.take(TEXT_BYTES + size).collect(), at: 0, value: vec![0; size] }
    }

    pub(super) fn next(&mut self, due: Duration) -> &[u8] {
        let (stamp, rest) = self.value.split_at_mut(STAMP_BYTES);
        stamp.copy_from_slice(&(due.as_micros() as u64).to_be_bytes());
        rest.copy_from_slice(&self.text[self.at..][..rest.len()]);
        self.at = (self.at + rest.len()) % TEXT_BYTES;
        &self.value
    }
}

pub(super) fn due(value: Option<&[u8]>) -> Option<Duration> {
    Some(Duration::from_micros(u64::from_be_bytes(*value?.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_its_size_and_its_time_wherever_the_text_wraps() {
        for size in [STAMP_BYTES, TEXT_BYTES - 1] {
            let mut payloads = Payloads::new(size);
            for time in (0..3).map(Duration::from_millis) {
                let value = payloads.next(time);
                assert_eq!((value.len(), due(Some(value))), (size, Some(time)));
            }
        }
    }
}
