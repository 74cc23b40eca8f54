//! `raftsman export`.

use anyhow::ensure;
use raftsman_rpc::admin::ExportManifestRequest;

use super::{client, write};
use crate::admin_client::{self, AdminClient};
use crate::output::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print what your ACLs let you see, even if that is not everything
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut admin = AdminClient::new(args.admin)?;
    let exported = admin.read(async |channel| client(channel).export_manifest(ExportManifestRequest {}).await).await?;
    ensure!(
        args.partial || exported.hidden.is_empty(),
        "you may not see all of the cluster, so the export would lack\n  {}\nAdd --partial to export the rest.",
        exported.hidden.join("\n  ")
    );
    exported.hidden.iter().for_each(|what| output::warn(format_args!("the export lacks {what}")));
    exported.secrets.iter().for_each(|name| output::warn(format_args!("the export lacks {name}, which is secret")));
    // TOML has escapes of its own, which those for a terminal would spoil.
    output::print(&if args.output.is_json() {
        serde_json::to_string_pretty(&exported)?
    } else {
        write::toml(&exported)
    })
}
