//! Child processes that never outlive the test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::until;

/// A shell that leads a process group, and kills it when its own input closes: on drop, or however this process ends.
pub struct Reaper(Child);

/// A child whose output goes to a file. It is killed on drop.
pub struct Process {
    child: Child,
    log: Box<Path>,
    log_start: usize,
}

impl Default for Reaper {
    fn default() -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", "trap '' HUP; read _; kill -KILL 0"]).process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("cannot run sh"))
    }
}

impl Reaper {
    /// Starts a child in the group, with its output appended to `log`.
    pub fn spawn(&self, command: &mut Command, log: &Path) -> Process {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        // The user's own settings must not point a test at a real cluster.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RAFTSMAN_")) {
            command.env_remove(name);
        }
        command.process_group(self.0.id().cast_signed());
        let spawned = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Process { child, log: log.into(), log_start }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes the shell's input first.
        let _ = self.0.wait();
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        until("a process exits", || self.status().with_context(|| format!("it says {}", self.output())))
    }

    /// What the child has written to stdout and stderr so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        until(&format!("a process says {text:?}"), || {
            let output = self.output();
            ensure!(output.contains(text), "it says {output}");
            Ok(())
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
