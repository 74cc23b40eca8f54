//! Files that are read and written whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, LogError, Result, if_present};

/// Replaces a file durably. A crash leaves the old contents or the new. It blocks.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, contents).map_err(|error| match error {
        LogError::Open { cause, .. } | LogError::Write { cause, .. } => cause,
        other => io::Error::other(other),
    })
}

pub(crate) const TEMPORARY: &str = "tmp";

pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let temporary = path.with_added_extension(TEMPORARY);
    let mut file = File::create(&temporary).opening(&temporary)?;
    file.write_all(contents).and_then(|()| file.sync_data()).writing(&temporary)?;
    fs::rename(&temporary, path).writing(path)?;
    sync_path(parent(path))
}

pub(crate) fn overwrite(path: &Path, contents: &[u8]) -> Result<()> {
    File::create(path).opening(path)?.write_all(contents).writing(path)
}

/// Syncs a file or a directory, unless it is gone.
pub(crate) fn sync_path(path: &Path) -> Result<()> {
    if_present(File::open(path)).opening(path)?.map_or(Ok(()), |file| file.sync_all().writing(path))
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path)).map(drop).writing(path)
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).reading(path)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
