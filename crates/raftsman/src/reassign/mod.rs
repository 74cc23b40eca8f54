//! `raftsman reassign`: moving partitions between brokers, on the files of `kafka-reassign-partitions`.

mod files;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use raftsman_rpc::admin::{
    CancelReassignmentsRequest, ExecuteReassignmentRequest, GenerateReassignmentRequest, PartitionAssignment,
    Reassignment, ReassignmentState, Verification, VerifyReassignmentRequest, VerifyReassignmentResponse,
};

use crate::admin_client::{self, AdminClient};
use crate::arguments;
use crate::input;
use crate::moves::{self, Throttle, TimeEstimator, client};
use crate::output::{self, Output, byte_size, commas, counted, table};

/// How long `list` watches the moves to learn their rate.
const SAMPLE_TIME: Duration = Duration::from_secs(1);
const LIST_COMMAND: &str = "raftsman reassign list";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Propose how to spread topics over some brokers, and change nothing
    Generate {
        /// The topics, as in {"version":1,"topics":[{"topic":"orders"}]}; - is standard input
        #[arg(long, value_name = "FILE")]
        topics_to_move_json_file: PathBuf,
        /// The brokers that are to hold them
        #[arg(long, required = true, value_name = "ID,...", value_delimiter = ',', value_parser = arguments::node_id)]
        broker_list: Vec<i32>,
    },
    /// Start the moves in a file. Run it again to change the throttle
    Execute {
        /// An assignment, as generate prints it; - is standard input
        #[arg(long, value_name = "FILE")]
        reassignment_json_file: PathBuf,
        #[command(flatten)]
        throttle: Throttle,
        /// Wait until the moves are done, and show progress. Ctrl-C ends the wait, and the moves go on
        #[arg(long)]
        wait: bool,
    },
    /// Exit 0 if every partition is where a file says; otherwise say which are not
    Verify {
        /// The assignment that was executed; - is standard input
        #[arg(long, value_name = "FILE")]
        reassignment_json_file: PathBuf,
    },
    /// Show the moves under way, the bytes left and an estimate
    List,
    /// Return moving partitions to the replicas that they had
    Cancel {
        /// Only the partitions in this assignment [default: all that are moving]
        #[arg(long, value_name = "FILE")]
        reassignment_json_file: Option<PathBuf>,
    },
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    match args.command {
        Command::Generate { topics_to_move_json_file: file, broker_list: brokers } => {
            generate(admin, output, GenerateReassignmentRequest { topics: input::read(&file, files::topics)?, brokers })
                .await
        }
        Command::Execute { reassignment_json_file: file, throttle, wait } => {
            let assignments = input::read(&file, files::assignments)?;
            execute(admin, output, ExecuteReassignmentRequest { assignments, throttle: throttle.rate() }, wait).await
        }
        Command::Verify { reassignment_json_file: file } => {
            let verified = verify(admin, input::read(&file, files::assignments)?).await?;
            output.result(&verified, |verified| {
                verified.partitions.iter().map(verification_line).collect::<Vec<_>>().join("\n")
            })?;
            ensure_complete(&verified)
        }
        Command::List => list(admin, output).await,
        Command::Cancel { reassignment_json_file: file } => cancel(admin, output, file.as_deref()).await,
    }
}

async fn generate(admin: &mut AdminClient, output: Output, request: GenerateReassignmentRequest) -> anyhow::Result<()> {
    let generated = admin.read(async |channel| client(channel).generate_reassignment(request.clone()).await).await?;
    output.result(&generated, |generated| {
        let (current, proposed) = (files::render(&generated.current), files::render(&generated.proposed));
        format!("Current partition replica assignment\n{current}\n\nProposed partition reassignment configuration\n{proposed}")
    })
}

