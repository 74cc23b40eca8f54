//! What a replica has on disk.

use std::fs;
use std::path::PathBuf;

use raftsman_records::{Batches, Header};

/// A partition's directory on one node.
pub struct Replica {
    pub directory: PathBuf,
}

/// A record, with a null key or value as empty text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: i64,
    pub key: String,
    pub value: String,
}

impl Replica {
    /// The replica's files with this extension, in order.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten().map(|file| file.path());
        let mut files: Vec<_> = files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
        files.sort();
        files
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("log")
    }

    /// The replica's segments, end to end. One that is deleted meanwhile is left out.
    pub fn bytes(&self) -> Vec<u8> {
        self.segments().iter().filter_map(|path| fs::read(path).ok()).collect::<Vec<_>>().concat()
    }

    pub fn headers(&self) -> Vec<Header> {
        Batches::new(&self.bytes()).flatten().map(|batch| *batch.header()).collect()
    }

    pub fn entries(&self) -> Vec<Entry> {
        entries(&self.bytes())
    }

    pub fn values(&self) -> Vec<String> {
        self.entries().into_iter().map(|entry| entry.value).collect()
    }
}

impl Entry {
    pub(crate) fn new(offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        let [key, value] = [key, value].map(|field| String::from_utf8_lossy(field.unwrap_or_default()).into_owned());
        Self { offset, key, value }
    }
}

/// The records in a run of batches, which may end in a partial one.
pub fn entries(run: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for batch in Batches::new(run).flatten() {
        let mut records = batch.records();
        while let Some(record) = records.next_record().unwrap() {
            entries.push(Entry::new(record.offset.0, record.key, record.value));
        }
    }
    entries
}
