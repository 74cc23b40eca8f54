//! `raftsman topic`: topics and their configs.

mod adopt;
mod delete_records;
mod text;

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use clap::value_parser;
use raftsman_ids::TopicName;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::{
    AlterTopicRequest, CreateTopicRequest, DeleteTopicRequest, DescribeTopicRequest, DescribeTopicResponse,
    ListTopicsRequest, ListTopicsResponse, MAX_MESSAGE_BYTES, ReplicaAssignment, Topic,
};
use serde::Serialize;
use tonic::Code;

use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::arguments;
use crate::output::{self, Output};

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
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Include the cluster's own topics, such as __consumer_offsets
        #[arg(long)]
        internal: bool,
    },
    /// Show each partition's leader, replicas and ISR
    Describe(Describe),
    /// Change a topic's configs, or add partitions
    Alter(Alter),
    /// Delete a topic and its records for good
    Delete(Delete),
    /// Delete a topic's oldest records for good
    DeleteRecords(delete_records::Args),
    /// Make a topic of partition directories that brokers have set aside
    Adopt(adopt::Args),
}

#[derive(clap::Args)]
struct Create {
    name: TopicName,
    /// How many partitions [default: the cluster's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas of each [default: the cluster's default.replication.factor]
    #[arg(short, long, value_name = "R", value_parser = value_parser!(i32).range(1..))]
    replication_factor: Option<i32>,
    /// Each partition's nodes, preferred leader first: 3:2,2:1 is two partitions of two replicas
    #[arg(long, value_name = "ID:ID,...", value_delimiter = ',', value_parser = replicas)]
    #[arg(conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Vec<ReplicaAssignment>,
    /// Set a topic config, such as retention.ms=7d; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = arguments::config)]
    config: Vec<(String, String)>,
    /// Succeed if the topic exists already, whatever its sizes and configs
    #[arg(long)]
    if_not_exists: bool,
    /// Check the request, and create nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct Describe {
    /// The topic [default: all but the cluster's own]
    name: Option<TopicName>,
    /// Also show each replica's own log start, log end, high watermark and size
    #[arg(long)]
    replicas: bool,
    /// Also show every config in effect, and where its value comes from
    #[arg(long)]
    all_configs: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    name: TopicName,
    /// Set a topic config; may be repeated
    #[arg(short, long, group = "change", value_name = "KEY=VALUE", value_parser = arguments::config)]
    config: Vec<(String, String)>,
    /// Return a config to the cluster's default; may be repeated
    #[arg(long, group = "change", value_name = "KEY", value_delimiter = ',')]
    delete_config: Vec<String>,
    /// Raise the number of partitions to N. Keys then map to other partitions than before
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Check the request, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct Delete {
    name: TopicName,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let outcome = match args.command {
        Command::Create(create) => create.run(admin, output).await,
        Command::List { internal } => output.result(&list(admin, internal).await?, text::list),
        Command::Describe(describe) => describe.run(admin, output).await,
        Command::Alter(alter) => alter.run(admin, output).await,
        Command::Delete(delete) => delete.run(admin, output).await,
        Command::DeleteRecords(delete) => delete.run(admin, output).await,
        Command::Adopt(adopt) => return adopt.run(admin, output).await,
    };
    outcome.map_err(with_next_step)
}

impl Create {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request = CreateTopicRequest {
            name: self.name.to_string(),
            partitions: self.partitions.unwrap_or_default(),
            replication_factor: self.replication_factor.unwrap_or_default(),
            configs: self.config.into_iter().collect(),
            replica_assignment: self.replica_assignment,
            validate_only: self.dry_run,
        };
        let call = async |channel| client(channel).create_topic(request).await;
        let created = match admin.write(&describe_command(&self.name), call).await {
            Err(error) if self.if_not_exists && Refusal::is(&error, Code::AlreadyExists) => {
                return output.result(&serde_json::Map::new(), |_| format!("Topic {} exists already.", self.name));
            }
            outcome => outcome?,
        };
        created.warnings.iter().for_each(output::warn);
        let verb = if self.dry_run { "Would create" } else { "Created" };
        output.result(&created, |created| text::changed(verb, &self.name, created.topic.as_ref()))
    }
}

