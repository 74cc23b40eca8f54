//! One `raftsman server`, through any number of restarts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::{fs, io};

use anyhow::ensure;
use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};

use crate::ports::Addresses;
use crate::{Admin, Client, Credentials, Process, Reaper, Replica, http, until};

pub struct Node {
    pub id: i32,
    pub directory: PathBuf,
    /// The flags of `raftsman server`, but for the id, the directory and the addresses.
    pub flags: Vec<String>,
    /// A command that becomes the node, such as `ip netns exec NAME`.
    pub wrapper: Vec<String>,
    /// The credentials of this node's clients, unless they are given others.
    pub credentials: Credentials,
    pub(crate) addresses: Addresses,
    pub(crate) log: PathBuf,
    binary: PathBuf,
    reaper: Rc<Reaper>,
    process: Option<Process>,
    is_frozen: bool,
}

impl Node {
    pub(crate) fn new(id: i32, directory: PathBuf, addresses: Addresses, binary: PathBuf, reaper: Rc<Reaper>) -> Self {
        let (log, flags, wrapper) = (directory.with_extension("log"), Vec::new(), Vec::new());
        Self {
            id,
            directory,
            flags,
            wrapper,
            credentials: Credentials::default(),
            addresses,
            log,
            binary,
            reaper,
            process: None,
            is_frozen: false,
        }
    }

    pub fn flag(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.flags.extend([name.to_owned(), value.to_string()]);
        self
    }

    /// From its next start, the node takes these for the peer addresses of voters 1, 2 and so on.
    pub fn set_voters(&mut self, addresses: &[SocketAddr]) {
        let voters = Vec::from_iter((1..).zip(addresses).map(|(id, address)| format!("{id}@{address}")));
        let flag = self.flags.iter().position(|flag| flag == "--voters").expect("every node is given voters");
        self.flags[flag + 1] = voters.join(",");
    }

    /// From its next start, the node listens for other nodes here.
    pub fn move_peer_listener(&mut self, address: SocketAddr) {
        self.addresses.peer = address;
    }

    /// Starts the node, and returns once it serves, which takes a quorum.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "node {} is running already", self.id);
        let mut words = self.wrapper.iter().map(PathBuf::from).chain([self.binary.clone()]);
        let mut command = Command::new(words.next().unwrap());
        let Addresses { kafka, peer, admin } = self.addresses;
        let flags =
            format!("server --node-id {} --listen {kafka} --peer-listen {peer} --admin-listen {admin}", self.id);
        command.args(words).args(flags.split(' ')).arg("--data-dir").arg(&self.directory).args(&self.flags);
        self.process = Some(self.reaper.spawn(&mut command, &self.log));
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        until(&format!("node {} is ready", self.id), || {
            self.assert_alive();
            ensure!(self.process().output().contains(" is ready: "), "it has not said so");
            Ok(())
        });
    }

    /// Kills the node, as `kill -9` does.
    #[track_caller]
    pub fn kill(&mut self) {
        self.assert_alive();
        (self.process, self.is_frozen) = (None, false);
    }

    /// Ends a node that may have died already, and returns the output of its last run.
    pub fn kill_unless_exited(&mut self) -> String {
        let mut process = self.process.take().expect("the node is not running");
        if process.status().is_none() {
            process.signal(Signal::KILL);
            process.wait();
        }
        process.output()
    }

    pub fn has_exited(&mut self) -> bool {
        self.death().is_some()
    }

    /// Asks for a graceful stop. [`Self::wait_until_stopped`] comes next.
    pub fn terminate(&self) {
        self.process().signal(Signal::TERM);
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.terminate();
        self.wait_until_stopped();
    }

    #[track_caller]
    pub fn wait_until_stopped(&mut self) {
        let (status, _) = self.wait_for_exit();
        assert!(status.success(), "node {} ended with {status}", self.id);
    }

    /// Waits for the node to exit with an error, and returns that line, which need not be the last in the log.
    #[track_caller]
    pub fn wait_for_failure(&mut self) -> String {
        let (status, output) = self.wait_for_exit();
        assert_eq!(status.code(), Some(1), "the exit status of node {}", self.id);
        output.lines().find(|line| line.starts_with("error: ")).unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> (ExitStatus, String) {
        let mut process = self.process.take().expect("the node is not running");
        (process.wait(), process.output())
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
        let stopped_or_dead = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.process().pid()), stopped_or_dead).unwrap();
        self.is_frozen = true;
    }

    pub fn thaw(&mut self) {
        if std::mem::take(&mut self.is_frozen) {
            self.process().signal(Signal::CONT);
        }
    }

    /// Kills the node, and leaves it an empty disk.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.directory).unwrap();
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_running() && !self.is_frozen
    }

    pub(crate) fn is_broker(&self) -> bool {
        !self.flags.windows(2).any(|pair| pair == ["--roles", "controller"])
    }

    /// How the node ended, if it did so unasked.
    pub(crate) fn death(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.status()
    }

    #[track_caller]
    fn assert_alive(&mut self) {
        assert_eq!(self.death(), None, "node {} ended by itself", self.id);
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the node is not running")
    }

    /// The log of all the node's runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for text in the log, which a node writes a moment after it has acted.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        until(&format!("node {} logs {text:?}", self.id), || {
            ensure!(self.log().contains(text), "it has not");
            Ok(())
        });
    }

    pub fn kafka_address(&self) -> SocketAddr {
        self.addresses.kafka
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.addresses.admin
    }

    pub fn peer_address(&self) -> SocketAddr {
        self.addresses.peer
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.client_as(&self.credentials).expect("cannot connect")
    }

    #[track_caller]
    pub fn client_as(&self, credentials: &Credentials) -> io::Result<Client> {
        Client::try_connect_as(self.addresses.kafka, credentials)
    }

    pub fn admin(&self) -> Admin {
        self.admin_as(&self.credentials)
    }

    pub fn admin_as(&self, credentials: &Credentials) -> Admin {
        Admin::at_as(self.addresses.admin, credentials)
    }

    /// Gets a page from the node's admin port.
    #[track_caller]
    pub fn get(&self, path: &str) -> http::Response {
        self.get_as(&self.credentials, path)
    }

    /// Waits until a page has `text`. A page of records that is slow to fill leaves the rest to the browser's script.
    #[track_caller]
    pub fn see(&self, path: &str, text: &str) -> http::Response {
        until(&format!("{path} shows {text:?}"), || {
            let response = self.get(path);
            anyhow::ensure!(response.body.contains(text), "it is {response:?}");
            Ok(response)
        })
    }

    #[track_caller]
    pub fn get_as(&self, credentials: &Credentials, path: &str) -> http::Response {
        let address = self.addresses.admin;
        http::send(address, credentials, &format!("GET {path} HTTP/1.0\r\nHost: {address}")).unwrap()
    }

    /// The node's files of a partition such as `orders-0`.
    pub fn replica(&self, partition: &str) -> Replica {
        Replica { directory: self.directory.join(partition) }
    }
}
