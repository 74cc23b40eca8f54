//! A gzip decoder that takes what every client can read: exactly one member.
//!
//! librdkafka stops at the end of the first, so its consumers would never see the records in a second.

use std::io::{self, Read};

use flate2::bufread::GzDecoder;

pub(crate) struct OneMember<'a>(GzDecoder<&'a [u8]>);

impl<'a> OneMember<'a> {
    pub(crate) fn new(body: &'a [u8]) -> Self {
        Self(GzDecoder::new(body))
    }
}

impl Read for OneMember<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        match self.0.read(output)? {
            0 if !output.is_empty() && !self.0.get_ref().is_empty() => {
                Err(io::Error::other("it is not exactly one gzip member"))
            }
            read => Ok(read),
        }
    }
}
