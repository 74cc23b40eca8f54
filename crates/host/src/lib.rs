//! The machine that a node runs on: clocks, files, sockets, threads and randomness.
//!
//! The server's crates reach the operating system only through this one, so that a simulated machine can take the real
//! one's place; `crates/clippy.toml` holds them to that. It knows nothing of Kafka or Raft, has only the operations
//! that the server uses, and shows no descriptor or handle of the system. Most functions forward to `std`, `tokio` or
//! `rustix`, and are inlined.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this is the crate that may use them")]

/// Returns from the function with the simulated machine's answer, if this thread is running one.
macro_rules! if_simulated {
    ($answer:expr) => {
        #[cfg(feature = "simulated")]
        {
            use crate::simulated;
            if simulated::is_active() {
                return $answer;
            }
        }
    };
}

/// Acts on the real or the simulated thing in a `Side`, in the same way or each in its own.
macro_rules! either {
    ($side:expr, $it:pat => $action:expr) => {
        either!($side, $it => $action, $it => $action)
    };
    ($side:expr, $real:pat => $on_real:expr, $simulated:pat => $on_simulated:expr) => {
        match $side {
            Side::Real($real) => $on_real,
            #[cfg(feature = "simulated")]
            Side::Simulated($simulated) => $on_simulated,
        }
    };
}

pub mod fs;
#[cfg(feature = "async")]
pub mod net;
pub mod process;
pub mod random;
#[cfg(feature = "simulated")]
pub mod simulated;
mod stat;
pub mod sync;
#[cfg(feature = "async")]
pub mod task;
pub mod thread;
pub mod time;
#[cfg(feature = "async")]
pub mod timer;
