//! Running the system's tools.

use std::process::Command;

use anyhow::{Context, ensure};

pub(crate) fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).unwrap_or_else(|error| panic!("{script}: {error:#}"));
}

pub(crate) fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
