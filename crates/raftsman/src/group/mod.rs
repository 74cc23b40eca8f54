//! `raftsman group`: consumer groups and share groups, their lag and their offsets.

mod alter;
mod reset;
mod share_text;
mod text;

use anyhow::{anyhow, ensure};
use raftsman_ids::Timestamp;
use raftsman_rpc::admin::group_service_client::GroupServiceClient;
use raftsman_rpc::admin::{
    DeleteGroupRequest, DeleteOffsetsRequest, DescribeGroupRequest, DescribeGroupResponse, Group, ListGroupsRequest,
    ListGroupsResponse, MAX_MESSAGE_BYTES,
};
use tonic::Code;

use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::config_entries;
use crate::output::{self, Output};
use crate::watch::watch;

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
    /// List the groups, with their lag and its health
    List {
        /// Show them again every second, until Ctrl-C
        #[arg(short, long)]
        watch: bool,
    },
    /// Show a group's offsets, lag and members, and why it last rebalanced
    Describe {
        group: String,
        /// Also show every config in effect, with its source
        #[arg(long)]
        configs: bool,
        /// Show it again every second, until Ctrl-C
        #[arg(short, long)]
        watch: bool,
    },
    /// Change a group's own configs, whether or not it exists yet
    Alter(alter::Args),
    /// Set where a group without members reads next. This is a dry run unless --execute is given
    ResetOffsets(reset::Args),
    /// Delete a group's offsets in a topic that it no longer reads. A share group must have no members
    DeleteOffsets {
        group: String,
        /// The topic, with all its partitions
        #[arg(long)]
        topic: String,
    },
    /// Delete a group without members, and its offsets. Its configs stay
    Delete { group: String },
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let outcome = match args.command {
        Command::List { watch: true } => watch(admin, output, list, text::list_with_warnings).await,
        Command::List { watch: false } => list(admin).await.and_then(|listed| show_list(&listed, output)),
        Command::Describe { group, configs, watch: true } => {
            watch(admin, output, async |admin| describe(admin, &group).await, |group| render(group, configs)).await
        }
        Command::Describe { group, configs, watch: false } => {
            describe(admin, &group).await.and_then(|group| output.result(&group, |group| render(group, configs)))
        }
        Command::Alter(alter) => alter.run(admin, output).await,
        Command::ResetOffsets(reset) => reset.run(admin, output).await,
        Command::DeleteOffsets { group, topic } => delete_offsets(admin, output, group, topic).await,
        Command::Delete { group } => delete(admin, output, group).await,
    };
    outcome.map_err(with_next_step)
}

async fn list(admin: &mut AdminClient) -> anyhow::Result<ListGroupsResponse> {
    admin.read(async |channel| client(channel).list_groups(ListGroupsRequest {}).await).await
}

fn show_list(listed: &ListGroupsResponse, output: Output) -> anyhow::Result<()> {
    output.result(listed, text::list)?;
    listed.warnings.iter().for_each(output::warn);
    ensure!(listed.warnings.is_empty(), "the list is not whole\n`raftsman cluster health` shows what is down.");
    Ok(())
}

async fn describe(admin: &mut AdminClient, id: &str) -> anyhow::Result<DescribeGroupResponse> {
    admin.read(async |channel| client(channel).describe_group(DescribeGroupRequest { id: id.into() }).await).await
}

async fn delete_offsets(admin: &mut AdminClient, output: Output, id: String, topic: String) -> anyhow::Result<()> {
    let request = DeleteOffsetsRequest { id: id.clone(), topic: topic.clone() };
    let deleted =
        admin.write("raftsman group describe", async |channel| client(channel).delete_offsets(request).await).await?;
    output.result(&deleted, |_| format!("Deleted the offsets of group {id} in topic {topic}."))
}

async fn delete(admin: &mut AdminClient, output: Output, id: String) -> anyhow::Result<()> {
    let request = DeleteGroupRequest { id: id.clone() };
    let deleted =
        admin.write("raftsman group list", async |channel| client(channel).delete_group(request).await).await?;
    output.result(&deleted, |_| format!("Deleted group {id}."))
}

fn render(described: &DescribeGroupResponse, all_configs: bool) -> String {
    let group = match &described.group {
        Some(group) if group.state == Group::DEAD => format!("Group {:?} has no members and no offsets.", group.id),
        Some(group) => text::describe(group, Timestamp::now()),
        None => String::new(),
    };
    group + &config_entries::of_group(&described.configs, all_configs)
}

fn client(channel: Channel) -> GroupServiceClient<Channel> {
    GroupServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn with_next_step(error: anyhow::Error) -> anyhow::Error {
    if Refusal::is(&error, Code::NotFound) {
        anyhow!("{error}\n`raftsman group list` and `raftsman topic list` show what exists.")
    } else if Refusal::is(&error, Code::FailedPrecondition) {
        anyhow!("{error}\n`raftsman group describe` shows a group's members and offsets.")
    } else {
        error
    }
}
