//! The flags with which a command gets into a secured cluster.

mod tls_problem;
mod token;

use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use raftsman_node::properties;
use raftsman_security::{ClientProperties, Connector, Login, Store, TlsStores, read_password};

pub(crate) use self::tls_problem::TlsProblem;
pub(crate) use self::token::TokenSource;

pub(crate) const HEADING: &str = "Security";
pub(crate) const NO_RIGHT_HINT: &str = "A superuser can grant that with `raftsman acl add`.";
const LOGIN_HINT: &str =
    "Check --user and its password. A superuser can give it a new one with `raftsman user set-password`.";
const TOKEN_HINT: &str = "Check --token-file or RAFTSMAN_TOKEN. The node's log has the cause in full.";
/// The password has no flag, since anyone on a machine can read a command line.
const PASSWORD_VARIABLE: &str = "RAFTSMAN_PASSWORD";

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub(crate) struct TlsArgs {
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "RAFTSMAN_TLS_CA", value_name = "FILE", help_heading = HEADING)]
    tls_ca: Option<PathBuf>,
    /// Show the certificate in this PEM file
    #[arg(long, global = true, env = "RAFTSMAN_TLS_CERT", value_name = "FILE", help_heading = HEADING)]
    tls_cert: Option<PathBuf>,
    /// Its key [default: in the certificate's file]
    #[arg(long, global = true, env = "RAFTSMAN_TLS_KEY", value_name = "FILE", help_heading = HEADING)]
    tls_key: Option<PathBuf>,
    /// Take TLS and the login from a Kafka client's properties file; the other flags beat it
    #[arg(long, global = true, env = "RAFTSMAN_COMMAND_CONFIG", value_name = "FILE", help_heading = HEADING)]
    command_config: Option<PathBuf>,
}

#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct LoginArgs {
    /// Log in, with the password from --password-file, or else RAFTSMAN_PASSWORD, or else a prompt
    #[arg(long = "user", global = true, env = "RAFTSMAN_USER", value_name = "NAME", help_heading = HEADING)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    own_user: Option<String>,
    /// A file that holds the password of --user
    #[arg(long, global = true, env = "RAFTSMAN_PASSWORD_FILE", value_name = "FILE", help_heading = HEADING)]
    password_file: Option<PathBuf>,
    /// Log in with the OIDC access token in this file, or else with that in RAFTSMAN_TOKEN
    #[arg(long, global = true, env = "RAFTSMAN_TOKEN_FILE", value_name = "FILE", help_heading = HEADING)]
    token_file: Option<PathBuf>,
}

/// What a command logs in with.
#[derive(Clone)]
pub(crate) enum Credentials {
    Password(Login),
    Token(TokenSource),
}

/// Opens connections, with TLS or without.
#[derive(Clone, Default)]
pub(crate) struct Transport {
    pub(crate) connector: Connector,
    /// The stores that TLS uses, if it is on.
    pub(crate) stores: Option<TlsStores>,
}

impl TlsArgs {
    /// The transport that the flags ask for, and what `--command-config` holds.
    pub(crate) fn open(&self) -> anyhow::Result<(Transport, ClientProperties)> {
        let file = read_properties(self.command_config.as_deref())?;
        let [authorities, certificate, key] =
            [&self.tls_ca, &self.tls_cert, &self.tls_key].map(|path| path.as_ref().map(Store::file));
        ensure!(key.is_none() || certificate.is_some(), "--tls-key needs --tls-cert");
        let Some(mut stores) = file.tls.clone().or(authorities.is_some().then(TlsStores::default)) else {
            ensure!(certificate.is_none(), "--tls-cert needs --tls-ca, which turns TLS on");
            return Ok((Transport::default(), file));
        };
        stores.authorities = authorities.or(stores.authorities);
        if certificate.is_some() {
            (stores.certificate, stores.key) = (certificate, key);
        }
        Ok((Transport::new(Some(stores))?, file))
    }
}

impl LoginArgs {
    /// The login that the flags ask for, or else the file. The password is looked for only if the caller does not have
    /// it already.
    pub(crate) fn read(&self, file: &ClientProperties, password: Option<&str>) -> anyhow::Result<Option<Credentials>> {
        match (self.own_user.clone(), TokenSource::find(self.token_file.clone())) {
            (None, None) => Ok(file.login.clone().map(|(_, login)| Credentials::Password(login))),
            (None, Some(source)) => source.read().map(|_| Some(Credentials::Token(source))),
            (Some(user), None) => {
                let password = password.map_or_else(|| self.password(&user), |known| Ok(known.into()))?;
                Ok(Some(Credentials::Password(Login { user, password: password.into() })))
            }
            (Some(_), Some(_)) => bail!(
                "both a user and a token are given\nLeave out --user and RAFTSMAN_USER, or --token-file, \
                 RAFTSMAN_TOKEN_FILE and RAFTSMAN_TOKEN."
            ),
        }
    }

    fn password(&self, user: &str) -> anyhow::Result<String> {
        if let Some(path) = &self.password_file {
            return read_password(path).with_context(|| format!("cannot use the password file {}", path.display()));
        }
        if let Some(password) = env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty()) {
            return password.into_string().ok().with_context(|| format!("{PASSWORD_VARIABLE} is not UTF-8"));
        }
        // The prompt is on the terminal itself, so records may come through standard input.
        ensure!(
            io::stdin().is_terminal() || io::stderr().is_terminal(),
            "user {user} needs a password, and there is no terminal to ask on\nGive --password-file, or set \
             {PASSWORD_VARIABLE}."
        );
        rpassword::prompt_password(format!("Password of {user}: ")).context("cannot read the password")
    }
}

impl Credentials {
    /// What to do when a node refuses them.
    pub(crate) fn hint(&self) -> &'static str {
        match self {
            Self::Password(_) => LOGIN_HINT,
            Self::Token(_) => TOKEN_HINT,
        }
    }
}

impl Transport {
    /// Reads the stores. An error names the one that cannot be used.
    pub(crate) fn new(stores: Option<TlsStores>) -> anyhow::Result<Self> {
        Ok(Self { connector: stores.clone().map(Connector::encrypting).transpose()?.unwrap_or_default(), stores })
    }
}

/// Reads a Kafka client's properties file. With none, there is no TLS and no login.
pub(crate) fn read_properties(path: Option<&Path>) -> anyhow::Result<ClientProperties> {
    let Some(path) = path else { return Ok(ClientProperties::default()) };
    let read = || anyhow::Ok(ClientProperties::parse(properties::read(path)?)?);
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Says which node a problem with TLS or with a login was met at.
pub(crate) fn cannot_connect(address: impl Display, problem: impl Into<anyhow::Error>) -> anyhow::Error {
    problem.into().context(format!("cannot connect to {address}"))
}
