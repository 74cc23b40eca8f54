//! `raftsman dev`: three nodes as child processes, to try things on and to kill.

mod node;

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{bail, ensure};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

pub(crate) use self::node::stop_with_supervisor;
use self::node::{Change, Node};
use crate::arguments::key_value;
use crate::output::{self, commas, table};
use crate::signals::StopSignals;

/// How often the nodes are checked for an exit, or for having become ready.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A start that takes this long gets a warning that names the logs. It is no failure: recovery can be slow.
const SLOW_START: Duration = Duration::from_secs(15);
/// A node stops by itself within this, as Docker requires.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the nodes keep their data and logs, as node1/ and node1.log and so on
    #[arg(long, env = "RAFTSMAN_DATA_DIR", value_name = "DIR", default_value = "data")]
    data_dir: PathBuf,
    /// Add N to every port, to run beside another cluster
    #[arg(long, env = "RAFTSMAN_PORT_OFFSET", value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(node::MAX_PORT_OFFSET)))]
    port_offset: u16,
    /// Give every node a setting, such as num.partitions=3; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::new()?;
    let mut nodes = Node::three(&args);
    let outcome = tokio::select! {
        failure = supervise(&mut nodes, &args) => failure,
        () = signals.next() => output::print("\nStopping the nodes."),
    };
    stop(&mut nodes, &mut signals).await;
    outcome?;
    output::print(&format!("Stopped. The data stays in {}.", args.data_dir.display()))
}

/// Starts the nodes and looks after them. It returns only with an error.
async fn supervise(nodes: &mut [Node], args: &Args) -> anyhow::Result<()> {
    let mut start_all = signal(SignalKind::user_defined1())?;
    start(nodes, args).await?;
    output::print(&welcome(nodes, args))?;

    let mut typed = typed_lines();
    let mut ticks = interval(POLL_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => report_changes(nodes).await?,
            Some(line) = typed.recv() => handle_input(nodes, line.trim()).await?,
            _ = start_all.recv() => {
                report_changes(nodes).await?;
                nodes.iter_mut().filter(|node| node.pid().is_none()).try_for_each(start_again)?;
            }
        }
    }
}

async fn start(nodes: &mut [Node], args: &Args) -> anyhow::Result<()> {
    nodes.iter().try_for_each(Node::check_ports)?;
    nodes.iter_mut().try_for_each(Node::start)?;
    output::print(&format!("Starting three nodes in {}.", args.data_dir.display()))?;
    let mut slow_at = Some(Instant::now() + SLOW_START);
    while !nodes.iter().all(Node::is_ready) {
        sleep(POLL_INTERVAL).await;
        for node in &mut *nodes {
            match node.poll().await? {
                Some(Change::Exited { description }) => bail!("node {} {description}", node.id),
                Some(Change::Decommissioned) => bail!("node {} is decommissioned", node.id),
                Some(Change::Ready) | None => {}
            }
        }
        if slow_at.take_if(|at| *at < Instant::now()).is_some() {
            let logs = nodes.iter().filter(|node| !node.is_ready()).map(|node| node.log.display());
            output::warn(format_args!("still waiting for the nodes: see {}", commas(logs)));
        }
    }
    Ok(())
}

async fn report_changes(nodes: &mut [Node]) -> anyhow::Result<()> {
    for node in nodes {
        let id = node.id;
        match node.poll().await? {
            Some(Change::Ready) => output::print(&format!("Node {id} is ready."))?,
            Some(Change::Exited { description }) => output::print(&format!(
                "Node {id} {description}\nTo start it again, type {id} and Enter, or run: kill -USR1 {}",
                process::id()
            ))?,
            Some(Change::Decommissioned) => {
                node.decommission_advice().map_or(Ok(()), |advice| output::print(&advice))?
            }
            None => {}
        }
    }
    Ok(())
}

