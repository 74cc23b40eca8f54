//! Sending frames, whose records go from their files to the socket without a copy where they can.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::BufMut;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use raftsman_host::fs::File;
use raftsman_host::net::TcpStream;
use raftsman_security::Socket;
use tokio::io::AsyncWriteExt;

/// Ranges below this size are copied, which costs less than the two further system calls that `sendfile` takes.
const SENDFILE_THRESHOLD: usize = 32 << 10;
/// How much of a file is read at a time to be encrypted. rustls buffers no more than this.
const CHUNK_SIZE: usize = 64 << 10;
/// The most buffer that an idle connection keeps.
const IDLE_SIZE: usize = 4 << 10;

/// What a connection has yet to send, in order. A push that fails leaves it as it was.
#[derive(Debug, Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// How many of `bytes` the socket has taken.
    sent: usize,
    /// Ranges that leave straight from their files, each with the index in `bytes` before which it belongs.
    ranges: VecDeque<(usize, FileRange)>,
    range_bytes: usize,
    /// The buffer that a range is read into on its way to TLS.
    chunk: Vec<u8>,
}

/// Part of a file. Holding the file open keeps the bytes readable after it is deleted.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub position: u64,
    pub length: usize,
}

impl Outbox {
    /// Queues a response. Fails if it sets a field that this version cannot carry and may not drop.
    pub fn push_response<T>(&mut self, correlation_id: i32, version: i16, response: &T) -> io::Result<()>
    where
        T: Encodable + HeaderVersion,
    {
        self.push_frame(|outbox| {
            outbox.put_response_header(correlation_id, T::header_version(version));
            outbox.put_message(response, version)
        })
    }

    /// Queues a SASL token in a frame with no header, as a login that began with version 0 of SaslHandshake needs.
    pub fn push_token(&mut self, token: &[u8]) -> io::Result<()> {
        self.push_frame(|outbox| {
            outbox.bytes.put_slice(token);
            Ok(())
        })
    }

    /// The bytes yet to send, those in files included.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent + self.range_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Sends everything. Safe to cancel, and to push to afterwards. After an error the connection must be closed.
    pub async fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        while !self.is_empty() {
            let sent = match socket.as_plain() {
                Some(plain) => self.next().send(plain).await?,
                None => self.encrypt_next(socket).await?,
            };
            self.advance(sent)?;
        }
        socket.flush().await
    }

    /// Gives back a buffer that has grown. Call it when the connection has been quiet for a while.
    pub fn release(&mut self) {
        self.bytes.shrink_to(IDLE_SIZE);
        self.ranges.shrink_to_fit();
        self.chunk = Vec::new();
    }

    fn next(&self) -> Piece<'_> {
        Piece::at(&self.bytes, self.sent, self.ranges.front())
    }

    async fn encrypt_next(&mut self, socket: &mut Socket) -> io::Result<usize> {
        match Piece::at(&self.bytes, self.sent, self.ranges.front()) {
            Piece::Bytes { bytes, .. } => socket.write(bytes).await,
            Piece::Range(range) => {
                self.chunk.resize(CHUNK_SIZE, 0);
                let read = range.file.read_at(&mut self.chunk[..range.length.min(CHUNK_SIZE)], range.position)?;
                socket.write(&self.chunk[..read]).await
            }
        }
    }

    fn advance(&mut self, sent: usize) -> io::Result<()> {
        match self.ranges.front_mut() {
            Some((index, _)) if *index == self.sent && sent == 0 => return Err(cut_short()),
            Some((index, range)) if *index == self.sent => {
                range.position += sent as u64;
                range.length -= sent;
                self.range_bytes -= sent;
                if range.length == 0 {
                    self.ranges.pop_front();
                }
            }
            _ if sent == 0 => return Err(io::ErrorKind::WriteZero.into()),
            _ => self.sent += sent,
        }
        // A connection that is pushed to between cancelled flushes may never drain, so this does not wait for that.
        if self.sent > self.bytes.len() / 2 {
            self.bytes.drain(..self.sent);
            self.ranges.iter_mut().for_each(|(index, _)| *index -= self.sent);
            self.sent = 0;
        }
        Ok(())
    }

    /// Queues whatever `write` puts, behind its length.
    pub(crate) fn push_frame(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let (start, ranges, range_bytes) = (self.bytes.len(), self.ranges.len(), self.range_bytes);
        self.bytes.put_i32(0);
        let before = self.len();
        let length = write(self).and_then(|()| {
            i32::try_from(self.len() - before).map_err(|_| io::Error::other("a frame cannot hold 2 GiB or more"))
        });
        match length {
            Ok(length) => (&mut self.bytes[start..]).put_i32(length),
            Err(_) => {
                self.bytes.truncate(start);
                self.ranges.truncate(ranges);
                self.range_bytes = range_bytes;
            }
        }
        length.map(drop)
    }

    pub(crate) fn put_response_header(&mut self, correlation_id: i32, header_version: i16) {
        self.bytes.put_i32(correlation_id);
        if header_version >= 1 {
            self.bytes.put_u8(0); // No tagged fields.
        }
    }

    pub(crate) fn put_message(&mut self, message: &impl Encodable, version: i16) -> io::Result<()> {
        message.encode(&mut self.bytes, version).map_err(io::Error::other)
    }

    pub(crate) fn put_range(&mut self, range: &FileRange) -> io::Result<()> {
        let start = self.bytes.len();
        if range.length >= SENDFILE_THRESHOLD {
            self.ranges.push_back((start, range.clone()));
            self.range_bytes += range.length;
            return Ok(());
        }
        self.bytes.resize(start + range.length, 0);
        let read = range.file.read_exact_at(&mut self.bytes[start..], range.position);
        read.map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { cut_short() } else { error })
    }

    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

/// The next part of an outbox to be sent.
enum Piece<'a> {
    Bytes { bytes: &'a [u8], before_range: bool },
    Range(&'a FileRange),
}

impl<'a> Piece<'a> {
    fn at(bytes: &'a [u8], sent: usize, next_range: Option<&'a (usize, FileRange)>) -> Self {
        match next_range {
            Some((index, range)) if *index == sent => Self::Range(range),
            Some((index, _)) => Self::Bytes { bytes: &bytes[sent..*index], before_range: true },
            None => Self::Bytes { bytes: &bytes[sent..], before_range: false },
        }
    }

    async fn send(self, socket: &TcpStream) -> io::Result<usize> {
        match self {
            Self::Bytes { bytes, before_range } => socket.send(bytes, before_range).await,
            Self::Range(range) => socket.send_file(&range.file, range.position, range.length).await,
        }
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "a log file was truncated while its records were being sent")
}
