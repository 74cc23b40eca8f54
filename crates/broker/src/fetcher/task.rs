//! The task that keeps one connection to a leader.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use raftsman_host::time;
use raftsman_host::timer::Timer;
use raftsman_metadata::Address;
use raftsman_metadata::settings::{
    Layers, REPLICA_FETCH_MAX_BYTES, REPLICA_FETCH_RESPONSE_MAX_BYTES, REPLICA_FETCH_WAIT_MAX_MS,
};
use raftsman_peer::transport::{self, REPLICATION_PREFIX};
use raftsman_security::AppProtocol;
use raftsman_wire::FrameReader;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::warn;

use super::Route;
use super::followed::Followed;
use crate::cluster::Cluster;
use crate::replica::{Replica, Services, Watcher};
use crate::stream::{FollowerFrame, FollowerHello, LeaderFrame, SILENCE_TIMEOUT};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// The failures in a row that are worth a warning. A dead leader is fenced well before, which ends the task.
const FAILURES_BEFORE_WARNING: u32 = 100;
/// Records that count only once they are synced are reported then, or after this long. That saves a frame each time.
const REPORT_DELAY: Duration = Duration::from_millis(20);
/// How long the leader may be silent beyond its due before consumers are no longer kept waiting here.
const LEADER_PATIENCE: Duration = Duration::from_millis(1500);
/// Bytes are reported at once when they fill this share of the window.
const WINDOW_SHARE: usize = 4;

type Inbox = UnboundedReceiver<Vec<Arc<Replica>>>;

struct Fetcher {
    cluster: Arc<Cluster>,
    hello: FollowerHello,
    inbox: Inbox,
    watcher: Arc<Watcher>,
    followed: Followed,
    failures: u32,
}

/// What the follower has heard on one connection, and has yet to say.
struct Session {
    heard_at: Instant,
    /// The `sent_at` of the leader's last frame.
    last_frame: Duration,
    received_bytes: usize,
    reported_bytes: usize,
    /// Whether the leader has sent a frame since the last report.
    is_owed: bool,
    /// Whether the report is to go now.
    is_due: bool,
    wake_at: Instant,
}

pub(super) async fn run(cluster: Arc<Cluster>, services: Arc<Services>, route: Route, address: Address, inbox: Inbox) {
    let (settings, watcher) = (Layers::new(cluster.controller.settings()), Arc::<Watcher>::default());
    let hello = FollowerHello {
        cluster: cluster.cluster_id.clone(),
        node: cluster.id,
        broker_epoch: cluster.epoch,
        max_partition_bytes: settings.size(REPLICA_FETCH_MAX_BYTES),
        window_bytes: settings.size(REPLICA_FETCH_RESPONSE_MAX_BYTES),
        max_silence: settings.millis(REPLICA_FETCH_WAIT_MAX_MS),
    };
    let followed = Followed::new(cluster.clone(), services, route, watcher.clone());
    let mut fetcher = Fetcher { cluster, hello, inbox, watcher, followed, failures: 0 };
    loop {
        if fetcher.followed.is_empty() {
            let Some(changed) = fetcher.inbox.recv().await else { return };
            fetcher.followed.handle_changed(changed);
        }
        if let Err(error) = fetcher.run_session(&address).await {
            fetcher.failures += 1;
            if fetcher.failures == FAILURES_BEFORE_WARNING {
                warn!("cannot fetch from node {} at {address}, and will keep trying: {error}", route.leader);
            }
            while let Ok(changed) = fetcher.inbox.try_recv() {
                fetcher.followed.handle_changed(changed);
            }
            fetcher.followed.set_in_touch(false).await;
            sleep(RECONNECT_PAUSE).await;
            fetcher.followed.forget_departed();
        }
    }
}

