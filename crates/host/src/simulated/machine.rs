//! A machine, and all that can be done to it from outside.

use std::pin::Pin;

use tokio::runtime::Handle;

use super::disk::Disk;
use super::network::Link;
use super::world::{MachineState, ProcessId, with_world};

/// A machine with a disk, a wall clock and at most one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine(pub(super) usize);

/// A process's two runtimes. One goes on while the other waits for a disk.
pub struct Runtimes {
    pub main: Handle,
    pub control: Handle,
}

pub(super) type Main = Box<dyn FnOnce(Runtimes) -> Pin<Box<dyn Future<Output = ()> + Send>>>;

impl Machine {
    /// Adds a machine, which the others reach by its name.
    pub fn new(name: &str) -> Self {
        with_world(|world| {
            world.machines.push(MachineState { name: name.to_owned(), ..MachineState::default() });
            Self(world.machines.len() - 1)
        })
    }

    /// The machine that is running the caller, unless the caller's process has been ended meanwhile.
    pub fn current() -> Option<Self> {
        with_world(|world| world.is_alive(world.turn.process).then_some(world.turn.process.machine))
    }

    pub fn name(self) -> String {
        with_world(|world| world.machine(self).name.clone())
    }

    /// Switches the machine on if need be, and starts a process. It ends when `main` does.
    pub fn start<F: Future<Output = ()> + Send + 'static>(self, main: impl FnOnce(Runtimes) -> F + 'static) {
        with_world(|world| {
            let state = world.machine(self);
            assert!(!state.is_running, "{} is running already", state.name);
            (state.is_running, state.runs) = (true, state.runs + 1);
            let process = ProcessId { machine: self, run: state.runs };
            world.network.power_on(self);
            world.new_processes.push((process, Box::new(|runtimes| Box::pin(main(runtimes)))));
        });
    }

    pub fn is_running(self) -> bool {
        with_world(|world| world.machine(self).is_running)
    }

    /// Ends the process as `kill -9` does: its sockets close, and the page cache stays.
    pub fn kill(self) {
        with_world(|world| world.kill(self));
    }

    /// Ends the process with no word to its peers, and loses any part of what was not synced.
    pub fn cut_power(self) {
        with_world(|world| world.cut_power(self));
    }

    /// Stops or continues the process, as SIGSTOP and SIGCONT do.
    pub fn set_paused(self, is_paused: bool) {
        with_world(|world| world.machine(self).is_paused = is_paused);
    }

    /// Sets the wall clock so many seconds ahead of the true time.
    pub fn set_clock_error(self, seconds: i64) {
        with_world(|world| world.machine(self).clock_error_seconds = seconds);
    }

    /// Looks at the disk or changes it, in no time. `act` must not call into this crate otherwise.
    pub fn with_disk<T>(self, act: impl FnOnce(&mut Disk) -> T) -> T {
        with_world(|world| act(&mut world.machine(self).disk))
    }

    /// Looks at or changes the way from this machine to another. `act` must not call into this crate.
    pub fn with_link_to<T>(self, other: Self, act: impl FnOnce(&mut Link) -> T) -> T {
        with_world(|world| act(world.network.link(self, other)))
    }

    /// Resets each of the machine's connections at both ends, as a firewall that has lost its table does.
    pub fn reset_connections(self) {
        with_world(|world| world.network.reset_all(self));
    }
}
