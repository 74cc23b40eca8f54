//! Bytes and inodes that Raft holds, and gives up when something else has filled the disk.

use std::io::{self, ErrorKind};
use std::ops::Add;
use std::path::{Path, PathBuf};

use raftsman_host::fs::{self, File, if_present};
use raftsman_host::sync::JobLock;

/// The file that holds the bytes.
const BYTES: &str = "ballast";
/// The directory whose empty files hold the inodes.
const INODES: &str = "ballast.inodes";

/// What the ballast holds besides room for a copy of the Raft state. It is thousands of entries' worth, which sees a node
/// through until its operator has made room.
pub(super) const BASE: Usage = Usage { bytes: 8 << 20, files: 32 };
/// Raft writes nothing with less than this free, since sled may write a large page again, in a file of its own.
pub(super) const MARGIN: Usage = Usage { bytes: 512 << 10, files: 4 };
/// The ballast is given up in parts, since whatever filled the disk may take those too. Each part leaves this much
/// beyond the need, which is also what the broker has to delete records with.
pub(super) const PART: Usage = Usage { bytes: 1 << 20, files: 8 };
/// The ballast grows in steps of this size, and not with every entry.
const GROWTH_BYTES: u64 = 1 << 20;

/// An amount of room on a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) bytes: u64,
    pub(super) files: u64,
}

/// The ballast of one `raft/`. Every method but [`Self::has_room`] blocks.
pub(super) struct Ballast {
    directory: PathBuf,
    turn: JobLock<()>,
}

impl Ballast {
    pub(super) fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), turn: JobLock::default() }
    }

    /// Whether `need` is free on top of the margin.
    pub(super) fn has_room(&self, need: Usage) -> bool {
        (need + MARGIN).beyond(self.free()) == Usage::default()
    }

    /// Gives up ballast until `need` is free on top of the margin. Fails with [`ErrorKind::StorageFull`] if that is not
    /// enough.
    pub(super) fn make_room(&self, need: Usage) -> io::Result<()> {
        let _turn = self.turn.lock();
        if self.has_room(need) {
            return Ok(());
        }
        self.shrink((need + MARGIN + PART).beyond(self.free()))?;
        let Usage { bytes, files } = (need + MARGIN).beyond(self.free());
        if files == 0 && (bytes == 0 || self.can_allocate(need.bytes + MARGIN.bytes)) {
            return Ok(());
        }
        let lack = if files > 0 { format!("{files} more inodes") } else { format!("{bytes} more bytes") };
        Err(io::Error::new(ErrorKind::StorageFull, format!("the disk is full, and Raft needs {lack}")))
    }

    /// Gives up one part if the disk is full, unless that would take what the next start needs.
    pub(super) fn share(&self, state: Usage) -> io::Result<()> {
        let _turn = self.turn.lock();
        let (wanted, spare) = ((MARGIN + PART).beyond(self.free()), self.held()?.beyond(state + MARGIN + PART + PART));
        self.shrink(Usage { bytes: wanted.bytes.min(spare.bytes), files: wanted.files.min(spare.files) })
    }

    /// Grows towards room for a copy of `state`, as far as that leaves `kept` free. Returns whether it got there.
    pub(super) fn grow(&self, state: Usage, kept: Usage) -> io::Result<bool> {
        let _turn = self.turn.lock();
        let (held, disk) = (self.held()?, fs::capacity(&self.directory)?);
        let files = if disk.inodes.is_some() { BASE.files + state.files } else { 0 };
        let target = Usage { bytes: (BASE.bytes + state.bytes).next_multiple_of(GROWTH_BYTES), files };
        let (wanted, spare) = (target.beyond(held), self.free().beyond(kept));
        if wanted.files.min(spare.files) > 0 {
            fs::create_dir_all(&self.directory.join(INODES))?;
            let missing = (0..).map(|number| self.directory.join(INODES).join(number.to_string()));
            let missing = missing.filter(|path| !fs::exists(path).unwrap_or(false));
            missing.take(wanted.files.min(spare.files) as usize).try_for_each(|path| File::create(&path).map(drop))?;
        }
        if wanted.bytes.min(spare.bytes) > 0 {
            File::open_or_create(&self.directory.join(BYTES))?.allocate(held.bytes + wanted.bytes.min(spare.bytes))?;
        }
        Ok(wanted.beyond(spare) == Usage::default())
    }

    fn shrink(&self, by: Usage) -> io::Result<()> {
        self.inode_files()?.iter().take(by.files as usize).try_for_each(|path| fs::remove_if_present(path))?;
        let Some(file) = if_present(File::open_writable(&self.directory.join(BYTES)))? else { return Ok(()) };
        let size = file.size()?;
        if by.bytes.min(size) > 0 {
            file.set_len(size.saturating_sub(by.bytes))?;
            // A journalling file system uses freed blocks again only once their release is durable.
            file.sync_data()?;
        }
        Ok(())
    }

    /// Whether the disk grants `bytes` that it does not report, as ext4 does to root. The ballast must be empty.
    fn can_allocate(&self, bytes: u64) -> bool {
        File::open_or_create(&self.directory.join(BYTES))
            .is_ok_and(|file| file.allocate(bytes).and(file.set_len(0)).is_ok())
    }

    fn held(&self) -> io::Result<Usage> {
        Ok(Usage { bytes: Usage::of(&self.directory.join(BYTES))?.bytes, files: self.inode_files()?.len() as u64 })
    }

    fn inode_files(&self) -> io::Result<Vec<PathBuf>> {
        if_present(fs::read_dir(&self.directory.join(INODES)))?.into_iter().flatten().collect()
    }

    /// What the disk has free. What it does not tell has no limit.
    fn free(&self) -> Usage {
        let disk = fs::capacity(&self.directory).ok().filter(|disk| disk.total > 0);
        Usage {
            bytes: disk.map_or(u64::MAX, |disk| disk.available),
            files: disk.and_then(|disk| disk.inodes).map_or(u64::MAX, |inodes| inodes.available),
        }
    }
}

impl Usage {
    /// What a copy of a file or a directory would take, or nothing if there is none.
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let Some(found) = if_present(fs::metadata(path))? else { return Ok(Self::default()) };
        let own = Self { bytes: found.size, files: 1 };
        if found.is_file {
            Ok(own)
        } else {
            fs::read_dir(path)?.try_fold(own, |sum, entry| Ok(sum + Self::of(&entry?)?))
        }
    }

    /// How much of this exceeds `other`.
    fn beyond(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), files: self.files.saturating_sub(other.files) }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, files: self.files + other.files }
    }
}
