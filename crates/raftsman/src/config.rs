//! `raftsman config`: the nodes' settings, and changing them while the nodes run.

use std::collections::BTreeMap;

use anyhow::ensure;
use raftsman_rpc::admin::config_service_client::ConfigServiceClient;
use raftsman_rpc::admin::{AlterConfigsRequest, ListConfigsRequest, ListConfigsResponse, NodeConfig, NodeConfigSource};

use crate::admin_client::{self, AdminClient};
use crate::arguments::{self, node_id};
use crate::output::{self, Output, commas, table};

const CHECK: &str = "raftsman config list";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// The one node to show or to change [default: all]
    #[arg(long, global = true, value_name = "ID", value_parser = node_id)]
    node: Option<i32>,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the settings that have been given a value, and where each came from
    List {
        /// Only these settings, whether or not they are at their defaults
        #[arg(value_name = "KEY")]
        names: Vec<String>,
        /// Show those that are at their defaults too
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
    /// Change settings while the nodes run, such as log.level=debug. They outlast restarts
    Set {
        /// Durations and sizes may have units, as in 90d and 1GiB
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = arguments::config)]
        settings: Vec<(String, String)>,
    },
    /// Take back what `set` gave, with the same --node or none
    Unset {
        /// The settings
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output, node) = (&mut AdminClient::new(args.admin)?, args.output, args.node);
    match args.command {
        Command::List { names, all } => {
            list(admin, output, ListConfigsRequest { node, names, include_defaults: all }).await
        }
        Command::Set { settings } => {
            let set_configs = BTreeMap::from_iter(settings.clone());
            ensure!(set_configs.len() == settings.len(), "a setting is given twice");
            alter(admin, output, AlterConfigsRequest { node, set_configs, ..Default::default() }).await
        }
        Command::Unset { keys } => {
            alter(admin, output, AlterConfigsRequest { node, delete_configs: keys, ..Default::default() }).await
        }
    }
}

async fn list(admin: &mut AdminClient, output: Output, request: ListConfigsRequest) -> anyhow::Result<()> {
    let listed =
        admin.read(async |channel| ConfigServiceClient::new(channel).list_configs(request.clone()).await).await?;
    let silent = Vec::from_iter(listed.nodes.iter().filter(|node| !node.error.is_empty()));
    silent.iter().for_each(|node| output::warn(format_args!("node {} has not answered: {}", node.node, node.error)));
    ensure!(silent.len() < listed.nodes.len(), "no settings could be read");
    output.result(&listed, text)
}

async fn alter(admin: &mut AdminClient, output: Output, request: AlterConfigsRequest) -> anyhow::Result<()> {
    let target = request.node.map_or("all nodes".to_owned(), |node| format!("node {node}"));
    let done = match &request.delete_configs[..] {
        [] => format!("Set {} for {target}.", commas(request.set_configs.keys())),
        keys => format!("Unset {} for {target}.", commas(keys)),
    };
    let altered =
        admin.write(CHECK, async |channel| ConfigServiceClient::new(channel).alter_configs(request).await).await?;
    altered.warnings.iter().for_each(output::warn);
    output.result(&altered, |_| done)
}

/// Nodes that agree on a setting share a row, so that one which differs stands out.
fn text(listed: &ListConfigsResponse) -> String {
    let mut rows = BTreeMap::<_, Vec<i32>>::new();
    for node in &listed.nodes {
        node.configs.iter().for_each(|config| rows.entry(cells(config)).or_default().push(node.node));
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|([name, ..], nodes)| (name.clone(), nodes[0]));
    let rows =
        rows.into_iter().map(|([name, source, dynamic, value], nodes)| [name, commas(nodes), source, dynamic, value]);
    table(["SETTING", "NODES", "SOURCE", "DYNAMIC", "VALUE"], rows)
}

fn cells(config: &NodeConfig) -> [String; 4] {
    let source = match config.source() {
        NodeConfigSource::Node => "set for the node",
        NodeConfigSource::Cluster => "set for all",
        NodeConfigSource::Startup => &config.origin,
        NodeConfigSource::Default | NodeConfigSource::Unspecified => "default",
    };
    let is_hidden = config.is_secret && config.source() != NodeConfigSource::Default;
    let (dynamic, value) =
        (if config.is_dynamic { "yes" } else { "no" }, if is_hidden { "<hidden>" } else { &config.value });
    [&config.name, source, dynamic, value].map(str::to_owned)
}
