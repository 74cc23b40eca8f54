//! `raftsman group alter`: a group's own configs.

use std::collections::BTreeMap;

use anyhow::ensure;
use raftsman_rpc::admin::AlterGroupRequest;

use super::client;
use crate::admin_client::AdminClient;
use crate::arguments;
use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Args {
    group: String,
    /// Set a group config, such as share.record.lock.duration.ms=45s; may be repeated
    #[arg(short, long, group = "change", value_name = "KEY=VALUE", value_parser = arguments::config)]
    config: Vec<(String, String)>,
    /// Return a config to the cluster's default; may be repeated
    #[arg(long, visible_alias = "unset", group = "change", value_name = "KEY", value_delimiter = ',')]
    delete_config: Vec<String>,
    /// Check the request, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let Self { group, config, delete_config: delete_configs, dry_run } = self;
        let set_configs = BTreeMap::from_iter(config.clone());
        ensure!(set_configs.len() == config.len(), "a config is given twice");
        let request = AlterGroupRequest { id: group.clone(), set_configs, delete_configs, validate_only: dry_run };
        let call = async |channel| client(channel).alter_group(request).await;
        let altered = admin.write(&format!("raftsman group describe {group}"), call).await?;
        altered.warnings.iter().for_each(output::warn);
        output.result(&altered, |_| format!("{} group {group}.", if dry_run { "Would alter" } else { "Altered" }))
    }
}
