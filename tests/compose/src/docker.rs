//! The Docker engine, through its command line.

use std::env;
use std::fs::File;
use std::io::{Seek, Write};
use std::iter::once;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

/// The name of the drill's compose project, and of its image.
pub(crate) const PROJECT: &str = "raftsman-drill";

pub(crate) struct Engine {
    compose: &'static [&'static str],
    /// The lock by which drills take turns. Their names are fixed, so that each can clear away what a killed one left.
    _turn: File,
}

/// The drill's image, which is removed on drop.
pub(crate) struct Image;

impl Engine {
    pub(crate) fn find() -> anyhow::Result<Self> {
        docker(&["version"]).context("no Docker engine answers")?;
        let choices: [&[&str]; 2] = [&["docker", "compose"], &["docker-compose"]];
        let compose = choices.into_iter().find(|words| output(command(words).arg("version")).is_ok());
        let compose = compose.context("neither `docker compose` nor `docker-compose` is installed")?;
        let turn = File::create(env::temp_dir().join(PROJECT).with_extension("lock"))?;
        if turn.try_lock().is_err() {
            println!("Waiting for another compose drill to end.");
            turn.lock()?;
        }
        Ok(Self { compose, _turn: turn })
    }

    pub(crate) fn build_image(&self, binary: &Path) -> anyhow::Result<Image> {
        ensure!(binary.is_file(), "{} is missing: run `cargo build --workspace`", binary.display());
        let files = tempfile::tempdir()?;
        output(Command::new(in_repository("deploy/image-files")).arg(binary).arg(files.path()))?;
        let mut build = command(&["docker", "build", "--target", "prebuilt", "--tag", PROJECT, "--file"]);
        output(build.arg(in_repository("deploy/Dockerfile")).arg(files.path()))?;
        Ok(Image)
    }

    pub(crate) fn compose(&self, file: &str) -> Command {
        let mut compose = command(self.compose);
        compose.args(["--project-name", PROJECT, "--file"]).arg(in_repository(file)).env("RAFTSMAN_IMAGE", PROJECT);
        compose
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        clean_up(docker(&["image", "rm", PROJECT]));
    }
}

pub(crate) fn docker(arguments: &[&str]) -> anyhow::Result<String> {
    output(Command::new("docker").args(arguments))
}

pub(crate) fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

/// Runs a command that must succeed, and returns its standard output.
pub(crate) fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).trim().to_owned());
    let words = || once(command.get_program()).chain(command.get_args()).collect::<Vec<_>>().join(" ".as_ref());
    ensure!(output.status.success(), "`{}` ended with {}:\n{stdout}\n{stderr}", words().display(), output.status);
    Ok(stdout)
}

pub(crate) fn output_given(command: &mut Command, input: &str) -> anyhow::Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    output(command.stdin(file))
}

pub(crate) fn clean_up(outcome: anyhow::Result<String>) {
    if let Err(error) = outcome {
        eprintln!("warning: cannot clean up: {error:#}");
    }
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