impl Describe {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Every {
            topics: Vec<Topic>,
            warnings: BTreeSet<String>,
        }

        let render = |topic| text::describe(topic, self.replicas);
        if let Some(name) = &self.name {
            let described = self.fetch(admin, name).await?;
            let topic = described.topic.as_ref().context("the node's answer holds no topic")?;
            return output.result(&described, |_| render(topic));
        }
        let mut every = Every { topics: Vec::new(), warnings: BTreeSet::new() };
        for listed in list(admin, false).await?.topics {
            match self.fetch(admin, &listed.name).await {
                Err(deleted_since) if Refusal::is(&deleted_since, Code::NotFound) => {}
                outcome => {
                    let described = outcome?;
                    every.topics.extend(described.topic);
                    every.warnings.extend(described.warnings);
                }
            }
        }
        output.result(&every, |every| match &every.topics[..] {
            [] => "There are no topics.".into(),
            topics => topics.iter().map(|topic| text::describe(topic, self.replicas)).collect::<Vec<_>>().join("\n"),
        })
    }

    async fn fetch(&self, admin: &mut AdminClient, name: &str) -> anyhow::Result<DescribeTopicResponse> {
        let request = DescribeTopicRequest { name: name.into(), include_all_configs: self.all_configs };
        let described = admin.read(async |channel| client(channel).describe_topic(request.clone()).await).await?;
        described.warnings.iter().for_each(|warning| admin.warn_once(warning));
        Ok(described)
    }
}

impl Alter {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request = AlterTopicRequest {
            name: self.name.to_string(),
            set_configs: self.config.into_iter().collect(),
            delete_configs: self.delete_config,
            partitions: self.partitions.unwrap_or_default(),
            validate_only: self.dry_run,
        };
        let call = async |channel| client(channel).alter_topic(request).await;
        let altered = admin.write(&describe_command(&self.name), call).await?;
        altered.warnings.iter().for_each(output::warn);
        output.result(&altered, |altered| match (altered.unchanged, self.dry_run) {
            (true, _) => format!("Topic {} already has those settings, so nothing was changed.", self.name),
            (false, true) => text::changed("Would alter", &self.name, altered.topic.as_ref()),
            (false, false) => text::changed("Altered", &self.name, altered.topic.as_ref()),
        })
    }
}

impl Delete {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request = DeleteTopicRequest { name: self.name.to_string(), id: String::new() };
        let call = async |channel| client(channel).delete_topic(request).await;
        match admin.write(&describe_command(&self.name), call).await {
            Err(error) if self.if_exists && Refusal::is(&error, Code::NotFound) => {
                output.result(&serde_json::Map::new(), |_| format!("There is no topic {}.", self.name))
            }
            outcome => output.result(&outcome?, |_| text::changed("Deleted", &self.name, None)),
        }
    }
}

async fn list(admin: &mut AdminClient, include_internal: bool) -> anyhow::Result<ListTopicsResponse> {
    admin.read(async |channel| client(channel).list_topics(ListTopicsRequest { include_internal }).await).await
}

fn client(channel: Channel) -> TopicServiceClient<Channel> {
    TopicServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn describe_command(name: &TopicName) -> String {
    format!("raftsman topic describe {name}")
}

fn with_next_step(error: anyhow::Error) -> anyhow::Error {
    if Refusal::is(&error, Code::NotFound) {
        anyhow!("{error}\n`raftsman topic list` shows the topics that exist.")
    } else if Refusal::is(&error, Code::AlreadyExists) {
        anyhow!("{error}\nChoose another name, or change the topic with `raftsman topic alter`.")
    } else {
        error
    }
}

/// Parses one partition of `--replica-assignment`.
fn replicas(text: &str) -> Result<ReplicaAssignment, String> {
    let replicas = text.split(':').map(|id| id.trim().parse()).collect::<Result<_, _>>();
    replicas.map(|replicas| ReplicaAssignment { replicas }).map_err(|_| "expected node ids, as in 3:2,2:1".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_keep_their_order() {
        assert_eq!(replicas("3: 1:2").unwrap().replicas, [3, 1, 2]);
        for bad in ["", "1:", "1;2", "one"] {
            assert!(replicas(bad).is_err(), "{bad}");
        }
    }
}
