//! What can be learned of a file or a file system, be it real or simulated.

use std::time::SystemTime;

#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub size: u64,
    pub is_file: bool,
    /// The time of the last write, if the file system keeps it.
    pub modified: Option<SystemTime>,
}

/// The size of a file system in bytes, and how many of them this process may still use.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub total: u64,
    pub available: u64,
    /// `None` if the file system has no fixed number of inodes, as Btrfs has not.
    pub inodes: Option<Inodes>,
}

/// How many files and directories a file system can hold, and how many more this process may make.
#[derive(Clone, Copy, Debug)]
pub struct Inodes {
    pub total: u64,
    pub available: u64,
}
