//! sled, with the syncs that it leaves out.

use std::collections::HashSet;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use raftsman_host::fs::{self, File};

use super::{KeyValueStore, Pairs};

/// The size of sled's cache, whose default is 1 GiB. Only the newest entries are ever read twice.
const CACHE_BYTES: u64 = 1 << 20;
/// The room that is held ahead of the main file, which is two of sled's segments.
const AHEAD_BYTES: u64 = 1 << 20;

pub(in crate::raft) struct Sled {
    db: sled::Db,
    directory: PathBuf,
    /// `None` until the first sync.
    files: Mutex<Option<Files>>,
}

/// Does what sled's `flush` does not. On Linux that is `sync_file_range`, which leaves the disk's cache and the
/// file's size alone, and it never syncs the files in `blobs/` that hold large pages.
struct Files {
    main_file: File,
    /// The main file's size when room was last taken ahead of it.
    preallocated_at: Option<u64>,
    blobs: PathBuf,
    /// The blobs that are synced, with their sizes, since one may have been seen while it was still being written.
    synced_blobs: HashSet<(PathBuf, u64)>,
}

impl Sled {
    pub(in crate::raft) fn open(directory: &Path) -> io::Result<Self> {
        let db = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        Ok(Self { db, directory: directory.to_owned(), files: Mutex::default() })
    }
}

impl KeyValueStore for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn range(&self, keys: (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> Pairs<'_> {
        Box::new(self.db.range(keys).map(|pair| Ok(pair.map(|(key, value)| (key.to_vec(), value.to_vec()))?)))
    }

    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()> {
        if let [(key, Some(value))] = &changes[..] {
            return Ok(self.db.insert(key, &value[..]).map(drop)?);
        }
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        Ok(self.db.apply_batch(batch)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.db.flush()?;
        match &mut *self.files.lock() {
            Some(files) => files.sync(),
            unopened => unopened.insert(Files::open(&self.directory)?).sync(),
        }
    }
}

impl Files {
    fn open(directory: &Path) -> io::Result<Self> {
        let files = fs::read_dir(directory)?;
        for path in files.chain(directory.ancestors().take(2).map(|path| Ok(path.to_owned()))) {
            fs::sync_if_present(&path?)?;
        }
        let main_file = File::open_writable(&directory.join("db"))?;
        Ok(Self { main_file, preallocated_at: None, blobs: directory.join("blobs"), synced_blobs: HashSet::new() })
    }

    fn sync(&mut self) -> io::Result<()> {
        let blobs = fs::read_dir(&self.blobs)?
            .flatten()
            .filter_map(|blob| fs::metadata(&blob).ok().map(|found| (blob, found.size)));
        let blobs: HashSet<(PathBuf, u64)> = blobs.collect();
        if !blobs.is_subset(&self.synced_blobs) {
            // sled removes blobs that it no longer needs at any time.
            let fresh = blobs.difference(&self.synced_blobs).map(|(path, _)| path);
            fresh.chain([&self.blobs]).try_for_each(|path| fs::sync_if_present(path))?;
        }
        self.synced_blobs = blobs;
        self.preallocate();
        self.main_file.sync_data()
    }

    /// Takes room ahead of the main file's end, where nothing that is filling the disk can take it first. sled gives it
    /// up whenever it shortens the file. It is only a precaution, so a failure changes nothing.
    fn preallocate(&mut self) {
        let Ok(size) = self.main_file.size() else { return };
        if self.preallocated_at.is_none_or(|at| !(at..at + AHEAD_BYTES / 2).contains(&size)) {
            self.preallocated_at = Some(size);
            if self.main_file.capacity().is_ok_and(|disk| disk.available > 4 * AHEAD_BYTES) {
                let _ = self.main_file.preallocate(size + AHEAD_BYTES);
            }
        }
    }
}
