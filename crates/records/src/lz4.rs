//! LZ4 as Kafka's clients read it: exactly one frame, of independent blocks.
//!
//! The library takes much more, such as a run of frames or a frame with no end. Stored, any of those would stop a
//! consumer. It also reports the end of its input after each frame and each empty block, and then reads on.

use std::io::{self, Read};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();

// The frame's flags.
const CONTENT_CHECKSUM: u8 = 0x04;
const CONTENT_SIZE: u8 = 0x08;
const BLOCK_CHECKSUMS: u8 = 0x10;
const INDEPENDENT_BLOCKS: u8 = 0x20;

/// The top bit of a block's length.
const UNCOMPRESSED: u32 = 1 << 31;

pub(crate) struct Decoder<'a>(FrameDecoder<&'a [u8]>);

impl<'a> Decoder<'a> {
    pub(crate) fn new(body: &'a [u8]) -> io::Result<Self> {
        match after_frame(body) {
            Some([]) => Ok(Self(FrameDecoder::new(body))),
            _ => Err(io::Error::other("it is not exactly one LZ4 frame of independent blocks")),
        }
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        match self.0.read(output)? {
            0 if !output.is_empty() && !self.0.get_ref().is_empty() => Err(io::Error::other("an LZ4 block is empty")),
            read => Ok(read),
        }
    }
}

/// Steps over a frame by its lengths.
fn after_frame(body: &[u8]) -> Option<&[u8]> {
    let [flags, _block_size, rest @ ..] = body.strip_prefix(&MAGIC)? else { return None };
    if flags & INDEPENDENT_BLOCKS == 0 {
        return None;
    }
    let optional = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    // The header ends in one byte of checksum.
    let mut rest = rest.get(optional(CONTENT_SIZE, 8) + 1..)?;
    loop {
        let (length, block) = rest.split_first_chunk()?;
        rest = match u32::from_le_bytes(*length) {
            0 => return block.get(optional(CONTENT_CHECKSUM, 4)..),
            length => block.get((length & !UNCOMPRESSED) as usize + optional(BLOCK_CHECKSUMS, 4)..)?,
        };
    }
}

/// Blocks are independent by default.
pub(crate) fn compress(mut input: impl Read, output: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), output);
    io::copy(&mut input, &mut encoder)?;
    encoder.finish()?;
    Ok(())
}
