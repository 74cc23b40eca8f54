//! `raftsman cluster upgrade`: raises the metadata level, once every node runs a release that supports it.

use raftsman_rpc::admin::{UpgradeClusterRequest, UpgradeClusterResponse};

use super::client;
use crate::admin_client::AdminClient;
use crate::output::Output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
        let request = UpgradeClusterRequest { dry_run: self.dry_run };
        let call = async |channel| client(channel).upgrade_cluster(request).await;
        let upgraded = match self.dry_run {
            true => admin.read(call).await?,
            false => admin.write("raftsman cluster upgrade --dry-run", call).await?,
        };
        output.result(&upgraded, |upgraded| self.text(upgraded))
    }

    fn text(&self, &UpgradeClusterResponse { previous_level, level }: &UpgradeClusterResponse) -> String {
        let change = format!("the metadata level from {previous_level} to {level}");
        match self.dry_run {
            _ if level == previous_level => {
                format!("The metadata level is {level}, and no node supports a higher one.")
            }
            true => format!("Would raise {change}. After that, no node could go back to a release that lacks it."),
            false => format!("Raised {change}. No node can go back to a release that lacks it."),
        }
    }
}
