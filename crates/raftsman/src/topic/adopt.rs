//! `raftsman topic adopt`.

use clap::value_parser;
use raftsman_ids::{TopicId, TopicName};
use raftsman_rpc::admin::{AdoptTopicRequest, AdoptedDirectory};

use super::{client, describe_command, text};
use crate::admin_client::AdminClient;
use crate::arguments;
use crate::output::{self, Output, table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The topic that the directories are named for
    from: TopicName,
    /// The new topic's name [default: the same]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<TopicName>,
    /// Which former topic to take, if several had this name
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    topic_id: Option<TopicId>,
    /// How many partitions [default: up to the last that has a directory]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Set a topic config; may be repeated. Unless retention is set here, the topic keeps everything
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = arguments::config)]
    config: Vec<(String, String)>,
    /// List the directories, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let name = self.name.unwrap_or_else(|| self.from.clone());
        let request = AdoptTopicRequest {
            from: self.from.to_string(),
            name: name.to_string(),
            topic_id: self.topic_id.map(|id| id.to_string()).unwrap_or_default(),
            partitions: self.partitions.unwrap_or_default(),
            configs: self.config.into_iter().collect(),
            validate_only: self.dry_run,
        };
        let call = async |channel| client(channel).adopt_topic(request).await;
        let adopted = admin.write(&describe_command(&name), call).await?;
        adopted.warnings.iter().for_each(output::warn);
        let verb = if self.dry_run { "Would adopt" } else { "Adopted" };
        let row = |one: &AdoptedDirectory| [one.partition.to_string(), one.node.to_string(), one.path.clone()];
        output.result(&adopted, |adopted| {
            let directories = table(["PARTITION", "NODE", "DIRECTORY"], adopted.directories.iter().map(row));
            format!("{}\n\n{directories}", text::changed(verb, &name, adopted.topic.as_ref()))
        })
    }
}
