//! A small file system for one node, which outlasts the node's restarts.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use raftsman_tests::{Node, require};

/// A tmpfs in a mount namespace of its own. A shell keeps that alive until its input closes.
pub(crate) struct SmallDisk {
    shell: Child,
    /// The node's directory, as this process reaches it.
    pub(crate) path: PathBuf,
}

impl SmallDisk {
    /// Gives the node a tmpfs with these mount options, from its next start.
    pub(crate) fn mount(node: &mut Node, options: &str) -> Self {
        require("unshare -rm true");
        fs::create_dir_all(&node.directory).unwrap();
        let script = r#"mount -t tmpfs -o "$0" tmpfs "$1" && echo mounted && read _"#;
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script, options]).arg(&node.directory);
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "mounted");
        node.wrapper =
            format!("nsenter -U -m --preserve-credentials -t {}", shell.id()).split(' ').map(String::from).collect();
        Self { path: format!("/proc/{}/root{}", shell.id(), node.directory.display()).into(), shell }
    }

    /// Takes every free byte, as another program might.
    pub(crate) fn fill_bytes(&self) {
        let mut filler = File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        while filler.write_all(&[0; 1 << 16]).is_ok() {}
    }

    /// Takes every free inode.
    pub(crate) fn fill_inodes(&self) {
        let names = (0..).map(|number| self.path.join(format!("filler.{number}")));
        names.map_while(|name| File::create(name).ok()).for_each(drop);
    }

    pub(crate) fn remove_fillers(&self) {
        let entries = fs::read_dir(&self.path).unwrap().map(Result::unwrap);
        let fillers = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"filler"));
        fillers.for_each(|filler| fs::remove_file(filler.path()).unwrap());
    }

    /// The bytes and the inodes that are free.
    pub(crate) fn free(&self) -> (u64, u64) {
        let disk = rustix::fs::statvfs(&self.path).unwrap();
        (disk.f_bavail * disk.f_frsize, disk.f_favail)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // `wait` closes the shell's input first.
        let _ = self.shell.wait();
    }
}
