//! Reading length-prefixed frames from a socket.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const PREFIX: usize = size_of::<i32>();
/// The size of the buffer of a new or idle connection.
const IDLE_SIZE: usize = 4 << 10;
/// How much one read takes when frames are small: enough that the system call costs little beside the copy.
const READ_AHEAD: usize = 256 << 10;
/// The most of a partial frame that is moved to the buffer's front. A longer part is finished where it lies.
const CHEAP_MOVE: usize = 16 << 10;
/// How far a read goes past the end of a large frame: enough to learn the next one's length, and cheap to move.
const OVERSHOOT: usize = 1 << 10;

/// Cuts a socket's bytes into length-prefixed frames, which are slices of one buffer.
///
/// The buffer is used again if every frame has been dropped by the next [`fill`](Self::fill). It doubles only when
/// a read has filled it, so its size follows the bytes that arrive and not the lengths that they announce.
#[derive(Debug)]
pub struct FrameReader {
    buffer: BytesMut,
    /// The size of the whole allocation, of which `buffer` is the tail.
    size: usize,
    limit: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame announces {0} bytes: the peer does not speak the Kafka protocol")]
    Negative(i32),
    #[error("a frame announces {length} bytes, and the limit is {limit}")]
    TooLarge { length: usize, limit: usize },
}

