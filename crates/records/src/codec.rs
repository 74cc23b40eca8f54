//! The compression codecs.

use std::fmt;
use std::io::{self, Read, Write};

use crate::{Allowance, gzip, lz4, snappy};

/// How a batch's records are compressed. The numbers are the wire's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// The window of zstd's highest level, which clients may choose. Its pages are touched only as output arrives.
/// The other formats bound their own: 32 KiB in gzip, and a block of 4 MiB in LZ4.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;

pub(crate) type Decoder<'a> = Box<dyn Read + Send + 'a>;

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec's name, as a producer's `compression.type` spells it.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub(crate) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub(crate) fn decoder<'a>(self, body: &'a [u8], allowance: Allowance) -> io::Result<Decoder<'a>> {
        Ok(match self {
            Self::None => Box::new(body),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Snappy => Box::new(snappy::Decoder::new(body, allowance)),
            Self::Lz4 => Box::new(lz4::Decoder::new(body)?),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }

    /// The decoder for a batch that a producer has just sent. A log may hold gzip that this refuses, so what is stored
    /// is read by [`Self::decoder`].
    pub(crate) fn strict_decoder(self, body: &[u8], allowance: Allowance) -> io::Result<Decoder<'_>> {
        if self == Self::Gzip { Ok(Box::new(gzip::OneMember::new(body))) } else { self.decoder(body, allowance) }
    }

    /// Compresses all of `input` onto the end of `output`. Only reading `input` can fail.
    pub(crate) fn compress(self, mut input: impl Read, output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => input.read_to_end(output).map(drop),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::default());
                io::copy(&mut input, &mut encoder)?;
                encoder.finish()?.flush()
            }
            Self::Snappy => snappy::compress(input, output),
            Self::Lz4 => lz4::compress(input, output),
            Self::Zstd => zstd::stream::copy_encode(input, output, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
