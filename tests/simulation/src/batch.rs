//! Runs many seeds, each in a process of its own, since libraries keep state that would tie one seed to the last.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use tokio::process::Command;
use tokio::time::timeout;

use crate::trace::Summary;

/// A seed that takes this long has met a deadlock, or a loop that never waits.
const SEED_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// Begin no seed after this many seconds
    #[arg(long)]
    seconds: Option<u64>,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    jobs: Option<std::num::NonZeroUsize>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (began, jobs) = (Instant::now(), args.jobs.map_or_else(std::thread::available_parallelism, Ok)?.get());
    let has_time = |_: &u64| args.seconds.is_none_or(|seconds| began.elapsed().as_secs() < seconds);
    let seeds = stream::iter((args.from..).take(args.count as usize).take_while(has_time));
    let mut runs = seeds.map(async |seed| (seed, run_seed(seed).await)).buffer_unordered(jobs);
    let (mut passed, mut failed, mut seconds, mut tallies) = (0, 0, 0.0, BTreeMap::<String, u64>::new());
    while let Some((seed, outcome)) = runs.next().await {
        match outcome {
            Ok(summary) => {
                (passed, seconds) = (passed + 1, seconds + summary.seconds);
                summary.tallies.into_iter().for_each(|(name, count)| *tallies.entry(name).or_default() += count);
            }
            Err(error) => {
                println!("seed {seed} fails: {error:#}");
                failed += 1;
                if !args.keep_going {
                    break;
                }
            }
        }
    }
    tallies.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
    let (hours, minutes) = (seconds / 3600.0, began.elapsed().as_secs_f64() / 60.0);
    println!(
        "{passed} seeds passed and {failed} failed: {hours:.1} simulated hours in {minutes:.1} minutes, {jobs} at once"
    );
    if failed > 0 {
        println!("To see a seed's events, run it with --seed N --trace.");
    }
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run_seed(seed: u64) -> anyhow::Result<Summary> {
    let mut command = Command::new(std::env::current_exe()?);
    let running = command.args(["--seed", &seed.to_string()]).kill_on_drop(true).output();
    let output = timeout(SEED_TIMEOUT, running).await.context("it does not end")??;
    ensure!(output.status.success(), "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
