//! Whole nodes and their clients under faults, on simulated machines. `docs/simulation.md` describes it.
//!
//! A seed chooses a [`plan::Plan`], and [`scenario`] plays it, or two, and [`mirror`] or [`backups`] plays them.
//! Whatever is found wrong is a panic, be it in a check or in the server.

mod backups;
mod batch;
mod bucket;
mod chance;
mod client;
mod cluster;
mod deposed;
mod faults;
mod journal;
mod ledger;
mod many_topics;
mod mirror;
mod plan;
mod progress;
mod recovery;
mod replicas;
mod scenario;
mod trace;
mod workloads;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rand::SeedableRng;

/// A seed that takes this long has met a deadlock, or a loop that never waits.
const SEED_TIMEOUT: Duration = Duration::from_mins(5);

/// Runs seeds until one fails.
#[derive(Parser)]
struct Args {
    /// Run only this seed, in this process
    #[arg(long, conflicts_with_all = ["from", "count", "seconds", "keep_going"])]
    seed: Option<u64>,
    /// Print every node's log and every fault; RUST_LOG sets how much
    #[arg(long, requires = "seed")]
    trace: bool,
    /// Play two clusters and a mirror in every seed, and not only in every tenth
    #[arg(long)]
    mirror: bool,
    /// Play tiered topics, backups and restores in every seed, and not only in every tenth
    #[arg(long, conflicts_with = "mirror")]
    bucket: bool,
    #[command(flatten)]
    batch: batch::Args,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let flag = args.mirror.then_some("--mirror").or(args.bucket.then_some("--bucket"));
    let Some(seed) = args.seed else { return batch::run(&args.batch, flag) };
    // Hash maps, tokio and openraft draw from the system, and h2 reads its clock.
    mad_turmoil::rand::set_rng(rand::rngs::StdRng::seed_from_u64(seed));
    let _clocks = mad_turmoil::time::SimClocksGuard::init();
    trace::start(args.trace);
    std::thread::spawn(|| {
        std::thread::sleep(SEED_TIMEOUT);
        panic!("the seed does not end");
    });
    raftsman_host::simulated::run(seed, "clients", async move {
        match (args.mirror, args.bucket, seed % 10) {
            (true, ..) | (_, false, 9) => mirror::play().await,
            (_, true, _) | (.., 8) => backups::play().await,
            _ => scenario::play().await,
        }
        println!("{}", serde_json::to_string(&trace::summary()).expect("it is plain data"));
        // There is nothing to save, and tearing down the nodes takes as long as seconds of their work.
        std::process::exit(0)
    })
}
