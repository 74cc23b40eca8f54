//! What a node's journal holds on disk, read as docs/storage.md describes it and with none of the server's code.

use std::ops::Range;
use std::path::Path;

use bytes::Buf;
use raftsman_host::simulated::Disk;

use crate::cluster::DATA_DIR;

const BLOCK_BYTES: usize = 4096;
const HEADER_BYTES: usize = 73;
const SALT: Range<usize> = 5..13;

/// The batches of each entry that no power cut can take, and that the log in `directory` would take back after one.
pub(crate) fn durable_entries(disk: &Disk, directory: &Path) -> Vec<Vec<u8>> {
    let identity = disk.read_durable(&directory.join("partition.metadata")).unwrap_or_default();
    let identity = String::from_utf8_lossy(&identity);
    let key: Option<u64> =
        identity.split_once("journal_key: ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    let mut entries = Vec::new();
    for file in disk.files(&Path::new(DATA_DIR).join("journal")).iter().filter_map(|path| disk.read_durable(path)) {
        let mut position = 0;
        while let Some(header) = file.get(position..position + HEADER_BYTES) {
            let size = (&header[13..]).get_u32() as usize;
            match file.get(position + HEADER_BYTES..position + size).filter(|_| header[SALT] == file[SALT]) {
                Some(batches) => {
                    entries.extend((Some((&header[37..]).get_u64()) == key).then(|| batches.to_vec()));
                    position += size;
                }
                None => position = (position + 1).next_multiple_of(BLOCK_BYTES),
            }
        }
    }
    entries
}
