//! Connections that do not go through librdkafka, and are secured as its options say.

use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use kafka_protocol::messages::SaslHandshakeRequest;
use raftsman_metadata::Address;
use raftsman_security::sasl::Mechanism;
use raftsman_security::{AppProtocol, Login, SecurityProtocol, TlsStores};
use raftsman_wire::Connection;
use rdkafka::ClientConfig;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::security::{self, MECHANISM, PASSWORD, PROTOCOL, USER};
use super::token;
use crate::admin_client::AdminClient;
use crate::client_security::{Credentials, TlsProblem, Transport, cannot_connect};
use crate::output::commas;

/// How long the diagnosis of one broker may take.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(3);

/// Opens connections to brokers, and logs in on them.
#[derive(Clone)]
pub(crate) struct DirectConnector {
    transport: Transport,
    login: Option<(Mechanism, Credentials)>,
}

/// A reason why a broker turns this client away, which retrying will not mend.
#[derive(Debug, thiserror::Error)]
enum AccessProblem {
    #[error(transparent)]
    Tls(TlsProblem),
    #[error("it needs a login\nGive --user or RAFTSMAN_USER, or --token-file.")]
    NeedsLogin,
    #[error("it takes no login\nLeave out --user and RAFTSMAN_USER, and any token.")]
    TakesNoLogin,
    #[error("it takes only {0}\nChoose with --sasl-mechanism, or give --token-file for OAUTHBEARER.")]
    OtherMechanisms(String),
    #[error("{0}\n{1}")]
    LoginRefused(String, &'static str),
}

impl DirectConnector {
    /// Fails if `-X` asks for security that only librdkafka has.
    pub(super) fn new(config: &ClientConfig) -> anyhow::Result<Self> {
        if let Some(option) = config.config_map().keys().find(|option| security::has_no_flag(option)) {
            bail!("it cannot follow -X {option}");
        }
        let needed = |option| config.get(option).with_context(|| format!("it needs {option}"));
        let protocol: SecurityProtocol =
            config.get(PROTOCOL).map_or(Ok(SecurityProtocol::Plaintext), str::parse).map_err(|why| anyhow!("{why}"))?;
        let stores = protocol.has_tls().then(|| TlsStores::from_settings(|option| config.get(option)));
        let transport = Transport::new(stores.transpose()?)?;
        let login = || {
            let mechanism = needed(MECHANISM)?.parse().map_err(|why| anyhow!("{MECHANISM}: {why}"))?;
            let credentials = match mechanism {
                Mechanism::OAuthBearer => {
                    Credentials::Token(token::source(config.get(token::SOURCE)).context("it needs --token-file")?)
                }
                _ => Credentials::Password(Login { user: needed(USER)?.into(), password: needed(PASSWORD)?.into() }),
            };
            anyhow::Ok((mechanism, credentials))
        };
        Ok(Self { transport, login: protocol.has_sasl().then(login).transpose()? })
    }

    /// A client of the admin API that gets in the same way.
    pub(crate) fn admin_client(self, addresses: Vec<String>) -> anyhow::Result<AdminClient> {
        AdminClient::with_access(addresses, self.transport, self.login.map(|(_, credentials)| credentials))
    }

    pub(crate) async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let mut connection = Connection::new(self.transport.connector.connect(address, AppProtocol::Kafka).await?);
        match &self.login {
            Some((mechanism, Credentials::Password(Login { user, password }))) => {
                connection.log_in(*mechanism, user, password.expose()).await?;
            }
            Some((mechanism, Credentials::Token(source))) => {
                connection.log_in(*mechanism, "", &source.read().map_err(io::Error::other)?).await?;
            }
            None => {}
        }
        Ok(connection)
    }

    /// Fails if one of the brokers turns this client away, and none lets it in.
    #[tokio::main(flavor = "current_thread")]
    pub(super) async fn check_access(&self, brokers: Vec<Address>) -> anyhow::Result<()> {
        let mut diagnoses = JoinSet::new();
        for address in brokers {
            let this = self.clone();
            diagnoses.spawn(async move { (timeout(DIAGNOSIS_TIMEOUT, this.diagnose(&address)).await, address) });
        }
        let mut access = Ok(());
        while let Some(diagnosis) = diagnoses.join_next().await {
            match diagnosis? {
                (Ok(Ok(None)), _) => return Ok(()),
                (Ok(Ok(Some(problem))), address) => access = Err(cannot_connect(address, problem)),
                _ => {}
            }
        }
        access
    }

    /// Finds what keeps this client out of a broker, if anything. An error is an outage, which may pass.
    async fn diagnose(&self, address: &Address) -> io::Result<Option<AccessProblem>> {
        if let Some(problem) = self.transport.diagnose_tls(address, AppProtocol::Kafka).await {
            return Ok(Some(AccessProblem::Tls(problem)));
        }
        let wanted = self.login.as_ref().map_or(Mechanism::Plain, |(mechanism, _)| *mechanism).name();
        let mut connection = Connection::new(self.transport.connector.connect(address, AppProtocol::Kafka).await?);
        let offered =
            connection.call(1, &SaslHandshakeRequest::default().with_mechanism(wanted.into())).await?.mechanisms;
        Ok(match (&self.login, offered.is_empty()) {
            (None, true) => None,
            (None, false) => Some(AccessProblem::NeedsLogin),
            (Some(_), true) => Some(AccessProblem::TakesNoLogin),
            _ if offered.iter().all(|name| name.as_str() != wanted) => {
                Some(AccessProblem::OtherMechanisms(commas(offered)))
            }
            (Some((_, credentials)), false) => match self.connect(address).await {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Some(AccessProblem::LoginRefused(error.to_string(), credentials.hint()))
                }
                outcome => outcome.map(|_| None)?,
            },
        })
    }
}
