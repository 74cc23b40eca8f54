//! The store of a simulated node: a map in memory, and a file of the changes that made it. The file only grows.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::path::Path;

use parking_lot::Mutex;
use prost::Message;
use raftsman_host::fs::{self, File};

use super::{KeyValueStore, Pairs};

pub(in crate::raft) struct Journal {
    file: File,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    map: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Where the file's last whole record ends.
    end: usize,
    /// The records that follow it. As in sled, only a sync touches the disk.
    unwritten: Vec<u8>,
}

/// One write. In the file it follows its length, and is followed by a CRC-32C of both.
#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = 1)]
    changes: Vec<Change>,
}

#[derive(Message)]
struct Change {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, optional, tag = 2)]
    value: Option<Vec<u8>>,
}

impl Journal {
    pub(in crate::raft) fn open(directory: &Path) -> io::Result<Self> {
        fs::create_dir_durably(directory)?;
        let path = directory.join("db");
        let file = File::open_or_create(&path)?;
        fs::sync_dir(directory)?;
        let (bytes, mut state) = (fs::read(&path)?, State::default());
        while let Some((record, size)) = first_record(&bytes[state.end..]) {
            state.apply(record);
            state.end += size;
        }
        file.set_len(state.end as u64)?;
        Ok(Self { file, state: Mutex::new(state) })
    }
}

impl KeyValueStore for Journal {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.state.lock().map.get(key).cloned())
    }

    fn range(&self, keys: (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> Pairs<'_> {
        let state = self.state.lock();
        let pairs = state.map.range(keys).map(|(key, value)| Ok((key.clone(), value.clone())));
        Box::new(Vec::from_iter(pairs).into_iter())
    }

    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()> {
        let record = Record { changes: changes.into_iter().map(|(key, value)| Change { key, value }).collect() };
        let (bytes, mut state) = (record.encode_length_delimited_to_vec(), self.state.lock());
        state.unwritten.extend(bytes.iter().chain(&crc32c::crc32c(&bytes).to_be_bytes()));
        state.apply(record);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        {
            let mut state = self.state.lock();
            self.file.write_all_at(&state.unwritten, state.end as u64)?;
            state.end += std::mem::take(&mut state.unwritten).len();
        }
        self.file.sync_data()
    }
}

impl State {
    fn apply(&mut self, record: Record) {
        for Change { key, value } in record.changes {
            match value {
                Some(value) => self.map.insert(key, value),
                None => self.map.remove(&key),
            };
        }
    }
}

/// The record that `bytes` begin with, and its size, if it is whole.
fn first_record(bytes: &[u8]) -> Option<(Record, usize)> {
    let mut rest = bytes;
    let record = Record::decode_length_delimited(&mut rest).ok()?;
    let covered = &bytes[..bytes.len() - rest.len()];
    (rest.first_chunk() == Some(&crc32c::crc32c(covered).to_be_bytes())).then_some((record, covered.len() + 4))
}
