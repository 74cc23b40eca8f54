//! One connection to a broker of the source: secured, logged in, and known to be of the right cluster.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest};
use kafka_protocol::protocol::Request;
use raftsman_metadata::{Address, MirrorSource, SourceLogin};
use raftsman_security::sasl::Mechanism;
use raftsman_security::{AppProtocol, Connector, describe_tls_error};
use raftsman_wire::{Connection, checked_versions};
use tokio::time::timeout;

use super::{Result, SourceError};

/// How long a connection may take, with its handshake and its login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// As Kafka's `request.timeout.ms`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How many requests are sent before their responses are read.
const PIPELINED: usize = 100;

pub(super) struct SessionConfig {
    connector: Connector,
    login: Option<(Mechanism, SourceLogin)>,
    cluster_id: Option<String>,
}

/// After an error, or a call that was cancelled, open another.
pub(crate) struct Session {
    broker: Address,
    connection: Connection,
    /// The versions that the broker serves, by API key.
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    has_timed_out: bool,
}

impl SessionConfig {
    pub(super) fn new(MirrorSource { tls, login, .. }: &MirrorSource, cluster_id: Option<&str>) -> Result<Self> {
        let connector = tls.as_ref().map(|tls| Connector::encrypting(tls.into())).transpose();
        let login = login.clone().map(|login| login.mechanism.parse().map(|mechanism| (mechanism, login))).transpose();
        Ok(Self {
            connector: connector.map_err(SourceError::new)?.unwrap_or_default(),
            login: login.map_err(|why| SourceError(format!("the SASL mechanism: {why}")))?,
            cluster_id: cluster_id.map(str::to_owned),
        })
    }
}

impl Session {
    pub(super) async fn open(config: &SessionConfig, broker: &Address) -> Result<Self> {
        let outcome = timeout(CONNECT_TIMEOUT, Self::enter(config, broker)).await;
        outcome.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::InvalidData => {
                    "; check that security.protocol and the stores in --source-config suit that listener"
                }
                _ => "",
            };
            SourceError(format!("cannot connect to {broker}: {}{advice}", describe_tls_error(&error)))
        })
    }

    async fn enter(config: &SessionConfig, broker: &Address) -> io::Result<Self> {
        let mut connection = Connection::untrusted(config.connector.connect(broker, AppProtocol::Kafka).await?);
        let offered = connection.call(0, &ApiVersionsRequest::default()).await?.api_keys;
        let versions = offered.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        if let Some((mechanism, SourceLogin { user, password, .. })) = &config.login {
            connection.log_in(*mechanism, user, password.expose()).await?;
        }
        let mut session = Self { broker: broker.clone(), connection, versions, has_timed_out: false };
        let (version, request) =
            (session.version::<MetadataRequest>()?, MetadataRequest::default().with_topics(Some(Vec::new())));
        let found = session.connection.call(version, &request).await?.cluster_id.unwrap_or_default();
        match config.cluster_id.as_deref().filter(|expected| *expected != found.as_str()) {
            Some(expected) => {
                Err(io::Error::other(format!("it is of cluster {:?}, and the source is {expected:?}", found.as_str())))
            }
            None => Ok(session),
        }
    }

    pub(super) fn broker(&self) -> &Address {
        &self.broker
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    pub(super) fn release(&mut self) {
        self.connection.release();
    }

    pub(super) fn serves<R: Request>(&self, version: i16) -> bool {
        self.versions.get(&R::KEY).is_some_and(|served| served.contains(&version))
    }

    /// Sends the requests in the oldest version whose responses can be checked.
    pub(super) async fn call_all<R: Request>(&mut self, requests: &[R]) -> Result<Vec<R::Response>> {
        let (version, mut responses) = (self.version::<R>().map_err(|error| self.failure(&error))?, Vec::new());
        for some in requests.chunks(PIPELINED) {
            responses.extend(self.exchange(version, some).await?);
        }
        Ok(responses)
    }

    pub(super) async fn exchange<R: Request>(&mut self, version: i16, requests: &[R]) -> Result<Vec<R::Response>> {
        let exchange = async {
            let (mut sent, mut responses) = (Vec::new(), Vec::new());
            for request in requests {
                sent.push(self.connection.send(version, request).await?);
            }
            for sent in sent {
                responses.push(self.connection.receive(&sent).await?);
            }
            Ok(responses)
        };
        let outcome = timeout(REQUEST_TIMEOUT, exchange).await;
        self.has_timed_out = outcome.is_err();
        outcome.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|error| self.failure(&error))
    }

    pub(super) fn version<R: Request>(&self) -> io::Result<i16> {
        let oldest = *checked_versions(R::KEY).expect("the API's responses have a shape").start();
        self.serves::<R>(oldest).then_some(oldest).ok_or_else(|| {
            let api = ApiKey::try_from(R::KEY).expect("a request has a key");
            io::Error::other(format!("it does not serve version {oldest} of {api:?}, as Kafka does from 2.8 on"))
        })
    }

    pub(super) fn failure(&self, error: &io::Error) -> SourceError {
        SourceError(format!("the call to {} failed: {}", self.broker, describe_tls_error(error)))
    }
}
