//! Files that are read and written whole.

use std::path::Path;

use raftsman_host::fs::{self, File, if_present};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, Result};

/// Replaces a file durably. A crash leaves the old contents or the new.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    Ok(fs::replace(path, contents)?)
}

/// Writes a file in place and without a sync. A crash may leave it empty or garbled.
pub(crate) fn overwrite(path: &Path, contents: &[u8]) -> Result<()> {
    File::create(path).opening(path)?.write_all_at(contents, 0).writing(path)
}

/// Syncs a file or a directory, unless it is gone.
pub(crate) fn sync_path(path: &Path) -> Result<()> {
    Ok(fs::sync_if_present(path)?)
}

/// Removes a file, unless it is gone already.
pub(crate) fn remove(path: &Path) -> Result<()> {
    fs::remove_if_present(path).writing(path)
}

/// Reads a whole file, or returns `None` if there is none.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).reading(path)
}

/// Changes with the shape of anything that [`encode`] is given.
const FORMAT: u8 = 1;

/// The format's version, the value in MessagePack, and a CRC-32C of both.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![FORMAT];
    rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (guarded, crc) = bytes.split_last_chunk()?;
    let value = guarded.strip_prefix(&[FORMAT]).filter(|_| crc32c::crc32c(guarded).to_be_bytes() == *crc)?;
    rmp_serde::from_slice(value).ok()
}