async fn execute(
    admin: &mut AdminClient,
    output: Output,
    request: ExecuteReassignmentRequest,
    wait: bool,
) -> anyhow::Result<()> {
    let assignments = request.assignments.clone();
    let started =
        admin.write(LIST_COMMAND, async |channel| client(channel).execute_reassignment(request).await).await?;
    output.result(&started, |started| {
        format!(
            "Current partition replica assignment\n{}\n\nKeep this: as the --reassignment-json-file, it rolls the moves back.\n\
             Started the reassignment of {}.",
            files::render(&started.previous),
            counted(assignments.len(), "partition")
        )
    })?;
    if wait {
        let ours: BTreeSet<(&str, i32)> = assignments.iter().map(|one| (&*one.topic, one.partition)).collect();
        moves::follow(admin, |moving| ours.contains(&(&*moving.topic, moving.partition))).await?;
        // A move that is over may have been cancelled.
        ensure_complete(&verify(admin, assignments).await?)?;
        output::note("The reassignment is complete.");
    }
    Ok(())
}

async fn verify(
    admin: &mut AdminClient,
    assignments: Vec<PartitionAssignment>,
) -> anyhow::Result<VerifyReassignmentResponse> {
    let request = VerifyReassignmentRequest { assignments };
    admin.read(async |channel| client(channel).verify_reassignment(request.clone()).await).await
}

async fn list(admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
    let (mut listed, mut estimator) = (moves::list(admin).await?, TimeEstimator::default());
    if !output.is_json() && moves::bytes_left(&listed.reassignments) > 0 {
        estimator.update(Instant::now(), &listed.reassignments);
        tokio::time::sleep(SAMPLE_TIME).await;
        listed = moves::list(admin).await?;
    }
    output.result(&listed, |listed| match &listed.reassignments[..] {
        [] => "No partition is moving.".into(),
        moves => {
            let header = ["TOPIC", "PARTITION", "FROM", "TO", "SIZE", "LEFT", "THROTTLE", "DOWN"];
            format!("{}\n\n{}.", table(header, moves.iter().map(row)), estimator.update(Instant::now(), moves))
        }
    })
}

async fn cancel(admin: &mut AdminClient, output: Output, file: Option<&Path>) -> anyhow::Result<()> {
    let partitions = file.map(|file| input::read(file, files::assignments)).transpose()?;
    let request = CancelReassignmentsRequest { all: partitions.is_none(), partitions: partitions.unwrap_or_default() };
    let done = admin.write(LIST_COMMAND, async |channel| client(channel).cancel_reassignments(request).await).await?;
    let line = |one: &PartitionAssignment| {
        format!("Cancelled the move of {}-{}, which returns to {}.", one.topic, one.partition, commas(&one.replicas))
    };
    output.result(&done, |done| match &done.cancelled[..] {
        [] => "There is no move to cancel.".into(),
        cancelled => cancelled.iter().map(line).collect::<Vec<_>>().join("\n"),
    })
}

fn ensure_complete(verified: &VerifyReassignmentResponse) -> anyhow::Result<()> {
    let count = |state| verified.partitions.iter().filter(|partition| partition.state() == state).count();
    let (moving, different) = (count(ReassignmentState::InProgress), count(ReassignmentState::Different));
    ensure!(
        different == 0,
        "the cluster differs from the file in {}\n`raftsman reassign execute` moves them to where it says.",
        counted(different, "partition")
    );
    ensure!(verified.complete, "{} still in progress\n`{LIST_COMMAND}` shows what is left.", counted(moving, "move"));
    Ok(())
}

fn verification_line(verified: &Verification) -> String {
    let state = match verified.state() {
        ReassignmentState::Complete => "complete".into(),
        ReassignmentState::InProgress => "in progress".into(),
        ReassignmentState::Different | ReassignmentState::Unspecified => {
            let (replicas, expected) = (commas(&verified.replicas), commas(&verified.expected));
            format!("different from the file: its replicas are {replicas}, and not {expected}")
        }
    };
    format!("Reassignment of partition {}-{} is {state}.", verified.topic, verified.partition)
}

fn row(moving: &Reassignment) -> [String; 8] {
    [
        moving.topic.clone(),
        moving.partition.to_string(),
        commas(&moving.from),
        commas(&moving.to),
        byte_size(moving.size_bytes),
        byte_size(moving.adding.iter().map(|replica| replica.bytes_left).sum::<i64>()),
        if moving.throttle > 0 { byte_size(moving.throttle) + "/s" } else { String::new() },
        commas(&moving.down),
    ]
}
