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
use raftsman_controller::Ending;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Args;
use crate::client_security::Transport;
use crate::interrupt::HANGUP_STATUS;
use crate::output::commas;
use crate::ready::answers_ready;
use crate::server::KAFKA_PREFIX;
use raftsman_metadata::Address;

const NODE_COUNT: u16 = 3;
const FIRST_KAFKA_PORT: u16 = 9092;
const FIRST_PEER_PORT: u16 = 9192;
const FIRST_ADMIN_PORT: u16 = 9644;
pub(super) const MAX_PORT_OFFSET: u16 = u16::MAX - (FIRST_ADMIN_PORT + NODE_COUNT - 1);

/// Set for a child whose standard input is a pipe that `dev` holds open.
const SUPERVISED: &str = "RAFTSMAN_SUPERVISED";
/// Keeps a frozen node from holding up the news of the others.
const READY_CHECK_TIMEOUT: Duration = Duration::from_millis(500);
/// How much of its log a failed node shows: enough for an error and its advice.
const LAST_WORDS_LINES: usize = 5;
const LAST_WORDS_BYTES: u64 = 8 << 10;

pub(super) struct Node {
    pub(super) id: u16,
    pub(super) kafka: SocketAddr,
    pub(super) admin: SocketAddr,
    pub(super) log: PathBuf,
    peer: SocketAddr,
    data_dir: PathBuf,
    arguments: Vec<OsString>,
    process: Option<Process>,
    /// Its last run ended because it was decommissioned.
    is_retired: bool,
}

struct Process {
    child: Child,
    /// Closes when `dev` ends, however it ends. `Child::wait` would close it early.
    _lifeline: Option<tokio::process::ChildStdin>,
    /// Where this run's part of the log begins.
    log_start: u64,
    ready: bool,
}

pub(super) enum Change {
    Ready,
    Decommissioned,
    /// The account completes a sentence that begins with the node's name.
    Exited {
        account: String,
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
                is_retired: false,
            }
        };
        (1..=NODE_COUNT).map(node).collect()
    }

    /// Without this, another cluster on the same ports would answer for this node that it is ready.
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
        // In a developer's shell these are meant for a client, or for some other broker.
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
            // Keeps the terminal's Ctrl-C from the nodes, so that each gets one signal, from here.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {} for node {}", program.display(), self.id))?;
        self.is_retired = false;
        self.process = Some(Process { _lifeline: child.stdin.take(), child, log_start, ready: false });
        Ok(())
    }

    /// Reports each change once.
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
        let answer = timeout(READY_CHECK_TIMEOUT, answers_ready(&Transport::default(), &admin)).await;
        process.ready = matches!(answer, Ok(Ok(true)));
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
            // It fails only if the process is gone, which is what every signal here is for.
            let _ = kill_process(pid, signal);
        }
    }

    pub(super) async fn exit(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.child.wait().await;
        }
    }

    /// `Some` while its directory holds the data of a decommissioned node, with which the cluster would refuse it.
    pub(super) fn retirement(&self) -> Option<String> {
        let has_data = || fs::read_dir(&self.data_dir).is_ok_and(|mut entries| entries.next().is_some());
        let (id, directory) = (self.id, self.data_dir.display());
        (self.is_retired && has_data()).then(|| {
            format!("Node {id} is decommissioned. To add a new node {id}, empty {directory}, then type {id} and Enter.")
        })
    }

    /// A decommissioned node exits as any other does that stops, so only its log tells.
    fn handle_exit(&mut self, status: ExitStatus, log_start: u64) -> Change {
        let farewell = Ending::Decommissioned.to_string();
        let is_told = |lines: Vec<String>| lines.iter().any(|line| line.contains(&farewell));
        self.is_retired = status.success() && self.log_tail(log_start).is_ok_and(is_told);
        if self.is_retired {
            Change::Decommissioned
        } else {
            Change::Exited { account: self.account(status, log_start) }
        }
    }

    fn account(&self, status: ExitStatus, log_start: u64) -> String {
        if status.success() || status.code() == Some(HANGUP_STATUS) {
            return "has stopped.".into();
        }
        if status.signal() == Some(Signal::KILL.as_raw()) {
            return "was killed.".into();
        }
        let lines = self.log_tail(log_start).unwrap_or_else(|error| vec![format!("(unreadable: {error})")]);
        let last_words = &lines[lines.len().saturating_sub(LAST_WORDS_LINES)..];
        format!("failed ({status}). {} ends:\n  {}", self.log.display(), last_words.join("\n  "))
    }

    fn log_tail(&self, log_start: u64) -> io::Result<Vec<String>> {
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(log_start.max(log.metadata()?.len().saturating_sub(LAST_WORDS_BYTES))))?;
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
    fn a_failure_is_told_with_the_log_of_that_run_alone() {
        let directory = tempfile::tempdir().unwrap();
        let node = Node::three(&Args { data_dir: directory.path().into(), port_offset: 0, set: Vec::new() }).remove(0);
        fs::write(&node.log, "earlier\nerror: the directory is locked\n").unwrap();
        let account = node.account(ExitStatus::from_raw(1 << 8), 8);
        assert!(account.ends_with("node1.log ends:\n  error: the directory is locked"), "{account}");
    }

    #[test]
    fn a_decommissioned_node_may_start_only_with_an_empty_directory() {
        let directory = tempfile::tempdir().unwrap();
        let mut node =
            Node::three(&Args { data_dir: directory.path().into(), port_offset: 0, set: Vec::new() }).remove(0);
        fs::create_dir_all(node.data_dir.join("raft")).unwrap();
        let earlier_run = format!("INFO {}\nINFO stopped\n", Ending::Decommissioned);
        fs::write(&node.log, format!("{earlier_run}INFO stopped\n")).unwrap();

        assert!(matches!(node.handle_exit(ExitStatus::default(), earlier_run.len() as u64), Change::Exited { .. }));
        assert_eq!(node.retirement(), None);
        assert!(matches!(node.handle_exit(ExitStatus::default(), 0), Change::Decommissioned));
        assert!(node.retirement().unwrap().starts_with("Node 1 is decommissioned."));
        fs::remove_dir(node.data_dir.join("raft")).unwrap();
        assert_eq!(node.retirement(), None);
    }
}
