//! Watching, slowing and failing a node's real fsyncs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use raftsman_tests::{Node, require};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) struct Syncs {
    trace: PathBuf,
    uncounted: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Disk {
    /// Each sync is held this long before it begins, so that a reply which does not wait for it comes first.
    Slow(Duration),
    Failing,
}

impl Syncs {
    /// Traces the syncs of `files`, which lie in the node's directory, from its next start.
    pub(crate) fn trace(node: &mut Node, files: &[&str], disk: Disk) -> Self {
        require("strace -e trace=none true");
        let tampering = match disk {
            Disk::Slow(delay) => format!("delay_enter={}", delay.as_micros()),
            Disk::Failing => "error=EIO".into(),
        };
        // With -D the node stays our child. With -z a call is printed whole, after it succeeds and before it returns.
        let words = format!(
            "strace -D -f -qq -y -z --seccomp-bpf -e trace=fsync,fdatasync -e inject=fsync,fdatasync:{tampering}"
        );
        let (trace, text) = (node.directory.with_extension("strace"), |path: &Path| path.display().to_string());
        node.wrapper = words.split(' ').map(String::from).chain(["-o".into(), text(&trace)]).collect();
        node.wrapper.extend(files.iter().flat_map(|file| ["-P".into(), text(&node.directory.join(file))]));
        Self { trace, uncounted: 0 }
    }

    /// Kills a node along with its strace, which would keep it until the sync that it holds is due.
    pub(crate) fn kill_in_sync(node: &mut Node) {
        let status = fs::read_to_string(format!("/proc/{}/status", node.process().pid().as_raw_nonzero())).unwrap();
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")?.trim().parse().ok());
        node.process().signal(Signal::KILL);
        kill_process(tracer.and_then(Pid::from_raw).expect("the node is traced"), Signal::KILL).unwrap_or_default();
        node.kill_unless_exited();
    }

    /// How many syncs have finished in the node's current run.
    pub(crate) fn total(&self) -> usize {
        fs::read_to_string(&self.trace).unwrap().matches("sync(").count() - self.uncounted
    }

    pub(crate) fn reset_total(&mut self) {
        self.uncounted += self.total();
    }

    /// How many syncs of `file` have finished.
    pub(crate) fn count(&self, file: &str) -> usize {
        fs::read_to_string(&self.trace).unwrap().matches(&format!("/{file}>")).count()
    }
}
