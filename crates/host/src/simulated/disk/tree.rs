//! Directories and their entries. An entry is durable only once its directory has been synced, as POSIX has it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::contents::Contents;

/// An inode's number, which is never used again.
pub(in crate::simulated) type Inode = usize;
const ROOT: Inode = 0;

type Entries = BTreeMap<OsString, Inode>;

#[derive(Clone)]
pub(in crate::simulated) struct Tree {
    pub(in crate::simulated) nodes: Vec<Node>,
    /// The changes of entries that only the cache has, each with its number in the disk's order.
    dirty: Vec<(u64, Vec<Relink>)>,
}

#[derive(Clone)]
pub(in crate::simulated) enum Node {
    File(Contents),
    Directory { cached: Entries, durable: Entries },
}

/// A name in a directory is given to an inode, or removed. A rename is two of these, which last or are lost together.
#[derive(Clone)]
pub(in crate::simulated) struct Relink {
    pub(in crate::simulated) directory: Inode,
    pub(in crate::simulated) name: OsString,
    pub(in crate::simulated) target: Option<Inode>,
}

/// Which of a disk's two states to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::simulated) enum Layer {
    Cached,
    Durable,
}

impl Default for Tree {
    fn default() -> Self {
        Self { nodes: vec![Node::directory()], dirty: Vec::new() }
    }
}

impl Node {
    pub(in crate::simulated) fn directory() -> Self {
        Self::Directory { cached: Entries::new(), durable: Entries::new() }
    }
}

impl Tree {
    pub(in crate::simulated) fn entries(&self, directory: Inode, layer: Layer) -> io::Result<&Entries> {
        match &self.nodes[directory] {
            Node::Directory { cached, durable } => Ok(if layer == Layer::Cached { cached } else { durable }),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        }
    }

    pub(in crate::simulated) fn contents(&mut self, file: Inode) -> io::Result<&mut Contents> {
        match &mut self.nodes[file] {
            Node::File(contents) => Ok(contents),
            Node::Directory { .. } => Err(Errno::ISDIR.into()),
        }
    }

    pub(in crate::simulated) fn find(&self, path: &Path, layer: Layer) -> io::Result<Inode> {
        let step = |at, name: &OsStr| Ok(*self.entries(at, layer)?.get(name).ok_or(Errno::NOENT)?);
        path.iter().filter(|name| !["/", "."].map(OsStr::new).contains(name)).try_fold(ROOT, step)
    }

    /// The change that would give `path` to `target`.
    pub(in crate::simulated) fn entry(&self, path: &Path, target: Option<Inode>) -> io::Result<Relink> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EXIST)?;
        let directory = self.find(parent, Layer::Cached)?;
        self.entries(directory, Layer::Cached).map(|_| Relink { directory, name: name.to_owned(), target })
    }

    /// All that lies at or under `path`, each directory before what it holds.
    pub(in crate::simulated) fn walk(&self, path: &Path, layer: Layer) -> Vec<(PathBuf, Inode)> {
        let mut found = Vec::from_iter(self.find(path, layer).map(|inode| (path.to_owned(), inode)));
        for next in 0.. {
            let Some((path, inode)) = found.get(next).cloned() else { break };
            found.extend(
                self.entries(inode, layer).into_iter().flatten().map(|(name, inode)| (path.join(name), *inode)),
            );
        }
        found
    }

    pub(super) fn relink(&mut self, number: u64, change: Vec<Relink>) {
        self.apply(&change, Layer::Cached);
        self.dirty.push((number, change));
    }

    /// Makes a directory's changes up to `number` durable, and with a rename the earlier changes of its other directory.
    pub(super) fn sync_directory(&mut self, directory: Inode, number: u64) {
        let (mut directories, mut synced) = (BTreeSet::from([directory]), Vec::new());
        for place in (0..self.dirty.partition_point(|(made, _)| *made <= number)).rev() {
            if self.dirty[place].1.iter().any(|relink| directories.contains(&relink.directory)) {
                let (_, change) = self.dirty.remove(place);
                directories.extend(change.iter().map(|relink| relink.directory));
                synced.push(change);
            }
        }
        synced.iter().rev().for_each(|change| self.apply(change, Layer::Durable));
    }

    pub(super) fn sync_everything(&mut self, number: u64) {
        let synced = Vec::from_iter(self.dirty.extract_if(.., |(made, _)| *made <= number));
        synced.iter().for_each(|(_, change)| self.apply(change, Layer::Durable));
        for node in &mut self.nodes {
            if let Node::File(contents) = node {
                contents.finish_sync(number, true);
            }
        }
    }

    /// Keeps the changes of entries up to some point, as a journal does, and of each file what it happens to keep.
    pub(super) fn lose_power(&mut self, chance: &mut fastrand::Rng) {
        let kept = if chance.bool() { chance.usize(..=self.dirty.len()) } else { 0 };
        std::mem::take(&mut self.dirty).iter().take(kept).for_each(|(_, change)| self.apply(change, Layer::Durable));
        for node in &mut self.nodes {
            match node {
                Node::File(contents) => contents.lose_power(chance),
                Node::Directory { cached, durable } => cached.clone_from(durable),
            }
        }
    }

    fn apply(&mut self, change: &[Relink], layer: Layer) {
        for Relink { directory, name, target } in change {
            if let Node::Directory { cached, durable } = &mut self.nodes[*directory] {
                let entries = if layer == Layer::Cached { cached } else { durable };
                match target {
                    Some(target) => entries.insert(name.clone(), *target),
                    None => entries.remove(name),
                };
            }
        }
    }
}
