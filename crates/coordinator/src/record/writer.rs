//! Writes Kafka's primitive types. All but [`put_string`] are for flexible versions.

use bytes::BufMut;

/// The end of a struct that has no tagged fields.
pub(crate) const NO_TAGS: u8 = 0;

pub(crate) fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len().try_into().expect("a string is measured when it arrives")));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub(crate) fn put_compact_string(out: &mut Vec<u8>, text: Option<&str>) {
    put_varint(out, text.map_or(0, |text| text.len() + 1));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub(crate) fn put_compact_length(out: &mut Vec<u8>, length: usize) {
    put_varint(out, length + 1);
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    out.put_u8(number as u8);
}