async fn handle_input(nodes: &mut [Node], line: &str) -> anyhow::Result<()> {
    report_changes(nodes).await?;
    match nodes.iter_mut().find(|node| line.parse() == Ok(node.id)) {
        Some(node) if node.pid().is_none() => start_again(node),
        Some(node) => output::print(&format!("Node {} is running already.", node.id)),
        None => output::print(&format!(
            "{}\nType a stopped node's number to start it. Ctrl-C stops all.",
            node_table(nodes)
        )),
    }
}

/// Restarts a node. A failure is only a warning, since it is no reason to stop the others.
fn start_again(node: &mut Node) -> anyhow::Result<()> {
    if let Some(advice) = node.decommission_advice() {
        return output::print(&advice);
    }
    match node.check_ports().and_then(|()| node.start()) {
        Ok(()) => output::print(&format!("Node {} is starting, with pid {}.", node.id, commas(node.pid()))),
        Err(error) => {
            output::warn(format_args!("{error:#}"));
            Ok(())
        }
    }
}

/// Asks every node to stop, and kills those that outlast the timeout or a second Ctrl-C.
async fn stop(nodes: &mut [Node], signals: &mut StopSignals) {
    for node in &*nodes {
        node.signal(Signal::TERM);
        // The user may have frozen it.
        node.signal(Signal::CONT);
    }
    tokio::select! {
        _ = timeout(STOP_TIMEOUT, exits(nodes)) => {}
        () = signals.next() => {}
    }
    for node in nodes.iter().filter(|node| node.pid().is_some()) {
        output::warn(format_args!("node {} has not stopped, and is killed", node.id));
        node.signal(Signal::KILL);
    }
    exits(nodes).await;
}

async fn exits(nodes: &mut [Node]) {
    for node in nodes {
        node.exit().await;
    }
}

/// The lines of standard input. The channel closes at its end, and the cluster runs on.
fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || -> anyhow::Result<()> {
        let mut input = io::stdin().lock();
        loop {
            // A background job that reads its terminal is suspended.
            while rustix::termios::tcgetpgrp(&input).is_ok_and(|foreground| foreground != rustix::process::getpgrp()) {
                thread::sleep(POLL_INTERVAL);
            }
            let mut line = Vec::new();
            ensure!(input.read_until(b'\n', &mut line)? > 0, "end of input");
            sender.blocking_send(String::from_utf8_lossy(&line).into())?;
        }
    });
    receiver
}

fn node_table(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let (kafka, admin) = (node.kafka.to_string(), node.admin.to_string());
        [node.id.to_string(), commas(node.pid()), kafka, admin, node.log.display().to_string()]
    };
    table(["NODE", "PID", "KAFKA", "ADMIN", "LOG"], nodes.iter().map(row))
}

fn welcome(nodes: &[Node], args: &Args) -> String {
    // The program is named as the user called it: after `cargo run` there is no `raftsman` on the path.
    let raftsman = env::args_os().next().map_or("raftsman".into(), |name| name.to_string_lossy().into_owned());
    let bootstrap = commas(nodes.iter().map(|node| node.kafka));
    let exports = match args.port_offset {
        0 => String::new(),
        _ => format!(
            "  export RAFTSMAN_BOOTSTRAP_SERVER={bootstrap}\n  export RAFTSMAN_ADMIN={}\n",
            commas(nodes.iter().map(|node| node.admin))
        ),
    };
    format!(
        "The cluster is ready. Kafka clients connect to {bootstrap}
The console is at http://{console}, and at every other admin address.

{node_table}

Try this in another terminal:
{exports}  {raftsman} topic create orders --partitions 3 -c min.insync.replicas=2
  {raftsman} produce orders --count 300 --rate 10
  kill -9 {victim}    # from a third, while that runs
  {raftsman} topic describe orders
  {raftsman} consume orders --from-beginning

A killed node stays down until you type its number and Enter here, or run: kill -USR1 {supervisor}
Ctrl-C stops all three.",
        console = nodes[nodes.len() - 1].admin,
        node_table = node_table(nodes),
        victim = commas(nodes[0].pid()),
        supervisor = process::id(),
    )
}
