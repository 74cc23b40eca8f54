//! Follows a byte order mark.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const LONGEST_MARK_BYTES: u64 = 4;

/// The input as UTF-8 if it begins with a byte order mark, and otherwise byte for byte.
pub(super) fn decoded<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    // To wait for a whole mark would hold back a first line of two. These are the marks' first bytes.
    if input.fill_buf()?.first().is_none_or(|first| ![0xef, 0xfe, 0xff].contains(first)) {
        return Ok(Box::new(input));
    }
    let mut start = Vec::new();
    (&mut input).take(LONGEST_MARK_BYTES).read_to_end(&mut start)?;
    // UTF-32LE's mark begins as UTF-16LE's does.
    if matches!(start[..], [0xff, 0xfe, 0, 0]) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is UTF-32; save it as UTF-8"));
    }
    let (encoding, mark_bytes) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
    let input = Cursor::new(start.split_off(mark_bytes)).chain(input);
    if encoding == UTF_8 {
        return Ok(Box::new(input));
    }
    let decoder = encoding.new_decoder_without_bom_handling();
    Ok(Box::new(BufReader::new(StrictDecoder { input, decoder, end: None })))
}

/// Fails where its input is malformed, after all that comes before. `encoding_rs_io` would put U+FFFD there.
struct StrictDecoder<R> {
    input: R,
    decoder: Decoder,
    /// How the decoding ended, once it has.
    end: Option<DecoderResult>,
}

impl<R: BufRead> Read for StrictDecoder<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while self.end.is_none() {
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(bytes, output, is_last);
            self.input.consume(read);
            self.end = Some(result).filter(|result| is_last || matches!(result, DecoderResult::Malformed(..)));
            if written > 0 {
                return Ok(written);
            }
        }
        let Some(DecoderResult::Malformed(..)) = self.end else { return Ok(0) };
        Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is not valid {}", self.decoder.encoding().name())))
    }
}
