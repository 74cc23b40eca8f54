//! The machine that a node runs on: clocks, files, sockets, threads and randomness.
//!
//! The server's crates reach the operating system only through this one, so that a simulated machine can take the real
//! one's place; `crates/clippy.toml` holds them to that. It knows nothing of Kafka or Raft, has only the operations
//! that the server uses, and shows no descriptor or handle of the system. Most functions forward to `std`, `tokio` or
//! `rustix`, and are inlined.
//!
//! Some sources of nondeterminism do not pass through here:
//!
//! - tokio's timers and tasks, which a simulation controls through the runtime;
//! - the files of sled, and the clock and randomness inside openraft and rustls;
//! - the order of a `HashMap`, which `std` seeds by itself. Where the order can be seen from outside, use a `BTreeMap`,
//!   or sort.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this is the crate that may use them")]

pub mod fs;
#[cfg(feature = "async")]
pub mod net;
pub mod random;
#[cfg(feature = "async")]
pub mod task;
pub mod thread;
pub mod time;
#[cfg(feature = "async")]
pub mod timer;