impl Fetcher {
    /// Runs one connection, until it fails or no replica is left on it.
    async fn run_session(&mut self, address: &Address) -> io::Result<()> {
        // Like Kafka's protocol, the stream offers no ALPN name. Its first byte tells it from gRPC.
        let socket = transport::connect(self.cluster.controller.connector(), address, AppProtocol::Kafka).await?;
        // The leader reads nothing while it waits to send, so this end must read while it waits to send.
        let (mut incoming, mut outgoing) = tokio::io::split(socket);
        let (mut reader, mut output, mut is_sending) = (FrameReader::new(i32::MAX as usize), BytesMut::new(), true);
        output.put_u8(REPLICATION_PREFIX);
        self.hello.encode(&mut output);
        let (mut session, mut timer) = (Session::new(time::now()), Timer::default());
        self.followed.handle_new_session();
        loop {
            if !is_sending && (session.is_due || self.followed.has_urgent_news()) {
                let mut frame = session.report();
                self.followed.fill(&mut frame).await;
                if self.followed.is_empty() {
                    return Ok(());
                }
                frame.encode(&mut output);
                is_sending = true;
            }
            session.wake_at = self.followed.next_deadline().map_or(session.wake_at, |at| at.min(session.wake_at));
            tokio::select! {
                biased;
                sent = async { outgoing.write_all_buf(&mut output).await.and(outgoing.flush().await) }, if is_sending => {
                    is_sending = sent.map(|()| false)?;
                }
                () = self.watcher.woken() => self.followed.take_news(),
                Some(changed) = self.inbox.recv() => self.followed.handle_changed(changed),
                Some(()) = self.followed.finish_follow_up() => {}
                () = timer.sleep_until(session.wake_at) => {
                    self.followed.unpause(time::now());
                    session.handle_timer(time::now(), &self.hello)?;
                    self.review_contact(&session, time::now()).await;
                }
                received = reader.fill(&mut incoming) => {
                    if received? == 0 {
                        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
                    }
                    session.heard_at = time::now();
                    session.wake_at = session.wake_at.min(session.patience_ends_at(&self.hello));
                    self.review_contact(&session, session.heard_at).await;
                    self.take_frames(&mut reader, &mut session).await?;
                }
            }
        }
    }

    /// A node that has no word from the Raft leader may follow a leader that has been replaced (rule 18).
    async fn review_contact(&mut self, session: &Session, now: Instant) {
        let is_in_touch = now < session.patience_ends_at(&self.hello) && !self.cluster.lease.needs_fetches(now);
        self.followed.set_in_touch(is_in_touch).await;
    }

    async fn take_frames(&mut self, reader: &mut FrameReader, session: &mut Session) -> io::Result<()> {
        while let Some(bytes) = reader.next_frame().map_err(io::Error::other)? {
            let (frame, records) = LeaderFrame::decode(&bytes)?;
            session.handle_frame(&frame, records.len(), &self.hello);
            self.failures = 0;
            if frame.is_empty() {
                reader.release();
            }
            self.followed.handle_frame(frame, records).await;
        }
        Ok(())
    }
}

impl Session {
    fn new(now: Instant) -> Self {
        let last_frame = Duration::ZERO;
        Self {
            heard_at: now,
            last_frame,
            received_bytes: 0,
            reported_bytes: 0,
            is_owed: false,
            is_due: true,
            wake_at: now,
        }
    }

    fn patience_ends_at(&self, hello: &FollowerHello) -> Instant {
        self.heard_at + hello.max_silence + LEADER_PATIENCE
    }

    fn handle_frame(&mut self, frame: &LeaderFrame, record_bytes: usize, hello: &FollowerHello) {
        self.received_bytes += record_bytes;
        (self.last_frame, self.is_owed) = (frame.sent_at, true);
        self.is_due |=
            frame.is_empty() || self.received_bytes - self.reported_bytes > hello.window_bytes / WINDOW_SHARE;
        if !self.is_due {
            self.wake_at = self.wake_at.min(self.heard_at + REPORT_DELAY);
        }
    }

    fn handle_timer(&mut self, now: Instant, hello: &FollowerHello) -> io::Result<()> {
        self.is_due |= self.is_owed;
        let (doubt_at, close_at) = (self.patience_ends_at(hello), self.heard_at + hello.max_silence + SILENCE_TIMEOUT);
        self.wake_at = if now < doubt_at { doubt_at } else { close_at };
        if now < self.wake_at { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
    }

    fn report(&mut self) -> FollowerFrame {
        (self.reported_bytes, self.is_owed, self.is_due) = (self.received_bytes, false, false);
        FollowerFrame { received_bytes: self.received_bytes, answers: self.last_frame, ..FollowerFrame::default() }
    }
}
