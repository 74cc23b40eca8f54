//! Snappy as Kafka's clients send it: one raw block from librdkafka, or a run of blocks in snappy-java's framing.

use std::io::{self, Cursor, Read};

use crate::Allowance;

/// The start of snappy-java's framing: eight magic bytes, its version, and the oldest version that can read it.
const PREAMBLE: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const MARK_BYTES: usize = 8;

/// The uncompressed size of snappy-java's blocks.
const BLOCK_BYTES: u64 = 32 << 10;

/// The most that a block can expand: the format's densest element makes 64 bytes from 3. A block that claims more is
/// refused before it is allocated for.
const MAX_EXPANSION: usize = 22;

pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
    framed: bool,
    allowance: Allowance,
    block: Cursor<Vec<u8>>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(body: &'a [u8], allowance: Allowance) -> Self {
        let blocks = body.get(PREAMBLE.len()..).filter(|_| body.starts_with(&PREAMBLE[..MARK_BYTES]));
        Self { rest: blocks.unwrap_or(body), framed: blocks.is_some(), allowance, block: Cursor::default() }
    }

    fn next_block(&mut self) -> io::Result<()> {
        let mut length = self.rest.len();
        if self.framed {
            let mut prefix = [0; 4];
            self.rest.read_exact(&mut prefix)?;
            length = u32::from_be_bytes(prefix) as usize;
        }
        let compressed = self.rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let size = snap::raw::decompress_len(compressed)?;
        if size > compressed.len() * MAX_EXPANSION {
            return Err(io::Error::other("a snappy block claims more bytes than it can hold"));
        }
        if size > self.allowance.0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.block.set_position(0);
        self.block.get_mut().resize(size, 0);
        snap::raw::Decoder::new().decompress(compressed, self.block.get_mut())?;
        Ok(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 && !self.rest.is_empty() {
            self.next_block()?;
        }
        self.block.read(output)
    }
}

/// Writes the framed form, which every client reads.
pub(crate) fn compress(mut input: impl Read, output: &mut Vec<u8>) -> io::Result<()> {
    output.extend_from_slice(PREAMBLE);
    let (mut encoder, mut block) = (snap::raw::Encoder::new(), Vec::new());
    while input.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        let compressed = encoder.compress_vec(&block)?;
        output.extend_from_slice(&(compressed.len() as u32).to_be_bytes());
        output.extend_from_slice(&compressed);
        block.clear();
    }
    Ok(())
}
