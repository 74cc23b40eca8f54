//! The token with which a command logs in.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use raftsman_security::read_password;

/// The token has no flag, since anyone on a machine can read a command line.
const VARIABLE: &str = "RAFTSMAN_TOKEN";

/// Where a token is kept. It is read each time that it is needed, so a command that runs for long takes up a renewed one.
#[derive(Clone, Debug)]
pub(crate) enum TokenSource {
    File(PathBuf),
    Variable,
}

impl TokenSource {
    /// The file if there is one, or else the variable if it is set.
    pub(super) fn find(file: Option<PathBuf>) -> Option<Self> {
        file.map(Self::File).or(env::var_os(VARIABLE).is_some_and(|token| !token.is_empty()).then_some(Self::Variable))
    }

    /// No error quotes what it has read.
    pub(crate) fn read(&self) -> anyhow::Result<String> {
        let check = |token: &str| {
            let is_token = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
            ensure!(is_token && !token.is_empty(), "expected the access token alone, with no JSON or quotes around it");
            Ok(token.to_owned())
        };
        match self {
            Self::File(path) => {
                let token = read_password(path).map_err(Into::into).and_then(|token| check(&token));
                token.with_context(|| format!("cannot use the token file {}", path.display()))
            }
            Self::Variable => {
                check(env::var(VARIABLE).unwrap_or_default().trim()).with_context(|| format!("cannot use {VARIABLE}"))
            }
        }
    }
}
