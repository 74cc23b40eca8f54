//! Sending frames, whose records go from their files to the socket without a copy where they can.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::{Request, legacy};
use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use raftsman_host::fs::File;
use raftsman_security::Socket;
use tokio::io::AsyncWriteExt;

/// Ranges below this size are copied, which costs less than the two further system calls that `sendfile` takes.
const SENDFILE_THRESHOLD: usize = 32 << 10;
/// How much is copied out of files ahead of the socket, however large the reply. rustls buffers no more than this.
const CHUNK_SIZE: usize = 64 << 10;
/// A connection whose socket keeps taking chunks lets the thread's other connections run after this many.
const CHUNKS_IN_A_TURN: usize = 16;
/// The most memory that a busy connection keeps from one reply to the next, besides its chunk.
const BUSY_SIZE: usize = 2 * CHUNK_SIZE;
/// The most buffer that an idle connection keeps.
const IDLE_SIZE: usize = 4 << 10;

/// What a connection has yet to send, in order. A push that fails leaves it as it was.
#[derive(Debug, Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// How many of `bytes` have gone to the socket, or to `chunk`.
    sent: usize,
    /// Ranges that are still in their files, each with the index in `bytes` before which it belongs.
    ranges: VecDeque<(usize, RecordRange)>,
    range_bytes: usize,
    /// The buffer in which small ranges, and any that go through TLS, are put together with the bytes between them.
    chunk: Vec<u8>,
    /// The part of `chunk` that is yet to be sent. It comes before everything else.
    staged: Range<usize>,
}

/// Records that are sent from where they lie.
#[derive(Clone, Debug)]
pub struct RecordRange {
    pub source: RecordSource,
    pub position: u64,
    pub length: usize,
}

#[derive(Clone, Debug)]
pub enum RecordSource {
    /// Holding the file open keeps the bytes readable after it is deleted.
    File(Arc<File>),
    /// Memory that its owner counts until it is dropped.
    Memory(Bytes),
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

    /// As [`Self::push_response`], for a request that may be of a legacy version.
    pub fn push_answer<T>(&mut self, request: &Request, response: &T) -> io::Result<()>
    where
        T: Encodable + HeaderVersion,
    {
        if !legacy::is_legacy(request.key, request.version) {
            return self.push_response(request.correlation_id, request.version, response);
        }
        let mut body = Vec::new();
        response.encode(&mut body, request.version + 1).map_err(io::Error::other)?;
        self.push_frame(|outbox| {
            outbox.put_response_header(request.correlation_id, 0);
            outbox.bytes.put_slice(&legacy::downgrade_response(request.key, &body));
            Ok(())
        })
    }

    /// Queues a SASL token in a frame with no header, as a login that began with version 0 of SaslHandshake needs.
    pub fn push_token(&mut self, token: &[u8]) -> io::Result<()> {
        self.push_frame(|outbox| {
            outbox.bytes.put_slice(token);
            Ok(())
        })
    }

    /// Queues a frame of a protocol other than Kafka's: what `header` writes, and then the ranges.
    pub fn push_ranges(&mut self, header: impl FnOnce(&mut Vec<u8>), ranges: &[RecordRange]) -> io::Result<()> {
        self.push_frame(|outbox| {
            header(&mut outbox.bytes);
            ranges.iter().try_for_each(|range| outbox.put_range(range))
        })
    }

    /// The bytes yet to send, those in files included.
    pub fn len(&self) -> usize {
        self.staged.len() + self.bytes.len() - self.sent + self.range_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that the queue takes. The records that are still in their files take none.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ranges.capacity() * size_of::<(usize, RecordRange)>()
    }

    /// Whether any of the records are in memory that their source counts.
    pub fn holds_shared_memory(&self) -> bool {
        self.ranges.iter().any(|(_, range)| matches!(range.source, RecordSource::Memory(_)))
    }

