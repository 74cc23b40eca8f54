//! A connection with or without TLS, and which protocol it carries.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use raftsman_host::net::TcpStream;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_rustls::TlsStream;
use tonic::transport::server::Connected;

/// The size of the read buffer beneath TLS. rustls asks for 4 KiB at a time, which would be four system calls for each
/// TLS record.
const TLS_READ_BYTES: usize = 64 << 10;

/// A connection, encrypted or not.
#[derive(Debug)]
pub struct Socket(Layer);

#[derive(Debug)]
enum Layer {
    Plain(TcpStream),
    Tls(Box<TlsStream<BufReader<TcpStream>>>),
}

/// The application protocol that a connection carries. gRPC counts as HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppProtocol {
    Kafka,
    Http,
    /// HTTP/1.1 alone, for [`crate::http::get`].
    Http1,
}

impl Socket {
    pub(crate) fn beneath_tls(stream: TcpStream) -> BufReader<TcpStream> {
        BufReader::with_capacity(TLS_READ_BYTES, stream)
    }

    pub(crate) fn encrypted(stream: impl Into<TlsStream<BufReader<TcpStream>>>) -> Self {
        Self(Layer::Tls(Box::new(stream.into())))
    }

    /// The bare TCP stream, or `None` if the connection is encrypted, so that nothing can be written past TLS.
    pub fn as_plain(&self) -> Option<&TcpStream> {
        match &self.0 {
            Layer::Plain(stream) => Some(stream),
            Layer::Tls(_) => None,
        }
    }

    /// Waits for the next byte and leaves it unread. `None` once the other end has closed. Safe to cancel.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.peek().await,
            Layer::Tls(stream) => Ok(stream.fill_buf().await?.first().copied()),
        }
    }

    /// Hands the connection from the runtime that accepted it to the current one.
    pub fn move_to_this_runtime(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.move_to_this_runtime(),
            Layer::Tls(stream) => stream.get_mut().0.get_mut().move_to_this_runtime(),
        }
    }
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self(Layer::Plain(stream))
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

macro_rules! delegate {
    ($socket:ident.$method:ident($($argument:ident),+)) => {
        match &mut $socket.get_mut().0 {
            Layer::Plain(stream) => Pin::new(stream).$method($($argument),+),
            Layer::Tls(stream) => Pin::new(stream).$method($($argument),+),
        }
    };
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(context))
    }
}
