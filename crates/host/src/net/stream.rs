//! A real connection, which another thread can close while the one that serves it is blocked.

use std::io::{self, IoSlice};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// tokio's two halves are the one way to share a socket that takes no second descriptor, and keeps its fast reads.
#[derive(Debug)]
pub(super) struct Stream {
    reader: OwnedReadHalf,
    shared: Arc<SharedHalf>,
}

#[derive(Debug)]
struct SharedHalf(Option<OwnedWriteHalf>);

#[derive(Debug)]
pub(super) struct Closer(Weak<SharedHalf>);

impl Stream {
    pub(super) fn closer(&self) -> Closer {
        Closer(Arc::downgrade(&self.shared))
    }
}

impl Closer {
    pub(super) fn close(&self) {
        if let Some(SharedHalf(Some(half))) = self.0.upgrade().as_deref() {
            let _ = shutdown(half.as_ref(), Shutdown::Both);
        }
    }
}

impl Drop for SharedHalf {
    /// A write half that is merely dropped shuts the connection down, even one that has moved to another runtime.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(OwnedWriteHalf::forget);
    }
}

impl From<TcpStream> for Stream {
    fn from(stream: TcpStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader, shared: Arc::new(SharedHalf(Some(writer))) }
    }
}

impl Deref for Stream {
    type Target = TcpStream;

    #[inline]
    fn deref(&self) -> &TcpStream {
        self.reader.as_ref()
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        poll_writing(&self, cx, || self.try_write(bytes))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_writing(&self, cx, || self.try_write_vectored(parts))
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(self.reader.as_ref(), Shutdown::Write)?))
    }
}

#[inline]
fn poll_writing(
    stream: &TcpStream,
    cx: &mut Context<'_>,
    write: impl Fn() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(stream.poll_write_ready(cx))?;
        match write() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use crate::net::{BoundPort, TcpStream};

    #[tokio::test]
    async fn a_connection_outlives_a_move_and_is_closed_without_its_owner() {
        let listener = BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(1).unwrap();
        let mut client = TcpStream::connect("127.0.0.1", listener.local_addr().unwrap().port()).await.unwrap();
        let (mut served, _) = listener.accept().await.unwrap();
        served.move_to_this_runtime().unwrap();
        served.write_all(b"last words").await.unwrap();

        let closer = served.closer();
        std::thread::spawn(move || closer.close());
        let mut received = String::new();
        client.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "last words");
    }
}
