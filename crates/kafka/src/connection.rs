//! One connection. Produce requests are pipelined: each is appended as it arrives, while earlier ones wait for
//! their followers. Any other request takes its turn alone. Replies leave in order, as many at a time as are ready.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use kafka_protocol::messages::ApiKey;
use raftsman_broker::Broker;
use raftsman_host::net::TcpStream;
use raftsman_host::time;
use raftsman_security::{Authorizer, Identity, ListenerSecurity, Socket};
use raftsman_wire::{DecodeError, FetchReply, FrameReader, Outbox, Request, Unserved};
use tracing::debug;

use crate::caller::{Call, Caller};
use crate::clients::{ClientMeter, Clients};
use crate::connection_counts::ConnectionCounts;
use crate::fetch::{self, Admission, SessionCache, SharedSession};
use crate::hangup::Hangup;
use crate::limits::{Limits, UNCOUNTED_BYTES};
use crate::login::{Login, SaslSession};
use crate::meters::RequestMeters;
use crate::produce::{self, Pipeline, TxnVerifications, Validator};
use crate::quota::{Accounts, ClientQuotas};
use crate::settings::ServerSettings;
use crate::share::{self, OwnSessions, ShareSessions};
use crate::throttle::Throttle;
use crate::unserved::UnservedLog;
use crate::{api, guard, workarounds};

/// A client that always has more to send lets the thread's other connections run after this much.
const TURN_BYTES: usize = 1 << 20;
/// A connection that has been quiet for this long gives back its buffers.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// How long a client may take to read records from the bucket, whose memory other consumers may be waiting for. By then it
/// has usually given up on the request itself.
const REMOTE_RECORDS_PATIENCE: Duration = Duration::from_secs(30);
/// What the kernel may hold for a client beyond the bytes in flight. It counts towards a container's memory, and would
/// otherwise reach 4 MiB for each client that does not read.
const MAX_UNSENT_BYTES: u32 = 512 << 10;

/// What all of a server's connections share.
pub(crate) struct Shared {
    pub(crate) broker: Arc<Broker>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) settings: Arc<ServerSettings>,
    pub(crate) meters: Arc<RequestMeters>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) connections: Arc<ConnectionCounts>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) unserved: UnservedLog,
    pub(crate) sessions: SessionCache,
    pub(crate) fetches: Admission,
    pub(crate) share_sessions: Arc<ShareSessions>,
}

struct Connection {
    shared: Arc<Shared>,
    caller: Caller,
    socket: Socket,
    reader: FrameReader,
    outbox: Outbox,
    pipeline: Pipeline,
    validator: Validator,
    sasl: SaslSession,
    throttle: Throttle,
    session: Option<SharedSession>,
    share_sessions: OwnSessions,
}

pub(crate) async fn serve_client(shared: Arc<Shared>, security: Arc<ListenerSecurity>, stream: TcpStream) {
    if let Err(error) = stream.limit_unsent(MAX_UNSENT_BYTES) {
        debug!("cannot limit what the kernel buffers for a client: {error}");
    }
    if let Some((socket, identity)) = security.accept(stream).await {
        let mut connection = Connection::new(shared, security, socket, identity);
        connection.caller.quotas.stopwatch.clone().time_polls(pin!(connection.serve())).await;
        connection.caller.quotas.pay_for_time();
    }
}

impl Connection {
    fn new(shared: Arc<Shared>, listener: Arc<ListenerSecurity>, socket: Socket, identity: Identity) -> Self {
        Self {
            reader: FrameReader::new(shared.settings.max_request_bytes),
            caller: Caller {
                listener,
                identity,
                connected: time::now(),
                broker: shared.broker.clone(),
                cluster: shared.broker.cluster.clone(),
                authorizer: shared.authorizer.clone(),
                settings: shared.settings.clone(),
                meters: shared.meters.clone(),
                usage: ClientMeter::default(),
                quotas: ClientQuotas::new(shared.accounts.clone()),
            },
            share_sessions: OwnSessions::new(shared.share_sessions.clone()),
            shared,
            socket,
            outbox: Outbox::default(),
            pipeline: Pipeline::default(),
            validator: Validator::default(),
            sasl: SaslSession::default(),
            throttle: Throttle::default(),
            session: None,
        }
    }

    async fn serve(&mut self) {
        let Err(reason) = self.run().await;
        debug!("closing the connection of {}: {reason}", self.caller.identity);
        if let Hangup::Decode(DecodeError::Unserved(request)) = &reason {
            self.shared.unserved.warn(request, self.caller.identity.host);
        }
        if !matches!(reason, Hangup::Closed | Hangup::Idle | Hangup::AskElsewhere | Hangup::Io(_)) {
            self.caller.meters.bad_connections.add(1);
            // The requests before a bad one have taken effect, and are owed their replies.
            if !matches!(reason, Hangup::UnreadReply) {
                let _ = tokio::time::timeout(QUIET_PERIOD, self.finish_pending()).await;
            }
        }
        if matches!(reason, Hangup::NotLoggedIn) {
            workarounds::linger_after_failed_login(&mut self.socket).await;
        }
    }

