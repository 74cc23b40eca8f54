//! Runs many seeds, each in a process of its own, since libraries keep state that would tie one seed to the last.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::thread;

use anyhow::ensure;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::trace::Summary;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    count: usize,
    /// Begin no seed after this many seconds
    #[arg(long)]
    seconds: Option<u64>,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

/// Gives each seed the `flag` that chooses its scenario, if there is one.
pub(crate) fn run(args: &Args, flag: Option<&str>) -> anyhow::Result<ExitCode> {
    let (began, jobs) = (real_seconds(), args.jobs.map_or_else(thread::available_parallelism, Ok)?.get());
    let has_time = |_: &u64| args.seconds.is_none_or(|seconds| real_seconds() - began < seconds as f64);
    let seeds = Mutex::new((args.from..).take(args.count).take_while(has_time));
    let next_seed = || seeds.lock().next();
    let (mut passed, mut failed, mut seconds, mut tallies) = (0, 0, 0.0, BTreeMap::<String, u64>::new());
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for sender in vec![sender; jobs] {
            scope.spawn(move || {
                std::iter::from_fn(next_seed).try_for_each(|seed| sender.send((seed, run_seed(seed, flag))))
            });
        }
        for (seed, outcome) in outcomes {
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
    });
    tallies.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
    let (hours, minutes) = (seconds / 3600.0, (real_seconds() - began) / 60.0);
    println!(
        "{passed} seeds passed and {failed} failed: {hours:.1} simulated hours in {minutes:.1} minutes, {jobs} at once"
    );
    if failed > 0 {
        let flag = flag.map(|flag| format!(" {flag}")).unwrap_or_default();
        println!("To see a seed's events, run it with --seed N --trace{flag}.");
    }
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_seed(seed: u64, flag: Option<&str>) -> anyhow::Result<Summary> {
    let output = Command::new(std::env::current_exe()?).args(["--seed", &seed.to_string()]).args(flag).output()?;
    ensure!(output.status.success(), "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Asks the kernel, since `std`'s clocks stand still in this program.
fn real_seconds() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}
