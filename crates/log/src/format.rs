//! The versions of a log's small files.
//!
//! A file is one byte with its version, a value in MessagePack, and a CRC-32C of both. Every future version keeps the
//! first byte and the checksum, so that an older release can tell a newer file from a garbled one. The MessagePack is
//! positional, so a change to any type that a file holds needs a new version of that file.

use std::cmp::Ordering;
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

    /// Decodes the contents of the file at `path`. Returns `None` if they are garbled, and fails only with
    /// [`LogError::NewerFormat`].
    pub(crate) fn decode<T: DeserializeOwned>(self, path: &Path, bytes: &[u8]) -> Result<Option<T>> {
        Ok(self.body(path, bytes)?.and_then(|body| rmp_serde::from_slice(body).ok()))
    }

    /// Fails if the contents are intact, and of a later version than this one.
    pub(crate) fn refuse_newer(self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.body(path, bytes).map(drop)
    }

    fn body<'a>(self, path: &Path, bytes: &'a [u8]) -> Result<Option<&'a [u8]>> {
        let intact = bytes.split_last_chunk().filter(|(guarded, crc)| crc32c::crc32c(guarded).to_be_bytes() == **crc);
        let Some((&[version, ref body @ ..], _)) = intact else { return Ok(None) };
        match version.cmp(&self.version) {
            Ordering::Less => Ok(None),
            Ordering::Equal => Ok(Some(body)),
            Ordering::Greater => Err(LogError::NewerFormat { path: path.into(), version, supported: self.version }),
        }
    }
}
