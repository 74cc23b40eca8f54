//! Random numbers. Only [`secure_bytes`] is fit for secrets, and for ids that must never collide.

use std::ops::RangeBounds;

/// Bytes from the system's cryptographic generator.
#[inline]
pub fn secure_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

#[inline]
pub fn u64() -> u64 {
    fastrand::u64(..)
}

#[inline]
pub fn u128() -> u128 {
    fastrand::u128(..)
}

#[inline]
pub fn i32(range: impl RangeBounds<i32>) -> i32 {
    fastrand::i32(range)
}

#[inline]
pub fn i64(range: impl RangeBounds<i64>) -> i64 {
    fastrand::i64(range)
}

/// A number that is at least 0 and less than 1.
#[inline]
pub fn fraction() -> f32 {
    fastrand::f32()
}
