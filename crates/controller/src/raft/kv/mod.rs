//! The ordered map that holds the Raft log. It is sled, but for a simulated disk, which sled cannot be shown.

#[cfg(any(test, feature = "simulated"))]
mod journal;
mod sled;

use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

#[cfg(any(test, feature = "simulated"))]
pub(super) use self::journal::Journal;
pub(super) use self::sled::Sled;

/// A store in one directory. It takes damage for a torn tail, and drops all that follows without an error.
pub(super) trait KeyValueStore: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    fn range(&self, keys: (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> Pairs<'_>;

    /// Stores or, for `None`, removes each key. A crash leaves all of the changes or none.
    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()>;

    /// Makes durable all that was written before the call. This blocks, and only one thread may call it.
    fn sync(&self) -> io::Result<()>;
}

pub(super) type Pairs<'a> = Box<dyn DoubleEndedIterator<Item = io::Result<(Vec<u8>, Vec<u8>)>> + 'a>;

/// Opens the store in `directory`, or makes it. It cuts off any damage. This blocks.
pub(super) fn open(directory: &Path) -> io::Result<Arc<dyn KeyValueStore>> {
    #[cfg(feature = "simulated")]
    if raftsman_host::simulated::is_active() {
        return Ok(Arc::new(Journal::open(directory)?));
    }
    Ok(Arc::new(Sled::open(directory)?))
}
