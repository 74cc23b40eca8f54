//! One child process of `raftsman dev`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, anyhow};
use raftsman_controller::ExitReason;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Args;
use crate::client_security::Transport;
use crate::output::commas;
use crate::ready::not_ready_reason;
use crate::server::KAFKA_PREFIX;
use crate::signals::HANGUP_STATUS;
use raftsman_metadata::Address;

const NODE_COUNT: u16 = 3;
const FIRST_KAFKA_PORT: u16 = 9092;
const FIRST_PEER_PORT: u16 = 9192;
const FIRST_ADMIN_PORT: u16 = 9644;
pub(super) const MAX_PORT_OFFSET: u16 = u16::MAX - (FIRST_ADMIN_PORT + NODE_COUNT - 1);

/// The variable that is set for a child whose standard input is a pipe that `dev` holds open.
const SUPERVISED: &str = "RAFTSMAN_SUPERVISED";
/// This timeout keeps a frozen node from holding up the news of the others.
const READY_CHECK_TIMEOUT: Duration = Duration::from_millis(500);
/// How much of its log a failed node shows: enough for an error and its advice.
const LOG_TAIL_LINES: usize = 5;
const LOG_TAIL_BYTES: u64 = 8 << 10;

pub(super) struct Node {
    pub(super) id: u16,
    pub(super) kafka: SocketAddr,
    pub(super) admin: SocketAddr,
    pub(super) log: PathBuf,
    peer: SocketAddr,
    data_dir: PathBuf,
    arguments: Vec<OsString>,
    process: Option<Process>,
    /// Whether the node's last run ended because it was decommissioned.
    is_decommissioned: bool,
}

struct Process {
    child: Child,
    /// The child's standard input, which closes however `dev` ends. `Child::wait` would close it early.
    _lifeline: Option<tokio::process::ChildStdin>,
    /// Where this run's part of the log begins.
    log_start: u64,
    ready: bool,
}

pub(super) enum Change {
    Ready,
    Decommissioned,
    /// The description completes a sentence that begins with the node's name.
    Exited {
        description: String,
    },
}

impl Node {
    pub(super) fn three(args: &Args) -> Vec<Self> {
        let address =
            |first: u16, id: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, first + (id - 1) + args.port_offset));
        let voters = commas((1..=NODE_COUNT).map(|id| format!("{id}@{}", address(FIRST_PEER_PORT, id))));
        let node = |id| {
            let [kafka, peer, admin] = [FIRST_KAFKA_PORT, FIRST_PEER_PORT, FIRST_ADMIN_PORT].map(|at| address(at, id));
            let flags = format!(
                "server --node-id {id} --roles broker,controller --listen {kafka} --peer-listen {peer} \
                 --admin-listen {admin} --voters {voters}"
            );
            let settings = args.set.iter().flat_map(|(key, value)| ["--set".into(), format!("{key}={value}").into()]);
            let arguments = flags.split(' ').map(OsString::from).chain(settings).collect();
            let data_dir = args.data_dir.join(format!("node{id}"));
            Self {
                id,
                kafka,
                admin,
                log: data_dir.with_extension("log"),
                peer,
                data_dir,
                arguments,
                process: None,
                is_decommissioned: false,
            }
        };
        (1..=NODE_COUNT).map(node).collect()
    }

    /// Fails if a port is taken, since another cluster there would answer for this node that it is ready.
    pub(super) fn check_ports(&self) -> anyhow::Result<()> {
        [self.kafka, self.peer, self.admin].into_iter().try_for_each(|address| {
            TcpListener::bind(address).map(drop).map_err(|error| {
                anyhow!(
                    "node {} cannot listen on {address}: {error}\nStop what listens there, or move every port with \
                     --port-offset and use another --data-dir.",
                    self.id
                )
            })
        })
    }

    pub(super) fn start(&mut self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.data_dir).with_context(|| format!("cannot create {}", self.data_dir.display()))?;
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.with_context(|| format!("cannot open {}", self.log.display()))?;
        let log_start = log.metadata()?.len();
        let program = env::current_exe()?;
        let mut command = Command::new(&program);
        // In a developer's shell, `KAFKA_*` variables are meant for a client, or for some other broker.
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(KAFKA_PREFIX)) {
            command.env_remove(name);
        }
        let mut child = command
            .args(&self.arguments)
            .arg("--data-dir")
            .arg(&self.data_dir)
            .env(SUPERVISED, "1")
            // One advertised address cannot be right for three nodes.
            .env_remove("RAFTSMAN_ADVERTISE")
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            // A group of its own keeps the terminal's Ctrl-C from the node, so that it gets one signal, from here.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {} for node {}", program.display(), self.id))?;
        self.is_decommissioned = false;
        self.process = Some(Process { _lifeline: child.stdin.take(), child, log_start, ready: false });
        Ok(())
    }

    /// Checks whether the node has exited or become ready, and reports each change once.
    pub(super) async fn poll(&mut self) -> io::Result<Option<Change>> {
        let Some(process) = &mut self.process else { return Ok(None) };
        if let Some(status) = process.child.try_wait()? {
            let log_start = process.log_start;
            self.process = None;
            return Ok(Some(self.handle_exit(status, log_start)));
        }
        if process.ready {
            return Ok(None);
        }
        let admin = Address { host: self.admin.ip().to_string(), port: self.admin.port() };
        let answer = timeout(READY_CHECK_TIMEOUT, not_ready_reason(&Transport::default(), &admin)).await;
        process.ready = matches!(answer, Ok(Ok(None)));
        Ok(process.ready.then_some(Change::Ready))
    }

    pub(super) fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.ready)
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.process.as_ref()?.child.id()
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            // The call fails only if the process is gone, which is what every signal here is for.
            let _ = kill_process(pid, signal);
        }
    }

    pub(super) async fn exit(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.child.wait().await;
        }
    }

    /// What to tell the user while the directory holds a decommissioned node's data, which the cluster would refuse.
    pub(super) fn decommission_advice(&self) -> Option<String> {
        let has_data = || fs::read_dir(&self.data_dir).is_ok_and(|mut entries| entries.next().is_some());
        let (id, directory) = (self.id, self.data_dir.display());
        (self.is_decommissioned && has_data()).then(|| {
            format!("Node {id} is decommissioned. To add a new node {id}, empty {directory}, then type {id} and Enter.")
        })
    }

    /// Tells why the node exited. Only its log shows a decommission, since the status is that of any clean stop.
    fn handle_exit(&mut self, status: ExitStatus, log_start: u64) -> Change {
        let last_message = ExitReason::Decommissioned.to_string();
        let has_it = |lines: Vec<String>| lines.iter().any(|line| line.contains(&last_message));
        self.is_decommissioned = status.success() && self.log_tail(log_start).is_ok_and(has_it);
        if self.is_decommissioned {
            Change::Decommissioned
        } else {
            Change::Exited { description: self.describe_exit(status, log_start) }
        }
    }

    fn describe_exit(&self, status: ExitStatus, log_start: u64) -> String {
        if status.success() || status.code() == Some(HANGUP_STATUS) {
            return "has stopped.".into();
        }
        if status.signal() == Some(Signal::KILL.as_raw()) {
            return "was killed.".into();
        }
        let lines = self.log_tail(log_start).unwrap_or_else(|error| vec![format!("(unreadable: {error})")]);
        let last_lines = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
        format!("failed ({status}). {} ends:\n  {}", self.log.display(), last_lines.join("\n  "))
    }

    fn log_tail(&self, log_start: u64) -> io::Result<Vec<String>> {
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(log_start.max(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES))))?;
        BufReader::new(log).split(b'\n').map(|line| Ok(String::from_utf8_lossy(&line?).into())).collect()
    }
}

