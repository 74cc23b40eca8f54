//! TCP connections and listeners. Each belongs to the runtime that it was made on.

mod listener;
mod stream;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

pub use self::listener::{BoundPort, TcpListener};
use crate::fs::File;

#[derive(Debug)]
pub struct TcpStream(Side);

/// Closes a connection from any thread, whatever its owner is doing. It does not keep the connection open.
#[derive(Debug)]
pub struct Closer(CloserSide);

#[derive(Debug)]
enum Side {
    Real(stream::Stream),
    #[cfg(feature = "simulated")]
    Simulated(crate::simulated::net::Stream),
}

#[derive(Debug)]
enum CloserSide {
    Real(stream::Closer),
    #[cfg(feature = "simulated")]
    Simulated(crate::simulated::net::Closer),
}

impl Closer {
    pub fn close(&self) {
        use CloserSide as Side;
        either!(&self.0, closer => closer.close());
    }
}

impl TcpStream {
    /// Connects to a host, which is a name or an address.
    pub async fn connect(host: &str, port: u16) -> io::Result<Self> {
        if_simulated!(simulated::net::Stream::connect(host, port).await.map(Side::Simulated).map(Self));
        tokio::net::TcpStream::connect((host, port)).await.map(|stream| Self(Side::Real(stream.into())))
    }

    pub fn closer(&self) -> Closer {
        Closer(either!(&self.0,
            real => CloserSide::Real(real.closer()),
            simulated => CloserSide::Simulated(simulated.closer())
        ))
    }

    /// Turns off Nagle's algorithm, so that a small write leaves at once.
    #[inline]
    pub fn set_nodelay(&self) -> io::Result<()> {
        either!(&self.0, real => real.set_nodelay(true), _ => Ok(()))
    }

    /// Bounds what the system buffers beyond the bytes in flight, where it can.
    pub fn limit_unsent(&self, bytes: u32) -> io::Result<()> {
        either!(&self.0, real => system::limit_unsent(real, bytes), _ => Ok(()))
    }

    #[inline]
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        either!(&self.0, stream => stream.peer_addr())
    }

    /// Waits for the next byte and leaves it unread. Returns `None` once the other end has closed. Safe to cancel.
    #[inline]
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        Ok((either!(&self.0, stream => stream.peek(&mut byte).await?) > 0).then_some(byte[0]))
    }

    /// Sends some of `bytes`, and returns how many. With `more`, they wait to share a packet with what is sent next.
    /// Safe to cancel.
    #[inline]
    pub async fn send(&self, bytes: &[u8], more: bool) -> io::Result<usize> {
        either!(&self.0,
            real => real.async_io(Interest::WRITABLE, || system::send(real, bytes, more)).await,
            simulated => simulated.send(bytes).await
        )
    }

    /// Sends up to `length` bytes of a file, without copying them where the system can. Returns how many were sent,
    /// which is 0 at the end of the file. Safe to cancel.
    #[inline]
    pub async fn send_file(&self, file: &File, position: u64, length: usize) -> io::Result<usize> {
        either!(&self.0,
            real => real.async_io(Interest::WRITABLE, || system::send_file(real, file, position, length)).await,
            simulated => {
                let mut bytes = vec![0; length];
                let read = file.read_at(&mut bytes, position)?;
                simulated.send(&bytes[..read]).await
            }
        )
    }

    /// Hands the connection from the runtime that accepted it to the current one.
    pub fn move_to_this_runtime(&mut self) -> io::Result<()> {
        either!(&mut self.0,
            real => *real = tokio::net::TcpStream::from_std(real.as_fd().try_clone_to_owned()?.into())?.into(),
            _ => {}
        );
        Ok(())
    }
}

impl AsyncRead for TcpStream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either!(&mut self.0, stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for TcpStream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either!(&mut self.0, stream => Pin::new(stream).poll_write(cx, bytes))
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(&mut self.0, stream => Pin::new(stream).poll_write_vectored(cx, parts))
    }

    #[inline]
    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(&mut self.0, stream => Pin::new(stream).poll_flush(cx))
    }

    #[inline]
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(&mut self.0, stream => Pin::new(stream).poll_shutdown(cx))
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;

    use rustix::net::SendFlags;
    use tokio::net::TcpStream;

    use crate::fs::File;

    pub(super) fn limit_unsent(socket: &TcpStream, bytes: u32) -> io::Result<()> {
        socket2::SockRef::from(socket).set_tcp_notsent_lowat(bytes)
    }

    #[inline]
    pub(super) fn send(socket: &TcpStream, bytes: &[u8], more: bool) -> io::Result<usize> {
        let more = if more { SendFlags::MORE } else { SendFlags::empty() };
        Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL | more)?)
    }

    #[inline]
    pub(super) fn send_file(socket: &TcpStream, file: &File, mut position: u64, length: usize) -> io::Result<usize> {
        let file = file.real().ok_or(io::ErrorKind::Unsupported)?;
        Ok(rustix::fs::sendfile(socket, file, Some(&mut position), length)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use tokio::net::TcpStream;

    use crate::fs::File;

    const CHUNK_BYTES: usize = 32 << 10;

    pub(super) fn limit_unsent(_: &TcpStream, _bytes: u32) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn send(socket: &TcpStream, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }

    pub(super) fn send_file(socket: &TcpStream, file: &File, position: u64, length: usize) -> io::Result<usize> {
        let mut chunk = [0; CHUNK_BYTES];
        let read = file.read_at(&mut chunk[..length.min(CHUNK_BYTES)], position)?;
        send(socket, &chunk[..read], false)
    }
}
