//! The controller's own small files: a CRC-32C, and then a value in MessagePack. Every function blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{decode, encode};

/// `None` if there is no such file. A damaged one gives [`ErrorKind::InvalidData`].
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = path.try_exists()?.then(|| fs::read(path)).transpose()? else { return Ok(None) };
    let intact = bytes.split_first_chunk().filter(|(crc, body)| u32::from_be_bytes(**crc) == crc32c::crc32c(body));
    let damaged = || io::Error::new(ErrorKind::InvalidData, format!("{} fails its checksum", path.display()));
    decode(intact.ok_or_else(damaged)?.1).map(Some)
}

/// As [`read`], for a file that only serves to check others. Damage to it is no reason to stop a node.
pub(crate) fn read_unless_damaged<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match read(path) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            tracing::warn!("{error}, so this start cannot use it to check the node's state");
            Ok(None)
        }
        outcome => outcome,
    }
}

/// Replaces a file durably. A crash leaves the old value or the new.
pub(crate) fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_bytes(path, &with_checksum(&encode(value)))
}

pub(crate) fn replace_bytes(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

pub(crate) fn with_checksum(body: &[u8]) -> Vec<u8> {
    [&crc32c::crc32c(body).to_be_bytes(), body].concat()
}