/// In a child of `dev`, arranges a graceful stop for when `dev` is gone, even if it was killed. Otherwise does nothing.
pub(crate) fn stop_with_supervisor() {
    if env::var_os(SUPERVISED).is_some() {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            kill_process(getpid(), Signal::TERM)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_port_moves_by_the_offset() {
        let set = vec![("num.partitions".into(), "3".into())];
        let nodes = Node::three(&Args { data_dir: "data".into(), port_offset: 1000, set });
        assert_eq!(
            nodes[1].arguments.join(" ".as_ref()),
            "server --node-id 2 --roles broker,controller --listen 127.0.0.1:10093 --peer-listen 127.0.0.1:10193 \
             --admin-listen 127.0.0.1:10645 --voters 1@127.0.0.1:10192,2@127.0.0.1:10193,3@127.0.0.1:10194 \
             --set num.partitions=3"
        );
        let highest = Node::three(&Args { data_dir: "data".into(), port_offset: MAX_PORT_OFFSET, set: Vec::new() });
        assert_eq!(highest[2].admin.port(), u16::MAX);
    }

    #[test]
    fn a_failure_has_it_with_the_log_of_that_run_alone() {
        let directory = tempfile::tempdir().unwrap();
        let node = Node::three(&Args { data_dir: directory.path().into(), port_offset: 0, set: Vec::new() }).remove(0);
        fs::write(&node.log, "earlier\nerror: the directory is locked\n").unwrap();
        let description = node.describe_exit(ExitStatus::from_raw(1 << 8), 8);
        assert!(description.ends_with("node1.log ends:\n  error: the directory is locked"), "{description}");
    }

    #[test]
    fn a_decommissioned_node_may_start_only_with_an_empty_directory() {
        let directory = tempfile::tempdir().unwrap();
        let mut node =
            Node::three(&Args { data_dir: directory.path().into(), port_offset: 0, set: Vec::new() }).remove(0);
        fs::create_dir_all(node.data_dir.join("raft")).unwrap();
        let earlier_run = format!("INFO {}\nINFO stopped\n", ExitReason::Decommissioned);
        fs::write(&node.log, format!("{earlier_run}INFO stopped\n")).unwrap();

        assert!(matches!(node.handle_exit(ExitStatus::default(), earlier_run.len() as u64), Change::Exited { .. }));
        assert_eq!(node.decommission_advice(), None);
        assert!(matches!(node.handle_exit(ExitStatus::default(), 0), Change::Decommissioned));
        assert!(node.decommission_advice().unwrap().starts_with("Node 1 is decommissioned."));
        fs::remove_dir(node.data_dir.join("raft")).unwrap();
        assert_eq!(node.decommission_advice(), None);
    }
}
