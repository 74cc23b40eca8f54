//! `raftsman server`: one node.

mod advertise_file;
mod config;
mod log_queue;
mod logging;
mod process;

use std::path::PathBuf;
use std::thread;

use anyhow::Context;
use raftsman_metadata::{Address, Listener};
use raftsman_node::{Runtimes, Stores};
use tokio::runtime::{Builder, Runtime};
use tracing::{error, info};

pub(crate) use self::config::KAFKA_PREFIX;
use self::config::{Resolved, Role, Variables, Voter};
use self::logging::{LogFilter, LogFormat};
use crate::arguments::key_value;
use crate::output::printable;
use crate::signals::{HANGUP_STATUS, StopSignals};

/// With two threads for Raft, one can take heartbeats while the other applies a large change.
const CONTROL_THREADS: usize = 2;
const MAX_BUCKET_THREADS: usize = 4;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// This node's id, which no other in the cluster may have [default: 1]
    #[arg(long, env = "RAFTSMAN_NODE_ID", value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    node_id: Option<i32>,
    /// What this node does [default: broker,controller]
    #[arg(long, env = "RAFTSMAN_ROLES", value_delimiter = ',', ignore_case = true)]
    roles: Vec<Role>,
    /// Where this node keeps its data [default: data]
    #[arg(long, env = "RAFTSMAN_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where Kafka clients connect; may be repeated, under different names [default: 127.0.0.1:9092]
    #[arg(long, env = "RAFTSMAN_LISTEN", value_name = "[NAME://]HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = config::listener)]
    listen: Vec<Listener>,
    /// What the clients of a listener are told to connect to; may be repeated [default: as --listen]
    #[arg(long, env = "RAFTSMAN_ADVERTISE", value_name = "[NAME://]HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = config::listener)]
    advertise: Vec<Listener>,
    /// Wait for this file, and take --advertise from it, as for a container's random port
    #[arg(long, env = "RAFTSMAN_ADVERTISE_FILE", value_name = "FILE", conflicts_with = "advertise")]
    advertise_file: Option<PathBuf>,
    /// Where other nodes connect [default: this node's entry in --voters, else port 9192 on the host of --listen]
    #[arg(long, env = "RAFTSMAN_PEER_LISTEN", value_name = "HOST:PORT", value_parser = config::address)]
    peer_listen: Option<Address>,
    /// What other nodes are told to connect to [default: this node's entry in --voters, else as --peer-listen]
    #[arg(long, env = "RAFTSMAN_PEER_ADVERTISE", value_name = "HOST:PORT", value_parser = config::address)]
    peer_advertise: Option<Address>,
    /// Where the admin API and the health checks are served
    #[arg(long, env = "RAFTSMAN_ADMIN_LISTEN", value_name = "HOST:PORT", value_parser = config::address)]
    #[arg(default_value = "127.0.0.1:9644")]
    admin_listen: Address,
    /// The controllers' ids and peer addresses [default: this node alone]
    #[arg(long, env = "RAFTSMAN_VOTERS", value_name = "ID@HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = config::voter)]
    voters: Vec<Voter>,
    /// This broker's rack; a partition's replicas are spread over racks
    #[arg(long, env = "RAFTSMAN_RACK")]
    rack: Option<String>,
    /// How many threads serve clients and followers [default: one for each core but one]
    #[arg(long, env = "RAFTSMAN_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// A file of settings, such as Kafka's server.properties; flags and variables, KAFKA_* among them, beat it
    #[arg(long, env = "RAFTSMAN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Give a setting, such as num.partitions=3; may be repeated [env: RAFTSMAN_SET, with ';' between settings]
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// How to write the log on standard error; the setting log.level, or RUST_LOG, says how much
    #[arg(long, env = "RAFTSMAN_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let log_format = args.log_format;
    let (log, log_filter) = process::prepare(log_format)?;
    let status = serve(args, log_filter).unwrap_or_else(|error| {
        match log_format {
            // Whatever reads a JSON log could not parse the usual last line.
            LogFormat::Json => error!("{error:#}"),
            LogFormat::Text => log.push(printable(&format!("error: {error:#}\n")).into()),
        }
        1
    });
    log.finish();
    std::process::exit(status)
}

/// Returns the exit status.
fn serve(mut args: Args, log_filter: LogFilter) -> anyhow::Result<i32> {
    if let Some(path) = &args.advertise_file {
        args.advertise = advertise_file::wait_for(path)?;
    }
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let threads = args.threads.map_or_else(default_threads, usize::from);
    let Resolved { config, ignored, unread } = Resolved::from_sources(args, &Variables::of_process(), &host_name)?;
    let follow_log_level = log_filter.follow(config.log_level.subscribe());
    if !ignored.is_empty() {
        info!("ignoring settings that have no counterpart here: {}", ignored.join(", "));
    }
    if !unread.is_empty() {
        info!("ignoring variables that name no setting here: {}", unread.join(", "));
    }
    let control = runtime(Builder::new_multi_thread().thread_name("control").worker_threads(CONTROL_THREADS))?;
    let main = runtime(Builder::new_multi_thread().thread_name("broker").worker_threads(threads))?;
    // A scrape of thousands of partitions must hold up neither records nor heartbeats.
    let admin = runtime(Builder::new_multi_thread().thread_name("admin").worker_threads(1))?;
    admin.spawn(follow_log_level);
    let calls = runtime(Builder::new_multi_thread().thread_name("peer").worker_threads(1))?;
    // Signing and encrypting uploads must not hold up records. A node with no bucket of its own seldom uses this.
    let bucket_threads = if config.bucket_url()?.is_some() { threads.clamp(1, MAX_BUCKET_THREADS) } else { 1 };
    let bucket = runtime(Builder::new_multi_thread().thread_name("bucket").worker_threads(bucket_threads))?;
    let mut signals = main.block_on(async { StopSignals::new() })?;
    let runtimes = Runtimes {
        control: control.handle().clone(),
        calls: calls.handle().clone(),
        admin: admin.handle().clone(),
        stores: Stores::real(bucket.handle().clone()),
    };
    main.block_on(raftsman_node::run(&config, &runtimes, signals.next()))?;
    Ok(if signals.has_hung_up() { HANGUP_STATUS } else { 0 })
}

/// One core is left to Raft, syncs and the kernel. On two cores, a second thread mostly wakes the first.
fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1)
}

/// Makes a runtime that lasts as long as the process. Dropping it would wait for blocking work, such as a long recovery.
fn runtime(builder: &mut Builder) -> anyhow::Result<&'static Runtime> {
    Ok(Box::leak(Box::new(builder.enable_all().build().context("cannot start threads")?)))
}
