//! A connection before it has logged in: it gets small frames, a short time, and no API but those of the handshake.

mod exchange;
mod session;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use raftsman_security::sasl::Mechanism;
use raftsman_security::{MAX_TOKEN_BYTES, Principal, Socket};
use raftsman_wire::{DecodeError, FrameReader, Outbox, Request, Unserved};
use tokio::time::timeout;

use self::exchange::{Exchange, Step, refuse};
pub(crate) use self::session::SaslSession;
use crate::api;
use crate::caller::Caller;
use crate::hangup::Hangup;

/// The largest frame before a login, which is far more than any name, password or nonce takes.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// The most ApiVersions requests before a login. A client asks twice if its first version is too new.
const MAX_VERSION_REQUESTS: usize = 4;

pub(crate) struct Login<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) socket: &'a mut Socket,
    pub(crate) reader: &'a mut FrameReader,
    pub(crate) outbox: &'a mut Outbox,
}

impl Login<'_> {
    /// Logs the client in. A failure is logged, and what the client is told of it is left in the outbox.
    pub(crate) async fn run(mut self) -> Result<(Principal, SaslSession), Hangup> {
        let caller = self.caller;
        self.reader.set_limit(MAX_FRAME_BYTES);
        let outcome = timeout(caller.listener.login_timeout(), self.exchange()).await;
        self.reader.set_limit(caller.settings.max_request_bytes);
        match outcome {
            Err(_) => Err(refuse(caller, "it took longer than connection.login.timeout.ms to log in").await),
            Ok(Err(Hangup::NotServed(key))) => {
                Err(refuse(caller, format!("it sent {key:?} before it had logged in")).await)
            }
            Ok(Err(error @ (Hangup::Frame(_) | Hangup::Decode(_)))) => Err(refuse(caller, error).await),
            Ok(outcome) => outcome,
        }
    }

    async fn exchange(&mut self) -> Result<(Principal, SaslSession), Hangup> {
        let handshake = self.next_handshake().await?;
        let mut exchange = Exchange::begin(self.caller, &handshake, None, self.outbox).await?;
        if exchange.mechanism == Mechanism::OAuthBearer {
            self.reader.set_limit(MAX_FRAME_BYTES + MAX_TOKEN_BYTES);
        }
        loop {
            let frame = self.next_frame().await?;
            // After version 0 of the handshake, SASL's messages travel with no request around them.
            let step = match handshake.version {
                0 => exchange.answer(self.caller, None, &frame, self.outbox).await?,
                _ => exchange.answer_request(self.caller, &Request::parse(frame)?, self.outbox).await?,
            };
            match step {
                Step::Challenged(next) => exchange = next,
                Step::LoggedIn(principal, terms) => return Ok((principal, SaslSession::new(terms))),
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
}
