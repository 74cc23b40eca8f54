//! `raftsman acl`: who may do what.

mod flags;

use anyhow::ensure;
use raftsman_rpc::admin::acl_service_client::AclServiceClient;
use raftsman_rpc::admin::{
    Acl, AclResourceType, CreateAclsRequest, DeleteAclsRequest, ListAclsRequest, MAX_MESSAGE_BYTES,
};

use self::flags::AclFlags;
pub(crate) use self::flags::{check, operation, principal};
use crate::admin_client::{self, AdminClient, Channel};
use crate::output::{self, Output, table};

const CHECK: &str = "raftsman acl list";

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
    /// Add an ACL for each principal, host, operation and resource given
    Add(AclFlags),
    /// Remove the ACLs that `add` makes of the same flags
    Remove(AclFlags),
    /// List the ACLs: all, or those that bear on a principal or a resource
    List {
        /// A user's name, or a certificate's subject
        #[arg(long, value_name = "NAME", value_parser = principal)]
        principal: Option<String>,
        #[command(flatten)]
        resource: OneResource,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct OneResource {
    /// A topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// A consumer group
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// A producer's transactional.id
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    match args.command {
        Command::Add(flags) => add(admin, output, flags.acls()?).await,
        Command::Remove(flags) => remove(admin, output, flags.acls()?).await,
        Command::List { principal, resource } => list(admin, output, principal.unwrap_or_default(), resource).await,
    }
}

async fn add(admin: &mut AdminClient, output: Output, acls: Vec<Acl>) -> anyhow::Result<()> {
    let added =
        admin.write(CHECK, async |channel| client(channel).create_acls(CreateAclsRequest { acls }).await).await?;
    output.result(&added, |added| format!("Added:\n{}", rows(&added.acls)))?;
    warn_unless(added.enforced);
    Ok(())
}

async fn remove(admin: &mut AdminClient, output: Output, acls: Vec<Acl>) -> anyhow::Result<()> {
    let gone =
        admin.write(CHECK, async |channel| client(channel).delete_acls(DeleteAclsRequest { acls }).await).await?;
    // Whoever takes a right away must not be left thinking that it is gone.
    ensure!(!gone.acls.is_empty(), "there is no such ACL, so nothing was removed\n`{CHECK}` shows them.");
    output.result(&gone, |gone| format!("Removed:\n{}", rows(&gone.acls)))
}

async fn list(admin: &mut AdminClient, output: Output, principal: String, of: OneResource) -> anyhow::Result<()> {
    let given = [
        (AclResourceType::Topic, of.topic),
        (AclResourceType::Group, of.group),
        (AclResourceType::TransactionalId, of.transactional_id),
        (AclResourceType::Cluster, of.cluster.then(String::new)),
    ];
    let given = given.into_iter().find_map(|(kind, name)| Some((kind.into(), name?)));
    let (resource_type, resource_name) = given.unwrap_or_default();
    let request = ListAclsRequest { principal, resource_type, resource_name };
    let listed = admin.read(async |channel| client(channel).list_acls(request.clone()).await).await?;
    output.result(&listed, |listed| rows(&listed.acls))?;
    warn_unless(listed.enforced);
    Ok(())
}

fn warn_unless(enforced: bool) {
    if !enforced {
        output::warn("ACLs are not in force until the nodes have authorizer.class.name=StandardAuthorizer");
    }
}

fn rows(acls: &[Acl]) -> String {
    let row = |acl: &Acl| {
        [
            format!("{:?}", acl.permission()),
            acl.principal.clone(),
            acl.host.clone(),
            format!("{:?}", acl.operation()),
            format!("{:?}", acl.resource_type()),
            acl.resource_name.clone(),
            if acl.prefixed { "Prefixed" } else { "Literal" }.into(),
        ]
    };
    table(["PERMISSION", "PRINCIPAL", "HOST", "OPERATION", "RESOURCE", "NAME", "PATTERN"], acls.iter().map(row))
}

fn client(channel: Channel) -> AclServiceClient<Channel> {
    AclServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
