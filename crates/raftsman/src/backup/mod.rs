//! `raftsman backup`: taking backups, checking them, and restoring from them.

mod progress;
mod restore;
mod text;

use anyhow::{anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use raftsman_rpc::admin::backup_service_client::BackupServiceClient;
use raftsman_rpc::admin::{
    CreateBackupRequest, DeleteBackupRequest, DescribeBucketRequest, DescribeBucketResponse, ListBackupsRequest,
    MAX_MESSAGE_BYTES, VerifyBackupRequest,
};
use tonic::Code;

use self::progress::{Direction, with_progress};
pub(crate) use self::text::figures;
use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::output::{Output, counted};
use crate::watch::watch;

const TRY_AGAIN: &str = "`raftsman cluster health` shows whether a node or the bucket is at fault.";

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
    /// Back up the topics, configs, groups' offsets, users and ACLs to the cluster's bucket
    Create,
    /// List the backups, the oldest first
    List {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        misplaced: Misplaced,
    },
    /// Read every object of a backup, and fail if any is missing or damaged
    Verify {
        /// The backup [default: the newest]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        id: Option<String>,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        misplaced: Misplaced,
    },
    /// Delete a backup for good
    Delete { id: String },
    /// Show the last backup, upload lag, unfinished restores, and each broker's use of the bucket
    Status {
        /// Show it again every second
        #[arg(short, long)]
        watch: bool,
    },
    /// Restore a backup, or some of its topics. If it is broken off, the same command resumes it
    Restore(restore::Args),
}

#[derive(clap::Args)]
#[group(skip)]
struct Source {
    /// The bucket, as the brokers reach it: s3://bucket/prefix or file:///path [default: the cluster's own]
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    from: Option<String>,
}

/// Catches a URL that lacks its `--from`. It may hold a secret, and clap's own error would repeat it.
#[derive(clap::Args)]
#[group(skip)]
struct Misplaced {
    #[arg(hide = true)]
    misplaced: Vec<String>,
}

impl Misplaced {
    fn refuse(&self) -> anyhow::Result<()> {
        ensure!(self.misplaced.is_empty(), "there is an argument too many. A bucket's URL goes after --from.");
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    match args.command {
        Command::Create => create(admin, output).await,
        Command::List { source, misplaced } => {
            misplaced.refuse()?;
            list(admin, output, source).await
        }
        Command::Verify { id, source, misplaced } => {
            misplaced.refuse()?;
            verify(admin, output, id, source).await
        }
        Command::Delete { id } => delete(admin, output, id).await,
        Command::Status { watch: true } => watch(admin, output, describe, text::status).await,
        Command::Status { watch: false } => output.result(&describe(admin).await?, text::status),
        Command::Restore(restore) => restore.run(admin, output).await,
    }
}

async fn create(admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
    let advice = format!("`raftsman backup list` shows whether the backup was taken.\n{TRY_AGAIN}");
    let call = async |channel| client(channel).create_backup(CreateBackupRequest {}).await;
    let call = admin.long_call(advice, call).await?;
    output.result(&with_progress(admin, "Backing up", Direction::Up, call).await?, text::created)
}

async fn list(admin: &mut AdminClient, output: Output, source: Source) -> anyhow::Result<()> {
    let request = ListBackupsRequest { url: source.from.unwrap_or_default() };
    let call = admin.long_call(TRY_AGAIN.into(), async |channel| client(channel).list_backups(request).await).await?;
    output.result(&call.await?, text::list)
}

async fn verify(admin: &mut AdminClient, output: Output, id: Option<String>, source: Source) -> anyhow::Result<()> {
    let is_own = source.from.is_none();
    let request = VerifyBackupRequest { url: source.from.unwrap_or_default(), id: id.unwrap_or_default() };
    let call = admin.long_call(TRY_AGAIN.into(), async |channel| client(channel).verify_backup(request).await).await?;
    let checked = with_progress(admin, "Verifying", Direction::Down, call).await;
    let checked = checked.map_err(|error| with_listing(error, is_own))?;
    output.result(&checked, text::verified)?;
    ensure!(
        checked.faults.is_empty(),
        "the backup has {}, and cannot be restored in full\n{}",
        counted(checked.faults.len(), "fault"),
        if is_own { "Take another with `raftsman backup create`." } else { "Verify an earlier one by its id." }
    );
    Ok(())
}

async fn delete(admin: &mut AdminClient, output: Output, id: String) -> anyhow::Result<()> {
    let advice = format!("`raftsman backup list` shows whether the backup was deleted.\n{TRY_AGAIN}");
    let request = DeleteBackupRequest { id: id.clone() };
    let call = admin.long_call(advice, async |channel| client(channel).delete_backup(request).await).await?;
    output.result(&call.await.map_err(|error| with_listing(error, true))?, |_| format!("Deleted backup {id}."))
}

async fn describe(admin: &mut AdminClient) -> anyhow::Result<DescribeBucketResponse> {
    admin.read(async |channel| client(channel).describe_bucket(DescribeBucketRequest {}).await).await
}

/// Adds the next step to an error about a backup that is not there.
fn with_listing(error: anyhow::Error, is_own_bucket: bool) -> anyhow::Error {
    let from = if is_own_bucket { "" } else { " --from URL" };
    match Refusal::is(&error, Code::NotFound) {
        true => anyhow!("{error}\n`raftsman backup list{from}` shows the backups."),
        false => error,
    }
}

fn client(channel: Channel) -> BackupServiceClient<Channel> {
    BackupServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
