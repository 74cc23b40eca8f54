//! An open file.

use std::fs::{self, TryLockError};
use std::io::{self, IoSlice, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::FallocateFlags;

use super::Capacity;

/// An open file or directory. Each read and write names its position, so threads can share one.
#[derive(Debug)]
pub struct File(Side);

#[derive(Debug)]
enum Side {
    Real(fs::File),
    #[cfg(feature = "simulated")]
    Simulated(crate::simulated::fs::File),
}

impl File {
    /// No common disk has larger sectors.
    pub const DIRECT_ALIGNMENT: usize = 4096;

    /// Opens a file or a directory for reading.
    #[inline]
    pub fn open(path: &Path) -> io::Result<Self> {
        if_simulated!(simulated::fs::File::open(path).map(Side::Simulated).map(Self));
        fs::File::open(path).map(Side::Real).map(Self)
    }

    /// Opens a file that exists, for reading and writing.
    #[inline]
    pub fn open_writable(path: &Path) -> io::Result<Self> {
        if_simulated!(Self::open(path));
        writable().open(path).map(Self::without_access_times)
    }

    /// Opens a file for reading and writing, and makes it if it is missing.
    #[inline]
    pub fn open_or_create(path: &Path) -> io::Result<Self> {
        if_simulated!(simulated::fs::File::open_or_create(path).map(Side::Simulated).map(Self));
        writable().create(true).truncate(false).open(path).map(Side::Real).map(Self)
    }

    /// As [`Self::open_or_create`], but reads and writes go past the page cache if the file system allows. Their
    /// buffers, positions and lengths must be multiples of [`Self::DIRECT_ALIGNMENT`].
    pub fn open_direct(path: &Path) -> io::Result<Self> {
        let file = Self::open_or_create(path)?;
        // A file system that refuses the flag takes the same writes through its cache.
        #[cfg(target_os = "linux")]
        let _ = file.real().map(|real| rustix::fs::fcntl_setfl(real, rustix::fs::OFlags::DIRECT));
        Ok(file)
    }

    /// Makes a file, or empties one that exists, for reading and writing.
    #[inline]
    pub fn create(path: &Path) -> io::Result<Self> {
        if_simulated!(simulated::fs::File::create(path).map(Side::Simulated).map(Self));
        writable().create(true).truncate(true).open(path).map(Self::without_access_times)
    }

    /// A file that is read after each write would have its access time stored each time, even under `relatime`.
    fn without_access_times(file: fs::File) -> Self {
        // Only a file's owner may set the flag, and anyone else merely pays for the times.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NOATIME);
        Self(Side::Real(file))
    }

    #[inline]
    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        either!(&self.0, file => file.read_at(buffer, position))
    }

    #[inline]
    pub fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        either!(&self.0, file => file.read_exact_at(buffer, position))
    }

    #[inline]
    pub fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        either!(&self.0, file => file.write_all_at(bytes, position))
    }

    /// Writes `parts` end to end, with one system call if the system takes them all.
    #[inline]
    pub fn write_all_vectored_at(&self, mut parts: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        while !parts.is_empty() {
            let written = either!(&self.0,
                real => rustix::io::retry_on_intr(|| rustix::io::pwritev(real, parts, position))?,
                simulated => simulated.write_vectored_at(parts, position)?
            );
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(())
    }

    /// Makes the contents and the size durable (`fdatasync`).
    #[inline]
    pub fn sync_data(&self) -> io::Result<()> {
        either!(&self.0, file => file.sync_data())
    }

    /// Makes the contents and all metadata durable (`fsync`).
    #[inline]
    pub fn sync_all(&self) -> io::Result<()> {
        either!(&self.0, real => real.sync_all(), simulated => simulated.sync_data())
    }

    /// Makes everything on the file's file system durable (`syncfs`).
    pub(super) fn sync_file_system(&self) -> io::Result<()> {
        either!(&self.0, real => Ok(rustix::fs::syncfs(real)?), _ => crate::simulated::fs::sync_everything())
    }

    #[inline]
    pub fn size(&self) -> io::Result<u64> {
        either!(&self.0, real => Ok(real.metadata()?.len()), simulated => simulated.size())
    }

    #[inline]
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        either!(&self.0, file => file.set_len(size))
    }

    /// Takes disk space for the first `bytes` of the file, and makes the file that long if it is shorter.
    pub fn allocate(&self, bytes: u64) -> io::Result<()> {
        either!(&self.0,
            real => Ok(rustix::fs::fallocate(real, FallocateFlags::empty(), 0, bytes)?),
            simulated => simulated.set_len(bytes.max(simulated.size()?))
        )
    }

    /// Takes disk space for the first `bytes` of the file, and leaves its size as it is.
    pub fn preallocate(&self, bytes: u64) -> io::Result<()> {
        either!(&self.0,
            real => Ok(rustix::fs::fallocate(real, FallocateFlags::KEEP_SIZE, 0, bytes)?),
            simulated => simulated.preallocate(bytes)
        )
    }

    /// Waits until a range of the file is in the page cache, so that sending it will not wait for the disk.
    pub fn load_into_cache(&self, Range { start, end }: Range<u64>) -> io::Result<()> {
        // Sending to the null device waits for the disk as a read would, and copies nothing.
        static NULL: LazyLock<Option<fs::File>> =
            LazyLock::new(|| fs::File::options().write(true).open("/dev/null").ok());
        let read = || self.read_exact_at(&mut vec![0; (end - start) as usize], start);
        let (Some(null), Some(file)) = (&*NULL, self.real()) else { return read() };
        let mut position = start;
        while position < end {
            let left = (end - position) as usize;
            match rustix::fs::sendfile(null, file, Some(&mut position), left) {
                Ok(1..) => {}
                // A plain read works on any file system, and names the fault if there is one.
                Ok(0) | Err(_) => return read(),
            }
        }
        Ok(())
    }

    /// Copies the file from `position` to its end into a new file, and returns that one unsynced.
    pub fn copy_from(self, position: u64, to: &Path) -> io::Result<Self> {
        let copy = Self::create(to)?;
        if let (Some(mut from), Some(mut to)) = (self.real(), copy.real()) {
            from.seek(SeekFrom::Start(position))?;
            io::copy(&mut from, &mut to)?;
        } else {
            let mut bytes = vec![0; self.size()?.saturating_sub(position) as usize];
            self.read_exact_at(&mut bytes, position)?;
            copy.write_all_at(&bytes, 0)?;
        }
        Ok(copy)
    }

    /// Takes an exclusive lock, which lasts until the file is closed. Returns false if another has it.
    pub fn try_lock(&self) -> io::Result<bool> {
        // A simulated machine runs one process at a time.
        match self.real().map_or(Ok(()), fs::File::try_lock) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The capacity of the file system that holds the file.
    pub fn capacity(&self) -> io::Result<Capacity> {
        either!(&self.0, real => Ok(Capacity::of(&rustix::fs::fstatvfs(real)?)), _ => crate::simulated::fs::capacity())
    }

    /// The system's file, unless this one is simulated.
    #[inline]
    pub(crate) fn real(&self) -> Option<&fs::File> {
        either!(&self.0, real => Some(real), _ => None)
    }
}

fn writable() -> fs::OpenOptions {
    let mut options = fs::File::options();
    options.read(true).write(true);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_past_the_end_cannot_be_cached() {
        let root = tempfile::tempdir().unwrap();
        let file = File::create(&root.path().join("a")).unwrap();
        file.write_all_vectored_at(&mut [IoSlice::new(b"ab"), IoSlice::new(b"cd")], 1).unwrap();
        file.load_into_cache(1..5).unwrap();
        assert_eq!(file.load_into_cache(1..6).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn a_lock_lasts_until_its_file_is_closed() {
        let root = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| File::open(root.path()).unwrap());
        assert!(first.try_lock().unwrap() && !second.try_lock().unwrap());
        drop(first);
        assert!(second.try_lock().unwrap());
    }
}
