//! A deterministic simulation of one partition under faults.
//!
//! The controller's decisions, its liveness table and the replica's state machine are the production
//! code. Raft (`quorum`), the shell around the machine (`broker`, `replica`), the log and the network are models.
//! What is promised is checked in `ledger` and `election`. A broken promise panics, and the panic names its seed.

/// Prints a line of the trace, if one was asked for.
macro_rules! trace {
    ($net:expr, $($line:tt)+) => {
        if $net.tracing {
            println!("{:>9.3} {}", $net.now.as_secs_f64(), format_args!($($line)+));
        }
    };
}

mod broker;
mod clients;
mod election;
mod faults;
mod ledger;
mod log;
mod message;
mod network;
mod quorum;
mod replica;
mod setup;
mod world;

use std::cell::Cell;
use std::ops::Range;
use std::panic;
use std::sync::Once;

use clap::Parser;

use crate::ledger::Tally;
use crate::world::World;

/// Runs a simulated cluster under faults, once for each seed, and stops at the first broken promise.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Print every event.
    #[arg(long)]
    trace: bool,
}

fn main() {
    let Arguments { seed, count, trace } = Arguments::parse();
    for (what, times) in run(seed..seed.saturating_add(count), trace) {
        println!("{times:>12} {what}");
    }
}

fn run(seeds: Range<u64>, tracing: bool) -> Tally {
    name_seed_on_panic();
    let mut total = Tally::new();
    for seed in seeds {
        SEED.set(Some(seed));
        for (what, times) in World::new(seed, tracing).run() {
            *total.entry(what).or_default() += times;
        }
    }
    SEED.set(None);
    total
}

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A hook, since an optimised build aborts without unwinding.
fn name_seed_on_panic() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            if let Some(seed) = SEED.get() {
                eprintln!("seed {seed} failed; replay it: cargo run -p raftsman-simulation -- --seed {seed} --trace");
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_promise_holds_and_the_hard_paths_are_taken() {
        let tally = run(0..200, false);
        for what in
            ["writes acknowledged", "retries recognised", "logs cut", "logs left behind", "recoveries that elected"]
        {
            assert!(tally.contains_key(what), "no {what} in {tally:?}");
        }
        for mode in ["off", "on", "switched"] {
            assert!(tally.contains_key(&*format!("runs with write.caching {mode}")), "{tally:?}");
        }
        assert!(tally["runs with a loss outside the bounds"] * 4 < tally["runs"], "too few runs prove much: {tally:?}");
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(run(0..10, false), run(0..10, false));
    }
}
