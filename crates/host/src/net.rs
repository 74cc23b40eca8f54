//! TCP connections and listeners. Each belongs to the runtime that it was made on.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpSocket, lookup_host};

use crate::fs::File;

#[derive(Debug)]
pub struct TcpStream(tokio::net::TcpStream);

#[derive(Debug)]
pub struct TcpListener(tokio::net::TcpListener);

/// A port that is taken and does not listen yet, so that connections to it are refused at once.
#[derive(Debug)]
pub struct BoundPort(TcpSocket);

impl TcpStream {
    /// Connects to a host, which is a name or an address.
    pub async fn connect(host: &str, port: u16) -> io::Result<Self> {
        tokio::net::TcpStream::connect((host, port)).await.map(Self)
    }

    /// Turns off Nagle's algorithm, so that a small write leaves at once.
    #[inline]
    pub fn set_nodelay(&self) -> io::Result<()> {
        self.0.set_nodelay(true)
    }

    #[inline]
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.0.peer_addr()
    }

    /// Waits for the next byte and leaves it unread. Returns `None` once the other end has closed. Safe to cancel.
    #[inline]
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        Ok((self.0.peek(&mut byte).await? > 0).then_some(byte[0]))
    }

    /// Sends some of `bytes`, and returns how many. With `more`, they wait to share a packet with what is sent next.
    /// Safe to cancel.
    #[inline]
    pub async fn send(&self, bytes: &[u8], more: bool) -> io::Result<usize> {
        self.0.async_io(Interest::WRITABLE, || system::send(&self.0, bytes, more)).await
    }

    /// Sends up to `length` bytes of a file, without copying them where the system can. Returns how many were sent,
    /// which is 0 at the end of the file. Safe to cancel.
    #[inline]
    pub async fn send_file(&self, file: &File, position: u64, length: usize) -> io::Result<usize> {
        self.0.async_io(Interest::WRITABLE, || system::send_file(&self.0, file, position, length)).await
    }

    /// Hands the connection from the runtime that accepted it to the current one.
    pub fn move_to_this_runtime(&mut self) -> io::Result<()> {
        self.0 = tokio::net::TcpStream::from_std(self.0.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

impl AsyncRead for TcpStream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for TcpStream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    #[inline]
    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    #[inline]
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl TcpListener {
    /// Waits for a connection, and returns it with the address of its other end. Safe to cancel.
    #[inline]
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.0.accept().await.map(|(stream, address)| (TcpStream(stream), address))
    }

    #[inline]
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl BoundPort {
    /// Takes a port on a host, which is a name, an address, or empty for every IPv4 interface.
    pub async fn bind(host: &str, port: u16) -> io::Result<Self> {
        let address = match host {
            "" => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
            // Of a name's addresses, clients try the IPv4 one most surely.
            host => lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?,
        };
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A process that restarts must not wait for its former connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(socket))
    }

    /// Starts to listen, on the current runtime. The kernel lowers `backlog` to `net.core.somaxconn`.
    pub fn listen(self, backlog: u32) -> io::Result<TcpListener> {
        self.0.listen(backlog).map(TcpListener)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;

    use rustix::net::SendFlags;
    use tokio::net::TcpStream;

    use crate::fs::File;

    #[inline]
    pub(super) fn send(socket: &TcpStream, bytes: &[u8], more: bool) -> io::Result<usize> {
        let more = if more { SendFlags::MORE } else { SendFlags::empty() };
        Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL | more)?)
    }

    #[inline]
    pub(super) fn send_file(socket: &TcpStream, file: &File, mut position: u64, length: usize) -> io::Result<usize> {
        Ok(rustix::fs::sendfile(socket, &file.0, Some(&mut position), length)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use tokio::net::TcpStream;

    use crate::fs::File;

    const CHUNK_BYTES: usize = 32 << 10;

    pub(super) fn send(socket: &TcpStream, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }

    pub(super) fn send_file(socket: &TcpStream, file: &File, position: u64, length: usize) -> io::Result<usize> {
        let mut chunk = [0; CHUNK_BYTES];
        let read = file.read_at(&mut chunk[..length.min(CHUNK_BYTES)], position)?;
        send(socket, &chunk[..read], false)
    }
}