    /// Sends everything. Safe to cancel, and to push to afterwards. After an error the connection must be closed.
    pub async fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        let copied_below = if socket.as_plain().is_some() { SENDFILE_THRESHOLD } else { usize::MAX };
        let mut chunks = 0;
        while !self.is_empty() {
            if self.staged.is_empty() && self.ranges.front().is_some_and(|(_, range)| range.length < copied_below) {
                chunks += 1;
                if chunks % CHUNKS_IN_A_TURN == 0 {
                    tokio::task::yield_now().await;
                }
                self.stage(copied_below)?;
            }
            if self.staged.is_empty() {
                let sent = Piece::at(&self.bytes, self.sent, self.ranges.front()).send(socket).await?;
                self.advance(sent)?;
            } else {
                let (bytes, has_more) = (&self.chunk[self.staged.clone()], self.len() > self.staged.len());
                match (Piece::Bytes { bytes, has_more }).send(socket).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    sent => self.staged.start += sent,
                }
            }
        }
        socket.flush().await
    }

    /// Gives back what an unusually large reply has left. Call it after a flush.
    pub fn trim(&mut self) {
        if self.memory() > BUSY_SIZE {
            self.bytes.shrink_to(CHUNK_SIZE);
            self.ranges.shrink_to_fit();
        }
    }

    /// Gives back a buffer that has grown. Call it when the connection has been quiet for a while.
    pub fn release(&mut self) {
        self.bytes.shrink_to(IDLE_SIZE);
        self.ranges.shrink_to_fit();
        if self.staged.is_empty() {
            self.chunk = Vec::new();
        }
    }

    /// Moves a chunk from the front of the queue to `chunk`. It stops at a range that is not below `copied_below`.
    fn stage(&mut self, copied_below: usize) -> io::Result<()> {
        self.chunk.resize(CHUNK_SIZE, 0);
        self.staged = 0..0;
        while self.staged.end < CHUNK_SIZE {
            let room = &mut self.chunk[self.staged.end..];
            let taken = match Piece::at(&self.bytes, self.sent, self.ranges.front()) {
                Piece::Bytes { bytes: [], .. } => break,
                Piece::Bytes { mut bytes, .. } => io::Read::read(&mut bytes, room)?,
                Piece::Range(range) if range.length >= copied_below => break,
                Piece::Range(range) => {
                    let length = range.length.min(room.len());
                    range.read_start(&mut room[..length]).map(|()| length)?
                }
            };
            self.staged.end += taken;
            self.advance(taken)?;
        }
        Ok(())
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

    pub(crate) fn put_range(&mut self, range: &RecordRange) -> io::Result<()> {
        let start = self.bytes.len();
        // The first small ranges are copied now, so that an ordinary reply is one buffer and one system call.
        if range.length >= SENDFILE_THRESHOLD || range.length > CHUNK_SIZE.saturating_sub(start) {
            self.ranges.push_back((start, range.clone()));
            self.range_bytes += range.length;
            return Ok(());
        }
        self.bytes.resize(start + range.length, 0);
        range.read_start(&mut self.bytes[start..])
    }

    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl RecordRange {
    fn read_start(&self, output: &mut [u8]) -> io::Result<()> {
        let read = match &self.source {
            RecordSource::File(file) => file.read_exact_at(output, self.position),
            RecordSource::Memory(bytes) => io::Read::read_exact(&mut &bytes[self.position as usize..], output),
        };
        read.map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { cut_short() } else { error })
    }
}

/// The next part of an outbox to be sent.
enum Piece<'a> {
    Bytes { bytes: &'a [u8], has_more: bool },
    Range(&'a RecordRange),
}

impl<'a> Piece<'a> {
    fn at(bytes: &'a [u8], sent: usize, next_range: Option<&'a (usize, RecordRange)>) -> Self {
        match next_range {
            Some((index, range)) if *index == sent => Self::Range(range),
            Some((index, _)) => Self::Bytes { bytes: &bytes[sent..*index], has_more: true },
            None => Self::Bytes { bytes: &bytes[sent..], has_more: false },
        }
    }

    async fn send(self, socket: &mut Socket) -> io::Result<usize> {
        match (self, socket.as_plain()) {
            (Self::Bytes { bytes, has_more }, Some(plain)) => plain.send(bytes, has_more).await,
            (Self::Bytes { bytes, .. }, None) => socket.write(bytes).await,
            (Self::Range(&RecordRange { ref source, position, length }), Some(plain)) => match source {
                RecordSource::File(file) => plain.send_file(file, position, length).await,
                RecordSource::Memory(bytes) => plain.send(&bytes[position as usize..][..length], false).await,
            },
            (Self::Range(_), None) => unreachable!("under TLS every range is staged"),
        }
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "a log file was truncated while its records were being sent")
}
