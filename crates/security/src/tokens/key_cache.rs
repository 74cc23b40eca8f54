//! Keeps a provider's keys, and decides when to fetch them again.

use std::sync::Arc;
use std::time::Duration;

use raftsman_metadata::settings::{
    SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS, SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MS,
};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::endpoint::Endpoint;
use super::error::quoted;
use super::keys::{self, Key};
use crate::SetupError;
use crate::settings::MechanismSettings;

/// However many tokens name unknown keys, they cause one fetch in this time.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a login waits for a fetch. The fetch goes on without it.
const LOGIN_PATIENCE: Duration = Duration::from_millis(2500);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A file is read as often as the certificates are.
const FILE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct KeyCache {
    endpoint: Endpoint,
    interval: Duration,
    first_backoff: Duration,
    max_backoff: Duration,
    state: watch::Sender<State>,
    /// Asks for a fetch before its time.
    wanted: Notify,
}

#[derive(Default)]
struct State {
    keys: Arc<[Key]>,
    /// Why the last fetch failed, if it did.
    outage: Option<String>,
    fetches_begun: u64,
    fetches_ended: u64,
}

impl KeyCache {
    /// A file must be usable at the start. A provider need not be up.
    pub(super) fn new(settings: MechanismSettings<'_>) -> Result<Self, SetupError> {
        let endpoint = Endpoint::new(settings)?;
        let millis = |setting| Duration::from_millis(settings.number(setting));
        let (mut interval, mut state) = (millis(SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS), State::default());
        if let Some(document) = endpoint.read_if_file() {
            let keys = document.and_then(|document| keys::parse(&document));
            state.keys = keys.map_err(|why| SetupError::new(format!("cannot use {endpoint}: {why}")))?.into();
            interval = interval.min(FILE_INTERVAL);
        }
        Ok(Self {
            endpoint,
            interval,
            first_backoff: millis(SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MS),
            max_backoff: millis(SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS),
            state: watch::Sender::new(state),
            wanted: Notify::new(),
        })
    }

    pub(super) fn known(&self) -> Arc<[Key]> {
        self.state.borrow().keys.clone()
    }

    /// The keys after a fetch that begins after this call. If that fails or is slow, it also returns why they may be stale.
    pub(super) async fn newest(&self) -> (Arc<[Key]>, Option<String>) {
        let mut state = self.state.subscribe();
        let begun = state.borrow().fetches_begun;
        self.wanted.notify_one();
        let is_late = timeout(LOGIN_PATIENCE, state.wait_for(|state| state.fetches_ended > begun)).await.is_err();
        let State { keys, outage, .. } = &*state.borrow();
        let outage = outage.as_deref().or(is_late.then_some("it is slow to answer"));
        (keys.clone(), outage.map(|why| format!("{}: {why}", self.endpoint)))
    }

    /// Fetches the keys, for as long as it is polled.
    pub(super) async fn refresh(&self) {
        let mut backoff = self.first_backoff;
        loop {
            self.state.send_modify(|state| state.fetches_begun += 1);
            let document = timeout(FETCH_TIMEOUT, self.endpoint.fetch()).await;
            let document = document.unwrap_or_else(|_| Err(format!("no answer in {} s", FETCH_TIMEOUT.as_secs())));
            let keys = document.and_then(|document| keys::parse(&document));
            let pause;
            (pause, backoff) = match keys {
                Ok(_) => (self.interval, self.first_backoff),
                Err(_) => (backoff.min(self.max_backoff), backoff.saturating_mul(2)),
            };
            self.state.send_modify(|state| self.take_up(keys, state));
            let asked = async {
                sleep(MIN_FETCH_INTERVAL).await;
                self.wanted.notified().await;
            };
            let _ = timeout(pause, asked).await;
        }
    }

    /// Logs only what has changed, since a provider that is down is asked again and again.
    fn take_up(&self, fetched: Result<Vec<Key>, String>, state: &mut State) {
        let ids = |keys: &[Key]| Vec::from_iter(keys.iter().map(|key| key.id.clone().unwrap_or_default()));
        let (endpoint, was_well) = (&self.endpoint, state.outage.is_none());
        match fetched {
            Ok(keys) => {
                if state.fetches_ended == 0 || !was_well || ids(&keys) != ids(&state.keys) {
                    match keys.is_empty() {
                        true => warn!("{endpoint} has no signing key of a supported kind, so every token is refused"),
                        false => info!("tokens are checked with the keys {} of {endpoint}", quoted(ids(&keys))),
                    }
                }
                (state.keys, state.outage) = (keys.into(), None);
            }
            Err(why) => {
                if was_well {
                    warn!("cannot fetch the keys of {endpoint}, so those that are known stay in use: {why}");
                }
                state.outage = Some(why);
            }
        }
        state.fetches_ended += 1;
    }
}
