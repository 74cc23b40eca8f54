//! The zigzag varints, and the byte strings prefixed by them, that records are made of.

/// The longest varint: 64 bits, at seven to a byte.
pub(crate) const MAX_BYTES: usize = 10;

#[inline(always)]
pub(crate) fn take(input: &mut &[u8]) -> Option<i64> {
    let bits = match **input {
        [only, ref rest @ ..] if only < 0x80 => {
            *input = rest;
            u64::from(only)
        }
        [low, high, ref rest @ ..] if high < 0x80 => {
            *input = rest;
            u64::from(low & 0x7f) | u64::from(high) << 7
        }
        _ => {
            let (bits, rest) = split_long(input)?;
            *input = rest;
            bits
        }
    };
    Some((bits >> 1) as i64 ^ -((bits & 1) as i64))
}

fn split_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut bits = 0;
    for (index, &byte) in input.iter().take(MAX_BYTES).enumerate() {
        bits |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((bits, &input[index + 1..]));
        }
    }
    None
}

/// Takes a 32-bit varint. Java's reader gives up on one that is padded past five bytes, so this one does too.
#[inline(always)]
pub(crate) fn take_int(input: &mut &[u8]) -> Option<i32> {
    let before = input.len();
    let value = take(input)?;
    i32::try_from(value).ok().filter(|_| before - input.len() <= 5)
}

/// Takes a length and that many bytes. The outer `None` is an error, and the inner is null.
#[inline(always)]
pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_int(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

pub(crate) fn put(output: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        output.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    output.push(bits as u8);
}

pub(crate) fn put_bytes(output: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(output, bytes.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(bytes.unwrap_or_default());
}

/// How many bytes [`put`] writes.
pub(crate) fn size(value: i64) -> usize {
    let zigzag = ((value << 1) ^ (value >> 63)) as u64;
    (zigzag | 1).ilog2() as usize / 7 + 1
}

/// How many bytes [`put_bytes`] writes.
pub(crate) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(size(-1), |bytes| size(bytes.len() as i64) + bytes.len())
}
