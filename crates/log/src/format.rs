//! The versions of a log's small files.
//!
//! A file is one byte with its version, a value in MessagePack, and a CRC-32C of both. Every future version keeps the
//! first byte and the checksum, so that an older release can tell a newer file from a garbled one. The MessagePack is
//! positional, so a change to any type that a file holds needs a new version of that file.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{LogError, Result};

/// One kind of file, at the version that this release writes.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    version: u8,
}

impl Format {
    pub(crate) const RECOVERY_POINT: Self = Self { version: 1 };
    pub(crate) const PRODUCERS: Self = Self { version: 1 };
    pub(crate) const START_OFFSET: Self = Self { version: 1 };
    pub(crate) const REMOVALS: Self = Self { version: 1 };
    /// Version 1 of this file alone has no version byte: see [`EpochEntry`](crate::epochs::EpochEntry).
    pub(crate) const REACHED_EPOCH: Self = Self { version: 1 };

    pub(crate) fn encode(self, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = vec![self.version];
        rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }

    /// Decodes the contents of the file at `path`. Returns `None` if they are garbled, and fails if they are intact
    /// and of another version.
    pub(crate) fn decode<T: DeserializeOwned>(self, path: &Path, bytes: &[u8]) -> Result<Option<T>> {
        self.refuse_newer(path, bytes)?;
        match split(bytes) {
            None => Ok(None),
            Some((version, body)) if version == self.version => Ok(rmp_serde::from_slice(body).ok()),
            // Whoever raises a version must go on reading the former ones here. To take them for garbled would lose data.
            Some((version, _)) => Err(LogError::OlderFormat { path: path.into(), version }),
        }
    }

    /// Fails if the contents are intact, and of a later version than this one.
    pub(crate) fn refuse_newer(self, path: &Path, bytes: &[u8]) -> Result<()> {
        match split(bytes).filter(|(version, _)| *version > self.version) {
            Some((version, _)) => Err(LogError::NewerFormat { path: path.into(), version, supported: self.version }),
            None => Ok(()),
        }
    }
}

/// The version and the body of a file that passes its checksum.
fn split(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let (guarded, _) =
        bytes.split_last_chunk().filter(|(guarded, crc)| crc32c::crc32c(guarded).to_be_bytes() == **crc)?;
    // Versions begin at 1.
    guarded.split_first().filter(|(version, _)| **version > 0).map(|(version, body)| (*version, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_version_is_not_taken_for_garbled() {
        let decoded = Format { version: 2 }.decode::<u8>("f".as_ref(), &Format { version: 1 }.encode(&7));
        assert!(matches!(decoded, Err(LogError::OlderFormat { version: 1, .. })), "{decoded:?}");
    }
}
