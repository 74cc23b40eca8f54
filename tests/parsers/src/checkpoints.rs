//! The text files of offsets. An input is a file's contents.

use std::fs;

use raftsman_ids::{Offset, TopicPartition};
use raftsman_log::OffsetCheckpoint;

use crate::{scratch_directory, within_memory};

/// Checks that any file is read, that what was read can be written and read back, and that no garbage hides a
/// good line.
pub fn check(input: &[u8]) {
    let directory = scratch_directory();
    let path = directory.path().join("cleaner-offset-checkpoint");
    let read = |contents: &[u8]| {
        fs::write(&path, contents).unwrap();
        within_memory(FIXED_BYTES + MEMORY_FACTOR * contents.len(), || OffsetCheckpoint::read(&path))
    };

    let OffsetCheckpoint { offsets, garbled } = read(input);
    assert!(offsets.iter().all(|(partition, offset)| partition.index >= 0 && offset.0 >= 0), "{offsets:?}");
    assert!(garbled.iter().all(|reason| reason.bytes().all(|byte| matches!(byte, b' '..=b'~'))), "{garbled:?}");

    let mut extended = offsets.clone();
    extended.insert(TopicPartition::parse("last-0").unwrap(), Offset(0));
    assert_eq!(read(&[input, b"\nlast 0 0"].concat()).offsets, extended);

    OffsetCheckpoint::write(&path, offsets.iter().map(|(partition, offset)| (partition, *offset))).unwrap();
    assert_eq!(OffsetCheckpoint::read(&path), OffsetCheckpoint { offsets, garbled: None });
}

const FIXED_BYTES: usize = 2 << 10;
/// A line of six bytes makes a name, and an entry in a tree whose nodes may be half empty.
const MEMORY_FACTOR: usize = 20;

pub fn seeds() -> Vec<Vec<u8>> {
    let longest = format!("0\n1\n{} {} {}\n", "x".repeat(249), i32::MAX, i64::MAX);
    ["0\n0\n", "0\n3\norders 0 5\norders 1 70\na.b_c-d 12 0\n", "\u{feff}0\r\n 2\r\n\r\na\t0 9\r\na 0 +5", &longest]
        .map(Vec::from)
        .into()
}
