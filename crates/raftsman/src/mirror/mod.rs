//! `raftsman mirror`: copying another cluster with its offsets, and taking over from it.

mod text;
mod verify;

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use raftsman_metadata::SourceTls;
use raftsman_rpc::admin::mirror_service_client::MirrorServiceClient;
use raftsman_rpc::admin::{
    AlterMirrorRequest, CreateMirrorRequest, DeleteMirrorRequest, DescribeMirrorRequest, ListMirrorsRequest,
    MAX_MESSAGE_BYTES, MirrorLogin, MirrorSource, MirrorTls, PromoteMirrorRequest,
};
use raftsman_security::ClientProperties;
use tonic::Code;

use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::output::{self, Output, counted};
use crate::progress::spinning;
use crate::units;
use crate::watch::watch;
use crate::{arguments, client_security};

const CHECK: &str = "raftsman mirror list";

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
    /// Begin to copy a cluster's topics, their configs and its groups' offsets
    Create(Create),
    /// List the mirrors
    List,
    /// Show how far a mirror is behind, and what holds it back
    Status {
        name: String,
        /// Show it again every second
        #[arg(short, long)]
        watch: bool,
    },
    /// Compare the records on both sides, and fail at a difference
    Verify { name: String },
    /// Copy the last records and offsets, and open the topics to producers. Stop the source's clients first
    Promote(Promote),
    /// Change a mirror's throttle, or its addresses and secrets
    Alter(Alter),
    /// Delete a mirror. Its topics keep what was copied, and take writes
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(mut_arg("source", |source| source.required(true)))]
struct Create {
    name: String,
    #[command(flatten)]
    source: SourceArgs,
    /// Copy the topics whose whole names match, now and later [default: all but the internal ones]
    #[arg(long, value_name = "REGEX", value_parser = NonEmptyStringValueParser::new())]
    topics: Option<String>,
    /// Copy the offsets of the groups whose whole ids match [default: all]
    #[arg(long, value_name = "REGEX", value_parser = NonEmptyStringValueParser::new())]
    groups: Option<String>,
    /// Copy the ACLs too
    #[arg(long)]
    acls: bool,
    /// Let each broker copy at most this many bytes a second, such as 10MiB [default: no limit]
    #[arg(long, value_name = "BYTES_PER_S", value_parser = units::throttle)]
    throttle: Option<i64>,
    /// Only say what would be copied, and what could not be
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[group(skip)]
struct SourceArgs {
    /// Kafka addresses of one or more of the source's brokers, as this cluster's brokers reach them
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = arguments::address)]
    source: Vec<String>,
    /// The client.properties with which Kafka's tools get into the source
    #[arg(long, value_name = "FILE", requires = "source")]
    source_config: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Promote {
    name: String,
    /// Promote only the topics whose whole names match, and go on copying the rest
    #[arg(long, value_name = "REGEX", value_parser = NonEmptyStringValueParser::new())]
    topics: Option<String>,
    /// Promote what is here, even if the source has more or is gone
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
struct Alter {
    name: String,
    #[command(flatten)]
    source: SourceArgs,
    /// Let each broker copy at most this many bytes a second; 0 for no limit
    #[arg(long, value_name = "BYTES_PER_S", value_parser = units::byte_rate, required_unless_present = "source")]
    throttle: Option<i64>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let outcome = match args.command {
        Command::Create(create) => create.run(admin, output).await,
        Command::List => list(admin, output).await,
        Command::Status { name, watch } => status(admin, output, &name, watch).await,
        Command::Verify { name } => verify::run(admin, output, &name).await,
        Command::Promote(promote) => promote.run(admin, output).await,
        Command::Alter(alter) => alter.run(admin, output).await,
        Command::Delete { name } => delete(admin, output, name).await,
    };
    outcome.map_err(|error| match Refusal::is(&error, Code::NotFound) {
        true => anyhow!("{error}\n`{CHECK}` shows the mirrors, and `raftsman mirror status` their topics."),
        false => error,
    })
}

impl Create {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request = CreateMirrorRequest {
            name: self.name.clone(),
            source: self.source.read()?,
            topics: self.topics.unwrap_or_default(),
            groups: self.groups.unwrap_or_default(),
            copy_acls: self.acls,
            throttle: self.throttle.unwrap_or_default(),
            dry_run: self.dry_run,
        };
        let created = admin.write(CHECK, async |channel| client(channel).create_mirror(request).await);
        let created = spinning("Looking at the source", created).await?;
        output.result(&created, |created| text::created(&self.name, created, self.dry_run))?;
        ensure!(created.conflicts.is_empty(), "the mirror cannot be created:\n  {}", created.conflicts.join("\n  "));
        Ok(())
    }
}

impl Promote {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request =
            PromoteMirrorRequest { name: self.name, topics: self.topics.unwrap_or_default(), force: self.force };
        let promoted = admin.write(CHECK, async |channel| client(channel).promote_mirror(request).await);
        output.result(&spinning("Copying the last records and offsets", promoted).await?, text::promoted)
    }
}

impl Alter {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let request =
            AlterMirrorRequest { name: self.name.clone(), source: self.source.read()?, throttle: self.throttle };
        let altered = admin.write(CHECK, async |channel| client(channel).alter_mirror(request).await).await?;
        output.result(&altered, |_| format!("Changed mirror {}.", self.name))
    }
}

impl SourceArgs {
    /// Opens the stores that the file names, here, since the brokers do not have them.
    fn read(self) -> anyhow::Result<Option<MirrorSource>> {
        let ClientProperties { tls, login } = client_security::read_properties(self.source_config.as_deref())?;
        let tls = tls.map(|stores| stores.to_pem()).transpose()?.map(
            |SourceTls { authorities, certificate, key, accepts_any_host }| MirrorTls {
                authorities,
                certificate,
                key: key.expose().into(),
                accept_any_host: accepts_any_host,
            },
        );
        let login = login.map(|(mechanism, login)| MirrorLogin {
            mechanism: mechanism.name().into(),
            user: login.user,
            password: login.password.expose().into(),
        });
        Ok((!self.source.is_empty()).then_some(MirrorSource { addresses: self.source, tls, login }))
    }
}

async fn list(admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
    let listed = admin.read(async |channel| client(channel).list_mirrors(ListMirrorsRequest {}).await).await?;
    output.result(&listed, text::list)
}

async fn status(admin: &mut AdminClient, output: Output, name: &str, is_watched: bool) -> anyhow::Result<()> {
    let describe = async |admin: &mut AdminClient| {
        admin
            .read(async |channel| client(channel).describe_mirror(DescribeMirrorRequest { name: name.into() }).await)
            .await
    };
    if is_watched {
        watch(admin, output, describe, text::status).await
    } else {
        output.result(&describe(admin).await?, text::status)
    }
}

async fn delete(admin: &mut AdminClient, output: Output, name: String) -> anyhow::Result<()> {
    let request = DeleteMirrorRequest { name: name.clone() };
    let deleted = admin.write(CHECK, async |channel| client(channel).delete_mirror(request).await).await?;
    if let [first, ..] = &deleted.unfinished_topics[..] {
        let topics = counted(deleted.unfinished_topics.len(), "topic");
        output::warn(format_args!(
            "{topics}, such as {first}, had not been promoted, and may lack records that the source has"
        ));
    }
    output.result(&deleted, |_| format!("Deleted mirror {name}. Its topics keep their records, and take writes."))
}

fn client(channel: Channel) -> MirrorServiceClient<Channel> {
    MirrorServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
