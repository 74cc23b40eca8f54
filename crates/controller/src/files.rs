//! The controller's own files. Each holds a CRC-32C of the rest, a version byte, and a length-delimited protobuf message.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use prost::Message;
use raftsman_codec::{MalformedProto, pb};
use raftsman_host::fs;

pub(crate) const SNAPSHOT: FileKind<pb::Snapshot> = FileKind::new("snapshot", 1);
pub(crate) const SYNCED: FileKind<pb::Synced> = FileKind::new("synced", 1);
/// The latest `cluster recover` that the node has heard of. A restart must not let it go back to the former history.
pub(crate) const RECOVERY: FileKind<pb::ClusterRecovery> = FileKind::new("recovery", 1);
/// The node's registrations. The file lies outside `raft/`, so that it tells when that alone was restored or emptied.
pub(crate) const BROKER_EPOCH: FileKind<pb::Registrations> = FileKind::new("broker-epoch", 1);

/// One kind of file. A new field needs no new version, but a new meaning or layout does. Reading and writing block.
pub(crate) struct FileKind<M> {
    name: &'static str,
    version: u8,
    message: PhantomData<M>,
}

impl<M: Message + Default> FileKind<M> {
    const fn new(name: &'static str, version: u8) -> Self {
        Self { name, version, message: PhantomData }
    }

    pub(crate) fn path(&self, directory: &Path) -> PathBuf {
        directory.join(self.name)
    }

    /// Returns `None` if there is no such file, and fails with [`ErrorKind::InvalidData`] if it is damaged.
    pub(crate) fn read(&self, directory: &Path) -> io::Result<Option<M>> {
        let path = self.path(directory);
        let Some(bytes) = fs::if_present(fs::read(&path))? else { return Ok(None) };
        let intact = bytes.split_first_chunk().filter(|(crc, body)| u32::from_be_bytes(**crc) == crc32c::crc32c(body));
        let path = path.display();
        match intact.and_then(|(_, body)| body.split_first()) {
            None => Err(MalformedProto::new(format_args!("{path} fails its checksum")).into()),
            Some((&version, message)) if version == self.version => M::decode_length_delimited(message)
                .map(Some)
                .map_err(|error| MalformedProto::new(format_args!("{path} cannot be read: {error}")).into()),
            Some((version, _)) => Err(io::Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{path} is of version {version}, and this release reads version {}; run the release that wrote it",
                    self.version
                ),
            )),
        }
    }

    /// As [`Self::read`], for a file that only serves to check others. Damage to it is no reason to stop a node.
    pub(crate) fn read_unless_damaged(&self, directory: &Path) -> io::Result<Option<M>> {
        match self.read(directory) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                tracing::warn!("{error}, so this start cannot use it to check the node's state");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Replaces the file durably. A crash leaves the old message or the new.
    pub(crate) fn replace(&self, directory: &Path, message: &M) -> io::Result<()> {
        Ok(fs::replace(&self.path(directory), &self.encode(message, 0))?)
    }

    /// The file's bytes, padded with zeros to `min_length`.
    pub(crate) fn encode(&self, message: &M, min_length: usize) -> Vec<u8> {
        let mut bytes = vec![0, 0, 0, 0, self.version];
        message.encode_length_delimited(&mut bytes).expect("a vector grows");
        bytes.resize(bytes.len().max(min_length), 0);
        let crc = crc32c::crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&crc.to_be_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let (directory, recovery) = (tempfile::tempdir().unwrap(), pb::ClusterRecovery { count: 1, survivor: 2 });
        FileKind::new(RECOVERY.name, 2).replace(directory.path(), &recovery).unwrap();
        let error = RECOVERY.read_unless_damaged(directory.path()).unwrap_err();
        assert!(error.to_string().contains("recovery is of version 2"), "{error}");
    }
}