impl FrameReader {
    /// A reader that accepts frames of up to `limit` bytes, not counting their prefix.
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), size: 0, limit }
    }

    /// Changes the limit, for every frame that has not been handed out.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// The next frame without its prefix, if all of it has arrived. After an error the connection is of no more use.
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, FrameError> {
        let Some(end) = self.frame_end()?.filter(|&end| end <= self.buffer.len()) else { return Ok(None) };
        self.buffer.advance(PREFIX);
        Ok(Some(self.buffer.split_to(end - PREFIX).freeze()))
    }

    /// Reads once, and returns how many bytes came: 0 when the peer has closed. Safe to cancel.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        let held = self.buffer.len();
        let end = self.frame_end().ok().flatten().unwrap_or(0);
        self.make_room(end.max(held));
        let to_finish = end.saturating_sub(held) + OVERSHOOT;
        let wanted = if held > CHEAP_MOVE && end > held { to_finish } else { to_finish.max(READ_AHEAD) };
        socket.read_buf(&mut (&mut self.buffer).limit(wanted)).await
    }

    /// The bytes that have arrived and have not been handed out.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// The API key of each request that has begun to arrive and has not been handed out.
    pub fn queued_api_keys(&self) -> impl Iterator<Item = i16> {
        let mut rest = &self.buffer[..];
        std::iter::from_fn(move || {
            let length = usize::try_from(rest.try_get_i32().ok()?).ok()?;
            let (mut frame, after) = rest.split_at(length.min(rest.len()));
            rest = after;
            frame.try_get_i16().ok()
        })
    }

    /// Gives back a buffer that has grown. Call it when the connection has been quiet for a while.
    pub fn release(&mut self) {
        if self.size > IDLE_SIZE && self.buffer.len() < IDLE_SIZE {
            self.reallocate(IDLE_SIZE);
        }
    }

    /// Where the first frame in the buffer ends, once its prefix has arrived.
    fn frame_end(&self) -> Result<Option<usize>, FrameError> {
        let Some(announced) = self.buffer.first_chunk().copied().map(i32::from_be_bytes) else { return Ok(None) };
        match usize::try_from(announced) {
            Err(_) => Err(FrameError::Negative(announced)),
            Ok(length) if length > self.limit => Err(FrameError::TooLarge { length, limit: self.limit }),
            Ok(length) => Ok(Some(PREFIX + length)),
        }
    }

    fn make_room(&mut self, frame: usize) {
        let held = self.buffer.len();
        let full = held == self.buffer.capacity();
        // With a buffer of this size, a frame fits wherever in a read it starts.
        let ample = CHEAP_MOVE + READ_AHEAD + frame + OVERSHOOT;
        if full && self.size < ample {
            self.reallocate((2 * self.size).max(IDLE_SIZE));
        } else if full || held <= CHEAP_MOVE {
            // This fails while a frame is still in use, and reading then goes on behind it.
            let at_front = self.buffer.try_reclaim(self.size - held);
            if full && !at_front {
                self.reallocate(self.size);
            }
        }
    }

    fn reallocate(&mut self, size: usize) {
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.size) = (buffer, size);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn framed(payloads: &[Vec<u8>]) -> Vec<u8> {
        payloads
            .iter()
            .map(|payload| [&(payload.len() as i32).to_be_bytes(), &payload[..]].concat())
            .collect::<Vec<_>>()
            .concat()
    }

    #[tokio::test]
    async fn frames_come_out_whole_however_they_arrive() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let payloads: Vec<_> = (0..30).map(|n| vec![n; random.usize(..1 << 20) >> random.u32(..21)]).collect();
            let stream = framed(&payloads);
            let (mut unread, mut reader, mut kept, mut seen) = (&stream[..], FrameReader::new(1 << 20), Vec::new(), 0);
            while seen < payloads.len() {
                let mut arrived = AsyncReadExt::take(&mut unread, 1 + (random.u64(..1 << 20) >> random.u32(..21)));
                reader.fill(&mut arrived).await.unwrap();
                while let Some(frame) = reader.next_frame().unwrap() {
                    assert!(frame == payloads[seen], "seed {seed}");
                    kept.extend((random.u8(..4) == 0).then_some((seen, frame)));
                    seen += 1;
                }
                if random.u8(..8) == 0 {
                    reader.release();
                }
            }
            assert!(kept.iter().all(|(index, frame)| *frame == payloads[*index]), "seed {seed}");
        }
    }

    #[tokio::test]
    async fn a_steady_stream_stays_in_one_buffer_and_little_of_it_is_moved() {
        for length in [100, 16 << 10, 100 << 10, 512 << 10] {
            let stream = framed(&vec![vec![0; length]; (16 << 20) / length]);
            let (mut unread, mut reader) = (&stream[..], FrameReader::new(1 << 20));
            let (mut buffers, mut moved) = (BTreeSet::new(), 0);
            while !unread.is_empty() {
                let (start, held) = (reader.buffer.as_ptr(), reader.buffered());
                reader.fill(&mut unread).await.unwrap();
                if unread.len() < stream.len() / 2 {
                    buffers.insert(reader.buffer.as_ptr().addr() + reader.buffer.capacity());
                    moved += if reader.buffer.as_ptr() == start { 0 } else { held };
                }
                while reader.next_frame().unwrap().is_some() {}
            }
            assert_eq!(buffers.len(), 1, "frames of {length}");
            assert!(moved < stream.len() / 2 / 16, "frames of {length}: {moved} bytes moved");
            reader.release();
            assert_eq!(reader.size, IDLE_SIZE);
        }
    }

    #[tokio::test]
    async fn the_keys_of_queued_requests_show_as_far_as_they_have_arrived_and_make_sense() {
        let two = framed(&[vec![0, 3, 9, 9], vec![0, 10, 9]]);
        let after = |prefix: i32| [&two[..8], &prefix.to_be_bytes(), &two].concat();
        for (arrived, keys) in [
            (&two[..], &[3, 10][..]),
            (&two[..14], &[3, 10]),
            (&two[..13], &[3]),
            (&two[..3], &[]),
            (&after(0), &[3]),
            (&after(-1), &[3]),
            (&after(i32::MAX), &[3, 0]),
        ] {
            let mut reader = FrameReader::new(1 << 20);
            reader.fill(&mut &*arrived).await.unwrap();
            assert_eq!(Vec::from_iter(reader.queued_api_keys()), keys, "{arrived:?}");
            assert_eq!(reader.buffered(), arrived.len());
        }
    }

    #[tokio::test]
    async fn a_prefix_is_judged_at_once_and_reserves_nothing() {
        for (announced, outcome) in [
            (90 << 20, Ok(None)),
            (-5, Err(FrameError::Negative(-5))),
            (i32::MAX, Err(FrameError::TooLarge { length: i32::MAX as usize, limit: 100 << 20 })),
        ] {
            let mut reader = FrameReader::new(100 << 20);
            reader.fill(&mut &i32::to_be_bytes(announced)[..]).await.unwrap();
            assert_eq!(reader.next_frame(), outcome);
            reader.fill(&mut &b"more"[..]).await.unwrap();
            assert_eq!(reader.size, IDLE_SIZE);
        }
    }
}
