//! A connection after its login: the end of its session, and re-authentication (KIP-368).

use kafka_protocol::messages::ApiKey;
use raftsman_host::time;
use raftsman_wire::{Outbox, Request};

use super::exchange::{Exchange, Step, Terms};
use crate::caller::Caller;
use crate::hangup::Hangup;

/// The login that a connection is served under. The default is that of a listener which asks for none.
#[derive(Default)]
pub(crate) struct SaslSession {
    terms: Option<Terms>,
    /// A re-authentication that has begun. Other requests are served meanwhile, for as long as the former login lasts.
    renewal: Option<Box<Exchange>>,
}

impl SaslSession {
    pub(super) fn new(terms: Terms) -> Self {
        Self { terms: Some(terms), renewal: None }
    }

    /// Refuses the request of a user who has been deleted, or whose session has expired. An idle connection is left open
    /// past its expiry, since Java's clients log in again only when they next have something to send.
    #[inline]
    pub(crate) fn admit(&mut self, caller: &Caller, key: ApiKey) -> Result<(), Hangup> {
        let Some(Terms { user_seen_at, expires, .. }) = &mut self.terms else { return Ok(()) };
        if let Some(seen_at) = user_seen_at {
            let image = &caller.cluster.peek_view().image;
            if *seen_at < image.version() {
                if !image.has_kept_user(caller.identity.principal.name(), *seen_at) {
                    return Err(Hangup::UserDeleted);
                }
                *seen_at = image.version();
            }
        }
        if expires.is_some_and(|expires| time::now() >= expires) && key != self.next_of_renewal() {
            caller.listener.log_expiry(&caller.identity);
            return Err(Hangup::SessionExpired);
        }
        Ok(())
    }

    /// Whether a request is the next step of a re-authentication. As in Kafka, only a session that expires has one.
    pub(crate) fn is_renewed_by(&self, request: &Request) -> bool {
        request.key == self.next_of_renewal() && self.terms.as_ref().is_some_and(|terms| terms.expires.is_some())
    }

    /// Answers a step of a re-authentication. A failure ends the connection.
    pub(crate) async fn renew(&mut self, caller: &Caller, request: Request, outbox: &mut Outbox) -> Result<(), Hangup> {
        let mechanism = self.terms.as_ref().map(|terms| terms.mechanism);
        let step = match self.renewal.take() {
            None => Step::Challenged(Exchange::begin(caller, &request, mechanism, outbox).await?),
            Some(exchange) => exchange.answer_request(caller, &request, outbox).await?,
        };
        match step {
            Step::Challenged(exchange) => self.renewal = Some(exchange.into()),
            Step::LoggedIn(_, terms) => self.terms = Some(terms),
        }
        Ok(())
    }

    /// Ends when the session does, so that a waiting fetch is given no records that were written later.
    pub(crate) async fn expiry(&self) {
        match self.terms.as_ref().and_then(|terms| terms.expires) {
            Some(expires) => tokio::time::sleep_until(expires.into()).await,
            None => std::future::pending().await,
        }
    }

    fn next_of_renewal(&self) -> ApiKey {
        if self.renewal.is_some() { ApiKey::SaslAuthenticate } else { ApiKey::SaslHandshake }
    }
}
