//! The bound on how many files a node's logs hold open.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use raftsman_host::fs::{File, is_out_of_descriptors};

use crate::error::{During, LogError, Result};

/// Bounds the files that a node's logs hold open, closing those not used lately (the clock algorithm).
///
/// A [`Slice`](crate::Slice) in flight keeps its file open beyond the bound.
pub struct FileCache {
    capacity: usize,
    open: Mutex<VecDeque<Weak<CachedFile>>>,
}

/// A file that is opened when it is needed. While it is open, using it takes no lock but its own.
pub(crate) struct CachedFile {
    path: PathBuf,
    cache: Arc<FileCache>,
    state: Mutex<State>,
    used: AtomicBool,
}

enum State {
    Closed,
    Open(Arc<File>),
    /// The path names other contents now, or none.
    Retired,
}

impl FileCache {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity: capacity.max(1), open: Mutex::default() })
    }

    pub(crate) fn file(self: &Arc<Self>, path: PathBuf) -> Arc<CachedFile> {
        let state = Mutex::new(State::Closed);
        Arc::new(CachedFile { path, cache: self.clone(), state, used: AtomicBool::new(false) })
    }

    /// Closes one file, if more than `keep` are open.
    fn evict(&self, keep: usize) -> bool {
        let mut open = self.open.lock();
        let mut second_chances = open.len();
        while open.len() > keep {
            let Some(file) = open.pop_front().and_then(|file| file.upgrade()) else { continue };
            if file.used.swap(false, Relaxed) && second_chances > 0 {
                second_chances -= 1;
                open.push_back(Arc::downgrade(&file));
                continue;
            }
            drop(open);
            let mut state = file.state.lock();
            if matches!(*state, State::Open(_)) {
                *state = State::Closed;
            }
            return true;
        }
        false
    }
}

impl CachedFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn open(self: &Arc<Self>) -> Result<Arc<File>> {
        self.open_with(false)
    }

    /// Makes the file, or empties one that is left over, unless it is open already.
    pub(crate) fn create(self: &Arc<Self>) -> Result<Arc<File>> {
        self.open_with(true)
    }

    /// Makes every later use of this handle fail. It comes before the file is cut, replaced or removed, so that no job
    /// mistakes what it then finds at the path.
    pub(crate) fn retire(&self) {
        *self.state.lock() = State::Retired;
    }

    pub(crate) fn is_retired(&self) -> bool {
        matches!(*self.state.lock(), State::Retired)
    }

    /// Retires this handle, and gives a new one for the same path.
    pub(crate) fn renew(self: &mut Arc<Self>) {
        self.retire();
        *self = self.cache.file(self.path.clone());
    }

    /// Syncs the file, unless it is retired: then it has been removed, or synced by whoever retired it.
    pub(crate) fn sync(self: &Arc<Self>) -> Result<()> {
        match self.open() {
            Err(LogError::Overtaken) => Ok(()),
            file => file?.sync_data().writing(&self.path),
        }
    }

    fn open_with(self: &Arc<Self>, create: bool) -> Result<Arc<File>> {
        loop {
            let mut state = self.state.lock();
            let opened = match &*state {
                State::Retired => return Err(LogError::Overtaken),
                State::Open(file) => {
                    self.used.store(true, Relaxed);
                    return Ok(file.clone());
                }
                State::Closed if create => File::create(&self.path),
                State::Closed => File::open_writable(&self.path),
            };
            let opened = opened.map(Arc::new).inspect(|file| *state = State::Open(file.clone()));
            drop(state);
            if opened.is_ok() {
                self.cache.open.lock().push_back(Arc::downgrade(self));
                self.cache.evict(self.cache.capacity);
            } else if opened.as_ref().is_err_and(is_out_of_descriptors) && self.cache.evict(0) {
                continue;
            }
            return opened.opening(&self.path);
        }
    }
}
