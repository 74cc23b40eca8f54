//! A client's connection to a Kafka listener.

use std::io;
use std::marker::PhantomData;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};
use raftsman_security::Socket;
use raftsman_security::sasl::{self, Mechanism};

use crate::{FrameReader, Outbox, responses};

/// Responses have no limit of their own: the client bounds them by what it asks for, and the reader's memory follows
/// what arrives.
const RESPONSE_LIMIT: usize = i32::MAX as usize;
/// The largest response from a peer that is not trusted. It has room for a batch of the size of Kafka's largest request.
const UNTRUSTED_LIMIT: usize = 128 << 20;

/// A client's connection to a broker.
///
/// It has no timeouts. After an error, or a call that was cancelled, connect again.
#[derive(Debug)]
pub struct Connection {
    socket: Socket,
    reader: FrameReader,
    outbox: Outbox,
    correlation_id: i32,
    client_id: &'static str,
    is_trusted: bool,
}

/// A request whose response has yet to be received.
#[derive(Debug)]
pub struct Sent<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<fn() -> R>,
}

impl Connection {
    /// A connection to a broker whose responses are believed, with whatever lengths they claim.
    pub fn new(socket: Socket) -> Self {
        let reader = FrameReader::new(RESPONSE_LIMIT);
        Self { socket, reader, outbox: Outbox::default(), correlation_id: 0, client_id: "raftsman", is_trusted: true }
    }

    /// A connection that bounds each response before it decodes it. It takes only [`checked_versions`](crate::checked_versions).
    pub fn untrusted(socket: Socket) -> Self {
        Self { reader: FrameReader::new(UNTRUSTED_LIMIT), is_trusted: false, ..Self::new(socket) }
    }

    /// Gives back the buffers, for a connection that will be idle.
    pub fn release(&mut self) {
        self.reader.release();
        self.outbox.release();
    }

    /// Logs in with SASL. A refusal is an error of the kind `PermissionDenied`.
    pub async fn log_in(&mut self, mechanism: Mechanism, user: &str, password: &str) -> io::Result<()> {
        let refused = |cause: String| io::Error::new(io::ErrorKind::PermissionDenied, cause);
        let offer = self.call(1, &SaslHandshakeRequest::default().with_mechanism(mechanism.name().into())).await?;
        if offer.error_code != 0 {
            return Err(refused(format!("the listener does not take {}", mechanism.name())));
        }
        let mut next = Some(sasl::Client::new(mechanism, user, password));
        while let Some((message, client)) = next {
            let answer = self.call(1, &SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
            if answer.error_code != 0 {
                return Err(refused(answer.error_message.unwrap_or_default().to_string()));
            }
            next = client.handle(&answer.auth_bytes).map_err(|failure| refused(failure.to_string()))?;
        }
        Ok(())
    }

    /// Sends a request and waits for its response. The response's records are slices of the read buffer, which is used
    /// again if they are gone by the next call.
    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let sent = self.send(version, request).await?;
        self.receive(&sent).await
    }

    pub fn with_client_id(self, client_id: &'static str) -> Self {
        Self { client_id, ..self }
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<Sent<R>> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(StrBytes::from_static_str(self.client_id)));
        self.outbox.push_frame(|outbox| {
            outbox.put_message(&header, R::header_version(version))?;
            outbox.put_message(request, version)
        })?;
        self.outbox.flush(&mut self.socket).await?;
        Ok(Sent { correlation_id: self.correlation_id, version, request: PhantomData })
    }

    /// Waits for the response to `sent`, which must be the oldest request that has had none. Safe to cancel.
    pub async fn receive<R: Request>(&mut self, sent: &Sent<R>) -> io::Result<R::Response> {
        let mut frame = self.next_frame().await?;
        if !self.is_trusted {
            responses::check(R::KEY, sent.version, &frame)
                .map_err(|why| invalid(format!("a response is malformed: {why}")))?;
        }
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(sent.version)).map_err(invalid)?;
        if header.correlation_id != sent.correlation_id {
            let (got, due) = (header.correlation_id, sent.correlation_id);
            return Err(invalid(format!("the response to request {got} came when that to {due} was due")));
        }
        R::Response::decode(&mut frame, sent.version).map_err(invalid)
    }

    async fn next_frame(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.reader.next_frame().map_err(invalid)? {
                return Ok(frame);
            }
            if self.reader.fill(&mut self.socket).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed the connection"));
            }
        }
    }
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