    /// Runs the SASL exchange, if the listener asks for one.
    async fn log_in(&mut self) -> Result<(), Hangup> {
        let Self { caller, socket, reader, outbox, .. } = self;
        if !caller.listener.mechanisms().is_empty() {
            let login = Login { caller, socket, reader, outbox };
            // Boxed, or the connection would keep room for it.
            (self.caller.identity.principal, self.sasl) = Box::pin(login.run()).await?;
        }
        Ok(())
    }

    async fn run(&mut self) -> Result<std::convert::Infallible, Hangup> {
        self.log_in().await?;
        // One timer, seldom moved, since setting one for each request would cost more than the request.
        let mut timer = pin!(tokio::time::sleep(QUIET_PERIOD));
        let (mut was_active, mut quiet_since, mut turn_bytes) = (true, time::now(), 0);
        let limits = self.shared.limits.clone();
        let mut memory = limits.request_memory();
        loop {
            self.pipeline.collect_replies(&self.caller, &mut self.outbox)?;
            // The requests that have arrived may take seconds, which the replies that are ready must not wait for.
            if self.validator.take_has_queued() {
                self.flush().await?;
            }
            let muted_until = self.throttle.muted_until();
            let may_read = self.pipeline.has_room() && muted_until.is_none();
            if may_read && let Some(request) = self.throttle.take_deferred() {
                was_active = true;
                Box::pin(self.dispatch(request)).await?;
                self.throttle.end_request(&mut self.caller);
                continue;
            }
            if may_read && let Some(frame) = self.reader.next_frame()? {
                was_active = true;
                turn_bytes += frame.len();
                self.handle(frame).await?;
                self.throttle.end_request(&mut self.caller);
                if turn_bytes >= TURN_BYTES {
                    turn_bytes = 0;
                    tokio::task::yield_now().await;
                }
                continue;
            }
            let held = self.reader.buffered() + self.throttle.deferred_bytes();
            if !memory.hold(held, !was_active && time::since(quiet_since) >= QUIET_PERIOD) {
                return Err(Hangup::OutOfMemory);
            }
            // A muted client that has left is let go, unless a request of its own hides that.
            let may_fill = may_read || muted_until.is_some() && held == 0;
            self.flush().await?;
            let first = self.pipeline.pending.front_mut();
            let deadline = first.as_ref().map(|first| first.deadline).into_iter().chain(muted_until).min();
            if let Some(deadline) = deadline.filter(|deadline| *deadline < timer.deadline().into_std()) {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(first.map(|first| first.settled(&mut self.pipeline.refusals))) => {}
                received = self.reader.fill(&mut self.socket), if may_fill => {
                    if received? == 0 {
                        return Err(Hangup::Closed);
                    }
                }
                () = &mut timer => {
                    let now = time::now();
                    self.throttle.reconsider(&mut self.caller);
                    self.pipeline.pending.iter_mut().for_each(|produce| produce.expire(now, &mut self.pipeline.refusals));
                    if std::mem::take(&mut was_active) || !self.pipeline.pending.is_empty() {
                        quiet_since = now;
                    } else if now - quiet_since >= self.caller.settings.max_idle {
                        return Err(Hangup::Idle);
                    } else {
                        self.reader.release();
                        self.outbox.release();
                    }
                    timer.as_mut().reset((now + QUIET_PERIOD).into());
                }
            }
        }
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Hangup> {
        let size = size_of::<i32>() + frame.len();
        let request = match Request::parse(frame) {
            Err(DecodeError::Unserved(Unserved { key, correlation_id, .. })) if key == ApiKey::ApiVersions as i16 => {
                self.finish_pending().await?;
                return Ok(self.outbox.push_response(correlation_id, 0, &api::versions_for_a_newer_client())?);
            }
            request => request?,
        };
        self.sasl.admit(&self.caller, request.key)?;
        self.throttle.begin_request(&mut self.caller, &self.shared.clients, &request.client_id, size);
        match self.throttle.unless_deferred(&self.caller, request) {
            Some(request) => self.dispatch(request).await,
            None => Ok(()),
        }
    }

    async fn dispatch(&mut self, request: Request) -> Result<(), Hangup> {
        if request.key == ApiKey::Produce {
            let verifications = match TxnVerifications::are_needed(&request) {
                // No further request is read meanwhile, so none can overtake this one.
                true => Box::pin(TxnVerifications::obtain(&self.caller, &request)).await?,
                false => TxnVerifications::default(),
            };
            return produce::append(&self.caller, (&mut self.pipeline, &mut self.validator), &request, &verifications)
                .await;
        }
        // Only producers send one large request after another, so the buffer goes with this one.
        if request.body.len() > UNCOUNTED_BYTES {
            self.reader.release();
        }
        self.finish_pending().await?;
        if workarounds::must_ask_elsewhere(&self.caller, request.key) {
            return Err(Hangup::AskElsewhere);
        }
        if request.key == ApiKey::Fetch {
            self.fetch(request).await
        } else if matches!(request.key, ApiKey::ShareFetch | ApiKey::ShareAcknowledge) {
            Box::pin(self.share(request)).await
        } else if self.sasl.is_renewed_by(&request) {
            Box::pin(self.sasl.renew(&self.caller, request, &mut self.outbox)).await
        } else {
            api::serve(&self.caller, request, &mut self.outbox).await
        }
    }

    async fn fetch(&mut self, request: Request) -> Result<(), Hangup> {
        let (correlation_id, version) = (request.correlation_id, request.version);
        let (mut body, turn) = self.shared.fetches.admit(request).await?;
        let is_admitted = self.throttle.admit_fetch(&self.caller, &mut body);
        let cut_short = async {
            tokio::select! {
                biased;
                () = fetch::interruption(&mut self.reader, &mut self.socket) => {}
                () = turn.is_over() => {}
                () = self.sasl.expiry() => {}
            }
        };
        let began = time::now();
        let mut reply = match is_admitted {
            true => {
                fetch::serve(&self.caller, &self.shared.sessions, &mut self.session, (body, version), cut_short).await?
            }
            false => FetchReply::default(),
        };
        self.throttle.pay_for_fetch(&self.caller, &mut reply);
        self.caller.meters.fetched(&reply, began, &self.caller.usage);
        Ok(self.outbox.push_fetch(correlation_id, version, &reply)?)
    }

    async fn share(&mut self, request: Request) -> Result<(), Hangup> {
        let Self { caller, share_sessions, throttle, reader, socket, sasl, outbox, .. } = self;
        let (call, began) =
            (Call { caller, version: request.version, client_id: request.client_id.clone() }, time::now());
        if request.key == ApiKey::ShareAcknowledge {
            let response =
                guard::around(&call, request.decode()?, |body| share::acknowledge(&call, share_sessions, body)).await;
            return api::respond(caller, (&request, began), response, outbox);
        }
        let cut_short = async {
            tokio::select! {
                biased;
                () = fetch::interruption(reader, socket) => {}
                () = sasl.expiry() => {}
            }
        };
        let is_within_quota = throttle.admits_share_fetch(caller);
        let fetch = |body| share::fetch(caller, share_sessions, body, is_within_quota, cut_short);
        let response = guard::around(&call, request.decode()?, fetch).await;
        api::respond(caller, (&request, began), response, outbox)
    }

    /// Sends the responses to all that came before a request which may wait, or may depend on it.
    async fn finish_pending(&mut self) -> Result<(), Hangup> {
        loop {
            self.pipeline.collect_replies(&self.caller, &mut self.outbox)?;
            self.flush().await?;
            let Some(first) = self.pipeline.pending.front_mut() else { return Ok(()) };
            let _ = tokio::time::timeout_at(first.deadline.into(), first.settled(&mut self.pipeline.refusals)).await;
            first.expire(time::now(), &mut self.pipeline.refusals);
        }
    }

    /// Writes out the outbox. A client that stops reading is as good as idle.
    async fn flush(&mut self) -> Result<(), Hangup> {
        if self.outbox.is_empty() {
            return Ok(());
        }
        self.caller.usage.sent(self.outbox.len());
        let patience = if self.outbox.holds_shared_memory() { REMOTE_RECORDS_PATIENCE } else { Duration::MAX };
        let max_idle = self.caller.settings.max_idle.min(patience);
        let flushed = if self.outbox.memory() <= UNCOUNTED_BYTES {
            tokio::time::timeout(max_idle, self.outbox.flush(&mut self.socket)).await.map(|flushed| Ok(flushed?))
        } else {
            tokio::time::timeout(max_idle, self.flush_counted()).await
        };
        self.outbox.trim();
        flushed.map_err(|_| Hangup::Idle)?
    }

    /// Writes out a large outbox, which counts against the memory for replies for as long as the client leaves it there.
    async fn flush_counted(&mut self) -> Result<(), Hangup> {
        let (mut memory, bytes, mut is_overdue) = (self.shared.limits.reply_memory(), self.outbox.memory(), false);
        let mut flush = pin!(self.outbox.flush(&mut self.socket));
        if let Some(flushed) = flush.as_mut().now_or_never() {
            return Ok(flushed?);
        }
        while memory.hold(bytes, is_overdue) {
            match tokio::time::timeout(QUIET_PERIOD, &mut flush).await {
                Ok(flushed) => return Ok(flushed?),
                Err(_) => is_overdue = true,
            }
        }
        Err(Hangup::UnreadReply)
    }
}
