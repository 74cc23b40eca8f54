//! Files, as a simulated process sees them. Only a sync takes time, unless the disk is frozen.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::disk::contents::Write;
use super::disk::tree::{Inode, Layer, Node};
use super::disk::{Disk, DiskState};
use super::jobs::pay_debt;
use super::world::with_world;
use crate::stat::{Capacity, Inodes, Metadata};

#[derive(Debug)]
pub(crate) struct File {
    inode: Inode,
    /// Where it was opened, which decides whether a failing disk fails it.
    path: PathBuf,
}

/// Uses the disk of the running process. One that has ended in mid-turn gets only errors.
fn on_disk<T>(act: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
    with_world(|world| match world.is_alive(world.turn.process) {
        true => act(&mut world.machine(world.turn.process.machine).disk),
        false => Err(Errno::IO.into()),
    })
}

/// As [`on_disk`], for a change. The power may fail just before it.
fn change<T>(act: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
    on_disk(|_| Ok(()))?;
    with_world(|world| {
        let machine = world.turn.process.machine;
        let disk = &mut world.machines[machine.0].disk;
        world.turn.debt.until_disk_works |= disk.state == DiskState::Frozen;
        match disk.power_fails_after {
            Some(0) => world.cut_power(machine),
            left => disk.power_fails_after = left.map(|left| left - 1),
        }
    });
    on_disk(act)
}

fn check_for_failure(path: &Path) -> io::Result<()> {
    let fails = with_world(|world| match world.machine(world.turn.process.machine).disk.state {
        DiskState::Failing { share, part } => path.to_string_lossy().contains(part) && world.chance.f32() < share,
        _ => false,
    });
    if fails { Err(Errno::IO.into()) } else { Ok(()) }
}

fn sync(inode: Option<Inode>, path: &Path) -> io::Result<()> {
    let (number, time, is_hung) = change(|disk| Ok((disk.changes, disk.sync_time, disk.is_hung())))?;
    with_world(|world| {
        world.turn.debt.time += time * world.chance.u32(50..=150) / 100;
        world.turn.debt.until_disk_works |= is_hung;
    });
    pay_debt();
    let outcome = check_for_failure(path);
    on_disk(|disk| {
        disk.finish_sync(inode, number, outcome.is_ok());
        outcome
    })
}

pub(crate) fn sync_everything() -> io::Result<()> {
    sync(None, Path::new("/"))
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    on_disk(|disk| Ok(disk.tree.contents(file.inode)?.cached.to_vec()))
}

pub(crate) fn read_dir(path: &Path) -> io::Result<Vec<PathBuf>> {
    let directory = File::open(path)?.inode;
    let mut paths: Vec<PathBuf> =
        on_disk(|disk| Ok(disk.tree.entries(directory, Layer::Cached)?.keys().map(|name| path.join(name)).collect()))?;
    super::with_chance(|chance| chance.shuffle(&mut paths));
    Ok(paths)
}

pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    on_disk(|disk| {
        Ok(match &disk.tree.nodes[disk.tree.find(path, Layer::Cached)?] {
            Node::File(contents) => Metadata { size: contents.cached.size, is_file: true, modified: contents.modified },
            Node::Directory { .. } => Metadata { size: 0, is_file: false, modified: None },
        })
    })
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    change(|disk| disk.rename(from, to))
}

pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    File::create(to)?.write_all_at(&read(from)?, 0)
}

pub(crate) fn create_dir(path: &Path) -> io::Result<()> {
    change(|disk| disk.create(path, Node::directory()).map(drop))
}

pub(crate) fn create_dir_all(path: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|path| metadata(path).is_err()));
    missing.into_iter().rev().try_for_each(create_dir)
}

pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    if metadata(path)?.is_file { change(|disk| disk.remove(path)) } else { Err(Errno::ISDIR.into()) }
}

pub(crate) fn remove_dir(path: &Path) -> io::Result<()> {
    if metadata(path)?.is_file { Err(Errno::NOTDIR.into()) } else { change(|disk| disk.remove(path)) }
}

pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let all = on_disk(|disk| Ok(disk.tree.walk(path, Layer::Cached)))?;
    all.iter().rev().try_for_each(|(path, _)| change(|disk| disk.remove(path)))
}

pub(crate) fn capacity() -> io::Result<Capacity> {
    on_disk(|disk| {
        let inodes = Some(Inodes { total: disk.total_inodes, available: disk.free_inodes() });
        Ok(Capacity { total: disk.total_bytes, available: disk.free_bytes(), inodes })
    })
}

pub(crate) fn open_file_limit() -> u64 {
    with_world(|world| world.machine(world.turn.process.machine).disk.open_file_limit)
}

impl File {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { inode: on_disk(|disk| disk.tree.find(path, Layer::Cached))?, path: path.to_owned() })
    }

    pub(crate) fn open_or_create(path: &Path) -> io::Result<Self> {
        if let Ok(file) = Self::open(path) {
            return Ok(file);
        }
        Ok(Self { inode: change(|disk| disk.create(path, Node::File(Default::default())))?, path: path.to_owned() })
    }

    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = Self::open_or_create(path)?;
        if file.size()? > 0 { file.set_len(0).map(|()| file) } else { Ok(file) }
    }

    pub(crate) fn size(&self) -> io::Result<u64> {
        on_disk(|disk| Ok(disk.tree.contents(self.inode)?.cached.size))
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        on_disk(|disk| Ok(disk.tree.contents(self.inode)?.cached.read_at(buffer, position)))
    }

    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        if self.read_at(buffer, position)? == buffer.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub(crate) fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_vectored_at(&[IoSlice::new(bytes)], position).map(drop)
    }

    pub(crate) fn write_vectored_at(&self, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        let bytes = Vec::from_iter(parts.iter().map(|part| &part[..])).concat();
        match bytes.len() {
            0 => Ok(0),
            length => self.write(Write::Bytes { position: position as usize, bytes }).map(|()| length),
        }
    }

    pub(crate) fn set_len(&self, size: u64) -> io::Result<()> {
        self.write(Write::Resize(size))
    }

    pub(crate) fn preallocate(&self, bytes: u64) -> io::Result<()> {
        change(|disk| disk.preallocate(self.inode, bytes))
    }

    pub(crate) fn sync_data(&self) -> io::Result<()> {
        sync(Some(self.inode), &self.path)
    }

    fn write(&self, write: Write) -> io::Result<()> {
        check_for_failure(&self.path)?;
        let now = super::wall_clock();
        change(|disk| {
            disk.write(self.inode, write)?;
            disk.tree.contents(self.inode).map(|contents| contents.modified = Some(now))
        })
    }
}
