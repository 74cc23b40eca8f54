//! Files and directories. Every function may wait for a disk, and one that `std::fs` also has behaves as it does there.

mod durable;
mod file;

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

pub use self::durable::{
    DurableError, TEMPORARY_EXTENSION, create_dir_durably, parent, replace, rewrite_from, sync_dir, sync_file_system,
    sync_if_present,
};
pub use self::file::File;
pub use crate::stat::{Capacity, Inodes, Metadata};

/// Turns the error "no such file" into `None`.
#[inline]
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[inline]
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if_simulated!(simulated::fs::read(path));
    fs::read(path)
}

/// Reads the start of a file, which may be a pipe or a device that never ends.
pub fn read_at_most(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    if_simulated!(simulated::fs::read(path).map(|bytes| bytes.into_iter().take(max_bytes as usize).collect()));
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[inline]
pub fn read_to_string(path: &Path) -> io::Result<String> {
    if_simulated!(String::from_utf8(read(path)?).map_err(io::Error::other));
    fs::read_to_string(path)
}

/// The paths of a directory's entries, in no particular order.
pub fn read_dir(path: &Path) -> io::Result<Box<dyn Iterator<Item = io::Result<PathBuf>>>> {
    if_simulated!(Ok(Box::new(simulated::fs::read_dir(path)?.into_iter().map(Ok))));
    Ok(Box::new(fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()))))
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    if_simulated!(simulated::fs::metadata(path));
    let found = fs::metadata(path)?;
    Ok(Metadata { size: found.len(), is_file: found.is_file(), modified: found.modified().ok() })
}

#[inline]
pub fn exists(path: &Path) -> io::Result<bool> {
    if_simulated!(Ok(if_present(metadata(path))?.is_some()));
    fs::exists(path)
}

/// Whether `path` is known to be a directory. An error counts as no.
#[inline]
pub fn is_dir(path: &Path) -> bool {
    if_simulated!(metadata(path).is_ok_and(|found| !found.is_file));
    path.is_dir()
}

#[inline]
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    if_simulated!(metadata(path).map(|_| path.to_owned()));
    fs::canonicalize(path)
}

#[inline]
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::rename(from, to));
    fs::rename(from, to)
}

#[inline]
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::copy(from, to));
    fs::copy(from, to).map(drop)
}

/// Copies a file, or a directory with all that it holds. Nothing is synced.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !is_dir(from) {
        return copy(from, to);
    }
    create_dir(to)?;
    read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        copy_tree(&entry, &to.join(entry.file_name().unwrap_or_default()))
    })
}

#[inline]
pub fn create_dir(path: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::create_dir(path));
    fs::create_dir(path)
}

#[inline]
pub fn create_dir_all(path: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::create_dir_all(path));
    fs::create_dir_all(path)
}

/// As [`create_dir_all`], but only this user may enter the directories that it makes.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::create_dir_all(path));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a file, unless it is gone already.
#[inline]
pub fn remove_if_present(path: &Path) -> io::Result<()> {
    if_simulated!(if_present(simulated::fs::remove_file(path)).map(drop));
    if_present(fs::remove_file(path)).map(drop)
}

/// Removes a directory and all that it holds, unless it is gone already.
#[inline]
pub fn remove_tree_if_present(path: &Path) -> io::Result<()> {
    if_simulated!(if_present(simulated::fs::remove_tree(path)).map(drop));
    if_present(fs::remove_dir_all(path)).map(drop)
}

/// Removes a directory that is empty.
#[inline]
pub fn remove_dir(path: &Path) -> io::Result<()> {
    if_simulated!(simulated::fs::remove_dir(path));
    fs::remove_dir(path)
}

/// The capacity of the file system that holds `path`.
pub fn capacity(path: &Path) -> io::Result<Capacity> {
    if_simulated!(simulated::fs::capacity());
    Ok(Capacity::of(&rustix::fs::statvfs(path)?))
}

/// How many files and sockets the process may have open, or `None` if there is no limit.
pub fn open_file_limit() -> Option<u64> {
    if_simulated!(Some(simulated::fs::open_file_limit()));
    getrlimit(Resource::Nofile).current
}

/// Whether a file could not be opened only because the process or the system has too many open.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

impl Capacity {
    fn of(disk: &rustix::fs::StatVfs) -> Self {
        let inodes = (disk.f_files > 0).then_some(Inodes { total: disk.f_files, available: disk.f_favail });
        Self { total: disk.f_blocks * disk.f_frsize, available: disk.f_bavail * disk.f_frsize, inodes }
    }
}
