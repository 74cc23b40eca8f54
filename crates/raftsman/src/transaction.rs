//! `raftsman transaction`: what is open, what holds a partition's readers back, and ending it.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::{ArgGroup, value_parser};
use raftsman_ids::{Timestamp, TopicName};
use raftsman_rpc::admin::transaction_service_client::TransactionServiceClient;
use raftsman_rpc::admin::{
    AbortHangingTransactionRequest, AbortTransactionRequest, DescribeProducersRequest, DescribeTransactionRequest,
    ListTransactionsRequest, MAX_MESSAGE_BYTES, PartitionProducer, Transaction,
};
use tonic::Code;

use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::output::{self, Output, commas, or_else, span, table};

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
    /// List the transactional ids
    List {
        /// Only those with a transaction under way
        #[arg(long)]
        open: bool,
    },
    /// Show an id's latest transaction or, with --topic, a partition's producers and their open transactions
    Describe(Subject),
    /// Abort an id's open transaction and fence its producer or, with --topic, one that no coordinator knows of
    Abort {
        #[command(flatten)]
        subject: Subject,
        /// Where the transaction begins in the partition, as `describe --topic` shows
        #[arg(long, value_name = "OFFSET", conflicts_with = "id", required_unless_present = "id")]
        start_offset: Option<i64>,
    },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["id", "topic"])))]
struct Subject {
    /// A transactional.id
    id: Option<String>,
    /// The partition's topic
    #[arg(long, requires = "partition")]
    topic: Option<TopicName>,
    /// The partition's index
    #[arg(short, long, value_name = "P", conflicts_with = "id", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let outcome = match args.command {
        Command::List { open } => list(admin, output, open).await,
        Command::Describe(Subject { id: Some(id), .. }) => describe(admin, output, id).await,
        Command::Describe(subject) => describe_producers(admin, output, subject.partition()).await,
        Command::Abort { subject: Subject { id: Some(id), .. }, .. } => abort(admin, output, id).await,
        Command::Abort { subject, start_offset } => {
            abort_hanging(admin, output, subject.partition(), start_offset.expect("clap requires it")).await
        }
    };
    outcome.map_err(|error| {
        match Refusal::is(&error, Code::NotFound) || Refusal::is(&error, Code::FailedPrecondition) {
            true => anyhow!(
                "{error}\n`raftsman transaction list` shows the ids, and `describe --topic` a partition's producers."
            ),
            false => error,
        }
    })
}

impl Subject {
    fn partition(self) -> (String, i32) {
        self.topic.map(|topic| topic.to_string()).zip(self.partition).expect("clap requires both where there is no id")
    }
}

async fn list(admin: &mut AdminClient, output: Output, only_open: bool) -> anyhow::Result<()> {
    let request = ListTransactionsRequest { only_open };
    let listed = admin.read(async |channel| client(channel).list_transactions(request).await).await?;
    output.result(&listed, |listed| transactions(&listed.transactions))?;
    listed.warnings.iter().for_each(output::warn);
    ensure!(listed.warnings.is_empty(), "the list is not whole\n`raftsman cluster health` shows what is down.");
    Ok(())
}

async fn describe(admin: &mut AdminClient, output: Output, id: String) -> anyhow::Result<()> {
    let request = DescribeTransactionRequest { id };
    let found = admin.read(async |channel| client(channel).describe_transaction(request.clone()).await).await?;
    output.result(&found, |found| {
        let partitions = found.transaction.iter().flat_map(|transaction| &transaction.partitions);
        let names = commas(partitions.map(|one| format!("{}-{}", one.topic, one.partition)));
        format!(
            "{}\n\nPartitions: {}",
            transactions(found.transaction.as_slice()),
            if names.is_empty() { "none" } else { &names }
        )
    })
}

async fn describe_producers(
    admin: &mut AdminClient,
    output: Output,
    (topic, partition): (String, i32),
) -> anyhow::Result<()> {
    let request = DescribeProducersRequest { topic, partition };
    let found = admin.read(async |channel| client(channel).describe_producers(request.clone()).await).await?;
    let row = |one: &PartitionProducer| {
        let (sequence, start) = (or_else(one.last_sequence, ""), or_else(one.transaction_start_offset, ""));
        [one.producer_id.to_string(), one.producer_epoch.to_string(), sequence, age(one.last_timestamp_ms), start]
    };
    let header = ["PRODUCER-ID", "EPOCH", "LAST-SEQUENCE", "IDLE-FOR", "START-OFFSET"];
    output.result(&found, |found| table(header, found.producers.iter().map(row)))
}

async fn abort(admin: &mut AdminClient, output: Output, id: String) -> anyhow::Result<()> {
    let request = AbortTransactionRequest { id: id.clone() };
    let call = async |channel| client(channel).abort_transaction(request).await;
    let aborted = admin.write("raftsman transaction list", call).await?;
    output.result(&aborted, |_| format!("The transaction of {id} is aborted."))
}

async fn abort_hanging(
    admin: &mut AdminClient,
    output: Output,
    (topic, partition): (String, i32),
    start_offset: i64,
) -> anyhow::Result<()> {
    let check = format!("raftsman transaction describe --topic {topic} --partition {partition}");
    let request = AbortHangingTransactionRequest { topic: topic.clone(), partition, start_offset };
    let aborted = admin.write(&check, async |channel| client(channel).abort_hanging_transaction(request).await).await?;
    output.result(&aborted, |_| format!("The transaction at offset {start_offset} of {topic}-{partition} is aborted."))
}

fn transactions(all: &[Transaction]) -> String {
    let row = |one: &Transaction| {
        [
            one.id.clone(),
            one.coordinator.to_string(),
            one.producer_id.to_string(),
            one.state.clone(),
            one.producer_epoch.to_string(),
            age(one.start_timestamp_ms),
            span(Duration::from_millis(one.timeout_ms.unsigned_abs())),
        ]
    };
    table(
        ["TRANSACTIONAL-ID", "COORDINATOR", "PRODUCER-ID", "STATE", "EPOCH", "OPEN-FOR", "TIMEOUT"],
        all.iter().map(row),
    )
}

fn age(timestamp_ms: i64) -> String {
    if timestamp_ms < 0 { String::new() } else { span(Timestamp::now().since(Timestamp(timestamp_ms))) }
}

fn client(channel: Channel) -> TransactionServiceClient<Channel> {
    TransactionServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
