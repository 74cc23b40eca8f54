//! A machine's disk: its room, its faults, and what a test may see of it.

pub(super) mod contents;
pub(super) mod tree;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use self::contents::{BLOCK_BYTES, Write};
use self::tree::{Inode, Layer, Node, Relink, Tree};

pub struct Disk {
    pub state: DiskState,
    /// How long a sync takes, give or take a half.
    pub sync_time: Duration,
    pub total_bytes: u64,
    pub total_inodes: u64,
    /// What something other than the process has filled.
    pub foreign_bytes: u64,
    pub foreign_inodes: u64,
    /// The power fails when this many more changes and syncs have been asked for.
    pub power_fails_after: Option<u32>,
    pub open_file_limit: u64,
    power_cuts: u32,
    pub(super) tree: Tree,
    /// The blocks of each inode that has a name.
    usage: BTreeMap<Inode, u64>,
    used_blocks: u64,
    /// The number of the last change.
    pub(super) changes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskState {
    Sound,
    /// Writes reach the page cache, and no sync returns.
    SyncsHang,
    /// No change returns either, as under `fsfreeze`.
    Frozen,
    /// This share of the writes and syncs fail, on the files whose paths hold `part`.
    Failing {
        share: f32,
        part: &'static str,
    },
}

/// All that a disk held at one moment, synced or not.
#[derive(Clone, Default)]
pub struct DiskCopy(Tree);

impl Default for Disk {
    fn default() -> Self {
        Self {
            state: DiskState::Sound,
            sync_time: Duration::from_micros(500),
            total_bytes: 1 << 30,
            total_inodes: 1 << 16,
            foreign_bytes: 0,
            foreign_inodes: 0,
            power_fails_after: None,
            open_file_limit: 1 << 16,
            power_cuts: 0,
            tree: Tree::default(),
            usage: BTreeMap::new(),
            used_blocks: 0,
            changes: 0,
        }
    }
}

impl Disk {
    /// The paths of the files at or under `path`.
    pub fn files(&self, path: &Path) -> Vec<PathBuf> {
        let found = self.tree.walk(path, Layer::Cached).into_iter();
        found.filter(|(_, inode)| matches!(self.tree.nodes[*inode], Node::File(_))).map(|(path, _)| path).collect()
    }

    /// What a process would read.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let Node::File(contents) = &self.tree.nodes[self.tree.find(path, Layer::Cached).ok()?] else { return None };
        Some(contents.cached.to_vec())
    }

    /// What no power cut can take away.
    pub fn read_durable(&self, path: &Path) -> Option<Vec<u8>> {
        let Node::File(contents) = &self.tree.nodes[self.tree.find(path, Layer::Durable).ok()?] else { return None };
        Some(contents.durable.to_vec())
    }

    pub fn flip_bit(&mut self, path: &Path, position: usize, bit: u8) {
        if let Ok(contents) = self.tree.find(path, Layer::Cached).and_then(|file| self.tree.contents(file)) {
            contents.flip_bit(position, bit);
        }
    }

    /// Durably puts a file on the disk, with the directories that it needs, however full the disk is.
    pub fn plant(&mut self, path: &Path, bytes: Vec<u8>) {
        for part in Vec::from_iter(path.ancestors()).into_iter().rev().skip(1) {
            if part == path || self.tree.find(part, Layer::Cached).is_err() {
                let entry = self.tree.entry(part, Some(self.tree.nodes.len())).expect("its parent was just made");
                self.tree.nodes.push(if part == path { Node::File(Default::default()) } else { Node::directory() });
                self.relink(vec![entry.clone()]);
                self.tree.sync_directory(entry.directory, self.changes);
            }
        }
        let contents = self.tree.contents(self.tree.nodes.len() - 1).expect("it was just made");
        contents.write(0, Write::Bytes { position: 0, bytes });
        contents.finish_sync(0, true);
        self.count_usage();
    }

    pub fn copy(&self) -> DiskCopy {
        let mut tree = self.tree.clone();
        tree.sync_everything(u64::MAX);
        DiskCopy(tree)
    }

    /// Replaces all that the disk holds, while no process runs. The default copy is blank.
    pub fn restore(&mut self, DiskCopy(tree): DiskCopy) {
        self.tree = tree;
        self.count_usage();
    }

    pub fn power_cuts(&self) -> u32 {
        self.power_cuts
    }

