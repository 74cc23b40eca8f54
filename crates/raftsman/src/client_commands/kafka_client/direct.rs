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
use crate::client_security::{LOGIN_HINT, TlsProblem, Transport, cannot_connect};
use crate::output::commas;

/// How long the diagnosis of one broker may take.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(3);

/// Opens connections to brokers, and logs in on them.
#[derive(Clone)]
pub(crate) struct DirectConnector {
    transport: Transport,
    login: Option<(Mechanism, Login)>,
}

/// A reason why a broker turns this client away, which retrying will not mend.
#[derive(Debug, thiserror::Error)]
enum AccessProblem {
    #[error(transparent)]
    Tls(TlsProblem),
    #[error("it needs a login\nGive --user or RAFTSMAN_USER.")]
    NeedsLogin,
    #[error("it takes no login\nLeave out --user and RAFTSMAN_USER.")]
    TakesNoLogin,
    #[error("it takes only {0}\nChoose with --sasl-mechanism.")]
    OtherMechanisms(String),
    #[error("{0}\n{LOGIN_HINT}")]
    LoginRefused(String),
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
            anyhow::Ok((mechanism, Login { user: needed(USER)?.into(), password: needed(PASSWORD)?.into() }))
        };
        Ok(Self { transport, login: protocol.has_sasl().then(login).transpose()? })
    }

    pub(crate) async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let mut connection = Connection::new(self.transport.connector.connect(address, AppProtocol::Kafka).await?);
        if let Some((mechanism, Login { user, password })) = &self.login {
            connection.log_in(*mechanism, user, password.expose()).await?;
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
            _ => match self.connect(address).await {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Some(AccessProblem::LoginRefused(error.to_string()))
                }
                outcome => outcome.map(|_| None)?,
            },
        })
    }
}
