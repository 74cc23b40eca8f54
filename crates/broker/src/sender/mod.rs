//! The leader's end of the replication stream: one task for each connection of a follower.

mod feeds;
mod window;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use raftsman_host::time;
use raftsman_host::timer::Timer;
use raftsman_peer::transport::MAX_MESSAGE_BYTES;
use raftsman_security::Socket;
use raftsman_wire::{FrameReader, Outbox};
use tokio::io::AsyncReadExt;
use tokio::task::yield_now;
use tokio::time::timeout;
use tracing::debug;

use self::feeds::{Draft, Feeds};
use self::window::Window;
use crate::cluster::Cluster;
use crate::replica::{Services, Watcher};
use crate::stream::{FollowerFrame, FollowerHello, SILENCE_TIMEOUT, next_frame};

/// A frame takes no further piece once it has this much. The follower can then append it while it is in its cache, and
/// what the follower says is read between two frames.
const FRAME_BYTES: usize = 1 << 20;
/// A high watermark goes with the next records, or this long after the follower's report if there are none. A follower
/// that has consumers is sent it at once.
const HIGH_WATERMARK_DELAY: Duration = Duration::from_millis(20);

struct Sender {
    services: Arc<Services>,
    hello: FollowerHello,
    socket: Socket,
    reader: FrameReader,
    outbox: Outbox,
    watcher: Arc<Watcher>,
    feeds: Feeds,
    draft: Draft,
    connected_at: Instant,
    sent_at: Instant,
    heard_at: Instant,
    /// When the last frame that the follower has answered was sent, counted from `connected_at`.
    answered: Duration,
    window: Window,
    /// When to look next at the replicas' quiet news, at throttles, and at how long both ends have been silent.
    wake_at: Instant,
    timer: Timer,
}

/// Serves a follower's connection until it ends.
pub(crate) async fn serve(cluster: Arc<Cluster>, services: Arc<Services>, socket: Socket) {
    let Err(error) = async { Sender::accept(cluster, services, socket).await?.run().await }.await;
    debug!("closing a follower's connection: {error}");
}

impl Sender {
    async fn accept(cluster: Arc<Cluster>, services: Arc<Services>, mut socket: Socket) -> io::Result<Self> {
        socket.move_to_this_runtime()?;
        let (now, mut reader) = (time::now(), FrameReader::new(MAX_MESSAGE_BYTES));
        let greeting = async {
            let _prefix = socket.read_u8().await?;
            next_frame(&mut reader, &mut socket).await
        };
        let hello = FollowerHello::decode(&timeout(SILENCE_TIMEOUT, greeting).await??)?;
        if hello.cluster != cluster.cluster_id {
            return Err(io::Error::other(format!("it belongs to cluster {:?}", hello.cluster)));
        }
        let watcher = Arc::<Watcher>::default();
        Ok(Self {
            feeds: Feeds::new(cluster, services.clone(), &hello, watcher.clone()),
            window: Window::new(hello.window_bytes),
            services,
            hello,
            socket,
            reader,
            outbox: Outbox::default(),
            watcher,
            draft: Draft::default(),
            connected_at: now,
            sent_at: now,
            heard_at: now,
            answered: Duration::ZERO,
            wake_at: now,
            timer: Timer::default(),
        })
    }

    async fn run(mut self) -> io::Result<std::convert::Infallible> {
        loop {
            let room = self.window.room(time::now());
            self.feeds.fill(&mut self.draft, room.min(FRAME_BYTES)).await;
            if !self.draft.frame.is_empty() {
                self.send().await?;
            }
            let has_backlog = self.feeds.has_backlog() && room > 0;
            self.wake_at = self.feeds.throttled_until().map_or(self.wake_at, |until| until.min(self.wake_at));
            tokio::select! {
                biased;
                () = self.timer.sleep_until(self.wake_at) => self.handle_timer().await?,
                frame = next_frame(&mut self.reader, &mut self.socket) => {
                    self.handle_frame(FollowerFrame::decode(&frame?)?).await;
                }
                Some(()) = self.feeds.finish_cold_read(&mut self.draft) => {}
                () = self.watcher.woken() => {
                    // Whatever else has arrived is appended first, and shares the frame.
                    yield_now().await;
                    self.feeds.take_news();
                }
                () = yield_now(), if has_backlog => {}
            }
        }
    }

    async fn handle_frame(&mut self, frame: FollowerFrame) {
        let now = time::now();
        let sent_after = self.connected_at + frame.answers.min(now - self.connected_at);
        let round_trip =
            (std::mem::replace(&mut self.answered, frame.answers) < frame.answers).then(|| now - sent_after);
        round_trip.into_iter().for_each(|time| self.services.meters.replica_fetches.observe(time));
        self.window.handle_answer(now, frame.received_bytes, round_trip);
        if !frame.progress.is_empty() {
            self.wake_at = self.wake_at.min(now + HIGH_WATERMARK_DELAY);
        }
        self.heard_at = now;
        self.feeds.handle_frame(now, frame, sent_after, &mut self.draft).await;
    }

    async fn handle_timer(&mut self) -> io::Result<()> {
        let (now, max_silence) = (time::now(), self.hello.max_silence);
        if now - self.heard_at >= max_silence + SILENCE_TIMEOUT {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.feeds.take_news();
        self.feeds.retry_throttled();
        if now - self.sent_at >= max_silence {
            self.send().await?;
            self.reader.release();
            self.outbox.release();
        }
        // The high watermark may still move, on another follower's word or after the leader's own sync.
        let is_active = now - self.heard_at < HIGH_WATERMARK_DELAY || self.feeds.has_backlog();
        self.wake_at = if is_active { now + HIGH_WATERMARK_DELAY } else { self.sent_at + max_silence };
        Ok(())
    }

    async fn send(&mut self) -> io::Result<()> {
        let Draft { frame, records, bytes } = &mut self.draft;
        self.sent_at = time::now();
        frame.sent_at = self.sent_at - self.connected_at;
        frame.encode(records, &mut self.outbox)?;
        self.window.handle_sent(self.sent_at, *bytes);
        self.draft.clear();
        // A follower reads on whatever else it waits for, so only a dead link or a dead follower holds this up for long.
        let mut flush = std::pin::pin!(self.outbox.flush(&mut self.socket));
        match flush.as_mut().now_or_never() {
            Some(flushed) => flushed,
            None => timeout(SILENCE_TIMEOUT, flush).await?,
        }
    }
}