    pub fn free_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.foreign_bytes + self.used_blocks * BLOCK_BYTES)
    }

    pub fn free_inodes(&self) -> u64 {
        self.total_inodes.saturating_sub(self.foreign_inodes + self.usage.len() as u64)
    }

    pub(super) fn is_hung(&self) -> bool {
        matches!(self.state, DiskState::SyncsHang | DiskState::Frozen)
    }

    pub(super) fn lose_power(&mut self, chance: &mut fastrand::Rng) {
        (self.power_cuts, self.power_fails_after) = (self.power_cuts + 1, None);
        self.tree.lose_power(chance);
        self.count_usage();
    }

    pub(super) fn create(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        let inode = self.tree.nodes.len();
        let entry = self.tree.entry(path, Some(inode))?;
        let blocks = u64::from(matches!(node, Node::Directory { .. }));
        if self.tree.find(path, Layer::Cached).is_ok() {
            return Err(Errno::EXIST.into());
        }
        if self.free_inodes() == 0 || self.free_bytes() < blocks * BLOCK_BYTES {
            return Err(Errno::NOSPC.into());
        }
        self.tree.nodes.push(node);
        self.usage.insert(inode, blocks);
        self.used_blocks += blocks;
        self.relink(vec![entry]);
        Ok(inode)
    }

    /// Removes a file or an empty directory.
    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.release(self.tree.find(path, Layer::Cached)?)?;
        self.tree.entry(path, None).map(|entry| self.relink(vec![entry]))
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let change =
            vec![self.tree.entry(from, None)?, self.tree.entry(to, Some(self.tree.find(from, Layer::Cached)?))?];
        if let Ok(replaced) = self.tree.find(to, Layer::Cached) {
            self.release(replaced)?;
        }
        self.relink(change);
        Ok(())
    }

    pub(super) fn write(&mut self, file: Inode, write: Write) -> io::Result<()> {
        let size = write.size_after(self.tree.contents(file)?.cached.size);
        self.changes += 1;
        let number = self.changes;
        self.resize(file, size, |contents| contents.write(number, write))
    }

    pub(super) fn preallocate(&mut self, file: Inode, bytes: u64) -> io::Result<()> {
        self.resize(file, bytes, |contents| contents.preallocated = bytes)
    }

    /// Ends a sync that began after the change of this `number`, of one inode or of all.
    pub(super) fn finish_sync(&mut self, inode: Option<Inode>, number: u64, has_succeeded: bool) {
        match inode.map(|inode| (inode, &mut self.tree.nodes[inode])) {
            Some((_, Node::File(contents))) => contents.finish_sync(number, has_succeeded),
            _ if !has_succeeded => {}
            Some((directory, Node::Directory { .. })) => self.tree.sync_directory(directory, number),
            None => self.tree.sync_everything(number),
        }
    }

    /// Makes a change after which a file takes at least `size` bytes, if there is room for that.
    fn resize(&mut self, file: Inode, size: u64, change: impl FnOnce(&mut contents::Contents)) -> io::Result<()> {
        let (free, contents) = (self.free_bytes() / BLOCK_BYTES, self.tree.contents(file)?);
        if size.div_ceil(BLOCK_BYTES) > contents.blocks() + free {
            return Err(Errno::NOSPC.into());
        }
        change(contents);
        if let Some(blocks) = self.usage.get_mut(&file) {
            self.used_blocks = self.used_blocks + contents.blocks() - std::mem::replace(blocks, contents.blocks());
        }
        Ok(())
    }

    fn release(&mut self, inode: Inode) -> io::Result<()> {
        if self.tree.entries(inode, Layer::Cached).is_ok_and(|entries| !entries.is_empty()) {
            return Err(Errno::NOTEMPTY.into());
        }
        self.used_blocks -= self.usage.remove(&inode).unwrap_or(0);
        Ok(())
    }

    fn relink(&mut self, change: Vec<Relink>) {
        self.changes += 1;
        self.tree.relink(self.changes, change);
    }

    fn count_usage(&mut self) {
        let blocks =
            |inode: Inode| if let Node::File(contents) = &self.tree.nodes[inode] { contents.blocks() } else { 1 };
        self.usage = self
            .tree
            .walk(Path::new("/"), Layer::Cached)
            .into_iter()
            .map(|(_, inode)| (inode, blocks(inode)))
            .collect();
        self.used_blocks = self.usage.values().sum();
    }
}
