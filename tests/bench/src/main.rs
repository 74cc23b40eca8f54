//! The project's benchmark: Raftsman and, where `KAFKA_HOME` is set, Apache Kafka, one after the other on the same
//! work. docs/performance.md has the method. Whatever goes wrong in a scenario panics. That ends a release build, and
//! fails only that scenario in a debug build.

mod capped;
mod chart;
mod cluster;
mod contender;
mod floor;
mod librdkafka;
mod load;
mod machine;
mod plan;
mod product;
mod replicas;
mod report;
mod s3;
mod scenarios;
mod topic;
mod transactions;
mod usage;
mod workers;

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum, value_parser};

use cluster::Cluster;
use contender::Contender;
use machine::Ticks;
use plan::Plan;
use product::Product;
use report::Report;
use scenarios::Scenario;

/// The greatest `--time-factor`. Past it, the steady load of `latency` would fill more than 24 GB.
const MAX_TIME_FACTOR: f64 = 5.0;

/// Measures three Raftsman nodes on this machine and, if KAFKA_HOME is set, three of Apache Kafka. It prints a Markdown
/// table, and exits with 1 if a scenario failed.
#[derive(Parser)]
struct Args {
    /// [default: all but bucket, false-alarms and greedy-clients]
    scenarios: Vec<Scenario>,
    /// The `raftsman` to measure [default: the release build, brought up to date]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the nodes keep their data, up to 30 GB of it [default: beside this program]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Where to draw the ratios to Kafka [default: benchmark.svg, beside this program]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Multiplies every duration and, below 1, every volume of data
    #[arg(long, value_name = "F", default_value_t = 1.0, default_value_if("smoke", "true", "0.005"))]
    #[arg(value_parser = time_factor)]
    time_factor: f64,
    /// How many partitions `scale` makes
    #[arg(long, value_name = "N", default_value_t = 3000, default_value_if("smoke", "true", "30"))]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    partitions: i32,
    /// How many connections `connections` opens
    #[arg(long, value_name = "N", default_value_t = 5000, default_value_if("smoke", "true", "200"))]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// What to measure, in a column each [default: raftsman, and kafka if KAFKA_HOME is set]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// How often to run everything. Each figure is then the median, with its range
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Run every scenario for a moment, to check the benchmark itself. A debug build on a busy machine will do
    #[arg(long)]
    smoke: bool,
}

fn time_factor(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor| *factor > 0.0 && *factor <= MAX_TIME_FACTOR);
    factor.ok_or_else(|| format!("expected a number above 0, and at most {MAX_TIME_FACTOR}"))
}

fn main() -> anyhow::Result<ExitCode> {
    let Args { scenarios, binary, dir, chart, time_factor, partitions, connections, mut contenders, runs, smoke } =
        Args::parse();
    let is_chosen = |scenario: &Scenario| match scenarios[..] {
        [] if *scenario == Scenario::Bucket => false,
        [] => smoke || !matches!(scenario, Scenario::FalseAlarms | Scenario::GreedyClients),
        _ => scenarios.contains(scenario),
    };
    let chosen: Vec<_> = Scenario::value_variants().iter().copied().filter(is_chosen).collect();
    let kafka = Product::kafka()?;
    if contenders.is_empty() {
        contenders.extend([Contender::Raftsman].into_iter().chain(kafka.is_some().then_some(Contender::Kafka)));
    }
    ensure!(kafka.is_some() || !contenders.iter().any(|one| one.is_kafka()), "to measure Kafka, set KAFKA_HOME");
    let binary = binary.map_or_else(product::build_release, Ok)?;
    let binary = binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))?;
    let raftsman = Product::Raftsman { binary: binary.clone(), threads: None, variables: Vec::new() };
    let here = env::current_exe()?.with_file_name("");
    let directory = machine::scratch_directory(dir.as_ref().unwrap_or(&here))?;
    let open_files = machine::limit_open_files()?;
    let plan = Plan { binary, directory: directory.path().into(), time_factor, partitions, connections, smoke };

    let mut report = Report::default();
    for stage in chosen.chunk_by(|one, next| one.shares_nodes() && next.shares_nodes()) {
        // Kafka takes minutes to warm up, so a cluster that can be shared serves every run.
        let (clusters, runs_on_each) = if stage[0].shares_nodes() { (1, runs) } else { (runs, 1) };
        for _ in 0..clusters {
            for &contender in contenders.iter().filter(|contender| stage[0].is_run_on(**contender)) {
                let product = kafka.as_ref().filter(|_| contender.is_kafka()).unwrap_or(&raftsman);
                run_stage(&stage.repeat(runs_on_each as usize), (contender, product), &plan, &mut report);
            }
        }
    }

    println!("{}\n{}, and a limit of {open_files} open files.", report.markdown(), machine::describe());
    if chosen.contains(&Scenario::Throughput) {
        println!("The kernel's floor for three copies is {:.2} CPU s/GB.", floor::cpu_seconds_per_gb(&plan));
    }
    if let Some(svg) = chart::draw(&report.advantages()) {
        let path = chart.unwrap_or_else(|| here.join("benchmark.svg"));
        fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("The chart is {}.", path.display());
    }
    Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Runs scenarios on one cluster, which is replaced after a failure.
fn run_stage(stage: &[Scenario], (contender, product): (Contender, &Product), plan: &Plan, report: &mut Report) {
    let mut kept: Option<Cluster> = None;
    for &scenario in stage {
        eprintln!("{contender}: {scenario}");
        let (start, ticks) = (Instant::now(), Ticks::now());
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            if let Some(figures) = scenario.run_alone(contender, plan) {
                return figures;
            }
            let mut cluster = kept.take().unwrap_or_else(|| scenario.prepare(contender, product, plan));
            let figures = scenario.run(&mut cluster, plan);
            cluster.assert_alive();
            kept = Some(cluster);
            figures
        }));
        match outcome {
            Ok(figures) => {
                figures.iter().for_each(|figure| eprintln!("  {figure}"));
                report.add(contender, figures);
            }
            Err(_) => report.add_failure(contender, scenario),
        }
        eprintln!(
            "  in {:.0?}, with {}% of the CPU time stolen by the host",
            start.elapsed(),
            ticks.percent_stolen_since()
        );
    }
}
