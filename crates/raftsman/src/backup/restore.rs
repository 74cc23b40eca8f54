//! `raftsman backup restore`.

use anyhow::{anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use raftsman_rpc::admin::RestoreBackupRequest;

use super::progress::{Direction, with_progress};
use super::{Misplaced, client, describe, text, with_listing};
use crate::admin_client::{AdminClient, Refusal};
use crate::output::{Output, counted};
use crate::signals::StopSignals;

const RESUME: &str = "Run the same command again: it resumes the restore. Until then, clients can neither read nor \
                      write the topics that `raftsman backup status` shows as unfinished.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The bucket, as the brokers reach it: s3://bucket/prefix or file:///path. It is only read
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    from: String,
    /// The backup [default: that of an unfinished restore, or else the newest that has any of the topics]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    backup: Option<String>,
    /// Restore only the topics whose whole names match [default: all that the backup holds]
    #[arg(long, value_name = "REGEX", value_parser = NonEmptyStringValueParser::new())]
    topics: Option<String>,
    #[command(flatten)]
    misplaced: Misplaced,
}

impl Args {
    pub(super) async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        self.misplaced.refuse()?;
        let (id, topics) = (self.backup.unwrap_or_default(), self.topics.unwrap_or_default());
        let request = RestoreBackupRequest { url: self.from, id, topics };
        let call =
            admin.long_call(RESUME.into(), async |channel| client(channel).restore_backup(request).await).await?;
        let mut signals = StopSignals::new()?;
        let restored = async {
            match with_progress(admin, "Restoring", Direction::Down, call).await {
                Err(error) if error.is::<Refusal>() => Err(with_leftovers(admin, with_listing(error, false)).await),
                outcome => outcome,
            }
        };
        tokio::select! {
            restored = restored => output.result(&restored?, text::restored),
            () = signals.next() => bail!("the restore was broken off\n{RESUME}"),
        }
    }
}

/// A restore may be refused halfway, as at a damaged object.
async fn with_leftovers(admin: &mut AdminClient, error: anyhow::Error) -> anyhow::Error {
    let bucket = describe(admin).await.ok().and_then(|described| described.bucket).unwrap_or_default();
    match bucket.restoring.len() {
        0 => error,
        count => anyhow!(
            "{error}\n`raftsman backup status` shows {} that clients cannot use. Once the cause is gone, the command \
             that began the restore resumes it. To give it up, use `raftsman topic delete`.",
            counted(count, "unfinished topic")
        ),
    }
}
