//! A file system for each node, on a loop device, and hanging it or cutting its power.
//!
//! The images are in memory, since a loop device syncs one request at a time, and on a real disk that would be most of
//! a run. All mounts lie in this process's own mount namespace, and a loop device goes with its last mount, so the
//! kernel removes everything however the run ends.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use raftsman_tests::Cluster;
use rustix::process::Signal;

use crate::shell::run;

const IMAGES: &str = "/run/disks";
/// An image is sparse, so only what a node writes takes memory.
const DISK_BYTES: u64 = 4 << 30;

/// A node's file system. It is unmounted on drop, so that its directory can be removed. After a failure its image is
/// saved beside that directory.
pub(crate) struct Disk(PathBuf);

impl Disk {
    pub(crate) fn create(directory: &Path) -> anyhow::Result<Self> {
        fs::create_dir(directory)?;
        File::create(image(directory))?.set_len(DISK_BYTES)?;
        let lazily = ["-E", "lazy_itable_init=1,lazy_journal_init=1"];
        run(Command::new("mkfs.ext4").arg("-q").args(lazily).arg(image(directory)))?;
        mount(directory)?;
        Ok(Self(directory.to_owned()))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // The unmount is lazy, since the node may still be running.
        let _ = run(Command::new("umount").arg("--lazy").arg(&self.0));
        if thread::panicking() {
            let _ =
                run(Command::new("cp").arg("--sparse=always").arg(image(&self.0)).arg(self.0.with_extension("img")));
        }
    }
}

/// A file system on which every write waits, until this is dropped.
pub(crate) struct HungDisk(Child);

impl HungDisk {
    pub(crate) fn new(directory: &Path) -> Self {
        // The shell thaws the disk when its input ends, which happens even if this process is killed.
        let script = r#"trap '' INT TERM HUP; fsfreeze -f "$0" && echo && cat; fsfreeze -u "$0""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(directory).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut hung = Self(shell.spawn().unwrap());
        hung.0.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("fsfreeze failed");
        hung
    }
}

impl Drop for HungDisk {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        let _ = self.0.wait();
    }
}

/// Makes room for the disks of `nodes`, and finds out whether this machine has what a power cut takes.
pub(crate) fn prepare(nodes: i32) -> anyhow::Result<()> {
    fs::create_dir(IMAGES)?;
    let size = format!("size={}", DISK_BYTES * u64::from(nodes.unsigned_abs()));
    run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "none", IMAGES]))?;
    shut_down(&Disk::create(&Path::new(IMAGES).join("trial"))?.0)
}

/// Stops the nodes at one moment, and leaves on each one's disk only what had reached the device. A node that is
/// down already loses what it left in the page cache.
pub(crate) fn cut_power(cluster: &mut Cluster, ids: &[i32]) {
    ids.iter().for_each(|id| cluster[*id].thaw());
    let running: Vec<i32> = cluster.live().map(|node| node.id).filter(|id| ids.contains(id)).collect();
    running.iter().for_each(|id| cluster[*id].process().signal(Signal::STOP));
    ids.iter().for_each(|id| shut_down(&cluster[*id].directory).unwrap());
    running.iter().for_each(|id| cluster[*id].kill());
    for id in ids {
        let directory = &cluster[*id].directory;
        run(Command::new("umount").arg(directory)).and_then(|()| mount(directory)).unwrap();
    }
}

/// Has the kernel end all writes to the device at once, flushing neither data nor the journal. This is how file
/// systems' own tests cut power, and ext4 takes the same call as XFS.
fn shut_down(directory: &Path) -> anyhow::Result<()> {
    run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(directory))
}

fn mount(directory: &Path) -> anyhow::Result<()> {
    run(Command::new("mount").args(["-o", "loop,noinit_itable"]).arg(image(directory)).arg(directory))
}

fn image(directory: &Path) -> PathBuf {
    Path::new(IMAGES).join(directory.file_name().expect("it has a name")).with_extension("img")
}
