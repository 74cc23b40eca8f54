//! The requests and responses of one SASL login, be it a connection's first or a re-authentication.

use std::fmt::Display;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use raftsman_host::time;
use raftsman_security::Principal;
use raftsman_security::sasl::{LoginError, Mechanism, Server, ServerReply};
use raftsman_wire::{Outbox, Request};

use crate::caller::Caller;
use crate::hangup::Hangup;
use crate::translate::text;

/// A login whose mechanism has been agreed.
pub(super) struct Exchange {
    pub(super) mechanism: Mechanism,
    server: Server,
    is_reauthentication: bool,
}

pub(super) enum Step {
    Challenged(Exchange),
    LoggedIn(Principal, Terms),
}

/// What a login rests on, and so what ends it.
pub(super) struct Terms {
    pub(super) mechanism: Mechanism,
    /// The latest image that is known to have the caller's user. A token's user is not the cluster's, and has none.
    pub(super) user_seen_at: Option<u64>,
    pub(super) expires: Option<Instant>,
}

impl Exchange {
    /// Answers a SaslHandshake. As in Kafka, a re-authentication must use the `former` mechanism.
    pub(super) async fn begin(
        caller: &Caller,
        handshake: &Request,
        former: Option<Mechanism>,
        outbox: &mut Outbox,
    ) -> Result<Self, Hangup> {
        let SaslHandshakeRequest { mechanism: asked, .. } = handshake.decode()?;
        let offered = if former.is_some() { former.as_slice() } else { caller.listener.mechanisms() };
        let agreed = offered.iter().copied().find(|mechanism| mechanism.name() == asked.as_str());
        let response = SaslHandshakeResponse::default()
            .with_error_code(if agreed.is_some() { 0 } else { ResponseError::UnsupportedSaslMechanism.code() })
            .with_mechanisms(offered.iter().map(|mechanism| mechanism.name().into()).collect());
        outbox.push_response(handshake.correlation_id, handshake.version, &response)?;
        let Some(mechanism) = agreed else {
            let fault = if former.is_some() { "the session's mechanism" } else { "in sasl.enabled.mechanisms" };
            return Err(refuse(caller, format!("{:?} is not {fault}", asked.as_str())).await);
        };
        // So that a user who has just been created on this node is known.
        caller.cluster.catch_up().await;
        let server = Server::new(mechanism, caller.listener.tokens().clone());
        Ok(Self { mechanism, server, is_reauthentication: former.is_some() })
    }

    /// Answers a request, which must be a SaslAuthenticate.
    pub(super) async fn answer_request(
        self,
        caller: &Caller,
        request: &Request,
        outbox: &mut Outbox,
    ) -> Result<Step, Hangup> {
        if request.key != ApiKey::SaslAuthenticate {
            return Err(Hangup::NotServed(request.key));
        }
        let SaslAuthenticateRequest { auth_bytes, .. } = request.decode()?;
        self.answer(caller, Some(request), &auth_bytes, outbox).await
    }

    /// Answers one of SASL's messages, in a response if it came in a request.
    pub(super) async fn answer(
        self,
        caller: &Caller,
        request: Option<&Request>,
        message: &[u8],
        outbox: &mut Outbox,
    ) -> Result<Step, Hangup> {
        let (answer, step) = match self.advance(caller, message).await {
            Ok(advanced) => advanced,
            Err(failure) => {
                let hangup = refuse(caller, failure.in_full()).await;
                // Clients give up on a refusal and try again after a close, so a fault that may pass gets no response.
                if let Some(request) = request.filter(|_| !failure.may_pass()) {
                    outbox.push_response(request.correlation_id, request.version, &refusal(&failure))?;
                }
                return Err(hangup);
            }
        };
        match request {
            Some(&Request { correlation_id, version, .. }) => {
                outbox.push_response(correlation_id, version, &step.response().with_auth_bytes(answer.into()))?;
            }
            None => outbox.push_token(&answer)?,
        }
        Ok(step)
    }

    async fn advance(self, caller: &Caller, message: &[u8]) -> Result<(Vec<u8>, Step), LoginError> {
        let (Self { mechanism, server, is_reauthentication }, view) = (self, caller.cluster.view());
        let (answer, principal, lifetime) = match server.handle(message, &view.image).await? {
            ServerReply::Challenge(answer, server) => {
                return Ok((answer, Step::Challenged(Self { mechanism, server, is_reauthentication })));
            }
            ServerReply::Done(answer, principal, lifetime) => (answer, principal, lifetime),
        };
        if is_reauthentication && principal != caller.identity.principal {
            let (from, to) = (caller.identity.principal.as_str().into(), principal.as_str().into());
            return Err(LoginError::PrincipalChanged { from, to });
        }
        let terms = Terms {
            mechanism,
            user_seen_at: mechanism.has_password().then(|| view.image.version()),
            expires: caller.listener.session_lifetime(mechanism, lifetime).map(|lifetime| time::now() + lifetime),
        };
        Ok((answer, Step::LoggedIn(principal, terms)))
    }
}

impl Step {
    /// The response that tells the client how long its session lasts. 0 stands for no limit.
    fn response(&self) -> SaslAuthenticateResponse {
        let lifetime = match self {
            Self::LoggedIn(_, Terms { expires: Some(expires), .. }) => {
                expires.saturating_duration_since(time::now()).as_millis().max(1) as i64
            }
            _ => 0,
        };
        SaslAuthenticateResponse::default().with_error_message(None).with_session_lifetime_ms(lifetime)
    }
}

fn refusal(failure: &LoginError) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some(text(&format!("Authentication failed: {failure}"))))
}

/// Logs why a login has failed, and waits so that guessing is slow.
pub(super) async fn refuse(caller: &Caller, cause: impl Display) -> Hangup {
    caller.listener.refuse_login(caller.identity.host, cause).await;
    Hangup::NotLoggedIn
}
