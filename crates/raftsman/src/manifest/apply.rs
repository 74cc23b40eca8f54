//! `raftsman apply`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use raftsman_rpc::admin::{ApplyManifestRequest, ApplyManifestResponse, ManifestAction, ManifestSection};

use super::read::{self, File};
use super::{client, diff};
use crate::admin_client::{self, AdminClient};
use crate::output::{self, Output, counted};
use crate::{input, progress};

const RESUME: &str = "Run the command again to see what is left, and to go on.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOML file such as `raftsman export` prints, or - for standard input
    file: PathBuf,
    /// Check the file and show the differences, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file leaves out, in the sections that it has. That includes topics and their records
    #[arg(long)]
    prune: bool,
    /// Do not ask on a terminal before records are lost, and delete topics even if the file names none
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { file: path, dry_run, prune, yes, admin, output } = args;
    let file = input::read(&path, |bytes| read::file(&encoding_rs::UTF_8.decode(bytes).0))?;
    let admin = &mut AdminClient::new(admin)?;
    let names_no_topic = file.manifest.topics.is_empty();
    let (request, plan) = check(admin, file, prune).await?;

    plan.warnings.iter().for_each(output::warn);
    if !plan.problems.is_empty() {
        if output.is_json() {
            output.result(&plan, diff::text)?;
        }
        let (count, problems) = (counted(plan.problems.len(), "problem"), plan.problems.join("\n  "));
        bail!("{} has {count}, so nothing was changed\n  {problems}", input::name(&path));
    }
    if dry_run || plan.changes.is_empty() {
        output.result(&plan, diff::text)?;
        plan.losses.iter().for_each(output::warn);
        if !plan.changes.is_empty() {
            output::note("This was a dry run, so nothing was changed.");
        }
        note_kept(&plan);
        return Ok(());
    }

    // Standard output holds one JSON document, which is the outcome.
    if output.is_json() {
        output::note(diff::text(&plan))
    } else {
        output.result(&plan, diff::text)?
    }
    plan.losses.iter().for_each(output::warn);
    if !yes {
        confirm_losses(&plan, &path, names_no_topic)?;
    }
    let request = ApplyManifestRequest { validate_only: false, plan_id: plan.plan_id, ..request };
    let call = admin.long_call(RESUME.into(), async |channel| client(channel).apply_manifest(request).await).await?;
    let outcome = progress::spinning("Applying", call).await?;
    output.result(&outcome, |outcome| format!("Applied {}.", counted(outcome.applied, "change")))?;
    note_kept(&outcome);
    ensure_complete(&outcome)
}

/// Has the cluster check the file, even one that has problems of its own, so that all are reported at once.
async fn check(
    admin: &mut AdminClient,
    file: File,
    prune: bool,
) -> anyhow::Result<(ApplyManifestRequest, ApplyManifestResponse)> {
    let File { manifest, mut problems, warnings, incomplete } = file;
    match incomplete {
        Some(why) if prune => problems.push(format!("{why}, so --prune could delete what is meant to stay")),
        Some(why) => output::warn(why),
        None => {}
    }
    // What could not be read would seem to have been left out.
    let prune = prune && problems.is_empty();
    let request = ApplyManifestRequest { manifest: Some(manifest), prune, validate_only: true, plan_id: String::new() };
    let checked = admin.read(async |channel| client(channel).apply_manifest(request.clone()).await).await;
    let mut plan = match checked {
        Err(error) if !problems.is_empty() => ApplyManifestResponse {
            warnings: vec![format!("the cluster could not check the rest: {error:#}")],
            ..ApplyManifestResponse::default()
        },
        checked => checked?,
    };
    if !problems.is_empty() {
        plan.changes.clear();
    }
    plan.problems.splice(..0, problems);
    plan.warnings.splice(..0, warnings);
    Ok((request, plan))
}

/// Asks on a terminal before records are lost. A script has said enough with its file and `--prune`, unless the file names
/// no topic.
fn confirm_losses(plan: &ApplyManifestResponse, path: &Path, names_no_topic: bool) -> anyhow::Result<()> {
    let kinds = plan.changes.iter().map(|change| (change.action(), change.section()));
    let deleted = kinds.filter(|kind| *kind == (ManifestAction::Delete, ManifestSection::Topics)).count();
    let ask: fn() -> io::Result<bool> = if deleted == 0 && plan.losses.is_empty() {
        return Ok(());
    } else if io::stdin().is_terminal() {
        input::is_confirmed
    } else if path == Path::new("-") && io::stderr().is_terminal() {
        input::is_confirmed_at_terminal
    } else {
        ensure!(
            deleted == 0 || !names_no_topic,
            "the file names no topic, so --prune would delete every one; nothing was changed\nAdd --yes if that is meant."
        );
        return Ok(());
    };
    if deleted > 0 {
        output::note(format_args!("\nThis deletes the records of {} for good.", counted(deleted, "topic")));
    }
    ensure!(ask().context("cannot ask whether to go ahead; --yes does without")?, "nothing was changed");
    Ok(())
}

fn note_kept(response: &ApplyManifestResponse) {
    if response.kept > 0 {
        let kept = counted(response.kept, "item");
        output::note(format_args!("Kept {kept} that the file leaves out. --prune --dry-run shows what that is."));
    }
}

fn ensure_complete(outcome: &ApplyManifestResponse) -> anyhow::Result<()> {
    let ApplyManifestResponse { problems, changes, applied, failure, .. } = outcome;
    ensure!(problems.is_empty(), "the cluster changed meanwhile, so nothing was applied\n  {}", problems.join("\n  "));
    let Some(failed) = changes.get(*applied as usize) else { return Ok(()) };
    bail!("{}: {failure}\nOnly the first {applied} of {} changes were made. {RESUME}", failed.subject, changes.len())
}
