//! A client of a mirror's source. It sends no request that changes anything, and bounds each response as a request is.

mod acls;
mod group_configs;
mod groups;
mod partitions;
mod session;
mod share_groups;
mod topics;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use raftsman_metadata::{Address, MirrorSource};
use raftsman_peer::Failure;
use tokio::time::timeout;

pub(crate) use self::groups::SourceGroups;
pub(crate) use self::partitions::{Bound, FetchLimits, Fetched, Wanted};
pub(crate) use self::session::Session;
use self::session::SessionConfig;
pub(crate) use self::topics::{SourceConfig, SourceMetadata, TopicMetadata};

/// How long one broker has to answer a request that any can, before the next is asked too.
const HEAD_START: Duration = Duration::from_secs(1);
/// How many connections to one broker are kept for later calls.
const MAX_IDLE_SESSIONS: usize = 4;

pub(crate) struct Source {
    config: Result<SessionConfig, SourceError>,
    bootstrap: Vec<Address>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The brokers of the latest metadata.
    brokers: Vec<Address>,
    /// Counts the calls to any broker, which go round so that a broker with stale metadata is not believed for long.
    turn: usize,
    idle: BTreeMap<Address, Vec<Session>>,
}

/// Why something could not be read from the source, in words for an operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SourceError(pub(crate) String);

pub(crate) type Result<T, E = SourceError> = std::result::Result<T, E>;

/// A partition's leader at the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) address: Address,
    pub(crate) epoch: i32,
}

impl Source {
    /// With a `cluster_id`, a broker of any other cluster is not used.
    pub(crate) fn new(source: &MirrorSource, cluster_id: Option<&str>) -> Self {
        Self {
            config: SessionConfig::new(source, cluster_id),
            bootstrap: source.bootstrap.clone(),
            state: Mutex::new(State { brokers: source.brokers.clone(), ..State::default() }),
        }
    }

    pub(crate) async fn connect(&self, broker: &Address) -> Result<Session> {
        Session::open(self.config.as_ref().map_err(Clone::clone)?, broker).await
    }

    /// Connects to whichever of these brokers lets the mirror in first. There must be one at least.
    pub(crate) async fn connect_to_any(&self, brokers: &[Address]) -> Result<()> {
        let attempts = Vec::from_iter(brokers.iter().map(|broker| Box::pin(self.connect(broker))));
        select_ok(attempts).await.map(|(session, _)| self.keep(session))
    }

    async fn call<R: Request + Sync>(&self, broker: &Address, request: &R) -> Result<R::Response> {
        Ok(self.call_all(broker, std::slice::from_ref(request)).await?.remove(0))
    }

    async fn call_all<R: Request + Sync>(&self, broker: &Address, requests: &[R]) -> Result<Vec<R::Response>> {
        let idle = self.state.lock().idle.get_mut(broker).and_then(Vec::pop);
        // The broker may have closed a connection that was idle.
        if let Some(mut session) = idle {
            match session.call_all(requests).await {
                Ok(responses) => return Ok((responses, self.keep(session)).0),
                Err(error) if session.has_timed_out() => return Err(error),
                Err(_) => {}
            }
        }
        let mut session = self.connect(broker).await?;
        session.call_all(requests).await.inspect(|_| self.keep(session))
    }

    async fn call_any<R: Request + Sync>(&self, request: &R) -> Result<R::Response> {
        let (candidates, mut calls, mut first_error) = (self.candidates(), FuturesUnordered::new(), None);
        let mut unasked = candidates.iter();
        loop {
            calls.extend(unasked.next().map(|broker| self.call(broker, request)));
            match timeout(HEAD_START, calls.next()).await {
                Ok(Some(Ok(response))) => return Ok(response),
                Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
                Ok(None) => return Err(first_error.unwrap_or_else(|| SourceError::new("the source has no address"))),
                Err(_) => {}
            }
        }
    }

    /// The known brokers from the next in turn, and then the bootstrap addresses.
    fn candidates(&self) -> Vec<Address> {
        let mut state = self.state.lock();
        state.turn += 1;
        let mut candidates = state.brokers.clone();
        candidates.rotate_left(state.turn % state.brokers.len().max(1));
        candidates.extend(self.bootstrap.iter().filter(|address| !state.brokers.contains(address)).cloned());
        candidates
    }

    fn keep(&self, mut session: Session) {
        session.release();
        let mut state = self.state.lock();
        let idle = state.idle.entry(session.broker().clone()).or_default();
        if idle.len() < MAX_IDLE_SESSIONS {
            idle.push(session);
        }
    }

    fn note_brokers(&self, brokers: Vec<Address>) {
        let mut state = self.state.lock();
        state.idle.retain(|address, _| brokers.contains(address));
        state.brokers = brokers;
    }
}

impl SourceError {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    /// The source's refusal of something that takes `right` under its ACLs.
    pub(crate) fn refusal(error: ResponseError, right: impl Display) -> Self {
        use ResponseError::{ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed};
        match error {
            ClusterAuthorizationFailed | GroupAuthorizationFailed | TopicAuthorizationFailed => {
                Self(format!("the source's ACLs must allow the mirror {right}"))
            }
            _ => Self(format!("the source answered {error:?}")),
        }
    }
}

impl From<SourceError> for Failure {
    fn from(SourceError(cause): SourceError) -> Self {
        Self::InUse(cause)
    }
}

fn check(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
