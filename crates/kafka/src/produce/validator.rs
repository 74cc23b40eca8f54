//! Validating one connection's batches, without holding up the other connections of its thread.
//!
//! An ordinary batch is validated on the spot, since a trip to another thread would cost more than it does. One that
//! proves costly is given up, and goes to the broker's [`raftsman_broker::Decompression`] while its connection waits.

use std::time::Duration;

use bytes::Bytes;
use raftsman_broker::AttemptError;
use raftsman_host::time;
use raftsman_ids::Timestamp;
use raftsman_records::{Allowance, Codec, ValidatedBatch, ValidationError, ValidationRules, validate, validate_within};

use crate::caller::Caller;

/// The most that a batch may decompress to on the spot: a full batch of librdkafka's, and about a millisecond's work.
const MAX_ON_THE_SPOT: usize = 1 << 20;
/// What any batch may decompress to on the spot, and all that one may which must also be compressed again.
const MIN_ON_THE_SPOT: usize = 64 << 10;
/// Between those two, a batch is allowed this many times its size. So a client pays in bytes for the thread's time.
const MAX_EXPANSION: usize = 64;
/// The largest gzip batch that is tried on the spot. Empty deflate blocks take time and yield no bytes to count.
const MAX_GZIP_BYTES: usize = 32 << 10;
/// A connection lets the others run once it has spent this long in codecs.
const TURN: Duration = Duration::from_micros(500);

type Validation = Result<ValidatedBatch, ValidationError>;

#[derive(Default)]
pub(crate) struct Validator {
    /// How many times its size the last compressed batch decompressed to. A producer's batches are alike, so this
    /// saves the attempts that would be given up.
    expansion: usize,
    spent: Duration,
    has_queued: bool,
}

impl Validator {
    /// Validates a batch that was compressed with `codec`. Also returns whether other tasks ran meanwhile.
    pub(super) async fn validate(
        &mut self,
        caller: &Caller,
        (bytes, codec): (Bytes, Codec),
        rules: &ValidationRules,
        now: Timestamp,
    ) -> (Validation, bool) {
        let (size, is_recoded) = (bytes.len(), rules.codec.is_some_and(|demanded| demanded != codec));
        if codec == Codec::None && !is_recoded {
            return (validate(bytes, rules, now), false);
        }
        let expected = if codec == Codec::None { size } else { size.saturating_mul(self.expansion) };
        let allowance = allowance_on_the_spot(size, codec, is_recoded).filter(|allowance| expected <= allowance.0);
        let attempt = allowance.map(|allowance| {
            let began = time::now();
            let validation = validate_within(bytes.clone(), rules, now, allowance);
            self.spent += time::since(began);
            validation
        });
        let (validation, has_waited) = match attempt
            .filter(|validation| !validation.as_ref().is_err_and(AttemptError::is_over_allowance))
        {
            Some(validation) if self.spent < TURN => (validation, false),
            Some(validation) => {
                tokio::task::yield_now().await;
                (validation, true)
            }
            None => {
                self.has_queued = true;
                let (rules, stopwatch) = (rules.clone(), caller.quotas.stopwatch.clone());
                let job = move |allowance| stopwatch.time(|| validate_within(bytes.clone(), &rules, now, allowance));
                // Boxed, or every connection would keep room for it.
                (Box::pin(caller.broker.decompression().run(expected, job)).await, true)
            }
        };
        if has_waited {
            self.spent = Duration::ZERO;
        }
        if let Ok(batch) = &validation {
            self.expansion = batch.decompressed().div_ceil(size);
        }
        (validation, has_waited)
    }

    /// Whether a batch has gone to another thread since the last call.
    pub(crate) fn take_has_queued(&mut self) -> bool {
        std::mem::take(&mut self.has_queued)
    }
}

/// What a batch of `size` bytes may decompress to on the thread that serves sockets, if it may be tried there at all.
fn allowance_on_the_spot(size: usize, codec: Codec, is_recoded: bool) -> Option<Allowance> {
    match codec {
        Codec::Gzip if size > MAX_GZIP_BYTES => None,
        _ if is_recoded => Some(Allowance(MIN_ON_THE_SPOT)),
        _ => Some(Allowance(size.saturating_mul(MAX_EXPANSION).clamp(MIN_ON_THE_SPOT, MAX_ON_THE_SPOT))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_batches_stay_on_the_thread_and_costly_ones_do_not() {
        for (size, codec, is_recoded, decompressed, stays) in [
            (100, Codec::Zstd, false, 16 << 10, true),
            (16 << 10, Codec::Gzip, false, 200 << 10, true),
            (100 << 10, Codec::Lz4, false, 1_000_000, true),
            (1_000_000, Codec::Snappy, false, 1_000_000, true),
            (16 << 10, Codec::None, true, 16 << 10, true),
            (1000, Codec::Zstd, false, 1 << 20, false),
            (1 << 20, Codec::Snappy, false, 20 << 20, false),
            (1 << 20, Codec::Gzip, false, 100, false),
            (1 << 20, Codec::None, true, 1 << 20, false),
        ] {
            let allowance = allowance_on_the_spot(size, codec, is_recoded);
            assert_eq!(allowance >= Some(Allowance(decompressed)), stays, "{size} bytes of {codec}");
        }
    }
}
