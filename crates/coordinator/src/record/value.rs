//! The values of the records that have only version 0, as those of consumer and share groups do. `None` is a tombstone.

use super::reader::{Read, Reader};

const VERSION: i16 = 0;

pub(crate) fn encode<T>(value: &Option<T>, put: fn(&mut Vec<u8>, &T)) -> Option<Vec<u8>> {
    let value = value.as_ref()?;
    let mut out = VERSION.to_be_bytes().to_vec();
    put(&mut out, value);
    Some(out)
}

pub(crate) fn decode<T>(value: Option<&[u8]>, read: fn(&mut Reader) -> Read<T>) -> Read<Option<T>> {
    value.map(|value| read(&mut Reader::versioned(value, VERSION)?.1)).transpose()
}
