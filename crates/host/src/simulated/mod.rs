//! Simulated machines, many to a thread, with one clock, one network and one source of chance between them.
//!
//! While [`run`] runs, every function of this crate acts on the machine whose task or job called it. Time stands still
//! while anything has work, and then jumps to the next event. `docs/simulation.md` says what is modelled.

mod disk;
pub(crate) mod fs;
pub(crate) mod jobs;
mod machine;
pub(crate) mod net;
mod network;
mod scheduler;
#[cfg(test)]
mod tests;
mod world;

use std::time::{Duration, Instant, SystemTime};

pub use self::disk::{Disk, DiskCopy, DiskState};
pub use self::machine::{Machine, Runtimes};
pub use self::network::{Link, LinkState};
pub use self::scheduler::run;
pub use self::world::is_active;
use self::world::with_world;

/// What a wall clock that is right shows as a simulation begins, in seconds since 1970.
const FIRST_SECOND: u64 = 1_800_000_000;

/// The time since the simulation began.
pub fn elapsed() -> Duration {
    with_world(|world| world.now)
}

/// Draws from the seed.
pub fn with_chance<T>(draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
    with_world(|world| draw(&mut world.chance))
}

pub(crate) fn now() -> Instant {
    with_world(|world| world.began + world.now)
}

pub(crate) fn wall_clock() -> SystemTime {
    with_world(|world| world.wall_clock())
}
