//! A connection before it has logged in: it gets small frames, a short time, and no API but those of the handshake.

use std::fmt::Display;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use raftsman_security::sasl::{Mechanism, Server, ServerReply};
use raftsman_security::{ListenerSecurity, Principal, Socket};
use raftsman_wire::{DecodeError, FrameReader, Outbox, Request, Unserved};
use tokio::time::timeout;

use crate::api;
use crate::caller::Caller;
use crate::hangup::Hangup;
use crate::translate::text;

/// The largest frame before a login, which is far more than any name, password or nonce takes.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// The most ApiVersions requests before a login. A client asks twice if its first version is too new.
const MAX_VERSION_REQUESTS: usize = 4;

pub(crate) struct Login<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) security: &'a ListenerSecurity,
    pub(crate) socket: &'a mut Socket,
    pub(crate) reader: &'a mut FrameReader,
    pub(crate) outbox: &'a mut Outbox,
}

impl Login<'_> {
    /// Logs the client in, and returns its principal with the version of the image that the password was checked
    /// against. A failure is logged, and what the client is told of it is left in the outbox.
    pub(crate) async fn run(mut self) -> Result<(Principal, u64), Hangup> {
        self.reader.set_limit(MAX_FRAME_BYTES);
        let outcome = timeout(self.security.login_timeout(), self.exchange()).await;
        self.reader.set_limit(self.caller.settings.max_request_bytes);
        match outcome {
            Err(_) => Err(self.refuse("it took longer than connection.login.timeout.ms to log in").await),
            Ok(Err(Hangup::NotServed(key))) => {
                Err(self.refuse(format!("it sent {key:?} before it had logged in")).await)
            }
            Ok(Err(error @ (Hangup::Frame(_) | Hangup::Decode(_)))) => Err(self.refuse(error).await),
            Ok(outcome) => outcome,
        }
    }

    async fn exchange(&mut self) -> Result<(Principal, u64), Hangup> {
        let handshake = self.next_handshake().await?;
        let mut server = Server::new(self.agree(&handshake).await?);
        // So that a user who has just been created on this node is known.
        self.caller.cluster.catch_up().await;
        loop {
            let frame = self.next_frame().await?;
            // After version 0 of the handshake, SASL's messages travel with no request around them.
            let (request, message) = if handshake.version == 0 { (None, frame) } else { unwrap_message(frame)? };
            let response = SaslAuthenticateResponse::default().with_error_message(None);
            let view = self.caller.cluster.view();
            let (answer, next) = match server.handle(&message, &view.image).await {
                Ok(ServerReply::Challenge(answer, server)) => (answer, Err(server)),
                Ok(ServerReply::Done(answer, principal)) => (answer, Ok(principal)),
                Err(failure) => {
                    let hangup = self.refuse(failure.in_full()).await;
                    if let Some(Request { correlation_id, version, .. }) = request {
                        let response = response
                            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                            .with_error_message(Some(text(&format!("Authentication failed: {failure}"))));
                        self.outbox.push_response(correlation_id, version, &response)?;
                    }
                    return Err(hangup);
                }
            };
            match request {
                Some(Request { correlation_id, version, .. }) => {
                    self.outbox.push_response(correlation_id, version, &response.with_auth_bytes(answer.into()))?;
                }
                None => self.outbox.push_token(&answer)?,
            }
            match next {
                Ok(principal) => return Ok((principal, view.image.version())),
                Err(challenged) => server = challenged,
            }
        }
    }

    /// Waits for the SaslHandshake, and answers ApiVersions meanwhile.
    async fn next_handshake(&mut self) -> Result<Request, Hangup> {
        for _ in 0..=MAX_VERSION_REQUESTS {
            match Request::parse(self.next_frame().await?) {
                Ok(request) if request.key == ApiKey::SaslHandshake => return Ok(request),
                Ok(request) if request.key == ApiKey::ApiVersions => {
                    api::serve(self.caller, request, self.outbox).await?
                }
                Ok(request) => return Err(Hangup::NotServed(request.key)),
                Err(DecodeError::Unserved(Unserved { key, correlation_id, .. }))
                    if key == ApiKey::ApiVersions as i16 =>
                {
                    self.outbox.push_response(correlation_id, 0, &api::versions_for_a_newer_client())?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(Hangup::NotServed(ApiKey::ApiVersions))
    }

    async fn agree(&mut self, handshake: &Request) -> Result<Mechanism, Hangup> {
        let (SaslHandshakeRequest { mechanism: asked, .. }, offered) =
            (handshake.decode()?, self.security.mechanisms());
        let agreed = offered.iter().copied().find(|mechanism| mechanism.name() == asked.as_str());
        let response = SaslHandshakeResponse::default()
            .with_error_code(if agreed.is_some() { 0 } else { ResponseError::UnsupportedSaslMechanism.code() })
            .with_mechanisms(offered.iter().map(|mechanism| mechanism.name().into()).collect());
        self.outbox.push_response(handshake.correlation_id, handshake.version, &response)?;
        match agreed {
            Some(mechanism) => Ok(mechanism),
            None => Err(self.refuse(format!("{:?} is not in sasl.enabled.mechanisms", asked.as_str())).await),
        }
    }

    async fn next_frame(&mut self) -> Result<Bytes, Hangup> {
        self.outbox.flush(self.socket).await?;
        loop {
            if let Some(frame) = self.reader.next_frame()? {
                return Ok(frame);
            }
            if self.reader.fill(self.socket).await? == 0 {
                return Err(Hangup::Closed);
            }
        }
    }

    async fn refuse(&self, cause: impl Display) -> Hangup {
        self.security.refuse_login(self.caller.identity.host, cause).await;
        Hangup::NotLoggedIn
    }
}

fn unwrap_message(frame: Bytes) -> Result<(Option<Request>, Bytes), Hangup> {
    let request = Request::parse(frame)?;
    if request.key != ApiKey::SaslAuthenticate {
        return Err(Hangup::NotServed(request.key));
    }
    let SaslAuthenticateRequest { auth_bytes, .. } = request.decode()?;
    Ok((Some(request), auth_bytes))
}
